"""A track's label, settled over its last few views."""

from collections import deque
from dataclasses import dataclass, replace

from ..frames import Array
from ..perception.looks import Look
from ..perception.tracks import Track
from ..recognition.recognizer import Answer, Candidate

_VOTES, SETTLING_VOTES = 4, 3
SETTLING_S, _CHANGED_S, UNCHANGED_S = 0.1, 0.5, 10.0  # between two views
_CHANGE = 0.12
_HELD_ODDS = 1 / 3  # a settled label lasts down to this share of the threshold's odds
_HELD_LEAD = 0.1  # and until another leads by this much
HELD_SHARE = 0.6  # of a track's spots; with fewer, nothing earlier counts


@dataclass(frozen=True)
class Grounds:
    """The last view that was judged, and what it alone was taken for."""

    window_rgb: Array
    mask: Array
    description: object
    answer: Answer


class Label:
    def __init__(self, threshold: float) -> None:
        self.name: str | None = None
        self.candidates: list[Candidate] = []
        self.vouched: str | None = None  # it was scanned or taught as this, whatever side it shows
        self.description: object = None  # of the last view
        self.grounds: Grounds | None = None
        self.kept_share: float | None = 0.0  # the least since the last view; None if never in doubt
        self._threshold = threshold
        held_odds = _HELD_ODDS * threshold / max(1 - threshold, 1e-9)
        self._held_score = held_odds / (1 + held_odds)
        self._answers: deque[Answer] = deque(maxlen=_VOTES)
        self._votes = 0
        self._look: Look | None = None
        self.voted_s = self._doubted_s = 0.0

    @property
    def is_in_doubt(self) -> bool:
        """It may belong to another object, and must not be given out before a new view."""
        return self.kept_share is not None

    @property
    def needs_view(self) -> bool:
        return self.is_in_doubt or self.description is None

    @property
    def shown(self) -> str | None:
        return self.vouched or self.name

    @property
    def score(self) -> float:
        scores = (c.score for c in self.candidates if self.shown in (None, c.label))
        return next(scores, 0.0)

    def follow(self, track: Track, is_hurried: bool = False) -> None:
        if track.is_sure:
            return
        self._doubted_s = track.time_s
        is_same_stranger = self.shown is None and track.kept_share >= HELD_SHARE
        if is_hurried and is_same_stranger and not self.is_in_doubt:
            self._votes = 0  # there is no label to carry wrongly, so its view can wait its turn
        else:
            least = 1.0 if self.kept_share is None else self.kept_share
            self.kept_share = min(track.kept_share, least)

    def vouch(self, name: str, as_of_s: float) -> None:
        """Storing takes time, in which a lookalike may have taken the object's place."""
        if self._doubted_s <= as_of_s:
            self.vouched, self.kept_share = name, None

    def overdue_s(self, track: Track) -> float:
        """Positive once another view is wanted."""
        waited_s = track.time_s - self.voted_s
        if self._votes < SETTLING_VOTES or self._look is None:
            return waited_s - SETTLING_S
        has_changed = waited_s > _CHANGED_S and track.look.change(self._look) > _CHANGE
        return waited_s - (_CHANGED_S if has_changed else UNCHANGED_S)

    def vote(self, track: Track, description: object, answer: Answer) -> None:
        if self.kept_share is not None and not (
            self.kept_share >= HELD_SHARE and self._bears_out(answer)
        ):
            self.name = self.vouched = None
            self._answers.clear()
            self._votes = 0
        self.description, self.kept_share = description, None
        self._look, self.voted_s = track.look, track.time_s
        self._votes += 1
        self._settle(answer)

    def rejudge(self, answer: Answer, is_outdated: bool) -> None:
        """The last view's answer from a changed memory, which replaces all earlier ones.

        The name `is_outdated` if its object has changed, and must then be earned anew.
        """
        if is_outdated:
            self.name = None
        if self.grounds:
            self.grounds = replace(self.grounds, answer=answer)
        self._answers.clear()
        self._settle(answer)

    def _bears_out(self, answer: Answer) -> bool:
        if answer.label is not None or self.shown is None:
            return answer.label == self.shown
        return any(c.label == self.shown and c.score >= self._held_score for c in answer.candidates)

    def _settle(self, answer: Answer) -> None:
        self._answers.append(answer)
        means: dict[str, float] = {}
        for candidate in (each for own in self._answers for each in own.candidates):
            share = candidate.score / len(self._answers)
            means[candidate.label] = means.get(candidate.label, 0.0) + share
        ranked = sorted(means, key=lambda name: -means[name])
        self.candidates = [Candidate(name, means[name]) for name in ranked[:5]]
        best = means[ranked[0]] if ranked else 0.0
        if not self._outlasts(means.get(self.name or "", -1.0), best):
            self.name = ranked[0] if ranked and best >= self._threshold else None

    def _outlasts(self, own: float, best: float) -> bool:
        """Whether the name stays, given its mean score and the best one."""
        return self._votes >= SETTLING_VOTES and own >= max(self._held_score, best - _HELD_LEAD)
