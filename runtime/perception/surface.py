"""A depth image as smoothed points and normals, with the sensor's noise measured from it."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ..frames import Array, Intrinsics
from ..kernels import inline, kernel, parallel_kernel, prange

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
    def view_box(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom of what has depth: stereo is blind along one border."""
        seen = self.depth_m > 0
        columns, rows = (
            np.flatnonzero(counts >= 0.25 * counts.max()) for counts in (seen.sum(0), seen.sum(1))
        )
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
    nearest_m, total_m, count = np.empty((3, width), np.float32)
    for y in range(height):
        nearest_m[:], total_m[:], count[:] = np.inf, 0, 0
        for row in depth_m[y * factor : (y + 1) * factor]:
            for offset in range(factor):
                for x in range(width):
                    z = row[x * factor + offset]
                    nearest_m[x] = min(nearest_m[x], z if z > 0 else _F(np.inf))
        for row in depth_m[y * factor : (y + 1) * factor]:
            for offset in range(factor):
                for x in range(width):
                    z = row[x * factor + offset]
                    same = _F((z > 0) & (z < nearest_m[x] * _F(1.02)))
                    total_m[x] += same * z
                    count[x] += same
        for x in range(width):
            if 2 * count[x] >= factor * factor:
                nearness[y + _RADIUS, x + _RADIUS] = count[x] / total_m[x]
    return nearness


@parallel_kernel
def _fit_patches(
    nearness: Array, pinhole: tuple[float, ...], noise_at_1_m: float
) -> tuple[Array, Array]:
    """Fit a plane to each pixel's neighbours on the same side of any depth edge."""
    height, width = nearness.shape[0] - 2 * _RADIUS, nearness.shape[1] - 2 * _RADIUS
    points_m = np.zeros((height, width, 3), np.float32)
    normals = np.zeros((height, width, 3), np.float32)
    fx, fy, cx, cy = _F(pinhole[0]), _F(pinhole[1]), _F(pinhole[2]), _F(pinhole[3])
    for y in prange(height):
        sums = _patch_sums(nearness, y, _F(3) / fx, _F(3 * noise_at_1_m))
        for x in range(width):
            centre = nearness[y + _RADIUS, x + _RADIUS]
            if centre == 0 or sums[0, x] < 5:
                continue
            value, slope_x, slope_y = _solve_patch(sums, x)
            value += centre
            u, v = (_F(x) - cx) / fx, (_F(y) - cy) / fy
            z = _F(1) / value
            points_m[y, x, 0], points_m[y, x, 1], points_m[y, x, 2] = u * z, v * z, z
            a, b = slope_x * fx, slope_y * fy
            c = value - a * u - b * v
            scale = _F(-1) / np.sqrt(a * a + b * b + c * c)
            normals[y, x, 0], normals[y, x, 1], normals[y, x, 2] = a * scale, b * scale, c * scale
    return points_m, normals


@inline
def _patch_sums(nearness: Array, y: int, steepest: np.float32, slack: np.float32) -> Array:
    """The moments of one row's patches, a row at a time so that the loop vectorises."""
    width = nearness.shape[1] - 2 * _RADIUS
    sums = np.empty((9, width), np.float32)
    centres = nearness[y + _RADIUS, _RADIUS:]
    for x in range(width):
        n = sx = sy = sxx = sxy = syy = sd = sxd = syd = _F(0)
        for j in range(2 * _RADIUS + 1):
            for i in range(2 * _RADIUS + 1):
                dx, dy = _F(i - _RADIUS), _F(j - _RADIUS)
                other = nearness[np.uint64(y + j), np.uint64(x + i)]
                d = other - centres[x]
                reach = centres[x] * steepest * max(abs(dx), abs(dy)) + slack
                w = _F(1) if (other > 0) & (abs(d) < reach) else _F(0)
                n, sx, sy = n + w, sx + w * dx, sy + w * dy
                sxx, sxy, syy = sxx + w * dx * dx, sxy + w * dx * dy, syy + w * dy * dy
                sd, sxd, syd = sd + w * d, sxd + w * dx * d, syd + w * dy * d
        sums[0, x], sums[1, x], sums[2, x], sums[3, x], sums[4, x] = n, sx, sy, sxx, sxy
        sums[5, x], sums[6, x], sums[7, x], sums[8, x] = syy, sd, sxd, syd
    return sums


@inline
def _solve_patch(sums: Array, x: int) -> tuple[float, float, float]:
    n = sums[0, x]
    mean_x, mean_y, mean_d = sums[1, x] / n, sums[2, x] / n, sums[6, x] / n
    # The small addition keeps a one-pixel-wide line solvable.
    xx = sums[3, x] - n * mean_x * mean_x + _F(0.1)
    yy = sums[5, x] - n * mean_y * mean_y + _F(0.1)
    xy = sums[4, x] - n * mean_x * mean_y
    xd, yd = sums[7, x] - n * mean_x * mean_d, sums[8, x] - n * mean_y * mean_d
    determinant = xx * yy - xy * xy
    slope_x, slope_y = (xd * yy - yd * xy) / determinant, (yd * xx - xd * xy) / determinant
    return mean_d - slope_x * mean_x - slope_y * mean_y, slope_x, slope_y
