"""What NumPy does for the CPU's tracking, small enough to stay in a thread's registers.

A pose is the twelve numbers of its first three rows.
"""

from typing import Any

import numpy as np

from ...frames import Array
from .compiling import device_function

Numbers = tuple[Any, ...]
_F = np.float32


@device_function
def four(floats: Array, at: int) -> Numbers:
    return floats[at], floats[at + 1], floats[at + 2], floats[at + 3]


@device_function
def pose_at(floats: Array, at: int) -> Numbers:
    return four(floats, at) + four(floats, at + 4) + four(floats, at + 8)


@device_function
def row_times(row: Numbers, m: Numbers) -> Numbers:
    a, b, c, d = row
    return (
        a * m[0] + b * m[4] + c * m[8],
        a * m[1] + b * m[5] + c * m[9],
        a * m[2] + b * m[6] + c * m[10],
        a * m[3] + b * m[7] + c * m[11] + d,
    )


@device_function
def times(a: Numbers, b: Numbers) -> Numbers:
    return row_times(a[:4], b) + row_times(a[4:8], b) + row_times(a[8:], b)


@device_function
def inverted(m: Numbers) -> Numbers:
    x, y, z, _ = row_times((-m[3], -m[7], -m[11], _F(0)), m)
    return m[0], m[4], m[8], x, m[1], m[5], m[9], y, m[2], m[6], m[10], z


@device_function
def motion(step: Array) -> Numbers:
    """From a rotation vector and a shift. The quaternion's series spares 64-bit sines."""
    square = step[0] * step[0] + step[1] * step[1] + step[2] * step[2]
    scale = _F(1 / 2) + square * (_F(1 / 24) + square * _F(1 / 240))
    x, y, z, one = step[0] * scale, step[1] * scale, step[2] * scale, _F(1)
    s = _F(2) / (one + x * x + y * y + z * z)
    first = one - s * (y * y + z * z), s * (x * y - z), s * (x * z + y), step[3]
    second = s * (x * y + z), one - s * (x * x + z * z), s * (y * z - x), step[4]
    third = s * (x * z - y), s * (y * z + x), one - s * (x * x + y * y), step[5]
    return first + second + third


@device_function
def solve(system: Array, step: Array) -> None:
    """Gauss-Jordan on six rows of seven. They are positive definite, so need no pivoting."""
    for pivot in range(6):
        scale = _F(1) / system[pivot, pivot]
        for column in range(7):
            system[pivot, column] *= scale
        for row in range(6):
            share = system[row, pivot] if row != pivot else _F(0)
            for column in range(7):
                system[row, column] -= share * system[pivot, column]
    for row in range(6):
        step[row] = system[row, 6]
