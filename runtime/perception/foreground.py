"""The pixels that lie on no table, shelf, floor or wall."""

import numpy as np

from ..frames import Array
from .planes import Layout, Plane, tolerance_m
from .surface import Surface

MAX_RANGE_M = 2.0
_RELIEF_M = 0.025  # of a wall's mouldings, and of a table's edge
_MAX_WARP_M = 0.015
_MARGIN_M = 0.15


def find_foreground(surface: Surface, layout: Layout) -> tuple[Array, Array]:
    """A mask, and each pixel's height over the main support in units of the support's noise."""
    pixels = np.flatnonzero((surface.depth_m > 0) & (surface.depth_m < MAX_RANGE_M))
    points_m = surface.points_m.reshape(-1, 3).take(pixels, axis=0)
    clearance = np.full(surface.depth_m.shape, np.inf, np.float32)
    for plane in (*layout.supports, *layout.walls):
        height_m = plane.height_m(points_m)
        slack_m = tolerance_m(surface, points_m[:, 2])
        if plane in layout.walls:
            gone = np.abs(height_m) < slack_m + _RELIEF_M
        elif plane is layout.supports[0]:
            height_m, slack_m = _over_warped(plane, points_m, height_m, slack_m)
            clearance.flat[pixels] = height_m / slack_m
            gone = (height_m < slack_m) & (height_m > -_RELIEF_M - slack_m)
        else:
            gone = np.abs(height_m) < slack_m
            gone[gone] = surface.normals.reshape(-1, 3)[pixels[gone]] @ plane.normal > 0.7
        gone[gone] = plane.covers(points_m.compress(gone, axis=0), _MARGIN_M)
        pixels, points_m = pixels[~gone], points_m.compress(~gone, axis=0)
    mask = np.zeros(surface.depth_m.shape, bool)
    mask.flat[pixels] = True
    return mask, clearance


def _over_warped(
    plane: Plane, points_m: Array, height_m: Array, slack_m: Array
) -> tuple[Array, Array]:
    """Sensors bend a table by millimetres. Following the bend lets thin objects stand out."""
    x, y = plane.plane_from_camera[:2, :3].astype(np.float32) @ points_m.T
    terms = np.stack([np.ones_like(x), x, y, x * x, x * y, y * y])
    sample = np.s_[:: len(x) // 3000 + 1]
    known, heights_m, slacks_m = terms[:, sample].T, height_m[sample], slack_m[sample]
    errors = heights_m / slacks_m
    for _ in range(3):
        on = np.abs(errors) < 1
        if on.sum() < 300:
            return height_m, slack_m
        bend = np.linalg.lstsq(known[on], heights_m[on], rcond=1e-5)[0]
        errors = (heights_m - known @ bend) / slacks_m
    spread = 1.48 * np.median(np.abs(errors[on]))
    warp_m = (bend @ terms).clip(-_MAX_WARP_M, _MAX_WARP_M)
    return height_m - warp_m, slack_m * np.float32(np.clip(3.5 * spread, 0.6, 1.3))
