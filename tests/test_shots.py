"""Answers that are recalled through the camera's motion. The truth stands in for the encoder."""

from dataclasses import replace

import numpy as np
import pytest

from firstsight.runtime.geometry import UP, angle_rad, inverse, pose, shift, turn_about
from firstsight.runtime.labelling.viewer import Viewer
from firstsight.runtime.perception.motion import motion_between
from firstsight.runtime.perception.picture import Picture
from firstsight.runtime.perception.segmentation import segment
from firstsight.runtime.perception.video import follow
from firstsight.runtime.recognition.recognizer import Answer, Candidate
from firstsight.tools.bench.running import HEAD, QVGA
from firstsight.tools.bench.tables import six_objects
from firstsight.tools.simulation.camera import SimulatedCamera, orbit, place
from firstsight.tools.simulation.objects import generate_object

BOX, CAN = generate_object(0), generate_object(1)


class Oracle(Viewer):
    """`name_of(frame number, segment)` gives a name or None. It notes the frames of its views."""

    threshold = 0.5

    def __init__(self, name_of):
        super().__init__(self)
        self._name_of, self.viewed = name_of, []

    def refresh(self):
        return False

    def describe(self, frame, found):
        self.viewed.append(int(frame.name))
        return [self._name_of(int(frame.name), found)]

    def judge(self, description):
        [name] = description
        return Answer(name, [Candidate(name or "other", 0.99 if name else 0.01)])

    def watch(self, shots, find_segments=segment):
        steps = follow([shot.frame for shot in shots], find_segments)
        return [[each.answer.label for each in self.see(step)] for step in steps]


def walk(count, step_deg, distance_m=0.55):
    """A hand that also pans about."""
    path = orbit(np.array([0, 0.02, 0.05]), count, distance_m, count * step_deg / 360)
    pans_rad = (np.array([0.04 * np.sin(n), 0.1 * np.sin(n / 2), 0]) for n in range(count))
    return [each @ pose(pan, np.zeros(3)) for each, pan in zip(path, pans_rad, strict=True)]


def shoot(scenes, path):
    return list(map(SimulatedCamera(QVGA).shoot, scenes, path))


def halves(found):
    left, top, right, bottom = found.box_xyxy
    rows = (bottom - top) // 2
    return [
        replace(found, box_xyxy=(left, top, right, top + rows), mask=found.mask[:rows]),
        replace(found, box_xyxy=(left, top + rows, right, bottom), mask=found.mask[rows:]),
    ]


def test_the_motion_is_the_cameras_and_a_cut_has_none():
    path = [*walk(2, 4), turn_about(np.zeros(3), UP * 2) @ HEAD]
    frames = [shot.frame for shot in shoot([[*six_objects().values()]] * 3, path)]
    one, two, other = (Picture(frame, []) for frame in frames)
    error = motion_between(one, two) @ inverse(path[0]) @ path[1]
    assert angle_rad(error) < 0.01 and np.linalg.norm(error[:3, 3]) < 0.005
    assert np.array_equal(motion_between(one, two), motion_between(one, two))
    blank = Picture(replace(frames[0], depth_m=0 * frames[0].depth_m), [])
    smaller = Picture(frames[0].window(0, 0, 301, 203), [])
    for pair in ((two, other), (one, smaller)):
        assert motion_between(*pair) is None
    for pair in ((smaller, smaller), (blank, one)):
        assert angle_rad(motion_between(*pair)) < 1e-3


def test_large_steps_through_clutter_need_few_views_and_names_stay_with_their_objects():
    shots = shoot([[*six_objects().values()]] * 16, walk(16, 4, 0.65))
    oracle = Oracle(lambda n, found: f"thing {shots[n].label_of(found)}")
    names = oracle.watch(shots)
    truth = [[f"thing {shot.label_of(found)}" for found in segment(shot.frame)] for shot in shots]
    assert names == truth
    assert len(oracle.viewed) < 0.4 * sum(map(len, truth))


@pytest.mark.parametrize("first, second", [("box", "twin"), (None, "twin"), ("box", None)])
def test_a_twin_put_in_while_the_camera_moves_is_told_apart_at_once(first, second):
    texture_rgb = BOX.texture_rgb.copy()
    texture_rgb[200:400] = generate_object(10).texture_rgb[200:400, :, ::-1]
    meshes = [BOX] * 4 + [replace(BOX, texture_rgb=texture_rgb)] * 2 + [BOX]
    names = [first if mesh is BOX else second for mesh in meshes]
    oracle = Oracle(lambda n, found: names[n])
    assert oracle.watch(shoot(([place(m)] for m in meshes), walk(7, 3))) == [[n] for n in names]
    assert oracle.viewed == [0, 4, 6]


@pytest.mark.parametrize("way", ["round", "closer"])
def test_a_stranger_is_viewed_again_from_another_place(way):
    nearer = [HEAD @ shift(np.array([0, 0, 0.022 * n - 0.3])) for n in range(20)]
    oracle = Oracle(lambda n, found: "can" if n >= 6 else None)
    names = oracle.watch(shoot([[place(CAN)]] * 20, walk(20, 4) if way == "round" else nearer))
    assert names[0] == [None] and names[-1] == ["can"] and len(oracle.viewed) <= 4


@pytest.mark.parametrize("whole, viewed", [(None, [0, 5, 5]), ("box", [0, 3, 3])])
def test_pieces_of_a_stranger_are_viewed_when_they_come_again_and_no_name_is_lent(whole, viewed):
    def find_segments(frame):
        return halves(segment(frame)[0]) if int(frame.name) in (3, 5) else segment(frame)

    oracle = Oracle(lambda n, found: "piece" if n in (3, 5) else whole)
    names = oracle.watch(shoot([[place(BOX)]] * 7, walk(7, 2)), find_segments)
    assert names[4:] == [[whole], ["piece"] * 2, [whole]]
    assert oracle.viewed == viewed


def test_stills_from_one_tripod_recall_nothing_while_objects_come_and_go():
    scenes = [[place(BOX, -0.1), place(CAN, 0.1)], [place(BOX, -0.1)], [place(CAN, 0.1)]]
    oracle = Oracle(lambda n, found: "thing")
    oracle.watch(shoot([*scenes, scenes[1]], [HEAD] * 4))
    assert oracle.viewed == [0, 0, 1, 2, 3]
