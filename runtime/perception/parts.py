"""Convex parts: a surface cut at its depth edges and concave creases, as Voxblox++ does."""

import cv2
import numpy as np

from ..frames import Array
from ..kernels import inline, kernel
from .surface import Surface

_MIN_CORE_PIXELS = 12
_CREASE_REACH = 2
_STEP_SINE = 0.5
# The change of the unit normal across a crease: 14 degrees on clean depth, 26 on noisy.
_LEAST_BEND, _MOST_BEND = 0.25, 0.45


def split_into_parts(surface: Surface, foreground: Array) -> tuple[Array, int]:
    """An image of part numbers from 1, with 0 for the background, and one more than the last."""
    limits = edge_limits(surface)
    roughness = surface.noise_at_1_m * surface.intrinsics.fx  # noise over pixel size, at 1 m
    cores = _cores(surface.points_m, surface.normals, foreground, limits, roughness)
    count, parts = cv2.connectedComponents(cores, connectivity=4)
    count = _drop_small(parts.ravel(), count)
    count = _grow(parts, count, surface.points_m, surface.normals, foreground, limits)
    return parts, count


def edge_limits(surface: Surface) -> tuple[float, float]:
    """The step between neighbours that is still one surface is `a * depth + b * depth ** 2`."""
    return 4 / surface.intrinsics.fx, 3 * surface.noise_at_1_m


@kernel
def _cores(
    points_m: Array, normals: Array, foreground: Array, limits: tuple[float, ...], roughness: float
) -> Array:
    height, width = foreground.shape
    cores = np.zeros((height, width), np.uint8)
    r = _CREASE_REACH
    for y in range(r, height - r):
        for x in range(r, width - r):
            if not foreground[y, x]:
                continue
            smooth = True
            crease = min(max(roughness * points_m[y, x, 2], _LEAST_BEND), _MOST_BEND)
            for dy, dx in ((0, 1), (1, 0), (1, 1), (1, -1)):
                if foreground[y + dy, x + dx] and _is_edge(points_m, y, x, y + dy, x + dx, limits):
                    smooth = False
                ay, ax, by, bx = y - r * dy, x - r * dx, y + r * dy, x + r * dx
                if not (foreground[ay, ax] and foreground[by, bx]):
                    continue
                length = rise_a = rise_b = 0.0
                for k in range(3):
                    step_m = points_m[by, bx, k] - points_m[ay, ax, k]
                    length += step_m * step_m
                    rise_a += normals[ay, ax, k] * step_m
                    rise_b += normals[by, bx, k] * step_m
                # A low step is no depth edge, and its two sides may have the same normal.
                is_step = min(abs(rise_a), abs(rise_b)) ** 2 > _STEP_SINE**2 * length
                if rise_a - rise_b > crease * np.sqrt(length) or (is_step and rise_a * rise_b > 0):
                    smooth = False
            cores[y, x] = smooth
    return cores


@kernel
def _drop_small(parts: Array, count: int) -> int:
    """Numbers the cores that are large enough anew, in place."""
    sizes, numbers = np.zeros((2, count), np.int32)
    for part in parts:
        if part:
            sizes[part] += 1
    kept = 1
    for part in range(1, count):
        if sizes[part] >= _MIN_CORE_PIXELS:
            numbers[part], kept = kept, kept + 1
    for index in range(len(parts)):
        parts[index] = numbers[parts[index]]
    return kept


@kernel
def _grow(
    parts: Array,
    count: int,
    points_m: Array,
    normals: Array,
    foreground: Array,
    limits: tuple[float, ...],
) -> int:
    """Spread the cores breadth first, never across an edge. What none reaches is a new part."""
    height, width = parts.shape
    queue = np.empty(height * width, np.int32)
    head = tail = unvisited = 0
    for index, part in enumerate(parts.ravel()):
        if part:
            queue[tail] = index
            tail += 1
    while True:
        while head < tail:
            y, x = divmod(queue[head], width)
            head += 1
            for v, u in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)):
                is_open = 0 <= v < height and 0 <= u < width and foreground[v, u]
                if is_open and parts[v, u] == 0 and not _is_edge(points_m, y, x, v, u, limits):
                    parts[v, u], queue[tail] = parts[y, x], v * width + u
                    tail += 1
        while unvisited < parts.size and (parts.flat[unvisited] or not foreground.flat[unvisited]):
            unvisited += 1
        if unvisited == parts.size:
            return count
        parts.flat[unvisited], queue[tail] = count, unvisited
        count, tail = count + 1, tail + 1


@inline
def _is_edge(points_m: Array, y: int, x: int, v: int, u: int, limits: tuple[float, ...]) -> bool:
    z = min(points_m[y, x, 2], points_m[v, u, 2])
    return bool(abs(points_m[y, x, 2] - points_m[v, u, 2]) > z * (limits[0] + limits[1] * z))
