"""Options and output that the commands share."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.paths import is_camera

if TYPE_CHECKING:
    from rich.progress import Progress

    from firstsight.runtime.frames import Frame
    from firstsight.runtime.mesh import Mesh
    from firstsight.runtime.perception.segmentation import Segment

Item = TypeVar("Item")

SOURCES_HELP = "realsense, a recording, an RGB-D folder, a mesh, photos or point clouds."
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON only, one value a line.")]
ModelOption = Annotated[
    str | None,
    typer.Option("--model", metavar="PACK", help="A model pack's name or folder."),
]
UnitOption = Annotated[
    str | None,
    typer.Option("--unit", metavar="m|cm|mm", help="Of a mesh or cloud, if it is unclear."),
]
MasksOption = Annotated[
    str | None, typer.Option("--masks", metavar="MODEL", help="Join segments by this mask model.")
]


def segmenter(masks: str | None) -> "Callable[[Frame], list[Segment]]":
    from firstsight.runtime.perception.segmentation import segment

    if masks is None:
        return segment
    from firstsight.runtime.recognition.masks import load_mask_model

    find_instances = load_mask_model(masks)
    return lambda frame: segment(frame, find_instances(frame.color_rgb))


def open_mesh(source: str, unit: str | None = None) -> "Mesh":
    """A mesh file, or a folder that holds one."""
    from firstsight.runtime.capture.sources import Mesh, open_source

    mesh = None if is_camera(source) else open_source(source, unit=unit)
    if not isinstance(mesh, Mesh):
        raise FirstsightError(
            f"{source} is not a mesh",
            "give a .ply, .obj, .glb or .stl file; firstsight scan makes one from a recording",
        )
    return mesh


def open_meshes(folder: Path) -> dict[str, "Mesh"]:
    from firstsight.runtime.capture.listing import list_files, list_folders
    from firstsight.runtime.capture.meshes import MESH_ENDINGS

    paths = sorted([*list_folders(folder), *list_files(folder, MESH_ENDINGS)])
    if not paths:
        raise FirstsightError(
            f"{folder} holds no meshes", "give a folder of meshes or mesh folders"
        )
    return {path.name if path.is_dir() else path.stem: open_mesh(str(path)) for path in paths}


def report(as_json: bool, value: Any, text: str) -> None:
    """One result on standard output."""
    print(json.dumps(value, allow_nan=False) if as_json else text, flush=True)


def counted(number: int, thing: str) -> str:
    return f"{number} {thing}{'' if number == 1 else 's'}"


def fields(values: dict[str, Any]) -> str:
    return ", ".join(f"{key.replace('_', ' ')} {value}" for key, value in values.items())


def field_lines(values: dict[str, Any]) -> list[str]:
    return [f"{key.replace('_', ' ')}: {own}" for key, own in values.items() if own is not None]


def note(text: str) -> None:
    """Progress and advice, on standard error."""
    print(text, file=sys.stderr, flush=True)


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Pass the items through, with a bar on standard error if that is a terminal."""
    if not sys.stderr.isatty():
        yield from items
        return
    with _bars() as bars:
        yield from bars.track(items, total, description=description)


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """The same for work that calls back, with how much of it is done and its total."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    with _bars() as bars:
        task = bars.add_task(description, total=None)
        yield lambda done, total: bars.update(task, completed=done, total=total)


def _bars() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
