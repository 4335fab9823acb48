"""Simulated tables of several objects, and whether the answers about them are right."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from firstsight.runtime.frames import Array, Intrinsics
from firstsight.runtime.geometry import transform
from firstsight.runtime.lesson import Lesson
from firstsight.runtime.link.control_messages import Json
from firstsight.runtime.memory.store import Memory
from firstsight.runtime.pipeline import store
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.rendering.presets import RenderSettings

from ..simulation.camera import Placed, orbit, place
from ..simulation.objects import generate_object

Table = dict[str, Placed]

HD = Intrinsics(1280, 720, 910.0, 910.0, 639.5, 359.5)
_SPOTS_M = [(-0.2, 0.14), (0.0, 0.2), (0.2, 0.14), (-0.16, -0.06), (0.0, -0.09), (0.16, -0.06)]
_SEEDS = (0, 2, 5, 1, 3, 4)  # the tall ones stand at the back
_FRAMES_PER_TURN = 900


def six_objects(shift: int = 0) -> Table:
    """With a `shift`, each stands in another's place."""
    spots_m = _SPOTS_M[shift:] + _SPOTS_M[:shift]
    return {
        f"thing-{seed}": place(generate_object(seed), *spot_m)
        for seed, spot_m in zip(_SEEDS, spots_m, strict=True)
    }


def walk_round(frames: int, distance_m: float = 0.65) -> list[Array]:
    """`world_from_camera` of a hand-held camera that would go round the table in 30 s."""
    return list(orbit(np.array([0, 0.04, 0.04]), frames, distance_m, frames / _FRAMES_PER_TURN))


def teach(home: Path, encoder: Encoder, table: Table, views: int) -> None:
    lessons = {name: Lesson(encoder, settings=RenderSettings(views=views)) for name in table}
    for name, lesson in lessons.items():
        lesson.add(table[name].mesh)
    store(Memory(home / "memory.db"), lessons)


def namings(
    lines: Iterable[Json], known: Table, tables: Iterable[Table], path: Iterable[Array]
) -> Counter[str]:
    """How many of the names given are `right`, `wrong`, or `on_strangers`."""
    counts = Counter(right=0, wrong=0, on_strangers=0)
    for line, table, world_from_camera in zip(lines, tables, path, strict=True):
        names, centres_m = [*table], np.array([each.centre_m for each in table.values()])
        for found in (each for each in line["objects"] if each["label"]):
            place_m = transform(world_from_camera, np.array(found["position_m"]))
            truth = names[np.linalg.norm((centres_m - place_m)[:, :2], axis=1).argmin()]
            mistake = "wrong" if truth in known else "on_strangers"
            counts["right" if found["label"] == truth else mistake] += 1
    return counts
