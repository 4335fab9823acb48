"""Small patches of an object's colour, by which it is found again in the next frame."""

import cv2
import numpy as np

from ..frames import Array
from ..kernels import inline, kernel

SPOTS = 24
LOG_LEVELS = np.log(np.arange(256, dtype=np.float32) + 24)  # the floor keeps dark noise small
MAX_ERROR, MAX_GAIN = 0.13, 0.2  # in log levels; exposure may change between frames
_LEVELS = 27  # of a spot: three colours of three by three pixels
_GOLDEN = 0.6180339887
_OUTLINE = np.ones((7, 7), np.uint8)


def choose_spots(alpha: Array, count: int = SPOTS) -> Array:
    """(count, 2) as x and y, spread over the mask."""
    # At an outline, the colour is partly the background's.
    inner = cv2.erode(alpha, _OUTLINE, borderValue=(0,))
    pixels_xy = cv2.findNonZero(inner if cv2.countNonZero(inner) >= SPOTS else alpha)
    spread = (np.arange(count) + 0.5) * _GOLDEN % 1
    return np.asarray(pixels_xy.reshape(-1, 2)[(spread * len(pixels_xy)).astype(int)], np.float32)


def flow(before: Array, grey: Array, starts_xy: Array, guesses_xy: Array) -> Array:
    """Where pixels of the grey picture before have gone."""
    ends_xy, _, _ = cv2.calcOpticalFlowPyrLK(
        before,
        grey,
        starts_xy,
        guesses_xy,
        winSize=(9, 9),
        maxLevel=3,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.05),
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    return np.asarray(ends_xy)


@kernel
def levels_at(color: Array, pixels_xy: Array) -> Array:
    """A row of log levels for each spot."""
    levels = np.empty((len(pixels_xy), _LEVELS), np.float32)
    for spot in range(len(pixels_xy)):
        for at in range(9):
            x = _within(pixels_xy[spot, 0] + 2 * (at // 3 - 1), color.shape[1])
            y = _within(pixels_xy[spot, 1] + 2 * (at % 3 - 1), color.shape[0])
            for channel in range(3):
                levels[spot, 3 * at + channel] = LOG_LEVELS[color[y, x, channel]]
    return levels


@kernel
def reappearing(color: Array, owners: Array, count: int, places: Array, levels: Array) -> Array:
    """For each of `count` segments, the share of one track's spots that show in it.

    `places` holds two guesses of where each spot is; `owners` is -1 outside the segments.
    """
    shares, landed = np.zeros(count), np.full(SPOTS, -1)
    for guess in range(2):
        shifts, means = levels_at(color, places[guess]), np.zeros(SPOTS)
        for spot in range(SPOTS):
            for at in range(_LEVELS):
                shifts[spot, at] -= levels[spot, at]
                means[spot] += shifts[spot, at] / _LEVELS
        gain = min(max(_median(means), -MAX_GAIN), MAX_GAIN)
        for spot in range(SPOTS):
            error = 0.0
            for at in range(_LEVELS):
                error += abs(shifts[spot, at] - gain) / _LEVELS
            x = _within(places[guess, spot, 0], owners.shape[1])
            owner = owners[_within(places[guess, spot, 1], owners.shape[0]), x]
            if error < MAX_ERROR and owner >= 0 and owner != landed[spot]:
                shares[owner] += 1
                landed[spot] = owner
    for index in range(count):
        shares[index] /= SPOTS
    return shares


@inline
def _within(place: float, size: int) -> int:
    """The nearest pixel. One that is no number becomes the first."""
    return int(np.rint(min(place, size - 1))) if place > 0 else 0


@inline
def _median(values: Array) -> float:
    """Of a few, sorted in place. numba's own takes seconds to compile."""
    for end in range(1, len(values)):
        for i in range(end, 0, -1):
            values[i - 1], values[i] = min(values[i - 1], values[i]), max(values[i - 1], values[i])
    return float(values[(len(values) - 1) // 2] + values[len(values) // 2]) / 2
