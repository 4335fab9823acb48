"""Ray casting: what the camera would see of the volume from a given pose."""

import numpy as np

from ..frames import Array, Intrinsics
from ..kernels import Real, Whole, inline, kernel, parallel_kernel, prange
from .volume import BLOCK, Volume

TILE = 4


def predict(
    volume: Volume, object_from_camera: Array, intrinsics: Intrinsics
) -> tuple[Array, Array]:
    """Depth in metres, 0 where no surface is known, and colour."""
    shape, spans_m = (intrinsics.height, intrinsics.width), empty_spans(intrinsics)
    _depth_spans(
        volume.blocks[: volume.count],
        volume.camera_from_grid(object_from_camera).ravel(),
        intrinsics.pinhole,
        shape,
        volume.voxel_m,
        spans_m,
    )
    depth_m, color_rgb = np.zeros(shape, np.float32), np.zeros((*shape, 3), np.uint8)
    _cast(
        spans_m,
        volume.grid_from_camera(object_from_camera).ravel(),
        intrinsics.pinhole,
        shape,
        volume.voxel_m,
        volume.slots,
        volume.distance,
        volume.weight,
        volume.color,
        depth_m.ravel(),
        color_rgb.ravel(),
    )
    return depth_m, color_rgb


def empty_spans(intrinsics: Intrinsics) -> Array:
    """For each tile of pixels, the nearest and then the farthest depth that has any block."""
    tiles = (intrinsics.height // TILE + 1) * (intrinsics.width // TILE + 1)
    spans_m = np.zeros(2 * tiles, np.float32)
    spans_m[::2] = np.inf
    return spans_m


@kernel
def _depth_spans(
    blocks: Array,
    m: Array,
    pinhole: tuple[float, ...],
    shape: tuple[int, int],
    voxel_m: float,
    spans_m: Array,
) -> None:
    span_blocks(0, len(blocks), blocks, m, pinhole, shape, voxel_m, spans_m)


@inline
def span_blocks(
    start: int,
    stop: int,
    blocks: Array,
    m: Array,
    pinhole: tuple[float, ...],
    shape: tuple[int, int],
    voxel_m: float,
    spans_m: Array,
) -> None:
    fx, fy, cx, cy = pinhole
    rows, columns = shape[0] // TILE + 1, shape[1] // TILE + 1
    radius_m, half, side, tile = Real(0.87 * BLOCK) * voxel_m, Real(0.5), Real(BLOCK), Real(TILE)
    for n in range(start, stop):
        i, j = (Real(blocks[n, 0]) + half) * side, (Real(blocks[n, 1]) + half) * side
        k = (Real(blocks[n, 2]) + half) * side
        z = m[8] * i + m[9] * j + m[10] * k + m[11]
        if z < Real(4) * radius_m:
            continue
        u = ((m[0] * i + m[1] * j + m[2] * k + m[3]) / z * fx + cx) / tile
        v = ((m[4] * i + m[5] * j + m[6] * k + m[7]) / z * fy + cy) / tile
        reach = radius_m / z * fx / tile
        for y in range(max(Whole(v - reach), 0), min(Whole(v + reach) + 1, rows)):
            for x in range(max(Whole(u - reach), 0), min(Whole(u + reach) + 1, columns)):
                _widen(spans_m, 2 * (y * columns + x), z - radius_m, z + radius_m)


@inline
def _widen(spans_m: Array, at: int, near_m: float, far_m: float) -> None:
    spans_m[at], spans_m[at + 1] = min(spans_m[at], near_m), max(spans_m[at + 1], far_m)


@parallel_kernel
def _cast(
    spans_m: Array,
    m: Array,
    pinhole: tuple[float, ...],
    shape: tuple[int, int],
    voxel_m: float,
    slots: Array,
    distance: Array,
    weight: Array,
    color: Array,
    depth_m: Array,
    color_rgb: Array,
) -> None:
    height, width = shape
    for y in prange(height):
        row, field = Whole(y), (slots, distance, weight, color)
        cast_rays(row, 0, width, width, spans_m, m, pinhole, voxel_m, field, depth_m, color_rgb)


@inline
def cast_rays(
    y: int,
    left: int,
    right: int,
    width: int,
    spans_m: Array,
    m: Array,
    pinhole: tuple[float, ...],
    voxel_m: float,
    field: tuple[Array, ...],
    depth_m: Array,
    color_rgb: Array,
) -> None:
    """Part of one row, into flat pictures. A pixel that sees nothing is left as it is."""
    fx, fy, cx, cy = pinhole
    slots, distance, weight, color = field
    half = Real(0.5)
    for x in range(left, right):
        u, v = (Real(Whole(x)) - cx) / fx, (Real(Whole(y)) - cy) / fy
        ray_i = m[0] * u + m[1] * v + m[2]
        ray_j = m[4] * u + m[5] * v + m[6]
        ray_k = m[8] * u + m[9] * v + m[10]
        tile = y // TILE * (width // TILE + 1) + x // TILE
        z, far_m, ahead = Real(spans_m[2 * tile]), spans_m[2 * tile + 1], Real(0)
        while z < far_m:
            i, j, k = ray_i * z + m[3], ray_j * z + m[7], ray_k * z + m[11]
            slot, n = _locate(slots, Whole(i + half), Whole(j + half), Whole(k + half))
            if slot < 0 or weight[slot, n] == Real(0):
                z, ahead = z + (Real(3.5) if slot < 0 else Real(2)) * voxel_m, Real(0)
            elif distance[slot, n] > Real(0.7):
                ahead = distance[slot, n]
                z += max(Real(0.6) * ahead, Real(0.7)) * voxel_m
            else:
                # Coming from the unknown into the inside, this is the back of a surface.
                if ahead > Real(0) or distance[slot, n] > Real(-1):
                    exact, red, green, blue = _interpolate(slots, distance, color, i, j, k)
                    if abs(exact) < Real(2.5):
                        pixel = y * width + x
                        depth_m[pixel], color_rgb[3 * pixel] = z + exact * voxel_m, red
                        color_rgb[3 * pixel + 1], color_rgb[3 * pixel + 2] = green, blue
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
    total = value = red = green = blue = Real(0)
    one, half = Real(1), Real(0.5)
    for corner in range(8):
        a, b = Whole(Whole(i) + (corner & 1)), Whole(Whole(j) + (corner >> 1 & 1))
        c = Whole(Whole(k) + (corner >> 2))
        slot, n = _locate(slots, a, b, c)
        if slot < 0 or color[slot, n] == 0:
            continue
        share = (one - abs(i - Real(a))) * (one - abs(j - Real(b))) * (one - abs(k - Real(c)))
        packed = color[slot, n]
        total, value = total + share, value + share * distance[slot, n]
        red += share * Real(Whole(packed & 255))
        green += share * Real(Whole(packed >> 8 & 255))
        blue += share * Real(Whole(packed >> 16 & 255))
    if total < half:
        return Real(np.inf), Real(0), Real(0), Real(0)
    return value / total, red / total + half, green / total + half, blue / total + half
