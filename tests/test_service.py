"""The real service, in its own process, over its sockets."""

import base64
import io
import json
import os
import resource
import shutil
import signal
import socket
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import zmq
from PIL import Image

from firstsight.runtime.capture.meshes import write_mesh
from firstsight.runtime.capture.sources import open_source
from firstsight.runtime.link.client import Client, Remote
from firstsight.runtime.link.keys import controllers, own_keys
from firstsight.runtime.link.messages import Refused
from firstsight.runtime.memory.store import Memory
from firstsight.tools.bench import endurance
from firstsight.tools.bench.running import HEAD, QVGA, film, running
from firstsight.tools.simulation.camera import place
from firstsight.tools.simulation.objects import generate_object

BOX, CAN, CONE = (generate_object(seed) for seed in (0, 1, 4))
QUICK = "learning.idle_s = 0.5\nlearning.rendered_views = 6\n"
FAST = QUICK + 'camera.replay = "fast"\n'
PASSIVE = "auto_learn = false\ncamera.fps = 10\n" + QUICK


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """A box and a can that stand still."""
    scene = [place(BOX, -0.1, yaw_rad=0.5), place(CAN, 0.1)]
    return film(tmp_path_factory.mktemp("pair") / "film", [(scene, 2)], QVGA)


@pytest.fixture(scope="module")
def shared(tmp_path_factory, pair):
    home = tmp_path_factory.mktemp("shared")
    with running(home, "--source", pair, "--loop", settings=PASSIVE) as service:
        service.until(service.client.recognize)
        yield service


@pytest.fixture
def service(shared, monkeypatch):
    """One process for many tests. Each finds its memory empty."""
    monkeypatch.setenv("FIRSTSIGHT_HOME", str(shared.home))
    for known in shared.client.known():
        shared.ask("forget", name=known.name)
    sees(shared, [None, None])
    list(shared.events())
    return shared


def sees(service, labels):
    service.until(lambda: [each.label for each in service.client.recognize()] == labels)


def code_of(service, command, **fields):
    with pytest.raises(Refused) as refusal:
        service.ask(command, **fields)
    return refusal.value.code


def plain(service, kind=zmq.REQ, name="control"):
    own = zmq.Context.instance().socket(kind)
    own.linger, own.rcvtimeo, own.rcvhwm = 0, 120_000, 1
    own.connect(f"ipc://{service.home}/{name}.sock")
    return own


def test_a_visit(tmp_path, home):
    """Three strangers turn in front of the head. A fourth passes by, and the first comes back."""
    turns_rad = np.arange(46) * np.pi / 18
    scenes = [([place(mesh, yaw_rad=t)], 1) for mesh in (BOX, CAN, CONE) for t in turns_rad]
    scenes += [([place(generate_object(7), x_m)], 1) for x_m in np.linspace(-0.2, 0.2, 30)]
    scenes += [([place(BOX, 0.05, yaw_rad=2)], 40)]
    settings = FAST.replace("views = 6", "views = 24")
    with running(home, "--source", film(tmp_path / "a", scenes, QVGA), settings=settings) as robot:
        robot.event("health", lambda s: s["ready"] and s["camera"]["state"] == "ended")
        robot.until(
            lambda: not any((s := robot.client.status())["queues"].values()) and not s["scan"]
        )
        known = robot.client.known()
        assert [(each.provisional, each.partial) for each in known] == [(True, False)] * 3
        for each, name in zip(known, ("box", "can", "cone"), strict=True):
            robot.client.rename(each.name, name)
            origins = {view.origin for view in Memory(home / "memory.db").evidence(name).views}
            assert origins == {"camera", "render"}
        sees(robot, ["box"])
        robot.process.terminate()
        assert robot.process.wait() == 0 and not (home / "control.sock").exists()

    anew = [place(CONE, -0.16, 0.03, 1), place(BOX, 0, 0.05, 4), place(CAN, 0.15, -0.03, 2.5)]
    with running(home, "--source", film(tmp_path / "b", [(anew, 20)], QVGA)) as robot:
        last = robot.event("objects", lambda event: event["frame"] == "000019")
        assert [each["label"] for each in last["objects"]] == ["cone", "box", "can"]


