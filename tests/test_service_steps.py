"""The service's synchronous steps, without its threads."""

import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from firstsight.runtime.capture.recording import Recording, TimedFrame
from firstsight.runtime.config import Box, Camera, Config, Learning
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.geometry import UP, angle_rad, pose, shift
from firstsight.runtime.link.control_messages import List, Pose
from firstsight.runtime.link.messages import Refused
from firstsight.runtime.memory.store import Memory
from firstsight.runtime.mesh import Mesh
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.recognition.pack import load_pack
from firstsight.runtime.recognition.recognizer import Answer, Candidate
from firstsight.runtime.recognition.views import encoded_view
from firstsight.runtime.service.commands import Commands
from firstsight.runtime.service.curiosity import Curiosity
from firstsight.runtime.service.feed import Feed
from firstsight.runtime.service.keeping import Keeper
from firstsight.runtime.service.knowledge import Knowledge
from firstsight.runtime.service.poses import HeadPoses
from firstsight.runtime.service.renders import Renders
from firstsight.runtime.service.scans import LiveScan, Wish
from firstsight.runtime.service.sight import Sight
from firstsight.tools.bench.running import HEAD, QVGA
from firstsight.tools.simulation.camera import Placed, SimulatedCamera, place
from firstsight.tools.simulation.objects import box, generate_object

BOX, CAN, CONE = (generate_object(seed) for seed in (0, 1, 4))
PLAIN = Config()
QUICK = Learning(idle_s=0.5)


@pytest.fixture(scope="module")
def encoder():
    return Encoder(load_pack(None))


@pytest.fixture
def knowledge(encoder, home):
    return Knowledge(encoder, Memory(home / "memory.db"))


@pytest.fixture
def keeper(knowledge, home):
    return Keeper(knowledge, Renders(home, knowledge, 4, lambda *_: None), QUICK)


def shot(*placed):
    return SimulatedCamera(QVGA).shoot(placed, HEAD).frame


def watch(sight, frames, first=0):
    return [sight.step(frame, n / 30, n / 30) for n, frame in enumerate(frames, first)]


def know(knowledge, name, frame):
    (each,) = watch(Sight(knowledge, PLAIN), [frame])[0].objects
    view = encoded_view(knowledge.encoder, each.track.segment.crop(frame), "camera")
    knowledge.memory.add(name, [view], encoder_id=knowledge.encoder.pack.manifest.encoder_id)


def block(size_m, rgb) -> Mesh:
    return box(np.array(size_m), np.full((2, 2, 3), rgb, np.uint8))


def labels(seen):
    return [each.answer.label for each in seen.objects]


def test_a_still_scene_is_encoded_only_until_it_settles_and_a_swap_at_once(knowledge):
    can, cone = shot(place(CAN)), shot(place(CONE))
    know(knowledge, "can", can)
    sight = Sight(knowledge, PLAIN)
    assert all(labels(seen) == ["can"] for seen in watch(sight, [can] * 40))
    assert sight.encodings == 3
    (swapped,) = watch(sight, [cone], 40)[0].objects
    assert (swapped.answer.label, swapped.is_pending) == (None, False)


def test_a_change_of_the_memory_shows_in_the_next_frame(knowledge):
    can, sight = shot(place(CAN)), Sight(knowledge, PLAIN)
    changes = [
        (lambda: None, None),
        (lambda: know(knowledge, "can", can), "can"),
        (lambda: knowledge.memory.rename("can", "tin"), "tin"),
        (lambda: knowledge.memory.forget("tin"), None),
    ]
    for version, (change, label) in enumerate(changes):
        change()
        (seen,) = watch(sight, [can], version)
        assert (labels(seen), seen.memory_version) == ([label], version)


