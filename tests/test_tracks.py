"""Following objects from frame to frame, and settling their labels."""

from dataclasses import replace

import numpy as np
import pytest

from firstsight.runtime.capture.sources import open_source
from firstsight.runtime.geometry import UP, turn_about
from firstsight.runtime.labelling.labels import Label
from firstsight.runtime.perception.segmentation import segment
from firstsight.runtime.perception.tracks import Tracks
from firstsight.runtime.recognition.recognizer import Answer, Candidate
from firstsight.tools.bench.running import HEAD, QVGA
from firstsight.tools.simulation.camera import SimulatedCamera, place
from firstsight.tools.simulation.objects import generate_object

BOX, CAN = generate_object(0), generate_object(1)


def follow(frames, step_s=1 / 30):
    tracks = Tracks()
    return [tracks.update(frame, segment(frame), n * step_s) for n, frame in enumerate(frames)]


def filmed(scenes):
    camera = SimulatedCamera(QVGA)
    return [camera.shoot(placed, HEAD).frame for placed in scenes]


def test_a_turning_object_and_a_still_one_keep_their_tracks_and_stay_steady():
    scenes = [[place(BOX, -0.1, yaw_rad=0.05 * n), place(CAN, 0.1)] for n in range(16)]
    first, *later = follow(filmed(scenes))
    assert all([(t.id, t.is_sure) for t in own] == [(1, True), (2, True)] for own in later)
    box, can = later[-1]
    assert box.steady_s == can.steady_s == pytest.approx(0.5)
    assert box.look.change(first[0].look) > 0.15 > 0.06 > can.look.change(first[1].look)


def test_an_object_that_slides_keeps_its_track_but_is_not_steady():
    last = follow(filmed([place(CAN, 0.01 * n - 0.1)] for n in range(20)))[-1]
    assert last[0].id == 1 and last[0].steady_s < 0.25


@pytest.mark.parametrize("shape", range(5))
def test_another_print_in_the_same_place_is_never_surely_the_same(shape):
    scenes = [[place(generate_object(seed))] for seed in range(shape, 30, 5)]
    assert not any(own[0].is_sure for own in follow(filmed(scenes)))


def test_a_track_outlasts_a_short_absence_but_not_a_long_one():
    there, away = filmed([[place(CAN)], []])
    seen = follow([there, away, there, *[away] * 6, there], 0.1)
    assert [own[0].id for own in seen if own] == [1, 1, 2]


def test_poses_carry_a_track_through_a_jerk_of_the_head():
    camera, path = SimulatedCamera(QVGA), [HEAD, turn_about(HEAD[:3, 3], UP * 0.4) @ HEAD]
    frames = list(camera.film([place(CAN)], path))
    posed = [replace(frame, world_from_camera=p) for frame, p in zip(frames, path, strict=True)]
    assert follow(frames)[1][0].id == 2
    assert (follow(posed)[1][0].id, follow(posed)[1][0].steady_s > 0) == (1, True)


def test_the_room_tells_whether_the_camera_moves():
    camera, tracks, stillness = SimulatedCamera(QVGA), Tracks(), []
    path = [turn_about(HEAD[:3, 3], UP * turn_rad) @ HEAD for turn_rad in (0, 0, 0, 0.01, 0.02)]
    for number, frame in enumerate(camera.film([place(CAN)], path)):
        tracks.update(frame, segment(frame), number / 30)
        stillness.append(tracks.is_camera_still)
    assert stillness == [True, True, True, False, False]


def test_real_stills_share_no_track(data):
    seen = follow(open_source(str(data / "scenes/ycb_video")).frames())
    ids = [track.id for own in seen for track in own]
    assert len(ids) == len(set(ids)) > 20


@pytest.fixture(scope="module")
def track():
    return replace(follow(filmed([[place(CAN)]]))[0][0], is_sure=True, kept_share=1.0)


def shown_after(label, track, scores):
    shown = []
    for score in scores:
        label.follow(track)
        label.vote(track, None, Answer("can" if score >= 0.5 else None, [Candidate("can", score)]))
        shown.append(label.shown)
    return shown


def test_a_label_does_not_flicker_at_the_threshold_but_yields_to_evidence(track):
    label = Label(0.5)
    assert shown_after(label, track, [0.7, 0.6, 0.3, 0.6, 0.1, 0.45, 0.55, 0.3]) == ["can"] * 8
    assert shown_after(label, track, [0.0] * 4)[-1] is None
    assert shown_after(label, track, [0.6, 0.1, 0.6, 0.1]) == [None] * 4


@pytest.mark.parametrize(
    ("share", "score", "shown"), [(0.7, 0.4, "can"), (0.7, 0.1, None), (0.4, 0.4, None)]
)
def test_after_a_doubtful_frame_only_a_new_view_keeps_a_label(track, share, score, shown):
    label = Label(0.5)
    shown_after(label, track, [0.99] * 4)
    label.vouched = "can"
    doubtful = replace(track, is_sure=False, kept_share=share)
    label.follow(doubtful)
    assert label.is_in_doubt
    assert shown_after(label, doubtful, [score]) == [shown]
    assert label.score == pytest.approx(np.mean([0.99] * 3 + [score]) if shown else score)


def test_a_name_that_was_stored_meanwhile_goes_only_to_a_track_never_in_doubt_since(track):
    followed, swapped = Label(0.5), Label(0.5)
    for label, is_sure in (followed, True), (swapped, False):
        shown_after(label, replace(track, time_s=2.0, is_sure=is_sure), [0.0])
        label.vouch("can", 1.0)
    assert shown_after(followed, track, [0.0]) == ["can"]
    assert shown_after(swapped, track, [0.0]) == [None]
