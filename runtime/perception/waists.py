"""Cuts where two objects meet without a crease, which shows only as two notches in the outline."""

import math
from itertools import combinations

import cv2
import numpy as np

from ..frames import Array
from ..kernels import kernel
from .surface import Surface

_MIN_NOTCH_M = 0.008
_MIN_LOBE_M2 = 0.07**2
_SAME_TINT = 8.0  # in the a and b of CIELAB
_SAME_HUE = math.cos(math.radians(20))
# The tip (x, y), the way it points, its depth in pixels, and whether something farther shows in it.
Notch = tuple[int, int, float, float, float, bool]


def cut_waists(parts: Array, count: int, surface: Surface, color_rgb: Array) -> int:
    """Cuts each part at most once, in place. Returns the new count."""
    sizes, boxes = _sizes_and_boxes(parts, count)
    for number in np.flatnonzero(sizes[1:] > 100).tolist():
        left, top, right, bottom = boxes[number + 1].tolist()
        own = (parts[top:bottom, left:right] == number + 1).view(np.uint8)
        outlines, _ = cv2.findContours(
            own, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=(left, top)
        )
        outline = max(outlines, key=len)[:, 0]
        # Not cv2.convexityDefects, which raises on an outline that touches itself.
        corners = np.sort(cv2.convexHull(outline, returnPoints=False).ravel())
        waist = _narrowest(_notches(outline, corners, surface.points_m, surface.intrinsics.fx))
        if waist is None:
            continue
        x, y, u, v = waist
        rows, columns = np.nonzero(own)
        rows, columns = rows + top, columns + left
        beyond = (columns - x) * (v - y) > (rows - y) * (u - x)
        pixel_m2 = (surface.depth_m[y, x] / surface.intrinsics.fx) ** 2
        if min(beyond.sum(), (~beyond).sum()) * pixel_m2 < _MIN_LOBE_M2:
            continue
        # Many single objects have a waist too, but then both sides tend to be of one material.
        colors_rgb = color_rgb[rows, columns]
        if not _are_one_material(colors_rgb[beyond], colors_rgb[~beyond]):
            parts[rows[beyond], columns[beyond]] = count
            count += 1
    return count


@kernel
def _sizes_and_boxes(parts: Array, count: int) -> tuple[Array, Array]:
    """Each part's pixels in every other row and column, and its left, top, right and bottom."""
    sizes, boxes = np.zeros(count, np.int64), np.zeros((count, 4), np.int64)
    boxes[:, :2] = parts.size
    for y in range(parts.shape[0]):
        for x in range(parts.shape[1]):
            part = parts[y, x]
            if part:
                sizes[part] += (x | y) & 1 == 0
                boxes[part, 0], boxes[part, 1] = min(boxes[part, 0], x), min(boxes[part, 1], y)
                boxes[part, 2], boxes[part, 3] = max(boxes[part, 2], x + 1), y + 1
    return sizes, boxes


def _are_one_material(*sides_rgb: Array) -> bool:
    """Shading and highlights change lightness and saturation, but hardly hue."""
    means_rgb = np.array([[side.mean(axis=0) / 255 for side in sides_rgb]], np.float32)
    one, other = cv2.cvtColor(means_rgb, cv2.COLOR_RGB2LAB)[0, :, 1:]
    chromas = math.hypot(*one), math.hypot(*other)
    has_same_hue = min(chromas) > _SAME_TINT and one @ other > _SAME_HUE * math.prod(chromas)
    return bool(has_same_hue or math.dist(one, other) < _SAME_TINT)


def _narrowest(notches: list[Notch]) -> tuple[int, int, int, int] | None:
    """The tips of the closest two notches that face each other."""
    waists = []
    for one, other in combinations(notches, 2):
        (x, y, way_x, way_y, depth, is_open), (u, v, way_u, way_v, other_depth, other_is_open) = (
            one,
            other,
        )
        width = math.hypot(u - x, v - y)
        facing = min(way_x * (u - x) + way_y * (v - y), way_u * (x - u) + way_v * (y - v))
        # One may lie in the sensor's shadow, but two without depth are a patchy surface.
        if (
            facing > 0.7 * width
            and width < 2 * (depth + other_depth)
            and (is_open or other_is_open)
        ):
            waists.append((width, x, y, u, v))
    return min(waists)[1:] if waists else None


@kernel
def _notches(outline: Array, corners: Array, points_m: Array, fx: float) -> list[Notch]:
    notches = []
    height, width, _ = points_m.shape
    for corner in range(len(corners)):
        start, end = corners[corner - 1], corners[corner]
        x, y, u, v = outline[start, 0], outline[start, 1], outline[end, 0], outline[end, 1]
        chord = max(math.hypot(u - x, v - y), 1.0)
        way_x, way_y = (v - y) / chord, (x - u) / chord  # inwards, as OpenCV runs round a contour
        depth, tip_x, tip_y = 0.0, x, y
        for i in range(start - len(outline) * (start > end), end):
            inwards = (outline[i, 0] - x) * way_x + (outline[i, 1] - y) * way_y
            if inwards > depth:
                depth, tip_x, tip_y = inwards, outline[i, 0], outline[i, 1]
        row = min(max(round(tip_y - way_y * depth / 2), 0), height - 1)
        column = min(max(round(tip_x - way_x * depth / 2), 0), width - 1)
        tip_m, bay_m = points_m[tip_y, tip_x, 2], points_m[row, column, 2]
        # A nearer object bites into an outline too.
        if depth * tip_m / fx > _MIN_NOTCH_M and not 0 < bay_m < tip_m:
            notches.append((tip_x, tip_y, way_x, way_y, depth, bay_m > tip_m + _MIN_NOTCH_M))
    return notches
