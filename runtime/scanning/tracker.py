"""The camera's pose relative to the object, whichever of the two is moving."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..frames import Array, Frame, Intrinsics
from ..geometry import UP, angle_rad, inverse, transform, turn_about
from ..perception.planes import plane_frame
from ..perception.segmentation import UPRIGHT_CAMERA, Segment, segment
from ..perception.surface import measure_surface
from .alignment import EXACT, ROUGH, Fit, align
from .keyframes import Keyframes, Reference
from .odometry import Odometry
from .prediction import predict
from .sighting import Extent, Sighting, look
from .view import make_view
from .volume import Volume

_FLOOR_M = 0.003  # the volume holds a skirt of the support, which is no part of the model
_FRESH_RAD, _FRESH_FRAMES = np.radians(5), 8
_BIG_STEP_RAD = np.radians(6)
_TURNS_RAD = np.radians([0, 15, -15, 30, -30, 45, -45])
_CONFIDENT_SCORE = 0.6
_SEARCHED_SEGMENTS, _SEARCHED_KEYFRAMES = 3, 12
_BETTER = 0.02  # by which a less expected pose must win: symmetric objects tie


@dataclass(frozen=True)
class Match:
    sighting: Sighting
    object_from_camera: Array
    fit: Fit
    reference: Reference


class Tracker:
    def __init__(
        self,
        volume: Volume,
        keyframes: Keyframes,
        first: Frame,
        object_from_camera: Array,
        extent: Extent,
    ) -> None:
        self._volume = volume
        self._keyframes = keyframes
        self._odometry = Odometry()
        self._odometry.step(first, extent.pixel_box(first, object_from_camera, 0.0))
        self._pose = object_from_camera
        self._own_motion = np.eye(4)  # the last step, less what the camera's motion explains
        self._model: Reference | None = None
        self._model_age = 0
        self._is_lost = False

    def track(self, frame: Frame, extent: Extent) -> Match | None:
        """None if the object is not found: the pose then follows the camera alone."""
        had_pose = self._odometry.has_pose
        motion = self._odometry.step(frame, extent.pixel_box(frame, self._pose, 0.0))
        self._pose = expected = self._pose @ motion
        is_given = had_pose and frame.world_from_camera is not None

        match = self._follow(frame, extent)
        if match is None or self._is_doubtful(match, motion, is_given):
            match = _best([*([match] if match else []), *self._search(frame, extent)])
        if match is not None:
            match = self._settle(match, extent)
        if match is None or not _is_right(match.fit, self._is_lost and not is_given):
            self._own_motion, self._is_lost = np.eye(4), True
            return None
        self._pose = match.object_from_camera
        self._own_motion = np.eye(4) if self._is_lost else self._pose @ inverse(expected)
        self._is_lost = False
        return match

    def _follow(self, frame: Frame, extent: Extent) -> Match | None:
        """Try the object at rest, and then carrying on as it last moved."""
        sighting = look(frame, self._pose, extent)
        if sighting is None:
            return None
        guesses = [self._pose]
        if angle_rad(self._own_motion) > np.radians(1):
            guesses.append(self._own_motion @ self._pose)
        return _best([_rough(self._keyframes.frames[-1], sighting, guess) for guess in guesses])

    def _is_doubtful(self, match: Match, motion: Array, is_given: bool) -> bool:
        own_step = match.object_from_camera @ inverse(self._pose)
        step_rad = max(angle_rad(own_step), 0.0 if is_given else angle_rad(motion))
        return self._is_lost or step_rad > _BIG_STEP_RAD or match.fit.score < _CONFIDENT_SCORE

    def _search(self, frame: Frame, extent: Extent) -> Iterator[Match]:
        """Lay the model on each likely segment at several turns; once lost, every side of it."""
        references = [(self._keyframes.frames[-1], _TURNS_RAD)]
        if self._is_lost:
            spread = self._keyframes.spread(_SEARCHED_KEYFRAMES, extent.centre_m)
            references += [(keyframe, _TURNS_RAD[:1]) for keyframe in spread]
        expected_m = transform(inverse(self._pose), extent.centre_m)
        segments = sorted(segment(frame), key=lambda s: np.linalg.norm(s.position_m - expected_m))
        for found in segments[: _SEARCHED_SEGMENTS if self._is_lost else 1]:
            for reference, turns_rad in references:
                guess, centre_m = _laid_on(reference, found, extent.is_supported)
                sighting = look(frame, guess, extent)
                for turn_rad in turns_rad if sighting else ():
                    yield _rough(reference, sighting, turn_about(centre_m, UP * turn_rad) @ guess)

    def _settle(self, match: Match, extent: Extent) -> Match:
        pose, view = match.object_from_camera, match.sighting.view
        self._model_age += 1
        if (
            self._model is None
            or self._model_age >= min(_FRESH_FRAMES, len(self._keyframes.frames))
            or angle_rad(pose @ inverse(self._model.object_from_camera)) > _FRESH_RAD
        ):
            model = self._predict(pose, view.surface.intrinsics, extent)
        else:
            model = self._model
        settled = _exact(model, match)
        if _is_right(settled.fit, False) and model is not self._model:
            self._model, self._model_age = model, 0
        if settled.fit.score >= _CONFIDENT_SCORE:
            return settled
        # As a loop closes, drift doubles the model. The last frame still fits; refinement mends it.
        return max(settled, _exact(match.reference, match), key=lambda each: each.fit.score)

    def _predict(self, pose: Array, intrinsics: Intrinsics, extent: Extent) -> Reference:
        depth_m, color_rgb = predict(self._volume, pose, intrinsics)
        surface = measure_surface(depth_m, intrinsics, 1)
        mask = surface.depth_m > 0
        if extent.is_supported:
            mask &= surface.points_m @ pose[2, :3].astype(np.float32) > _FLOOR_M - pose[2, 3]
        return Reference(make_view(surface, color_rgb, mask).samples(mask), pose)


def level_frame(found: Segment) -> Array:
    """`level_from_camera`: z up from the support, with the origin under the segment."""
    matrix = plane_frame(found.support.equation if found.support else UPRIGHT_CAMERA)
    axes = 2 if found.support else 3
    matrix[:axes, 3] -= transform(matrix, found.position_m)[:axes]
    return matrix


def _laid_on(reference: Reference, found: Segment, is_supported: bool) -> tuple[Array, Array]:
    """The pose that sees the segment where, and from the side that, the reference was seen."""
    seen_m = reference.samples.points_m.sum(axis=0, dtype=float) / max(len(reference.samples), 1)
    centre_m = transform(reference.object_from_camera, seen_m)
    level_from_camera = level_frame(found)
    was_m, now_m = reference.object_from_camera[:3, 3] - centre_m, level_from_camera[:3, 3]
    turn_rad = np.arctan2(was_m[1], was_m[0]) - np.arctan2(now_m[1], now_m[0])
    guess = turn_about(np.zeros(3), UP * turn_rad) @ level_from_camera
    axes = 2 if is_supported and found.support else 3
    guess[:axes, 3] += (centre_m - transform(guess, found.position_m))[:axes]
    return guess, centre_m


def _rough(reference: Reference, sighting: Sighting, guess: Array) -> Match:
    pose, fit = align(reference.samples, reference.object_from_camera, sighting.view, guess, ROUGH)
    return Match(sighting, pose, fit, reference)


def _exact(reference: Reference, rough: Match) -> Match:
    view, guess = rough.sighting.view, rough.object_from_camera
    pose, fit = align(reference.samples, reference.object_from_camera, view, guess, EXACT)
    # Fine print that was seen only from a slant need not agree, if the coarse pattern does.
    agreement = max(fit.texture_agreement, rough.fit.texture_agreement)
    return Match(rough.sighting, pose, replace(fit, texture_agreement=agreement), reference)


def _best(matches: list[Match]) -> Match | None:
    best = None
    for match in matches:
        if best is None or match.fit.score > best.fit.score + _BETTER:
            best = match
    return best


def _is_right(fit: Fit, is_recovering: bool) -> bool:
    """Finding an object again takes more proof than following it."""
    if fit.contradicted > 0.5 * fit.matched:
        return False
    if is_recovering:
        return fit.matched > 0.5 and fit.texture_agreement > 0.55
    return fit.matched > 0.25 and fit.texture_agreement > 0.3
