"""What the parts of `bench on-the-job` share: memories to try, and the baseline."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from scipy.stats import mannwhitneyu
from trimesh.creation import icosphere

from firstsight.runtime.crops import Crop, cut_out
from firstsight.runtime.frames import Array
from firstsight.runtime.geometry import inverse, look_at
from firstsight.runtime.lesson import Lesson
from firstsight.runtime.memory.store import Memory
from firstsight.runtime.mesh import Mesh
from firstsight.runtime.pipeline import store
from firstsight.runtime.recognition.description import Description, class_token
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.recognition.recognizer import Answer, Recognizer
from firstsight.runtime.rendering.raster import Canvas, Light, framing

from ..datasets.cache import described

_HEADLIGHT = Light(np.array([0.0, 0.0, -1.0]), direct=0.3, ambient=0.75)
_BEST_COSINES = 5


class CachedEncoder(Encoder):
    """The same encoder, for the product's own code, with no crop encoded twice."""

    def __init__(self, encoder: Encoder) -> None:
        self._uncached, self.pack, self.rejected = encoder, encoder.pack, encoder.rejected
        self.provider, self.precision = encoder.provider, encoder.precision

    def run(self, crop: Crop) -> tuple[Array, Array]:
        return self._uncached.run(crop)

    def encode(self, crop: Crop) -> Description:
        return described(self._uncached, [crop])[0]


class Robot:
    """A memory on disk and its recogniser."""

    def __init__(self, encoder: Encoder, home: Path) -> None:
        self._memory = Memory(home / "memory.db")
        self._recognizer = Recognizer(encoder, self._memory)

    def learn(self, lessons: dict[str, Lesson]) -> None:
        store(self._memory, lessons)
        self._recognizer.refresh()

    def answers(self, queries: Iterable[Description]) -> list[Answer]:
        return [self._recognizer.judge([query]) for query in queries]


@contextmanager
def robot_knowing(encoder: Encoder, lessons: dict[str, Lesson]) -> Iterator[Robot]:
    with tempfile.TemporaryDirectory(prefix="firstsight-bench-") as home:
        robot = Robot(encoder, Path(home))
        robot.learn(lessons)
        yield robot


class Baseline:
    """After CNOS (Nguyen et al., 2023): 42 plain renders, and the mean of the five best cosines.

    It has no threshold, so only its ranking and its AUROC compare with ours.
    """

    def __init__(self, encoder: Encoder, meshes: dict[str, Mesh]) -> None:
        self._tokens = {
            name: np.stack(
                [class_token(encoder.encode(crop).features) for crop in plain_views(mesh)]
            )
            for name, mesh in meshes.items()
        }

    def closest(self, query: Description, known: Iterable[str]) -> tuple[float, str]:
        token = class_token(query.features)
        return max(
            (float(np.sort(self._tokens[name] @ token)[-_BEST_COSINES:].mean()), name)
            for name in known
        )


def plain_views(mesh: Mesh) -> Iterator[Crop]:
    centre_m, radius_m = mesh.bounding_sphere_m
    for towards_eye in icosphere(subdivisions=1).vertices:
        canvas = Canvas(framing(288, 1 / 5))
        view = look_at(centre_m + 5 * radius_m * np.asarray(towards_eye), centre_m)
        if (mask := canvas.draw(mesh, inverse(view), _HEADLIGHT)).any():
            yield cut_out(canvas.color_rgb, mask)


def auroc(known: Sequence[float], unknown: Sequence[float]) -> float | None:
    """The chance that a known object scores above an unknown one."""
    if not known or not unknown:
        return None
    return round(float(mannwhitneyu(known, unknown).statistic) / len(known) / len(unknown), 3)
