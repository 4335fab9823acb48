"""firstsight scan"""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from firstsight.runtime.errors import FirstsightError

from .common import JsonFlag, MasksOption, note, report, segmenter
from .filming import FramesOption, SecondsOption, check_limits, filming, open_recording

if TYPE_CHECKING:
    from firstsight.runtime.capture.sources import Recording
    from firstsight.runtime.rendering.coverage import Coverage
    from firstsight.runtime.scanning.model import Scan
    from firstsight.runtime.scanning.scanner import Scanner

AtOption = Annotated[
    str | None,
    typer.Option("--at", metavar="X,Y", help="The object at this pixel of the first frame."),
]
_LIVE_SECONDS = 30.0
_REPORT_EVERY_S = 1.0


def scan(
    source: Annotated[str, typer.Argument(help="A camera, a recording or an RGB-D folder.")],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="MESH.ply", help="Its ending picks the format."),
    ],
    at: AtOption = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every object in view, as MESH-1.ply, MESH-2.ply, ...")
    ] = False,
    masks: MasksOption = None,
    frames: FramesOption = None,
    seconds: SecondsOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a coloured mesh of an object. By default, the one nearest the image's centre."""
    started_s = time.monotonic()
    from firstsight.runtime.capture.meshes import check_mesh_ending, write_mesh

    check_mesh_ending(output)
    check_limits(frames, seconds)
    at_xy = parse_pixel(at)
    if everything and at_xy:
        raise FirstsightError("--at picks one object, and --all every one", "drop one of them")
    if masks and not everything:
        raise FirstsightError("--masks parts the objects of a whole scene", "add --all")
    if everything and (first := output.with_stem(f"{output.stem}-1")).exists():
        raise FirstsightError(
            f"{first} is from another scan", "choose another name, or remove them"
        )
    recording = open_recording(source)

    def save(result: "Scan", path: Path, **extra: object) -> None:
        write_mesh(result.mesh, path)
        elapsed_s = round(time.monotonic() - started_s, 2)
        value = {"mesh": str(path), **summary(result), **extra, "seconds": elapsed_s}
        report(as_json, value, f"wrote {path}: {in_words(result)}")

    if not everything:
        save(scan_recording(recording, at_xy, frames, seconds, as_json), output)
        return

    from firstsight.runtime.scanning.scene import SceneScanner

    find_segments, scene, count = segmenter(masks), SceneScanner(), 0
    _feed(scene, recording, frames, seconds, as_json=False)
    for found in scene.objects(find_segments):
        place_m = found.centre_m.round(3).tolist()
        if isinstance(found.outcome, FirstsightError):
            note(f"skipped the object at {place_m}: {found.outcome.cause}")
        else:
            count += 1
            save(found.outcome, output.with_stem(f"{output.stem}-{count}"), centre_m=place_m)
    if not count:
        raise FirstsightError("no object was seen well enough", "move closer, and film all round")


def scan_recording(
    recording: "Recording",
    at_xy: tuple[int, int] | None,
    frames: int | None,
    seconds: float | None,
    as_json: bool = False,
) -> "Scan":
    from firstsight.runtime.scanning.scanner import Scanner

    scanner = Scanner(at_xy)
    _feed(scanner, recording, frames, seconds, as_json)
    return scanner.finish()


def _feed(
    scanner: "Scanner",
    recording: "Recording",
    frames: int | None,
    seconds: float | None,
    as_json: bool,
) -> None:
    """For a robot to act on, JSON gets a line when tracking is lost or found, and each second."""
    if recording.live and not frames:
        seconds = seconds or _LIVE_SECONDS
    was_tracking, due_s = True, time.monotonic() + _REPORT_EVERY_S
    with filming(recording, "Scanning", frames, seconds) as stream:
        for frame in stream:
            is_tracking = scanner.add(frame) is not None
            is_due = is_tracking != was_tracking or time.monotonic() > due_s
            if as_json and is_due and scanner.frames_tracked:
                state = "tracking" if is_tracking else "lost"
                report(True, {"frame": frame.name, "state": state, **_seen(scanner.coverage())}, "")
                due_s = time.monotonic() + _REPORT_EVERY_S
            was_tracking = is_tracking


def _seen(coverage: "Coverage") -> dict[str, Any]:
    look_from = None if coverage.look_from is None else coverage.look_from.round(3).tolist()
    return {"coverage": round(coverage.share, 3), "look_from": look_from}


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
        **_seen(result.coverage),
        "supported": result.is_supported,
        "agreement": round(result.agreement, 3),
        "size_m": [round(side_m, 4) for side_m in result.mesh.size_m.tolist()],
        "device": result.device.name,
        "device_detail": result.device.detail,
    }


def in_words(result: "Scan") -> str:
    size = " x ".join(f"{side_m * 1000:.0f}" for side_m in result.mesh.size_m)
    tracked = f"{result.frames_tracked} of {result.frames} frames tracked"
    return f"{size} mm, {tracked}, {result.coverage.share:.0%} seen"
