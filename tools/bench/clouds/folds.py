"""The ways to split labelled clouds into those that are stored and those that are asked."""

from typing import Literal

import numpy as np
from sklearn.cluster import AgglomerativeClustering

from firstsight.runtime.frames import Array

Kind = Literal["shuffled", "runs", "clusters"]
Split = tuple[Array, Array]  # the rows that are stored, and those that are asked


def k_folds(kind: Kind, labels: Array, count: int, looks: Array, seed: int) -> list[Split]:
    """Each class is dealt out at random, in runs of neighbouring files, or in clusters of `looks`.

    A class with fewer clouds than folds has one in each of some folds.
    """
    rng, folds = np.random.default_rng(seed), np.empty(len(labels), int)
    for label in range(labels.max() + 1):
        rows = np.flatnonzero(labels == label)
        groups = np.arange(len(rows)) * min(count, len(rows)) // len(rows)
        if kind == "shuffled":
            groups = rng.permutation(groups)
        elif kind == "clusters" and len(rows) > count:
            groups = AgglomerativeClustering(count).fit_predict(looks[rows])
        folds[rows] = rng.permutation(count)[groups]
    return [(np.flatnonzero(folds != f), np.flatnonzero(folds == f)) for f in np.unique(folds)]


def few_shots(labels: Array, shots: int, draws: int, seed: int) -> list[Split]:
    """So many clouds of each class are stored, and all the others asked."""
    rng, splits = np.random.default_rng(seed), []
    for _ in range(draws):
        own = (np.flatnonzero(labels == label) for label in range(labels.max() + 1))
        stored = np.sort(np.concatenate([rng.permutation(rows)[:shots] for rows in own]))
        splits.append((stored, np.setdiff1d(np.arange(len(labels)), stored)))
    return splits


def with_strangers(labels: Array, splits: list[Split], seed: int) -> list[Split]:
    """Half of the classes are left out of each split's memory."""
    rng, classes = np.random.default_rng(seed), labels.max() + 1
    return [
        (stored[np.isin(labels[stored], rng.permutation(classes)[: classes // 2])], asked)
        for stored, asked in splits
    ]
