"""How the camera itself moved between frames, judged by everything but the object."""

import numpy as np

from ..frames import Array, Frame
from ..geometry import inverse
from ..perception.surface import measure_surface, shrink_color, working_factor
from .alignment import Stage
from .keyframes import Reference
from .model import Model
from .view import COARSE, FINE, Samples, make_view

_STAGES = (Stage(COARSE, 0.015, 300, 5), Stage(FINE, 0.003, 600, 3))
_MIN_SAMPLES = 150
_MIN_MATCHED = 0.4


class Odometry:
    """Only a guess for the tracker: a turning object does not move with its background."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._samples: Samples | None = None
        self._world_from_previous: Array | None = None
        self._motion = np.eye(4)

    @property
    def has_pose(self) -> bool:
        return self._world_from_previous is not None

    def step(self, frame: Frame, object_box: Array) -> Array:
        """`previous_from_camera`. Poses that the source gives take the place of looking."""
        world_from_previous, self._world_from_previous = (
            self._world_from_previous,
            frame.world_from_camera,
        )
        if world_from_previous is not None and frame.world_from_camera is not None:
            self._samples = None
            return np.asarray(inverse(world_from_previous) @ frame.world_from_camera)
        factor = 4 * working_factor(frame.intrinsics)
        surface = measure_surface(frame.depth_m, frame.intrinsics, factor)
        mask = surface.depth_m > 0
        left, top, right, bottom = object_box // factor
        mask[top:bottom, left:right] = False
        half_rgb = shrink_color(frame.color_rgb, 2)  # halving is OpenCV's fast case
        view = make_view(surface, shrink_color(half_rgb, factor // 2), mask)
        previous, self._samples = self._samples, view.samples(mask)
        guess, self._motion = self._motion, np.eye(4)
        if previous is not None and len(previous) >= _MIN_SAMPLES:
            ((motion, fit),) = self._model.align(
                Reference(previous, np.eye(4)), view, [guess], _STAGES
            )
            if fit.matched >= _MIN_MATCHED:
                self._motion = motion
        return self._motion
