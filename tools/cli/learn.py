"""firstsight learn"""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.memory.store import Memory, check_name
from firstsight.runtime.paths import memory_path

from .common import JsonFlag, ModelOption, UnitOption, open_encoder, progress, report
from .filming import FramesOption, SecondsOption, check_limits
from .scan import AtOption, in_words, parse_pixel, scan_recording, summary


def learn(
    name: Annotated[str | None, typer.Argument(help="What to call the object.")] = None,
    sources: Annotated[list[str] | None, typer.Argument(metavar="SOURCE...")] = None,
    classes: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Learn each sub-folder, named after it.")
    ] = None,
    at: AtOption = None,
    unit: UnitOption = None,
    frames: FramesOption = None,
    seconds: SecondsOption = None,
    model: ModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Add an object from a scan, a mesh or photos. An existing name gains the new views."""
    wanted = _wanted(name, sources or [], classes)
    check_limits(frames, seconds)
    at_xy = parse_pixel(at)

    from firstsight.runtime.capture.sources import Mesh, Photos, open_source
    from firstsight.runtime.pipeline import Lesson, store

    opened = {
        label: [open_source(source, unit=unit) for source in own] for label, own in wanted.items()
    }
    memory = Memory(memory_path())
    encoder = open_encoder(model, memory)
    lessons = {label: Lesson(encoder) for label in wanted}
    for label, lesson in lessons.items():
        for text, source in zip(wanted[label], opened[label], strict=True):
            if isinstance(source, Mesh):
                lesson.add(source)
            elif isinstance(source, Photos):
                for photo in progress(source.photos(), "Encoding", len(source.paths)):
                    lesson.add(photo)
            else:
                try:
                    lesson.add(scan_recording(source, at_xy, frames, seconds))
                except FirstsightError as error:
                    place = "" if text in error.cause else f"{text}: "
                    raise FirstsightError(place + error.cause, error.fix) from error

    for label, views in store(memory, lessons).items():
        scans = lessons[label].scans
        by_origin = Counter(view.origin for view in lessons[label].views)
        value = {"name": label, "views": views, "shown": by_origin, "scans": [*map(summary, scans)]}
        details = "".join(f"; scanned {in_words(scan)}" for scan in scans)
        report(as_json, value, f"learned {label}, which has {views} views{details}")


def _wanted(name: str | None, sources: list[str], classes: Path | None) -> dict[str, list[str]]:
    """The sources of each name."""
    usage = "run: firstsight learn NAME SOURCE..., or: firstsight learn --classes DIR"
    if classes is None:
        if name is None or not sources:
            raise FirstsightError("a name and a source are needed", usage)
        return {check_name(name): sources}
    if name is not None:
        raise FirstsightError("--classes takes its names from the sub-folders", usage)
    wanted: dict[str, list[str]] = {}
    for folder in sorted(classes.iterdir()):
        if folder.is_dir() and not folder.name.startswith((".", "__MACOSX")):
            wanted.setdefault(check_name(folder.name), []).append(str(folder.absolute()))
    if not wanted:
        raise FirstsightError(f"{classes} has no sub-folders", "give it one for each object")
    return wanted
