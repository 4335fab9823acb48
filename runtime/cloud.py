"""The points of one object, as a depth camera sees them."""

from dataclasses import dataclass

import numpy as np

from .frames import Array

MAX_KEPT_POINTS = 16_384
_PLAIN = np.dtype([("xyz", "<f4", 3)])
_COLORED = np.dtype([("xyz", "<f4", 3), ("rgb", np.uint8, 3)])


@dataclass(frozen=True)
class Cloud:
    """In any frame: nothing may depend on where its axes point. Arrays are C-contiguous."""

    name: str
    points_m: Array  # (n, 3) float32, finite; at least one
    colors_rgb: Array | None = None  # (n, 3) uint8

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
        if not (0 < len(records) <= MAX_KEPT_POINTS and np.isfinite(points_m).all()):
            raise ValueError("its points are too few, too many or not numbers")
        return cls(name, points_m, records["rgb"].copy() if data[0] else None)