def test_still_strangers_are_announced_and_learned_up_to_the_cap(home, pair):
    settings = QUICK + "learning.max_provisional = 1"
    with running(home, "--source", pair, "--loop", settings=settings) as robot:
        assert robot.event("unknown")["label"] is None
        progress = robot.event("scan", lambda event: event["state"] == "tracking")
        assert 0.2 < progress["coverage"] < 0.85
        assert np.linalg.norm(progress["look_from"]) == pytest.approx(1, abs=0.01)
        learned = robot.event("learned")
        assert learned["partial"] and learned["provisional"]
        sees(robot, [learned["name"], None])
        robot.event("rendered")
        assert "max_provisional" in robot.client.status()["problems"][0]
        assert robot.client.known()[0].views > learned["views"]
        # The box is not wanted, so the freed place goes to the can.
        robot.ask("forget", name=learned["name"])
        sees(robot, [None, robot.event("learned")["name"]])


def test_a_partial_object_is_extended_when_it_turns_and_systemd_is_told(
    tmp_path, home, monkeypatch
):
    scenes = [([place(BOX, yaw_rad=0.5)], 50)]
    scenes += [([place(BOX, yaw_rad=0.5 + n * np.pi / 24)], 1) for n in range(60)]
    source = film(tmp_path / "a", scenes, QVGA)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0firstsight-test-{os.getpid()}")
        manager.settimeout(120)
        monkeypatch.setenv("NOTIFY_SOCKET", f"@firstsight-test-{os.getpid()}")
        monkeypatch.setenv("WATCHDOG_USEC", "3600000000")
        with running(home, "--source", source, "--until-done", settings=FAST, wait=False) as robot:
            assert robot.process.wait(600) == 0
            learned = [event for topic, event in robot.events(0.2) if topic == "learned"]
        assert {"READY=1", "WATCHDOG=1"} <= set(
            iter(lambda: manager.recv(999).decode(), "STOPPING=1")
        )
    steps = [(each["name"], each["change"], each["partial"]) for each in learned]
    assert steps == [("object-1", "new", True), ("object-1", "extended", False)]


@pytest.mark.parametrize("name", ["castard", "cereal_box", "new_box2"])
def test_a_short_real_recording_is_learned_once_however_often_it_loops(data, home, name):
    with running(home, "--source", data / "turned" / name, "--loop", settings=FAST) as robot:
        learned = robot.event("learned")
        frames = robot.client.status()["frames"]
        robot.until(lambda: robot.client.status()["frames"] > frames + 64)
        seen = [event for topic, event in robot.events() if topic == "objects"]
        labels = [each["label"] for event in seen[-40:] for each in event["objects"]]
        assert [each.name for each in robot.client.known()] == [learned["name"]]
        assert labels.count(learned["name"]) >= 0.9 * len(labels) >= 30


def test_stills_get_the_answers_of_recognize_and_teach_nothing(tmp_path, home, firstsight):
    stills = film(tmp_path / "stills", [([place(m)], 1) for m in (CAN, CONE, CAN, BOX)], QVGA)
    firstsight.json("learn", "can", stills, "--frames", 1, "--views", 4)
    printed = firstsight.json("recognize", stills)
    with running(home, "--source", stills, "--until-done", wait=False) as robot:
        assert robot.process.wait(600) == 0
        events = [event for topic, event in robot.events(0.2) if topic == "objects"]
    assert [event["objects"][0]["label"] for event in events] == ["can", None, "can", None]
    for event, line in zip(events, printed, strict=True):
        assert (event["source"], event["frame"]) == (line["source"], line["frame"])
        (published,), (own,) = event["objects"], line["objects"]
        assert published.keys() > own.keys()
        assert all(published[key] == own[key] for key in ("label", "box_xyxy", "position_m"))
    assert len(firstsight.json("memory", "list")) == 1


def test_a_plain_socket_gets_the_documented_shapes(service):
    with plain(service) as asker:
        asker.send_json({"id": [7], "command": "status"})
        reply = asker.recv_json()
    assert (reply["id"], reply["ok"], reply["result"]["ready"]) == ([7], True, True)
    status = reply["result"]
    assert status["camera"]["state"] == "streaming" and status["stages_ms"]["segment"] > 0
    assert status["provider"].endswith("Provider") and status["link"]["state"] == "not_paired"
    for name in "control.sock", "events.sock":
        assert stat.S_IMODE((service.home / name).stat().st_mode) == 0o660


