"""The CUDA path without a GPU: simulated, compiled by NVVM, and chosen or given up."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.scanning import devices, pace
from firstsight.runtime.scanning.backend import CpuBackend
from firstsight.runtime.scanning.scanner import Scanner
from firstsight.runtime.scanning.scene import SceneScanner
from firstsight.tools.doctor.checks import findings_of
from firstsight.tools.simulation.camera import VGA, SimulatedCamera, orbit, place
from firstsight.tools.simulation.objects import generate_object


@pytest.fixture(autouse=True)
def undecided(monkeypatch):
    monkeypatch.delenv(devices.VARIABLE, raising=False)
    monkeypatch.setattr(devices, "_found", None)


def test_the_kernels_equal_the_cpus_in_the_simulator(tmp_path):
    cases = Path(__file__).with_name("cuda_cases.py")
    options = ["-q", "-p", "no:cacheprovider", "--basetemp", tmp_path / "cases"]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", *options, cases],
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"},
        capture_output=True,
        text=True,
        timeout=1800,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def kernels():
    pytest.importorskip("numba_cuda", reason="needs the extra cuda")
    from firstsight.runtime.scanning.gpu import alignment, compiling, prediction, volume

    everything = [each for m in (alignment, prediction, volume) for each in vars(m).values()]
    kernels = [each for each in everything if isinstance(each, compiling.Kernel)]
    assert len(kernels) == 7
    return kernels


def test_every_kernel_compiles_for_an_orin_in_32_bits_and_registers(kernels, monkeypatch):
    """The simulator checks no types, and one stray float64 would slow a Jetson many times."""
    from numba import cuda

    orin = SimpleNamespace(compute_capability=(8, 7))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: orin)
    for kernel in kernels:
        ptx, _ = cuda.compile_ptx(kernel.function, kernel.signature, cc=(8, 7))
        slow = re.findall(r"\S*\.f64\S*|cvt\S*\.f32\.[su]64|cvt\S*64\.f32|\S+\.local\S*", ptx)
        assert ".entry" in ptx and not slow, kernel.function.__name__


def test_arguments_are_passed_as_numba_would_pass_them(kernels):
    from numba.cuda.core.sigutils import normalize_signature
    from numba.cuda.cudadrv.devicearray import DeviceNDArray
    from numba.cuda.cudadrv.driver import MemoryPointer
    from numba.cuda.dispatcher import _Kernel

    from firstsight.runtime.scanning.gpu.driver import flattened, scalar_types

    def example(number, kind):
        if not hasattr(kind, "ndim"):
            return number
        like = np.empty((number, 3, 5)[: kind.ndim], str(kind.dtype))
        memory = MemoryPointer(None, ctypes.c_void_p(number << 40), like.nbytes)
        return DeviceNDArray(like.shape, like.strides, like.dtype, gpu_data=memory)

    for kernel in kernels:
        kinds, theirs = normalize_signature(kernel.signature)[0], []
        arguments = [example(number, kind) for number, kind in enumerate(kinds, 7)]
        for kind, value in zip(kinds, arguments, strict=True):
            _Kernel._prepare_args(SimpleNamespace(extensions=[]), kind, value, 0, [], theirs)
        assert repr(flattened(scalar_types(kernel.signature), arguments)) == repr(theirs)


@pytest.mark.parametrize(
    ("wanted", "call_s", "chosen"), [("auto", 1, "cuda"), ("auto", 3, "cpu"), ("cuda", 3, "cuda")]
)
def test_auto_passes_over_a_gpu_that_is_right_but_slower(
    wanted, call_s, chosen, monkeypatch, tmp_path, caplog
):
    """The clock counts fusions: the CPU's take 2 s. The GPU's first also compiles."""
    spent_s, fuse = [], CpuBackend.fuse

    class Timed(CpuBackend):
        start_s = 1000

        def fuse(self, *arguments):
            spent_s.append(call_s + self.start_s)
            self.start_s = 0
            fuse(self, *arguments)

    monkeypatch.setattr(CpuBackend, "fuse", lambda *all: spent_s.append(2) or fuse(*all))
    monkeypatch.setattr(pace, "time", SimpleNamespace(perf_counter=lambda: sum(spent_s)))
    gpu = SimpleNamespace(GpuBackend=Timed, gpu_name=lambda: "a GPU")
    monkeypatch.setitem(sys.modules, "firstsight.runtime.scanning.gpu.backend", gpu)
    monkeypatch.setattr(devices, "_missing", lambda: None)
    monkeypatch.setenv(devices.VARIABLE, wanted)
    assert devices.choose_device().name == chosen and not caplog.text
    (finding,) = findings_of("scanning", tmp_path)
    assert finding.level == "ok"
    assert ("slower than the CPU (3000.0 against 2000.0" in finding.detail) == (chosen == "cpu")


def test_without_a_driver_nothing_of_cuda_is_imported():
    program = """
