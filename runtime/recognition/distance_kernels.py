"""The sums behind the distances: each takes queries p and stored vectors q, and fills `out`.

They are separate kernels, so that only those in use are compiled. The sums stay in float32,
which vectorises twice as wide.
"""

import numpy as np

from ..frames import Array
from ..kernels import inline, kernel

_ZERO = np.float32(0)
_TINY = np.float32(1e-30)  # makes 0/0 into 0


@kernel
def squared_differences(p: Array, q: Array, out: Array) -> None:
    for i in range(len(p)):
        for j in range(len(q)):
            total = _ZERO
            for k in range(p.shape[1]):
                total += _square(p[i, k] - q[j, k])
            out[i, j] = total


@kernel
def absolute_differences(p: Array, q: Array, out: Array) -> None:
    for i in range(len(p)):
        for j in range(len(q)):
            total = _ZERO
            for k in range(p.shape[1]):
                total += abs(p[i, k] - q[j, k])
            out[i, j] = total


@kernel
def products(p: Array, q: Array, out: Array) -> None:
    for i in range(len(p)):
        for j in range(len(q)):
            total = _ZERO
            for k in range(p.shape[1]):
                total += p[i, k] * q[j, k]
            out[i, j] = total


@kernel
def positive_products(p: Array, q: Array, out: Array) -> None:
    for i in range(len(p)):
        for j in range(len(q)):
            total = _ZERO
            for k in range(p.shape[1]):
                total += _positive(p[i, k] * q[j, k])
            out[i, j] = total


@kernel
def sorensen(p: Array, q: Array, out: Array) -> None:
    for i in range(len(p)):
        for j in range(len(q)):
            total = size = _ZERO
            for k in range(p.shape[1]):
                total += abs(p[i, k] - q[j, k])
                size += abs(p[i, k]) + abs(q[j, k])
            out[i, j] = total / max(size, _TINY)


@kernel
def dice(p: Array, q: Array, out: Array) -> None:
    for i in range(len(p)):
        for j in range(len(q)):
            total = size = _ZERO
            for k in range(p.shape[1]):
                total += _square(p[i, k] - q[j, k])
                size += _square(p[i, k]) + _square(q[j, k])
            out[i, j] = total / max(size, _TINY)


@kernel
def canberra(p: Array, q: Array, out: Array) -> None:
    for i in range(len(p)):
        for j in range(len(q)):
            total = _ZERO
            for k in range(p.shape[1]):
                total += abs(_relative(p[i, k], q[j, k]))
            out[i, j] = total


@kernel
def chi_squared(p: Array, q: Array, out: Array) -> None:
    for i in range(len(p)):
        for j in range(len(q)):
            total = _ZERO
            for k in range(p.shape[1]):
                total += (p[i, k] - q[j, k]) * _relative(p[i, k], q[j, k])
            out[i, j] = total


@kernel
def divergence(p: Array, q: Array, out: Array) -> None:
    for i in range(len(p)):
        for j in range(len(q)):
            total = _ZERO
            for k in range(p.shape[1]):
                total += _square(_relative(p[i, k], q[j, k]))
            out[i, j] = 2 * total


@kernel
def pearson(p: Array, q: Array, out: Array) -> None:
    """A vector is two rows: its values, and their reciprocal magnitudes."""
    for i in range(len(p)):
        for j in range(len(q)):
            total = _ZERO
            for k in range(p.shape[2]):
                total += _square(p[i, 0, k] - q[j, 0, k]) * q[j, 1, k]
            out[i, j] = total


@kernel
def kl(p: Array, q: Array, out: Array) -> None:
    """A vector is two rows: its values, and their logarithms over the floor, with their signs."""
    for i in range(len(p)):
        for j in range(len(q)):
            total = _ZERO
            for k in range(p.shape[2]):
                value, other_log = p[i, 0, k], q[j, 1, k]
                total += value * (p[i, 1, k] - (other_log if value * other_log > _ZERO else _ZERO))
            out[i, j] = max(total, _ZERO)


@inline
def _square(value: np.float32) -> np.float32:
    return value * value


@inline
def _positive(value: np.float32) -> np.float32:
    return value if value > _ZERO else _ZERO


@inline
def _relative(p: np.float32, q: np.float32) -> np.float32:
    size = abs(p) + abs(q)
    return (p - q) / (size if size > _TINY else _TINY)
