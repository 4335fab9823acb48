"""Updates of many objects: all of them at first, and then one more."""

import shutil
from pathlib import Path

from firstsight.runtime.memory.store import Memory
from firstsight.runtime.recognition.encoder import Encoder

from ..simulation.camera import place
from ..simulation.objects import generate_object
from .processes import cost_of
from .running import QVGA, film, running
from .scale import Figure, Figures
from .scale_memory import VIEWS, fill
from .scale_requests import SETTINGS, timed
from .tables import teach


def measure(folder: Path, encoder: Encoder, count: int) -> Figures:
    folder /= f"updates-{count}"
    office, home, repository = folder / "office", folder / "robot", folder / "repository"

    def ota(own_home: Path, key: str, value: int, *arguments: object) -> Figure:
        cost = cost_of(own_home, "ota", *arguments, "--json")
        return Figure.of(cost, cost.lines[0][key] == value)

    publish, pull = ("publish", repository, "--model", encoder.pack.folder), ("pull", repository)
    fill(Memory(office / "memory.db"), encoder, count - 1)
    cost_of(office, "ota", "init", repository)
    cost_of(home, "ota", "trust", repository / "root.json")
    yield "ota publish, the first", ota(office, "objects", count - 1, *publish)
    yield "ota pull, the first", ota(home, "added", count - 1, *pull)
    teach(office, encoder, {"can": place(generate_object(1))}, VIEWS)
    yield "ota publish, one more", ota(office, "objects", count, *publish)
    yield "ota pull, one more", ota(home, "added", 1, *pull)
    yield "ota rollback", ota(home, "objects", count - 1, "rollback")

    source = film(folder / "film", [([], 2)], QVGA)
    with running(home, "--loop", "--source", source, settings=SETTINGS) as robot:
        yield "ctl update", timed(robot, lambda own: own["added"] == 1, "update", again=True)
        yield "ctl rollback", timed(robot, lambda own: own["objects"] == count - 1, "rollback")
    shutil.rmtree(folder)  # three copies of every object
