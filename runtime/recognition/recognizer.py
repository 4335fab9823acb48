"""Encode a crop, let the pack's head judge the closest objects, and name it or say unknown."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..crops import Crop
from ..frames import Array
from ..memory.store import Memory
from .description import Description
from .encoder import Encoder
from .evidence import CANDIDATES
from .heads import load_head
from .known import Known


@dataclass(frozen=True)
class Compared:
    """The stored crops of one object that the head was shown, nearest first."""

    view_ids: Array
    cosines: Array


@dataclass(frozen=True)
class Candidate:
    label: str
    score: float  # the probability that this is the object
    compared: Compared | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Answer:
    label: str | None  # None is "unknown"
    candidates: list[Candidate]  # the closest known objects, best first

    @property
    def score(self) -> float:
        return self.candidates[0].score if self.candidates else 0.0

    @property
    def closest(self) -> str | None:
        """Accepted or not."""
        return self.candidates[0].label if self.candidates else None

    @property
    def caption(self) -> str:
        return "unknown" if self.label is None else f"{self.label} {self.score:.2f}"


class Recognizer:
    """It follows the memory: what any process stores is known from the next crop on."""

    def __init__(self, encoder: Encoder, memory: Memory) -> None:
        self.encoder = encoder
        self._memory = memory
        self._head = load_head(encoder.pack)
        self.threshold = self._head.threshold
        self._stamp = memory.stamp()
        self._known = Known.in_memory(memory, encoder.pack.manifest.encoder_id)

    def recognize(self, crops: Sequence[Crop]) -> Answer:
        """One answer for one or more pictures of the same object."""
        self.refresh()
        return self.judge([self.encoder.encode(crop) for crop in crops if self._known.names])

    def judge(self, queries: Sequence[Description]) -> Answer:
        """The same for pictures that are encoded already, by the memory as last refreshed."""
        known = self._known
        scores: dict[str, float] = {}
        compared: dict[str, Compared] = {}  # with the last of the pictures
        for query in queries if known.names else ():
            for near, score in self._head.verdicts(known, query):
                label = known.names[near.index]
                compared[label] = Compared(known.view_ids(near), near.cosines)
                scores[label] = scores.get(label, 0.0) + score / len(queries)
        best_first = sorted(scores, key=lambda label: -scores[label])[:CANDIDATES]
        is_known = bool(scores) and scores[best_first[0]] >= self.threshold
        candidates = [Candidate(label, scores[label], compared[label]) for label in best_first]
        return Answer(best_first[0] if is_known else None, candidates)

    def refresh(self) -> bool:
        """Whether the memory has changed since the last call."""
        if (stamp := self._memory.stamp()) == self._stamp:
            return False
        encoder_id = self.encoder.pack.manifest.encoder_id
        self._known, self._stamp = Known.in_memory(self._memory, encoder_id, self._known), stamp
        return True
