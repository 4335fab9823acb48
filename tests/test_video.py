"""Recognising a recording: little is encoded, and no label crosses a cut."""

import json
import threading
from contextlib import closing
from dataclasses import replace
from itertools import count, islice

import cv2
import numpy as np
import pytest

from firstsight.runtime.capture.ahead import ahead
from firstsight.runtime.capture.folder import write_folder
from firstsight.runtime.capture.sources import open_source
from firstsight.runtime.lesson import Lesson
from firstsight.runtime.memory.store import Memory
from firstsight.runtime.perception.points import centre_of, hull, scatter, sides
from firstsight.runtime.perception.sameness import Glimpse
from firstsight.runtime.perception.segmentation import segment
from firstsight.runtime.perception.video import follow
from firstsight.runtime.pipeline import recognize, recognize_video, store
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.recognition.pack import load_pack
from firstsight.runtime.recognition.recognizer import Recognizer
from firstsight.runtime.rendering.presets import RenderSettings
from firstsight.tools.bench.running import HEAD, QVGA
from firstsight.tools.simulation.camera import SimulatedCamera, orbit, place
from firstsight.tools.simulation.objects import generate_object

BOX, CAN = generate_object(0), generate_object(1)


class CountingEncoder(Encoder):
    count = 0

    def encode(self, crop):
        self.count += 1
        return super().encode(crop)


@pytest.fixture(scope="module")
def lessons():
    encoder = CountingEncoder(load_pack(None))
    lessons = {name: Lesson(encoder, settings=RenderSettings(views=24)) for name in ("box", "can")}
    lessons["box"].add(BOX)
    lessons["can"].add(CAN)
    return lessons


@pytest.fixture
def memory(home):
    return Memory(home / "memory.db")


@pytest.fixture
def recognizer(lessons, memory):
    store(memory, lessons)
    lessons["box"].encoder.count = 0
    return Recognizer(lessons["box"].encoder, memory)


def filmed(scenes):
    camera = SimulatedCamera(QVGA)
    return [camera.shoot(placed, HEAD).frame for placed in scenes]


def as_video(recognizer, frames):
    return [[d.to_json() for d in own] for _, own in recognize_video(recognizer, follow(frames))]


def as_stills(recognizer, frames):
    return [[d.to_json() for d in recognize(recognizer, frame)] for frame in frames]


def labels(lines):
    return [[each["label"] for each in line] for line in lines]


def test_a_moving_camera_needs_few_views_and_the_command_agrees(recognizer, firstsight, tmp_path):
    table = [place(BOX, 0, -0.1), place(CAN, 0, 0.1)]
    path = orbit(np.array([0, 0, 0.05]), 40, 0.5, 0.04, seed=3)
    write_folder(SimulatedCamera(QVGA).film(table, path), tmp_path / "film")
    frames = list(open_source(str(tmp_path / "film")).frames())
    lines = as_video(recognizer, frames)
    assert all(sorted(line) == ["box", "can"] for line in labels(lines))
    assert recognizer.encoder.count <= 12
    boxes = [[each["box_xyxy"] for each in line] for line in lines]
    assert boxes == [[found.box_xyxy for found in segment(frame)] for frame in frames]
    printed = firstsight.json("recognize", tmp_path / "film")
    assert [line["frame"] for line in printed] == [frame.name for frame in frames]
    assert [line["objects"] for line in printed] == json.loads(json.dumps(lines))


@pytest.mark.parametrize("rows", [slice(0, None), slice(200, 400), slice(300, 380)])
def test_the_same_box_with_part_of_another_print_is_judged_anew_both_ways(recognizer, rows):
    texture_rgb = BOX.texture_rgb.copy()
    texture_rgb[rows] = generate_object(10).texture_rgb[rows, :, ::-1]
    twin = replace(BOX, texture_rgb=texture_rgb)
    frames = filmed([place(mesh)] for mesh in [BOX] * 5 + [twin] * 5 + [BOX])
    lines = as_video(recognizer, frames)
    assert [lines[0], lines[5], lines[10]] == as_stills(recognizer, frames[::5])
    assert labels(lines[::10]) == [["box"]] * 2


