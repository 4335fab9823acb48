"""The CUDA kernels against the CPU's. `test_cuda.py` runs this file in numba's simulator.

On a machine with a GPU, run it as it is: pytest tests/cuda_cases.py
"""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numba import cuda
from scipy.spatial import KDTree

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.geometry import back_project, transform
from firstsight.runtime.scanning import devices, self_test
from firstsight.runtime.scanning import volume as cpu_volume
from firstsight.runtime.scanning.alignment import ROUGH
from firstsight.runtime.scanning.backend import CpuBackend
from firstsight.runtime.scanning.gpu import aligner, alignment, prediction, volume
from firstsight.runtime.scanning.gpu.backend import GpuBackend
from firstsight.runtime.scanning.gpu.driver import IS_SIMULATED
from firstsight.runtime.scanning.scanner import Scanner
from firstsight.runtime.scanning.sighting import Extent, look
from firstsight.runtime.scanning.view import Samples
from firstsight.tools.doctor.checks import findings_of
from firstsight.tools.simulation.camera import VGA, SimulatedCamera, orbit, place
from firstsight.tools.simulation.objects import generate_object

sys.setswitchinterval(1e-4)  # the simulator polls its threads
simulated = pytest.mark.skipif(not IS_SIMULATED, reason="a compiled kernel cannot be patched")
TRUTH = place(generate_object(0))
GRID = np.array([[-0.15, -0.15, -0.03], [0.15, 0.15, 0.2]]), 0.012


@pytest.fixture(autouse=True)
def wanted(monkeypatch):
    monkeypatch.setenv(devices.VARIABLE, "auto")


@pytest.fixture
def trusted(monkeypatch):
    """Spares the self-test."""
    monkeypatch.setattr(devices, "_found", devices.Device("cuda", "a GPU", GpuBackend))


@pytest.fixture(scope="module")
def shots():
    camera = SimulatedCamera(VGA.shrunk(8).window(16, 8, 48, 44))
    return [camera.shoot([TRUTH], view) for view in orbit(TRUTH.centre_m, 3, turns=0.04)]


@pytest.fixture(scope="module")
def views(shots):
    extent = Extent.around(transform(TRUTH.world_from_mesh, TRUTH.mesh.vertices_m), True)
    return [look(shot.frame, shot.world_from_camera, extent).view for shot in shots]


def fuse(backend, shot):
    rows, columns = np.nonzero((shot.labels == 1) & (shot.frame.depth_m > 0))
    points_m = back_project(rows, columns, shot.frame.depth_m[rows, columns], shot.frame.intrinsics)
    backend.fuse(shot.frame, shot.world_from_camera, points_m.astype(np.float32))


def scanned(shots):
    scanner = Scanner()
    for shot in shots:
        with ThreadPoolExecutor(1) as new_thread:  # as in the service, where several take turns
            new_thread.submit(scanner.add, shot.frame).result()
    return scanner.finish()


def assert_same_as_on_the_cpu(scan, shots, monkeypatch):
    monkeypatch.setenv(devices.VARIABLE, "cpu")
    right = scanned(shots)
    assert scan.frames_tracked == right.frames_tracked == len(shots)
    assert len(scan.mesh.triangles) == pytest.approx(len(right.mesh.triangles), rel=0.02)
    gaps_m, nearest = KDTree(right.mesh.vertices_m).query(scan.mesh.vertices_m)
    assert np.quantile(gaps_m, 0.9) < 0.0001
    assert np.abs(scan.mesh.colors_rgb.astype(int) - right.mesh.colors_rgb[nearest]).mean() < 1


def test_the_kernels_pass_the_self_test_and_the_doctor_says_so(monkeypatch):
    monkeypatch.setenv(devices.VARIABLE, "cuda")  # however slow
    (finding,) = findings_of("scanning", Path("/"))
    assert finding.level == "ok" and "passes its self-test" in finding.detail


def test_a_scan_equals_the_cpus(shots, trusted, monkeypatch):
    scan = scanned(shots)
    assert scan.device.name == "cuda"
    assert_same_as_on_the_cpu(scan, shots, monkeypatch)


def changed(module, name, change):
    right = getattr(module, name)
    return module, name, lambda *arguments: change(right(*arguments))


def grow_without_copying(self, blocks):
    self.field = tuple(cuda.to_device(np.zeros((blocks, 512), each.dtype)) for each in self.field)


