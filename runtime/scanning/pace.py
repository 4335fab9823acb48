"""How long backends take for a frame of an object as large as a mug, at 1 mm."""

import time
from collections.abc import Callable
from dataclasses import replace

from ..frames import Array, Intrinsics
from .alignment import EXACT, ROUGH
from .backend import Backend
from .egg import BOUNDS_M, egg_pose, film_egg

_CAMERA = Intrinsics(200, 180, 300.0, 300.0, 99.5, 89.5)
_SCALE, _VOXEL_M = 2.0, 0.001
_ROUNDS, _FRAMES = 6, 4  # a prediction serves for about so many frames


def frame_times_s(*openers: Callable[[Array, float], Backend]) -> list[float]:
    """They take turns, and each one's best round counts: the others hold start-up and noise."""
    last_pose, pose = egg_pose(0.3), egg_pose(0.335)
    (_, last), (frame, view) = (film_egg(each, _CAMERA, _SCALE) for each in (last_pose, pose))
    samples, surface_m = last.samples(last.mask), view.surface.points_m[view.mask]

    def round_s(backend: Backend) -> float:
        started_s = time.perf_counter()
        backend.predict(pose, _CAMERA)
        for _ in range(_FRAMES):
            backend.fuse(frame, pose, surface_m)
            found, unsent = last_pose, replace(view)  # a GPU would recognise the same view
            for stages in (ROUGH, EXACT):
                ((found, _fit),) = backend.align(samples, last_pose, unsent, [found], stages)
        return time.perf_counter() - started_s

    backends = [each(_SCALE * BOUNDS_M, _VOXEL_M) for each in openers]
    rounds_s = [[round_s(backend) for backend in backends] for _ in range(_ROUNDS)]
    return [min(own_s) / _FRAMES for own_s in zip(*rounds_s, strict=True)]
