"""firstsight recognize"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.memory.store import Memory
from firstsight.runtime.paths import memory_path

from .clouds import CloudModelOption, MethodOption, open_describer
from .common import JsonFlag, MasksOption, ModelOption, UnitOption, open_encoder, report, segmenter
from .filming import FramesOption, SecondsOption, check_limits, filming

if TYPE_CHECKING:
    from firstsight.runtime.capture.sources import Mesh, Photos, Recording
    from firstsight.runtime.frames import Frame, Photo


def recognize(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...")],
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
    """Name every object in every frame or file, or say that it is unknown."""
    from firstsight.runtime import pipeline
    from firstsight.runtime.capture.sources import Clouds, Recording, open_source
    from firstsight.runtime.frames import Frame
    from firstsight.runtime.recognition.orthographic.recognizer import CloudRecognizer
    from firstsight.runtime.recognition.recognizer import Recognizer

    from ..annotation import Album

    check_limits(frames, seconds)
    opened = [open_source(source, unit=unit) for source in sources]
    memory = Memory(memory_path())
    are_clouds = [isinstance(source, Clouds) for source in opened]
    if not all(are_clouds):
        recognizer = Recognizer(open_encoder(model, memory), memory)
    if any(are_clouds):
        describer = open_describer(method, cloud_model or (model if all(are_clouds) else None))
        cloud_recognizer = CloudRecognizer(describer, memory)
    find_segments = segmenter(masks)
    album = None if annotate is None else Album(annotate)
    for text, source in zip(sources, opened, strict=True):
        if isinstance(source, Clouds):
            for cloud in source.clouds():
                detection = pipeline.Detection(cloud_recognizer.ask(cloud))
                if album:
                    album.add(cloud.name, cloud, [detection])
                value = {"source": text, "frame": cloud.name, "objects": [detection.to_json()]}
                report(as_json, value, f"{text} {cloud.name}: {detection.answer.caption}")
            continue
        had_depth = False
        for name, seen in _items(text, source, frames, seconds):
            is_blind = isinstance(seen, Frame) and not seen.depth_m.any()
            had_depth |= not is_blind
            detections = pipeline.recognize(recognizer, seen, find_segments)
            if album:
                album.add(name, seen, detections)
            value = {"source": text, "frame": name, "objects": [d.to_json() for d in detections]}
            words = ", ".join(each.answer.caption for each in detections) or "nothing there"
            if is_blind:
                value["problem"] = words = "no depth"
            report(as_json, value, f"{text} {name}: {words}")
        if isinstance(source, Recording) and not had_depth:
            raise FirstsightError(
                f"no frame of {text} has any depth",
                "check that depth was recorded, and the lens is clear",
            )


def _items(
    text: str, source: "Recording | Photos | Mesh", frames: int | None, seconds: float | None
) -> Iterator[tuple[str, "Frame | Photo | Mesh"]]:
    from firstsight.runtime.capture.sources import Mesh, Photos

    if isinstance(source, Mesh):
        yield Path(text).stem, source
    elif isinstance(source, Photos):
        yield from ((photo.name, photo) for photo in source.photos())
    else:
        # The answers themselves show the progress.
        with filming(source, "Recognising", frames, seconds, quiet=True) as stream:
            yield from ((frame.name, frame) for frame in stream)
