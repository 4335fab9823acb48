"""A truncated signed distance field with colour, in sparse blocks of 8 x 8 x 8 voxels."""

import cv2
import numpy as np

from ..errors import FirstsightError
from ..frames import Array, Frame
from ..geometry import inverse
from ..kernels import inline, kernel, parallel_kernel, prange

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
        self.slots = np.empty(shape, np.int32)  # each block's row in the arrays of `clear`
        self.clear()

    def clear(self) -> None:
        self.slots[:] = -1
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

    def fuse(self, frame: Frame, object_from_camera: Array, surface_m: Array) -> None:
        """Update the blocks round `surface_m`: points of the object, in the camera's frame.

        Every pixel takes part, so that the background clears away fringes.
        """
        touched, count = _touch_blocks(
            surface_m,
            self.grid_from_camera(object_from_camera),
            self.voxel_m,
            self.slots,
            self.blocks,
            self.count,
        )
        self.count = count
        if count == MAX_BLOCKS:
            raise FirstsightError(
                f"the object's surface needs more than {MAX_BLOCKS:,} blocks of voxels",
                "stand it clear of other things, or scan a smaller one",
            )
        _update_blocks(
            touched,
            self.blocks,
            frame.depth_m,
            cv2.cvtColor(frame.color_rgb, cv2.COLOR_RGB2RGBA).view(np.uint32).ravel(),
            frame.intrinsics.pinhole,
            self.camera_from_grid(object_from_camera).astype(np.float32),
            self.voxel_m,
            self.distance,
            self.weight,
            self.color,
        )


@kernel
def _touch_blocks(
    surface_m: Array,
    grid_from_camera: Array,
    voxel_m: float,
    slots: Array,
    blocks: Array,
    count: int,
) -> tuple[Array, int]:
    """The rows of the blocks within truncation of the points, and the new block count."""
    m = grid_from_camera / BLOCK
    is_touched = np.zeros(len(blocks), np.bool_)
    for point in range(len(surface_m)):
        x, y, z = surface_m[point, 0], surface_m[point, 1], surface_m[point, 2]
        ray_i = m[0, 0] * x + m[0, 1] * y + m[0, 2] * z
        ray_j = m[1, 0] * x + m[1, 1] * y + m[1, 2] * z
        ray_k = m[2, 0] * x + m[2, 1] * y + m[2, 2] * z
        band = TRUNCATION_VOXELS * voxel_m / z
        for along in (1 - band, 1.0, 1 + band):
            i, j, k = ray_i * along + m[0, 3], ray_j * along + m[1, 3], ray_k * along + m[2, 3]
            if not (
                0 <= i < slots.shape[0] and 0 <= j < slots.shape[1] and 0 <= k < slots.shape[2]
            ):
                continue
            block = int(i), int(j), int(k)
            if slots[block] < 0:
                if count == len(blocks):
                    continue
                blocks[count, 0], blocks[count, 1], blocks[count, 2] = block
                slots[block] = count
                count += 1
            is_touched[slots[block]] = True
    return np.flatnonzero(is_touched[:count]), count


@parallel_kernel
def _update_blocks(
    touched: Array,
    blocks: Array,
    depth_m: Array,
    color_rgba: Array,
    pinhole: tuple[float, ...],
    camera_from_grid: Array,
    voxel_m: float,
    distance: Array,
    weight: Array,
    color: Array,
) -> None:
    """Project, gather and blend are separate loops without branches, so that each vectorises."""
    depths_m = depth_m.ravel()
    for chunk in prange((len(touched) + _CHUNK_BLOCKS - 1) // _CHUNK_BLOCKS):
        pixels, seen_rgba = np.empty(BLOCK_VOXELS, np.uint32), np.empty(BLOCK_VOXELS, np.uint32)
        z_m, seen_m = np.empty(BLOCK_VOXELS, np.float32), np.empty(BLOCK_VOXELS, np.float32)
        for slot in touched[chunk * _CHUNK_BLOCKS : (chunk + 1) * _CHUNK_BLOCKS]:
            _project(blocks[slot], camera_from_grid, pinhole, depth_m.shape, pixels, z_m)
            for n in range(BLOCK_VOXELS):
                seen_m[n], seen_rgba[n] = depths_m[pixels[n]], color_rgba[pixels[n]]
            _blend(
                z_m, seen_m, seen_rgba, _F(1 / voxel_m), distance[slot], weight[slot], color[slot]
            )


@inline
def _project(
    block: Array,
    m: Array,
    pinhole: tuple[float, ...],
    shape: tuple[int, ...],
    pixels: Array,
    z_m: Array,
) -> None:
    """Each voxel's pixel and depth. One out of view gets a depth behind everything."""
    fx, fy, cx, cy = _F(pinhole[0]), _F(pinhole[1]), _F(pinhole[2] + 0.5), _F(pinhole[3] + 0.5)
    height, width = _F(shape[0]), _F(shape[1])
    i0, j0, k0 = _F(block[0] * BLOCK), _F(block[1] * BLOCK), _F(block[2] * BLOCK)
    xi, xj, xk, x0 = m[0, 0], m[0, 1], m[0, 2], m[0, 3]
    yi, yj, yk, y0 = m[1, 0], m[1, 1], m[1, 2], m[1, 3]
    zi, zj, zk, z0 = m[2, 0], m[2, 1], m[2, 2], m[2, 3]
    for n in range(BLOCK_VOXELS):
        i, j, k = i0 + _OFFSETS[0, n], j0 + _OFFSETS[1, n], k0 + _OFFSETS[2, n]
        z = zi * i + zj * j + zk * k + z0
        u = (xi * i + xj * j + xk * k + x0) / z * fx + cx
        v = (yi * i + yj * j + yk * k + y0) / z * fy + cy
        in_view = (z > _F(0)) & (u >= _F(0)) & (u < width) & (v >= _F(0)) & (v < height)
        pixel = np.floor(v) * width + np.floor(u)
        pixels[n] = np.int32(pixel if in_view else _F(0))
        z_m[n] = z if in_view else _F(1e6)


_OFFSETS = np.indices((BLOCK,) * 3, np.float32).reshape(3, -1)[::-1].copy()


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
    """Voxblox's weight: 1 / depth squared, falling to zero from one voxel behind the surface."""
    band = _F(TRUNCATION_VOXELS)
    for n in range(BLOCK_VOXELS):
        ahead = (seen_m[n] - z_m[n]) * voxels_per_m
        fade = min(max((ahead + band) / (band - _F(1)), _F(0)), _F(1))
        new = fade / (z_m[n] * z_m[n]) if seen_m[n] > _F(0) else _F(0)
        total = weight[n] + new
        distance[n] += (min(ahead, band) - distance[n]) * new / max(total, _F(1e-12))
        weight[n] = min(total, _F(_MAX_WEIGHT))
        old = color[n]
        is_on_surface = (new > _F(0)) & (abs(ahead) < band)
        color[n] = _mix(old, seen_rgba[n]) if is_on_surface else old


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
