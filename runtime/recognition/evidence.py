"""The figures that the default head decides on. None says which object it is, only how alike."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import sposv

from ..frames import Array
from .cache import Cache
from .description import Description, appearance, class_token
from .known import Known
from .matching import PATCH_EVIDENCE, match_patches
from .ranker import Ranked

CANDIDATES = 5
RANKED_OBJECTS, RANKED_VIEWS = 16, 48
_MATCHED_VIEWS, _REGRESSED_VIEWS = 5, 20
_OWN_TRIALS = 5
_MEAN_WEIGHT = np.float32(2.5)  # against one view, in the regression
_MAX_PROFILED_VIEWS = 512
_COPY_COSINE = 0.98  # a burst of nearly equal pictures says nothing of how views differ
_COUNTED_VIEWS = 64
_SIZE_SLACK, _MAX_SIZE_ERROR = 0.05, 0.7
_CACHED_PROFILES_BYTES = 20_000_000

# Each space, with the noise that a fit in it allows for.
_SPACES = {"class token": (class_token, 2.0), "appearance": (appearance, 0.5)}
_VECTOR_EVIDENCE = ("nearest view", "nearest three", "nearest ten", "mean view", "span of views")
_PALETTE_EVIDENCE = (
    "histogram, nearest",
    "histogram, mean",
    "hue quantiles",
    "brightness quantiles",
    "hue quantiles without a shift",
)
# From one picture to one object, as logarithms.
DISTANCES = (
    *(f"{space}: {name}" for space in _SPACES for name in _VECTOR_EVIDENCE),
    *_PALETTE_EVIDENCE,
    *PATCH_EVIDENCE,
)
# Smaller distances than these are noise.
_FLOORS = np.array([0.003 if "quantiles" in n or n == "tint" else 0.02 for n in DISTANCES])
_CIRCUMSTANCES = (
    "size error",
    "has size",
    "query is unmasked",
    "views are unmasked",
    "views are rendered",
    "log of views",
    "own trials",
    "all trials are rendered",  # then the mesh may be from elsewhere, with other colours
)
_RIVALRY = tuple(
    f"{space}: {name}"
    for space in _SPACES
    for name in ("share", "largest other share", "next means", "other means", "most alike rival")
)
# Heads are trained on it, so a change needs a new pack format.
# A candidate's row. "Own" distances are those between the object's views.
EVIDENCE = (
    *DISTANCES,
    *(f"own {name}" for name in DISTANCES),
    *(f"own spread of {name}" for name in DISTANCES),
    *_CIRCUMSTANCES,
    *_RIVALRY,
)


@dataclass(frozen=True)
class Weighed:
    """A candidate's evidence, before its rivals are heard."""

    near: Ranked
    evidence: Array
    vectors: Array  # of its nearest views
    mean: Array  # of all its views, at unit length

    @property
    def index(self) -> int:
        return self.near.index


@dataclass(frozen=True)
class Shortlist:
    query: Description
    candidates: list[Weighed]
    other_means: Array  # of the objects that were ranked, but not weighed

    def evidence(self) -> Array:
        """A row of EVIDENCE for each candidate.

        A ridge regression writes the query as a sum of all their views and means. What they have
        in common is then shared out, and what sets one apart counts for that one.
        """
        count = len(self.candidates)
        means = np.vstack([*(each.mean for each in self.candidates), self.other_means])
        is_rival = ~np.eye(count, len(means), dtype=bool)
        columns = [np.array([each.evidence for each in self.candidates])]
        for space, noise in _SPACES.values():
            asked, centres = space(self.query.features), space(means)
            views = [_nearest(space(each.vectors), asked) for each in self.candidates]
            owners = np.repeat(np.arange(count), [*map(len, views)])
            weights = _ridge(np.vstack([*views, _MEAN_WEIGHT * centres]), asked, noise)
            shares = _MEAN_WEIGHT * weights[len(owners) :]
            shares[:count] += np.bincount(owners, weights[: len(owners)])
            centres /= np.linalg.norm(centres, axis=1, keepdims=True) + 1e-9
            # A rival that is missing counts as one that is nothing like the query.
            rivals = np.sort((centres @ asked).clip(0) * is_rival)
            columns += [
                shares[:count],
                (shares * is_rival).max(axis=1),
                rivals[:, -4:].sum(axis=1) / 4,
                rivals.sum(axis=1) / max(len(means) - 1, 1),
                (centres[:count] @ centres.T * is_rival).max(axis=1),
            ]
        return np.column_stack(columns).astype(np.float32)


@dataclass(frozen=True)
class _Profile:
    own: Array  # the mean of DISTANCES over the trials, then its deviation; zeros with no trial
    trials: int
    is_rendered: bool