import ctypes, sys
from firstsight.runtime.scanning import devices, scanner
def absent(name): raise OSError(name)
ctypes.CDLL = absent
scanner.Scanner()
loaded = [name for name in sys.modules if name.endswith(("numba.cuda", ".gpu"))]
print(devices.choose_device().detail, loaded)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=600)
    assert printed == "there is no NVIDIA driver []\n"


@pytest.mark.parametrize(
    ("wanted", "missing", "level", "words"),
    [
        ("", devices.NO_DRIVER, "ok", "on the CPU: there is no NVIDIA driver"),
        ("auto", devices.NO_PACKAGE, "warning", "numba-cuda 'cuda-bindings==12.*'"),
        (" CPU", None, "ok", "FIRSTSIGHT_SCAN_DEVICE is cpu"),
        ("cuda", devices.NO_DRIVER, "fault", "is cuda, but there is no NVIDIA driver"),
        ("gpu", None, "fault", "set it to auto, cpu or cuda"),
    ],
)
def test_scans_and_the_doctor_agree_on_the_device(
    wanted, missing, level, words, monkeypatch, tmp_path, caplog
):
    monkeypatch.setenv(devices.VARIABLE, wanted)
    monkeypatch.setattr(devices, "_missing", lambda: missing or pytest.fail("it sought a GPU"))
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/nv_tegra_release").write_text("# R36 (release), REVISION: 4.3")
    (finding,) = findings_of("scanning", tmp_path)
    assert finding.level == level and words in f"{finding.detail}; {finding.fix}"
    if level == "fault":
        with pytest.raises(FirstsightError, match=finding.detail):
            Scanner()
    else:
        assert devices.choose_device().detail in finding.detail and not caplog.text


@pytest.fixture(scope="module")
def frames():
    box = place(generate_object(0))
    return list(SimulatedCamera(VGA.shrunk(3)).film([box], orbit(box.centre_m, 6, turns=0.15)))


def scanned(frames):
    scanner = Scanner()
    for frame in frames:
        scanner.add(frame)
    return scanner.finish()


def failing_gpu(step, calls):
    """It works for so many calls of this step. Then it spoils its volume, and fails."""

    def fail(self, *arguments):
        nonlocal calls
        if (calls := calls - 1) >= 0:
            return getattr(CpuBackend, step)(self, *arguments)
        if step != "__init__":
            self._volume.distance[: self._volume.count] = -1
        raise RuntimeError("[700] CUDA_ERROR_ILLEGAL_ADDRESS\nin a kernel")

    return devices.Device("cuda", "a GPU", type("Failing", (CpuBackend,), {step: fail}))


@pytest.mark.parametrize(
    ("step", "calls"),
    [
        ("__init__", 0),
        ("fuse", 3),
        ("fuse", 8),  # while fusing anew, at the end
        ("predict", 1),
        ("align", 7),
        ("pair_systems", 2),
        ("volume", 0),
    ],
)
def test_a_fault_at_any_step_gives_the_cpus_mesh_or_an_error(
    step, calls, frames, monkeypatch, caplog
):
    monkeypatch.setattr(devices, "_found", failing_gpu(step, calls))
    scan = scanned(frames)
    assert scan.device.name == "cpu" and "ILLEGAL_ADDRESS in a kernel" in scan.device.detail
    assert len(caplog.records) == 1
    right = scanned(frames)
    assert right.device == scan.device and right.frames_tracked == len(frames)
    assert np.array_equal(scan.mesh.vertices_m, right.mesh.vertices_m)

    monkeypatch.setenv(devices.VARIABLE, "cuda")
    monkeypatch.setattr(devices, "_found", failing_gpu(step, calls))
    with pytest.raises(FirstsightError, match=r"the GPU failed during a scan .*ILLEGAL_ADDRESS"):
        scanned(frames)


def test_a_scene_does_not_blame_an_object_for_the_gpu(frames, monkeypatch):
    monkeypatch.setenv(devices.VARIABLE, "cuda")
    monkeypatch.setattr(devices, "_found", failing_gpu("volume", 0))
    scanner = SceneScanner()
    for frame in frames:
        scanner.add(frame)
    with pytest.raises(FirstsightError, match="the GPU failed"):
        list(scanner.objects())
