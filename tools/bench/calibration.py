"""Fit the accept-or-reject decision on simulated tables, filmed by deliberately poor cameras."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import msgspec
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from firstsight.runtime.crops import Crop
from firstsight.runtime.frames import Array, Frame
from firstsight.runtime.geometry import direction, look_at, pose, transform
from firstsight.runtime.memory.store import Memory
from firstsight.runtime.mesh import Mesh
from firstsight.runtime.perception.segmentation import segment
from firstsight.runtime.pipeline import Lesson, store
from firstsight.runtime.recognition.decision import Calibration, Evidence
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.recognition.matching import weigh
from firstsight.runtime.recognition.recognizer import Recognizer

from ..simulation.camera import SimulatedCamera, place

_SPOTS_M = np.array([(-0.16, -0.1), (0.16, -0.1), (-0.1, 0.17), (0.2, 0.2)])
_RIDGE = 1e-3
_STRANGERS_ACCEPTED = 0.02


@dataclass(frozen=True)
class Trial:
    """One crop against one object in memory."""

    crop: int
    evidence: Evidence
    is_same: bool


def run_trials(
    encoder: Encoder,
    meshes: Iterable[Mesh],
    tables: Iterable[int],
    strangers: Iterable[Frame],
) -> list[Trial]:
    """Learn the meshes. Then show them on a table for each seed, and real frames without them."""
    with tempfile.TemporaryDirectory(prefix="firstsight-calibration-") as home:
        memory, known = Memory(Path(home) / "memory.db"), []
        for index, mesh in enumerate(meshes):
            lesson = Lesson(encoder)
            lesson.add(mesh)
            store(memory, {str(index): lesson})
            known.append(mesh)
        recognizer = Recognizer(encoder, memory)
        trials = []
        for number, (truth, crop) in enumerate(_crops(known, tables, strangers)):
            query = encoder.encode(crop)
            for name, views in recognizer.nearest_views(query).items():
                trials.append(Trial(number, weigh(query, views), name == str(truth)))
    return trials


def fit(trials: list[Trial]) -> Calibration:
    terms = np.array([(*msgspec.structs.astuple(trial.evidence), 1.0) for trial in trials])
    is_same = np.array([trial.is_same for trial in trials])

    def loss(weights: Array) -> tuple[float, Array]:
        log_odds, ridge = terms @ weights, _RIDGE * np.append(weights[:-1], 0)
        value = np.sum(np.logaddexp(0, log_odds) - is_same * log_odds) + ridge @ weights / 2
        return value, terms.T @ (expit(log_odds) - is_same) + ridge

    *weights, bias = minimize(loss, np.zeros(terms.shape[1]), jac=True).x.round(1).tolist()
    calibration = Calibration(Evidence(*weights), bias, 0.5)
    bar = np.quantile(_best_wrong_scores(calibration, trials), 1 - _STRANGERS_ACCEPTED)
    return msgspec.structs.replace(calibration, threshold=float(np.clip(round(bar, 2), 0.5, 0.99)))


def judge(calibration: Calibration, trials: list[Trial]) -> dict[str, float]:
    scores = expit([calibration.log_odds(trial.evidence) for trial in trials])
    is_same = np.array([trial.is_same for trial in trials])
    wrong = _best_wrong_scores(calibration, trials)
    surplus = np.bincount((scores * 10).astype(int).clip(max=9), scores - is_same)
    return {
        "crops": len(wrong),
        "known_accepted": round(float(np.mean(scores[is_same] >= calibration.threshold)), 3),
        "strangers_accepted": round(float(np.mean(wrong >= calibration.threshold)), 3),
        "calibration_error": round(float(np.abs(surplus).sum() / len(trials)), 4),
    }


def _best_wrong_scores(calibration: Calibration, trials: list[Trial]) -> Array:
    """Each crop's score as a stranger: as if its own object were not in memory."""
    best: dict[int, float] = {}
    for trial in trials:
        if not trial.is_same:
            log_odds = calibration.log_odds(trial.evidence)
            best[trial.crop] = max(best.get(trial.crop, -np.inf), log_odds)
    return np.asarray(expit(list(best.values())))


def _crops(
    meshes: list[Mesh], tables: Iterable[int], strangers: Iterable[Frame]
) -> Iterator[tuple[int | None, Crop]]:
    for seed in tables:
        rng = np.random.default_rng(seed)
        chosen = rng.permutation(len(meshes))[: len(_SPOTS_M)].tolist()
        scene = [
            place(_toppled(meshes[index], rng), x_m, y_m, rng.uniform(0, 2 * np.pi))
            for index, (x_m, y_m) in zip(chosen, _SPOTS_M, strict=False)
        ]
        towards_eye = direction(rng.uniform(0, 2 * np.pi), np.radians(rng.uniform(15, 60)))
        view = look_at(rng.uniform(0.6, 1.1) * towards_eye, np.array([0, 0, 0.04]))
        shot = SimulatedCamera(plain_table=seed % 2 == 0, seed=seed).shoot(scene, view)
        frame = _through_poor_camera(shot.frame, rng)
        for found in segment(frame):
            label = shot.label_of(found)
            own = shot.labels == label
            # A piece or a blend of two has no right answer.
            if label and own[found.window][found.mask].sum() > 0.6 * max(
                own.sum(), found.mask.sum()
            ):
                yield chosen[label - 1], found.crop(frame)
    for frame in strangers:
        yield from ((None, found.crop(frame)) for found in segment(frame))


def _toppled(mesh: Mesh, rng: np.random.Generator) -> Mesh:
    if rng.random() > 0.25:
        return mesh
    quarter_turn = pose(direction(rng.integers(4) * np.pi / 2, 0) * np.pi / 2, np.zeros(3))
    return replace(mesh, vertices_m=transform(quarter_turn, mesh.vertices_m))


def _through_poor_camera(frame: Frame, rng: np.random.Generator) -> Frame:
    """Another lamp, tone curve and focus; colour a little off depth; depth swollen at edges."""
    color = frame.color_rgb / np.float32(255)
    grey = color.mean(axis=2, keepdims=True)
    color = (grey + (color - grey) * np.exp(rng.normal(0, 0.2))).clip(0, 1)
    color = color ** np.exp(rng.normal(0, 0.2)) * np.exp(
        rng.normal(0, 0.3) + rng.normal(0, 0.08, 3)
    )
    color = cv2.GaussianBlur(color, (0, 0), rng.uniform(0.3, 1.3))
    color = np.roll(
        color + rng.normal(0, rng.uniform(0, 0.025), color.shape), rng.integers(-2, 3, 2), (0, 1)
    )
    swell = np.ones((int(rng.choice([1, 3, 5])),) * 2, np.uint8)
    depth_m = cv2.erode(np.where(frame.depth_m > 0, frame.depth_m, np.float32(99)), swell)
    return replace(
        frame,
        color_rgb=(255 * color).clip(0, 255).astype(np.uint8),
        depth_m=np.where(depth_m < 99, depth_m, np.float32(0)),
    )
