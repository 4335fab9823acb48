"""Which convex parts make one object: a mug's wall, inside and handle, but not its neighbour."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..frames import Array
from ..kernels import inline, kernel
from .surface import Surface

_REACH_PIXELS = 6
_SPECK_M2 = 0.025**2
_APPENDAGE_SHARE = 0.15
_SAME_RIM_M = 0.02
_SAME_COLOR = 9.0  # in CIELAB, with lightness halved since shading changes it most
_LAB_SCALE = np.array([0.5 * 100 / 255, 1, 1], np.float32)
# What is counted along the border of two parts.
_NEIGHBOURS, _TOUCHING, _COLOR_STEP = range(3)


@dataclass(frozen=True)
class _Part:
    pixels: Array  # flat indices
    area_m2: float
    bottom_m: float
    top_m: float
    footprint_m: Array  # convex hull on the support
    centre_m: tuple[float, float]
    is_hollow: bool


def group_parts(
    parts: Array, count: int, surface: Surface, color_rgb: Array, support_from_camera: Array
) -> list[Array]:
    """The flat pixel indices of each object."""
    lab = cv2.cvtColor(color_rgb, cv2.COLOR_RGB2LAB)
    borders = _borders(parts, count, surface.points_m, lab, surface.noise_at_1_m)
    pixels = np.flatnonzero(parts)
    numbers = parts.ravel()[pixels]
    by_part = np.split(pixels[np.argsort(numbers, kind="stable")], np.cumsum(np.bincount(numbers)))
    groups = {
        number: _describe(own, surface, support_from_camera)
        for number, own in enumerate(by_part)
        if len(own)
    }

    # Smallest first, each into the neighbour that it touches most; a grown group is tried again.
    pending = set(groups)
    while pending:
        number = min(pending, key=lambda n: groups[n].area_m2)
        pending.remove(number)
        neighbours = np.flatnonzero(borders[number, :, _NEIGHBOURS])
        for other in neighbours[np.argsort(-borders[number, neighbours, _TOUCHING])].tolist():
            border = borders[number, other]
            if other != number and _belong_together(groups[number], groups[other], border):
                joined = np.append(groups[other].pixels, groups.pop(number).pixels)
                groups[other] = _describe(joined, surface, support_from_camera)
                borders[other] += borders[number]
                borders[:, other] += borders[:, number]
                borders[number] = borders[:, number] = 0
                pending.add(other)
                break
    return [group.pixels for group in groups.values()]


def _belong_together(one: _Part, other: _Part, border: Array) -> bool:
    small, large = sorted((one, other), key=lambda part: part.area_m2)
    if _are_one_vessel(one, other):
        return True
    if not border[_TOUCHING]:
        return False
    if small.area_m2 < _SPECK_M2 or border[_COLOR_STEP] < _SAME_COLOR * border[_TOUCHING]:
        return True
    is_over = cv2.pointPolygonTest(large.footprint_m, small.centre_m, False) >= 0
    if is_over and large.is_hollow and small.top_m < large.top_m:
        return True
    return (
        small.area_m2 < _APPENDAGE_SHARE * large.area_m2 and small.bottom_m > large.bottom_m + 0.01
    )


def _are_one_vessel(one: _Part, other: _Part) -> bool:
    """A far inner wall and a near outer wall, which end at one rim and share one round outline."""
    if not (one.is_hollow or other.is_hollow) or abs(one.top_m - other.top_m) > _SAME_RIM_M:
        return False
    outlines_m = one.footprint_m, other.footprint_m
    radius_m = cv2.minEnclosingCircle(np.concatenate(outlines_m))[1]
    return radius_m < 1.3 * max(cv2.minEnclosingCircle(outline)[1] for outline in outlines_m)


def _describe(pixels: Array, surface: Surface, support_from_camera: Array) -> _Part:
    sample = pixels[:: len(pixels) // 300 + 1].copy()
    flat_m, (x_m, y_m), bottom_m, top_m, mean_square_depth, bulge = _measure(
        sample, surface.points_m.reshape(-1, 3), surface.normals.reshape(-1, 3), support_from_camera
    )
    area_m2 = len(pixels) * mean_square_depth / surface.intrinsics.fx**2
    return _Part(
        pixels, area_m2, bottom_m, top_m, cv2.convexHull(flat_m), (x_m, y_m), bulge < -0.15
    )


@kernel
def _measure(
    sample: Array, points_m: Array, normals: Array, support_from_camera: Array
) -> tuple[Array, tuple[float, float], float, float, float, float]:
    """The last figure is how far normals point away from the centre: negative if hollow."""
    count = len(sample)
    placed_m = np.empty((count, 3), np.float32)
    centre_m = np.zeros(3)
    square_depth = outwards = spread = 0.0
    for i, pixel in enumerate(sample):
        point = points_m[pixel]
        square_depth += point[2] * point[2] / count
        for k in range(3):
            row = support_from_camera[k]
            placed_m[i, k] = row[0] * point[0] + row[1] * point[1] + row[2] * point[2] + row[3]
            centre_m[k] += point[k] / count
    for pixel in sample:
        for k in range(3):
            offset_m = points_m[pixel, k] - centre_m[k]
            outwards += offset_m * normals[pixel, k]
            spread += offset_m * offset_m
    heights_m = np.sort(placed_m[:, 2])
    return (
        placed_m[:, :2].copy(),
        (placed_m[:, 0].mean(), placed_m[:, 1].mean()),
        heights_m[count // 40],
        heights_m[-1 - count // 40],
        square_depth,
        outwards / np.sqrt(spread * count + 1e-12),
    )


@kernel
def _borders(parts: Array, count: int, points_m: Array, lab: Array, noise_at_1_m: float) -> Array:
    """Sums along the border of each two parts, looking across gaps without depth."""
    height, width = parts.shape
    borders = np.zeros((count, count, 3), np.float32)
    for y in range(height):
        for x in range(width):
            own, z = parts[y, x], points_m[y, x, 2]
            if own == 0:
                continue
            for dy, dx in ((0, 1), (1, 0)):
                for step in range(1, _REACH_PIXELS + 1):
                    v, u = y + step * dy, x + step * dx
                    if v >= height or u >= width or parts[v, u] == own:
                        break
                    if parts[v, u] == 0:
                        continue
                    border = borders[own, parts[v, u]]
                    border[_NEIGHBOURS] += 1
                    if abs(points_m[v, u, 2] - z) < 0.008 + z * (0.01 + 2 * noise_at_1_m * z):
                        border[_TOUCHING] += 1
                        # Stepping back from the border outreaches misaligned colour and shadow.
                        before = lab[max(y - 2 * dy, 0), max(x - 2 * dx, 0)]
                        after = lab[min(v + 2 * dy, height - 1), min(u + 2 * dx, width - 1)]
                        border[_COLOR_STEP] += _color_distance(before, after)
                    break
    return borders + borders.transpose(1, 0, 2)


@inline
def _color_distance(one_lab: Array, other_lab: Array) -> float:
    square = 0.0
    for k in range(3):
        square += ((float(one_lab[k]) - float(other_lab[k])) * _LAB_SCALE[k]) ** 2
    return float(np.sqrt(square))
