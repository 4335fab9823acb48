"""Ray casting: what the camera would see of the volume from a given pose."""

import numpy as np

from ..frames import Array, Intrinsics
from ..kernels import inline, kernel, parallel_kernel, prange
from .volume import BLOCK, Volume

_TILE = 4


def predict(
    volume: Volume, object_from_camera: Array, intrinsics: Intrinsics
) -> tuple[Array, Array]:
    """Depth in metres, 0 where no surface is known, and colour."""
    shape = intrinsics.height, intrinsics.width
    spans_m = _depth_spans(
        volume.blocks[: volume.count],
        volume.camera_from_grid(object_from_camera),
        intrinsics.pinhole,
        shape,
        volume.voxel_m,
    )
    depth_m, color_rgb = np.zeros(shape, np.float32), np.zeros((*shape, 3), np.uint8)
    _cast(
        spans_m,
        volume.grid_from_camera(object_from_camera),
        intrinsics.pinhole,
        volume.voxel_m,
        volume.slots,
        volume.distance,
        volume.weight,
        volume.color,
        depth_m,
        color_rgb,
    )
    return depth_m, color_rgb


@kernel
def _depth_spans(
    blocks: Array, m: Array, pinhole: tuple[float, ...], shape: tuple[int, int], voxel_m: float
) -> Array:
    """For each tile of pixels, the nearest and farthest depth at which there is any block."""
    fx, fy, cx, cy = pinhole
    spans_m = np.zeros((shape[0] // _TILE + 1, shape[1] // _TILE + 1, 2), np.float32)
    spans_m[:, :, 0] = np.inf
    radius_m = 0.87 * BLOCK * voxel_m
    for block in blocks:
        i, j, k = (block[0] + 0.5) * BLOCK, (block[1] + 0.5) * BLOCK, (block[2] + 0.5) * BLOCK
        z = m[2, 0] * i + m[2, 1] * j + m[2, 2] * k + m[2, 3]
        if z < 4 * radius_m:
            continue
        u = ((m[0, 0] * i + m[0, 1] * j + m[0, 2] * k + m[0, 3]) / z * fx + cx) / _TILE
        v = ((m[1, 0] * i + m[1, 1] * j + m[1, 2] * k + m[1, 3]) / z * fy + cy) / _TILE
        reach = radius_m / z * fx / _TILE
        for y in range(max(int(v - reach), 0), min(int(v + reach) + 1, spans_m.shape[0])):
            for x in range(max(int(u - reach), 0), min(int(u + reach) + 1, spans_m.shape[1])):
                spans_m[y, x, 0] = min(spans_m[y, x, 0], z - radius_m)
                spans_m[y, x, 1] = max(spans_m[y, x, 1], z + radius_m)
    return spans_m


@parallel_kernel
def _cast(
    spans_m: Array,
    m: Array,
    pinhole: tuple[float, ...],
    voxel_m: float,
    slots: Array,
    distance: Array,
    weight: Array,
    color: Array,
    depth_m: Array,
    color_rgb: Array,
) -> None:
    fx, fy, cx, cy = pinhole
    for y in prange(depth_m.shape[0]):
        for x in range(depth_m.shape[1]):
            u, v = (x - cx) / fx, (y - cy) / fy
            ray_i = m[0, 0] * u + m[0, 1] * v + m[0, 2]
            ray_j = m[1, 0] * u + m[1, 1] * v + m[1, 2]
            ray_k = m[2, 0] * u + m[2, 1] * v + m[2, 2]
            z, far_m = (
                np.float64(spans_m[y // _TILE, x // _TILE, 0]),
                spans_m[y // _TILE, x // _TILE, 1],
            )
            ahead = 0.0
            while z < far_m:
                i, j, k = ray_i * z + m[0, 3], ray_j * z + m[1, 3], ray_k * z + m[2, 3]
                slot, n = _locate(slots, int(i + 0.5), int(j + 0.5), int(k + 0.5))
                if slot < 0 or weight[slot, n] == 0:
                    z, ahead = z + (3.5 if slot < 0 else 2.0) * voxel_m, 0.0
                elif distance[slot, n] > 0.7:
                    ahead = distance[slot, n]
                    z += max(0.6 * ahead, 0.7) * voxel_m
                else:
                    # Coming from the unknown into the inside, this is the back of a surface.
                    if ahead > 0 or distance[slot, n] > -1:
                        exact, red, green, blue = _interpolate(slots, distance, color, i, j, k)
                        if abs(exact) < 2.5:
                            depth_m[y, x] = z + exact * voxel_m
                            color_rgb[y, x, 0], color_rgb[y, x, 1] = red, green
                            color_rgb[y, x, 2] = blue
                    break


@inline
def _locate(slots: Array, i: int, j: int, k: int) -> tuple[int, int]:
    """A voxel's block row, or -1, and its place in the block."""
    a, b, c = np.uint64(i >> 3), np.uint64(j >> 3), np.uint64(k >> 3)
    if a >= np.uint64(slots.shape[0]) or b >= np.uint64(slots.shape[1]):
        return -1, 0
    if c >= np.uint64(slots.shape[2]):
        return -1, 0
    return slots[a, b, c], (k & 7) << 6 | (j & 7) << 3 | (i & 7)


@inline
def _interpolate(
    slots: Array, distance: Array, color: Array, i: float, j: float, k: float
) -> tuple[float, float, float, float]:
    """Trilinear distance and colour, over the corners that have been near a surface."""
    total = value = red = green = blue = 0.0
    for corner in range(8):
        a, b, c = int(i) + (corner & 1), int(j) + (corner >> 1 & 1), int(k) + (corner >> 2)
        slot, n = _locate(slots, a, b, c)
        if slot < 0 or color[slot, n] == 0:
            continue
        share, packed = (1 - abs(i - a)) * (1 - abs(j - b)) * (1 - abs(k - c)), color[slot, n]
        total, value = total + share, value + share * distance[slot, n]
        red, green = red + share * (packed & 255), green + share * (packed >> 8 & 255)
        blue += share * (packed >> 16 & 255)
    if total < 0.5:
        return np.inf, 0.0, 0.0, 0.0
    return value / total, red / total + 0.5, green / total + 0.5, blue / total + 0.5
