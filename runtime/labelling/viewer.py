"""Answers for the frames of a recording."""

import math
from collections import deque
from concurrent.futures import Executor

from ..frames import Frame
from ..perception.segmentation import Segment
from ..perception.tracks import Track
from ..perception.video import Followed
from ..recognition.description import Description
from ..recognition.recognizer import Answer, Recognizer
from .labeller import Labeller, Sighted
from .recorded import RecordedLabel

_FLICKER_FRAMES, _FLICKER_SHARE, _FLICKER_M = 5, 0.9, 0.03


class Viewer:
    """It takes the frames in order, and follows the memory."""

    def __init__(self, recognizer: Recognizer) -> None:
        self._recognizer = recognizer
        self._labeller = Labeller(self, lambda: RecordedLabel(recognizer.threshold))
        self._past: deque[list[tuple[Track, RecordedLabel]]] = deque(maxlen=_FLICKER_FRAMES)
        self._has_candidates = True  # an empty memory has none, and needs nothing encoded

    def see(self, followed: Followed, pool: Executor | None = None) -> list[Sighted]:
        if self._recognizer.refresh():
            self._has_candidates = True
            self._labeller.labels.clear()
            self._past.clear()
        self._labeller.follow(followed.tracks, followed.ids)
        labels = self._labeller.labels
        for track in followed.tracks:
            if labels[track.id].is_in_doubt and (label := self._before_a_flicker(track)):
                labels[track.id] = label.copy()
        objects = self._labeller.label(followed.frame, followed.tracks, pool=pool)
        self._past.appendleft([(track, labels[track.id].copy()) for track in followed.tracks])
        return objects

    def describe(self, frame: Frame, found: Segment) -> Description | None:
        return self._recognizer.encoder.encode(found.crop(frame)) if self._has_candidates else None

    def judge(self, description: Description | None) -> Answer:
        answer = self._recognizer.judge([description] if description else [])
        self._has_candidates = bool(answer.candidates)
        return answer

    def _before_a_flicker(self, track: Track) -> RecordedLabel | None:
        """Its pixels have stayed, and its outline has jumped back to that of a moment ago."""
        if track.is_sure or track.was_missing or track.kept_share < _FLICKER_SHARE:
            return None
        for earlier, label in (pair for frame in [*self._past][1:] for pair in frame):
            if (
                label.is_of_a_video
                and math.dist(earlier.segment.position_m, track.segment.position_m) < _FLICKER_M
                and earlier.look.change(track.look) <= label.max_step
            ):
                return label
        return None
