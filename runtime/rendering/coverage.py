"""What a mesh covers, and how much of a scanned object's surface it has."""

import numpy as np

from ..frames import Array, Intrinsics
from ..geometry import UP, direction, inverse, look_at
from ..mesh import Mesh
from .raster import Canvas, Light, framing

_FLAT = Light(UP, 0.0, 1.0)
_DIRECTIONS = 16


def silhouette(mesh: Mesh, mesh_from_camera: Array, intrinsics: Intrinsics) -> Array:
    return Canvas(intrinsics).draw(mesh, inverse(mesh_from_camera), _FLAT)


def seen_share(mesh: Mesh) -> float:
    """Looking from all round and above, the share of the outline that is not a back face.

    A back face shows only through a gap. A single flat side scores a half.
    """
    centre_m, radius_m = mesh.bounding_sphere_m
    front = back = 0
    for index in range(_DIRECTIONS):
        towards_eye = direction(2.39996 * index, np.arcsin((index + 0.5) / _DIRECTIONS))
        canvas = Canvas(framing(64, 1 / 5))
        canvas.draw(mesh, inverse(look_at(centre_m + 5 * radius_m * towards_eye, centre_m)), _FLAT)
        front, back = front + (canvas.facing > 0).sum(), back + (canvas.facing < 0).sum()
    return float(front / max(front + back, 1))
