"""What grouping knows of parts and of their borders, as sums that add up when parts are joined."""

import math
from functools import cached_property

import cv2
import numpy as np

from ..frames import Array
from ..kernels import inline, kernel
from .surface import Surface

_HOLLOW = 0.15  # how far, on average, the normals of a hollow surface point towards its centre
_REACH_PIXELS = 6
_NEAR_M = 0.025
# CIELAB from OpenCV's bytes, with lightness halved since shading changes it most.
_LAB_SCALE = np.array([0.5 * 100 / 255, 1, 1], np.float32)
_ANGLES_RAD = np.arange(16) * np.pi / 8
_COS, _SIN = np.cos(_ANGLES_RAD).astype(np.float32), np.sin(_ANGLES_RAD).astype(np.float32)
# Columns of the sums over a part's pixels; the last three are vectors.
_COUNT, _DEPTH2, _POINT2, _POINT_NORMAL, _POINT, _NORMAL, _COLOR, _SUMS = 0, 1, 2, 3, 4, 7, 10, 13
# Columns of the maxima, after the reach in each direction along the support.
_TOP, _MINUS_BOTTOM = 16, 17
# Columns of the sums along a border.
NEIGHBOURS, NEAR, TOUCHING, COLOR_STEP = range(4)


class Piece:
    """One part or several, measured in the frame of the support."""

    def __init__(self, runs: list[Array], sums: Array, maxima_m: Array, surface: Surface) -> None:
        self._runs, self._sums, self._maxima_m, self._surface = runs, sums, maxima_m, surface
        self.area_m2 = float(sums[_DEPTH2]) / surface.intrinsics.fx**2
        self.top_m, self.bottom_m = float(maxima_m[_TOP]), -float(maxima_m[_MINUS_BOTTOM])

    def joined(self, other: "Piece") -> "Piece":
        maxima_m = np.maximum(self._maxima_m, other._maxima_m)
        return Piece(self._runs + other._runs, self._sums + other._sums, maxima_m, self._surface)

    @cached_property
    def pixels(self) -> Array:
        """Flat indices."""
        return np.concatenate(self._runs)

    @cached_property
    def centre_m(self) -> Array:
        """In the camera's frame, as is `normal`."""
        return self._mean(_POINT)

    @cached_property
    def normal(self) -> Array:
        return self._mean(_NORMAL)

    @cached_property
    def color_lab(self) -> Array:
        return np.asarray(self._mean(_COLOR) * _LAB_SCALE)

    @cached_property
    def is_hollow(self) -> bool:
        """Its normals point towards its centre."""
        count = self._sums[_COUNT]
        outwards = self._sums[_POINT_NORMAL] / count - self.centre_m @ self.normal
        spread = self._sums[_POINT2] / count - self.centre_m @ self.centre_m
        return bool(outwards < -_HOLLOW * math.sqrt(max(spread, 1e-8)))

    @cached_property
    def width_m(self) -> float:
        """The longest way across its footprint."""
        return float((self._maxima_m[:8] + self._maxima_m[8:_TOP]).max())

    def overhang_m(self, other: "Piece") -> float:
        """How far its footprint sticks out of the other's."""
        return float((self._maxima_m[:_TOP] - other._maxima_m[:_TOP]).max())

    @cached_property
    def outline(self) -> Array:
        """The convex hull in the picture, as (x, y)."""
        camera = self._surface.intrinsics
        return cv2.convexHull(_row_ends(self.pixels, camera.width, camera.height))[:, 0]

    def _mean(self, column: int) -> Array:
        return np.asarray(self._sums[column : column + 3] / self._sums[_COUNT])


def measure_pieces(
    parts: Array, count: int, surface: Surface, color_rgb: Array, support_from_camera: Array
) -> tuple[dict[int, Piece], dict[int, dict[int, Array]]]:
    """Each part by its number, and for each the sums along its border with each neighbour."""
    lab = cv2.cvtColor(color_rgb, cv2.COLOR_RGB2LAB)
    matrix = np.ascontiguousarray(support_from_camera, np.float32)
    sums, maxima_m = _measure(parts, count, surface.points_m, surface.normals, lab, matrix)
    ends = np.cumsum(sums[:, _COUNT]).astype(np.int64)
    pixels, bounds = _sort_pixels(parts, ends), ends.tolist()
    pieces = {
        n: Piece([pixels[bounds[n - 1] : bounds[n]]], sums[n], maxima_m[n], surface)
        for n in range(1, count)
        if bounds[n] > bounds[n - 1]
    }
    borders: dict[int, dict[int, Array]] = {number: {} for number in pieces}
    pairs, totals = _borders(parts, count, surface.points_m, lab, surface.noise_at_1_m)
    for (one, other), border in zip(pairs.tolist(), totals, strict=True):
        borders[one][other] = borders[other][one] = border
    return pieces, borders


