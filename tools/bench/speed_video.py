"""The `recognize` process on a video, beside the plain decoding of the same files."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2

from firstsight.runtime.capture.folder import open_folder, pairs_in, write_folder
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.frames import Intrinsics
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.rendering.presets import RenderSettings

from ..simulation.camera import VGA, SimulatedCamera
from .processes import cost_of
from .races import figure_row
from .tables import HD, namings, six_objects, teach, walk_round

_TARGET = 4
_MIN_NAMED, _MAX_MISNAMED = 0.85, 0.005  # of the known objects on the table; some are hidden


def measure(
    encoder: Encoder,
    own_videos: Sequence[Path] = (),
    frames: int = 300,
    cameras: Sequence[Intrinsics] = (VGA, HD),
) -> Iterator[dict[str, Any]]:
    """Five objects are known and one is not. Half way, a cut puts each in another's place."""
    if short := [video for video in own_videos if open_folder(video).frame_count == 1]:
        raise FirstsightError(f"{short[0]} has one frame", "give a video")
    tables = [six_objects()] * (frames // 2) + [six_objects(1)] * (frames - frames // 2)
    known, path = dict([*tables[0].items()][:-1]), walk_round(frames)
    with tempfile.TemporaryDirectory(prefix="firstsight-speed-") as scratch:
        home, pack = Path(scratch) / "home", encoder.pack.folder
        teach(home, encoder, known, RenderSettings().count)
        for camera in cameras:
            size, simulated = f"{camera.width}x{camera.height}", SimulatedCamera(camera)
            shots = map(simulated.shoot, ([*table.values()] for table in tables), path)
            write_folder((shot.frame for shot in shots), video := Path(scratch) / size)
            ratio, checks, lines = _race(home, pack, video)
            names, due = namings(lines, known, tables, path), len(known) * frames
            checks["names"] = {"due": due, **names}
            misnamed = names["wrong"] + names["on_strangers"]
            is_right = names["right"] >= _MIN_NAMED * due and misnamed <= _MAX_MISNAMED * due
            yield _row(f"six objects at {size}", ratio, checks, is_right)
        for video in own_videos:
            yield _row(video.name, *_race(home, pack, video)[:2], True)


def _row(what: str, ratio: float, checks: dict[str, Any], is_right: bool) -> dict[str, Any]:
    is_right &= checks["film"]["in_order"]
    return figure_row(f"recognize, {what}", ratio, "times the decoding", _TARGET, checks, is_right)


def _race(home: Path, pack: Path, video: Path) -> tuple[float, dict[str, Any], list[Any]]:
    """Start-up is a run of the first frame alone, and is left out of the ratio."""
    pairs, command = pairs_in(video), ("recognize", video, "--model", pack, "--json")
    cost_of(home, *command, "--frames", 3)  # compiles the kernels, if they are not in the cache
    start, before_ms = cost_of(home, *command, "--frames", 1), _decoding_ms(pairs)
    whole, decoding_ms = cost_of(home, *command), (before_ms + _decoding_ms(pairs)) / 2
    wall_ms, cpu_ms = (
        1000 * time_s / (len(pairs) - 1)
        for time_s in (whole.wall_s - start.wall_s, whole.cpu_s - start.cpu_s)
    )
    lines = whole.lines
    times_ms = {"ours": wall_ms, "ours_on_all_cores": cpu_ms, "decoding": decoding_ms}
    checks = {
        "film": {
            "frames": len(pairs),
            "in_order": [line["frame"] for line in lines] == [color.stem for color, _ in pairs],
            "objects_in_a_frame": round(sum(len(own["objects"]) for own in lines) / len(pairs), 1),
        },
        "ms_a_frame": {key: round(time_ms, 1) for key, time_ms in times_ms.items()},
        "start_up_s": round(start.wall_s, 2),
        "ratio_with_start_up": round(1000 * whole.wall_s / len(pairs) / decoding_ms, 2),
        "peak_mb": round(whole.peak_mb),
    }
    return wall_ms / decoding_ms, checks, lines


def _decoding_ms(pairs: list[tuple[Path, Path]]) -> float:
    """A frame's, by OpenCV on one thread."""
    began_s = time.perf_counter()
    for color, depth in pairs:
        cv2.imread(str(color))
        cv2.imread(str(depth), cv2.IMREAD_ANYDEPTH)
    return 1000 * (time.perf_counter() - began_s) / len(pairs)
