"""A depth image as smoothed points and normals, with the sensor's noise measured from it."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ..frames import Array, Intrinsics
from ..kernels import inline, kernel

_WORKING_WIDTH = 320
_RADIUS = 2
_BLIND_SHARE = 0.15
_F = np.float32


@dataclass(frozen=True)
class Surface:
    points_m: Array  # (height, width, 3) float32 in the camera frame; zeros without depth
    normals: Array  # (height, width, 3) float32, towards the camera
    intrinsics: Intrinsics
    noise_at_1_m: float  # depth's standard deviation, which grows with distance squared

    @property
    def depth_m(self) -> Array:
        return self.points_m[..., 2]

    @cached_property
    def seen(self) -> Array:
        return np.asarray(self.depth_m > 0)

    @cached_property
    def view_box(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom of what has depth: stereo is blind along one border."""
        seen = self.seen.view(np.uint8)
        sums = (cv2.reduce(seen, axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S) for axis in (0, 1))
        columns, rows = (np.flatnonzero(counts >= 0.25 * counts.max()).tolist() for counts in sums)
        # A wider band without depth is empty space, such as round an object held up.
        bottom, right = seen.shape[0] - 1, seen.shape[1] - 1
        return (
            columns[0] if columns[0] < _BLIND_SHARE * right else 0,
            rows[0] if rows[0] < _BLIND_SHARE * bottom else 0,
            columns[-1] if columns[-1] > (1 - _BLIND_SHARE) * right else right,
            rows[-1] if rows[-1] > (1 - _BLIND_SHARE) * bottom else bottom,
        )

    def noise_m(self, depth_m: Array) -> Array:
        return np.asarray(depth_m * depth_m * _F(self.noise_at_1_m))


def working_factor(intrinsics: Intrinsics) -> int:
    """By how much a frame is shrunk to be analysed."""
    return max(1, round(max(intrinsics.width, intrinsics.height) / _WORKING_WIDTH))


def measure_surface(depth_m: Array, intrinsics: Intrinsics, factor: int) -> Surface:
    """Works on inverse depth, in which planes are linear and stereo noise is uniform."""
    small = intrinsics.shrunk(factor)
    nearness = _padded_nearness(depth_m, factor)
    noise_at_1_m = _noise(nearness)
    points_m, normals = _fit_patches(nearness, small.pinhole, noise_at_1_m)
    return Surface(points_m, normals, small, noise_at_1_m)


def shrink_color(color_rgb: Array, factor: int) -> Array:
    """The picture that goes with a surface."""
    height, width = color_rgb.shape[0] // factor, color_rgb.shape[1] // factor
    whole_cells = color_rgb[: height * factor, : width * factor]
    return cv2.resize(whole_cells, (width, height), interpolation=cv2.INTER_AREA)


def _noise(nearness: Array) -> float:
    """From second differences, wide enough apart to outreach the sensor's own smoothing."""
    rows = nearness[::4]
    left, middle, right = rows[:, :-8:2], rows[:, 4:-4:2], rows[:, 8::2]
    bend = np.abs(left + right - 2 * middle)[np.minimum(np.minimum(left, right), middle) > 0]
    # Two thirds of a normal distribution lie within one deviation.
    rank = int(0.68 * len(bend))
    deviation = float(np.partition(bend, rank)[rank]) / np.sqrt(6) if len(bend) else 0.0
    return float(min(max(deviation, 0.001), 0.012))


@kernel
def _padded_nearness(depth_m: Array, factor: int) -> Array:
    """Inverse depth of each cell's nearest surface, inside a border of zeros."""
    height, width = depth_m.shape[0] // factor, depth_m.shape[1] // factor
    nearness = np.zeros((height + 2 * _RADIUS, width + 2 * _RADIUS), np.float32)
    span = width * factor
    for y in range(height):
        # Down the columns first, which vectorises whatever the factor is.
        limit_m = np.full(span, np.inf, np.float32)
        total_m, count = np.zeros(span, np.float32), np.zeros(span, np.float32)
        for row in range(y * factor, (y + 1) * factor):
            for x in range(span):
                z = depth_m[row, x]
                limit_m[x] = z if (z > 0) & (z < limit_m[x]) else limit_m[x]
        for cell in range(width):
            start, nearest_m = np.uint64(cell * factor), _F(np.inf)
            for x in range(start, start + np.uint64(factor)):
                nearest_m = limit_m[x] if limit_m[x] < nearest_m else nearest_m
            for x in range(start, start + np.uint64(factor)):
                limit_m[x] = nearest_m * _F(1.02)
        for row in range(y * factor, (y + 1) * factor):
            for x in range(span):
                z = depth_m[row, x]
                same = _F(1) if (z > 0) & (z < limit_m[x]) else _F(0)
                total_m[x], count[x] = total_m[x] + same * z, count[x] + same
        for cell in range(width):
            start, cell_m, pixels = np.uint64(cell * factor), _F(0), _F(0)
            for x in range(start, start + np.uint64(factor)):
                cell_m, pixels = cell_m + total_m[x], pixels + count[x]
            if 2 * pixels >= factor * factor:
                nearness[y + _RADIUS, cell + _RADIUS] = pixels / cell_m
    return nearness


