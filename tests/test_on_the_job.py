import json
from types import SimpleNamespace

import numpy as np
import pytest

from firstsight.runtime.capture.folder import write_folder
from firstsight.runtime.capture.meshes import write_mesh
from firstsight.runtime.encoders import open_encoder
from firstsight.runtime.geometry import look_at
from firstsight.runtime.recognition.recognizer import Answer
from firstsight.runtime.rendering.coverage import Coverage
from firstsight.runtime.rendering.presets import RenderSettings
from firstsight.runtime.rendering.views import render_views
from firstsight.runtime.scanning.model import Scan
from firstsight.tools.bench import on_the_job_shows, on_the_job_steps
from firstsight.tools.bench.on_the_job import CachedEncoder, auroc, plain_views
from firstsight.tools.bench.on_the_job_scenes import Changes, Scene, Truth, judge
from firstsight.tools.simulation.camera import SimulatedCamera, place
from firstsight.tools.simulation.objects import generate_object

MESHES = {name: generate_object(seed) for seed, name in enumerate("abc")}
VIEW = look_at(np.array([0, -0.6, 0.35]), np.array([0, 0, 0.05]))
LEFT, RIGHT = (0, 0, 100, 100), (200, 0, 300, 100)


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """One for the whole file, so that the baseline's views are encoded once."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "on-the-job"))


@pytest.mark.parametrize(
    ("truth", "found", "expected"),
    [
        (Truth("mug", LEFT), {LEFT: "mug"}, ("known", "named")),
        (Truth("mug", LEFT), {LEFT: "can"}, ("known", "wrongly_named")),
        (Truth("mug", LEFT), {LEFT: None, RIGHT: "mug"}, ("known", "rejected")),
        (Truth("mug", LEFT), {(0, 0, 40, 100): "mug"}, ("known", "not_found")),
        (Truth("mug", LEFT, variant=True), {}, ("variant", "not_found")),
        (Truth("drill", LEFT, variant=True), {LEFT: None}, ("other", "rejected")),
        (Truth("drill", LEFT), {LEFT: "can"}, ("other", "wrongly_named")),
        (Truth("drill", LEFT), {(0, 0, 40, 100): "can"}, ("other", "wrongly_named")),
        (Truth("drill", LEFT), {RIGHT: "can"}, ("other", "not_found")),
    ],
)
def test_each_outcome_is_told_apart(truth, found, expected):
    (verdict,) = judge([truth], [*found], [*found.values()], {"mug", "can"})
    assert (verdict.group, verdict.outcome) == expected


def test_one_segment_cannot_find_two_objects():
    verdicts = judge([Truth("mug", LEFT), Truth("mug", (5, 5, 105, 105))], [LEFT], ["mug"], {"mug"})
    assert [verdict.outcome for verdict in verdicts] == ["named", "not_found"]


def test_auroc_counts_ties_as_half():
    assert auroc([0.9, 0.5], [0.5, 0.1]) == 0.875 and auroc([0.1], [0.9]) == 0
    assert auroc([], [0.5]) is None


def test_a_changed_answer_counts_only_on_an_object_that_was_known():
    script = iter([["mug", None], ["mug", "cup"], ["jug", "cup"]])
    robot = SimpleNamespace(
        learn=lambda _: None, answers=lambda _: [Answer(label, []) for label in next(script)]
    )
    segments = [SimpleNamespace(box_xyxy=box) for box in (LEFT, RIGHT)]
    scene = Scene("desk", None, [Truth("mug", LEFT), Truth("cup", RIGHT)], segments, [])
    changes = Changes()
    changes.watch(robot, [scene], {"mug"}, {"cup": None, "jug": None})
    assert changes.counts == {"objects_learned": 2, "old_answers": 3, "old_answers_changed": 1}
    assert changes.lines == ["desk: mug went from mug to jug on learning jug"]


def test_the_scenes_go_from_meshes_to_counts_and_pictures(firstsight, tmp_path):
    for name, mesh in MESHES.items():
        write_mesh(mesh, tmp_path / "ycb-meshes" / f"{name}.glb")
    scene = [place(mesh, 0.2 * (index - 1)) for index, mesh in enumerate(MESHES.values())]
    shot = SimulatedCamera().shoot(scene, VIEW)
    write_folder([shot.frame], tmp_path / "scenes" / "desk")
    write_folder([shot.frame], tmp_path / "scenes" / "osd")
    truths = []
    for label, name in enumerate(MESHES, 1):
        pixels = np.argwhere(shot.labels == label)[:, ::-1]
        box_xyxy = [*pixels.min(axis=0).tolist(), *pixels.max(axis=0).tolist()]
        truths.append({"name": name, "box_xyxy": box_xyxy})
    (tmp_path / "scenes" / "desk" / "boxes.json").write_text(json.dumps({"000000": truths}))

    *splits, total, learning = firstsight.json(
        "bench", "on-the-job", tmp_path, "--views", 10, "--annotate", tmp_path / "out"
    )
    assert [(row["known"], row["other"]) for row in splits] == [(2, 1)] * 3
    assert total["known"] == total["closest_is_right"] == 6 and total["known_not_found"] == 0
    assert total["other_rejected"] == 3 and total["auroc"] > 0.8 and total["baseline_auroc"] > 0.5
    assert (total["strangers"], total["strangers_named"]) == (9, total["known_named"])
    assert (learning["old_answers"], learning["old_answers_changed"]) == (6, 0)
    assert len([*(tmp_path / "out").iterdir()]) == 3
    assert "nothing to run" in firstsight.refuses("bench", "on-the-job", tmp_path / "out")


def test_the_steps_keep_renders_and_real_crops_apart():
    """The real crops are the test's own and of the other object, so only they get it wrong."""
    crops = {name: [*render_views(MESHES[name], 2, seed=7)] for name in "ab"}
    coverage = Coverage(1.0, None)
    scans = {
        name: Scan(MESHES[name], crops[other], 9, 9, coverage, 1, np.eye(4), True)
        for name, other in ("ab", "ba")
    }
    tests = [(name, crop) for name in "ab" for crop in crops[name]]
    shows = on_the_job_shows.Shows("made", scans, [*tests, (None, next(plain_views(MESHES["c"])))])
    rows = on_the_job_steps.run(CachedEncoder(open_encoder(None)), shows, RenderSettings(views=10))
    renders, real, both, baseline = (row for row in rows if "memory" in row)
    assert renders["rejected_before"] == renders["closest_is_right"] == renders["crops"] == 4
    assert renders["strangers_rejected"] == 1 and renders["old_answers_changed"] == 0
    assert real["closest_is_right"] == 0
    assert both["crops"] == baseline["crops"] == baseline["closest_is_right"] == 4


def test_no_frame_is_both_scanned_and_tested(tmp_path, monkeypatch):
    frame = SimulatedCamera().shoot([place(MESHES["a"])], VIEW).frame
    for name in "ab":
        write_folder([frame] * 8, tmp_path / "turned" / name)

    class Scanner(list):
        def add(self, frame):
            self.append(int(frame.name))

        def finish(self):
            return self

    monkeypatch.setattr(on_the_job_shows, "Scanner", Scanner)
    shows = on_the_job_shows.recorded(tmp_path)
    assert shows.scans == {name: [0, 1, 3, 4, 5, 7] for name in "ab"}
    assert [name for name, _ in shows.tests] == ["a", "a", "b", "b"]
