"""The labels of the tracks in view, and which of them are worth a new view."""

import sys
from collections.abc import Callable, Collection
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from ..frames import Frame
from ..perception.segmentation import Segment
from ..perception.tracks import Track
from ..recognition.recognizer import Answer
from .labels import Grounds, Label

AnyLabel = TypeVar("AnyLabel", bound=Label)


class Judge(Protocol):
    """Describing is the costly step. A description is only kept, and handed back."""

    def describe(self, frame: Frame, found: Segment) -> Any: ...

    def judge(self, description: Any) -> Answer: ...


@dataclass(frozen=True)
class Sighted:
    track: Track
    answer: Answer
    score: float  # of the label shown, which may not be the best
    is_pending: bool  # not looked at yet, which is not the same as unknown
    grounds: Grounds | None = None
    is_vouched: bool = False


class Labeller(Generic[AnyLabel]):
    def __init__(
        self, judge: Judge, new_label: Callable[[], AnyLabel], budget: int = sys.maxsize
    ) -> None:
        """`budget` is a frame's views, beyond which those that have an answer must wait."""
        self.labels: dict[int, AnyLabel] = {}
        self.encodings = 0
        self._judge, self._new_label, self._budget = judge, new_label, budget

    def follow(self, tracks: list[Track], ids: Collection[int], is_hurried: bool = False) -> None:
        """`ids` also holds the tracks that are missing for a moment."""
        self.labels = {key: self.labels.get(key) or self._new_label() for key in ids}
        for track in tracks:
            self.labels[track.id].follow(track, is_hurried)

    def label(
        self,
        frame: Frame,
        tracks: list[Track],
        max_new: int | None = None,
        pool: Executor | None = None,
    ) -> list[Sighted]:
        """Without `max_new`, none is left pending. A `pool` describes several at once."""
        labels = self.labels
        doubted = [track for track in tracks if labels[track.id].needs_view]
        # Those that had a name come first, and then the largest.
        doubted.sort(key=lambda t: (labels[t.id].shown is None, -len(t.segment.points_m)))
        chosen = doubted[:max_new]
        if (spare := self._budget - len(doubted)) > 0:
            waits = [(labels[t.id].overdue_s(t), t) for t in tracks if not labels[t.id].needs_view]
            waits.sort(key=lambda pair: -pair[0])
            chosen += [track for overdue_s, track in waits[:spare] if overdue_s > 0]
        describe, segments = partial(self._judge.describe, frame), [t.segment for t in chosen]
        descriptions = pool.map(describe, segments) if pool else map(describe, segments)
        for track, description in zip(chosen, descriptions, strict=True):
            answer, found = self._judge.judge(description), track.segment
            labels[track.id].vote(track, description, answer)
            window_rgb = frame.color_rgb[found.window].copy()  # a view would keep the whole frame
            labels[track.id].grounds = Grounds(window_rgb, found.mask, description, answer)
            self.encodings += 1
        return [_sighted(track, labels[track.id]) for track in tracks]

    def rejudge(self, is_outdated: Callable[[str], bool]) -> None:
        """After a change of the memory. A name whose object has changed must be earned anew."""
        for label in self.labels.values():
            if label.description is not None:
                label.rejudge(self._judge.judge(label.description), is_outdated(label.name or ""))


def _sighted(track: Track, label: Label) -> Sighted:
    if label.is_in_doubt:
        return Sighted(track, Answer(None, []), 0.0, True)
    answer = Answer(label.shown, label.candidates)
    return Sighted(track, answer, label.score, False, label.grounds, label.vouched is not None)
