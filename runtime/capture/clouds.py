"""PCD files, and PLY files without faces. A `Cloud` is in metres, whatever the file's unit."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..cloud import Cloud
from ..errors import FirstsightError
from ..frames import Array
from ..limits import MAX_CLOUD_BYTES, MAX_CLOUD_POINTS, MAX_CLOUD_SIDE_M
from .cloud_colors import colors_of
from .cloud_columns import read_columns
from .cloud_headers import HEADER_BYTES, Header, parse_header, point_bytes
from .listing import list_files
from .meshes import METRES_PER_UNIT, check_unit, ply_faces
from .washington import has_depth, is_crop, list_crops, washington_cloud

CLOUD_ENDINGS = (".pcd", ".ply")

_LONGEST_IN_METRES = 2.5
_SHORTEST_IN_MILLIMETRES = 60.0
_FARTHEST_M = 100.0  # float32 still resolves 0.01 mm there
_SAVE_AGAIN = "save or copy it again, or remove it"
_THIN_OUT = "crop it to the object, or thin it out"


@dataclass(frozen=True)
class Clouds:
    paths: list[Path]
    unit: str | None = None

    def clouds(self) -> Iterator[Cloud]:
        return (load_cloud(path, self.unit) for path in self.paths)


def is_cloud_file(path: Path) -> bool:
    """Rather than a mesh or anything else. It may still be damaged."""
    ending = path.suffix.lower()
    return ending == ".pcd" or (ending == ".ply" and not ply_faces(_head(path)))


def open_clouds(paths: list[Path], unit: str | None = None) -> Clouds:
    """Reads every header, so that most bad files are refused before any work is done."""
    check_unit(unit)
    for path in paths:
        _check_file(path)
        _header(path, _head(path))
    return Clouds(paths, unit)


def load_cloud(path: Path, unit: str | None = None) -> Cloud:
    """A cloud file, or a Washington crop with its depth."""
    return washington_cloud(path) if is_crop(path) else read_cloud(path, unit)


def list_clouds(folder: Path) -> list[Path]:
    files = list(filter(is_cloud_file, list_files(folder, CLOUD_ENDINGS)))
    return files or list(filter(has_depth, list_crops(folder)))


def read_cloud(path: str | Path, unit: str | None = None) -> Cloud:
    """`unit` is m, cm or mm; without it, the cloud's size must tell metres from millimetres."""
    path = Path(path)
    check_unit(unit)
    _check_file(path)
    data = path.read_bytes()
    header = _header(path, data)
    with np.errstate(all="ignore"):
        columns = _columns(path, data, header)
        xyz = np.array([columns[axis] for axis in "xyz"], np.float64)
        kept = _measured(xyz, header.is_organised)
        xyz = xyz[:, kept]
        if not xyz.size:
            raise FirstsightError(
                f"{path} has no valid points: all {header.points:,} are NaN, infinite or zero",
                "check that the camera measured depth on the object",
            )
        points_m = _in_metres(path, xyz, unit, header.is_organised)
        return Cloud(path.stem, points_m, colors_of(columns, kept, header.encoding == "ascii"))


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEADER_BYTES)


def _check_file(path: Path) -> None:
    if path.suffix.lower() not in CLOUD_ENDINGS:
        raise FirstsightError(f"{path} does not end like a point cloud", "give a .pcd or .ply file")
    if not path.is_file():
        raise FirstsightError(f"there is no file {path}", "check the path")
    size = path.stat().st_size
    if not size:
        raise FirstsightError(f"{path} is empty", _SAVE_AGAIN)
    if size > MAX_CLOUD_BYTES:
        raise FirstsightError(f"{path} is over {MAX_CLOUD_BYTES >> 20} MiB", _THIN_OUT)


def _header(path: Path, data: bytes) -> Header:
    try:
        header = parse_header(data, path.suffix.lower())
    except (ValueError, LookupError, TypeError, OverflowError) as error:
        raise FirstsightError(
            f"{path} is not a point cloud, or its header is truncated or damaged", _SAVE_AGAIN
        ) from error
    if not header.points:
        raise FirstsightError(f"{path} is empty: it holds no points", _SAVE_AGAIN)
    if not {"x", "y", "z"} <= {field.name for field in header.fields if field.values}:
        raise FirstsightError(f"{path} has no x, y and z fields", "save it with its coordinates")
    if header.points > MAX_CLOUD_POINTS:
        raise FirstsightError(
            f"{path} declares {header.points:,} points, more than {MAX_CLOUD_POINTS:,}", _THIN_OUT
        )
    if header.points * point_bytes(header.fields) > MAX_CLOUD_BYTES:
        raise FirstsightError(f"{path} declares over {MAX_CLOUD_BYTES >> 20} MiB", _THIN_OUT)
    return header


def _columns(path: Path, data: bytes, header: Header) -> dict[str, Array]:
    try:
        return read_columns(data, header)
    except EOFError as error:
        raise FirstsightError(
            f"{path} is truncated: it ends before its {header.points:,} points do", _SAVE_AGAIN
        ) from error
    except ValueError as error:
        raise FirstsightError(
            f"{path} is damaged or truncated: its data do not fit its header", _SAVE_AGAIN
        ) from error


def _measured(xyz: Array, is_organised: bool) -> Array | slice:
    """Some cameras write 0 0 0 for no depth. One such point alone may be a model's corner."""
    is_valid = np.asarray(np.isfinite(xyz).all(axis=0))
    is_zero = (xyz == 0).all(axis=0)
    if is_organised or np.count_nonzero(is_zero) > 1:
        is_valid &= ~is_zero
    return slice(None) if is_valid.all() else is_valid


def _in_metres(path: Path, xyz: Array, unit: str | None, is_organised: bool) -> Array:
    low, high = xyz.min(axis=1), xyz.max(axis=1)
    side = float((high - low).max())
    unit = unit or _likely_unit(path, xyz, side, is_organised)
    scale = METRES_PER_UNIT[unit]
    if side * scale > MAX_CLOUD_SIDE_M:
        raise FirstsightError(
            f"in {unit}, {path} is {side * scale:.4g} m long, more than {MAX_CLOUD_SIDE_M:g} m",
            "give another --unit, or crop it to the object",
        )
    if np.abs(low).max() * scale > _FARTHEST_M:
        xyz = xyz - (low + (high - low) / 2)[:, None]
    return np.ascontiguousarray((xyz * scale).T, np.float32)


def _likely_unit(path: Path, xyz: Array, side: float, is_organised: bool) -> str:
    if side <= _LONGEST_IN_METRES:
        return "m"
    # A few stray points far behind the object must not change its unit.
    bulk = np.ptp(np.percentile(xyz, [1, 99], axis=1), axis=0).max()
    # An organised cloud is a camera's whole picture, which may span a hall.
    if bulk <= (_SHORTEST_IN_MILLIMETRES if is_organised else _LONGEST_IN_METRES):
        return "m"
    if side > _SHORTEST_IN_MILLIMETRES:
        return "mm"
    raise FirstsightError(
        f"{path} is {side:.4g} units long, which does not tell its unit", "give --unit m, cm or mm"
    )