@simulated
@pytest.mark.parametrize(
    ("fault", "symptom"),
    [
        (changed(volume, "_blend_voxel", lambda r: (r[0], r[1] * 1.01, r[2])), "fused voxels"),
        (changed(volume, "_project_voxel", lambda r: (max(r[0] - 1, 0), r[1])), "fused voxels"),
        ((volume.GpuVolume, "_grow", grow_without_copying), "fused voxels"),
        (changed(prediction, "_pinhole", lambda r: (*r[:3], r[3] + 0.1)), "predicted pixels"),
        (changed(alignment, "inverted", lambda r: (*r[:11], r[11] + 0.0005)), "tracking sums"),
        (changed(alignment, "_support_rows", lambda r: (r[1], r[1], r[2])), "tracked poses"),
        (changed(alignment, "motion", lambda r: (*r[:11], np.nan)), "not finite"),
    ],
    ids=["weight", "pixel", "growth", "ray", "sums", "support", "nan"],
)
def test_a_wrong_kernel_is_rejected(fault, symptom, monkeypatch, caplog):
    monkeypatch.setattr(*fault)
    monkeypatch.setattr(devices, "_found", None)
    device = devices.choose_device()
    assert device.name == "cpu" and symptom in device.detail and symptom in caplog.text
    monkeypatch.setenv(devices.VARIABLE, "cuda")
    with pytest.raises(FirstsightError, match=f"is cuda, but .*{symptom}"):
        Scanner()


def test_the_cpu_goes_on_when_the_gpu_is_full(shots, trusted, monkeypatch):
    def full(*_):
        raise MemoryError("CUDA_ERROR_OUT_OF_MEMORY")

    monkeypatch.setattr(volume.GpuVolume, "_grow", full)
    scan = scanned(shots)
    assert scan.device.name == "cpu" and "OUT_OF_MEMORY" in scan.device.detail
    assert_same_as_on_the_cpu(scan, shots, monkeypatch)


def test_nothing_grows_beyond_the_bounds_or_the_block_limit(shots, monkeypatch):
    far = GpuBackend(GRID[0] + 1, GRID[1])
    fuse(far, shots[0])
    assert far.volume().count == 0
    assert not far.predict(shots[0].world_from_camera, shots[0].frame.intrinsics)[0].any()
    monkeypatch.setattr(cpu_volume, "MAX_BLOCKS", 3)
    small = GpuBackend(*GRID)
    for shot in shots[:2]:
        with pytest.raises(FirstsightError, match="more than 3 blocks"):
            fuse(small, shot)
    assert small.volume().count == np.count_nonzero(small.volume().slots >= 0) == 3


def test_views_are_sent_once_and_again_after_they_made_room(shots, views, monkeypatch):
    monkeypatch.setattr(aligner, "_LEAST_WORDS", 18 * max(view.mask.size for view in views))
    gpu, cpu, sent = GpuBackend(*GRID), CpuBackend(*GRID), []
    parts = aligner._parts
    monkeypatch.setattr(aligner, "_parts", lambda item: sent.append(id(item)) or parts(item))
    samples, stages = views[0].samples(views[0].mask), (replace(ROUGH[0], samples=40),)
    for index, times_sent in ((0, 1), (1, 1), (0, 1), (2, None), (0, 2)):
        guesses = [shots[index].world_from_camera]
        job = samples, shots[0].world_from_camera, views[index], guesses, stages
        assert self_test.is_same_alignment(*cpu.align(*job), *gpu.align(*job))
        assert times_sent in (None, sent.count(id(views[index])))


def test_no_samples_no_support_and_no_pairs(shots, views):
    gpu, pose = GpuBackend(*GRID), shots[0].world_from_camera
    none = Samples(np.empty((0, 3), "f4"), np.empty((0, 3), "f4"), np.empty((2, 0), "f4"))
    ((found, fit),) = gpu.align(none, pose, replace(views[0], support=None), [pose], ROUGH)
    assert fit.matched == 0 and found == pytest.approx(pose, abs=1e-6)
    assert found[:3, :3] @ found[:3, :3].T == pytest.approx(np.eye(3), abs=1e-12)
    assert len(gpu.pair_systems([none], views[:1], [pose], [], ROUGH[0])) == 0


def test_a_thread_that_drops_a_scan_has_a_context_before_memory_is_freed(monkeypatch):
    backends, attached, attach = [GpuBackend(*GRID)], [], cuda.current_context
    monkeypatch.setattr(
        cuda, "current_context", lambda: attached.append(threading.current_thread()) or attach()
    )
    dropper = threading.Thread(target=backends.clear)
    dropper.start()
    dropper.join()
    assert dropper in attached


def test_depth_of_64_bits_is_not_read_as_32(shots):
    wide = replace(shots[0].frame, depth_m=shots[0].frame.depth_m.astype(float))
    gpu, cpu = GpuBackend(*GRID), CpuBackend(*GRID)
    fuse(gpu, replace(shots[0], frame=wide))
    fuse(cpu, shots[0])
    assert self_test.volume_mismatch(cpu.volume(), gpu.volume()) <= self_test.MAX_MISMATCH


def test_the_race_checks_its_outputs(shots, trusted, monkeypatch):
    pytest.importorskip("open3d")
    from firstsight.tools.bench.speed_cuda import races

    (race,) = races(TRUTH, shots[:2], 0.01)
    assert race.is_right, race.checks
    monkeypatch.setattr(GpuBackend, "fuse", lambda *_: None)
    assert not next(races(TRUTH, shots[:1], 0.01)).is_right
