"""firstsight record"""

import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.limits import MAX_FRAMES

from .common import JsonFlag, note, progress, report

if TYPE_CHECKING:
    from firstsight.runtime.frames import Frame


def record(
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="OUT", help="A new .db3 file or RGB-D folder."),
    ],
    source: Annotated[
        str, typer.Option(help="A camera, or a recording or RGB-D folder to convert.")
    ] = "realsense",
    seconds: Annotated[
        float | None, typer.Option(help="Stop a camera this long after its first frame.")
    ] = None,
    frames: Annotated[int | None, typer.Option(help="Stop after this many frames.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Record a camera, or convert a recording. Ctrl-C stops and keeps what was recorded."""
    from firstsight.runtime.capture.sources import Recording, open_source

    if frames is not None and not 1 <= frames <= MAX_FRAMES:
        raise FirstsightError(f"--frames is {frames}", f"give 1 to {MAX_FRAMES}")
    if seconds is not None and not seconds > 0:
        raise FirstsightError(f"--seconds is {seconds:g}", "give more than 0")
    write = _writer_for(output)
    recording = open_source(source)
    if not isinstance(recording, Recording):
        raise FirstsightError(
            f"{source} has no depth frames", "give a camera, a recording or an RGB-D folder"
        )
    if seconds is not None and not recording.live:
        raise FirstsightError("--seconds is for a live camera", "use --frames to cut a recording")
    if recording.live:
        note("Recording; press Ctrl-C to stop.")

    limit = frames or MAX_FRAMES
    total = min(limit, recording.frame_count) if recording.frame_count else frames
    started_s = time.monotonic()
    with _stop_requests() as stop, closing(recording.frames()) as stream:
        count = write(progress(_until(stream, limit, seconds, stop), "Recording", total), output)
    report(
        as_json,
        {"output": str(output), "frames": count, "seconds": round(time.monotonic() - started_s, 2)},
        f"Saved {count} frame{'s' * (count != 1)} in {output}",
    )


def _writer_for(output: Path) -> Callable[[Iterable["Frame"], Path], int]:
    if output.suffix.lower() in (".db3", ".bag"):
        from firstsight.runtime.capture.realsense import write_recording

        return write_recording
    from firstsight.runtime.capture.folder import write_folder

    return write_folder


def _until(
    stream: Iterable["Frame"], limit: int, seconds: float | None, stop: threading.Event
) -> Iterator["Frame"]:
    for count, frame in enumerate(stream, 1):
        if count == 1:
            first_s = time.monotonic()
        yield frame
        if stop.is_set() or count == limit or (seconds and time.monotonic() - first_s >= seconds):
            return


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM only raise a flag, so that they cannot cut a write short."""
    stop = threading.Event()
    before = {
        number: signal.signal(number, lambda *_: stop.set())
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
