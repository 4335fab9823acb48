"""An object's mask: its measured pixels, and the gaps among them that belong to it."""

from collections.abc import Sequence

import cv2
import numpy as np

from ..frames import Array
from .planes import Plane
from .points import centre_of
from .surface import Surface

_FLAT_M = 0.02


def fill_outline(
    pixels: Array, points_m: Array, surface: Surface, support: Plane | None
) -> tuple[Array, int, int]:
    """A mask of 0 and 255, its left and its top. `points_m` are those of the flat `pixels`."""
    rows, columns = np.divmod(pixels, surface.intrinsics.width)
    top, left, pad = int(rows.min()), int(columns.min()), 3
    height, width = int(rows.max()) + 1 - top, int(columns.max()) + 1 - left
    small: Array = np.zeros((height + 2 * pad, width + 2 * pad), np.uint8)
    small[rows - top + pad, columns - left + pad] = 255
    small = cv2.morphologyEx(small, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    own = small[pad:-pad, pad:-pad] > 0
    depth_m = surface.depth_m[top : top + height, left : left + width]
    outlines = cv2.findContours(small, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    is_own = depth_m == 0  # shiny and dark patches return no depth
    # A vessel's floor is too near the table to be told from it, but scissors have real holes.
    if support is None or support.height_m(points_m).max() > _FLAT_M:
        is_own |= (depth_m > points_m[:, 2].min()) & (depth_m < points_m[:, 2].max() + _FLAT_M)
        if _is_hollow(pixels, points_m, surface):
            outlines = _with_rim_closed(outlines, small)
    for outline in outlines:  # one at a time, or where two overlap would stay empty
        cv2.drawContours(small, [outline], -1, (255,), cv2.FILLED)
    small[pad:-pad, pad:-pad] *= own | is_own
    return small[pad:-pad, pad:-pad], left, top


def _with_rim_closed(outlines: Sequence[Array], mask: Array) -> Sequence[Array]:
    """The convex hull, if most of it runs along the object, as on a bowl with a gap in its wall."""
    hull = cv2.convexHull(max(outlines, key=cv2.contourArea))
    rim = cv2.polylines(np.zeros_like(mask), [hull], True, (255,))
    along = cv2.bitwise_and(rim, cv2.dilate(mask, np.ones((3, 3), np.uint8)))
    return [hull, *outlines] if np.count_nonzero(along) > 0.65 * np.count_nonzero(rim) else outlines


def _is_hollow(pixels: Array, points_m: Array, surface: Surface) -> bool:
    """Whether the normals point more towards the centre than away from it."""
    every = np.s_[:: len(points_m) // 200 + 1]
    offsets_m = points_m[every] - centre_of(points_m[every])
    normals = surface.normals.reshape(-1, 3).take(pixels[every], axis=0)
    return bool(np.vdot(offsets_m, normals) < 0)
