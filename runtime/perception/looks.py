"""A tiny picture of an object, wherever in the frame and however large it is."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ..frames import Array
from ..kernels import kernel
from .spots import LOG_LEVELS, MAX_ERROR, MAX_GAIN

_CELLS = 12


@dataclass(frozen=True)
class Look:
    cover: Array
    levels: Array

    def change(self, other: "Look") -> float:
        """The share of the object that looks different."""
        return _change(self.cover, self.levels, other.cover, other.levels, MAX_ERROR, MAX_GAIN)


def look_of(color_rgba: Array, alpha: Array) -> Look:
    """Framed by the mask's moments, which a ragged outline hardly moves."""
    moments = cv2.moments(alpha, True)
    area, side = moments["m00"], 4 * _CELLS
    steps = [3.8 * math.sqrt(moments[key] / area + 1) / side for key in ("mu20", "mu02")]
    left = moments["m10"] / area - steps[0] * (side - 1) / 2
    top = moments["m01"] / area - steps[1] * (side - 1) / 2
    layers = cv2.warpAffine(
        cv2.copyTo(color_rgba, alpha),
        np.array([[steps[0], 0, left], [0, steps[1], top]]),
        (side, side),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
    )
    cells = cv2.resize(layers, (_CELLS,) * 2, interpolation=cv2.INTER_AREA).reshape(-1, 4)
    cover = cells[:, 3] / np.float32(255)
    colors_rgb = np.minimum(cells[:, :3] / (cover[:, None] + 1e-6), 255).astype(np.uint8)
    return Look(cover, LOG_LEVELS.take(colors_rgb))


@kernel
def _change(
    cover: Array, levels: Array, its_cover: Array, its_levels: Array, limit: float, max_gain: float
) -> float:
    shift = common = either = alike = 0.0
    for cell in range(len(cover)):
        both = min(cover[cell], its_cover[cell])
        common, either = common + both, either + max(cover[cell], its_cover[cell])
        for channel in range(3):
            shift += both * (levels[cell, channel] - its_levels[cell, channel]) / 3
    gain = min(max(shift / (common + 1e-6), -max_gain), max_gain)
    for cell in range(len(cover)):
        error = 0.0
        for channel in range(3):
            error += abs(levels[cell, channel] - its_levels[cell, channel] - gain) / 3
        alike += min(cover[cell], its_cover[cell]) * (error < limit)
    return 1 - alike / either
