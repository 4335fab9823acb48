"""A workstation and its robots, as real processes."""

import json
import shutil
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from logging import getLogger
from pathlib import Path

import pytest
from fleets import Site, picture, small_fleet, tiny_pack

from firstsight.runtime.capture.meshes import write_mesh
from firstsight.runtime.config import Config
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.link.addresses import Address
from firstsight.runtime.link.messages import Offer, Refused
from firstsight.runtime.link.pairing import accept, invite
from firstsight.runtime.paths import models_dir
from firstsight.runtime.recognition.views import encoded_view
from firstsight.runtime.service.knowledge import Knowledge
from firstsight.runtime.service.updating import next_poll_s
from firstsight.tools.bench.running import QVGA, film, running
from firstsight.tools.publishing import inbox
from firstsight.tools.publishing.signing import signer_of
from firstsight.tools.simulation.camera import place
from firstsight.tools.simulation.objects import generate_object
from firstsight.tools.workstation.fleet import Fleet

PASSIVE = "auto_learn = false\ncamera.fps = 3\nlearning.rendered_views = 16\n"
CAN = generate_object(1)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return film(tmp_path_factory.mktemp("scene") / "film", [([place(CAN)], 2)], QVGA)


@contextmanager
def workstation(site):
    program = Path(sys.executable).with_name("firstsight")
    command = [program, "workstation", "--json", "--listen", "127.0.0.1:0"]
    with site.here():
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    with process:
        try:
            yield Address.parse(json.loads(process.stdout.readline())["address"])
        finally:
            process.terminate()


@contextmanager
def service(site, scene, settings=""):
    with ExitStack() as stack:
        with site.here():
            options = "--source", scene, "--loop"
            robot = stack.enter_context(running(site.home, *options, settings=PASSIVE + settings))
        yield robot


def label(robot):
    return robot.until(robot.client.recognize)[0].label


def label_after(robot):
    """Of a frame that the memory, as it is now, has answered."""
    version = Site(robot.home).memory.version()
    return robot.event("objects", lambda e: e["memory_version"] == version)["objects"][0]["label"]


def done(robot, command, **fields):
    return robot.client.wait(robot.ask(command, **fields)["job"])["result"]


def test_what_one_robot_learns_the_fleet_knows(tmp_path, scene, firstsight):
    """One robot learns, one polls, and one has no pack and is off for several versions."""
    office, learner, poller = (Site(tmp_path / name, models_dir()) for name in "abc")
    sleeper = Site(tmp_path / "d")

    def ota(site, *arguments):
        with site.here():
            return firstsight.json("ota", *arguments)

    (started,) = ota(office, "init", office.repository)
    with ExitStack() as stack:
        address = stack.enter_context(workstation(office))
        for site in learner, poller, sleeper:
            accept(site.home, invite(office.home, site.home.name, address))
            (trusted,) = ota(site, "trust", office.repository / "root.json")
            assert trusted["fingerprint"] == started["fingerprint"]
        office.publish()
        assert ota(sleeper, "pull")[0]["pack"] == "dinov2-small" and not sleeper.models.exists()

        first = stack.enter_context(service(learner, scene, "updates.poll = false"))
        second = stack.enter_context(service(poller, scene, "updates.every_s = 1"))
        assert second.event("update")["version"] == 1
        assert (label(first), label(second)) == (None, None)
        write_mesh(CAN, tmp_path / "can.glb")
        done(first, "learn", name="can", sources=[str(tmp_path / "can.glb")])
        done(first, "teach", track=first.client.recognize()[0].track, name="can")
        sent = done(first, "offer", name="can")
        assert (sent["views"], sent["camera_crops"], sent["camera_crops_kept_back"]) == (16, 0, 1)

        (offer,) = ota(office, "offers", "can", "--export", tmp_path / "offer")
        assert offer["robot"] == "b" and len(list(tmp_path.glob("offer/*/*"))) == 17
        assert not list(tmp_path.glob("offer/crops/*camera*"))
        ota(office, "accept", offer["id"])
        assert ota(office, "publish", office.repository)[0]["version"] == 2
        assert second.event("update", lambda event: event["version"] == 2)["added"] == 1
        assert label_after(second) == "can"

        assert done(second, "rollback")["version"] == 1 and label_after(second) is None
        assert second.event("update", lambda event: event["state"] == "held_back")["highest"] == 2
        ota(office, "rotate", office.repository)
        office.memory.rename("can", "tin")
        office.publish()
        second.until(lambda: label(second) == "tin")
        office.memory.rename("tin", "can")
        office.publish()
        assert done(first, "update")["clashes"] == ["can"] and label_after(first) == "can"

        third = stack.enter_context(service(sleeper, scene, "updates.poll = false"))
        assert label(third) is None
        outcome = done(third, "update")
        assert (outcome["previous"], outcome["version"], label_after(third)) == (1, 4, "can")
        assert third.client.status()["updates"]["version"] == 4
        with sleeper.here():
            assert firstsight.json("memory", "list")[0]["origin"] == "update"


