"""firstsight recognize"""

from collections.abc import Iterable
from contextlib import closing, nullcontext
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
    from firstsight.runtime.cloud import Cloud
    from firstsight.runtime.frames import Frame, Photo
    from firstsight.runtime.mesh import Mesh
    from firstsight.runtime.pipeline import Detection

    from ..annotation import Album

_FRAMES_AHEAD = 16  # segmented while an object is encoded
_CROPS_AT_ONCE = 2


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
    from concurrent.futures import ThreadPoolExecutor

    from firstsight.runtime import pipeline
    from firstsight.runtime.capture.ahead import ahead
    from firstsight.runtime.capture.sources import Clouds, Photos, Recording, open_source
    from firstsight.runtime.perception.video import follow
    from firstsight.runtime.process import keep_freed_memory, sparing_a_core
    from firstsight.runtime.recognition.orthographic.recognizer import CloudRecognizer
    from firstsight.runtime.recognition.recognizer import Recognizer

    from ..annotation import Album

    check_limits(frames, seconds)
    keep_freed_memory()
    opened = [open_source(source, unit=unit) for source in sources]
    memory = Memory(memory_path())
    are_clouds = [isinstance(source, Clouds) for source in opened]
    if not all(are_clouds):
        # The encoder's threads spin, and would wait for the one that shares a core with segmenting.
        runs_ahead = any(isinstance(source, Recording) and not source.live for source in opened)
        with sparing_a_core() if runs_ahead else nullcontext():
            encoder = open_encoder(model, memory)
        recognizer = Recognizer(encoder, memory)
    if any(are_clouds):
        describer = open_describer(method, cloud_model or (model if all(are_clouds) else None))
        cloud_recognizer = CloudRecognizer(describer, memory)
    find_segments = segmenter(masks)
    album = None if annotate is None else Album(annotate)
    for text, source in zip(sources, opened, strict=True):
        if isinstance(source, Recording):
            # The answers themselves show the progress.
            with (
                filming(source, "Recognising", frames, seconds, quiet=True) as stream,
                ThreadPoolExecutor(_CROPS_AT_ONCE) as pool,
            ):
                # A camera's frames would only grow old in the queue.
                video = follow(stream, find_segments)
                with closing(video if source.live else ahead(video, _FRAMES_AHEAD)) as steps:
                    answers = pipeline.recognize_video(recognizer, steps, pool)
                    _tell_frames(text, answers, album, as_json)
        elif isinstance(source, Clouds):
            for cloud in source.clouds():
                detections = [pipeline.Detection(cloud_recognizer.ask(cloud))]
                _tell(text, cloud.name, cloud, detections, album, as_json)
        elif isinstance(source, Photos):
            for photo in source.photos():
                _tell(
                    text, photo.name, photo, pipeline.recognize(recognizer, photo), album, as_json
                )
        else:
            detections = pipeline.recognize(recognizer, source)
            _tell(text, Path(text).stem, source, detections, album, as_json)


def _tell_frames(
    text: str,
    answers: Iterable[tuple["Frame", list["Detection"]]],
    album: "Album | None",
    as_json: bool,
) -> None:
    had_depth = False
    for frame, detections in answers:
        has_depth = bool(detections or frame.depth_m.any())
        had_depth |= has_depth
        _tell(text, frame.name, frame, detections, album, as_json, "" if has_depth else "no depth")
    if not had_depth:
        raise FirstsightError(
            f"no frame of {text} has any depth",
            "check that depth was recorded, and the lens is clear",
        )


def _tell(
    text: str,
    name: str,
    seen: "Frame | Photo | Mesh | Cloud",
    detections: list["Detection"],
    album: "Album | None",
    as_json: bool,
    problem: str = "",
) -> None:
    if album:
        album.add(name, seen, detections)
    value = {"source": text, "frame": name, "objects": [each.to_json() for each in detections]}
    words = problem or ", ".join(each.answer.caption for each in detections) or "nothing there"
    report(as_json, value | ({"problem": problem} if problem else {}), f"{text} {name}: {words}")
