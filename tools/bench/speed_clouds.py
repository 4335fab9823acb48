"""From a cloud to its answer, by the default method and against a real memory."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from firstsight.runtime.memory.store import Memory
from firstsight.runtime.recognition.orthographic.describer import Describer
from firstsight.runtime.recognition.orthographic.recognizer import CloudRecognizer
from firstsight.runtime.rendering.clouds import render_clouds

from ..simulation.objects import generate_object
from .races import figure_row, in_turn

_STORED, _ASKED = 30, 6  # clouds of each object


def measure(objects: int = 40) -> Iterator[dict[str, Any]]:
    with tempfile.TemporaryDirectory(prefix="firstsight-speed-") as home:
        recognizer = CloudRecognizer(Describer(), Memory(Path(home) / "memory.db"))
        asked = []
        for seed in range(objects):
            recognizer.teach(str(seed), render_clouds(mesh := generate_object(seed), _STORED))
            asked += [(str(seed), cloud) for cloud in render_clouds(mesh, _ASKED + 1)][1:]
        labels = {0: recognizer.ask(asked[0][1]).label}

        def ask(index: int) -> None:
            labels[index] = recognizer.ask(asked[index][1]).label

        (answer_ms,) = in_turn(len(asked), ask)
    named = sum(labels[index] == name for index, (name, _) in enumerate(asked))
    points = sum(len(cloud.points_m) for _, cloud in asked) // len(asked)
    checks = {"named": named, "of": len(asked), "points": points, "stored": objects * _STORED}
    yield figure_row("cloud to answer", answer_ms, "ms", 15, checks, named >= 0.9 * len(asked))
