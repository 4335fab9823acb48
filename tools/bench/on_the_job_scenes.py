"""From meshes alone to whole real frames, with a third of the meshes left out at a time."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from scipy.optimize import linear_sum_assignment

from firstsight.runtime.capture.folder import open_folder
from firstsight.runtime.capture.listing import list_folders
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.frames import Array, Frame
from firstsight.runtime.lesson import Lesson
from firstsight.runtime.mesh import Mesh
from firstsight.runtime.perception.segmentation import Segment, segment
from firstsight.runtime.pipeline import Detection
from firstsight.runtime.recognition.description import Description
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.recognition.recognizer import Answer
from firstsight.runtime.rendering.presets import RenderSettings

from ..annotation import Album
from .on_the_job import Baseline, Robot, auroc, robot_knowing
from .segment import MIN_IOU

_SPLITS = 3
_PIECE_SHARE = 0.7  # of a segment's box that lies in an object's, if it is a piece of it
_OUTCOMES = {
    "known": ("named", "wrongly_named", "rejected", "not_found"),
    "variant": ("named", "wrongly_named", "rejected", "not_found"),
    "other": ("rejected", "not_found", "wrongly_named"),
}


class Truth(msgspec.Struct):
    name: str
    box_xyxy: tuple[float, float, float, float]
    variant: bool = False  # differs visibly from its mesh


@dataclass(frozen=True)
class Scene:
    name: str
    frame: Frame
    truths: list[Truth]
    segments: list[Segment]
    queries: list[Description]  # one for each segment


@dataclass(frozen=True)
class Verdict:
    group: str
    outcome: str
    segment: int | None
    label: str | None


def read_scenes(folder: Path, encoder: Encoder) -> list[Scene]:
    """Every frame of the sub-folders that have a boxes.json, segmented and encoded."""
    scenes = []
    layout_fix = 'write {"FRAME": [{"name": "mug", "box_xyxy": [0, 0, 9, 9]}]} beside color/'
    for each in list_folders(folder) if folder.is_dir() else ():
        if not (path := each / "boxes.json").is_file():
            continue
        try:
            truths = msgspec.json.decode(path.read_text("utf-8-sig"), type=dict[str, list[Truth]])
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise FirstsightError(f"{path} is damaged ({error})", layout_fix) from error
        for frame in open_folder(each).frames():
            segments = segment(frame)
            queries = [encoder.encode(found.crop(frame)) for found in segments]
            own = truths.get(frame.name, [])
            scenes.append(Scene(f"{each.name}-{frame.name}", frame, own, segments, queries))
    if not any(scene.truths for scene in scenes):
        raise FirstsightError(f"no frame under {folder} is named in a boxes.json", layout_fix)
    return scenes


def run(
    encoder: Encoder,
    meshes: dict[str, Mesh],
    scenes: list[Scene],
    strangers: list[Description],
    settings: RenderSettings,
    album: Album | None = None,
) -> Iterator[dict[str, Any]]:
    """A row for each split, one for their sum, and one for what learning the rest changed."""
    if len(meshes) < _SPLITS:
        raise FirstsightError(f"there are only {len(meshes)} meshes", f"give {_SPLITS} or more")
    lessons = {name: Lesson(encoder, settings=settings) for name in sorted(meshes)}
    for name, lesson in lessons.items():
        lesson.add(meshes[name])
    baseline, total, changes = Baseline(encoder, meshes), Tally(), Changes()
    labelled = [scene for scene in scenes if scene.truths]
    for split in range(_SPLITS):
        left_out = list(lessons)[split::_SPLITS]
        known = {name: lesson for name, lesson in lessons.items() if name not in left_out}
        tally = Tally()
        with robot_knowing(encoder, known) as robot:
            for scene in scenes if album else labelled:
                answers = robot.answers(scene.queries)
                for each in tally, total:
                    each.add(scene, answers, known, baseline)
                if album:
                    detections = [*map(Detection, answers, scene.segments)]
                    album.add(f"split{split}-{scene.name}", scene.frame, detections)
            stranger_answers = robot.answers(strangers)
            for each in tally, total:
                each.add_strangers(stranger_answers)
            yield {"part": "scenes", "split": split, **tally.row(), "mistakes": tally.mistakes}
            changes.watch(robot, labelled, set(known), {name: lessons[name] for name in left_out})
    yield {"part": "scenes", "split": "all", **total.row()}
    yield {"part": "learning", **changes.counts, "changes": changes.lines}


def judge(
    truths: Sequence[Truth],
    boxes_xyxy: Sequence[Sequence[float]],
    labels: Sequence[str | None],
    known: Collection[str],
) -> list[Verdict]:
    """What became of each true object, given the box and the label of each segment."""
    ious, inside = _overlaps([truth.box_xyxy for truth in truths], boxes_xyxy)
    pairs = zip(*linear_sum_assignment(ious * (ious >= MIN_IOU), maximize=True), strict=True)
    matches = {int(row): int(column) for row, column in pairs if ious[row, column] >= MIN_IOU}
    present = {None, *(truth.name for truth in truths)}
    verdicts = []
    for row, truth in enumerate(truths):
        group = "other" if truth.name not in known else "variant" if truth.variant else "known"
        column = matches.get(row)
        label = None if column is None else labels[column]
        if group == "other" and label is None:
            # A stranger has not gone without a name if a piece of it got one.
            pieces = set(np.flatnonzero(inside[row] >= _PIECE_SHARE).tolist()) - {*matches.values()}
            label = next((labels[i] for i in sorted(pieces) if labels[i] not in present), None)
        if label is None:
            outcome = "not_found" if column is None else "rejected"
        else:
            outcome = "named" if label == truth.name else "wrongly_named"
        verdicts.append(Verdict(group, outcome, column, label))
    return verdicts


class Tally:
    def __init__(self) -> None:
        self.mistakes: list[str] = []
        self._counts: Counter[str] = Counter()
        self._scores: dict[str, list[tuple[float, float]]] = {group: [] for group in _OUTCOMES}

    def add(
        self, scene: Scene, answers: list[Answer], known: Collection[str], baseline: Baseline
    ) -> None:
        for truth, verdict in zip(scene.truths, _verdicts(scene, answers, known), strict=True):
            self._counts.update([verdict.group, f"{verdict.group}_{verdict.outcome}"])
            closest = ""
            if verdict.segment is not None:
                answer = answers[verdict.segment]
                score, name = baseline.closest(scene.queries[verdict.segment], known)
                self._scores[verdict.group].append((answer.score, score))
                best = answer.candidates[0].label if answer.candidates else None
                closest = f"; closest {best} {answer.score:.2f}"
                if verdict.group == "known":
                    self._counts["closest_is_right"] += best == truth.name
                    self._counts["baseline_closest_is_right"] += name == truth.name
            if verdict.label != (None if verdict.group == "other" else truth.name):
                said = f"{verdict.outcome.replace('_', ' ')} {verdict.label or ''}".strip()
                self.mistakes.append(
                    f"{scene.name}: {truth.name} ({verdict.group}) {said}{closest}"
                )

    def add_strangers(self, answers: list[Answer]) -> None:
        self._counts["strangers"] += len(answers)
        self._counts["strangers_named"] += sum(answer.label is not None for answer in answers)

    def row(self) -> dict[str, Any]:
        counts = self._counts
        row: dict[str, int] = {}
        for group, outcomes in _OUTCOMES.items():
            row |= {key: counts[key] for key in (group, *(f"{group}_{end}" for end in outcomes))}
        ours, theirs = (
            auroc(*([pair[side] for pair in self._scores[group]] for group in ("known", "other")))
            for side in (0, 1)
        )
        unnamed = counts["other"] - counts["other_wrongly_named"]
        return {
            **row,
            "share_known_named": _share(counts["known_named"], counts["known"]),
            "share_others_unnamed": _share(unnamed, counts["other"]),
            "strangers": counts["strangers"],
            "strangers_named": counts["strangers_named"],
            "closest_is_right": counts["closest_is_right"],
            "baseline_closest_is_right": counts["baseline_closest_is_right"],
            "auroc": ours,
            "baseline_auroc": theirs,
        }


class Changes:
    """What learning one more object does to the answers on those that were known before."""

    def __init__(self) -> None:
        self.counts = {"objects_learned": 0, "old_answers": 0, "old_answers_changed": 0}
        self.lines: list[str] = []

    def watch(
        self, robot: Robot, scenes: list[Scene], known: set[str], newcomers: dict[str, Lesson]
    ) -> None:
        def verdicts() -> list[Verdict]:
            each = (_verdicts(scene, robot.answers(scene.queries), known) for scene in scenes)
            return [verdict for own in each for verdict in own]

        places = [f"{scene.name}: {truth.name}" for scene in scenes for truth in scene.truths]
        before = verdicts()
        for name, lesson in newcomers.items():
            robot.learn({name: lesson})
            known = known | {name}
            after = verdicts()
            for place, old, new in zip(places, before, after, strict=True):
                if old.group != "other" and old.segment is not None:
                    self.counts["old_answers"] += 1
                    if old.label != new.label:
                        self.counts["old_answers_changed"] += 1
                        was, now = old.label or "unknown", new.label or "unknown"
                        self.lines.append(f"{place} went from {was} to {now} on learning {name}")
            self.counts["objects_learned"] += 1
            before = after


def _verdicts(scene: Scene, answers: list[Answer], known: Collection[str]) -> list[Verdict]:
    boxes_xyxy = [found.box_xyxy for found in scene.segments]
    return judge(scene.truths, boxes_xyxy, [answer.label for answer in answers], known)


def _overlaps(
    true_xyxy: Sequence[Sequence[float]], found_xyxy: Sequence[Sequence[float]]
) -> tuple[Array, Array]:
    """For each true and found box: their IoU, and the share of the found one in the true one."""
    true, found = np.reshape(true_xyxy, (-1, 1, 4)), np.reshape(found_xyxy, (1, -1, 4))
    sides = np.minimum(true, found)[..., 2:] - np.maximum(true, found)[..., :2]
    shared = sides.clip(min=0).prod(axis=-1)
    true_area, found_area = ((box[..., 2:] - box[..., :2]).prod(axis=-1) for box in (true, found))
    return shared / (true_area + found_area - shared), shared / found_area


def _share(count: int, total: int) -> float | None:
    return round(count / total, 3) if total else None
