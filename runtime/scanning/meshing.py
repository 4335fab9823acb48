"""The volume's zero crossing as triangles, by surface nets: one vertex for each crossed cell."""

import numpy as np

from ..frames import Array
from ..kernels import inline, kernel
from ..mesh import Mesh
from .volume import BLOCK, Volume

_SIDE = BLOCK + 1


def extract_mesh(volume: Volume) -> Mesh:
    blocks = volume.blocks[: volume.count]
    vertex_of, grid_points, colors, insides = _vertices(
        volume.slots, blocks, volume.distance, volume.weight, volume.color
    )
    triangles = _triangles(volume.slots, vertex_of, grid_points, insides)
    vertices_m = (volume.origin_m + grid_points * volume.voxel_m).astype(np.float32)
    colors_rgb = colors.view(np.uint8).reshape(-1, 4)[:, :3].copy()
    return Mesh(vertices_m, triangles, colors_rgb, scanned=True)


@kernel
def _vertices(
    slots: Array, blocks: Array, distance: Array, weight: Array, color: Array
) -> tuple[Array, Array, Array, Array]:
    """Each cell's vertex number, and each vertex's place, colour and corners that are inside."""
    vertex_of = np.full((len(blocks), BLOCK, BLOCK, BLOCK), -1, np.int32)
    # Room for the worst case costs nothing until it is written to.
    grid_points = np.empty((vertex_of.size, 3), np.float64)
    colors, insides = np.empty(vertex_of.size, np.uint32), np.empty(vertex_of.size, np.uint8)
    field = np.empty((_SIDE, _SIDE, _SIDE), np.float32)
    count = 0
    for slot, block in enumerate(blocks):
        _gather(slots, block, distance, weight, field)
        for n in range(BLOCK**3):
            i, j, k = n & 7, n >> 3 & 7, n >> 6
            inside, total = 0, np.float32(0)
            for corner in range(8):
                value = field[k + (corner >> 2), j + (corner >> 1 & 1), i + (corner & 1)]
                inside, total = inside | (value < 0) << corner, total + value
            if inside == 0 or inside == 255 or np.isnan(total):
                continue
            offset = _mean_crossing(field, i, j, k)
            for axis, start in enumerate((i, j, k)):
                grid_points[count, axis] = block[axis] * BLOCK + start + offset[axis]
            colors[count], insides[count], vertex_of[slot, k, j, i] = color[slot, n], inside, count
            count += 1
    return vertex_of, grid_points[:count], colors[:count].copy(), insides[:count]


@inline
def _gather(slots: Array, block: Array, distance: Array, weight: Array, field: Array) -> None:
    """A block and the first layer of its neighbours; NaN where nothing was measured."""
    for k in range(_SIDE):
        for j in range(_SIDE):
            for i in range(_SIDE):
                a, b, c = block[0] + (i >> 3), block[1] + (j >> 3), block[2] + (k >> 3)
                within = a < slots.shape[0] and b < slots.shape[1] and c < slots.shape[2]
                slot, n = slots[a, b, c] if within else -1, (k & 7) << 6 | (j & 7) << 3 | (i & 7)
                field[k, j, i] = distance[slot, n] if slot >= 0 and weight[slot, n] > 0 else np.nan


@inline
def _mean_crossing(field: Array, i: int, j: int, k: int) -> tuple[float, float, float]:
    x = y = z = count = 0.0
    for corner in range(8):
        a, b, c = corner & 1, corner >> 1 & 1, corner >> 2
        start = field[k + c, j + b, i + a]
        for da, db, dc in ((1, 0, 0), (0, 1, 0), (0, 0, 1)):
            if max(a + da, b + db, c + dc) > 1:
                continue
            end = field[k + c + dc, j + b + db, i + a + da]
            if (start < 0) != (end < 0):
                t = start / (start - end)
                x, y, z, count = x + a + t * da, y + b + t * db, z + c + t * dc, count + 1
    # Staying clear of the far faces lets a vertex's cell be read back from its place.
    return min(x / count, 0.999), min(y / count, 0.999), min(z / count, 0.999)


@kernel
def _triangles(slots: Array, vertex_of: Array, grid_points: Array, insides: Array) -> Array:
    """Two triangles round each crossed edge whose four cells all have a vertex."""
    triangles = np.empty((6 * len(insides), 3), np.int32)
    count = 0
    for a, inside in enumerate(insides):
        i, j, k = int(grid_points[a, 0]), int(grid_points[a, 1]), int(grid_points[a, 2])
        for axis in range(3):
            if inside & 1 == inside >> (1 << axis) & 1:
                continue
            # Unit steps along the next axis, and along the one after it.
            pi, pj, pk = int(axis == 2), int(axis == 0), int(axis == 1)
            qi, qj, qk = pk, pi, pj
            b = _vertex_at(slots, vertex_of, i - pi, j - pj, k - pk)
            c = _vertex_at(slots, vertex_of, i - pi - qi, j - pj - qj, k - pk - qk)
            d = _vertex_at(slots, vertex_of, i - qi, j - qj, k - qk)
            if min(b, c, d) < 0:
                continue
            if not inside & 1:
                b, d = d, b
            triangles[count, 0], triangles[count, 1], triangles[count, 2] = a, b, c
            triangles[count + 1, 0], triangles[count + 1, 1], triangles[count + 1, 2] = a, c, d
            count += 2
    return triangles[:count].copy()


@inline
def _vertex_at(slots: Array, vertex_of: Array, i: int, j: int, k: int) -> int:
    if min(i, j, k) < 0 or slots[i >> 3, j >> 3, k >> 3] < 0:
        return -1
    return int(vertex_of[slots[i >> 3, j >> 3, k >> 3], k & 7, j & 7, i & 7])