class Weigher:
    """It keeps what it finds out about an object for as long as the object's views stay."""

    def __init__(self) -> None:
        self._profiles: Cache[_Profile] = Cache(_CACHED_PROFILES_BYTES)

    def shortlist(
        self,
        known: Known,
        query: Description,
        n: int = RANKED_OBJECTS,
        k: int = RANKED_VIEWS,
        count: int = CANDIDATES,
    ) -> Shortlist:
        nearest = known.rank(query.features, n, k)
        nearest.sort(key=lambda near: -near.mean_cosine - 2 * near.cosines[:2].mean())
        means, weighed = known.means([near.index for near in nearest]), []
        for near, mean in zip(nearest[:count], means, strict=False):
            if views := known.views(near.rows[:_MATCHED_VIEWS]):  # else it was just forgotten
                profile, vectors = self._profile(known, near.index), known.vectors(near.rows)
                stored = min(len(known.rows(near.index)), _COUNTED_VIEWS)
                parts: list[Array | list[float]] = [
                    _distances(query, vectors, mean, views),
                    profile.own,
                    _circumstances(query, views),
                    [np.log(stored), profile.trials / _OWN_TRIALS, profile.is_rendered],
                ]
                weighed.append(Weighed(near, np.concatenate(parts), vectors, mean))
        return Shortlist(query, weighed, means[count:])

    def _profile(self, known: Known, index: int) -> _Profile:
        key = known.key(index)
        if (profile := self._profiles.get(key)) is None:
            profile = _profile(known, index)
            self._profiles.put(key, profile, profile.own.nbytes + 500)
        return profile


def _profile(known: Known, index: int) -> _Profile:
    """Each trial asks about one of the object's views as if it had been left out."""
    rows = np.array(known.rows(index))
    rows = rows[:: -(-len(rows) // _MAX_PROFILED_VIEWS)]
    vectors, trials, is_rendered = known.vectors(rows), [], True
    others_of = {}
    for place in np.linspace(0, len(rows) - 1, _OWN_TRIALS).astype(int).tolist():
        cosines = vectors @ vectors[place]
        others_of[place] = np.argsort(-cosines)[np.count_nonzero(cosines > _COPY_COSINE) :]
    wanted = [np.array([*others_of]), *(others[:_MATCHED_VIEWS] for others in others_of.values())]
    known.views(rows[np.unique(np.concatenate(wanted))])  # one read, not two for each trial
    for place, others in others_of.items():
        left_out, views = known.view(rows[place]), known.views(rows[others[:_MATCHED_VIEWS]])
        is_rendered &= left_out is None or left_out.is_rendered
        if left_out and views:
            nearest = vectors[others[:RANKED_VIEWS]]
            trials.append(_distances(left_out, nearest, vectors[others].mean(axis=0), views))
    table = np.array(trials or [np.zeros(len(DISTANCES))])
    own = np.concatenate([table.mean(axis=0), table.std(axis=0)])
    return _Profile(own, len(trials), is_rendered)


def _distances(query: Description, vectors: Array, mean: Array, views: list[Description]) -> Array:
    values: list[float] = []
    for space, noise in _SPACES.values():
        asked, stored, centre = space(query.features), space(vectors), space(mean)
        cosines = stored @ asked
        explained = cosines @ _ridge(stored, asked, noise)
        running = np.cumsum(np.sort(cosines)[::-1])
        values += [running[:k][-1] / min(k, len(running)) for k in (1, 3, 10)]
        values += [centre @ asked / (np.sqrt(centre @ centre) + 1e-9), np.sqrt(max(explained, 0))]
    parts = 1 - np.array(values), _palette_distances(query, views), match_patches(query, views)
    return np.asarray(np.log(np.maximum(np.concatenate(parts), 0) + _FLOORS))


def _nearest(vectors: Array, target: Array) -> Array:
    return vectors[np.argsort(vectors @ target)[-_REGRESSED_VIEWS:]]


def _ridge(vectors: Array, target: Array, noise: float) -> Array:
    gram = vectors @ vectors.T
    gram.flat[:: len(gram) + 1] += noise
    return np.asarray(sposv(gram, vectors @ target)[1])


def _palette_distances(query: Description, views: list[Description]) -> list[float]:
    asked = query.palette["histogram"] / np.float32(255)
    histograms = np.array([view.palette["histogram"] for view in views]) / np.float32(255)
    pooled = np.sqrt(np.square(histograms).mean(axis=0))
    gaps = np.array([view.palette["quantiles"] for view in views], np.float32)
    gaps -= query.palette["quantiles"]
    hues = gaps[:, [0, 1, 3, 4]]
    return [
        1 - (histograms @ asked).max(),
        1 - pooled @ asked,
        np.abs(hues).mean(axis=(1, 2)).min(),
        np.abs(gaps[:, 2]).mean(axis=1).min(),
        np.abs(hues - hues.mean(axis=2, keepdims=True)).mean(axis=(1, 2)).min(),
    ]


def _circumstances(query: Description, views: list[Description]) -> list[float]:
    width_m = query.width_m
    errors = [abs(np.log(width_m / view.width_m)) for view in views if width_m and view.width_m]
    return [
        min(max(min(errors, default=0) - _SIZE_SLACK, 0), _MAX_SIZE_ERROR),
        bool(errors),
        query.is_unmasked,
        sum(view.is_unmasked for view in views) / len(views),
        sum(view.is_rendered for view in views) / len(views),
    ]
