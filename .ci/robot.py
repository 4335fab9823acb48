"""Learn and recognise with the installed wheel alone: no torch, no Open3D, no source tree."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from firstsight.runtime.capture import folder
from firstsight.tools.simulation.camera import SimulatedCamera, orbit, place
from firstsight.tools.simulation.objects import generate_object

assert not any(find_spec(name) for name in ("torch", "open3d", "pyrealsense2"))
assert Path(folder.__file__).is_relative_to(sys.prefix)
os.environ.update(FIRSTSIGHT_HOME="robot-home", FIRSTSIGHT_MODELS="robot-models")


def firstsight(*arguments):
    command = [Path(sys.executable).with_name("firstsight"), *arguments, "--json"]
    return [json.loads(line) for line in subprocess.check_output(command).splitlines()]


def labels(source):
    return [found["label"] for line in firstsight("recognize", source) for found in line["objects"]]


for seed, (name, shape, frames) in enumerate([("orbit", 1, 36), ("later", 1, 3), ("other", 5, 3)]):
    placed = place(generate_object(shape))
    film = SimulatedCamera(seed=seed).film([placed], orbit(placed.centre_m, frames, seed=seed))
    folder.write_folder(film, Path(name))

firstsight("models", "import", sys.argv[1])
assert labels("later") == [None] * 3
firstsight("learn", "can", "orbit")
assert labels("later") == ["can"] * 3
assert labels("other") == [None] * 3
print("The installed wheel learns and recognises.")
