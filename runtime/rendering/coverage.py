"""How much of a scanned object's surface its mesh has, and where the rest can be seen from."""

from dataclasses import dataclass, replace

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
    share: float  # the underside does not count
    look_from: Array | None  # unit vector from the object to the best next view; None if complete


def measure_coverage(mesh: Mesh) -> Coverage:
    """Look from all round and above, at a mesh that stands on z = 0.

    A gap shows as a back face, or as a missing wall under an open edge.
    """
    skirt = _skirt(mesh)
    centre_m, radius_m = replace(
        mesh, vertices_m=np.vstack([mesh.vertices_m, skirt.vertices_m])
    ).bounding_sphere_m
    directions = [
        direction(_GOLDEN_ANGLE_RAD * index, np.arcsin((index + 0.5) / _DIRECTIONS))
        for index in range(_DIRECTIONS)
    ]
    front, back = np.zeros((2, _DIRECTIONS))
    for index, towards_eye in enumerate(directions):
        canvas = Canvas(framing(64, 1 / 5))
        camera_from_mesh = inverse(look_at(centre_m + 5 * radius_m * towards_eye, centre_m))
        outline = canvas.draw(mesh, camera_from_mesh, UNLIT)
        front[index] = np.count_nonzero(canvas.facing > 0)
        back[index] = (
            np.count_nonzero(outline | canvas.draw(skirt, camera_from_mesh, UNLIT)) - front[index]
        )
    share = float(front.sum() / max(front.sum() + back.sum(), 1))
    return Coverage(share, None if share >= _COMPLETE else directions[int(back.argmax())])


def _skirt(mesh: Mesh) -> Mesh:
    """Walls from the mesh's open edges down to z = 0."""
    starts, ends = mesh.triangles.ravel(), mesh.triangles[:, [1, 2, 0]].ravel()
    # Round an inner vertex, each neighbour ends one of its edges and starts another.
    count = len(mesh.vertices_m)
    is_open = np.bincount(starts, ends, count) != np.bincount(ends, starts, count)
    edges = is_open[starts] & is_open[ends]
    top_m = mesh.vertices_m[np.stack([starts[edges], ends[edges]], axis=1)]
    corners_m = np.hstack([top_m, top_m * np.array([1, 1, 0], np.float32)]).reshape(-1, 3)
    triangles = 4 * np.arange(len(top_m))[:, None] + [0, 1, 2, 1, 3, 2]
    colors_rgb = np.zeros(corners_m.shape, np.uint8)
    return Mesh(corners_m, triangles.reshape(-1, 3).astype(np.int32), colors_rgb)
