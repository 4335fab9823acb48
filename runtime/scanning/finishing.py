"""From the volume's raw surface to the object alone, with sharp shape and colour."""

from dataclasses import replace

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..frames import Array
from ..geometry import inverse
from ..kernels import inline, kernel, parallel_kernel, prange
from ..mesh import Mesh
from .keyframes import Keyframe

_MIN_VOTE_SHARE = 0.3
_MIN_PIECE_SHARE = 0.05
_MIN_FACING = 0.2
# What is summed for each vertex.
_OWN, _VOTES, _OFFSET, _OFFSET_WEIGHT, _RED, _GREEN, _BLUE, _COLOR_WEIGHT = range(8)


def finish_mesh(raw: Mesh, keyframes: list[Keyframe], voxel_m: float, floor_m: float) -> Mesh:
    """Each keyframe that faces a vertex votes on whose it is, where it lies and what colour it has.

    The field rounds corners and thickens thin walls, since their two sides share voxels.
    Measuring each vertex again, from its own side only, undoes that.
    """
    normals = _vertex_normals(raw.vertices_m, raw.triangles)
    sums = np.zeros((len(normals), 8), np.float32)
    for keyframe in keyframes:
        frame, surface = keyframe.sighting.frame, keyframe.sighting.view.surface
        own: Array = np.zeros(surface.depth_m.shape, np.uint8)
        own.flat[keyframe.own_pixels] = 1
        own = cv2.dilate(own, np.ones((3, 3), np.uint8))
        _vote(
            raw.vertices_m,
            normals,
            inverse(keyframe.object_from_camera),
            frame.intrinsics.pinhole,
            frame.depth_m,
            frame.color_rgb,
            cv2.distanceTransform(own, cv2.DIST_L1, 3),
            keyframe.sighting.factor,
            2 * voxel_m,
            surface.noise_at_1_m,
            sums,
        )
    pooled = _pooled(_pooled(sums, raw.triangles), raw.triangles)
    # Colour stays sharp: neighbours only fill in for a vertex that no frame saw well.
    colors = np.where(sums[:, [_COLOR_WEIGHT]] > 0, sums, pooled)
    sums = pooled
    offsets_m = sums[:, [_OFFSET]] / sums[:, [_OFFSET_WEIGHT]].clip(min=1e-20)
    vertices_m = raw.vertices_m + normals * offsets_m
    colors_rgb = colors[:, _RED:_COLOR_WEIGHT] / colors[:, [_COLOR_WEIGHT]].clip(min=1e-20)
    is_own = (sums[:, _OWN] > _MIN_VOTE_SHARE * sums[:, _VOTES]) & (vertices_m[:, 2] > floor_m)
    mesh = replace(raw, vertices_m=vertices_m, colors_rgb=colors_rgb.round().astype(np.uint8))
    mesh = keep_vertices(mesh, is_own)
    return keep_vertices(mesh, _in_large_piece(mesh)) if len(mesh.triangles) else mesh


def keep_vertices(mesh: Mesh, wanted: Array) -> Mesh:
    corners = wanted[mesh.triangles]
    triangles = mesh.triangles.compress(corners[:, 0] & corners[:, 1] & corners[:, 2], axis=0)
    used = np.zeros(len(wanted), bool)
    used[triangles] = True
    return replace(
        mesh,
        vertices_m=mesh.vertices_m.compress(used, axis=0),
        triangles=(np.cumsum(used, dtype=np.int32) - 1)[triangles],
        colors_rgb=mesh.colors_rgb.compress(used, axis=0),
    )


def _in_large_piece(mesh: Mesh) -> Array:
    starts, ends = mesh.triangles[:, :2].ravel(), mesh.triangles[:, 1:].ravel()
    edges = coo_array((np.ones(len(starts), bool), (starts, ends)), (len(mesh.vertices_m),) * 2)
    pieces = connected_components(edges, directed=False)[1]
    sizes = np.bincount(pieces)
    return np.asarray(sizes[pieces] >= _MIN_PIECE_SHARE * sizes.max())


