"""The answers given since the last cut, which still hold for whatever has stayed in its place.

A track knows only the frame before, and is in doubt whenever its outline jumps. Here a segment is
compared, through the camera's motion, with the very frames in which answers were given.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ..frames import Array
from ..geometry import angle_rad, inverse, transform
from ..perception.imprints import Imprint
from ..perception.motion import motion_between
from ..perception.picture import Picture
from ..perception.tracks import Track
from .labels import UNCHANGED_S
from .recorded import NOISE, RecordedLabel

_KEPT_MOMENTS = 30
_STILL_RAD, _VIDEO_MOVES = 0.005, 2  # a camera that moves in so many steps running is filming
_SAME_OUTLINE, _AMONG_STRANGERS = 0.75, 0.6  # shares of a segment
_STRANGER_CHANGE = 0.2  # since its view, if none of it came abruptly


@dataclass
class _Moment:
    picture: Picture
    tracks: list[Track]
    imprints: list[Imprint]
    shot_from_camera: Array
    # By segment: the label that its view gave, or None if it borrowed one.
    views: dict[int, RecordedLabel | None] = field(default_factory=dict)

    @property
    def time_s(self) -> float:
        return self.tracks[0].time_s

    def change(self, index: int, other: "_Moment") -> float:
        return self.imprints[index].change(other.picture, self._to(other))

    def shares(self, index: int, other: "_Moment") -> Array:
        return self.imprints[index].shares(other.picture, self._to(other))

    def turn_rad(self, index: int, other: "_Moment") -> float:
        """How far the camera has gone round a segment, or rolled. Coming closer counts as well."""
        motion, now_m = self._to(other), self.tracks[index].segment.position_m
        distance_m = min(math.hypot(*now_m), math.hypot(*transform(motion, now_m)))
        roll_rad = math.atan2(motion[1, 0], motion[0, 0])
        return max(math.hypot(*motion[:3, 3]) / distance_m, abs(roll_rad))

    def _to(self, other: "_Moment") -> Array:
        return np.asarray(inverse(other.shot_from_camera) @ self.shot_from_camera)


class Shot:
    """It begins with one frame. For each: `go_on`, `recall` before encoding, and `keep` after."""

    def __init__(self, picture: Picture, tracks: list[Track]) -> None:
        self._before = self._now = _moment(picture, tracks, np.eye(4))
        self._kept: deque[_Moment] = deque(maxlen=_KEPT_MOMENTS)  # the newest first
        self._is_video, self._moves = False, 0

    def go_on(self, picture: Picture, tracks: list[Track]) -> bool:
        """False at a cut, which ends the shot."""
        motion = motion_between(self._now.picture, picture)
        if motion is not None:
            shot_from_camera = self._now.shot_from_camera @ inverse(motion)
            self._before, self._now = self._now, _moment(picture, tracks, shot_from_camera)
            self._moves = self._moves + 1 if angle_rad(motion) > _STILL_RAD else 0
        return motion is not None

    def recall(self, labels: dict[int, RecordedLabel]) -> None:
        """Replaces the labels that want a view, where an earlier one will do."""
        now, before = self._now, self._before
        self._is_video = self._is_video or self._moves >= _VIDEO_MOVES or self._is_smooth(labels)
        for index, track in enumerate(now.tracks if self._is_video else ()):
            own = labels[track.id]
            if own.is_stranger and self._has_gone_round(index, own):
                own.kept_share = 0.0  # its tiny look may be the same, and yet show more by now
            if (own.needs_view or own.overdue_s(track) > 0) and now.change(index, before) <= NOISE:
                labels[track.id] = self._recalled(index, own) or own

    def keep(self, labels: dict[int, RecordedLabel]) -> None:
        now = self._now
        for index, track in enumerate(now.tracks):
            if (label := labels[track.id]).is_borrowed:
                now.views[index] = None
            elif label.voted_s == now.time_s:
                now.views[index] = label.copy()
        if now.views:
            self._kept.appendleft(now)

    def _is_smooth(self, labels: dict[int, RecordedLabel]) -> bool:
        """Stills from one tripod share a room too, but objects come and go between them."""
        followed = {
            t.id for t in self._now.tracks if labels[t.id].is_of_a_video and not t.was_missing
        }
        return all(
            track.id in followed or one.change(index, other) <= NOISE
            for one, other in ((self._now, self._before), (self._before, self._now))
            for index, track in enumerate(one.tracks)
        )

    def _has_gone_round(self, index: int, own: RecordedLabel) -> bool:
        viewed = (then for then in self._kept if own.voted_s == then.time_s)
        return any(self._now.turn_rad(index, then) > own.max_turn_rad for then in viewed)

    def _recalled(self, index: int, own: RecordedLabel) -> RecordedLabel | None:
        """The newest view of the same outline decides, even if it no longer holds."""
        now, overlaps = self._now, []
        for then in self._recent():
            overlaps.append((then, shares := now.shares(index, then)))
            same = int(shares.argmax())
            if (
                same in then.views
                and shares[same] >= _SAME_OUTLINE
                and then.shares(same, now)[index] >= _SAME_OUTLINE
            ):
                label = then.views[same]
                if label and self._holds(label, index, then, same):
                    return own.recalled(label)
                return None
        return self._borrowed(index, own, overlaps) if own.is_in_doubt and own.is_stranger else None

    def _borrowed(
        self, index: int, own: RecordedLabel, overlaps: list[tuple[_Moment, Array]]
    ) -> RecordedLabel | None:
        """A new piece or union of strangers is one too. Most such outlines never come again."""
        for then, shares in overlaps:
            views = {part: label for part, label in then.views.items() if label and shares[part]}
            if shares[[*views]].sum() >= _AMONG_STRANGERS:
                label = views[max(views, key=lambda part: shares[part])]
                are_strangers = all(each.is_stranger for each in views.values())
                if are_strangers and self._holds(label, index, then):
                    return own.recalled(label, is_borrowed=True)
                break
        return None

    def _holds(
        self, label: RecordedLabel, index: int, then: _Moment, same: int | None = None
    ) -> bool:
        """`same` is the view's segment, where it has the same outline and must all be there."""
        now, allowed = self._now, _STRANGER_CHANGE if label.is_stranger else NOISE
        return (
            now.turn_rad(index, then) <= label.max_turn_rad
            and now.change(index, then) <= allowed
            and (same is None or then.change(same, now) <= allowed)
        )

    def _recent(self) -> Iterator[_Moment]:
        since_s = self._now.time_s - UNCHANGED_S
        return (then for then in self._kept if then.time_s > since_s)


def _moment(picture: Picture, tracks: list[Track], shot_from_camera: Array) -> _Moment:
    imprints = [Imprint(track.segment, picture) for track in tracks]
    return _Moment(picture, tracks, imprints, shot_from_camera)
