"""firstsight recognize"""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from firstsight.runtime.errors import FirstsightError

from .clouds import CloudModelOption, MethodOption
from .common import (
    SOURCES_HELP,
    JsonFlag,
    MasksOption,
    ModelOption,
    UnitOption,
    note,
    report,
    segmenter,
)
from .filming import FramesOption, SecondsOption, check_limits, filming

if TYPE_CHECKING:
    from firstsight.runtime.library import Result

    from ..annotation import Album


def recognize(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help=SOURCES_HELP)],
    annotate: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write each picture here, with its labels.")
    ] = None,
    masks: MasksOption = None,
    unit: UnitOption = None,
    frames: FramesOption = None,
    seconds: SecondsOption = None,
    method: MethodOption = None,
    model: ModelOption = None,
    cloud_model: CloudModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Name every object in each frame or file, or say unknown."""
    from firstsight.runtime.capture.sources import Clouds, Recording, open_views
    from firstsight.runtime.heap import keep_freed_memory
    from firstsight.runtime.library import Firstsight

    from ..annotation import Album

    check_limits(frames, seconds)
    keep_freed_memory()
    opened = [(text, source) for text in sources for source in open_views(text, unit)]
    are_clouds = [isinstance(source, Clouds) for _, source in opened]
    sight = Firstsight(
        model=model,
        method=method,
        cloud_model=cloud_model or (model if all(are_clouds) else None),
        spared_cores=any(isinstance(own, Recording) and not own.live for _, own in opened),
        find_segments=segmenter(masks),
    )
    for is_cloud in set(are_clouds):  # before any answer, and before a camera is started
        _ = sight.clouds if is_cloud else sight.pictures
    if (
        any(are_clouds)
        and (entries := sight.memory.entries())
        and not any(e.clouds for e in entries)
    ):
        note(
            "no object was learned from clouds, so each is unknown; see: firstsight learn --clouds"
        )
    album = None if annotate is None else Album(annotate)
    for text, source in opened:
        if isinstance(source, Recording):
            with (
                filming(source, "Recognising", frames, seconds, quiet=True) as stream,
                closing(sight.watch(stream, source.live)) as results,
            ):
                _tell_frames(text, results, album, as_json)
        else:
            for result in sight.recognize(source):
                _tell(text, result, album, as_json)


def _tell_frames(
    text: str, results: Iterable["Result"], album: "Album | None", as_json: bool
) -> None:
    from firstsight.runtime.frames import Frame

    had_depth = False
    for result in results:
        assert isinstance(result.seen, Frame)
        has_depth = bool(result.objects or result.seen.depth_m.any())
        had_depth |= has_depth
        _tell(text, result, album, as_json, "" if has_depth else "no depth")
    if not had_depth:
        raise FirstsightError(
            f"no frame of {text} has any depth",
            "check that depth was recorded, and the lens is clear",
        )


def _tell(
    text: str, result: "Result", album: "Album | None", as_json: bool, problem: str = ""
) -> None:
    name, objects = result.name or Path(text).stem, result.objects
    if album:
        album.add(name, result.seen, objects)
    value = {"source": text, "frame": name, "objects": [each.to_json() for each in objects]}
    words = problem or ", ".join(each.answer.caption for each in objects) or "nothing there"
    report(as_json, value | ({"problem": problem} if problem else {}), f"{text} {name}: {words}")
