"""Where scans run, after the same self-test that a scan starts with."""

from pathlib import Path

from .findings import PIP, Finding, Findings
from .machine import jetpack

_DESKTOP = "'numba-cuda[cu13]' (cu12 with a driver before 580)"
_PACKAGES = {6: "numba-cuda 'cuda-bindings==12.*'", 7: "numba-cuda 'cuda-bindings==13.*'"}


def check_scanning(root: Path) -> Findings:
    from firstsight.runtime.scanning import devices

    wanted = devices.wanted_device()
    device = devices.choose_device() if wanted == "cpu" else devices.find_gpu()
    if device.name == "cuda":
        yield Finding("ok", f"scans run on {device.detail}, which passes its self-test")
        return
    version = jetpack(root)
    fix = f"run: {PIP} install 'numpy<2.5' {_PACKAGES.get(version or 0, _DESKTOP)}"
    if version:
        fix += " && sudo apt-get install nvidia-jetpack"
    if device.detail == devices.NO_DRIVER:
        fix = "install NVIDIA's driver"
    elif device.detail != devices.NO_PACKAGE:
        fix = f"set {devices.VARIABLE}=cpu; if a CUDA library is missing, {fix}"
    if wanted == "cuda":
        yield Finding("fault", f"{devices.VARIABLE} is cuda, but {device.detail}", fix)
    elif wanted == "cpu" or device.detail == devices.NO_DRIVER or devices.SLOWER in device.detail:
        yield Finding("ok", f"scans run on the CPU: {device.detail}")
    else:
        yield Finding("warning", f"scans run on the CPU: {device.detail}", fix)
