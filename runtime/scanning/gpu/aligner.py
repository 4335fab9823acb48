"""Feeds the tracking kernels: one upload, one launch and one download for any number of jobs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...frames import Array
from ..alignment import SUPPORT_SHARE, Fit, Stage, sample_weight
from ..view import Samples, View
from .alignment import ALIGNED, JOB, PRODUCTS, STAGE, SUMS, align_each, sum_pairs
from .buffer import Buffer
from .compiling import Kernel

_LEAST_WORDS = 2**20  # a few frames' views
_ROWS, _COLUMNS = np.tril_indices(7)


class Aligner:
    """Samples and views stay on the device until their room is needed."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._buffer, self._results = stream, Buffer(stream), Buffer(stream)
        self._places: dict[int, int] = {}
        self._placed: list[Samples | View] = []  # kept alive, so that their ids stay theirs
        self._end = 0

    def align(
        self,
        samples: Samples,
        object_from_source: Array,
        view: View,
        guesses: Sequence[Array],
        stages: tuple[Stage, ...],
    ) -> list[tuple[Array, Fit]]:
        pairs = np.array([(0, 1 + n) for n in range(len(guesses))])
        items: list[Samples | View] = [samples, *[view] * len(guesses)]
        poses = np.array([object_from_source, *guesses])
        table = [_numbers(stage, len(samples)) for stage in stages]
        results = self._run(align_each, items, poses, pairs, table, ALIGNED)
        count = min(stages[-1].samples, len(samples))
        return [(_rigid(result[:12]), Fit.of(result[12:].tolist(), count)) for result in results]

    def pair_systems(
        self,
        samples: Sequence[Samples],
        views: Sequence[View],
        poses: Sequence[Array],
        pairs: Sequence[tuple[int, int]],
        stage: Stage,
    ) -> Array:
        systems = np.empty((len(pairs), 7, 7))
        if pairs:
            items: list[Samples | View] = [*samples, *views]
            indices, table = np.add(pairs, [0, len(samples)]), [_numbers(stage, stage.samples)]
            sums = self._run(sum_pairs, items, np.array([*poses, *poses]), indices, table, SUMS)
            systems[:, _ROWS, _COLUMNS] = systems[:, _COLUMNS, _ROWS] = sums[:, :PRODUCTS]
        return systems

    def _run(
        self,
        kernel: Kernel,
        items: Sequence[Samples | View],
        poses: Array,
        pairs: Array,
        stages: list[list[float]],
        result_size: int,
    ) -> Array:
        """Each item has a pose. A pair is the index of some samples, and that of a view."""
        count, buffer = len(pairs), self._buffer
        start, parts = self._place(items, count * JOB + len(stages) * STAGE)
        places = np.array([self._places[id(item)] for item in items], np.uint32)
        pair_poses = poses[:, :3].astype(np.float32)[pairs].reshape(count, -1)
        jobs = np.concatenate([places[pairs], pair_poses.view(np.uint32)], axis=1)
        self._results.reserve(count * result_size)
        buffer.send([*parts, jobs, np.array(stages, np.float32)], start)
        arguments = buffer.floats, buffer.words, self._end, count, len(stages), self._results.floats
        kernel.launch(self._stream, count, *arguments)
        results = self._results.fetch(count * result_size).view(np.float32)
        if not np.isfinite(results).all():
            raise ArithmeticError("the tracking sums are not finite")
        return results.reshape(count, result_size).astype(np.float64)

    def _place(self, items: Sequence[Samples | View], spare: int) -> tuple[int, list[Array]]:
        """What has to be sent, and where, to leave `spare` words after the last item."""
        new = {id(item): item for item in items if id(item) not in self._places}
        parts = {key: _parts(item) for key, item in new.items()}
        sizes = {key: sum(part.size for part in own) for key, own in parts.items()}
        needed, start = sum(sizes.values()) + spare, self._end
        if start and start + needed > self._buffer.size:
            self._places, self._placed, self._end = {}, [], 0
            return self._place(items, spare)
        self._buffer.reserve(max(needed, _LEAST_WORDS))
        for key, size in sizes.items():
            self._places[key], self._end = self._end, self._end + size
        self._placed += new.values()
        return start, [part for own in parts.values() for part in own]


def _parts(item: Samples | View) -> list[Array]:
    if isinstance(item, Samples):
        return [np.array([len(item)], np.float32), item.points_m, item.normals, item.texture]
    surface = item.surface
    support = [0.0] * 5 if item.support is None else [SUPPORT_SHARE, *item.support]
    header = [*item.mask.shape, *surface.intrinsics.pinhole, surface.noise_at_1_m, *support]
    planes = [surface.points_m, surface.normals, item.texture, item.outside]
    return [np.array(header, np.float32), *planes, item.mask.astype(np.uint32)]


def _numbers(stage: Stage, samples: int) -> list[float]:
    weight = sample_weight(stage, min(stage.samples, samples) or 1)
    return [stage.texture, stage.slack_m, stage.samples, stage.iterations, weight, stage.settled_m2]


def _rigid(numbers: Array) -> Array:
    """One Newton step takes out the 32-bit rounding, which would add up from frame to frame."""
    matrix = np.eye(4)
    matrix[:3] = numbers.reshape(3, 4)
    turn = matrix[:3, :3]
    matrix[:3, :3] = 1.5 * turn - 0.5 * turn @ turn.T @ turn
    return matrix
