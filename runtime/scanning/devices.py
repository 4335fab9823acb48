"""Whether this process scans on the CPU or on a GPU, and why."""

import ctypes
import logging
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec

import numba

from ..errors import FirstsightError
from ..frames import Array
from .backend import Backend, CpuBackend
from .pace import frame_times_s

VARIABLE = "FIRSTSIGHT_SCAN_DEVICE"
NO_DRIVER, NO_PACKAGE = "there is no NVIDIA driver", "numba-cuda is not installed"
SLOWER = "is slower than the CPU"
_FIX = f"run: firstsight doctor scanning, or set {VARIABLE}=auto to let the CPU scan"

_log = logging.getLogger(__name__)


class GpuFailed(FirstsightError):
    """No fault of the object or of how it was filmed."""


@dataclass(frozen=True)
class Device:
    name: str  # cpu or cuda
    detail: str  # which GPU, or why none
    open: Callable[[Array, float], Backend] = CpuBackend


CPU = Device("cpu", "")
_lock = threading.Lock()
_found: Device | None = None


def choose_device() -> Device:
    """The first call checks the GPU, which may have to compile its kernels."""
    global _found
    wanted = wanted_device()
    if wanted == "cpu":
        return Device("cpu", f"{VARIABLE} is cpu")
    with _lock:
        device = _found = _found or find_gpu()
    if wanted == "cuda" and device.name != "cuda":
        raise FirstsightError(f"{VARIABLE} is cuda, but {device.detail}", _FIX)
    return device


def give_up_gpu(error: Exception) -> Device:
    """Most faults spoil CUDA for the whole process, so later scans stay on the CPU too."""
    global _found
    cause = f"the GPU failed during a scan ({_in_a_line(error)})"
    if wanted_device() == "cuda":
        raise GpuFailed(cause, _FIX) from error
    _log.warning("scanning on the CPU: %s", cause)
    _found = Device("cpu", cause)
    return _found


def wanted_device() -> str:
    given = os.environ.get(VARIABLE, "")
    wanted = given.strip().lower() or "auto"
    if wanted not in ("auto", "cpu", "cuda"):
        raise FirstsightError(f"{VARIABLE} is {given!r}", "set it to auto, cpu or cuda")
    return wanted


def find_gpu() -> Device:
    if missing := _missing():
        return Device("cpu", missing)
    try:
        from .gpu.backend import GpuBackend, gpu_name
        from .self_test import self_test

        name = gpu_name()
        if not (wrong := self_test(GpuBackend)):
            device = _faster(Device("cuda", name, GpuBackend))
            _log.info("scanning on %s: %s", device.name, device.detail)
            return device
        cause = f"{name} failed its self-test ({wrong})"
    except Exception as error:  # drivers, compilers and bindings each have errors of their own
        cause = f"CUDA cannot be used ({_in_a_line(error)})"
    if wanted_device() == "auto":
        _log.warning("scanning on the CPU: %s", cause)
    return Device("cpu", cause)


def _faster(gpu: Device) -> Device:
    """Only `auto` asks. The simulator would take minutes to lose."""
    if wanted_device() != "auto" or numba.config.ENABLE_CUDASIM:
        return gpu
    gpu_s, cpu_s = frame_times_s(gpu.open, CpuBackend)
    if gpu_s <= cpu_s:
        return gpu
    times = f"{1000 * gpu_s:.1f} against {1000 * cpu_s:.1f} ms a frame"
    return Device("cpu", f"{gpu.detail} {SLOWER} ({times})")


def _missing() -> str | None:
    """Imports nothing. numba's own CUDA target is deprecated, and cannot compile these kernels."""
    if numba.config.ENABLE_CUDASIM:
        return None
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return NO_DRIVER
    return None if find_spec("numba_cuda") else NO_PACKAGE


def _in_a_line(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]
