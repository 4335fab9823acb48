"""Objects from frame to frame. A place proves nothing: an object's own pixels must reappear.

Spots on each object are followed by optical flow and compared in colour, so a cut, or another
object put in the same place, starts a new track.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

import cv2
import numpy as np

from ..frames import Array, Frame
from ..geometry import inverse, project, transform
from .looks import Look, look_of
from .picture import Picture
from .points import sides
from .segmentation import Segment
from .spots import LOG_LEVELS, SPOTS, choose_spots, flow, levels_at, reappearing
from .surface import working_factor

__all__ = ["MAX_ABSENCE_S", "Look", "Track", "Tracks"]

MAX_ABSENCE_S = 0.5
_SAME_SHARE, _SURE_SHARE = 0.35, 0.8  # of the spots
_SURE_AREA_RATIO, _SURE_CHANGE = 0.75, 0.2
_STEADY_GAP_S = 0.2
_STEADY_M, _STEADY_SIZES = 0.02, 0.3  # a turning object's visible side wanders


@dataclass(frozen=True)
class Track:
    """One object in one frame."""

    id: int
    segment: Segment
    look: Look
    time_s: float
    kept_share: float  # of the spots that it had when last seen
    is_sure: bool  # nearly all of it is as in the frame before; else it may be a lookalike
    steady_since_s: float  # it may have turned since then, but has stayed in its place
    anchor_m: Array  # that place
    step: float = 1.0  # the change of its look since it was last seen
    was_missing: bool = False  # from the frame before

    @property
    def steady_s(self) -> float:
        return self.time_s - self.steady_since_s


@dataclass(frozen=True)
class _Spots:
    track: Track
    pixels_xy: Array  # (SPOTS, 2) float32, at the working size
    levels: Array
    area: int
    world_from_camera: Array | None


class Tracks:
    def __init__(self, tells_steadiness: bool = True) -> None:
        self.is_camera_still = self._tells_steadiness = tells_steadiness
        self._ids = count(1)
        self._known: list[_Spots] = []
        self._grey: Array | None = None
        self._time_s = 0.0

    @property
    def ids(self) -> set[int]:
        """With those that are missing for a moment."""
        return {spots.track.id for spots in self._known}

    def clear(self) -> None:
        self._known, self._grey = [], None

    def update(
        self, frame: Frame, segments: list[Segment], time_s: float, picture: Picture | None = None
    ) -> list[Track]:
        """A track for each segment, in their order. A `picture` of both need not be made again."""
        picture = picture or Picture(frame, segments)
        grey, soft_rgba, owners = picture.grey, picture.soft_rgba, picture.owners
        if self._grey is None or self._grey.shape != grey.shape:
            self._known, self._grey = [], grey
        since_s = min(time_s - MAX_ABSENCE_S, self._time_s)
        known = [each for each in self._known if each.track.time_s >= since_s]

        self.is_camera_still = self._tells_steadiness and _is_still(self._grey, grey, owners < 0)
        places = self._places(known, frame, self._grey, grey)
        claims = sorted(_claims(known, places, soft_rgba, owners, segments), reverse=True)
        earlier: dict[int, tuple[_Spots, float]] = {}
        taken = set()
        for _, share, old, index in claims:
            if old not in taken and index not in earlier:
                taken.add(old)
                earlier[index] = known[old], share
        fresh = [self._fresh(found, frame, picture, time_s) for found in segments]
        for index, new in enumerate(fresh):
            track = self._carried(*earlier[index], new) if index in earlier else None
            fresh[index] = replace(new, track=track or replace(new.track, id=next(self._ids)))
        self._known = fresh + [each for old, each in enumerate(known) if old not in taken]
        self._grey, self._time_s = grey, time_s
        return [each.track for each in fresh]

    def _places(self, known: list[_Spots], frame: Frame, before: Array, grey: Array) -> Array:
        """(tracks, 2, spots, 2): where each spot would be at rest, and where it has flowed to."""
        at_rest = np.array([_at_rest(each, frame) for each in known], np.float32)
        places = np.stack([at_rest.reshape(-1, SPOTS, 2)] * 2, axis=1)
        last = [i for i, each in enumerate(known) if each.track.time_s == self._time_s]
        if last:
            starts_xy = np.concatenate([known[i].pixels_xy for i in last])
            ends = flow(before, grey, starts_xy, np.concatenate(places[last, 0]))
            places[last, 1] = ends.reshape(-1, SPOTS, 2)
        return places

    def _fresh(self, found: Segment, frame: Frame, picture: Picture, time_s: float) -> _Spots:
        window, mask = picture.shrunk(found)
        alpha, soft_rgba = mask.astype(np.uint8), picture.soft_rgba
        pixels_xy = choose_spots(alpha) + np.array([window[1].start, window[0].start], np.float32)
        pose, anchor_m = frame.world_from_camera, found.position_m
        anchor_m = anchor_m if pose is None else transform(pose, anchor_m)
        look, levels = look_of(soft_rgba[window], alpha), levels_at(soft_rgba, pixels_xy)
        track = Track(0, found, look, time_s, 0, False, time_s, anchor_m)
        return _Spots(track, pixels_xy, levels, cv2.countNonZero(alpha), pose)

    def _carried(self, old: _Spots, share: float, new: _Spots) -> Track:
        before, now = old.track, new.track
        step, was_missing = now.look.change(before.look), before.time_s != self._time_s
        is_sure = (
            share >= _SURE_SHARE
            and min(old.area, new.area) >= _SURE_AREA_RATIO * max(old.area, new.area)
            and step < _SURE_CHANGE
        )
        track = replace(
            now, id=before.id, kept_share=share, is_sure=is_sure, step=step, was_missing=was_missing
        )
        if was_missing and now.time_s - before.time_s > _STEADY_GAP_S:
            return track
        has_pose = new.world_from_camera is not None
        if has_pose != (old.world_from_camera is not None) or not (
            has_pose or self.is_camera_still
        ):
            # Nothing tells the object's motion from the camera's.
            return replace(track, steady_since_s=before.steady_since_s)
        size_m = math.hypot(*sides(now.segment.points_m))
        if math.dist(now.anchor_m, before.anchor_m) > max(_STEADY_M, _STEADY_SIZES * size_m):
            return track
        return replace(track, steady_since_s=before.steady_since_s, anchor_m=before.anchor_m)


def _claims(
    known: list[_Spots], places: Array, soft_rgba: Array, owners: Array, segments: list[Segment]
) -> Iterator[tuple[float, float, int, int]]:
    """Strength, share of spots that reappear, earlier track, and segment."""
    for old, spots in enumerate(known):
        shares = reappearing(soft_rgba, owners, len(segments), places[old], spots.levels)
        for index, share in enumerate(shares.tolist()):
            if share < _SAME_SHARE:
                continue
            distances_m = spots.track.segment.position_m[2], segments[index].position_m[2]
            if min(distances_m) > 0.75 * max(distances_m):
                # A track that is still there goes before one that was lost.
                yield share + 2 * spots.track.time_s, share, old, index


def _is_still(before: Array, grey: Array, is_room: Array) -> bool:
    """Whether the room's edges have stayed within a fraction of a pixel. A blank room has."""
    was, now = (cv2.LUT(cv2.blur(each, (3, 3))[::3, ::3], LOG_LEVELS) for each in (before, grey))
    slopes = np.hypot(*np.gradient(now)) / 3
    is_clear = cv2.erode(is_room[::3, ::3].astype(np.uint8), np.ones((5, 5), np.uint8)).view(bool)
    edges: Array = is_clear & (slopes > 0.012)
    if np.count_nonzero(edges) < 0.02 * edges.size:
        return True
    changes = (now - was)[edges]
    return bool(np.median(np.abs(changes - np.median(changes)) / slopes[edges]) < 0.25)


def _at_rest(spots: _Spots, frame: Frame) -> Array:
    if spots.world_from_camera is None or frame.world_from_camera is None:
        return spots.pixels_xy
    was_m = spots.track.segment.position_m
    now_m = transform(inverse(frame.world_from_camera) @ spots.world_from_camera, was_m)
    if now_m[2] < 0.01:
        return spots.pixels_xy
    camera = frame.intrinsics.shrunk(working_factor(frame.intrinsics))
    was_xy, now_xy = project(np.array([was_m, now_m]), camera)
    return np.asarray((spots.pixels_xy - was_xy) * (was_m[2] / now_m[2]) + now_xy)