@kernel
def _measure(
    parts: Array, count: int, points_m: Array, normals: Array, lab: Array, matrix: Array
) -> tuple[Array, Array]:
    sums = np.zeros((count, _SUMS))
    maxima_m = np.full((count, _MINUS_BOTTOM + 1), -np.inf, np.float32)
    for row in range(parts.shape[0]):
        for column in range(parts.shape[1]):
            part = parts[row, column]
            if part == 0:
                continue
            east_m, north_m, up_m = matrix[0, 3], matrix[1, 3], matrix[2, 3]
            for k in range(3):
                along_m = points_m[row, column, k]
                east_m += matrix[0, k] * along_m
                north_m += matrix[1, k] * along_m
                up_m += matrix[2, k] * along_m
                sums[part, _POINT2] += along_m * along_m
                sums[part, _POINT_NORMAL] += along_m * normals[row, column, k]
                sums[part, _POINT + k] += along_m
                sums[part, _NORMAL + k] += normals[row, column, k]
                sums[part, _COLOR + k] += lab[row, column, k]
            sums[part, _COUNT] += 1
            sums[part, _DEPTH2] += points_m[row, column, 2] ** 2
            for k in range(_TOP):
                maxima_m[part, k] = max(maxima_m[part, k], _COS[k] * east_m + _SIN[k] * north_m)
            maxima_m[part, _TOP] = max(maxima_m[part, _TOP], up_m)
            maxima_m[part, _MINUS_BOTTOM] = max(maxima_m[part, _MINUS_BOTTOM], -up_m)
    return sums, maxima_m


@kernel
def _sort_pixels(parts: Array, ends: Array) -> Array:
    """Flat indices by part, given where each part's run ends."""
    pixels, next_free = np.empty(ends[-1], np.int64), ends.copy()
    for index, part in enumerate(parts.ravel()):
        if part:
            pixels[next_free[part - 1]] = index
            next_free[part - 1] += 1
    return pixels


@kernel
def _row_ends(pixels: Array, width: int, height: int) -> Array:
    """The first and last (x, y) of each row: far fewer points, with the same convex hull."""
    first, last = np.full(height, width), np.full(height, -1)
    for pixel in pixels:
        y, x = divmod(pixel, width)
        first[y], last[y] = min(first[y], x), max(last[y], x)
    rows = np.flatnonzero(last >= 0)
    ends = np.empty((2 * len(rows), 2), np.int32)
    for i, y in enumerate(rows):
        ends[2 * i, 0], ends[2 * i + 1, 0] = first[y], last[y]
        ends[2 * i, 1] = ends[2 * i + 1, 1] = y
    return ends


@kernel
def _borders(
    parts: Array, count: int, points_m: Array, lab: Array, noise_at_1_m: float
) -> tuple[Array, Array]:
    """The pairs of parts that meet, looking across gaps without depth, and their borders' sums."""
    height, width = parts.shape
    slots = np.zeros((count, count), np.int32)
    most = min(count * count // 2, 2 * parts.size) + 1
    pairs, totals = np.empty((most, 2), np.int32), np.empty((most, 4), np.float32)
    used = 1
    for y in range(height):
        for x in range(width):
            own = parts[y, x]
            if own == 0:
                continue
            for dy in range(2):
                dx = 1 - dy
                for step in range(1, _REACH_PIXELS + 1):
                    v, u = y + step * dy, x + step * dx
                    if v >= height or u >= width or parts[v, u] == own:
                        break
                    other, z = parts[v, u], points_m[y, x, 2]
                    if other == 0:
                        continue
                    if slots[own, other] == 0:
                        slots[own, other] = slots[other, own] = used
                        pairs[used, 0], pairs[used, 1], totals[used] = own, other, 0
                        used += 1
                    slot = slots[own, other]
                    touch_m = 0.008 + z * (0.01 + 2 * noise_at_1_m * z)
                    gap_m = abs(points_m[v, u, 2] - z) - touch_m
                    totals[slot, NEIGHBOURS] += 1
                    totals[slot, NEAR] += gap_m < _NEAR_M
                    if gap_m < 0:
                        totals[slot, TOUCHING] += 1
                        # Stepping back from the border outreaches misaligned colour and shadow.
                        before = lab[max(y - 2 * dy, 0), max(x - 2 * dx, 0)]
                        after = lab[min(v + 2 * dy, height - 1), min(u + 2 * dx, width - 1)]
                        totals[slot, COLOR_STEP] += _color_distance(before, after)
                    break
    return pairs[1:used], totals[1:used]


@inline
def _color_distance(one_lab: Array, other_lab: Array) -> float:
    square = 0.0
    for k in range(3):
        square += ((float(one_lab[k]) - float(other_lab[k])) * _LAB_SCALE[k]) ** 2
    return float(np.sqrt(square))
