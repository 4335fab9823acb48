"""Encode a crop, rank the memory, look closely at the best few, and name it or say unknown."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..crops import Crop
from ..memory.store import Memory
from .decision import ACCEPT_PROBABILITY, Evidence
from .description import PATCH, Description
from .encoder import Encoder
from .matching import weigh
from .ranker import Ranker

_RANKED_OBJECTS, _WEIGHED_OBJECTS, _NEAREST_VIEWS = 9, 5, 6
_CACHED_VIEWS = 2048  # their patches take about 30 MB


@dataclass(frozen=True)
class Candidate:
    label: str
    score: float  # the probability that this is the object


@dataclass(frozen=True)
class Answer:
    candidates: list[Candidate]  # the closest known objects, best first

    @property
    def score(self) -> float:
        return self.candidates[0].score if self.candidates else 0.0

    @property
    def label(self) -> str | None:
        """None is "unknown"."""
        return self.candidates[0].label if self.score >= ACCEPT_PROBABILITY else None

    @property
    def caption(self) -> str:
        return "unknown" if self.label is None else f"{self.label} {self.score:.2f}"


class Recognizer:
    """It follows the memory: what any process stores is known from the next crop on."""

    def __init__(self, encoder: Encoder, memory: Memory) -> None:
        self.encoder = encoder
        self._memory = memory
        self._load()

    def recognize(self, crops: Sequence[Crop]) -> Answer:
        """One answer for one or more pictures of the same object."""
        scores: dict[str, float] = {}
        calibration = self.encoder.pack.manifest.calibration
        for crop in crops if self._refresh() else ():
            for label, evidence in self.evidence(self.encoder.encode(crop)).items():
                share = calibration.probability(evidence) / len(crops)
                scores[label] = scores.get(label, 0.0) + share
        best_first = sorted(scores.items(), key=lambda item: -item[1])[:_WEIGHED_OBJECTS]
        return Answer([Candidate(label, score) for label, score in best_first])

    def evidence(self, query: Description) -> dict[str, Evidence]:
        gallery = self._gallery
        ranked = self._ranker.rank(query.features, _RANKED_OBJECTS, _NEAREST_VIEWS)
        evidence = {}
        for near in sorted(ranked, key=lambda each: -each.cosines[0])[:_WEIGHED_OBJECTS]:
            stored = b"".join(map(self._patches, gallery.view_ids[near.rows].tolist()))
            if stored:  # else it was forgotten a moment ago
                patches, widths_m = np.frombuffer(stored, PATCH), gallery.widths_m[near.rows]
                evidence[gallery.names[near.index]] = weigh(query, near.cosines, patches, widths_m)
        return evidence

    def _refresh(self) -> bool:
        """Whether there is anything to compare with."""
        if self._memory.stamp() != self._stamp:
            self._load()
        return bool(self._gallery.names)

    def _load(self) -> None:
        self._stamp = self._memory.stamp()
        self._gallery = self._memory.gallery(self.encoder.pack.manifest.encoder_id)
        self._ranker = Ranker(self._gallery.features, self._gallery.offsets)
        self._patches = lru_cache(_CACHED_VIEWS)(self._memory.patches)
