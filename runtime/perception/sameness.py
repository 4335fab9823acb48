"""Whether a frame shows what an earlier one did, but for the sensor's noise."""

import cv2
import numpy as np

from ..frames import Array, Frame
from .foreground import MAX_RANGE_M
from .surface import working_factor

_MAX_LEVELS = 12  # of 255, in the mean of any patch
_GAINS = 0.8, 1.25  # of the exposure
_FLICKERING_SHARE = 0.001  # of the samples, in holes that come and go
_PATCH = np.ones((3, 3), np.uint8)  # samples; a little less than the smallest object


class Glimpse:
    """A frame's samples, half as dense as the pixels that are segmented."""

    def __init__(self, frame: Frame) -> None:
        self._intrinsics, step = frame.intrinsics, 2 * working_factor(frame.intrinsics)
        self._depth_m = frame.depth_m[::step, ::step].copy()
        size = self._depth_m.shape[::-1]
        samples_rgb = cv2.resize(frame.color_rgb, size, interpolation=cv2.INTER_NEAREST)
        self._color_rgb = cv2.blur(samples_rgb, _PATCH.shape)

    def matches(self, other: "Glimpse") -> bool:
        return (
            self._intrinsics == other._intrinsics
            and _have_same_colors(self._color_rgb, other._color_rgb)
            and _have_same_depths(self._depth_m, other._depth_m)
        )


def _have_same_colors(one_rgb: Array, other_rgb: Array) -> bool:
    gain = (sum(cv2.mean(one_rgb)) + 1) / (sum(cv2.mean(other_rgb)) + 1)
    evened_rgb = cv2.convertScaleAbs(other_rgb, alpha=min(max(gain, _GAINS[0]), _GAINS[1]))
    return cv2.norm(one_rgb, evened_rgb, cv2.NORM_INF) <= _MAX_LEVELS


def _have_same_depths(one_m: Array, other_m: Array) -> bool:
    nearer_m = np.minimum(one_m, other_m)
    has_moved = np.abs(one_m - other_m) > 0.002 + 0.025 * nearer_m**2  # stereo noise
    if _patches(has_moved & (nearer_m > 0) & (nearer_m < MAX_RANGE_M)):
        return False
    return bool(_patches(has_moved & (nearer_m == 0)) <= _FLICKERING_SHARE * one_m.size)


def _patches(mask: Array) -> int:
    """Depth flickers along every edge, so only whole patches count."""
    return cv2.countNonZero(cv2.erode(mask.view(np.uint8), _PATCH, borderValue=(0,)))