def test_an_object_that_comes_back_after_a_cut_is_judged_anew(recognizer):
    frames = filmed([[place(BOX)], [place(CAN, 0.15)], [], [place(BOX)]])
    assert as_video(recognizer, frames) == as_stills(recognizer, frames)


def test_an_outline_that_flickers_gets_its_answer_back(recognizer):
    frames = filmed([[place(CAN)]] * 6)
    left, top, right, bottom = segment(frames[4])[0].box_xyxy
    frames[4].depth_m[top - 2 : (top + bottom) // 2, left - 2 : right + 2] = 0
    lines = as_video(recognizer, frames)
    assert lines[5][0]["candidates"] == lines[3][0]["candidates"] != lines[4][0]["candidates"]
    assert recognizer.encoder.count == 2


@pytest.mark.parametrize("name", ["osd", "ycb_realsense"])
def test_real_stills_get_the_answers_that_each_would_get_alone(recognizer, data, name):
    frames = list(islice(open_source(str(data / "scenes" / name)).frames(), 2, 4))
    assert as_video(recognizer, frames) == as_stills(recognizer, frames)


def test_the_memory_counts_from_the_next_frame_and_an_empty_one_costs_no_views(lessons, memory):
    encoder = lessons["box"].encoder
    frames = filmed([[place(BOX, -0.12), place(CAN, 0.08)]] * 7)
    answers = recognize_video(Recognizer(encoder, memory), follow(frames))

    def next_labels():
        return [each.answer.label for each in next(answers)[1]]

    encoder.count = 0
    assert [next_labels() for _ in range(3)] == [[None, None]] * 3 and encoder.count <= 1
    store(memory, lessons)
    assert next_labels() == ["box", "can"]
    memory.rename("can", "tin")
    assert next_labels() == ["box", "tin"]
    memory.forget("box")
    assert next_labels() == [None, "tin"]
    memory.forget("tin")
    assert next_labels() == [None, None]


def test_a_still_scene_is_segmented_only_now_and_then():
    segmented = []
    frames = filmed([[place(CAN)]] * 20 + [[place(CAN, 0.005)]])
    steps = list(follow(frames, lambda frame: segmented.append(frame.name) or segment(frame)))
    assert segmented == ["0000", "0016", "0020"]
    assert all([track.id for track in step.tracks] == [1] for step in steps)


@pytest.mark.parametrize("change", ["colour", "depth", "no depth", "camera"])
def test_a_small_change_of_colour_or_of_depth_alone_is_no_noise(change):
    one, other = filmed([[place(CAN)]] * 2)
    assert Glimpse(one).matches(Glimpse(other))
    patch = np.s_[200:208, 100:108]  # about the smallest object that is found
    if change == "colour":
        other.color_rgb[patch] -= 30
    elif change == "depth":
        other.depth_m[patch] -= 0.02
    elif change == "no depth":
        other.depth_m[:] = 0
    else:
        other = other.window(0, 0, 300, 240)
    assert not Glimpse(one).matches(Glimpse(other))


def test_items_made_ahead_keep_their_order_their_error_and_their_bound():
    assert list(ahead([0, None, []], 2)) == [0, None, []]
    failing = ahead((6 // n for n in (1, 2, 0, 3)), 4)
    assert [next(failing), next(failing)] == [6, 3]
    with pytest.raises(ZeroDivisionError):
        next(failing)
    threads, numbers = threading.active_count(), count()
    with closing(ahead(numbers, 3)) as early:
        assert next(early) == 0
    assert next(numbers) <= 4 and threading.active_count() <= threads


@pytest.mark.parametrize("size", [1, 2, 3, 500])
def test_sums_over_points_agree_with_the_libraries(size):
    points = np.random.default_rng(size).normal(size=(size, 3)).astype(np.float32)
    offsets = points - points.mean(axis=0)
    assert np.allclose(centre_of(points), points.mean(axis=0), atol=1e-6)
    assert np.allclose(scatter(points, centre_of(points)), offsets.T @ offsets, atol=1e-3)
    assert np.allclose(sides(points), np.ptp(points, axis=0))
    expected = cv2.convexHull(points[:, :2].copy())[:, 0]
    assert sorted(hull(*points.T[:2].copy()).tolist()) == sorted(expected.tolist())
