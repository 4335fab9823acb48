"""The on-the-job loop on a simulated table: unknown, scanned, learned, recognised."""

import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from firstsight.runtime import pipeline
from firstsight.runtime.capture.meshes import write_mesh
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.geometry import direction, look_at
from firstsight.runtime.lesson import Lesson
from firstsight.runtime.memory.store import Memory
from firstsight.runtime.mesh import Mesh
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.recognition.recognizer import Recognizer
from firstsight.runtime.scanning.model import Scan

from .annotation import annotated, portrait, write_tag
from .simulation.camera import Placed, SimulatedCamera, orbit, place
from .simulation.objects import SHAPES, generate_object

_LEARNED = ("box", "can", "bottle")
_ORBIT_FRAMES = 60
_FIRST_SPOTS_M = [(-0.24, 0.02), (0.0, -0.06), (0.22, 0.04)]
_SECOND_SPOTS_M = [(0.08, 0.07), (-0.24, -0.02), (-0.09, 0.03), (0.24, -0.03)]

Answers = dict[str, str | None]


def run_demo(
    encoder: Encoder, output: Path, seed: int, say: Callable[[str], None]
) -> dict[str, Answers]:
    """What was said of each true object, before and after learning. A wrong answer is an error."""
    output.mkdir(parents=True, exist_ok=True)
    first_seed = 2 * len(SHAPES) * seed
    meshes = {name: generate_object(first_seed + SHAPES.index(name)) for name in _LEARNED}
    # The stranger is a second box, so shape alone would not tell it from the first.
    stranger = generate_object(first_seed + len(SHAPES))
    camera = SimulatedCamera(seed=seed)
    with tempfile.TemporaryDirectory(prefix="firstsight-demo-") as home:
        memory = Memory(Path(home) / "memory.db")
        recognizer = Recognizer(encoder, memory)

        say("1. Three objects that the robot has never seen. The first run compiles its kernels.")
        scene = _laid(meshes, _FIRST_SPOTS_M, 0.5)
        before, first_picture = _look(recognizer, camera, scene, say)

        say("2. The camera circles each one, and it is scanned, rendered and stored.")
        scans = []
        for index, name in enumerate(scene):
            started_s = time.monotonic()
            scans.append(scan := _scan(camera, list(scene.values()), index))
            scanned_s = time.monotonic()
            lesson = Lesson(encoder)
            lesson.add(scan)
            views = pipeline.store(memory, {name: lesson})[name]
            write_mesh(scan.mesh, output / f"{name}.ply")
            say(
                f"   {name}: filmed and scanned in {scanned_s - started_s:.1f} s "
                f"({scan.frames_tracked} of {scan.frames} frames, {scan.coverage.share:.0%} seen), "
                f"{views} views learned in {time.monotonic() - scanned_s:.1f} s"
            )

        say("3. A new table, with the objects moved and turned, and a stranger among them.")
        scene = _laid({**meshes, "stranger": stranger}, _SECOND_SPOTS_M, 2.6)
        after, last_picture = _look(recognizer, SimulatedCamera(seed=seed + 1), scene, say)

    _save_pictures(output, first_picture, [scan.mesh for scan in scans], last_picture)
    if before != dict.fromkeys(meshes) or after != {**{n: n for n in meshes}, "stranger": None}:
        raise FirstsightError("the demo gave a wrong answer", f"see the pictures in {output}")
    return {"before": before, "after": after}


def _laid(
    meshes: dict[str, Mesh], spots_m: Sequence[tuple[float, float]], yaw_rad: float
) -> dict[str, Placed]:
    return {
        name: place(mesh, *spot_m, yaw_rad)
        for (name, mesh), spot_m in zip(meshes.items(), spots_m, strict=True)
    }


def _look(
    recognizer: Recognizer,
    camera: SimulatedCamera,
    scene: dict[str, Placed],
    say: Callable[[str], None],
) -> tuple[Answers, Image.Image]:
    target_m = np.array([0, 0, 0.06])
    eye_m = target_m + 0.68 * direction(-np.pi / 2, np.radians(30))
    shot = camera.shoot(list(scene.values()), look_at(eye_m, target_m))
    detections = pipeline.recognize(recognizer, shot.frame)
    answers: Answers = {}
    for detection in detections:
        assert detection.segment is not None
        truth = ["table", *scene][shot.label_of(detection.segment)]
        answers[truth] = detection.answer.label
        say(f"   the {truth}: {detection.answer.caption}")
    return answers, annotated(shot.frame.color_rgb, detections)


def _scan(camera: SimulatedCamera, scene: list[Placed], index: int) -> Scan:
    poses = orbit(scene[index].centre_m, _ORBIT_FRAMES, 0.45, seed=index)
    return pipeline.scan(camera.film(scene, poses))


def _save_pictures(output: Path, first: Image.Image, meshes: list[Mesh], last: Image.Image) -> None:
    strip = np.hstack([portrait(mesh, pixels=first.height // 2) for mesh in meshes])
    margin = (first.height - len(strip)) // 2
    scanned = Image.fromarray(np.pad(strip, ((margin, margin), (0, 0), (0, 0)), mode="edge"))
    panels = {"1-unknown": first, "2-scanned": scanned, "3-recognised": last}
    for name, panel in panels.items():
        write_tag(panel, name.replace("-", ". "), (8, 32), (240, 240, 240))
        panel.save(output / f"{name}.jpg", quality=92)
    Image.fromarray(np.hstack([np.asarray(p) for p in panels.values()])).save(
        output / "loop.jpg", quality=88
    )
