"""A truncated signed distance field with colour, in sparse blocks of 8 x 8 x 8 voxels."""

import cv2
import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy import floor

from ..errors import FirstsightError
from ..frames import Array, Frame
from ..geometry import inverse
from ..kernels import Real, Whole, inline, kernel, parallel_kernel, prange

BLOCK = 8
BLOCK_VOXELS = BLOCK**3
TRUNCATION_VOXELS = 5
MAX_BLOCKS = 40_000  # 250 MB, of which only the blocks in use are resident
_MAX_WEIGHT = 500.0
_MAX_COLOR_COUNT = 7  # colour follows the last few frames, and so the exposure
_CHUNK_BLOCKS = 16
_F = np.float32


class Volume:
    """Voxel (i, j, k) lies at `origin_m + (i, j, k) * voxel_m`. In a block, i runs fastest."""

    def __init__(self, bounds_m: Array, voxel_m: float) -> None:
        self.voxel_m = voxel_m
        self.origin_m = np.asarray(bounds_m[0], np.float64)
        shape = np.ceil((bounds_m[1] - bounds_m[0]) / (voxel_m * BLOCK)).astype(int)
        self.slots = np.full(shape, -1, np.int32)  # each block's row in the arrays below
        self.count = 0
        self.blocks = np.zeros((MAX_BLOCKS, 3), np.int32)
        self.distance = np.zeros((MAX_BLOCKS, BLOCK_VOXELS), np.float32)  # in voxels
        self.weight = np.zeros((MAX_BLOCKS, BLOCK_VOXELS), np.float32)
        self.color = np.zeros((MAX_BLOCKS, BLOCK_VOXELS), np.uint32)  # red, green, blue, count

    def grid_from_camera(self, object_from_camera: Array) -> Array:
        """Not rigid: the grid's unit is one voxel."""
        matrix = object_from_camera[:3].copy()
        matrix[:, 3] -= self.origin_m
        return np.asarray(matrix / self.voxel_m)

    def camera_from_grid(self, object_from_camera: Array) -> Array:
        matrix = inverse(object_from_camera)[:3]
        matrix[:, 3] += matrix[:, :3] @ self.origin_m
        matrix[:, :3] *= self.voxel_m
        return matrix

    def projection(self, frame: Frame, object_from_camera: Array) -> Array:
        """The 18 numbers that `project_voxel` takes."""
        fx, fy, cx, cy = frame.intrinsics.pinhole
        height, width = frame.depth_m.shape
        camera = fx, fy, cx + 0.5, cy + 0.5, width, height
        return np.concatenate([self.camera_from_grid(object_from_camera).ravel(), camera], dtype=_F)

    def fuse(self, frame: Frame, object_from_camera: Array, surface_m: Array) -> None:
        """Update the blocks round `surface_m`: points of the object, in the camera's frame.

        Every pixel takes part, so that the background clears away fringes.
        """
        touched, self.count = _touch_blocks(
            surface_m,
            self.grid_from_camera(object_from_camera).ravel() / BLOCK,
            TRUNCATION_VOXELS * self.voxel_m,
            self.slots,
            self.blocks,
            self.count,
        )
        check_room(self.count)
        _update_blocks(
            touched,
            self.blocks,
            frame.depth_m.ravel(),
            cv2.cvtColor(frame.color_rgb, cv2.COLOR_RGB2RGBA).view(np.uint32).ravel(),
            self.projection(frame, object_from_camera),
            _F(1 / self.voxel_m),
            self.distance,
            self.weight,
            self.color,
        )


def check_room(blocks: int) -> None:
    if blocks >= MAX_BLOCKS:
        raise FirstsightError(
            f"the object's surface needs more than {MAX_BLOCKS:,} blocks of voxels",
            "stand it clear of other things, or scan a smaller one",
        )


@kernel
def _touch_blocks(
    surface_m: Array,
    blocks_from_camera: Array,
    band_m: float,
    slots: Array,
    blocks: Array,
    count: int,
) -> tuple[Array, int]:
    """The rows of the blocks within truncation of the points, and the new block count."""
    m = to_fixed_tuple(blocks_from_camera, 12)
    is_touched = np.zeros(len(blocks), np.bool_)
    for point in range(len(surface_m)):
        x, y, z = surface_m[point, 0], surface_m[point, 1], surface_m[point, 2]
        for is_inside, block in blocks_round(m, x, y, z, band_m, slots.shape):
            if not is_inside:
                continue
            index = np.uint64(block[0]), np.uint64(block[1]), np.uint64(block[2])
            if slots[index] < 0:
                if count == len(blocks):
                    continue
                blocks[count, 0], blocks[count, 1], blocks[count, 2] = block
                slots[index] = count
                count += 1
            is_touched[np.uint32(slots[index])] = True
    return np.flatnonzero(is_touched[:count]), count


@inline
def blocks_round(
    m: tuple[float, ...], x: float, y: float, z: float, band_m: float, shape: tuple[int, ...]
) -> tuple[tuple[bool, tuple[int, int, int]], ...]:
    """On a point's ray: the blocks at the band's near end, at the point, and at the far end."""
    i = m[0] * x + m[1] * y + m[2] * z
    j = m[4] * x + m[5] * y + m[6] * z
    k = m[8] * x + m[9] * y + m[10] * z
    near, far = Real(1) - band_m / z, Real(1) + band_m / z
    return (
        _block_at(i * near + m[3], j * near + m[7], k * near + m[11], shape),
        _block_at(i + m[3], j + m[7], k + m[11], shape),
        _block_at(i * far + m[3], j * far + m[7], k * far + m[11], shape),
    )


