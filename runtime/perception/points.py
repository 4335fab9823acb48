"""Sums over many points. NumPy's are slow down the rows of a table of three columns."""

import cv2
import numpy as np

from ..frames import Array
from ..kernels import kernel

_WAYS = np.array(
    [(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)], np.float32
)  # anticlockwise


def centre_of(points: Array) -> Array:
    """The mean of (n, 3) points, as float64."""
    return np.array(cv2.mean(points[:, None])[:3])


@kernel
def scatter(points: Array, centre: Array) -> Array:
    """(3, 3): the sum of the outer products of the offsets from the centre."""
    xx = xy = xz = yy = yz = zz = 0.0
    for i in range(len(points)):
        x, y, z = points[i, 0] - centre[0], points[i, 1] - centre[1], points[i, 2] - centre[2]
        xx, xy, xz = xx + x * x, xy + x * y, xz + x * z
        yy, yz, zz = yy + y * y, yz + y * z, zz + z * z
    return np.array(((xx, xy, xz), (xy, yy, yz), (xz, yz, zz)))


@kernel
def sides(points: Array) -> tuple[float, float, float]:
    """Of the box round one or more (n, 3) points."""
    left, top, near = right, bottom, far = points[0, 0], points[0, 1], points[0, 2]
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        left, top, near = min(left, x), min(top, y), min(near, z)
        right, bottom, far = max(right, x), max(bottom, y), max(far, z)
    return right - left, bottom - top, far - near


def hull(x: Array, y: Array) -> Array:
    """(n, 2) float32, anticlockwise."""
    return cv2.convexHull(_outer(x, y))[:, 0]


@kernel
def _outer(x: Array, y: Array) -> Array:
    """Without the points inside the octagon of the extremes, which need not be sorted then."""
    corners = np.zeros(len(_WAYS), np.int64)
    for way in range(len(_WAYS)):
        along_x, along_y, most = _WAYS[way, 0], _WAYS[way, 1], -np.inf
        for i in range(len(x)):
            reach = along_x * x[i] + along_y * y[i]
            if reach > most:
                corners[way], most = i, reach
    is_outer = np.zeros(len(x), np.bool_)
    for way in range(len(_WAYS)):
        start, end = corners[way - 1], corners[way]
        ax, ay, dx, dy = x[start], y[start], x[end] - x[start], y[end] - y[start]
        for i in range(len(x)):
            is_outer[i] |= dx * (y[i] - ay) - dy * (x[i] - ax) < 0
        is_outer[end] = True
    outer, count = np.empty((len(x), 2), np.float32), 0
    for i in range(len(x)):
        outer[count, 0], outer[count, 1] = x[i], y[i]
        count += is_outer[i]
    return outer[:count]