def test_the_manuals_example_runs(service):
    page = (Path(__file__).parent.parent / "docs/protocol.md").read_text()
    example = page.split("```python\n")[1].split("```")[0]
    printed = subprocess.check_output([sys.executable, "-c", example], text=True, timeout=300)
    assert printed.startswith("True\nobjects [{'track'")


def test_bad_requests_are_answered_and_harm_nothing(service):
    cases = [
        ([b""], "bad_request"),
        ([b'{"command": "\xff"}'], "bad_request"),
        ([b"[" * 100_000], "bad_request"),
        ([b'{"id":' + b"[" * 100_000], "bad_request"),
        ([b'{"command": 5}'], "bad_request"),
        ([b'{"command": "status"}', b"more"], "bad_request"),
        ([b'{"command": "forget", "nmae": "x"}'], "bad_request"),
        ([b'{"command": "learn", "name": "x", "sources": "a.ply"}'], "bad_request"),
        ([b'{"command": "learn", "name": "x", "sources": ["realsense"]}'], "bad_request"),
        ([b'{"command": "learn", "name": " ", "sources": ["a.ply"]}'], "failed"),
        ([b'{"command": "stauts"}'], "unknown_command"),
        ([b'{"command": "job", "job": "1"}'], "unknown_job"),
        ([b'{"command": "teach", "track": 999999, "name": "x"}'], "unknown_track"),
        ([b'{"command": "forget", "name": "x\'; DROP TABLE objects"}'], "failed"),
        ([b" " * 2_000_000], "too_large"),
    ]
    with plain(service) as asker:
        for frames, code in cases:
            asker.send_multipart(frames)
            reply = asker.recv_json()
            assert (reply["ok"], reply["error"]["code"]) == (False, code), reply
        asker.send(bytes(20_000_000))
        assert service.client.status()["ready"]
    assert "Traceback" not in service.log


def test_a_flood_and_a_subscriber_that_never_reads_hold_up_nobody(service):
    with plain(service, zmq.DEALER) as flood, plain(service, zmq.SUB, "events") as sleeper:
        sleeper.subscribe("")
        flood.sndhwm = 0
        for command in ["snapshot"] * 300 + ["status"] * 3000:
            flood.send_json({"command": command})
        frames = service.client.status()["frames"]
        service.until(lambda: service.client.status()["frames"] > frames + 5)
        assert flood.poll(0) and sleeper.poll(0)


def test_a_second_instance_is_refused_and_leaves_the_first_alone(service, firstsight, pair):
    assert "already running" in firstsight.refuses("run", "--source", pair)
    assert service.client.status()["pid"] == service.process.pid


def test_teach_and_the_memory_commands_by_socket_and_command_line(service, firstsight):
    box, can = service.client.recognize()
    (job,) = firstsight.json("ctl", "teach", can.track, "007", "--wait")
    assert (job["state"], job["result"]["name"]) == ("done", "007")
    service.client.wait(service.client.teach(box.track, "box"))
    assert [each.label for each in service.client.recognize()] == ["box", "007"]
    firstsight.json("memory", "rename", "007", "Büchse")
    sees(service, ["box", "Büchse"])
    assert firstsight.json("ctl", "list")[0]["objects"] == firstsight.json("memory", "list")
    assert service.ask("merge", name="box", into="Büchse")["views"] == 2
    assert "no object 'box'" in firstsight.refuses("ctl", "forget", "box")
    assert "did you mean status" in firstsight.refuses("ctl", "stats")


