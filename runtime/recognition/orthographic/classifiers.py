"""Which class a cloud's features belong to, and whether to any."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...frames import Array
from ..distances import Distance, distances, prepared
from ..voting import vote
from .recipes import Recipe

THRESHOLD = 0.5
_SLOPE = 5.0
_SAMPLE, _SAMPLE_A_CLASS = 384, 8
_NEIGHBOURS, _RIDGE = 96, 0.01
_USUAL_WEIGHTS = np.array([10.0, 10.0, 5.0])  # of shape, colours and the picture


class _Comparison(NamedTuple):
    winner: int
    to_clouds: Array  # the distance to every stored one
    own: float | None  # how far a stored cloud usually is from the nearest of its class
    leeway: float = 1.0  # above 1 where the winner is clear


class Classifier(ABC):
    """Of stored `features` (m, length), whose `labels` (m,) ascend from 0 without a gap.

    A cloud is accepted if it lies nearer to its class than halfway, in ratio, between a class's
    own clouds and the nearest rival. That needs no scale, so it serves every distance.
    """

    _farthest_rival: float | None = None

    def __init__(self, labels: Array) -> None:
        self._labels = labels
        self._starts = np.flatnonzero(np.diff(labels, prepend=-1))

    @abstractmethod
    def _compare(self, features: Array) -> _Comparison: ...

    def rank(self, features: Array, count: int) -> list[tuple[int, float]]:
        """The winner and then the nearest classes, with scores from 0 to 1 that never rise."""
        winner, to_clouds, own, leeway = self._compare(features)
        to_classes = np.minimum.reduceat(to_clouds, self._starts).astype(float)
        others = [label for label in to_classes.argsort()[: count + 1].tolist() if label != winner]
        rival = to_classes[others[0]] if others else np.inf
        own = own or (rival / 2 if others else 0.0)
        halfway = leeway * np.sqrt(own * min(rival, self._farthest_rival or 4 * own))
        labels = [winner, *others][:count]
        scores = 1 / (1 + (to_classes[labels] / (halfway + 1e-6)) ** _SLOPE)
        scores[1:] = scores[1:].clip(max=min(scores[0], 1 - scores[0]))
        return list(zip(labels, scores.tolist(), strict=True))

    def _sample(self) -> Array:
        """Rows spread over each class, so that a film's neighbouring frames do not all count."""
        counts = np.bincount(self._labels)
        taken = counts.clip(max=_SAMPLE_A_CLASS)
        step = -(-int(taken.sum()) // _SAMPLE)
        chosen = zip(self._starts[::step], counts[::step], taken[::step], strict=True)
        return np.concatenate([start + np.arange(n) * count // n for start, count, n in chosen])


class Neighbours(Classifier):
    """The thesis's: the vote of the k nearest."""

    def __init__(self, features: Array, labels: Array, distance: Distance, k: int) -> None:
        super().__init__(labels)
        self._distance, self._k = distance, k
        self._stored = prepared(distance, features)
        sample = self._sample()
        own = _to_own_class(self._distances(self._stored[sample], sample), labels[sample])
        self._own = float(np.median(own)) if len(own) else None

    def _compare(self, features: Array) -> _Comparison:
        table = self._distances(prepared(self._distance, features[None]), slice(None))
        return _Comparison(int(vote(table, self._labels, self._k)[0]), table[0], self._own)

    def _distances(self, queries: Array, rows: Array | slice) -> Array:
        least = distances(self._distance, queries[:1], queries[:1])  # Motyka's starts at a half
        return (distances(self._distance, queries, self._stored[rows]) - least).clip(min=0)


class Fusion(Classifier):
    """Shape parts mugs of many colours, and colour parts shoes of one shape. So each block of the
    features gets the weight with which the stored clouds find their own class best."""

    def __init__(self, features: Array, labels: Array, lengths: Sequence[int]) -> None:
        super().__init__(labels)
        self._cuts = np.cumsum(lengths)[:-1]
        self._blocks = np.split(features, self._cuts, axis=1)
        self._has_colors = np.asarray(self._blocks[-1].any(axis=1)) & (len(lengths) > 1)
        self._farthest_rival = 1.0
        # The more clouds a class has, the nearer its next one lies, up to a point.
        self._strictness = (np.bincount(labels).clip(3, 30) / 3) ** -0.2
        sample = self._sample()
        self._own_by_shape = _usual(self._among(sample, 1)[0], labels[sample], 0.15)
        sample = sample[self._has_colors[sample]]
        tables = self._among(sample, len(lengths))
        self._weights = _weights(tables, labels[sample]).astype(np.float32)
        self._own = _usual(np.tensordot(self._weights, tables, 1), labels[sample], 0.3)

    def _compare(self, features: Array) -> _Comparison:
        """Where colours are missing, shape decides. If it picks a cloud that has them, they do."""
        blocks = np.split(features, self._cuts)
        gaps = _gaps(np.array([*map(np.matmul, self._blocks, blocks)]))
        has_colors = self._has_colors & blocks[-1].any()
        if not has_colors.all():
            winner, _ = self._regress(gaps[0], np.arange(len(has_colors)), np.ones(1))
            if not has_colors[np.where(self._labels == winner, gaps[0], np.inf).argmin()]:
                return _Comparison(winner, gaps[0], self._own_by_shape, self._strictness[winner])
        to_clouds = np.where(has_colors, self._weights @ gaps, gaps[0])
        winner, support = self._regress(to_clouds, np.flatnonzero(has_colors), self._weights)
        return _Comparison(winner, to_clouds, self._own, (0.5 + support) * self._strictness[winner])

    def _regress(self, to_clouds: Array, rows: Array, weights: Array) -> tuple[int, float]:
        """The class, and its support from 0 to 1, by ridge regression among the nearest of `rows`.
        Unlike a vote, it discounts what all classes share, and a cloud that is near to all."""
        near = np.sort(rows[to_clouds[rows].argsort(kind="stable")[:_NEIGHBOURS]])
        table = np.tensordot(weights, self._among(near, len(weights)), 1).astype(float)
        kernel = np.exp(-table / 2) + _RIDGE * np.eye(len(near))
        shares = np.linalg.solve(kernel, np.exp(-to_clouds[near] / 2))
        present, voters = np.unique(self._labels[near], return_inverse=True)
        supports = np.bincount(voters, shares)
        return int(present[supports.argmax()]), float(supports.max().clip(0, 1))

    def _among(self, rows: Array, blocks: int) -> Array:
        """A table for each of the first blocks."""
        return _gaps(np.array([own @ own.T for own in (b[rows] for b in self._blocks[:blocks])]))


def classifier(
    recipe: Recipe, features: Array, labels: Array, lengths: Sequence[int]
) -> Classifier:
    if recipe.distance is None:
        return Fusion(features, labels, lengths)
    return Neighbours(features, labels, recipe.distance, recipe.k)


def _gaps(cosines: Array) -> Array:
    """Squared distances of unit vectors."""
    return np.asarray((2 - 2 * cosines).clip(min=0))


def _mates(labels: Array) -> Array:
    return np.asarray((labels[:, None] == labels) & ~np.eye(len(labels), dtype=bool))


def _to_own_class(table: Array, labels: Array) -> Array:
    """For each cloud that is not alone in its class."""
    nearest = np.where(_mates(labels), table, np.inf).min(axis=1, initial=np.inf)
    return np.asarray(nearest[nearest < np.inf])


def _usual(table: Array, labels: Array, prior: float) -> float:
    """Copies of one view say nothing of how another side will look, so they count as less near."""
    own = _to_own_class(table, labels).clip(min=prior / 2)
    return float(np.exp(np.log([*own, prior, prior]).mean()))


def _weights(tables: Array, labels: Array) -> Array:
    """Neighbourhood components analysis (Goldberger et al., 2004), drawn to the usual weights."""
    from scipy.optimize import minimize
    from scipy.special import logsumexp

    mates = _mates(labels)
    asked = np.flatnonzero(mates.any(axis=1))
    asked = asked[:: len(asked) // 128 + 1]
    tables, mates = tables[:, asked].astype(float), mates[asked]
    usual = _USUAL_WEIGHTS[: len(tables)]
    others = asked[:, None] != np.arange(len(labels))

    def loss(logs: Array) -> tuple[float, Array]:
        weights = usual * np.exp(logs)
        likeness = -np.tensordot(weights, tables, 1)
        value, slopes = logs @ logs, 2 * logs
        for sign, among in (1, others), (-1, mates):
            own = np.where(among, likeness, -np.inf)
            totals = logsumexp(own, axis=1, keepdims=True)
            value += sign * totals.sum()
            slopes -= sign * weights * np.tensordot(tables, np.exp(own - totals))
        return float(value), slopes

    logs = np.zeros(len(tables))
    if len(asked) and len(tables) > 1:
        logs = minimize(loss, logs, jac=True, method="L-BFGS-B", bounds=[(-4, 4)] * len(logs)).x
    return np.asarray(usual * np.exp(logs) / (usual @ np.exp(logs)))
