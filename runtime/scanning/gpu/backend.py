"""One scan on the GPU, with a stream and memory of its own."""

from collections.abc import Sequence
from contextlib import suppress

from numba import cuda

from ...frames import Array, Frame, Intrinsics
from ..alignment import Fit, Stage
from ..view import Samples, View
from ..volume import Volume
from .aligner import Aligner
from .driver import IS_SIMULATED, attach
from .prediction import Predictor
from .volume import GpuVolume


def gpu_name() -> str:
    if IS_SIMULATED:
        return "numba's CUDA simulator"
    name = cuda.current_context().device.name
    return name.decode() if isinstance(name, bytes) else str(name)


class GpuBackend:
    def __init__(self, bounds_m: Array, voxel_m: float) -> None:
        stream = cuda.stream()
        self._volume = GpuVolume(Volume(bounds_m, voxel_m), stream)
        self._predictor, self._aligner = Predictor(self._volume, stream), Aligner(stream)

    def __del__(self) -> None:
        """Its memory is freed next, maybe on a thread that has never used CUDA."""
        with suppress(Exception):
            attach()

    def fuse(self, frame: Frame, object_from_camera: Array, surface_m: Array) -> None:
        self._volume.fuse(frame, object_from_camera, surface_m)

    def predict(self, object_from_camera: Array, intrinsics: Intrinsics) -> tuple[Array, Array]:
        return self._predictor.predict(object_from_camera, intrinsics)

    def align(
        self,
        samples: Samples,
        object_from_source: Array,
        view: View,
        guesses: Sequence[Array],
        stages: tuple[Stage, ...],
    ) -> list[tuple[Array, Fit]]:
        return self._aligner.align(samples, object_from_source, view, guesses, stages)

    def pair_systems(
        self,
        samples: Sequence[Samples],
        views: Sequence[View],
        poses: Sequence[Array],
        pairs: Sequence[tuple[int, int]],
        stage: Stage,
    ) -> Array:
        return self._aligner.pair_systems(samples, views, poses, pairs, stage)

    def volume(self) -> Volume:
        return self._volume.on_host()
