"""The frames that a scan keeps, and their joint refinement, which closes loops."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..frames import Array
from ..geometry import pose
from .alignment import DAMPING, Stage, is_settled, sample_weight, support_system
from .sighting import Sighting
from .view import COARSE, FINE, Samples

MAX_KEYFRAMES = 72
_MIN_KEYFRAMES = 16
_PARTNER_ANGLES_RAD = np.radians([0, 12, 24, 40])
_MAX_PARTNER_ANGLE_RAD = np.radians(60)
_STAGES = (
    Stage(COARSE, 0.012, 150, 3),
    Stage(COARSE, 0.004, 200, 10),
    Stage(FINE, 0.0015, 400, 5),
    Stage(FINE, 0.0004, 1000, 3),
)


@dataclass
class Reference:
    """Samples of the object, from a known pose."""

    samples: Samples
    object_from_camera: Array


@dataclass
class Keyframe(Reference):
    sighting: Sighting
    own_pixels: Array  # flat indices in the view: the segment that is most surely the object
    pixels: Array  # the same, with any other segment that matched the model

    @property
    def points_m(self) -> Array:
        return self.sighting.view.surface.points_m.reshape(-1, 3).take(self.pixels, axis=0)


class Keyframes:
    """A bounded set, thinned where views are most alike, however long the scan runs."""

    def __init__(self, max_pixels: int) -> None:
        self._max_pixels = max_pixels
        self.frames: list[Keyframe] = []

    def add(self, keyframe: Keyframe, centre_m: Array) -> None:
        self.frames.append(keyframe)
        while len(self.frames) > MAX_KEYFRAMES or (
            len(self.frames) > _MIN_KEYFRAMES
            and sum(k.sighting.frame.depth_m.size for k in self.frames) > self._max_pixels
        ):
            crowding = np.sort(self._angles_rad(centre_m), axis=1)[:, 1:3].sum(axis=1)
            # The first defines the object's frame, and the last is what the next is aligned to.
            del self.frames[1 + int(np.argmin(crowding[1:-1]))]

    def spread(self, count: int, centre_m: Array) -> list[Keyframe]:
        """Up to `count`, each as unlike the earlier ones as can be."""
        angles_rad = self._angles_rad(centre_m)
        np.fill_diagonal(angles_rad, -1)
        chosen = [0]
        while len(chosen) < min(count, len(self.frames)):
            chosen.append(int(np.argmax(angles_rad[chosen].min(axis=0))))
        return [self.frames[index] for index in chosen]

    def refine(self, centre_m: Array, pair_systems: Callable[..., Array]) -> None:
        """Move all poses at once so that overlapping views agree, the last and first included."""
        pairs = self._pairs(centre_m)
        samples, views = [k.samples for k in self.frames], [k.sighting.view for k in self.frames]
        for stage in _STAGES:
            for _ in range(stage.iterations):
                poses = [frame.object_from_camera for frame in self.frames]
                systems = pair_systems(samples, views, poses, pairs, stage)
                steps = self._joint_steps(pairs, systems, stage)
                for frame, step in zip(self.frames, steps, strict=True):
                    frame.object_from_camera = pose(step[:3], step[3:]) @ frame.object_from_camera
                if all(is_settled(step, stage) for step in steps):
                    break

    def _joint_steps(self, pairs: list[tuple[int, int]], systems: Array, stage: Stage) -> Array:
        count, weight = len(self.frames), sample_weight(stage, stage.samples)
        hessian, gradient = np.zeros((count, count, 6, 6)), np.zeros((count, 6))
        for i, frame in enumerate(self.frames):
            system = weight * support_system(frame.sighting.view, frame.object_from_camera)
            hessian[i, i], gradient[i] = system[:6, :6] + weight * DAMPING, system[:6, 6]
        for (i, j), system in zip(pairs, systems, strict=True):
            for own, other, sign in ((i, j, -1), (j, i, 1)):
                gradient[own] += sign * system[:6, 6]
                hessian[own, own] += system[:6, :6]
                hessian[own, other] -= system[:6, :6]
        matrix = hessian.transpose(0, 2, 1, 3).reshape(6 * count, -1)
        return np.linalg.solve(matrix, gradient.ravel()).reshape(-1, 6)

    def _pairs(self, centre_m: Array) -> list[tuple[int, int]]:
        """For each view, partners at several angles, before it and after it in time.

        Time runs round in a circle, so that the ends of a scan become partners if they overlap.
        """
        angles_rad = self._angles_rad(centre_m)
        count = len(angles_rad)
        pairs = set()
        for i in range(count):
            ahead = (np.arange(count) - i) % count
            near = (angles_rad[i] < _MAX_PARTNER_ANGLE_RAD) & (ahead > 0)
            for side in (ahead <= count // 2, ahead > count // 2):
                others = np.flatnonzero(near & side)
                if len(others):
                    misses = np.abs(angles_rad[i, others] - _PARTNER_ANGLES_RAD[:, None])
                    pairs |= {(i, int(j)) for j in others[misses.argmin(axis=1)]}
        return sorted(pairs)

    def _angles_rad(self, centre_m: Array) -> Array:
        eyes_m = np.array([frame.object_from_camera[:3, 3] for frame in self.frames]) - centre_m
        directions = eyes_m / np.linalg.norm(eyes_m, axis=1, keepdims=True)
        return np.asarray(np.arccos((directions @ directions.T).clip(-1, 1)))
