"""Encode a crop, rank the memory, look closely at the best few, and name it or say unknown."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..crops import Crop
from ..memory.store import Memory
from .decision import probability
from .description import PATCH, Description
from .encoder import Encoder
from .matching import weigh
from .ranker import Ranker

_RANKED_OBJECTS, _WEIGHED_OBJECTS, _NEAREST_VIEWS = 9, 5, 6
_MIN_PEERS = 3
_MAX_RAISED_LOG_ODDS = 4.0  # a burst of nearly equal photos must not set a bar that none can reach
_CACHED_VIEWS = 2048  # their patches take about 30 MB


@dataclass(frozen=True)
class Candidate:
    label: str
    score: float  # the probability that this is the object


@dataclass(frozen=True)
class Answer:
    label: str | None  # None is "unknown"
    candidates: list[Candidate]  # the closest known objects, best first

    @property
    def score(self) -> float:
        return self.candidates[0].score if self.candidates else 0.0

    @property
    def caption(self) -> str:
        return "unknown" if self.label is None else f"{self.label} {self.score:.2f}"


class Recognizer:
    """It follows the memory: what any process stores is known from the next crop on."""

    def __init__(self, encoder: Encoder, memory: Memory) -> None:
        self.encoder = encoder
        self._memory = memory
        self._calibration = encoder.pack.manifest.calibration
        self._load()

    def recognize(self, crops: Sequence[Crop]) -> Answer:
        """One answer for one or more pictures of the same object."""
        scores: dict[str, float] = {}
        for crop in crops if self._refresh() else ():
            query = self.encoder.encode(crop)
            for label, views in self.nearest_views(query).items():
                scores[label] = scores.get(label, 0.0) + self._score(query, views) / len(crops)
        best_first = sorted(scores, key=lambda label: -scores[label])[:_WEIGHED_OBJECTS]
        is_known = bool(scores) and scores[best_first[0]] >= self._calibration.threshold
        candidates = [Candidate(label, scores[label]) for label in best_first]
        return Answer(best_first[0] if is_known else None, candidates)

    def nearest_views(self, query: Description) -> dict[str, list[Description]]:
        ranked = self._ranker.rank(query.features, _RANKED_OBJECTS, _NEAREST_VIEWS)
        nearest = {}
        for near in sorted(ranked, key=lambda each: -each.cosines[0])[:_WEIGHED_OBJECTS]:
            views = [view for view in map(self._view, near.rows.tolist()) if len(view.patches)]
            if views:  # else it was forgotten a moment ago
                nearest[self._gallery.names[near.index]] = views
        return nearest

    def _score(self, query: Description, views: list[Description]) -> float:
        calibration = self._calibration
        log_odds, bar = calibration.log_odds(weigh(query, views)), calibration.threshold_log_odds
        are_photos = not any(each.width_m for each in (query, *views))
        if are_photos and len(views) >= _MIN_PEERS and log_odds > bar:
            # The calibration allows for the gap between a render and a camera. Photos have none,
            # so a photo must match about as well as the object's own photos match one another.
            own = min(
                calibration.log_odds(weigh(view, views[:index] + views[index + 1 :]))
                for index, view in enumerate(views)
            )
            log_odds -= min(max(own - bar, 0.0), _MAX_RAISED_LOG_ODDS)
        return probability(log_odds)

    def _read_view(self, row: int) -> Description:
        patches = np.frombuffer(self._memory.patches(int(self._gallery.view_ids[row])), PATCH)
        width_m = float(self._gallery.widths_m[row])
        return Description(self._gallery.features[row], patches, width_m if width_m > 0 else None)

    def _refresh(self) -> bool:
        """Whether there is anything to compare with."""
        if self._memory.stamp() != self._stamp:
            self._load()
        return bool(self._gallery.names)

    def _load(self) -> None:
        self._stamp = self._memory.stamp()
        self._gallery = self._memory.gallery(self.encoder.pack.manifest.encoder_id)
        self._ranker = Ranker(self._gallery.features, self._gallery.offsets)
        self._view = lru_cache(_CACHED_VIEWS)(self._read_view)
