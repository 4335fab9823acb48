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
_NEIGHBOURS, _NEIGHBOURS_A_CLASS, _RIDGE = 96, 8, 0.01
# Of shape, colours and the picture.
_USUAL_WEIGHTS, _USUAL_GAPS = np.array([10.0, 10.0, 5.0]), (0.15, 0.3, 0.5)
# From `Fusion._weigh`'s evidence to log odds: a logistic regression on simulated objects,
# rounded, and shifted so that nineteen known clouds in twenty are named with three to a class.
_RULE, _BIAS = np.array([-2.1, 6.4, -0.65, 0.8, 1.3]), -2.5


class _Comparison(NamedTuple):
    winner: int
    to_classes: Array  # the distance to each one's nearest cloud
    odds: float  # above 1 where the cloud is accepted


class Classifier(ABC):
    """Of stored `features` (m, length), whose `labels` (m,) ascend from 0 without a gap."""

    def __init__(self, labels: Array) -> None:
        self._labels, self._counts = labels, np.bincount(labels)
        self._starts = np.flatnonzero(np.diff(labels, prepend=-1))

    @abstractmethod
    def _compare(self, features: Array) -> _Comparison: ...

    def rank(self, features: Array, count: int) -> list[tuple[int, float]]:
        """The winner and then the nearest classes, with scores from 0 to 1 that never rise."""
        winner, to_classes, odds = self._compare(features)
        others = [label for label in to_classes.argsort()[: count + 1].tolist() if label != winner]
        labels = [winner, *others][:count]
        scores = odds / (odds + (to_classes[labels] / to_classes[winner]) ** _SLOPE)
        scores[1:] = scores[1:].clip(max=min(scores[0], 1 - scores[0]))
        return list(zip(labels, scores.tolist(), strict=True))

    def _to_classes(self, to_clouds: Array) -> Array:
        return np.minimum.reduceat(to_clouds, self._starts).astype(float).clip(min=1e-9)

    def _sample(self) -> Array:
        """Rows spread over each class, so that a film's neighbouring frames do not all count."""
        taken = self._counts.clip(max=_SAMPLE_A_CLASS)
        step = -(-int(taken.sum()) // _SAMPLE)
        chosen = zip(self._starts[::step], self._counts[::step], taken[::step], strict=True)
        return np.concatenate([start + np.arange(n) * count // n for start, count, n in chosen])


class Neighbours(Classifier):
    """The thesis's: the vote of the k nearest.

    A cloud is accepted if it lies nearer to its class than halfway, in ratio, between a class's
    own clouds and the nearest rival. That needs no scale, so it serves every distance.
    """

    def __init__(self, features: Array, labels: Array, distance: Distance, k: int) -> None:
        super().__init__(labels)
        self._distance, self._k = distance, k
        self._stored = prepared(distance, features)
        sample = self._sample()
        own = _to_own_class(self._distances(self._stored[sample], sample), labels[sample])
        self._own = float(np.median(own)) if len(own) else None

    def _compare(self, features: Array) -> _Comparison:
        table = self._distances(prepared(self._distance, features[None]), slice(None))
        winner, to_classes = int(vote(table, self._labels, self._k)[0]), self._to_classes(table[0])
        rival = np.delete(to_classes, winner).min(initial=np.inf)
        own = self._own or (rival / 2 if len(to_classes) > 1 else 0.0)
        halfway = np.sqrt(own * min(rival, 4 * own)) + 1e-6
        return _Comparison(winner, to_classes, (halfway / to_classes[winner]) ** _SLOPE)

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
        sample = self._sample()
        by_shape = _usual(self._among(sample, 1)[0], labels[sample], _USUAL_GAPS[0])
        sample = sample[self._has_colors[sample]]
        tables = self._among(sample, len(lengths))
        self._weights = _weights(tables, labels[sample])
        own = [_usual(tables[i], labels[sample], _USUAL_GAPS[i]) for i in range(1, len(tables))]
        self._own = np.array([by_shape, *own])

    def _compare(self, features: Array) -> _Comparison:
        """Where colours are missing, shape decides. If it picks a cloud that has them, they do."""
        blocks = np.split(features, self._cuts)
        gaps = _gaps(np.array([*map(np.matmul, self._blocks, blocks)]))
        has_colors = self._has_colors & blocks[-1].any()
        if not has_colors.all():
            winner, odds = self._weigh(gaps[:1], np.arange(len(has_colors)), np.ones(1))
            if not has_colors[np.where(self._labels == winner, gaps[0], np.inf).argmin()]:
                return _Comparison(winner, self._to_classes(gaps[0]), odds)
        winner, odds = self._weigh(gaps, np.flatnonzero(has_colors), self._weights)
        to_clouds = np.where(has_colors, self._weights @ gaps, gaps[0])
        return _Comparison(winner, self._to_classes(to_clouds), odds)

    def _weigh(self, gaps: Array, rows: Array, weights: Array) -> tuple[int, float]:
        """The likeliest class among the nearest of `rows`, and its odds."""
        near = self._nearest(rows, weights @ gaps[:, rows])
        present = np.unique(self._labels[near])
        members, counts = self._labels[near, None] == present, self._counts[present]
        tables, gaps = self._among(near, len(weights)).astype(float), gaps[:, near]
        to_means, among_means = _across_views(tables, gaps, members)
        ratios = (weights / self._own[: len(weights)]) @ to_means.clip(min=1e-3)
        # The mean of few clouds is itself astray, which must not count against their class.
        best = (ratios / (1 + 1 / counts)).argmin()
        apart = (np.tensordot(weights, among_means, 1) + np.eye(len(present))).min(axis=1)
        # One object under two names must not make strangers of all the others.
        usually_apart = np.log(apart.clip(0.1, 1)).mean()
        evidence = np.broadcast_arrays(
            np.log(ratios),
            _shares(tables, gaps, weights) @ members,
            np.log(counts.clip(3, 30)),  # the more clouds, the nearer the next one lies
            np.log(min(len(self._counts), 20)),  # the more classes, the less support each gets
            np.log(apart.clip(0.01)).clip(max=usually_apart),  # look-alikes have near strangers too
        )
        odds = np.exp(_BIAS + _RULE @ np.array(evidence))
        # A name is wrong if the cloud is a stranger's, but also if it is a rival's.
        return int(present[best]), float(odds[best] / (1 + np.delete(odds, best).sum()))

    def _nearest(self, rows: Array, gaps: Array) -> Array:
        """Only a few of each class. A large one would crowd out its rivals, and seem alone."""
        order = np.lexsort((gaps, labels := self._labels[rows]))
        places = np.arange(len(rows)) - np.searchsorted(labels, labels)
        order = order[places < _NEIGHBOURS_A_CLASS]
        return np.sort(rows[order[gaps[order].argsort(kind="stable")[:_NEIGHBOURS]]])

    def _among(self, rows: Array, blocks: int) -> Array:
        """A table for each of the first blocks."""
        return _gaps(np.array([own @ own.T for own in (b[rows] for b in self._blocks[:blocks])]))


def classifier(
    recipe: Recipe, features: Array, labels: Array, lengths: Sequence[int]
) -> Classifier:
    if recipe.distance is None:
        return Fusion(features, labels, lengths)
    return Neighbours(features, labels, recipe.distance, recipe.k)


def _shares(tables: Array, gaps: Array, weights: Array) -> Array:
    """How much of a cloud each stored one explains, by kernel ridge regression. Unlike a vote, it
    discounts what all classes share, and a cloud that is near to all.

    Half comes from each block alone, since a few clouds show few pairings of shape and colour. Half
    comes from all at once, since with many clouds other classes have that shape or colour too.
    """
    mixes = np.vstack([np.eye(len(weights)), weights])
    kernels = np.exp(-np.tensordot(mixes, tables, 1) / 2) + _RIDGE * np.eye(gaps.shape[1])
    shares = np.linalg.solve(kernels, np.exp(-(mixes @ gaps)[..., None] / 2))[..., 0]
    return np.asarray(np.append(weights, 1) / 2 @ shares)


def _across_views(tables: Array, gaps: Array, members: Array) -> tuple[Array, Array]:
    """Each block's gaps from the cloud to the classes' means, and among those, without the
    directions in which any class's clouds differ: what changes with one object's side or light
    changes with another's too (nuisance attribute projection; Solomonoff et al., 2005)."""
    count = len(members)
    means = members / members.sum(axis=0)
    deviations = np.eye(count) - members @ means.T
    products = 1 - np.concatenate([tables, gaps[:, None]], axis=1) / 2  # the cloud is the last row
    ends = np.concatenate([means.T @ products[:, :-1], products[:, -1:]], axis=1)
    plain = np.pad(ends @ means, ((0, 0), (0, 0), (0, 1)), constant_values=1)
    plain[:, :-1, -1] = plain[:, -1, :-1]
    along = ends @ deviations
    spread = deviations @ products[:, :-1] @ deviations + _RIDGE * np.eye(count)
    left = plain - along @ np.linalg.solve(spread, along.transpose(0, 2, 1))
    squares = np.einsum("bii->bi", left)
    among = squares[:, None] + squares[..., None] - 2 * left
    return among[:, -1, :-1], among[:, :-1, :-1]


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
