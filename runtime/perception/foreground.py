"""The pixels that lie on no table, shelf, floor or wall."""

import numpy as np

from ..frames import Array
from ..kernels import kernel
from .layout import Layout
from .planes import Plane, inside, place, tolerance_m
from .surface import Surface

MAX_RANGE_M = 2.0
_RELIEF_M = 0.025  # of a wall's mouldings, and of a table's edge
_MAX_WARP_M = 0.015
_MARGIN_M = 0.15  # how far a plane is taken to go on beyond what was sampled of it
_EDGE_M = 0.015
_LEVEL = np.cos(np.radians(15))


def find_foreground(surface: Surface, layout: Layout) -> tuple[Array, Array]:
    """A mask, and each pixel's height over the main support in units of the support's noise."""
    depth_m = surface.depth_m.ravel()
    points_m, normals = surface.points_m.reshape(-1, 3), surface.normals.reshape(-1, 3)
    mask = (depth_m > 0) & (depth_m < MAX_RANGE_M)
    clearance = np.full(len(mask), np.inf, np.float32)
    if layout.supports:
        clearance = _clear_main_support(surface, layout.supports[0], depth_m, mask)
    pixels = np.flatnonzero(mask)
    for plane in (*layout.supports[1:], *layout.walls):
        x_m, y_m, height_m = place(points_m.take(pixels, axis=0), plane.plane_from_camera)
        slack_m = tolerance_m(surface, depth_m[pixels])
        gone = inside(x_m, y_m, plane.outline_m, _MARGIN_M)
        if plane in layout.walls:
            gone &= np.abs(height_m) < slack_m + _RELIEF_M
        else:
            # Beyond its edge, this plane may pass through objects that stand on another.
            facing = normals.take(pixels, axis=0) @ plane.normal.astype(np.float32)
            gone &= (height_m > -slack_m) & (facing > 0.7)
            under = height_m > -plane.thickness_m - _RELIEF_M - slack_m
            gone |= under & inside(x_m, y_m, plane.outline_m, _EDGE_M)
            gone &= height_m < slack_m
        mask[pixels[gone]] = False
        pixels = pixels[~gone]
    return mask.reshape(surface.depth_m.shape), clearance.reshape(surface.depth_m.shape)


def _clear_main_support(surface: Surface, plane: Plane, depth_m: Array, mask: Array) -> Array:
    """Takes the support out of the flat `mask`, and returns the clearance."""
    x_m, y_m, height_m = place(surface.points_m.reshape(-1, 3), plane.plane_from_camera)
    height_m, slack_m = _over_warped(x_m, y_m, height_m, tolerance_m(surface, depth_m), mask)
    gone = mask & (height_m < slack_m) & (height_m > -plane.thickness_m - _RELIEF_M - slack_m)
    gone &= inside(x_m, y_m, plane.outline_m, _MARGIN_M)
    mask &= ~gone
    _flood(mask, gone, height_m, depth_m, surface.normals, plane.normal, surface.intrinsics.fx)
    return np.asarray(height_m / slack_m)


def _over_warped(
    x_m: Array, y_m: Array, height_m: Array, slack_m: Array, valid: Array
) -> tuple[Array, Array]:
    """Sensors bend a table by millimetres. Following the bend lets thin objects stand out."""
    sample = np.flatnonzero(valid & (np.abs(height_m) < slack_m + _MAX_WARP_M))
    sample = sample[:: len(sample) // 1500 + 1]
    x, y = x_m[sample].astype(np.float64), y_m[sample].astype(np.float64)
    terms = np.stack([np.ones_like(x), x, y, x * x, x * y, y * y])
    heights_m, slacks_m = height_m[sample], slack_m[sample]
    errors = heights_m / slacks_m
    for _ in range(3):
        on = np.abs(errors) < 1
        if on.sum() < 200:
            return height_m, slack_m
        chosen = terms * on
        bend = np.linalg.solve(chosen @ terms.T + 1e-6 * np.eye(6), chosen @ heights_m)
        errors = (heights_m - bend @ terms) / slacks_m
    spread = 1.48 * np.sort(np.abs(errors[on]))[on.sum() // 2]
    scale = np.float32(min(max(3.5 * spread, 0.6), 1.3))
    return _unbent(x_m, y_m, height_m, bend.astype(np.float32)), slack_m * scale


@kernel
def _unbent(x_m: Array, y_m: Array, height_m: Array, bend: Array) -> Array:
    result_m, limit_m = np.empty_like(height_m), np.float32(_MAX_WARP_M)
    for i in range(len(result_m)):
        x, y = x_m[i], y_m[i]
        warp_m = bend[0] + x * (bend[1] + x * bend[3] + y * bend[4]) + y * (bend[2] + y * bend[5])
        result_m[i] = height_m[i] - min(max(warp_m, -limit_m), limit_m)
    return result_m


@kernel
def _flood(
    mask: Array, gone: Array, height_m: Array, depth_m: Array, normals: Array, up: Array, fx: float
) -> None:
    """What rises from the support with no step and hardly a slope is the support, badly seen."""
    width, count = normals.shape[1], len(mask)
    flat = normals.reshape(-1, 3)
    stack = np.empty(count, np.int32)
    is_low = np.zeros(count, np.bool_)
    size = 0
    for i in range(width, count - width):
        if mask[i] and abs(height_m[i]) < _RELIEF_M:
            is_low[i] = flat[i, 0] * up[0] + flat[i, 1] * up[1] + flat[i, 2] * up[2] > _LEVEL
    for i in range(count):
        if not is_low[i]:
            continue
        for j in (i - 1, i + 1, i - width, i + width):
            if is_low[i] and gone[j] and abs(height_m[i] - height_m[j]) < 0.4 * depth_m[i] / fx:
                is_low[i], stack[size] = False, i
                size += 1
    while size:
        size -= 1
        i = stack[size]
        mask[i] = False
        for j in (i - 1, i + 1, i - width, i + width):
            if is_low[j] and abs(height_m[i] - height_m[j]) < 0.4 * depth_m[i] / fx:
                is_low[j], stack[size] = False, j
                size += 1
