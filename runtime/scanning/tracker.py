"""The camera's pose relative to the object, whichever of the two is moving."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..frames import Array, Frame, Intrinsics
from ..geometry import UP, angle_rad, inverse, shift, transform, turn_about
from ..perception.planes import plane_frame
from ..perception.segmentation import UPRIGHT_CAMERA, Segment, segment
from ..perception.surface import measure_surface
from .alignment import EXACT, ROUGH, Fit, Stage
from .keyframes import Reference
from .model import Model
from .odometry import Odometry
from .sighting import Sighting, look
from .view import make_view

_FRESH_RAD, _FRESH_FRAMES = np.radians(9), 8
_BIG_STEP_RAD = np.radians(6)
_TURNS_RAD = np.radians([0, 15, -15, 30, -30, 45, -45])
_SHIFTS_M = (0.008, -0.008, 0.016, -0.016, 0.026, -0.026)
_SAME_HUE, _SAME_BRIGHTNESS = 0.2, 0.6  # as logarithms of ratios
_CONFIDENT_SCORE = 0.6
_SEARCHED_SEGMENTS, _SEARCHED_KEYFRAMES = 3, 12
_BETTER = 0.02  # by which a less expected pose must win: symmetric objects tie


@dataclass(frozen=True)
class Match:
    sighting: Sighting
    object_from_camera: Array
    fit: Fit
    reference: Reference

    @property
    def known_m(self) -> Array:
        """The reference's samples, in this camera's frame."""
        camera_from_reference = inverse(self.object_from_camera) @ self.reference.object_from_camera
        return transform(camera_from_reference, self.reference.samples.points_m)


class Tracker:
    def __init__(self, model: Model, first: Frame, object_from_camera: Array) -> None:
        self._model = model
        self._pose = object_from_camera
        self._own_motion = np.eye(4)  # the last step, less what the camera's motion explains
        self._prediction: Reference | None = None
        self._prediction_age = 0
        self.is_lost = False
        self._odometry = Odometry(model)
        self._move_with_camera(first)

    def track(self, frame: Frame) -> Match | None:
        """None if the object is not found: the pose then follows the camera alone."""
        is_given = self._odometry.has_pose and frame.world_from_camera is not None
        guessed_rad = self._move_with_camera(frame) * (not is_given)
        match = self._follow(frame)
        if match is None or self._is_doubtful(match, guessed_rad):
            match = _best([*([match] if match else []), *self._search(frame)])
        if match is not None:
            match = self._settle(self._unstuck(match))
        if match is None or not _is_right(match.fit) or (self.is_lost and not self._is_same(match)):
            self._own_motion, self.is_lost = np.eye(4), True
            return None
        own_motion = match.object_from_camera @ inverse(self._pose)
        self._own_motion = np.eye(4) if self.is_lost else own_motion
        self._pose, self.is_lost = match.object_from_camera, False
        return match

    def _move_with_camera(self, frame: Frame) -> float:
        """Returns the angle that the camera turned."""
        extent = self._model.extent
        box = np.zeros(4, int) if extent.is_scene else extent.pixel_box(frame, self._pose, 0.0)
        motion = self._odometry.step(frame, box)
        self._pose = self._pose @ motion
        return angle_rad(motion)

    def _follow(self, frame: Frame) -> Match | None:
        """Try the object at rest, and then carrying on as it last moved."""
        sighting = look(frame, self._pose, self._model.extent)
        if sighting is None:
            return None
        guesses = [self._pose]
        if angle_rad(self._own_motion) > np.radians(1):
            guesses.append(self._own_motion @ self._pose)
        last = self._model.keyframes.frames[-1]
        return _best(self._align(last, sighting, guesses, ROUGH))

    def _is_doubtful(self, match: Match, guessed_rad: float) -> bool:
        step_rad = max(angle_rad(match.object_from_camera @ inverse(self._pose)), guessed_rad)
        return self.is_lost or step_rad > _BIG_STEP_RAD or match.fit.score < _CONFIDENT_SCORE

    def _search(self, frame: Frame) -> Iterator[Match]:
        """Lay the last view on each likely segment at several turns; once lost, every side."""
        keyframes, extent = self._model.keyframes, self._model.extent
        references = [(keyframes.frames[-1], _TURNS_RAD)]
        if self.is_lost:
            spread = keyframes.spread(_SEARCHED_KEYFRAMES, extent.centre_m)
            references += [(keyframe, _TURNS_RAD[:1]) for keyframe in spread]
        places: Sequence[Segment | None] = [None]  # a scene is sought where it was
        if not extent.is_scene:
            expected_m = transform(inverse(self._pose), extent.centre_m)
            places = sorted(segment(frame), key=lambda s: np.linalg.norm(s.position_m - expected_m))
        for place in places[: _SEARCHED_SEGMENTS if self.is_lost else 1]:
            for reference, turns_rad in references:
                guess, centre_m = _laid_on(reference, place, extent.is_supported)
                if sighting := look(frame, guess, extent):
                    guesses = [turn_about(centre_m, UP * each) @ guess for each in turns_rad]
                    yield from self._align(reference, sighting, guesses, ROUGH)

    def _unstuck(self, match: Match) -> Match:
        """A flat side fits anywhere along itself, and its print draws it in only from close by."""
        if match.fit.texture_agreement > _CONFIDENT_SCORE:
            return match
        pose = match.object_from_camera
        guesses = [shift(shift_m * pose[:3, 0]) @ pose for shift_m in _SHIFTS_M]
        shifted = self._align(match.reference, match.sighting, guesses, ROUGH[1:])
        return _best([match, *shifted]) or match

    def _settle(self, match: Match) -> Match:
        """Frame to model. A prediction serves until the view has moved or the model has grown."""
        pose, prediction = match.object_from_camera, self._prediction
        self._prediction_age += 1
        if (
            prediction is None
            or self._prediction_age >= min(_FRESH_FRAMES, len(self._model.keyframes.frames))
            or angle_rad(pose @ inverse(prediction.object_from_camera)) > _FRESH_RAD
        ):
            prediction = self._predict(pose, match.sighting.view.surface.intrinsics)
        settled = self._exact(prediction, match)
        if _is_right(settled.fit) and prediction is not self._prediction:
            self._prediction, self._prediction_age = prediction, 0
        # If little of the model shows, the last frame may be a sliver that would fit anything.
        is_in_view = settled.fit.matched + settled.fit.contradicted + settled.fit.hidden > 0.4
        if settled.fit.score >= _CONFIDENT_SCORE or self.is_lost or not is_in_view:
            return settled
        # As a loop closes, drift doubles the model. The last frame still fits; refinement mends it.
        return max(settled, self._exact(match.reference, match), key=lambda each: each.fit.score)

    def _exact(self, reference: Reference, rough: Match) -> Match:
        (match,) = self._align(reference, rough.sighting, [rough.object_from_camera], EXACT)
        # Fine print that was seen only from a slant need not agree, if the coarse pattern does.
        agreement = max(match.fit.texture_agreement, rough.fit.texture_agreement)
        return replace(match, fit=replace(match.fit, texture_agreement=agreement))

    def _align(
        self,
        reference: Reference,
        sighting: Sighting,
        guesses: list[Array],
        stages: tuple[Stage, ...],
    ) -> list[Match]:
        found = self._model.align(reference, sighting.view, guesses, stages)
        return [Match(sighting, pose, fit, reference) for pose, fit in found]

    def _is_same(self, match: Match) -> bool:
        """Finding an object again takes more proof than following it."""
        fit = match.fit
        if fit.matched < max(0.5, 4 * fit.hidden) or fit.texture_agreement < 0.55:
            return False
        # Texture says nothing of a plain or small object, so its mean colour must fit too.
        seen = _log_color(match.sighting, match.sighting.pixels_at(match.known_m))
        shifts = [seen - _log_color(k.sighting, k.own_pixels) for k in self._model.keyframes.frames]
        return any(np.ptp(s) < _SAME_HUE and abs(s.mean()) < _SAME_BRIGHTNESS for s in shifts)

    def _predict(self, pose: Array, intrinsics: Intrinsics) -> Reference:
        depth_m, color_rgb = self._model.predict(pose, intrinsics)
        surface = measure_surface(depth_m, intrinsics, 1)
        height_m = surface.points_m @ pose[2, :3].astype(np.float32) + np.float32(pose[2, 3])
        mask = (surface.depth_m > 0) & (height_m > 1.5 * self._model.extent.floor_m)
        return Reference(make_view(surface, color_rgb, mask).samples(mask), pose)


def level_frame(found: Segment) -> Array:
    """`level_from_camera`: z up from the support, with the origin under the segment."""
    matrix = plane_frame(found.support.equation if found.support else UPRIGHT_CAMERA)
    axes = 2 if found.support else 3
    matrix[:axes, 3] -= transform(matrix, found.position_m)[:axes]
    return matrix


def _laid_on(
    reference: Reference, found: Segment | None, is_supported: bool
) -> tuple[Array, Array]:
    """The pose that sees the segment where, and from the side that, the reference was seen."""
    seen_m = reference.samples.points_m.sum(axis=0, dtype=float) / max(len(reference.samples), 1)
    centre_m = transform(reference.object_from_camera, seen_m)
    if found is None:
        return reference.object_from_camera, centre_m
    level_from_camera = level_frame(found)
    was_m, now_m = reference.object_from_camera[:3, 3] - centre_m, level_from_camera[:3, 3]
    turn_rad = np.arctan2(was_m[1], was_m[0]) - np.arctan2(now_m[1], now_m[0])
    guess = turn_about(np.zeros(3), UP * turn_rad) @ level_from_camera
    axes = 2 if is_supported and found.support else 3
    guess[:axes, 3] += (centre_m - transform(guess, found.position_m))[:axes]
    return guess, centre_m


def _best(matches: list[Match]) -> Match | None:
    best = None
    for match in matches:
        if best is None or match.fit.score > best.fit.score + _BETTER:
            best = match
    return best


def _log_color(sighting: Sighting, pixels: Array) -> Array:
    colors_rgb = sighting.color_rgb.reshape(-1, 3).take(pixels, axis=0)
    return np.asarray(np.log(16 + colors_rgb.sum(axis=0) / max(len(pixels), 1)))


def _is_right(fit: Fit) -> bool:
    return fit.matched > max(0.25, 2 * fit.contradicted) and fit.texture_agreement > 0.3
