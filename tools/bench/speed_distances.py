"""The distances beside SciPy's `cdist`, on one thread each, on generated vectors."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from firstsight.runtime.frames import Array
from firstsight.runtime.recognition.distances import Distance, distances, prepared

from .races import Race, in_turn

SCIPY_NAMES: dict[Distance, str] = {
    "euclidean": "euclidean",
    "manhattan": "cityblock",
    "sorensen": "braycurtis",
    "canberra": "canberra",
    "cosine": "cosine",
}
_TOLERANCE = 1e-4


def races(count: int = 1200, length: int = 1280, folds: int = 10) -> Iterator[Race]:
    """A cross-validation's work: each fold against all, on features with zeros as after a ReLU."""
    vectors = np.random.default_rng(0).normal(0.5, 1, (count, length)).clip(0).astype(np.float32)
    for name in SCIPY_NAMES:
        yield _race(name, vectors, folds)


def _race(name: Distance, vectors: Array, folds: int) -> Race:
    """Our time includes preparing both sides. SciPy is handed the float64 that it works in."""
    doubles = vectors.astype(np.float64)
    mine, theirs = {}, {}

    def ours(fold: int) -> None:
        mine[fold] = distances(name, prepared(name, vectors[fold::folds]), prepared(name, vectors))

    def peer(fold: int) -> None:
        theirs[fold] = cdist(doubles[fold::folds].copy(), doubles, SCIPY_NAMES[name])

    ours(0)  # compiles or loads the kernel, outside the timing
    ours_ms, peer_ms = in_turn(folds, ours, peer)
    error = max(float(np.abs(mine[at] - theirs[at]).max() / theirs[at].max()) for at in theirs)
    work = f"{name} distances, {len(mine[0])} by {len(vectors)} vectors of {vectors.shape[1]}"
    checks = {"largest_relative_difference": float(f"{error:.2g}")}
    return Race(work, "SciPy cdist", ours_ms, peer_ms, 2.0, error < _TOLERANCE, checks)
