"""The points of one object, as a depth camera sees them."""

from dataclasses import dataclass

import numpy as np

from .errors import FirstsightError
from .frames import Array
from .limits import MAX_CLOUD_SIDE_M

MAX_KEPT_POINTS = 16_384
_PLAIN = np.dtype([("xyz", "<f4", 3)])
_COLORED = np.dtype([("xyz", "<f4", 3), ("rgb", np.uint8, 3)])


@dataclass(frozen=True)
class Cloud:
    """In any frame: nothing may depend on where its axes point. Arrays are C-contiguous."""

    name: str
    points_m: Array  # (n, 3) float32, finite; at least one
    colors_rgb: Array | None = None  # (n, 3) uint8

    def checked(self) -> "Cloud":
        """Without NaN points or blank colours, and safe for the kernels, whoever made it."""
        points_m, colors_rgb = np.asarray(self.points_m), self.colors_rgb
        subject = f"the cloud {self.name!r}"
        if points_m.shape[1:] != (3,) or points_m.dtype.kind not in "fiu":
            raise FirstsightError(f"{subject} is no list of points", "give (n, 3) numbers")
        if colors_rgb is not None:
            colors_rgb = np.asarray(colors_rgb)
            if colors_rgb.shape != points_m.shape or colors_rgb.dtype != np.uint8:
                raise FirstsightError(f"{subject} has unfit colours", "give (n, 3) uint8, or None")
        if not np.isfinite(points_m).all():
            is_valid = np.isfinite(points_m).all(axis=1)
            points_m = points_m[is_valid]
            colors_rgb = None if colors_rgb is None else colors_rgb[is_valid]
        if not len(points_m):
            raise FirstsightError(
                f"{subject} is empty, or all NaN", "check that the camera measured depth"
            )
        if max(np.ptp(along_m) for along_m in points_m.T) > MAX_CLOUD_SIDE_M:
            raise FirstsightError(
                f"{subject} is over {MAX_CLOUD_SIDE_M:g} m long", "give one object, in metres"
            )
        is_blank = colors_rgb is None or not colors_rgb.any()  # PCL's zeros, or no light at all
        return Cloud(self.name, points_m, None if is_blank else colors_rgb)

    def to_bytes(self) -> bytes:
        """A byte that says whether it has colours, and then a record for each point."""
        records = np.empty(len(self.points_m), _PLAIN if self.colors_rgb is None else _COLORED)
        records["xyz"] = self.points_m
        if self.colors_rgb is not None:
            records["rgb"] = self.colors_rgb
        return bytes([self.colors_rgb is not None]) + records.tobytes()

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "") -> "Cloud":
        """Raises ValueError for bytes that are no stored cloud."""
        if data[:1] not in (b"\0", b"\1"):
            raise ValueError("it is no cloud")
        records = np.frombuffer(data, _COLORED if data[0] else _PLAIN, offset=1)
        points_m = np.array(records["xyz"], np.float32, order="C")
        is_near = abs(points_m) <= 2 * MAX_CLOUD_SIDE_M
        if not (0 < len(records) <= MAX_KEPT_POINTS and is_near.all()):
            raise ValueError("its points are too few, too many, too far or not numbers")
        return cls(name, points_m, records["rgb"].copy() if data[0] else None)