def _vertex_normals(vertices_m: Array, triangles: Array) -> Array:
    """Averaged over rings of neighbours: one triangle is as noisy as the sensor."""
    normals = _pooled(_pooled(_area_normals(vertices_m, triangles), triangles), triangles)
    return np.asarray(normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30))


@kernel
def _area_normals(vertices_m: Array, triangles: Array) -> Array:
    normals = np.zeros_like(vertices_m)
    for a, b, c in triangles:
        for k in range(3):
            p, q = (k + 1) % 3, (k + 2) % 3
            part = (vertices_m[b, p] - vertices_m[a, p]) * (vertices_m[c, q] - vertices_m[a, q])
            part -= (vertices_m[b, q] - vertices_m[a, q]) * (vertices_m[c, p] - vertices_m[a, p])
            for vertex in (a, b, c):
                normals[vertex, k] += part
    return normals


@kernel
def _pooled(values: Array, triangles: Array) -> Array:
    """Each vertex's row, summed with its neighbours'."""
    pooled = np.zeros_like(values)
    for a, b, c in triangles:
        for k in range(values.shape[1]):
            total = values[a, k] + values[b, k] + values[c, k]
            for vertex in (a, b, c):
                pooled[vertex, k] += total
    return pooled


@parallel_kernel
def _vote(
    vertices_m: Array,
    normals: Array,
    m: Array,
    pinhole: tuple[float, ...],
    depth_m: Array,
    color_rgb: Array,
    inset: Array,
    factor: int,
    reach_m: float,
    noise_at_1_m: float,
    sums: Array,
) -> None:
    """`inset` is each pixel's distance into the object's segment, at the view's size."""
    fx, fy, cx, cy = pinhole
    height, width = inset.shape[0] * factor, inset.shape[1] * factor
    for i in prange(len(vertices_m)):
        x, y, z = _row(m, 0, vertices_m, i), _row(m, 1, vertices_m, i), _row(m, 2, vertices_m, i)
        x, y, z = x + m[0, 3], y + m[1, 3], z + m[2, 3]
        towards_m = -(x * _row(m, 0, normals, i) + y * _row(m, 1, normals, i))
        towards_m -= z * _row(m, 2, normals, i)
        facing = towards_m / np.sqrt(x * x + y * y + z * z)
        u, v = x / z * fx + cx, y / z * fy + cy
        if facing < _MIN_FACING or not (z > 0 and 0 <= u < width - 1 and 0 <= v < height - 1):
            continue
        column, row = int(u + 0.5), int(v + 0.5)
        offset_m = (z - depth_m[row, column]) / z * towards_m
        limit_m = reach_m + min(2 * noise_at_1_m * z * z, reach_m)
        if depth_m[row, column] == 0 or offset_m > limit_m:
            continue  # unmeasured, or hidden
        sums[i, _VOTES] += facing
        depth_into = inset[row // factor, column // factor]
        if offset_m < -limit_m or depth_into == 0:
            continue
        sums[i, _OWN] += facing
        weight = (facing / (z * z)) ** 2
        sums[i, _OFFSET] += weight * offset_m
        sums[i, _OFFSET_WEIGHT] += weight
        # The squarest views decide the colour. Near an outline it may be the background's.
        weight *= facing**8 * min(depth_into / 5, 1.0) ** 4
        sums[i, _COLOR_WEIGHT] += weight
        left, top = int(u), int(v)
        for row in (top, top + 1):
            for column in (left, left + 1):
                share = weight * (1 - abs(u - column)) * (1 - abs(v - row))
                for k in range(3):
                    sums[i, _RED + k] += share * color_rgb[row, column, k]


@inline
def _row(m: Array, row: int, vectors: Array, i: int) -> float:
    value: float = m[row, 0] * vectors[i, 0] + m[row, 1] * vectors[i, 1] + m[row, 2] * vectors[i, 2]
    return value
