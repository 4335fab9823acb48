"""`learn` over the socket: the command itself, in a child process.

A huge or damaged file then harms only that process, and its memory is returned afterwards.
Run as a module, this lowers the child's priority and ties its life to the service's.
"""

import ctypes
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import msgspec

from ..config import Config
from ..errors import FirstsightError
from ..link.control_messages import Json, Learn, bad_request
from ..memory.names import check_name
from ..paths import home_dir, is_camera, models_dir

_MAX_S = 3600
_PR_SET_PDEATHSIG = 1
_OPTIONS = ("unit", "frames", "preset", "views", "textures")


def learn_arguments(request: Learn, pack_folder: Path, config: Config) -> list[str]:
    """Refuses at once what can be refused without touching the disk."""
    if any(is_camera(source) for source in request.sources):
        raise bad_request("a camera is no source here", "send scan_start with the name instead")
    options = {name: getattr(request, name) for name in _OPTIONS}
    views = config.learning.rendered_views
    options["views"] = views if request.views is None and not request.preset else request.views
    options["at"] = request.at and "{},{}".format(*request.at)
    options["model"] = pack_folder.absolute()
    # The child could not read these itself, if they come from --config or --profile.
    shared = {"providers": config.providers, "clouds": config.clouds}
    options["service-config"] = msgspec.json.encode(shared).decode()
    given = [f"--{name}={value}" for name, value in options.items() if value is not None]
    given += ["--clouds"] * (config.recognition.description == "cloud")
    sources = [str(Path(source).absolute()) for source in request.sources]
    return ["learn", "--json", *given, "--", check_name(request.name), *sources]


def learn(command_module: str, arguments: list[str]) -> Json:
    folders = {"FIRSTSIGHT_HOME": home_dir(), "FIRSTSIGHT_MODELS": models_dir()}
    try:
        child = subprocess.run(
            [sys.executable, "-m", __name__, str(os.getpid()), command_module, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd="/",  # -m would import from the user's folder
            env={**os.environ, **{key: str(path.absolute()) for key, path in folders.items()}},
            timeout=_MAX_S,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise FirstsightError("learning took over an hour", "give fewer sources at once") from None
    # The first line is printed once the object is on disk, whatever happens after it.
    if b"\n" in child.stdout:
        return msgspec.json.decode(child.stdout.partition(b"\n")[0], type=Json)
    last = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    cause, _, fix = last.removeprefix("error: ").partition("; ")
    if not last.startswith("error: "):
        cause = f"the learning process ended with status {child.returncode} {last[:200]}".strip()
        fix = "check the free memory, and try: firstsight learn"
    raise FirstsightError(cause, fix)


if __name__ == "__main__":
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    if os.getppid() == int(sys.argv.pop(1)):
        os.nice(10)
        runpy.run_module(sys.argv.pop(1), run_name="__main__")
