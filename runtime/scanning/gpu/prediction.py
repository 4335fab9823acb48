"""Ray casting on the device: one upload, two launches and one download."""

from typing import Any

import numpy as np
from numba import cuda

from ...frames import Array, Intrinsics
from ..prediction import cast_rays, empty_spans, span_blocks
from .buffer import Buffer
from .compiling import borrowed, device_function, device_kernel, groups_for
from .volume import GpuVolume

# Where things lie in the upload.
_CAMERA_FROM_GRID, _GRID_FROM_CAMERA, _PINHOLE, _VOXEL, _SPANS = 0, 12, 24, 28, 29


class Predictor:
    def __init__(self, volume: GpuVolume, stream: Any) -> None:
        self._volume, self._stream = volume, stream
        self._upload, self._pictures = Buffer(stream), Buffer(stream)  # depth, and then colour

    def predict(self, object_from_camera: Array, intrinsics: Intrinsics) -> tuple[Array, Array]:
        volume, upload, pictures = self._volume, self._upload, self._pictures
        host, shape = volume.host, (intrinsics.height, intrinsics.width)
        both = host.camera_from_grid(object_from_camera), host.grid_from_camera(object_from_camera)
        numbers = np.append(both, [*intrinsics.pinhole, host.voxel_m]).astype(np.float32)
        spans_m, pixels = empty_spans(intrinsics), shape[0] * shape[1]
        size = pixels + (3 * pixels + 3) // 4
        upload.reserve(_SPANS + len(spans_m))
        pictures.reserve(size)
        upload.send((numbers, spans_m))
        count = volume.count
        _spans.launch(self._stream, groups_for(count), upload.floats, *shape, count, volume.blocks)
        _cast.launch(
            self._stream,
            groups_for(pixels),
            upload.floats,
            *shape,
            volume.slots,
            *volume.field,
            pictures.floats,
            pictures.bytes,
        )
        words = pictures.fetch(size).copy()
        color_rgb = words[pixels:].view(np.uint8)[: 3 * pixels]
        return words[:pixels].view(np.float32).reshape(shape), color_rgb.reshape(*shape, 3)


@device_function
def _widen(spans_m: Array, at: int, near_m: float, far_m: float) -> None:
    cuda.atomic.min(spans_m, at, near_m)
    cuda.atomic.max(spans_m, at + 1, far_m)


@device_function
def _pinhole(floats: Array) -> tuple[float, ...]:
    return floats[_PINHOLE], floats[_PINHOLE + 1], floats[_PINHOLE + 2], floats[_PINHOLE + 3]


_span_blocks, _cast_rays = borrowed(span_blocks, _widen=_widen), borrowed(cast_rays)


@device_kernel("f4[::1], i8, i8, i8, i4[:, ::1]")
def _spans(floats: Array, height: int, width: int, count: int, blocks: Array) -> None:
    m, spans_m = floats[_CAMERA_FROM_GRID:], floats[_SPANS:]
    for n in range(cuda.grid(1), count, cuda.gridsize(1)):
        _span_blocks(
            n, n + 1, blocks, m, _pinhole(floats), (height, width), floats[_VOXEL], spans_m
        )


@device_kernel(
    "f4[::1], i8, i8, i4[:, :, ::1], f4[:, ::1], f4[:, ::1], u4[:, ::1], f4[::1], u1[::1]"
)
def _cast(
    floats: Array,
    height: int,
    width: int,
    slots: Array,
    distance: Array,
    weight: Array,
    color: Array,
    depth_m: Array,
    picture_bytes: Array,
) -> None:
    m, spans_m, voxel_m = floats[_GRID_FROM_CAMERA:], floats[_SPANS:], floats[_VOXEL]
    color_rgb = picture_bytes[4 * height * width :]
    pinhole, field = _pinhole(floats), (slots, distance, weight, color)
    for pixel in range(cuda.grid(1), height * width, cuda.gridsize(1)):
        depth_m[pixel] = color_rgb[3 * pixel] = 0
        color_rgb[3 * pixel + 1] = color_rgb[3 * pixel + 2] = 0
        y, x = pixel // width, pixel % width
        _cast_rays(y, x, x + 1, width, spans_m, m, pinhole, voxel_m, field, depth_m, color_rgb)
