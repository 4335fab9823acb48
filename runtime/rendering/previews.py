"""Small likenesses of meshes and clouds, for a person to look at."""

from dataclasses import replace

import cv2
import numpy as np

from ..cloud import Cloud
from ..crops import Crop, cut_out
from ..frames import Array
from ..geometry import group_means
from ..mesh import Mesh

_TEXTURE_PIXELS = 1024
_MAX_CELLS = 2**16  # along a side
_DOTS_PIXELS = 220


def simplified(mesh: Mesh, max_triangles: int) -> Mesh:
    """The vertices in each cell of a grid become one. A dense mesh needs no texture."""
    if len(mesh.triangles) <= max_triangles and len(mesh.vertices_m) <= 3 * max_triangles:
        return replace(mesh, texture_rgb=_shrunk(mesh.texture_rgb))
    step = len(mesh.triangles) // 10_000 + 1
    a, b, c = mesh.vertices_m[mesh.triangles[::step]].swapaxes(0, 1)
    area_m2 = step * float(np.linalg.norm(np.cross(b - a, c - a), axis=1).sum()) / 2
    cell_m = max((3 * area_m2 / max_triangles) ** 0.5, float(mesh.size_m.max()) / _MAX_CELLS)
    while len((mesh := _clustered(mesh, cell_m)).triangles) > max_triangles:
        cell_m *= 1.25
    return mesh


def dots(cloud: Cloud) -> Crop:
    """The cloud from its broadest side. Without colours, depth gives the shades."""
    centred_m = cloud.points_m - cloud.points_m.mean(axis=0, dtype=np.float64)
    a, b, c = (centred_m @ np.linalg.eigh(centred_m.T @ centred_m)[1]).T
    # Along its thinnest axis, two walls of a box may show only their edges.
    depth_m, y_m, x_m = max((a, b, c), (b, a, c), key=lambda axes: _covered(axes[1], axes[2]))
    scale = (_DOTS_PIXELS - 5) / max(np.ptp(x_m), np.ptp(y_m), 1e-9)
    colors_rgb = cloud.colors_rgb
    if colors_rgb is None:
        shades = 0.55 + 0.45 * (depth_m - depth_m.min()) / max(np.ptp(depth_m), 1e-9)
        colors_rgb = (shades[:, None] * [140, 180, 220]).astype(np.uint8)
    order = depth_m.argsort()
    rows, columns = (((own - own.min()) * scale).astype(int)[order] for own in (y_m, x_m))
    rgba = np.zeros((_DOTS_PIXELS, _DOTS_PIXELS, 4), np.uint8)
    for down, right in np.ndindex(3, 3):
        rgba[rows + down, columns + right] = np.insert(colors_rgb[order], 3, 255, axis=1)
    return cut_out(np.ascontiguousarray(rgba[..., :3]), rgba[..., 3] > 0)


def _covered(y_m: Array, x_m: Array) -> int:
    """In cells of a coarse grid, whose size follows x."""
    cells = np.floor(np.column_stack([y_m, x_m]) * 24 / max(np.ptp(x_m), 1e-9))
    return len(np.unique(cells @ [1000, 1]))


def _clustered(mesh: Mesh, cell_m: float) -> Mesh:
    cells = ((mesh.vertices_m - mesh.vertices_m.min(axis=0)) / cell_m).astype(np.int64)
    _, owners = np.unique(cells @ (2 * _MAX_CELLS) ** np.arange(3), return_inverse=True)
    corners = owners[mesh.triangles]
    corners = corners[(corners != corners[:, [1, 2, 0]]).all(axis=1)]
    # Repeats of a triangle would outlast any coarsening.
    used, corners = np.unique(np.unique(corners, axis=0), return_inverse=True)
    return Mesh(
        group_means(owners, mesh.vertices_m)[used].astype(np.float32),
        corners.reshape(-1, 3).astype(np.int32),
        group_means(owners, mesh.colors_rgb)[used].round().astype(np.uint8),
        scanned=mesh.scanned,
    )


def _shrunk(texture_rgb: Array | None) -> Array | None:
    if texture_rgb is None:
        return None
    size = [min(side, _TEXTURE_PIXELS) for side in texture_rgb.shape[1::-1]]
    return cv2.resize(texture_rgb, size, interpolation=cv2.INTER_AREA)
