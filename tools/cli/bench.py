"""firstsight bench: the offline benchmarks. docs/benchmarks.md gives their methods."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import typer

from firstsight.runtime.errors import FirstsightError

from . import cross_validate, endurance, on_the_job, open_world, scale, teacher
from .common import (
    JsonFlag,
    ModelOption,
    fields,
    open_mesh,
    open_meshes,
    report,
)

if TYPE_CHECKING:
    from firstsight.runtime.mesh import Mesh
    from firstsight.runtime.recognition.encoder import Encoder

    from ..bench.races import Race

app = typer.Typer(help="Measure Firstsight beside its peers.", no_args_is_help=True)
for module in (open_world, cross_validate, teacher, on_the_job, endurance, scale):
    app.add_typer(module.app)

_MeshFolder = Annotated[
    Path | None, typer.Argument(metavar="[DATA]", help="A folder of meshes, or of mesh folders.")
]
_Part = Literal[
    "scanning",
    "segmenting",
    "rendering",
    "recognition",
    "video",
    "ranking",
    "distances",
    "clouds",
    "learning",
    "service",
    "updates",
]
_Frames = Annotated[int, typer.Option(min=12, max=1000, help="Frames in one turn.")]


@app.command()
def speed(
    mesh: Annotated[
        Path | None, typer.Argument(metavar="[MESH]", help="Scan this, not a generated box.")
    ] = None,
    only: Annotated[_Part | None, typer.Option(help="Run this part alone.")] = None,
    frames: _Frames = 180,
    video: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="Also recognise this RGB-D folder.")
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Small jobs, to check the outputs; ignore the times.")
    ] = False,
    model: ModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Time each stage and its peer in turn, and check both outputs."""
    from firstsight.runtime.encoders import open_encoder

    from ..bench.races import Race

    encoder, given, wrong = open_encoder(model), open_mesh(str(mesh)) if mesh else None, []
    for part in [only] if only else get_args(_Part):
        for result in _timed(part, encoder, given, frames, video or [], quick):
            row = result.row() if isinstance(result, Race) else result
            verdict = f"target {row['target']:g} {'met' if row['is_met'] else 'MISSED'}"
            lines = [
                f"{row['work']}: {row['figure']:g} {row['unit']}; {verdict}",
                *(
                    f"  {key}: {fields(value) if isinstance(value, dict) else value}"
                    for key, value in row["checks"].items()
                ),
            ]
            report(as_json, row, "\n".join(lines))
            wrong += [] if row["is_right"] else [row["work"]]
    if wrong:
        raise FirstsightError(f"an output was wrong in: {', '.join(wrong)}", "ignore those times")


def _timed(
    part: _Part,
    encoder: "Encoder",
    mesh: "Mesh | None",
    frames: int,
    videos: list[Path],
    quick: bool,
) -> "Iterator[Race | dict[str, Any]]":
    from ..bench import (
        speed,
        speed_distances,
        speed_learning,
        speed_ranker,
        speed_segmenting,
        speed_service,
        speed_video,
    )
    from ..simulation.camera import VGA
    from ..simulation.objects import generate_object

    if part == "scanning":
        yield from speed.scanning(mesh, frames)
    elif part == "recognition":
        yield speed.crop_to_answer(encoder)
    elif part == "segmenting":
        yield speed_segmenting.race(12 if quick else 100)
    elif part == "rendering":
        yield speed_learning.rendering(mesh or generate_object(1), 10 if quick else 450)
    elif part == "video":
        yield from speed_video.measure(encoder, videos, *((12, [VGA]) if quick else ()))
    elif part == "ranking":
        length = encoder.pack.manifest.feature_length
        yield from speed_ranker.races((20,) if quick else (100, 1000), length=length)
        yield from speed_ranker.opening(4500 if quick else 450_000, length=length)
    elif part == "distances":
        yield from speed_distances.races(*((60, 100) if quick else ()))
    elif part == "clouds":
        from ..bench import speed_clouds

        yield from speed_clouds.measure(*((4,) if quick else ()))
    elif part == "learning":
        sizes = (20, 20, 1) if quick else ()
        yield from speed_learning.races(encoder, mesh or generate_object(0), *sizes)
    elif part == "updates":
        from ..bench import speed_updates

        yield from speed_updates.measure(encoder, *((20, 3, 24) if quick else ()))
    else:
        yield from speed_service.measure(encoder, *((2.0, 40) if quick else ()))


@app.command()
def scan(
    data: _MeshFolder = None,
    case: Annotated[
        Literal["orbit", "turning", "white-table"], typer.Option(help="How the object is filmed.")
    ] = "orbit",
    frames: _Frames = 180,
    peer: Annotated[bool, typer.Option(help="Run Open3D too, which takes far longer.")] = True,
    as_json: JsonFlag = False,
) -> None:
    """Scan simulated objects and a plain cup, and compare each mesh with the truth."""
    from ..bench.scan import run
    from ..simulation.objects import SHAPES, generate_object, plain_cup

    meshes = (
        open_meshes(data) if data else {name: generate_object(i) for i, name in enumerate(SHAPES)}
    )
    good = dict.fromkeys(["ours", "peer"] if peer else ["ours"], 0)
    for row in run({**meshes, "a plain cup": plain_cup()}, case, frames, peer):
        lines = [row["object"], *(f"  {side}: {fields(row[side])}" for side in good)]
        report(as_json, row, "\n".join(lines))
        if row["object"] in meshes:
            good = {side: count + row[side]["is_good"] for side, count in good.items()}
    total = {"case": case, "objects": len(meshes), "good": good}
    report(as_json, total, f"good scans of {len(meshes)}, the cup aside: {fields(good)}")


@app.command()
def segment(
    data: Annotated[Path, typer.Argument(help="Labelled scenes, or a folder of such sets.")],
    as_json: JsonFlag = False,
) -> None:
    """Compare the objects found with the labels, beside plane removal and clustering."""
    from ..bench.segment import run

    for row in run(data):
        report(as_json, row, fields(row))