def test_no_live_frame_both_loads_the_first_objects_and_encodes(knowledge, encoder):
    sight, frame = Sight(knowledge, PLAIN), shot(place(CAN))
    know(Knowledge(encoder, knowledge.memory), "can", frame)  # as another process would
    loading = sight.step(frame, 0, 0, is_live=True)
    assert (labels(loading), loading.memory_version, sight.encodings) == ([None], 0, 0)
    assert loading.objects[0].is_pending and list(knowledge.entries) == ["can"]
    seen = sight.step(frame, 1 / 30, 0, is_live=True)
    assert (labels(seen), seen.memory_version) == (["can"], 1)


def test_list_reads_the_memory_only_after_a_change(knowledge, monkeypatch):
    robot = SimpleNamespace(knowledge=knowledge, config=PLAIN)
    commands = Commands(robot, None, "")

    def names():
        return [each["name"] for each in commands.handle(List()).result(60)["objects"]]

    know(knowledge, "can", shot(place(CAN)))
    assert names() == ["can"]
    monkeypatch.setattr(Memory, "entries", lambda _: pytest.fail("it was read again"))
    assert names() == ["can"]


def test_what_a_live_frame_has_no_time_for_is_pending_not_unknown(knowledge, monkeypatch):
    know(knowledge, "can", shot(place(CAN)))
    knowledge.refresh()
    monkeypatch.setattr("firstsight.runtime.service.sight.MAX_NEW_PER_LIVE_FRAME", 1)
    sight, frame = Sight(knowledge, PLAIN), shot(place(BOX, -0.12), place(CAN, 0.1))
    steps = [sight.step(frame, n / 30, 0, is_live=True) for n in range(2)]
    assert [[each.is_pending for each in s.objects] for s in steps] == [[False, True], [False] * 2]


@pytest.mark.parametrize(
    ("config", "left_m"),
    [
        (PLAIN, [-0.1, 0.1]),
        (Config(camera=Camera(range_m=(0.0, 0.3))), []),
        (Config(work_volume=Box((0.0, -1.0, 0.0), (1.0, 1.0, 1.0))), [0.1]),
        (Config(ignore=(Box((0.02, -0.1, 0.003), (0.2, 0.1, 0.3), "base"),)), [-0.1]),
    ],
)
def test_boxes_keep_objects_out_and_poses_place_the_rest(knowledge, config, left_m):
    frame = replace(shot(place(CONE, -0.1), place(CAN, 0.1)), world_from_camera=HEAD)
    objects = watch(Sight(knowledge, config), [frame])[0].to_json("")["objects"]
    assert [each["position_base_m"][0] for each in objects] == pytest.approx(left_m, abs=0.015)


def test_a_pose_is_interpolated_and_a_stale_one_is_not_used():
    poses, now_s, half = HeadPoses(), time.time(), 0.5**0.5
    poses.add(Pose((0, 0, 0), (0, 0, 0, 1), now_s))
    poses.add(Pose((1, 0, 0), (0, 0, -half, -half), now_s + 0.1))
    between = pose(UP * np.pi / 4, np.array([0.5, 0, 0]))
    np.testing.assert_allclose(poses.at(now_s + 0.05), between, atol=1e-4)
    assert angle_rad(poses.at(now_s + 0.2)) == pytest.approx(np.pi / 2)
    assert poses.at(now_s + 1) is None
    with pytest.raises(Refused, match="clock"):
        poses.add(Pose((0, 0, 0), (0, 0, 0, 1), 12.5))


def test_a_camera_is_awaited_and_its_silence_drops_and_times_are_told(monkeypatch):
    pytest.importorskip("pyrealsense2")
    plugged, stop, still = threading.Event(), threading.Event(), shot()

    def frames():
        for number in 0, 1, 5:
            yield TimedFrame(str(number), still.color_rgb, still.depth_m, QVGA, None, 100 + number)
        stop.wait()

    def open_camera(source, mode):
        if not plugged.is_set():
            raise FirstsightError("no camera", "plug one in")
        return Recording(frames, live=True)

    def until(**wanted):
        deadline_s = time.monotonic() + 120
        while not feed.status().items() >= wanted.items():
            assert time.monotonic() < deadline_s, feed.status()
            time.sleep(0.02)

    monkeypatch.setattr("firstsight.runtime.service.feed.open_source", open_camera)
    feed = Feed(Camera(silence_s=0.1), False, stop)
    threading.Thread(target=feed.run, daemon=True).start()
    try:
        until(state="lost", problem="no camera; plug one in")
        plugged.set()
        until(frames=3, dropped=5, problem=None)
        assert feed.take(0).unix_s == 105
        until(state="silent")
    finally:
        stop.set()


