"""How much of a scanned object's surface its mesh has, and where the rest can be seen from."""

from dataclasses import dataclass

import numpy as np

from ..frames import Array
from ..geometry import direction, inverse, look_at
from ..mesh import Mesh
from .raster import UNLIT, Canvas, framing

_DIRECTIONS = 16
_GOLDEN_ANGLE_RAD = 2.39996
_COMPLETE = 0.98


@dataclass(frozen=True)
class Coverage:
    share: float  # a single flat side scores a half; the underside does not count
    look_from: Array | None  # unit vector from the object to the best next view; None if complete


def measure_coverage(mesh: Mesh) -> Coverage:
    """Look from all round and above. A back face shows only through a gap."""
    centre_m, radius_m = mesh.bounding_sphere_m
    directions = [
        direction(_GOLDEN_ANGLE_RAD * index, np.arcsin((index + 0.5) / _DIRECTIONS))
        for index in range(_DIRECTIONS)
    ]
    front, back = np.zeros((2, _DIRECTIONS))
    for index, towards_eye in enumerate(directions):
        canvas = Canvas(framing(64, 1 / 5))
        canvas.draw(mesh, inverse(look_at(centre_m + 5 * radius_m * towards_eye, centre_m)), UNLIT)
        front[index], back[index] = (canvas.facing > 0).sum(), (canvas.facing < 0).sum()
    share = float(front.sum() / max(front.sum() + back.sum(), 1))
    return Coverage(share, None if share >= _COMPLETE else directions[int(back.argmax())])
