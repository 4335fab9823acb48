"""intrinsic.json: Open3D's pinhole camera, and the depth unit."""

import json
import re
from pathlib import Path
from typing import Annotated

import msgspec

from ..errors import FirstsightError
from ..frames import Intrinsics

_MATRIX = "[fx, 0, 0, 0, fy, 0, cx, cy, 1]"
_FORM = f'{{"width": 640, "height": 480, "intrinsic_matrix": {_MATRIX}, "depth_scale": 1000}}'


class _File(msgspec.Struct):
    width: Annotated[int, msgspec.Meta(gt=0)]
    height: Annotated[int, msgspec.Meta(gt=0)]
    intrinsic_matrix: Annotated[list[float], msgspec.Meta(min_length=9, max_length=9)]
    depth_scale: float = 1000


def read_calibration(path: Path) -> tuple[Intrinsics, float]:
    """The camera, and depth units per metre."""
    if not path.is_file():
        raise FirstsightError(f"{path} is missing", f"write the colour camera's as {_FORM}")
    try:
        fields = json.loads(path.read_bytes())
        file = msgspec.convert(fields, _File, strict=False)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise FirstsightError(f"{path} cannot be read: {error}", f"write it as {_FORM}") from error

    # Other keys are ignored, but a misspelt unit would scale every distance in silence.
    for key in fields:
        if "depth_scale" not in fields and re.search(r"depth.?(scale|unit|factor)", key.lower()):
            raise FirstsightError(f"{path} has {key!r}", "call it depth_scale, in units per metre")
    fx, _, row_major_cx, _, fy, row_major_cy, cx, cy, last = file.intrinsic_matrix
    if row_major_cx or row_major_cy:
        raise FirstsightError(
            f"intrinsic_matrix in {path} is row-major", f"write it column by column: {_MATRIX}"
        )
    intrinsics = Intrinsics(file.width, file.height, fx, fy, cx, cy)
    if not (intrinsics.is_calibrated and last == 1):
        raise FirstsightError(
            f"intrinsic_matrix in {path} is not a pinhole camera", f"write {_MATRIX}, in pixels"
        )
    if not 1 <= file.depth_scale <= 1e6:
        raise FirstsightError(
            f"depth_scale in {path} is {file.depth_scale:g}",
            "give units per metre: 1000 for millimetres",
        )
    return intrinsics, file.depth_scale


def write_calibration(path: Path, intrinsics: Intrinsics, units_per_m: float) -> None:
    fx, fy, cx, cy = intrinsics.pinhole
    matrix = [fx, 0, 0, 0, fy, 0, cx, cy, 1]
    file = _File(int(intrinsics.width), int(intrinsics.height), matrix, units_per_m)
    path.write_bytes(msgspec.json.format(msgspec.json.encode(file)) + b"\n")
