"""L2AIC's ranker: the n objects whose mean is nearest, and the k nearest views of each."""

from dataclasses import dataclass

import numpy as np

from ..frames import Array
from ..kernels import inline, kernel


@dataclass(frozen=True)
class Ranked:
    index: int  # of the object
    rows: Array  # of its nearest views, best first; fewer than k if it has fewer
    cosines: Array


class Ranker:
    """Object i owns the unit-length rows of `features` from offsets[i] up to offsets[i + 1]."""

    def __init__(self, features: Array, offsets: Array) -> None:
        self._features = features
        self._offsets = offsets
        self._means = _unit_means(features, offsets)

    def rank(self, query: Array, n: int, k: int) -> list[Ranked]:
        """In the order of the objects' means. Ties go to the lower index."""
        ranked = []
        for index in _nearest(self._means, query, n)[0].tolist():
            start, end = self._offsets[index : index + 2]
            rows, cosines = _nearest(self._features[start:end], query, k)
            ranked.append(Ranked(index, start + rows, cosines))
        return ranked


@kernel
def _unit_means(features: Array, offsets: Array) -> Array:
    means = np.zeros((len(offsets) - 1, features.shape[1]), np.float32)
    for index, mean in enumerate(means):
        for row in range(offsets[index], offsets[index + 1]):
            for column in range(len(mean)):
                mean[column] += features[row, column]
        length = np.sqrt(_dot(means, index, mean)) + 1e-12
        for column in range(len(mean)):
            mean[column] /= length
    return means


@kernel
def _nearest(vectors: Array, query: Array, count: int) -> tuple[Array, Array]:
    """One pass, with insertion into a short sorted list."""
    count = min(count, len(vectors))
    rows, cosines = np.zeros(count, np.int64), np.full(count, -np.inf, np.float32)
    for row in range(len(vectors) if count else 0):
        cosine, place = _dot(vectors, row, query), count
        while place > 0 and cosine > cosines[place - 1]:
            place -= 1
            if place + 1 < count:
                rows[place + 1], cosines[place + 1] = rows[place], cosines[place]
            rows[place], cosines[place] = row, cosine
    return rows, cosines


@inline
def _dot(vectors: Array, row: int, query: Array) -> np.float32:
    total = np.float32(0)
    for column in range(len(query)):
        total += vectors[row, column] * query[column]
    return total
