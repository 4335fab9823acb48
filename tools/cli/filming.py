"""Taking frames from a recording or a camera until the user's limit, or Ctrl-C."""

import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.limits import MAX_FRAMES

from .common import note, progress

if TYPE_CHECKING:
    from firstsight.runtime.capture.sources import Recording
    from firstsight.runtime.frames import Frame

FramesOption = Annotated[int | None, typer.Option("--frames", help="Stop after this many frames.")]
SecondsOption = Annotated[
    float | None, typer.Option("--seconds", help="Stop a camera this long after its first frame.")
]


def check_limits(frames: int | None, seconds: float | None) -> None:
    if frames is not None and not 1 <= frames <= MAX_FRAMES:
        raise FirstsightError(f"--frames is {frames}", f"give 1 to {MAX_FRAMES}")
    if seconds is not None and not seconds > 0:
        raise FirstsightError(f"--seconds is {seconds:g}", "give more than 0")


def open_recording(source: str) -> "Recording":
    from firstsight.runtime.capture.sources import Recording, open_source

    recording = open_source(source)
    if not isinstance(recording, Recording):
        raise FirstsightError(
            f"{source} has no depth frames", "give a camera, a recording or an RGB-D folder"
        )
    return recording


@contextmanager
def filming(
    recording: "Recording",
    activity: str,
    frames: int | None,
    seconds: float | None,
    *,
    stoppable: bool = False,
    quiet: bool = False,
) -> Iterator[Iterator["Frame"]]:
    """Ctrl-C ends a camera's frames, or any that are `stoppable`, and the work goes on."""
    if seconds is not None and not recording.live:
        raise FirstsightError("--seconds is for a live camera", "use --frames to cut a recording")
    total = recording.frame_count and min(recording.frame_count, frames or MAX_FRAMES)
    with ExitStack() as stack:
        stop = threading.Event()
        if stoppable or recording.live:
            stack.enter_context(_stop_requests(stop))
        stream = _until(stack.enter_context(closing(recording.frames())), frames, seconds, stop)
        if recording.live:
            stream = _announced(stream, activity)
        yield stream if quiet else progress(stream, activity, total)


def _announced(stream: Iterable["Frame"], activity: str) -> Iterator["Frame"]:
    for count, frame in enumerate(stream):
        if count == 0:
            note(f"{activity}; press Ctrl-C to finish.")
        yield frame


def _until(
    stream: Iterable["Frame"], limit: int | None, seconds: float | None, stop: threading.Event
) -> Iterator["Frame"]:
    for count, frame in enumerate(stream, 1):
        if count == 1:
            first_s = time.monotonic()
        yield frame
        if stop.is_set() or count == limit or (seconds and time.monotonic() - first_s >= seconds):
            return


@contextmanager
def _stop_requests(stop: threading.Event) -> Iterator[None]:
    """Ctrl-C and SIGTERM only raise a flag, so that they cannot cut a write short."""
    before = {
        number: signal.signal(number, lambda *_: stop.set())
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
