"""firstsight record"""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from firstsight.runtime.limits import MAX_FRAMES

from .common import JsonFlag, report
from .filming import FramesOption, SecondsOption, check_limits, filming, open_recording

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
    seconds: SecondsOption = None,
    frames: FramesOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Record a camera, or convert a recording. Ctrl-C stops and keeps what was recorded."""
    check_limits(frames, seconds)
    write = _writer_for(output)
    recording = open_recording(source)
    started_s = time.monotonic()
    with filming(recording, "Recording", frames or MAX_FRAMES, seconds, stoppable=True) as stream:
        count = write(stream, output)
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