@inline
def _block_at(
    i: float, j: float, k: float, shape: tuple[int, ...]
) -> tuple[bool, tuple[int, int, int]]:
    """Whether the grid reaches it, and its index."""
    a, b, c = Real(Whole(shape[0])), Real(Whole(shape[1])), Real(Whole(shape[2]))
    is_inside = Real(0) <= i < a and Real(0) <= j < b and Real(0) <= k < c
    return is_inside, (Whole(i), Whole(j), Whole(k))


@parallel_kernel
def _update_blocks(
    touched: Array,
    blocks: Array,
    depth_m: Array,
    color_rgba: Array,
    projection: Array,
    voxels_per_m: np.float32,
    distance: Array,
    weight: Array,
    color: Array,
) -> None:
    """Project, gather and blend are separate loops without branches, so that each vectorises."""
    for chunk in prange((len(touched) + _CHUNK_BLOCKS - 1) // _CHUNK_BLOCKS):
        pixels, seen_rgba = np.empty(BLOCK_VOXELS, np.uint32), np.empty(BLOCK_VOXELS, np.uint32)
        z_m, seen_m = np.empty(BLOCK_VOXELS, np.float32), np.empty(BLOCK_VOXELS, np.float32)
        for slot in touched[chunk * _CHUNK_BLOCKS : (chunk + 1) * _CHUNK_BLOCKS]:
            _project(blocks[slot], projection, pixels, z_m)
            for n in range(BLOCK_VOXELS):
                seen_m[n], seen_rgba[n] = depth_m[pixels[n]], color_rgba[pixels[n]]
            _blend(z_m, seen_m, seen_rgba, voxels_per_m, distance[slot], weight[slot], color[slot])


@inline
def _project(block: Array, projection: Array, pixels: Array, z_m: Array) -> None:
    m = to_fixed_tuple(projection, 18)  # read once: the loop's writes could be to an array
    i0, j0, k0 = _F(block[0] * BLOCK), _F(block[1] * BLOCK), _F(block[2] * BLOCK)
    for n in range(BLOCK_VOXELS):
        i, j, k = i0 + _OFFSETS[0, n], j0 + _OFFSETS[1, n], k0 + _OFFSETS[2, n]
        pixels[n], z_m[n] = project_voxel(m, i, j, k)


_OFFSETS = np.indices((BLOCK,) * 3, np.float32).reshape(3, -1)[::-1].copy()


@inline
def project_voxel(
    m: tuple[np.float32, ...], i: np.float32, j: np.float32, k: np.float32
) -> tuple[np.int32, np.float32]:
    """Its pixel and depth. One out of view gets a depth behind everything."""
    fx, fy, cx, cy, width, height = m[12], m[13], m[14], m[15], m[16], m[17]
    z = m[8] * i + m[9] * j + m[10] * k + m[11]
    u = (m[0] * i + m[1] * j + m[2] * k + m[3]) / z * fx + cx
    v = (m[4] * i + m[5] * j + m[6] * k + m[7]) / z * fy + cy
    in_view = (z > _F(0)) & (u >= _F(0)) & (u < width) & (v >= _F(0)) & (v < height)
    pixel = floor(v) * width + floor(u)
    return np.int32(pixel if in_view else _F(0)), z if in_view else _F(1e6)


@inline
def _blend(
    z_m: Array,
    seen_m: Array,
    seen_rgba: Array,
    voxels_per_m: np.float32,
    distance: Array,
    weight: Array,
    color: Array,
) -> None:
    for n in range(BLOCK_VOXELS):
        distance[n], weight[n], color[n] = blend_voxel(
            z_m[n], seen_m[n], seen_rgba[n], voxels_per_m, distance[n], weight[n], color[n]
        )


@inline
def blend_voxel(
    z_m: np.float32,
    seen_m: np.float32,
    seen_rgba: np.uint32,
    voxels_per_m: np.float32,
    distance: np.float32,
    weight: np.float32,
    color: np.uint32,
) -> tuple[np.float32, np.float32, np.uint32]:
    """Voxblox's weight: 1 / depth squared, falling to zero from one voxel behind the surface."""
    band = _F(TRUNCATION_VOXELS)
    ahead = (seen_m - z_m) * voxels_per_m
    fade = min(max((ahead + band) / (band - _F(1)), _F(0)), _F(1))
    new = fade / (z_m * z_m) if seen_m > _F(0) else _F(0)
    total = weight + new
    distance += (min(ahead, band) - distance) * new / max(total, _F(1e-12))
    is_on_surface = (new > _F(0)) & (abs(ahead) < band)
    return distance, min(total, _F(_MAX_WEIGHT)), _mix(color, seen_rgba) if is_on_surface else color


@inline
def _mix(old: np.uint32, new: np.uint32) -> np.uint32:
    """A running mean of each byte, with the count in the top one."""
    count = min(_byte(old, 24) + _F(1), _F(_MAX_COLOR_COUNT))
    mixed = np.uint32(np.uint32(np.int32(count)) << np.uint32(24))
    for shift in range(0, 24, 8):
        mean = _byte(old, shift) + (_byte(new, shift) - _byte(old, shift)) / count + _F(0.5)
        mixed = np.uint32(mixed | np.uint32(np.int32(mean)) << np.uint32(shift))
    return mixed


@inline
def _byte(packed: np.uint32, shift: int) -> np.float32:
    return _F(np.int32((packed >> np.uint32(shift)) & np.uint32(255)))
