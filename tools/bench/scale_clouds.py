"""The commands and control requests for one point cloud, on a memory of many."""

from itertools import islice
from pathlib import Path

import numpy as np

from firstsight.runtime.cloud import Cloud
from firstsight.runtime.link.control_messages import Json
from firstsight.runtime.memory.store import Addition, Memory
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.recognition.orthographic.describer import Describer, kept
from firstsight.runtime.rendering.clouds import render_clouds

from ..simulation.objects import generate_object
from .processes import cost_of
from .running import QVGA, film, running
from .scale import Figure, Figures
from .scale_requests import SETTINGS, repeated, timed

_CLOUDS_EACH = 25


def measure(folder: Path, encoder: Encoder, count: int) -> Figures:
    home = folder / f"clouds-{count}"
    _fill(Memory(home / "memory.db"), count)
    file = home / "view.ply"
    _write(next(render_clouds(generate_object(0), _CLOUDS_EACH)), file)

    cost_of(home, "recognize", file)  # compiles the kernels, if they are not in the cache
    cost = cost_of(home, "recognize", file, "--json")
    yield "recognize CLOUD", Figure.of(cost, _finds_it(cost.lines[0]))

    def is_right(result: Json) -> bool:
        return _finds_it(result["answers"][0])

    options = "--model", encoder.pack.folder, "--loop", "--source"
    with running(home, *options, film(home / "film", [([], 2)], QVGA), settings=SETTINGS) as robot:
        yield "ctl ask, the first", timed(robot, is_right, "ask", sources=[str(file)])
        yield "ctl ask", repeated(robot, is_right, "ask", sources=[str(file)])

    cost = cost_of(home, "correct", "other", file, "--json")
    yield "correct CLOUD", Figure.of(cost, cost.lines[0]["stored"] == 1)


def _finds_it(line: Json) -> bool:
    """Among hundreds of generated look-alikes, even a stored cloud need not get its name."""
    return "0" in [candidate["label"] for candidate in line["objects"][0]["candidates"]]


def _fill(memory: Memory, count: int) -> None:
    """Every cloud is really rendered and described."""
    describer = Describer()
    for seed, start in enumerate(range(0, count, _CLOUDS_EACH)):
        clouds = islice(render_clouds(generate_object(seed), _CLOUDS_EACH), count - start)
        memory.add_all([Addition(str(seed), [describer.view(kept(cloud)) for cloud in clouds])])


def _write(cloud: Cloud, path: Path) -> None:
    assert cloud.colors_rgb is not None
    header = [
        f"ply\nformat ascii 1.0\nelement vertex {len(cloud.points_m)}",
        *(f"property float {axis}" for axis in "xyz"),
        *(f"property uchar {color}" for color in ("red", "green", "blue")),
        "end_header",
    ]
    rows = np.c_[cloud.points_m, cloud.colors_rgb]
    np.savetxt(path, rows, "%.9g", header="\n".join(header), comments="")
