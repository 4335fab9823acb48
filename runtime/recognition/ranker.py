"""L2AIC's ranker: the n objects whose mean is nearest, and the k nearest views of each.

Ranking is bound by how fast vectors come from memory, so they are held as int8. The query is
int16, which costs no time and loses nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..frames import Array
from ..kernels import inline, kernel

# A unit query's dot products then fit in int32 for up to 266,000 features.
_QUERY_SCALE = 32767


@dataclass(frozen=True)
class Ranked:
    index: int  # of the object
    rows: Array  # of its nearest views, best first; fewer than k if it has fewer
    cosines: Array
    mean_cosine: float  # to the unit mean of all its views


@dataclass(frozen=True)
class Codes:
    """Unit vectors. A row of zeros stands for none, and is never ranked."""

    values: Array  # (rows, length) int8
    scales: Array  # (rows,) float32

    @classmethod
    def of(cls, vectors: Array) -> "Codes":
        codes = cls(np.empty(vectors.shape, np.int8), np.empty(len(vectors), np.float32))
        _quantize(np.ascontiguousarray(vectors, np.float32), codes.values, codes.scales)
        return codes

    def __getitem__(self, rows: Array | slice) -> "Codes":
        return Codes(self.values[rows], self.scales[rows])

    def vectors(self) -> Array:
        return np.asarray(self.values * self.scales[:, None])


def rank(
    means: Codes, views_of: Callable[[int], Codes], offsets: Array, features: Array, n: int, k: int
) -> list[Ranked]:
    """In the order of the objects' means. Ties go to the lower index.

    Object i's views are numbered from offsets[i].
    """
    query, ranked = _query(features, means), []
    indices, mean_cosines = _nearest(means.values, means.scales, query, n, 0)
    for index, mean_cosine in zip(indices.tolist(), mean_cosines.tolist(), strict=True):
        views = views_of(index)
        rows, cosines = _nearest(views.values, views.scales, query, k, offsets.item(index))
        if len(rows):
            ranked.append(Ranked(index, rows, cosines, mean_cosine))
    return ranked


def _query(features: Array, codes: Codes) -> Array:
    if len(codes.values) and features.shape != codes.values.shape[1:]:  # kernels check no bounds
        raise ValueError(f"a query of shape {features.shape} for vectors of {codes.values.shape}")
    return _rounded(np.ascontiguousarray(features, np.float32))


@kernel
def _rounded(features: Array) -> Array:
    query = np.empty(len(features), np.int16)
    for column in range(len(features)):
        query[column] = min(max(np.rint(features[column] * _QUERY_SCALE), -32767), 32767)
    return query


@kernel
def _quantize(vectors: Array, values: Array, scales: Array) -> None:
    """Each row uses the whole range, and its scale makes it a unit vector again."""
    bits = vectors.view(np.int32)  # the order of magnitudes, in a form whose maximum vectorises
    for row in range(len(vectors)):
        largest = np.int32(0)
        for column in range(vectors.shape[1]):
            largest = max(largest, np.int32(bits[row, column] & 0x7FFFFFFF))
        gain = np.float32(127 / np.int32(largest).view(np.float32) if largest else 0)
        squares = np.int32(0)
        for column in range(vectors.shape[1]):
            value = np.int32(np.rint(vectors[row, column] * gain))
            values[row, column] = value
            squares = np.int32(squares + value * value)
        scales[row] = 1 / np.sqrt(squares) if squares else 0


@kernel
def _cosines(values: Array, scales: Array, query: Array) -> Array:
    cosines = np.empty(len(values), np.float32)
    for row in range(len(values)):
        cosines[row] = _dot(values, row, query) * scales[row] / _QUERY_SCALE
    return cosines


@kernel
def _nearest(
    values: Array, scales: Array, query: Array, count: int, first: int
) -> tuple[Array, Array]:
    """By insertion into a short sorted list. Rows are numbered from `first`."""
    count, found = max(min(count, len(values)), 0), 0
    rows, best = np.empty(count, np.int64), np.empty(count, np.float32)
    for row, cosine in enumerate(_cosines(values, scales, query)):
        if scales[row] == 0:
            continue
        place, found = found, min(found + 1, count)
        while place > 0 and cosine > best[place - 1]:
            if place < count:
                rows[place], best[place] = rows[place - 1], best[place - 1]
            place -= 1
        if place < count:
            rows[place], best[place] = first + row, cosine
    return rows[:found], best[:found]


@inline
def _dot(values: Array, row: int, query: Array) -> np.int32:
    total = np.int32(0)
    for column in range(len(query)):
        total = np.int32(total + np.int32(values[row, column]) * np.int32(query[column]))
    return total
