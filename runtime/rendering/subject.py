"""A mesh made ready for many views."""

from dataclasses import replace

import cv2
import numpy as np

from ..errors import FirstsightError
from ..frames import Array
from ..geometry import group_means
from ..kernels import kernel
from ..mesh import Mesh
from .resting import find_rests

BLANK = "every view of the mesh is blank", "check that it has a surface"

_CREASE_COSINE = np.cos(np.radians(40))
_MAX_NEIGHBOURS = 32
_FINE_TRIANGLES = 150_000
_CELLS_PER_RADIUS = 128


class Subject:
    """Centred, no finer than a picture can show, with smooth normals and a pyramid of textures."""

    def __init__(self, mesh: Mesh) -> None:
        self.centre_m, self.radius_m = mesh.bounding_sphere_m
        if not self.radius_m > 0:
            raise FirstsightError(*BLANK)
        self.rests = find_rests(mesh)
        self.hull_m = self.rests.hull_m - self.centre_m
        self.unseen_rgb = mesh.colors_rgb.mean(axis=0)
        mesh = replace(mesh, vertices_m=(mesh.vertices_m - self.centre_m).astype(np.float32))
        if len(mesh.triangles) > _FINE_TRIANGLES:
            mesh = _coarsened(mesh, self.radius_m / _CELLS_PER_RADIUS)
        self.mesh = mesh
        self.corner_normals = corner_normals(mesh)
        self._texel_m = _texel_m(mesh)
        self._textures = [mesh.texture_rgb]

    def filtered(self, pixel_m: float) -> Mesh:
        """With texels of about a pixel's size, since smaller ones alias."""
        level = 0
        while (texture := self._textures[level]) is not None and min(texture.shape[:2]) >= 16:
            if self._texel_m * 2**level > 0.6 * pixel_m:
                break
            level += 1
            if level == len(self._textures):
                half = texture.shape[1] // 2, texture.shape[0] // 2
                self._textures.append(cv2.resize(texture, half, interpolation=cv2.INTER_AREA))
        return replace(self.mesh, texture_rgb=self._textures[level])


def corner_normals(mesh: Mesh) -> Array:
    """(triangles, 3, 3): smooth across seams and gentle edges, and sharp at creases."""
    cell_m = max(float(mesh.size_m.max()), 1e-9) * 1e-5
    places = np.unique(_cells(mesh.vertices_m, cell_m), return_inverse=True)[1][mesh.triangles]
    starts = np.concatenate([[0], np.bincount(places.ravel()).cumsum()])
    neighbours = np.argsort(places.ravel(), kind="stable") // 3
    normals = _face_normals(mesh)
    return _smoothed(normals, np.linalg.norm(normals, axis=1), places, starts, neighbours)


def _face_normals(mesh: Mesh) -> Array:
    """Each as long as twice its triangle's area."""
    a, b, c = mesh.vertices_m[mesh.triangles.T].astype(np.float64)
    return np.ascontiguousarray(np.cross(b - a, c - a))


def _cells(points: Array, side: float) -> Array:
    """One number for each cell of a grid."""
    cells = ((points - points.min(axis=0)) / side).astype(np.int64)
    return np.asarray(np.ravel_multi_index(tuple(cells.T), cells.max(axis=0) + 1))


def _coarsened(mesh: Mesh, cell_m: float) -> Mesh:
    """One vertex for all in a cell, of which the two sides of a texture's seam keep one each."""
    _, first, cells = np.unique(_cells(mesh.vertices_m, cell_m), True, True)
    keys = cells if mesh.uv is None else cells * 2**20 + _cells(mesh.uv % 1, 1 / 64)
    _, kept, merged = np.unique(keys, True, True)
    a, b, c = cells[mesh.triangles.T]
    return replace(
        mesh,
        vertices_m=mesh.vertices_m[first[cells[kept]]],
        triangles=merged[mesh.triangles[(a != b) & (b != c) & (c != a)]].astype(np.int32),
        colors_rgb=group_means(merged, mesh.colors_rgb).astype(np.uint8),
        uv=None if mesh.uv is None else mesh.uv[kept],
    )


def _texel_m(mesh: Mesh) -> float:
    """The side of a texel on the surface, on average."""
    if mesh.uv is None or mesh.texture_rgb is None:
        return np.inf
    corners = mesh.uv[mesh.triangles].astype(np.float64)
    shares = np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1]))
    area_m2 = np.linalg.norm(_face_normals(mesh), axis=1)[shares > 0].sum()
    texels = shares.sum() * mesh.texture_rgb[..., 0].size
    return float(np.sqrt(area_m2 / texels)) if texels else np.inf


@kernel
def _smoothed(
    normals: Array, lengths: Array, places: Array, starts: Array, neighbours: Array
) -> Array:
    result = np.empty((len(places), 3, 3), np.float32)
    for t in range(len(places)):
        own_x, own_y, own_z = normals[t, 0], normals[t, 1], normals[t, 2]
        for corner in range(3):
            x, y, z = 1e-3 * own_x, 1e-3 * own_y, 1e-3 * own_z
            start, stop = starts[places[t, corner]], starts[places[t, corner] + 1]
            for index in range(start, stop, (stop - start) // _MAX_NEIGHBOURS + 1):
                n = neighbours[index]
                along = own_x * normals[n, 0] + own_y * normals[n, 1] + own_z * normals[n, 2]
                if along > _CREASE_COSINE * lengths[t] * lengths[n]:
                    x, y, z = x + normals[n, 0], y + normals[n, 1], z + normals[n, 2]
            length = np.sqrt(x * x + y * y + z * z) + 1e-30
            result[t, corner, 0] = x / length
            result[t, corner, 1] = y / length
            result[t, corner, 2] = z / length
    return result
