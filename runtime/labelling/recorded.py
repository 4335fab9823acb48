"""The label of a track among frames that may be a video, or unrelated stills."""

from copy import copy

from ..perception.tracks import Track
from ..recognition.recognizer import Answer
from .labels import HELD_SHARE, SETTLING_S, SETTLING_VOTES, UNCHANGED_S, Label

NOISE, _USUAL_STEPS = 0.04, 2  # a look may change by that much, and by so many usual steps
_STEP_WEIGHT = 0.3  # of the newest, in the usual step
_VIDEO_FRAMES = 3
_CLEAR = 0.8
_CHANGES = 0.12, 0.5  # of a look, for a new view: at the threshold, and at a score of 0 or 1
_TURNS_RAD = 0.05, 0.6  # of the camera round an object, likewise


class RecordedLabel(Label):
    """Any step that is unusual for this track may be a cut, so the frame is then judged alone.

    The clearer an answer is, the more the object may turn before it is encoded again.
    """

    def __init__(self, threshold: float) -> None:
        super().__init__(threshold)
        self.is_borrowed = False  # from another outline, for this frame only
        self._usual_step, self._frames = 0.0, 0
        self._is_recalled = False

    @property
    def max_turn_rad(self) -> float:
        return self._between(*_TURNS_RAD)

    @property
    def is_stranger(self) -> bool:
        """Clearly unknown."""
        return self.name is None and self._clarity >= _CLEAR

    @property
    def is_of_a_video(self) -> bool:
        """Two stills from one tripod are not yet one."""
        return self._frames >= _VIDEO_FRAMES

    def copy(self) -> "RecordedLabel":
        twin = copy(self)
        twin._answers = self._answers.copy()
        return twin

    def recalled(self, earlier: "RecordedLabel", is_borrowed: bool = False) -> "RecordedLabel":
        """This track's label, with the answers of an earlier view that holds in this frame."""
        label = earlier.copy()
        label._usual_step, label._frames = self._usual_step, self._frames
        label._is_recalled, label.is_borrowed = True, is_borrowed
        return label

    def follow(self, track: Track, is_hurried: bool = False) -> None:
        is_held = track.kept_share >= HELD_SHARE
        if self.name is None:
            # With no label to carry, an outline that always flickers need not be sure.
            is_same = not self.is_borrowed and (track.is_sure or (is_held and self.is_stranger))
        else:
            is_same = track.is_sure and not track.was_missing
        self._is_recalled = self.is_borrowed = False
        limit = NOISE + _USUAL_STEPS * self._usual_step
        self._frames = self._frames + 1 if is_held else 1
        if not is_same or track.step > limit or not self.is_of_a_video:
            self.kept_share = 0.0
        # One cut must not make the next one look usual.
        self._usual_step += _STEP_WEIGHT * (min(track.step, limit) - self._usual_step)
        self._usual_step *= is_held

    def vote(self, track: Track, description: object, answer: Answer) -> None:
        if self.is_stranger and answer.label is not None:
            self.kept_share = 0.0  # it has turned its known side, which earlier views would outvote
        super().vote(track, description, answer)

    def overdue_s(self, track: Track) -> float:
        allowed = self._usual_step + self._between(*_CHANGES)
        is_settling = self._clarity < _CLEAR and self._votes < SETTLING_VOTES
        has_changed = not self._is_recalled and (
            self._look is None or track.look.change(self._look) > allowed
        )
        wait_s = SETTLING_S if is_settling or has_changed else UNCHANGED_S
        return track.time_s - self.voted_s - wait_s

    def _between(self, at_threshold: float, when_clear: float) -> float:
        return at_threshold + (when_clear - at_threshold) * self._clarity**2

    @property
    def _clarity(self) -> float:
        """0 at the threshold, and 1 at either end."""
        lead = self.score - self._threshold
        return abs(lead) / max(self._threshold if lead < 0 else 1 - self._threshold, 1e-9)

    def _outlasts(self, own: float, best: float) -> bool:
        """Never, so that a line's label always follows from its scores."""
        return False
