"""poses.txt: a TUM trajectory, camera to world."""

import math
import re
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from ..errors import FirstsightError
from ..frames import Array

POSES_HEADER = "# frame tx ty tz qx qy qz qw"
# A motion tracker does not sample when the camera does. This is TUM's own tolerance.
_NEAREST_S = 0.02
_AXES = ("x", "y", "z", "tx", "ty", "tz", "qx", "qy", "qz", "qw")
_STAMPS = ("frame", "timestamp", "time", "t")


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
    columns, width = list(range(8)), 8
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        if not rows and (names := _header(line)):
            if named := _columns(names):
                columns, width = named, len(names)
            elif names[-1] != "qw" and len(names) == 8:
                raise FirstsightError(f"{path} has unknown columns: {line[:60]!r}", fix)
            continue
        if not (fields := _fields(line.partition("#")[0])):
            continue
        place = f"line {number} of {path}"
        try:
            row = [float(fields[column]) for column in columns] if len(fields) <= width else []
        except (ValueError, IndexError):
            row = []
        if len(row) != 8 or not np.isfinite(row).all():
            raise FirstsightError(f"{place} is not 8 numbers: {line[:60]!r}", fix)
        if abs(math.hypot(*row[4:]) - 1) > 0.02:
            raise FirstsightError(f"{place} does not end in a unit quaternion", fix)
        if rows.setdefault(row[0], row) != row:
            raise FirstsightError(
                f"{place} gives frame {fields[columns[0]]} a second pose", "keep one"
            )
    if not rows:
        raise FirstsightError(f"{path} holds no poses", "fill it or remove it")
    return np.array(sorted(rows.values()))


def _fields(line: str) -> list[str]:
    """A spreadsheet parts them by semicolons where the comma is the decimal mark."""
    line = line.replace('"', " ").replace("\N{MINUS SIGN}", "-")
    if not (mark := ";" if ";" in line else "," if "," in line else ""):
        return line.split()
    if mark == ";":
        line = line.replace(",", ".")
    # An empty cell keeps its place, or the later ones would slip into it.
    fields = [word for cell in line.split(mark) for word in cell.split() or [""]]
    return fields[: max((at + 1 for at, field in enumerate(fields) if field), default=0)]


def _header(line: str) -> list[str]:
    """Its names, without the words that a comment may have round them. Empty for other lines."""
    names = _fields(line.lstrip("# ").lower())
    own = [at for at, name in enumerate(names) if name in _AXES]
    if "qw" not in names:
        return []
    if line.lstrip().startswith("#") and len(own) == 7:
        return names[max(own[0] - 1, 0) : own[-1] + 1]
    return names


def _columns(names: list[str]) -> list[int] | None:
    """By a header's names, since many programs write qw first. None for any other line."""
    names = [{"x": "tx", "y": "ty", "z": "tz"}.get(name, name) for name in names]
    stamp = next((name for name in names if name in _STAMPS), names[0])
    wanted = [stamp, *POSES_HEADER.split()[2:]]
    return [*map(names.index, wanted)] if len({*wanted} & {*names}) == 8 else None