def test_learn_is_a_job_and_a_bad_source_changes_nothing(service, firstsight, tmp_path):
    write_mesh(CAN, tmp_path / "can.ply")
    bad = service.client.learn("can", tmp_path / "can.ply", tmp_path / "absent.ply")
    with pytest.raises(Refused, match=r"no file .*absent\.ply"):
        service.client.wait(bad)
    assert service.client.known() == []
    done = firstsight.run("ctl", "learn", "can", "can.ply", "--views", 5, "--wait", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert [(each.name, each.views) for each in service.client.known()] == [("can", 5)]


def test_an_ordered_scan_can_be_cancelled_or_stopped(service):
    _, can = service.client.recognize()
    assert code_of(service, "scan_stop") == "no_scan"
    job = service.ask("scan_start")["job"]
    assert code_of(service, "scan_start") == "busy"
    service.ask("scan_cancel")
    with pytest.raises(Refused, match="cancelled"):
        service.client.wait(job)
    job = service.ask("scan_start", track=can.track, name="can")["job"]
    service.event("scan", lambda event: event["job"] == job and event["coverage"] > 0)
    assert service.client.wait(service.ask("scan_stop")["job"])["result"]["name"] == "can"
    sees(service, [None, "can"])
    service.event("rendered")


def test_a_snapshot_has_the_picture_and_each_mask(service, firstsight, tmp_path):
    snapshot = service.ask("snapshot")
    for each in snapshot["objects"]:
        left, top, right, bottom = each["box_xyxy"]
        mask = Image.open(io.BytesIO(base64.b64decode(each["mask_png"])))
        assert mask.size == (right - left, bottom - top) and 0.5 < np.mean(mask) / 255 < 1
    firstsight.json("ctl", "snapshot", "--output", tmp_path / "now.jpg")
    assert Image.open(tmp_path / "now.jpg").size == (320, 240)


def test_pause_and_poses(service):
    from scipy.spatial.transform import Rotation

    service.ask("pause")
    assert code_of(service, "recognize") == "paused" and service.client.status()["paused"]
    service.ask("resume")
    quaternion = Rotation.from_matrix(HEAD[:3, :3]).as_quat().tolist()

    def placed():
        service.ask("pose", position_m=HEAD[:3, 3].tolist(), quaternion_xyzw=quaternion)
        return service.client.recognize()[1].position_base_m

    assert service.until(placed, 0.05) == pytest.approx([0.1, 0, 0.06], abs=0.035)


def test_a_full_disk_fails_the_job_and_recognition_goes_on(service):
    box, can = service.client.recognize()
    service.client.wait(service.client.teach(box.track, "box"))
    before = resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (4096, before[1]))
    try:
        job = service.ask("scan_start", track=can.track)["job"]
        service.event("scan", lambda event: event["coverage"] > 0)
        service.ask("scan_stop")
        for failing in job, service.client.teach(can.track, "can"):
            with pytest.raises(Refused, match="disk"):
                service.client.wait(failing)
        assert "disk" in service.client.status()["problems"][0]
        sees(service, ["box", None])
    finally:
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, before)
    service.client.wait(service.client.teach(can.track, "can"))
    assert endurance.audit(service.home, {"box": 1, "can": 1}) == []
    assert service.client.status()["problems"] == []


def test_a_damaged_memory_is_a_failure_not_an_empty_table(service):
    service.client.wait(service.client.teach(service.client.recognize()[0].track, "box"))
    path = service.home / "memory.db"
    sound = path.read_bytes()
    path.write_bytes(b"junk" * 5000)
    service.until(lambda: service.client.status()["problems"])
    assert code_of(service, "recognize") == "failed"
    path.write_bytes(sound)
    service.until(lambda: not service.client.status()["problems"])
    sees(service, ["box", None])


def test_a_source_that_vanishes_is_reported_and_taken_up_again(service, pair):
    pair.rename(away := pair.with_name("away"))
    try:
        service.event("health", lambda status: status["camera"]["state"] == "lost")
        assert code_of(service, "recognize") == "no_frame"
    finally:
        away.rename(pair)
    sees(service, [None, None])
    assert service.client.status()["camera"]["outages"] == 1


def test_a_driver_that_hangs_is_killed_and_opened_again(tmp_path, home, pair):
    pytest.importorskip("pyrealsense2")
    from firstsight.runtime.capture.realsense import write_recording

    write_recording(list(open_source(str(pair)).frames()) * 30, tmp_path / "a.db3")
    settings = PASSIVE + "camera.silence_s = 3"
    with running(home, "--source", tmp_path / "a.db3", "--loop", settings=settings) as robot:
        robot.event("objects")
        lists = Path(f"/proc/{robot.process.pid}").glob("task/*/children")
        (driver,) = [int(pid) for path in lists for pid in path.read_text().split()]
        os.kill(driver, signal.SIGSTOP)
        robot.until(lambda: robot.client.status()["camera"]["outages"])
        sees(robot, [None, None])
        assert not Path(f"/proc/{driver}").exists()


def test_frames_that_a_live_source_outruns_are_counted(home, pair):
    settings = 'auto_learn = false\ncamera.replay = "live"\ncamera.fps = 300'
    with running(home, "--source", pair, "--loop", settings=settings) as robot:
        robot.client.wait(robot.client.teach(robot.until(robot.client.recognize)[0].track, "box"))
        robot.until(lambda: robot.client.status()["camera"]["dropped"])
        status = robot.client.status()
        assert status["camera"]["frames"] >= status["frames"] + status["camera"]["dropped"] - 1


