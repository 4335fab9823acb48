"""The GPU's share of a scan beside the CPU's, from arrays in the CPU's memory to the same."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

import numpy as np

from firstsight.runtime.frames import Array
from firstsight.runtime.geometry import transform
from firstsight.runtime.scanning import self_test
from firstsight.runtime.scanning.alignment import EXACT, ROUGH, Fit
from firstsight.runtime.scanning.backend import Backend, CpuBackend
from firstsight.runtime.scanning.devices import choose_device
from firstsight.runtime.scanning.meshing import extract_mesh
from firstsight.runtime.scanning.model import FINEST_VOXEL_M
from firstsight.runtime.scanning.sighting import Extent, Sighting, look
from firstsight.runtime.scanning.view import Samples

from ..simulation.camera import Placed, Shot
from .races import Race, in_turn
from .surfaces import measure_accuracy, over_table

_PREDICT_EVERY = 4  # frames, as at 2 degrees a frame in a scan
_TARGET = 10


@dataclass(frozen=True)
class _Prepared:
    sighting: Sighting
    object_from_camera: Array
    samples: Samples
    points_m: Array


@dataclass
class _Runner:
    """What a scan asks of its backend. Both get true poses, so both do the same work."""

    backend: Backend
    frames: list[_Prepared]
    spent_s: Counter[str] = field(default_factory=Counter)
    aligned: list[tuple[Array, Fit]] = field(default_factory=list)
    pictures: list[tuple[Array, Array]] = field(default_factory=list)

    def __call__(self, index: int) -> None:
        """Tracking comes last, and so waits for a GPU's fusion to end."""
        now, last = self.frames[index], self.frames[index - 1]
        view, pose, times_s = now.sighting.view, last.object_from_camera, [time.perf_counter()]
        self.backend.fuse(now.sighting.frame, now.object_from_camera, now.points_m)
        times_s.append(time.perf_counter())
        if index % _PREDICT_EVERY == 0:
            self.pictures.append(
                self.backend.predict(now.object_from_camera, view.surface.intrinsics)
            )
        times_s.append(time.perf_counter())
        for stages in (ROUGH, EXACT):
            (found,) = self.backend.align(
                last.samples, last.object_from_camera, view, [pose], stages
            )
            pose = found[0]
        self.aligned.append(found)
        times_s.append(time.perf_counter())
        self.spent_s.update(dict(zip(("fuse", "predict", "track"), np.diff(times_s), strict=True)))

    def stages_ms(self) -> dict[str, float]:
        count = len(self.frames)
        return {f"{name}_ms": round(1000 * float(s) / count, 3) for name, s in self.spent_s.items()}


def races(truth: Placed, shots: list[Shot], voxel_m: float = FINEST_VOXEL_M) -> Iterator[Race]:
    """None without a GPU. Its self-test has loaded the kernels of both sides."""
    device = choose_device()
    if device.name != "cuda":
        return
    extent = Extent.around(transform(truth.world_from_mesh, truth.mesh.vertices_m), True)
    frames = [_prepared(shot, extent) for shot in shots]
    bounds_m = np.array([extent.low_m - 0.0503, extent.high_m + 0.05])
    gpu, cpu = (_Runner(each(bounds_m, voxel_m), frames) for each in (device.open, CpuBackend))
    gpu_ms, cpu_ms = in_turn(len(frames), gpu, cpu)

    volume = gpu.backend.volume()
    surface = extract_mesh(volume)
    accuracy = measure_accuracy(*over_table(surface.vertices_m, surface.triangles), truth, shots)
    # A stage that ends one iteration sooner moves a pose by more than rounding does.
    mismatches = {
        "voxels": self_test.volume_mismatch(cpu.backend.volume(), volume),
        "pixels": np.mean(list(map(self_test.picture_mismatch, cpu.pictures, gpu.pictures))),
        "poses": 1 - np.mean(list(map(self_test.is_same_alignment, cpu.aligned, gpu.aligned))),
    }
    is_right = max(mismatches["voxels"], mismatches["pixels"]) <= self_test.MAX_MISMATCH
    is_right &= mismatches["poses"] <= 0.05 and accuracy.mean_error_mm < 1000 * voxel_m
    checks = {
        "ours": {"gpu": device.detail, **gpu.stages_ms(), **asdict(accuracy)},
        "peer": cpu.stages_ms(),
        "shares_that_differ": {name: round(float(s), 5) for name, s in mismatches.items()},
    }
    work = "fusion, prediction and tracking on CUDA"
    yield Race(work, "our CPU path", gpu_ms, cpu_ms, _TARGET, bool(is_right), checks)


def _prepared(shot: Shot, extent: Extent) -> _Prepared:
    sighting = look(shot.frame, shot.world_from_camera, extent)
    assert sighting is not None  # the orbit looks at the object
    view = sighting.view
    points_m = view.surface.points_m[view.mask]
    return _Prepared(sighting, shot.world_from_camera, view.samples(view.mask), points_m)
