"""The simulated teacher (Kasaei et al., 2015): it teaches, asks and corrects, class by class."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, Protocol, TypeVar

import numpy as np

from firstsight.runtime.memory.store import Memory

Shown = TypeVar("Shown")
_Taken = TypeVar("_Taken", contravariant=True)
Ending = Literal["all classes", "no progress", "no views left"]

INTRODUCING_VIEWS = 3
PASS_MARK = 0.67
_WINDOW_ROUNDS, _PATIENCE = 3, 100


class Pupil(Protocol[_Taken]):
    def teach(self, name: str, views: Sequence[_Taken]) -> object: ...

    def closest(self, view: _Taken) -> str | None: ...


@dataclass
class Run:
    ending: Ending = "all classes"
    learned: int = 0  # classes
    stored: dict[str, int] = field(default_factory=dict)  # views, as the memory counts them
    # For each question:
    were_right: list[bool] = field(default_factory=list)
    classes: list[int] = field(default_factory=list)
    protocol_accuracies: list[float] = field(default_factory=list)

    def figures(self) -> dict[str, float]:
        return {
            "nlc": self.learned,
            "aic": sum(self.stored.values()) / len(self.stored),
            "qci": len(self.were_right),
            "corrections": self.were_right.count(False),
            "global_accuracy": float(np.mean(self.were_right)),
            "protocol_accuracy": float(np.mean(self.protocol_accuracies)),
        }


class Teacher(Generic[Shown]):
    def __init__(self, classes: Mapping[str, Sequence[Shown]], seed: int) -> None:
        """The seed alone fixes the order of classes and views, so every pupil meets the same."""
        rng, names = np.random.default_rng(seed), list(classes)
        self._names = [names[index] for index in rng.permutation(len(names))]
        self._unused = {
            name: [views[index] for index in rng.permutation(len(views))]
            for name, views in classes.items()
        }

    def examine(self, pupil_of: Callable[[Memory], Pupil[Shown]]) -> Run:
        """Once. The pupil gets a memory of its own, on disk."""
        run = Run()
        with tempfile.TemporaryDirectory(prefix="firstsight-teacher-") as home:
            memory = Memory(Path(home) / "memory.db")
            pupil = pupil_of(memory)
            for count, name in enumerate(self._names, 1):
                pupil.teach(name, [self._unused[name].pop() for _ in range(INTRODUCING_VIEWS)])
                if count > 1 and (ending := self._question(pupil, self._names[:count], run)):
                    run.ending = ending
                    break
                run.learned = count
            run.stored = {entry.name: entry.views for entry in memory.entries()}
        return run

    def _question(self, pupil: Pupil[Shown], known: list[str], run: Run) -> Ending | None:
        """None once the pupil has passed."""
        for asked in range(1, max(_PATIENCE, len(known)) + 1):
            name = known[(asked - 1) % len(known)]
            if not self._unused[name]:
                return "no views left"
            view = self._unused[name].pop()
            run.were_right.append(pupil.closest(view) == name)
            if not run.were_right[-1]:
                pupil.teach(name, [view])
            accuracy = float(np.mean(run.were_right[-min(asked, _WINDOW_ROUNDS * len(known)) :]))
            run.classes.append(len(known))
            run.protocol_accuracies.append(accuracy)
            if asked >= len(known) and accuracy > PASS_MARK:
                return None
        return "no progress"


def summary(runs: Sequence[Run]) -> dict[str, Any]:
    """Each figure's mean and its standard deviation."""
    figures = [run.figures() for run in runs]
    value: dict[str, Any] = {}
    for key in figures[0]:
        own = [each[key] for each in figures]
        value |= {key: round(float(np.mean(own)), 4), f"{key}_sd": round(float(np.std(own)), 4)}
    return {**value, "runs": len(runs), "complete": sum(r.ending == "all classes" for r in runs)}