@kernel
def _fit_patches(
    nearness: Array, pinhole: tuple[float, ...], noise_at_1_m: float
) -> tuple[Array, Array]:
    """Fit a plane to each pixel's neighbours on the same side of any depth edge."""
    height, width = nearness.shape[0] - 2 * _RADIUS, nearness.shape[1] - 2 * _RADIUS
    points_m = np.empty((height, width, 3), np.float32)
    normals = np.empty((height, width, 3), np.float32)
    for y in range(height):
        # Fresh, planar rows: the compiler vectorises only what it can prove not to overlap.
        sums, fitted = np.zeros((9, width), np.float32), np.empty((6, width), np.float32)
        centres = nearness[y + _RADIUS, _RADIUS:-_RADIUS]
        for dy in range(-_RADIUS, _RADIUS + 1):
            row = nearness[y + _RADIUS + dy]
            _add_row(row, _F(dy), centres, _F(3 / pinhole[0]), _F(3 * noise_at_1_m), sums)
        _solve_row(sums, centres, y, pinhole, fitted)
        for x in range(width):
            for k in range(3):
                points_m[y, x, k], normals[y, x, k] = fitted[k, x], fitted[3 + k, x]
    return points_m, normals


@inline
def _add_row(
    row: Array, dy: np.float32, centres: Array, steepest: np.float32, slack: np.float32, sums: Array
) -> None:
    """Add one row of neighbours to the moments of each centre's patch."""
    moments = np.empty((5, len(centres)), np.float32)
    for x in range(len(centres)):
        n = sx = sxx = sd = sxd = _F(0)
        for i in range(2 * _RADIUS + 1):
            dx, other = _F(i - _RADIUS), row[np.uint64(x + i)]
            d = other - centres[x]
            reach = centres[x] * steepest * max(abs(dx), abs(dy)) + slack
            w = _F(1) if (other > _F(0)) & (abs(d) < reach) else _F(0)
            n, sx, sxx, sd, sxd = (
                n + w,
                sx + w * dx,
                sxx + w * dx * dx,
                sd + w * d,
                sxd + w * dx * d,
            )
        moments[0, x], moments[1, x], moments[2, x], moments[3, x], moments[4, x] = (
            n,
            sx,
            sxx,
            sd,
            sxd,
        )
    for index, (moment, power) in enumerate(_MOMENTS):
        factor = dy**power
        for x in range(len(centres)):
            sums[index, x] += _F(factor) * moments[moment, x]


# The sums of 1, x, y, xx, xy, yy, d, xd and yd, each as a row's moment times a power of its y.
_MOMENTS = ((0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2), (3, 0), (4, 0), (3, 1))


@inline
def _solve_row(
    sums: Array, centres: Array, y: int, pinhole: tuple[float, ...], fitted: Array
) -> None:
    """Points and normals; zeros where there is no depth, or too few neighbours."""
    fx, fy, cx, cy = _F(pinhole[0]), _F(pinhole[1]), _F(pinhole[2]), _F(pinhole[3])
    v = (_F(y) - cy) / fy
    for x in range(len(centres)):
        n = sums[0, x]
        mean_x, mean_y, mean_d = sums[1, x] / n, sums[2, x] / n, sums[6, x] / n
        # The small addition keeps a one-pixel-wide line solvable.
        xx = sums[3, x] - n * mean_x * mean_x + _F(0.1)
        yy = sums[5, x] - n * mean_y * mean_y + _F(0.1)
        xy = sums[4, x] - n * mean_x * mean_y
        xd, yd = sums[7, x] - n * mean_x * mean_d, sums[8, x] - n * mean_y * mean_d
        determinant = xx * yy - xy * xy
        slope_x, slope_y = (xd * yy - yd * xy) / determinant, (yd * xx - xd * xy) / determinant
        value = centres[x] + mean_d - slope_x * mean_x - slope_y * mean_y
        u, a, b = (_F(np.int32(x)) - cx) / fx, slope_x * fx, slope_y * fy
        c = value - a * u - b * v
        z, scale = _F(1) / value, _F(-1) / np.sqrt(a * a + b * b + c * c)
        is_valid = (centres[x] > _F(0)) & (n >= _F(5))
        for k, part in enumerate((u * z, v * z, z, a * scale, b * scale, c * scale)):
            fitted[k, x] = part if is_valid else _F(0)
