"""Answers for the frames of a recording."""

from concurrent.futures import Executor

from ..frames import Frame
from ..perception.segmentation import Segment
from ..perception.video import Followed
from ..recognition.description import Description
from ..recognition.recognizer import Answer, Recognizer
from .labeller import Labeller, Sighted
from .recorded import RecordedLabel
from .shot import Shot


class Viewer:
    """It takes the frames in order, and follows the memory."""

    def __init__(self, recognizer: Recognizer) -> None:
        self._recognizer = recognizer
        self._labeller = Labeller(self, lambda: RecordedLabel(recognizer.threshold))
        self._shot: Shot | None = None
        self._has_candidates = True  # an empty memory has none, and needs nothing encoded

    def see(self, followed: Followed, pool: Executor | None = None) -> list[Sighted]:
        if self._recognizer.refresh():
            self._has_candidates = True
            self._labeller.labels.clear()
            self._shot = None
        self._labeller.follow(followed.tracks, followed.ids)
        if (
            self._shot
            and self._has_candidates
            and self._shot.go_on(followed.picture, followed.tracks)
        ):
            self._shot.recall(self._labeller.labels)
        else:
            self._shot = Shot(followed.picture, followed.tracks)
        objects = self._labeller.label(followed.frame, followed.tracks, pool=pool)
        self._shot.keep(self._labeller.labels)
        return objects

    def describe(self, frame: Frame, found: Segment) -> Description | None:
        return self._recognizer.encoder.encode(found.crop(frame)) if self._has_candidates else None

    def judge(self, description: Description | None) -> Answer:
        answer = self._recognizer.judge([description] if description else [])
        self._has_candidates = bool(answer.candidates)
        return answer
