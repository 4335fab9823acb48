"""Fusion into a volume that stays on the device: one upload, two launches and one wait a frame."""

from typing import Any

import numpy as np
from numba import cuda

from ...frames import Array, Frame
from ..volume import (
    BLOCK,
    BLOCK_VOXELS,
    TRUNCATION_VOXELS,
    Volume,
    blend_voxel,
    blocks_round,
    check_room,
    project_voxel,
)
from .buffer import Buffer
from .compiling import borrowed, device_kernel, groups_for
from .driver import attach

# Where things lie in a frame's upload. Depth and then colour follow the points.
_COUNT, _TOUCHED, _BLOCKS_FROM_CAMERA, _PROJECTION, _POINTS = 0, 1, 2, 14, 32
_F = np.float32

_blocks_round, _project_voxel = borrowed(blocks_round), borrowed(project_voxel)
_blend_voxel = borrowed(blend_voxel)


class GpuVolume:
    """Laid out as `host` is, which gives the grid, and gets the voxels only on request."""

    def __init__(self, host: Volume, stream: Any) -> None:
        self.host, self.count = host, 0
        self._stream, self._buffer, self._frame_number = stream, Buffer(stream), 0
        self.slots = cuda.device_array(host.slots.shape, np.int32, stream=stream)
        self.blocks = cuda.device_array(host.blocks.shape, np.int32, stream=stream)
        self._touched = cuda.device_array(len(host.blocks), np.int32, stream=stream)
        self._touched_by = cuda.device_array(host.slots.size, np.int32, stream=stream)
        self.field = self._new_field(1)
        _empty.launch(stream, groups_for(host.slots.size), self.slots.ravel(), self._touched_by)

    def fuse(self, frame: Frame, object_from_camera: Array, surface_m: Array) -> None:
        host, buffer, stream = self.host, self._buffer, self._stream
        parts = (
            np.array([self.count, 0], np.uint32),
            (host.grid_from_camera(object_from_camera) / BLOCK).astype(_F),
            host.projection(frame, object_from_camera),
            surface_m.astype(_F, copy=False),
            frame.depth_m.astype(_F, copy=False),
            frame.color_rgb,
        )
        buffer.reserve(sum(part.nbytes for part in parts) // 4 + 1)
        buffer.send(parts)
        self._frame_number += 1
        _touch.launch(
            stream,
            groups_for(len(surface_m)),
            buffer.floats,
            buffer.words,
            len(surface_m),
            _F(TRUNCATION_VOXELS * host.voxel_m),
            self._frame_number,
            self._touched_by,
            self.slots,
            self.blocks,
            self._touched,
        )
        count, touched = buffer.fetch(2).tolist()
        count = min(count, len(host.blocks))
        if count > len(self.field[0]):
            self._grow(min(count + count // 2, len(host.blocks)))
        depth_at = _POINTS + surface_m.size
        # The CPU goes on to the next frame while this runs.
        _update.launch(
            stream,
            touched,
            buffer.floats,
            buffer.bytes,
            depth_at,
            4 * (depth_at + frame.depth_m.size),
            _F(1 / host.voxel_m),
            self.count,
            touched,
            self._touched,
            self.blocks,
            *self.field,
        )
        self.count = count
        check_room(count)

    def on_host(self) -> Volume:
        attach()
        host, count = self.host, self.count
        targets = host.blocks, host.distance, host.weight, host.color
        for source, target in zip((self.blocks, *self.field), targets, strict=True):
            if count:
                source[:count].copy_to_host(target[:count], stream=self._stream)
        self._stream.synchronize()
        host.slots[tuple(host.blocks[:count].T)], host.count = np.arange(count), count
        return host

    def _new_field(self, blocks: int) -> tuple[Any, ...]:
        """Distance, weight and colour. A block's rows are first written when it is first used."""
        return tuple(
            cuda.device_array((blocks, BLOCK_VOXELS), dtype, stream=self._stream)
            for dtype in (np.float32, np.float32, np.uint32)
        )

    def _grow(self, blocks: int) -> None:
        """Device memory is resident even when unused, so the limit is not taken at once."""
        field = self._new_field(blocks)
        for old, new in zip(self.field, field, strict=True):
            new[: len(old)].copy_to_device(old, stream=self._stream)
        self._stream.synchronize()
        self.field = field


@device_kernel("i4[::1], i4[::1]")
def _empty(slots: Array, touched_by: Array) -> None:
    for n in range(cuda.grid(1), len(slots), cuda.gridsize(1)):
        slots[n], touched_by[n] = -1, 0


@device_kernel("f4[::1], u4[::1], i8, f4, i4, i4[::1], i4[:, :, ::1], i4[:, ::1], i4[::1]")
def _touch(
    floats: Array,
    words: Array,
    points: int,
    band_m: np.float32,
    frame_number: int,
    touched_by: Array,
    slots: Array,
    blocks: Array,
    touched: Array,
) -> None:
    """A thread for each point. The first to reach a block lists it, and gives it a row if new."""
    m, shape = floats[_BLOCKS_FROM_CAMERA:], slots.shape
    for point in range(cuda.grid(1), points, cuda.gridsize(1)):
        at = _POINTS + 3 * point
        x, y, z = floats[at], floats[at + 1], floats[at + 2]
        for is_inside, (i, j, k) in _blocks_round(m, x, y, z, band_m, shape):
            n = (i * shape[1] + j) * shape[2] + k
            if not is_inside or touched_by[n] == frame_number:
                continue
            if cuda.atomic.exch(touched_by, n, frame_number) == frame_number:
                continue
            if slots[i, j, k] < 0:
                slot = cuda.atomic.add(words, _COUNT, 1)
                if slot >= len(blocks):
                    continue
                slots[i, j, k], blocks[slot, 0], blocks[slot, 1], blocks[slot, 2] = slot, i, j, k
            touched[cuda.atomic.add(words, _TOUCHED, 1)] = slots[i, j, k]


@device_kernel(
    "f4[::1], u1[::1], i8, i8, f4, i8, i8, i4[::1], i4[:, ::1], f4[:, ::1], f4[:, ::1], u4[:, ::1]"
)
def _update(
    floats: Array,
    octets: Array,
    depth_at: int,
    color_at: int,
    voxels_per_m: np.float32,
    old_count: int,
    touched_count: int,
    touched: Array,
    blocks: Array,
    distance: Array,
    weight: Array,
    color: Array,
) -> None:
    """A group for each block, and a thread for each voxel."""
    projection = floats[_PROJECTION:]
    for index in range(cuda.blockIdx.x, touched_count, cuda.gridDim.x):
        slot = touched[index]
        i0, j0, k0 = blocks[slot, 0] * BLOCK, blocks[slot, 1] * BLOCK, blocks[slot, 2] * BLOCK
        for n in range(cuda.threadIdx.x, BLOCK_VOXELS, cuda.blockDim.x):
            i, j, k = np.int32(i0 + (n & 7)), np.int32(j0 + (n >> 3 & 7)), np.int32(k0 + (n >> 6))
            pixel, z_m = _project_voxel(projection, _F(i), _F(j), _F(k))
            at, rgb = color_at + 3 * np.int64(pixel), np.uint32(0)
            for channel in range(3):
                rgb = np.uint32(rgb | np.uint32(octets[at + channel]) << np.uint32(8 * channel))
            old = _F(0), _F(0), np.uint32(0)
            if slot < old_count:
                old = distance[slot, n], weight[slot, n], color[slot, n]
            distance[slot, n], weight[slot, n], color[slot, n] = _blend_voxel(
                z_m, floats[depth_at + pixel], rgb, voxels_per_m, *old
            )
