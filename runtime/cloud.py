"""The points of one object, as a depth camera sees them."""

from dataclasses import dataclass

from .frames import Array


@dataclass(frozen=True)
class Cloud:
    """In any frame: nothing may depend on where its axes point. Arrays are C-contiguous."""

    name: str
    points_m: Array  # (n, 3) float32, finite; at least one
    colors_rgb: Array | None = None  # (n, 3) uint8
