"""The heavy steps of one scan, which either the CPU or a GPU carries out."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ..frames import Array, Frame, Intrinsics
from .alignment import Fit, Stage, align, pair_system
from .prediction import predict
from .view import Samples, View
from .volume import Volume


class Backend(Protocol):
    """It owns the scan's volume. One thread may use it at a time."""

    def fuse(self, frame: Frame, object_from_camera: Array, surface_m: Array) -> None: ...

    def predict(self, object_from_camera: Array, intrinsics: Intrinsics) -> tuple[Array, Array]: ...

    def align(
        self,
        samples: Samples,
        object_from_source: Array,
        view: View,
        guesses: Sequence[Array],
        stages: tuple[Stage, ...],
    ) -> list[tuple[Array, Fit]]:
        """The view's pose, from each guess."""

    def pair_systems(
        self,
        samples: Sequence[Samples],
        views: Sequence[View],
        poses: Sequence[Array],
        pairs: Sequence[tuple[int, int]],
        stage: Stage,
    ) -> Array:
        """For each pair of frames, the system of the first's samples in the second's view."""

    def volume(self) -> Volume:
        """In the CPU's memory, to be meshed."""


class CpuBackend:
    """The reference."""

    def __init__(self, bounds_m: Array, voxel_m: float) -> None:
        self._volume = Volume(bounds_m, voxel_m)

    def fuse(self, frame: Frame, object_from_camera: Array, surface_m: Array) -> None:
        self._volume.fuse(frame, object_from_camera, surface_m)

    def predict(self, object_from_camera: Array, intrinsics: Intrinsics) -> tuple[Array, Array]:
        return predict(self._volume, object_from_camera, intrinsics)

    def align(
        self,
        samples: Samples,
        object_from_source: Array,
        view: View,
        guesses: Sequence[Array],
        stages: tuple[Stage, ...],
    ) -> list[tuple[Array, Fit]]:
        return [align(samples, object_from_source, view, guess, stages) for guess in guesses]

    def pair_systems(
        self,
        samples: Sequence[Samples],
        views: Sequence[View],
        poses: Sequence[Array],
        pairs: Sequence[tuple[int, int]],
        stage: Stage,
    ) -> Array:
        return np.array(
            [pair_system(samples[i], poses[i], views[j], poses[j], stage)[0] for i, j in pairs]
        )

    def volume(self) -> Volume:
        return self._volume