def test_a_running_service_changes_its_pack_between_two_frames(tmp_path, scene, firstsight):
    publisher, site = Site(tmp_path / "publisher"), Site(tmp_path / "robot")
    tiny_pack(publisher.models / "first")
    publisher.init()
    publisher.publish()
    site.trust(publisher)
    settings = f'updates.source = "../{publisher.repository.name}"\nupdates.every_s = 2e6'
    with service(site, scene, settings) as robot:  # which has no pack until it pulls one
        pid = robot.client.status()["pid"]
        done(robot, "teach", track=robot.until(robot.client.recognize)[0].track, name="can")
        shutil.rmtree(publisher.models)
        tiny_pack(publisher.models / "second", 64)
        list(robot.events())

        def runs(model):
            robot.until(lambda: robot.client.status()["model"] == model)
            return [robot.event("objects")["objects"][0]["label"] for _ in range(2)] == ["can"] * 2

        publisher.publish()
        done(robot, "update")
        assert runs("second") and site.memory.encoder_id() == "tiny-64"
        done(robot, "teach", track=robot.client.recognize()[0].track, name="can")
        done(robot, "rollback")
        assert runs("first")
        with site.here():  # from another process, this time
            firstsight.json("ota", "pull", "--again")
        assert runs("second")

        (publisher.repository / "metadata/timestamp.json").write_text("{}")
        with pytest.raises(Refused) as refusal:
            done(robot, "update")
        assert refusal.value.code == "unreadable"
        assert robot.event("update", lambda event: event["state"] == "failed")["version"] == 2
        status = robot.client.status()
        assert "unreadable" in status["updates"]["problem"]
        assert status["scan_device"]["name"] in ("cpu", "cuda") and status["scan_device"]["detail"]
        assert (status["pid"], status["problems"], label(robot)) == (pid, [], "can")
        assert "warning: the memory" not in robot.log


def test_a_lesson_that_a_new_pack_overtakes_is_encoded_again(tmp_path):
    publisher, robot = small_fleet(tmp_path)
    publisher.memory.forget("mug")
    tiny_pack(publisher.models / "tiny", 64)
    publisher.publish()
    with robot.here():
        knowledge = Knowledge(robot.encoder(), robot.memory, Config())
        frames = threading.Timer(0.3, knowledge.follow_packs)

        def teach(encoder_id):
            view = encoded_view(knowledge.encoder, picture("jar"), "camera")
            if encoder_id == "tiny-48":
                robot.pull(publisher)
                frames.start()
            return robot.memory.add("jar", [view], encoder_id=encoder_id)

        assert knowledge.across_packs(teach) == 1
    assert robot.labels("jar", "box") == ["jar", "box"]


def test_polls_are_spread_out_and_back_off():
    waits_s = [[next_poll_s(900, failures) for _ in range(50)] for failures in (0, 1, 3, 99)]
    for own, due_s in zip(waits_s, (900, 120, 480, 3600), strict=True):
        assert 0.75 * due_s <= min(own) < max(own) <= 1.25 * due_s


def test_the_workstation_renews_and_serves_only_the_repository(tmp_path, monkeypatch):
    publisher, robot = small_fleet(tmp_path)
    fleet, now_s = Fleet(None, getLogger()), time.time()
    with publisher.here():
        for path in ("../publisher/publisher/repository", "/etc/hostname", "metadata/../root.json"):
            with pytest.raises(Refused, match="is no file of a repository"):
                fleet.get(path)
        signed = fleet.get("metadata/timestamp.json")
        fleet.renew_if_due()
        assert fleet.get("metadata/timestamp.json") == signed
        monkeypatch.setattr(time, "time", lambda: now_s + 50 * 86_400)
        with signer_of(shutil.copytree(publisher.repository, tmp_path / "stick")) as signer:
            signer.sign()  # which does nothing for the copy that is served
        fleet.renew_if_due()
    before = robot.status()["expires"]
    assert robot.pull(publisher)["state"] == "up_to_date" and robot.status()["expires"] > before


def test_offers_resume_are_bounded_and_are_checked_before_they_count(tmp_path, monkeypatch):
    def send(robot, name, data, start=0, end=None):
        offer = Offer(name, sha256(data).hexdigest(), len(data), start, data[start:end])
        status = box.receive(robot, offer)
        return status.state, status.received_bytes

    box = inbox.Inbox(tmp_path)
    assert (
        send("a", "../mug", b"first", 0, 2) == send("a", "../mug", b"first", 3) == ("receiving", 2)
    )
    assert box.waiting() == [] and send("a", "../mug", b"first", 2) == ("done", 5)
    send("a", "../mug", b"second")
    assert [each.size_bytes for each in box.waiting()] == [6]
    with pytest.raises(FirstsightError, match=r"is unusable.*decline the offer"):
        box.evidence(box.find("../mug"))
    with pytest.raises(Refused, match="not the one announced"):
        box.receive("a", Offer("can", "0" * 64, 1, 0, b"x"))
    with pytest.raises(Refused, match="at most 128 MiB"):
        box.receive("a", Offer("can", "0" * 64, 2**40))
    monkeypatch.setattr(inbox, "MAX_OFFERS_A_ROBOT", 1)
    with pytest.raises(Refused, match="no room for more offers"):
        send("a", "can", b"third")
    send("b", "../mug", b"fourth")
    with pytest.raises(FirstsightError, match="2 robots offer"):
        box.find("../mug")
