"""Each check runs in a process of its own, since a driver or a library may hang or crash in it."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from firstsight.runtime.errors import FirstsightError

from .camera import check_camera
from .findings import Finding, Findings
from .home import check_configuration, check_home, check_memory, check_models
from .libraries import check_libraries, check_providers
from .machine import check_clock, check_disk, check_machine
from .peers import check_link, check_service
from .scanning import check_scanning

CHECKS: dict[str, Callable[[Path], Findings]] = {
    "machine": check_machine,
    "libraries": check_libraries,
    "providers": check_providers,
    "scanning": check_scanning,
    "home": check_home,
    "configuration": check_configuration,
    "models": check_models,
    "memory": check_memory,
    "camera": check_camera,
    "disk": check_disk,
    "clock": check_clock,
    "link": check_link,
    "service": check_service,
}
_MODULE = "firstsight.tools.doctor.checks"
_STUCK_FIXES = {
    "camera": "unplug the camera and plug it in again, which resets it",
    "scanning": "a first run compiles: give --timeout 600, or FIRSTSIGHT_SCAN_DEVICE=cpu",
}


def run_check(name: str, patience_s: float) -> list[Finding]:
    """What it found, and after that a fault if it did not end well."""
    with tempfile.TemporaryFile() as found, tempfile.TemporaryFile() as printed:
        process = subprocess.Popen(
            [sys.executable, "-m", _MODULE, name, str(found.fileno()), str(Path.cwd())],
            stdin=subprocess.DEVNULL,
            stdout=printed,
            stderr=printed,
            pass_fds=[found.fileno()],
            cwd="/",  # -m would import from the user's folder
        )
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(patience_s)
            status = process.returncode
        finally:
            process.kill()
            with suppress(subprocess.TimeoutExpired):  # one that is stuck in the kernel lingers
                process.wait(1)
        found.seek(0)
        printed.seek(0)
        findings = [Finding(*json.loads(line)) for line in found if line.endswith(b"\n")]
        last_words = printed.read().decode(errors="replace").strip().rpartition("\n")[2][:300]
    if status == 0:
        return findings
    if status is None:
        detail = f"the check did not end within {patience_s:g} s"
    else:
        detail = f"the check crashed ({signal.strsignal(-status) if status < 0 else last_words})"
    fix = _STUCK_FIXES.get(name, "mend what is reported above, or install Firstsight again")
    return [*findings, Finding("fault", detail, fix)]


def findings_of(name: str, root: Path) -> Findings:
    try:
        yield from CHECKS[name](root)
    except FirstsightError as error:
        yield Finding("fault", error.cause, error.fix)
    except ImportError as error:
        yield Finding("fault", f"cannot be checked ({error})", "mend the libraries first")
    except OSError as error:
        yield Finding("fault", str(error), "check the path and its permissions")


def _main(name: str, descriptor: str, folder: str) -> None:
    os.chdir(folder)
    for finding in findings_of(name, Path("/")):
        line = finding._replace(detail=" ".join(finding.detail.split()))
        os.write(int(descriptor), json.dumps(line).encode() + b"\n")
    os._exit(0)  # a library may hang as it is unloaded


if __name__ == "__main__":
    _main(*sys.argv[1:])
