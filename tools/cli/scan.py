"""firstsight scan"""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from firstsight.runtime.errors import FirstsightError

from .common import JsonFlag, report
from .filming import FramesOption, SecondsOption, check_limits, filming, open_recording

if TYPE_CHECKING:
    from firstsight.runtime.capture.sources import Recording
    from firstsight.runtime.scanning.scanner import Scan

AtOption = Annotated[
    str | None,
    typer.Option("--at", metavar="X,Y", help="The object at this pixel of the first frame."),
]
_LIVE_SECONDS = 30.0


def scan(
    source: Annotated[str, typer.Argument(help="A camera, a recording or an RGB-D folder.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MESH.ply")],
    at: AtOption = None,
    frames: FramesOption = None,
    seconds: SecondsOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Reconstruct the object nearest the image's centre as a coloured mesh."""
    started_s = time.monotonic()
    from firstsight.runtime.capture.meshes import check_mesh_ending, write_mesh

    check_mesh_ending(output)
    check_limits(frames, seconds)
    at_xy = parse_pixel(at)
    result = scan_recording(open_recording(source), at_xy, frames, seconds)
    write_mesh(result.mesh, output)
    elapsed_s = round(time.monotonic() - started_s, 2)
    value = {"mesh": str(output), **summary(result), "seconds": elapsed_s}
    report(as_json, value, f"wrote {output}: {in_words(result)}")


def scan_recording(
    recording: "Recording", at_xy: tuple[int, int] | None, frames: int | None, seconds: float | None
) -> "Scan":
    from firstsight.runtime.scanning.scanner import Scanner

    if recording.live and not frames:
        seconds = seconds or _LIVE_SECONDS
    scanner = Scanner(at_xy)
    with filming(recording, "Scanning", frames, seconds) as stream:
        for frame in stream:
            scanner.add(frame)
    return scanner.finish()


def parse_pixel(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    try:
        x, y = (round(float(part)) for part in text.split(","))
    except (ValueError, OverflowError):
        raise FirstsightError(f"--at is {text!r}", "give a pixel, such as --at 320,240") from None
    return x, y


def summary(result: "Scan") -> dict[str, Any]:
    return {
        "frames": result.frames,
        "frames_tracked": result.frames_tracked,
        "coverage": round(result.coverage, 3),
        "size_m": [round(side_m, 4) for side_m in result.mesh.size_m.tolist()],
    }


def in_words(result: "Scan") -> str:
    size = " x ".join(f"{side_m * 1000:.0f}" for side_m in result.mesh.size_m)
    tracked = f"{result.frames_tracked} of {result.frames} frames tracked"
    return f"{size} mm, {tracked}, {result.coverage:.0%} seen"