SKIN, SLEEVE = (215, 160, 130), (30, 40, 120)
HAND = place(block((0.1, 0.09, 0.04), SKIN), 0.05)
ARM = Placed(block((0.4, 0.06, 0.05), SLEEVE), shift(np.array([0.3, 0, 0.02])))
BASE_BOX = Config(ignore=(Box((5.0, 5.0, 5.0), (6.0, 6.0, 6.0), "base"),))


@pytest.mark.parametrize(
    ("scene", "config", "is_chosen"),
    [
        ([place(CAN)], PLAIN, True),
        ([HAND], PLAIN, True),  # a block like this, with no arm, is a thing
        ([HAND, ARM], PLAIN, False),
        ([Placed(CAN, shift(UP * 0.08))], PLAIN, False),
        ([place(CAN, 0.27)], PLAIN, False),  # cut by the edge of the view
        ([place(BOX)], Config(learning=Learning(max_size_m=0.08)), False),
        ([place(CAN)], BASE_BOX, False),  # and no pose to place the box by
    ],
)
def test_only_a_thing_that_stands_clear_is_scanned_unasked(knowledge, scene, config, is_chosen):
    sight = Sight(knowledge, config)
    curiosity = Curiosity(knowledge, sight.workspace, config.learning)
    recent = watch(sight, [shot(*scene)] * 14)
    curiosity.notice(recent[-1])
    assert recent[-1].objects and curiosity.choose(recent[:5]) is None
    assert (curiosity.choose(recent) is not None) == is_chosen


def scanned(knowledge, frames, label=None):
    scan = None
    for seen in watch(Sight(knowledge, PLAIN), frames):
        scan = scan or LiveScan(Wish(1, False, label=label), seen.objects[0].track, QUICK)
        scan.add(seen)
        if scan.ending:
            return scan
    raise AssertionError("the scan did not end")


def kept(keeper, scan):
    return keeper.keep(scan.finish(), scan.wish, 1)


def test_an_object_that_leaves_soon_or_is_swapped_is_not_kept(knowledge):
    for after in shot(), shot(place(generate_object(6))):
        scan = scanned(knowledge, [shot(place(CAN))] * 8 + [after] * 20)
        assert scan.ending == "left"
        with pytest.raises(Refused, match="moved away"):
            scan.finish()


def test_a_still_object_is_partial_then_extended_and_never_doubled(knowledge, keeper):
    still = [shot(place(BOX, yaw_rad=0.5))] * 20
    first = kept(keeper, scanned(knowledge, still))
    assert (first["change"], first["partial"], first["provisional"]) == ("new", True, True)
    again = kept(keeper, scanned(knowledge, still))
    assert (again["name"], again["change"]) == (first["name"], "nothing")
    turning = [shot(place(BOX, yaw_rad=0.5 + n * np.pi / 15)) for n in range(30)]
    whole = kept(keeper, scanned(knowledge, turning + still, first["name"]))
    assert (whole["name"], whole["change"], whole["partial"]) == (first["name"], "extended", False)
    assert len(knowledge.memory.evidence(first["name"]).meshes) == 1


def test_a_still_object_whose_mesh_fails_is_learned_from_its_pictures(
    knowledge, keeper, monkeypatch
):
    monkeypatch.setattr("firstsight.runtime.scanning.trust._MIN_AGREEMENT", 2)
    frame = shot(place(CAN))
    name = kept(keeper, scanned(knowledge, [frame] * 20))["name"]
    assert knowledge.entries[name].is_partial and not knowledge.memory.evidence(name).meshes
    assert labels(watch(Sight(knowledge, PLAIN), [frame])[0]) == [name]


