"""A scan of one tracked object as its frames come, and when that ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..cloud import Cloud
from ..config import Learning
from ..crops import Crop
from ..errors import FirstsightError
from ..frames import Array
from ..link.control_messages import Json
from ..link.messages import Refused
from ..mesh import Mesh
from ..perception.tracks import MAX_ABSENCE_S, Track
from ..rendering.coverage import Coverage
from ..scanning.scanner import Scanner
from .clouds import cloud_of
from .sight import Seen, Sighted

Ending = Literal[
    "complete", "round", "idle", "timeout", "left", "source_ended", "stopped", "cancelled"
]

_SAME_SIDE = np.cos(np.radians(10))
_SHOWN_ROUND = np.cos(np.radians(60))  # an object that leaves is kept if it showed this much
_MAX_GAP_RAD = np.radians(50)  # between two sides of an object that was seen all round
# After a full turn, only a quite different view is waited for: more turns would only add drift.
_SAME_SIDE_ONCE_ROUND, _IDLE_ONCE_ROUND_S = np.cos(np.radians(25)), 0.4
_WHOLE, _WHOLE_ONCE_ROUND = 0.85, 0.7  # the coverage from which an object is not partial
_FIRST_FRAMES = 6  # fused even if they are alike, to average the noise
_STILL_EVERY_S, _STILL_CHANGE = 0.3, 0.06
_REPORT_EVERY_S = 0.5
_MIN_CROPS = 3


@dataclass(frozen=True)
class Wish:
    track_id: int
    is_ordered: bool  # by a command, so it waits for the robot's moves and is always kept
    name: str | None = None  # that the command gave
    label: str | None = None  # that the track had at the start


@dataclass(frozen=True)
class Gathered:
    crops: list[Crop]  # that differ enough to be kept
    mesh: Mesh | None = None
    coverage: float = 0.0
    is_whole: bool = False
    clouds: Sequence[Cloud] = ()  # one of each side


class LiveScan:
    def __init__(self, wish: Wish, track: Track, settings: Learning) -> None:
        self.wish = wish
        self.track = track  # as last seen; the id changes if the object is lost and found
        self.track_ids = {track.id}
        self.ending: Ending | None = None
        self._settings = settings
        self._scanner = Scanner()
        self._sides = np.empty((0, 3))
        self._coverage, self._covered_sides = Coverage(0.0, None), 0
        self._first_crops: list[Crop] = []
        self._clouds: list[Cloud] = []
        self._fed: Track | None = None
        self._is_tracking, self._is_round = True, False
        self._began_s: float | None = None
        self._tracked_s = self._new_side_s = self._report_s = 0.0

    def add(self, seen: Seen) -> Json | None:
        """The progress, whenever that is worth telling."""
        now_s = seen.time_s
        if self._began_s is None:
            self._began_s = self._tracked_s = self._new_side_s = now_s
            self._report_s = now_s + _REPORT_EVERY_S
        was_tracking, self._is_tracking = self._is_tracking, self._follow(seen)
        if self._is_tracking:
            self._tracked_s = now_s
        is_due = now_s >= self._report_s or self._is_tracking != was_tracking
        if now_s >= self._report_s:
            self._report_s = now_s + _REPORT_EVERY_S
            if len(self._sides) > self._covered_sides:
                self._coverage, self._covered_sides = self._scanner.coverage(), len(self._sides)
        self.ending = self.ending or self._ending(now_s, self._began_s)
        return self.progress() if is_due else None

    def progress(self) -> Json:
        look_from = self._coverage.look_from
        return {
            "track": self.track.id,
            "state": "tracking" if self._is_tracking else "lost",
            "coverage": round(self._coverage.share, 3),
            "look_from": None if look_from is None else look_from.round(3).tolist(),
        }

    def finish(self) -> Gathered:
        if self.ending == "cancelled":
            raise Refused("cancelled", "the scan was cancelled", "start another")
        if not (self.wish.is_ordered or self._is_worth_keeping()):
            raise Refused(
                "not_steady", "the object moved away before it was learned", "let it stand still"
            )
        if not self._scanner.frames_tracked:
            raise Refused("no_frame", "the scan ended before it saw the object", "scan for longer")
        try:
            scan = self._scanner.finish()
        except FirstsightError:
            # Shiny or thin things give poor depth. One that stood still is known by its picture.
            if self.wish.is_ordered or _spread(self._sides) < _SHOWN_ROUND:
                raise
            return Gathered(self._first_crops, clouds=self._clouds)
        crops = scan.crops[: max(_MIN_CROPS, len(self._sides))] or self._first_crops
        is_whole = scan.coverage.share >= (_WHOLE_ONCE_ROUND if self._is_round else _WHOLE)
        return Gathered(crops, scan.mesh, scan.coverage.share, is_whole, self._clouds)

    def _follow(self, seen: Seen) -> bool:
        own = seen.find(self.track.id)
        if not self._scanner.frames_tracked:
            pose = self._scanner.start(seen.frame, own.track.segment) if own else None
        elif own is None:
            # A sharp turn can break a track. The model knows the object better than one frame.
            if (own := self._successor(seen)) is not None:
                self._scanner.doubt()
            pose = self._scanner.add(seen.frame) if own else None
        elif self._is_nothing_new(seen, own.track):
            self.track = own.track
            return True
        else:
            pose = self._scanner.add(seen.frame)
        if own is None or pose is None:
            return False
        self.track = self._fed = own.track
        self.track_ids.add(own.track.id)
        if len(self._first_crops) < _MIN_CROPS:
            self._first_crops.append(own.track.segment.crop(seen.frame))
        side = self._scanner.side(pose)
        if not (
            self._sides @ side > (_SAME_SIDE_ONCE_ROUND if self._is_round else _SAME_SIDE)
        ).any():
            self._sides, self._new_side_s = np.vstack([self._sides, side]), seen.time_s
            self._clouds.append(cloud_of(seen.frame, own.track.segment))
            around_rad = np.sort(np.arctan2(self._sides[:, 1], self._sides[:, 0]))
            gaps_rad = np.diff(around_rad, append=around_rad[0] + 2 * np.pi)
            self._is_round = bool(gaps_rad.max() < _MAX_GAP_RAD)
        return True

    def _successor(self, seen: Seen) -> Sighted | None:
        was = self.track.segment
        reach_m = float(np.linalg.norm(np.ptp(was.points_m, axis=0))) / 3
        for each in seen.objects:
            is_new = each.track.steady_since_s > self.track.time_s
            if is_new and np.linalg.norm(each.track.segment.position_m - was.position_m) < reach_m:
                return each
        return None

    def _is_nothing_new(self, seen: Seen, track: Track) -> bool:
        return (
            self._fed is not None
            and self._is_tracking
            and self._scanner.frames_tracked >= _FIRST_FRAMES
            and seen.is_camera_still
            and track.time_s < self._fed.time_s + _STILL_EVERY_S
            and track.look.change(self._fed.look) < _STILL_CHANGE
        )

    def _ending(self, now_s: float, began_s: float) -> Ending | None:
        settings, is_ordered = self._settings, self.wish.is_ordered
        if self._coverage.share and self._coverage.look_from is None:
            return "complete"
        if now_s - self._tracked_s > (settings.idle_s if is_ordered else MAX_ABSENCE_S):
            return "left"
        if now_s - began_s > settings.max_scan_s:
            return "timeout"
        if is_ordered or not self._is_tracking:
            return None
        if self._is_round and now_s - self._new_side_s > _IDLE_ONCE_ROUND_S:
            return "round"
        return "idle" if now_s - self._new_side_s > settings.idle_s else None

    def _is_worth_keeping(self) -> bool:
        """A passer-by neither stays put nor shows itself round."""
        if self.ending in ("complete", "stopped") or _spread(self._sides) < _SHOWN_ROUND:
            return True
        if self.ending == "source_ended":
            return self._is_tracking and self.track.steady_s >= self._settings.steady_s
        return self.ending != "left" and self.track.steady_s >= 0.8 * self._settings.idle_s


def _spread(sides: Array) -> float:
    """The cosine between the two that lie farthest apart."""
    return float((sides @ sides.T).min(initial=1.0))
