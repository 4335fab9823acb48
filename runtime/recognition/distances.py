"""Sixteen distances between vectors (Cha, 2007). docs/distances.md gives their definitions."""

from collections.abc import Callable

import numpy as np

from ..errors import FirstsightError
from ..frames import Array
from . import distance_kernels as sums
from .distance_names import DISTANCES, Distance

__all__ = ["DISTANCES", "Distance", "distances", "prepared"]

# What a zero counts as under a logarithm or as a divisor, as a share of the mean magnitude.
FLOOR = 1e-3
_LARGEST, _SMALLEST = 1e9, 1e-12  # between them, no sum overflows float32
_TILE_BYTES = 128 * 1024  # of vectors on each side: both stay in a Jetson core's 256 KiB cache

_Kernel = Callable[[Array, Array, Array], None]


def prepared(name: Distance, vectors: Array) -> Array:
    """The work that (n, d) vectors need once. Row i depends on vector i alone."""
    _check_name(name)
    vectors = np.ascontiguousarray(vectors, np.float32)
    if vectors.ndim != 2 or not vectors.shape[1]:
        raise ValueError(f"vectors must be (n, d), not {vectors.shape}")
    if not (vectors.min(initial=0) >= -_LARGEST and vectors.max(initial=0) <= _LARGEST):
        raise FirstsightError(
            f"a feature is NaN or beyond {_LARGEST:g}", "check the encoder with: firstsight doctor"
        )
    prepare = _DEFINITIONS[name][0]
    return prepare(vectors) if prepare else vectors


def distances(name: Distance, queries: Array, stored: Array) -> Array:
    """(q, m) float32, finite and not negative. Both sides come from `prepared`, for this name.

    It runs on the calling thread, without the GIL.
    """
    _check_name(name)
    prepare, measure = _DEFINITIONS[name]
    dimensions = 3 if prepare in (_with_reciprocals, _with_logarithms) else 2
    if queries.shape[1:] != stored.shape[1:] or queries.ndim != dimensions:
        raise ValueError(f"{queries.shape} and {stored.shape} are not both prepared for {name}")
    return measure(*(np.ascontiguousarray(side, np.float32) for side in (queries, stored)))


def _check_name(name: str) -> None:
    if name not in DISTANCES:
        raise FirstsightError(f"{name!r} is not a distance", f"use one of {', '.join(DISTANCES)}")


def _tiled(kernel: _Kernel, p: Array, q: Array) -> Array:
    table = np.empty((len(p), len(q)), np.float32)
    step = max(8, _TILE_BYTES // max(1, q[:1].nbytes))
    if len(p) == 1 or len(q) <= step:  # tiles would read nothing less often
        kernel(p, q, table)
        return table
    for row in range(0, len(p), step):
        for column in range(0, len(q), step):
            place = table[row : row + step, column : column + step]
            tile = np.empty(place.shape, np.float32)
            kernel(p[row : row + step], q[column : column + step], tile)
            place[:] = tile
    return table


def _unit_length(vectors: Array) -> Array:
    lengths = np.sqrt(np.einsum("nd,nd->n", vectors, vectors))[:, None]
    return np.asarray(vectors / np.maximum(lengths, np.float32(_SMALLEST)))


def _unit_sum(vectors: Array) -> Array:
    """Of magnitudes. A vector of zeros becomes the uniform one."""
    totals = np.abs(vectors).sum(axis=1, keepdims=True)
    uniform = np.full_like(vectors, 1 / vectors.shape[1])
    return np.asarray(np.divide(vectors, totals, out=uniform, where=totals > 0))


def _roots(vectors: Array) -> Array:
    shares = _unit_sum(vectors)
    return np.asarray(np.copysign(np.sqrt(np.abs(shares)), shares))


def _with_reciprocals(vectors: Array) -> Array:
    sizes = np.abs(vectors)
    floors = np.maximum(FLOOR * sizes.mean(axis=1, keepdims=True), np.float32(_SMALLEST))
    return np.stack([vectors, 1 / np.maximum(sizes, floors)], axis=1)


def _with_logarithms(vectors: Array) -> Array:
    shares = _unit_sum(vectors)
    logs = np.log(np.maximum(np.abs(shares) * (vectors.shape[1] / FLOOR), 1))
    return np.stack([shares, np.copysign(logs, shares)], axis=1)


def _bhattacharyya(p: Array, q: Array) -> Array:
    overlaps = _tiled(sums.positive_products, p, q)
    return np.asarray(np.abs(np.log(overlaps.clip(_SMALLEST, 1))))


# Each name's preparation, if it has one, and its measure. With Σp = Σq = 1, 1 - Σ min(p, q) is
# half the Manhattan distance; and as max(p, q) = (p + q + |p - q|) / 2, Motyka follows Sørensen.
_DEFINITIONS: dict[
    Distance, tuple[Callable[[Array], Array] | None, Callable[[Array, Array], Array]]
] = {
    "euclidean": (None, lambda p, q: np.sqrt(_tiled(sums.squared_differences, p, q))),
    "manhattan": (None, lambda p, q: _tiled(sums.absolute_differences, p, q)),
    "gower": (None, lambda p, q: _tiled(sums.absolute_differences, p, q) / p.shape[1]),
    "sorensen": (None, lambda p, q: _tiled(sums.sorensen, p, q)),
    "canberra": (None, lambda p, q: _tiled(sums.canberra, p, q)),
    "intersection": (_unit_sum, lambda p, q: _tiled(sums.absolute_differences, p, q) / 2),
    "motyka": (None, lambda p, q: (1 + _tiled(sums.sorensen, p, q)) / 2),
    "cosine": (_unit_length, lambda p, q: np.maximum(1 - _tiled(sums.products, p, q), 0)),
    "dice": (None, lambda p, q: _tiled(sums.dice, p, q)),
    "bhattacharyya": (_roots, _bhattacharyya),
    "pearson": (_with_reciprocals, lambda p, q: _tiled(sums.pearson, p, q)),
    "neyman": (_with_reciprocals, lambda p, q: _tiled(sums.pearson, q, p).T.copy()),
    "chi-squared": (None, lambda p, q: _tiled(sums.chi_squared, p, q)),
    "divergence": (None, lambda p, q: _tiled(sums.divergence, p, q)),
    "kl": (_with_logarithms, lambda p, q: _tiled(sums.kl, p, q)),
    "symmetric-kl": (
        _with_logarithms,
        lambda p, q: _tiled(sums.kl, p, q) + _tiled(sums.kl, q, p).T,
    ),
}