def test_teaching_names_a_provisional_object_and_correcting_takes_views_back(knowledge, keeper):
    frame = shot(place(CAN))
    provisional = kept(keeper, scanned(knowledge, [frame] * 20))["name"]
    crop = watch(Sight(knowledge, PLAIN), [frame])[0].objects[0].track.segment.crop(frame)
    views = knowledge.views_of([crop], [])
    keeper.teach(2, provisional, views, "soup", is_wrong=True)  # a lookalike: both stay
    keeper.teach(2, "soup", views, "beans", is_wrong=True)
    assert list(knowledge.entries) == ["beans", provisional]
    assert not keeper.teach(3, provisional, views, "peas", is_wrong=False)["provisional"]
    assert list(knowledge.entries) == ["beans", "peas"]


@pytest.mark.parametrize("label", ["object-1", None])
def test_a_scan_with_a_name_leaves_no_provisional_double(knowledge, keeper, label):
    gathered = scanned(knowledge, [shot(place(CAN))] * 20).finish()
    assert keeper.keep(gathered, Wish(1, False), 1)["name"] == "object-1"
    assert not keeper.keep(gathered, Wish(1, True, "can", label), 1)["provisional"]
    assert list(knowledge.entries) == ["can"]


def test_an_object_that_is_forgotten_while_it_is_extended_stays_forgotten(knowledge, keeper):
    with pytest.raises(Refused, match="forgotten"):
        kept(keeper, scanned(knowledge, [shot(place(CAN))] * 20, "object-1"))
    assert not knowledge.memory.entries()


def test_a_held_label_ends_when_its_object_changes(knowledge, monkeypatch):
    can, sight = shot(place(CAN)), Sight(knowledge, PLAIN)
    know(knowledge, "can", can)
    watch(sight, [can] * 12)
    doubtful = Answer(None, [Candidate("can", 0.9 * knowledge.threshold)])
    monkeypatch.setattr(knowledge, "judge", lambda _: doubtful)
    for number, (name, label) in enumerate([("cone", "can"), ("can", None)], 12):
        know(knowledge, name, shot(place(CONE)))
        assert labels(watch(sight, [can], number)[0]) == [label]


def test_a_frame_gives_the_version_that_judged_it(knowledge, monkeypatch):
    can, sight = shot(place(CAN)), Sight(knowledge, PLAIN)
    know(knowledge, "can", can)
    judge = knowledge.judge

    def overtaken(description):
        answer = judge(description)
        knowledge.memory.rename("can", "tin")
        knowledge.refresh()
        return answer

    monkeypatch.setattr(knowledge, "judge", overtaken)
    (seen,) = watch(sight, [can])
    assert (labels(seen), seen.memory_version) == (["can"], 1)


def test_a_memory_of_another_encoder_asks_for_a_restart(knowledge):
    (each,) = watch(Sight(knowledge, PLAIN), [frame := shot(place(CAN))])[0].objects
    view = encoded_view(knowledge.encoder, each.track.segment.crop(frame), "camera")
    knowledge.memory.add("can", [view], encoder_id="another")
    for _ in range(2):
        with pytest.raises(FirstsightError, match=r"another.*restart the service"):
            knowledge.refresh()


def test_a_paused_camera_keeps_no_frame_and_its_loss_is_told(monkeypatch):
    pytest.importorskip("pyrealsense2")
    stop = threading.Event()

    def frames():
        yield replace(shot(), name="0")
        stop.set()
        raise FirstsightError("unplugged", "plug it in")

    camera = Recording(frames, live=True)
    monkeypatch.setattr("firstsight.runtime.service.feed.open_source", lambda *_, mode: camera)
    feed = Feed(Camera(), False, stop)
    feed.is_paused = True
    feed.run()
    assert (feed.state, feed.take(0)) == ("lost", None)
