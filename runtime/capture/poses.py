"""poses.txt: a TUM trajectory, camera to world."""

import re
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from ..errors import FirstsightError
from ..frames import Array

POSES_HEADER = "# frame tx ty tz qx qy qz qw"
# A motion tracker does not sample when the camera does. This is TUM's own tolerance.
_NEAREST_S = 0.02


def read_poses(path: Path, frame_names: list[str]) -> Array:
    """`world_from_camera` of each frame, (n, 4, 4), found by the last number in its name."""
    rows = _rows(path)
    midpoints = (rows[1:, 0] + rows[:-1, 0]) / 2
    chosen = []
    for name in frame_names:
        numbers = re.findall(r"\d+(?:\.\d+)?", name)
        stamp = float(numbers[-1]) if numbers else np.nan
        row = rows[np.searchsorted(midpoints, stamp)]
        if not abs(row[0] - stamp) <= _NEAREST_S:
            raise FirstsightError(
                f"{path} has no row for frame {name}",
                "start a row with the number in that file's name, or remove the file of poses",
            )
        chosen.append(row)
    table = np.array(chosen)
    world_from_camera = np.tile(np.eye(4), (len(table), 1, 1))
    world_from_camera[:, :3, :3] = Rotation.from_quat(table[:, 4:]).as_matrix()
    world_from_camera[:, :3, 3] = table[:, 1:4]
    return world_from_camera


def pose_row(number: int, world_from_camera: Array) -> str:
    quaternion = Rotation.from_matrix(world_from_camera[:3, :3]).as_quat()
    return f"{number} " + " ".join(f"{x:.9f}" for x in (*world_from_camera[:3, 3], *quaternion))


def _rows(path: Path) -> Array:
    """Sorted by the first column."""
    rows: dict[float, list[float]] = {}
    fix = "write each row in UTF-8 as: frame tx ty tz qx qy qz qw, with decimal points"
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        fields = line.partition("#")[0].replace(",", " ").split()
        if not fields or (not rows and fields[-1].lower() == "qw"):
            continue
        place = f"line {number} of {path}"
        try:
            row = [float(field) for field in fields]
        except ValueError:
            row = []
        if len(row) != 8 or not np.isfinite(row).all():
            raise FirstsightError(f"{place} is not 8 numbers: {line[:60]!r}", fix)
        if abs(np.linalg.norm(row[4:]) - 1) > 0.02:
            raise FirstsightError(f"{place} does not end in a unit quaternion", fix)
        if rows.setdefault(row[0], row) != row:
            raise FirstsightError(f"{place} gives frame {fields[0]} a second pose", "keep one")
    if not rows:
        raise FirstsightError(f"{path} holds no poses", "fill it or remove it")
    return np.array(sorted(rows.values()))