def test_a_stalled_loop_is_told_and_its_last_frame_is_not_served(home, pair):
    settings = PASSIVE + 'camera.replay = "live"'
    with running(home, "--source", pair, "--loop", settings=settings) as robot:
        robot.client.wait(robot.client.teach(robot.until(robot.client.recognize)[0].track, "box"))
        with closing(sqlite3.connect(home / "memory.db", timeout=120)) as other:
            other.execute("BEGIN EXCLUSIVE")
            os.utime(home / "memory.db")  # so the loop wants to read it
            robot.until(lambda: "stalled" in str(robot.client.status()["problems"]))
            assert code_of(robot, "recognize") in ("no_frame", "failed")
        robot.until(lambda: not robot.client.status()["problems"])


def test_status_answers_while_warming_in_a_home_too_long_for_a_socket(tmp_path, pair):
    shutil.copytree(pair, source := tmp_path / "slow")
    os.mkfifo(source / "poses.txt")  # warming waits until this is written
    with running(tmp_path / ("long" * 30), "--source", source, wait=False) as robot:
        assert robot.until(robot.client.status)["ready"] is False
        assert code_of(robot, "list") == "not_ready"
        (source / "poses.txt").write_text("0 0 0 0 0 0 0 1\n1 0 0 0 0 0 0 1\n")
        assert robot.event("objects")["objects"][0]["position_base_m"]


def test_tcp_lets_in_only_listed_keys(tmp_path, home, pair):
    with socket.socket() as first, socket.socket() as second:
        first.bind(("127.0.0.1", 0)), second.bind(("127.0.0.1", 0))
        ports = first.getsockname()[1], second.getsockname()[1]
    settings = PASSIVE + 'tcp = {{address = "127.0.0.1", control_port = {}, events_port = {}}}'
    controllers(home).allow("laptop", own_keys(tmp_path / "laptop").public)
    remote = Remote("127.0.0.1", own_keys(home).public, *ports)
    with running(home, "--source", pair, "--loop", settings=settings.format(*ports)) as robot:
        laptop, stranger = Client(tmp_path / "laptop", 60, remote), Client(tmp_path, 1, remote)
        assert robot.until(laptop.status)["ready"]
        assert [topic for topic, _ in islice(laptop.events("objects"), 1)] == ["objects"]
        assert list(islice(stranger.events(), 1)) == []
        with pytest.raises(Refused):
            stranger.status()
        with zmq.Context.instance().socket(zmq.REQ) as keyless:
            keyless.linger = 0
            keyless.connect(f"tcp://127.0.0.1:{ports[0]}")
            with suppress(zmq.Again):  # once it is refused, a send would wait for ever
                keyless.send(json.dumps({"command": "status"}).encode(), zmq.NOBLOCK)
            assert not keyless.poll(1000)


def test_a_client_does_not_wait_for_a_service_that_goes_as_it_sends(tmp_path, monkeypatch):
    monkeypatch.setattr(zmq.Socket, "poll", lambda _, ms, event=0: event == zmq.POLLOUT)
    monkeypatch.setitem(zmq.Context.instance().sockopts, zmq.SNDTIMEO, 5000)  # to fail, not hang
    with pytest.raises(Refused, match="no service answers"):
        Client(tmp_path).status()


def test_what_cannot_work_is_refused_in_one_line(home, firstsight, tmp_path):
    assert "no service answers" in firstsight.refuses("ctl", "status")
    assert "no file or folder" in firstsight.refuses("run", "--source", tmp_path / "absent")
    (home / "config.toml").write_text("auto_lern = false")
    assert "auto_lern" in firstsight.refuses("run")


def test_kills_while_learning_lose_nothing(tmp_path):
    kills = list(endurance.kills(tmp_path, 8))
    assert [fault for each in kills for fault in each.faults] == []
    assert sum(each.reported for each in kills) >= 4
    assert endurance.audit(tmp_path / "home", {"never-stored": 1})


def test_a_short_soak_stays_flat(tmp_path):
    samples = list(endurance.soak(tmp_path, 1600, 8))
    result = endurance.growth(samples)
    assert result["is_flat"] and result["learned"] > 3, samples
    leaking = [{**each, "files": each["files"] + n} for n, each in enumerate(samples)]
    assert not endurance.growth(leaking)["is_flat"]
