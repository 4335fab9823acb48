"""Updates as a running service takes them: a whole fleet memory, and then one more object."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.lesson import Lesson
from firstsight.runtime.link.control_messages import Json
from firstsight.runtime.memory.store import Addition, Memory
from firstsight.runtime.pipeline import store
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.rendering.presets import RenderSettings
from firstsight.runtime.updates.parcels import pack_object

from ..simulation.camera import place
from ..simulation.objects import generate_object
from .races import figure_row
from .running import PATIENCE_S, QVGA, Running, film, running

_NEW_SEED, _FLEET_SEEDS = 1, (10, 12, 14, 15)
_SPREAD = 0.5  # of the fleet's objects around the few that are really rendered
_SETTINGS = 'auto_learn = false\ncamera.replay = "live"\n'


@dataclass(frozen=True)
class _Watched:
    outcome: Json
    seconds: float
    longest_gap_ms: float  # between the captures of two frames that were answered
    added_mb: float


def measure(
    encoder: Encoder, objects: int = 1000, views_each: int = 16, new_views: int = 120
) -> Iterator[dict[str, Any]]:
    with tempfile.TemporaryDirectory(prefix="firstsight-speed-") as scratch:
        office, home, repository, scene = (Path(scratch) / name for name in "abcd")
        memory = Memory(office / "memory.db")
        _fill(memory, encoder, objects, views_each)
        publish = "publish", repository, "--model", encoder.pack.folder.absolute()
        _ota(office, "init", repository)
        _ota(office, *publish)
        _ota(home, "trust", repository / "root.json")
        film(scene, [([place(generate_object(_NEW_SEED))], 2)], QVGA)

        with running(home, "--source", scene, "--loop", settings=_SETTINGS) as robot:
            robot.until(robot.client.recognize)
            first = _watch(robot, repository)
            was_known = robot.client.recognize()[0].label == "new"
            lesson = _lesson(encoder, _NEW_SEED, new_views)
            store(memory, {"new": lesson})
            _ota(office, *publish)
            usual_gap_ms = _longest_gap_ms([*robot.events(), *robot.events(2.0)][-40:])
            added = _watch(robot, repository)
            label = robot.until(robot.client.recognize)[0].label

            memory.add("tiny", lesson.views[:1], encoder_id=memory.encoder_id())
            _ota(office, *publish)
            began_s = time.perf_counter()
            tiny = _ota(home, "pull", repository)
            command_s = time.perf_counter() - began_s
        new_bytes, tiny_bytes = (
            len(pack_object(memory.evidence(name), with_camera_crops=True))
            for name in ("new", "tiny")
        )

    is_right = (added.outcome["added"], was_known, label) == (1, False, "new")
    work = f"adding one object to {objects:,}"
    sizes = {
        "object_bytes": new_bytes,
        "downloaded_bytes": added.outcome["downloaded_bytes"],
        "for an object of one view": round(tiny["downloaded_bytes"] / tiny_bytes, 2),
    }
    ratio = added.outcome["downloaded_bytes"] / new_bytes
    yield figure_row(f"{work}: transfer", ratio, "times its size", 1.2, sizes, is_right)
    checks = {"views": new_views, "ota pull of one view, as a process, s": round(command_s, 2)}
    yield figure_row(f"{work}: request to answer", added.seconds, "s", 1, checks, is_right)
    checks = {"with no update, ms": round(usual_gap_ms)}
    yield figure_row(f"{work}: longest pause", added.longest_gap_ms, "ms", 100, checks, is_right)
    checks = {
        "views each": views_each,
        "downloaded_mb": round(first.outcome["downloaded_bytes"] / 1e6),
        "seconds": round(first.seconds, 1),
        "longest pause, ms": round(first.longest_gap_ms),
    }
    work, is_whole = f"a first pull of {objects:,}: extra memory", first.outcome["added"] == objects
    yield figure_row(work, first.added_mb, "MB", 300, checks, is_whole)


def _lesson(encoder: Encoder, seed: int, views: int) -> Lesson:
    lesson = Lesson(encoder, settings=RenderSettings(views=views))
    lesson.add(generate_object(seed))
    return lesson


def _fill(memory: Memory, encoder: Encoder, objects: int, views_each: int) -> None:
    """Real crops, patches and meshes. Each object's features are moved, so no two are alike."""
    lessons = [_lesson(encoder, seed, views_each) for seed in _FLEET_SEEDS]
    manifest, rng = encoder.pack.manifest, np.random.default_rng(0)

    def made(number: int) -> Addition:
        lesson = lessons[number % len(lessons)]
        shift = rng.standard_normal(manifest.feature_length, np.float32)
        moved = np.array([view.features for view in lesson.views])
        moved += _SPREAD * shift / np.linalg.norm(shift)
        moved /= np.linalg.norm(moved, axis=1, keepdims=True)
        views = [replace(v, features=own) for v, own in zip(lesson.views, moved, strict=True)]
        return Addition(f"fleet object {number}", views, manifest.encoder_id, lesson.meshes)

    for start in range(0, objects, 50):
        memory.add_all([*map(made, range(start, min(start + 50, objects)))])


def _ota(home: Path, *arguments: object) -> Json:
    printed = subprocess.run(
        [sys.executable, "-m", "firstsight.tools.cli", "ota", *map(str, arguments), "--json"],
        env={**os.environ, "FIRSTSIGHT_HOME": str(home)},
        stdout=subprocess.PIPE,
        timeout=3 * PATIENCE_S,
        check=True,
    ).stdout
    return dict(json.loads(printed))


def _watch(robot: Running, repository: Path) -> _Watched:
    """From the request until the job is done, and a frame is answered by the new memory."""
    events = [("objects", robot.event("objects")), *robot.events()][-3:]
    peak_mb = before_mb = robot.resident_mb()
    version = robot.client.status()["memory"]["version"]
    began_s = time.perf_counter()
    job_id = robot.ask("update", source=str(repository))["job"]
    is_over = is_answered = False
    while not (is_over and is_answered):
        for topic, event in robot.events(0.02):
            events.append((topic, event))
            is_answered |= topic == "objects" and event["memory_version"] > version
            if topic == "job" and event["job"] == job_id:
                is_over, outcome = True, robot.client.wait(job_id)["result"]  # or it raises
        peak_mb = max(peak_mb, robot.resident_mb())
        robot.until(lambda: robot.process.poll() is None)  # raises if it has ended
        if time.perf_counter() > began_s + 3 * PATIENCE_S:
            raise FirstsightError("no frame was answered by the update", "see the service's log")
    seconds = time.perf_counter() - began_s
    events += robot.events(0.3)
    return _Watched(outcome, seconds, _longest_gap_ms(events), peak_mb - before_mb)


def _longest_gap_ms(events: list[tuple[str, Json]]) -> float:
    return 1000 * float(np.diff([own["time"] for topic, own in events if topic == "objects"]).max())
