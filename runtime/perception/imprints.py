"""A segment's coloured points, looked for where the camera's motion puts them in another frame."""

import numpy as np

from ..frames import Array
from ..geometry import back_project, transform
from ..kernels import inline, kernel
from .picture import Picture
from .segmentation import Segment
from .spots import LOG_LEVELS, MAX_ERROR, MAX_GAIN, choose_spots

_POINTS = 128
_SLACK = 2  # pixels: colour and depth are not taken at quite the same moment
_COLORS = LOG_LEVELS, MAX_ERROR, MAX_GAIN  # as arguments: numba's cache misses other files


class Imprint:
    def __init__(self, found: Segment, picture: Picture) -> None:
        window, mask = picture.shrunk(found)
        pixels_xy = choose_spots(mask.astype(np.uint8), _POINTS).astype(int)
        columns, rows = pixels_xy[:, 0] + window[1].start, pixels_xy[:, 1] + window[0].start
        depths_m = picture.depth_m[rows, columns]
        depths_m = np.where(depths_m > 0, depths_m, found.position_m[2])
        self._points_m = back_project(rows, columns, depths_m, picture.intrinsics)
        self._levels = LOG_LEVELS[picture.soft_rgba[rows, columns, :3]]

    def shares(self, picture: Picture, picture_from_own: Array) -> Array:
        """For each of the picture's segments, the share of the points that show in it."""
        _, columns, rows = self._in_view(picture, picture_from_own)[1]
        counts = np.bincount(picture.owners[rows, columns] + 1, minlength=picture.count + 1)
        return np.asarray(counts[1:] / _POINTS)

    def change(self, picture: Picture, picture_from_own: Array) -> float:
        """The share of the points that are gone or recoloured there; 1 if most are out of sight."""
        depths_m, (shown, columns, rows) = self._in_view(picture, picture_from_own)
        if len(shown) < _POINTS / 2:
            return 1.0
        points = columns, rows, depths_m[shown], self._levels[shown]
        return _count_changed(*points, picture.soft_rgba, picture.depth_m, *_COLORS) / _POINTS

    def _in_view(self, picture: Picture, picture_from_own: Array) -> tuple[Array, Array]:
        points_m = transform(picture_from_own, self._points_m)
        return points_m[:, 2], _unhidden(points_m, picture.intrinsics.pinhole, picture.depth_m)


@kernel
def _unhidden(points_m: Array, pinhole: tuple[float, float, float, float], depth_m: Array) -> Array:
    """The indices, columns and rows of the points that are in the frame, and behind nothing."""
    fx, fy, cx, cy = pinhole
    found, count = np.empty((3, len(points_m)), np.int64), 0
    for index in range(len(points_m)):
        z_m = points_m[index, 2]
        x, y = points_m[index, 0] / z_m * fx + cx + 0.5, points_m[index, 1] / z_m * fy + cy + 0.5
        is_inside = z_m > 0 and 0 <= x < depth_m.shape[1] and 0 <= y < depth_m.shape[0]
        if is_inside and not 0 < depth_m[int(y), int(x)] < z_m - _noise_m(z_m):
            found[0, count], found[1, count], found[2, count] = index, int(x), int(y)
            count += 1
    return found[:, :count].copy()


@kernel
def _count_changed(
    columns: Array,
    rows: Array,
    depths_m: Array,
    levels: Array,
    color: Array,
    depth_m: Array,
    log_levels: Array,
    max_error: float,
    max_gain: float,
) -> int:
    """After the shift and the gain that suit all points best, each may be one more pixel off."""
    count, least, best = len(levels), np.inf, (0, 0, 0.0)
    for right in range(-_SLACK, _SLACK + 1):
        for down in range(-_SLACK, _SLACK + 1):
            gain = error = 0.0
            for i in range(count):
                x, y = _clamped(columns[i] + right, rows[i] + down, depth_m)
                for channel in range(3):
                    gain += (log_levels[color[y, x, channel]] - levels[i, channel]) / (3 * count)
            gain = min(max(gain, -max_gain), max_gain)
            for i in range(count):
                x, y = _clamped(columns[i] + right, rows[i] + down, depth_m)
                error += _error(color[y, x], log_levels, levels[i], gain)
            if error < least:
                least, best = error, (right, down, gain)
    right, down, gain = best
    for i in range(len(levels)):
        for at in range(9):
            x, y = _clamped(columns[i] + right + at % 3 - 1, rows[i] + down + at // 3 - 1, depth_m)
            is_there = depth_m[y, x] < depths_m[i] + _noise_m(depths_m[i])
            if is_there and _error(color[y, x], log_levels, levels[i], gain) < max_error:
                count -= 1
                break
    return count


@inline
def _error(color_rgb: Array, log_levels: Array, levels: Array, gain: float) -> float:
    error = 0.0
    for channel in range(3):
        error += abs(log_levels[color_rgb[channel]] - levels[channel] - gain) / 3
    return error


@inline
def _clamped(x: int, y: int, image: Array) -> tuple[int, int]:
    return min(max(x, 0), image.shape[1] - 1), min(max(y, 0), image.shape[0] - 1)


@inline
def _noise_m(depth_m: float) -> float:
    """Of stereo depth, and of the camera's motion."""
    return 0.01 + 0.025 * depth_m**2
