"""Publishing, pulling and rolling back, when nobody cheats."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from fleets import Site, picture, small_fleet, tiny_pack

from firstsight.runtime.capture.mesh_bytes import mesh_to_bytes
from firstsight.runtime.cloud import Cloud
from firstsight.runtime.config import Config, load_config
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.memory import browsing, clouds
from firstsight.runtime.memory.backups import backup, restore
from firstsight.runtime.memory.integrity import check
from firstsight.runtime.memory.reencoding import reencode
from firstsight.runtime.memory.releases import held_objects
from firstsight.runtime.memory.snapshot import Snapshot
from firstsight.runtime.memory.store import Addition, CloudView
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.recognition.orthographic.describer import Describer, kept
from firstsight.runtime.recognition.orthographic.recipes import CloudSettings
from firstsight.runtime.recognition.pack import load_pack
from firstsight.runtime.recognition.recognizer import Recognizer
from firstsight.runtime.recognition.reencoding import encoding_with
from firstsight.runtime.recognition.views import encoded_view
from firstsight.runtime.service.updating import before_warming
from firstsight.runtime.updates import installer, selftest, state
from firstsight.runtime.updates.switching import Host
from firstsight.runtime.updates.trust import trust
from firstsight.tools.publishing.releases import require_whole
from firstsight.tools.simulation.objects import generate_object

ROLES = frozenset(["root", "targets", "snapshot", "timestamp"])


@pytest.fixture
def fleet(tmp_path):
    return small_fleet(tmp_path)


def move_to_pack(site, length, **options):
    shutil.rmtree(site.models)
    encoder = Encoder(tiny_pack(site.models / "tiny", length, **options))
    encode = encoding_with(encoder, site.memory)
    list(reencode(site.memory.path, encoder.pack.manifest.encoder_id, encode))


def counts(outcome):
    return [outcome[kind] for kind in ("added", "changed", "renamed", "withdrawn")]


def test_an_update_adds_changes_renames_and_withdraws(fleet):
    publisher, robot = fleet
    things = "mug", "can", "cup", "jar", "box"
    for name in ("can", "cup"):
        publisher.learn(name)
    publisher.publish()
    assert counts(robot.pull(publisher)) == [2, 0, 0, 0]
    publisher.memory.rename("mug", "beaker")
    publisher.memory.forget("can")
    publisher.learn("cup", views=[7])
    publisher.learn("jar")
    publisher.publish()
    assert counts(robot.pull(publisher)) == [1, 1, 1, 1]
    assert robot.labels(*things) == ["beaker", None, "cup", "jar", "box"]
    assert robot.names() == {"beaker": "update", "box": "local", "cup": "update", "jar": "update"}
    version = robot.memory.version()
    assert robot.pull(publisher)["state"] == "up_to_date" and robot.memory.version() == version

    assert robot.rollback()["version"] == 2
    assert robot.labels(*things) == ["mug", "can", "cup", None, "box"]
    assert len(held_objects(robot.memory.path)) == 3
    with pytest.raises(FirstsightError, match="nothing to roll back to"):
        robot.rollback()


def test_a_rolled_back_version_stays_away_and_the_highest_never_falls(fleet):
    publisher, robot = fleet
    publisher.learn("can")
    publisher.publish()
    robot.pull(publisher)
    robot.rollback()
    assert robot.pull(publisher)["state"] == "held_back"
    assert (robot.status()["version"], robot.status()["highest"]) == (1, 2)
    with publisher.signer() as signer:
        signer.sign()
    robot.trust(publisher)
    assert robot.pull(publisher)["state"] == "held_back"
    assert robot.pull(publisher, again=True)["version"] == 2
    assert robot.status()["rolled_back"] is None
    robot.rollback()
    publisher.publish()
    assert robot.pull(publisher)["version"] == 3


def test_a_version_that_fails_its_self_test_rolls_back_by_itself(fleet, monkeypatch):
    publisher, robot = fleet
    publisher.learn("can")
    move_to_pack(publisher, 64)
    publisher.publish()

    def fail(encoder, memory, names, with_head):
        assert "can" in robot.names() and memory.encoder_id() == "tiny-64" and with_head
        raise RuntimeError("the GPU fell over")

    monkeypatch.setattr(selftest, "check_memory", fail)
    with pytest.raises(FirstsightError, match=r"2 failed its self-test.*back at version 1"):
        robot.pull(publisher)
    assert robot.labels("mug", "can", "box") == ["mug", None, "box"]
    assert robot.pull(publisher)["state"] == "held_back"
    assert robot.rollback()["version"] == 0  # the way back that it had before is still there


def test_a_version_that_a_crash_left_untested_is_tested_at_the_next_start(fleet, monkeypatch):
    publisher, robot = fleet
    publisher.publish()
    monkeypatch.setattr(selftest, "check_memory", lambda *_: sys.exit())
    with pytest.raises(SystemExit):
        robot.pull(publisher)
    assert robot.status()["version"] == 2
    monkeypatch.setattr(selftest, "check_memory", lambda *_: 1 / 0)
    with robot.here():
        before_warming(Config())
    assert (robot.status()["version"], robot.labels("mug")) == (1, ["mug"])


def test_only_what_is_lacking_is_downloaded(fleet):
    publisher, robot = fleet
    for number in range(20):
        publisher.learn(f"thing {number}", views=[0])
    publisher.publish()
    whole = robot.pull(publisher)["downloaded_bytes"]
    publisher.memory.rename("mug", "cup")
    assert publisher.publish()["written_bytes"] < 2000
    assert robot.pull(publisher)["downloaded_bytes"] < 4500 < whole / 10
    assert robot.pull(publisher)["downloaded_bytes"] < 1000


def test_an_interrupted_pull_resumes(tmp_path):
    publisher, robot = Site(tmp_path / "publisher"), Site(tmp_path / "robot")
    tiny_pack(publisher.models / "tiny", padding_bytes=3_500_000)
    for name in "abcd":
        publisher.learn(name)
    publisher.init()
    total = publisher.publish()["written_bytes"]
    robot.trust(publisher)
    chunks = sorted(publisher.repository.glob("chunks/*/*"))
    stick = tmp_path / "stick"
    shutil.copytree(publisher.repository, stick, ignore=lambda _, names: {c.name for c in chunks})
    pulls, outcome = 0, None
    while not outcome:  # each pull finds one chunk, and those before it are gone
        pulls += 1
        try:
            outcome = robot.pull(stick)
        except FirstsightError as error:
            assert robot.names() == {} and pulls <= len(chunks)
            for path in list(stick.glob("chunks/*/*")):
                path.unlink()
            (wanted,) = [path for path in chunks if path.name in error.cause]
            shutil.copy(wanted, stick / wanted.relative_to(publisher.repository))
    assert outcome["downloaded_bytes"] < total / 100
    assert robot.labels(*"abcd") == [*"abcd"]


def test_a_name_clash_joins_both_and_loses_neither(fleet):
    publisher, robot = fleet
    publisher.learn("box", "crate")
    publisher.publish()
    assert robot.pull(publisher)["clashes"] == robot.status()["clashes"] == ["box"]
    assert robot.labels("box", "crate", "mug") == ["box", "box", "mug"]
    box = robot.memory.evidence("box").entry
    assert (box.origin, box.views, box.to_json()["update_views"]) == ("local", 3, 3)
    snapshot = Snapshot(robot.memory.path, "tiny-48")
    assert (snapshot.names, [each.count for each in snapshot.summaries]) == (["box", "mug"], [6, 3])
    assert browsing.holdings(robot.memory.path, "box").origins == {"camera": 3, "render": 3}

    robot.memory.rename("box", "carton")
    assert robot.labels("box", "crate") == ["carton", "box"]
    with pytest.raises(FirstsightError, match="already an object 'box'"):
        robot.memory.rename("carton", "box")
    robot.memory.merge("carton", "box")
    robot.rollback()
    assert robot.labels("box", "crate") == ["box", None]


@pytest.mark.parametrize("ending", ["merge", "forget"])
def test_the_robots_own_object_under_another_name_does_not_compete(fleet, firstsight, ending):
    publisher, robot = fleet
    robot.learn("can")
    publisher.learn("a tin", "can", views=[0, 1, 2, 99])
    publisher.publish()
    assert robot.pull(publisher)["copies"] == {"a tin": "can"}
    assert robot.labels("can", "mug") == ["can", "mug"]
    with robot.here():
        assert "a tin (here: can)" in firstsight.run("ota", "status").stdout
        assert "memory merge can 'a tin'" in firstsight.run("ota", "pull").stderr
    robot.memory.merge("can", "box")
    assert (robot.labels("can"), robot.status()["copies"]) == (["box"], {"a tin": "box"})

    if ending == "merge":
        robot.memory.merge("box", "a tin")
    else:
        robot.memory.forget("box")
    assert (robot.labels("can"), robot.status()["copies"]) == (["a tin"], {})


def test_the_robots_word_on_a_cloud_goes_before_the_updates(fleet):
    publisher, robot = fleet
    describer = Describer(CloudSettings("geometry").recipe)
    shapes = np.random.default_rng(0).random((4, 200, 3), np.float32) / 10
    first, *others = views = [describer.view(kept(Cloud("", own))) for own in shapes]
    publisher.memory.add_all([Addition("cup", views)])
    publisher.publish()
    robot.pull(publisher, Host(config=Config(clouds=CloudSettings("geometry"))))
    assert robot.memory.relabel("bowl", [first]) == 1
    index = clouds.cloud_index(robot.memory.path)
    assert index == {"bowl": [first.digest], "cup": [each.digest for each in others]}

    robot.memory.relabel("bowl", others[:2])
    publisher.publish()
    assert robot.pull(publisher)["copies"] == {"cup": "bowl"}
    assert [*clouds.cloud_index(robot.memory.path)] == ["bowl"]

    publisher.learn("cup", views=[0])  # the robot holds no such picture
    publisher.publish()
    assert robot.pull(publisher)["copies"] == {} and robot.labels("cup") == ["cup"]


def test_an_updates_object_is_added_to_but_never_changed(fleet):
    publisher, robot = fleet
    memory = robot.memory
    changes = [(memory.forget, "mug"), (memory.rename, "mug", "cup"), (memory.merge, "mug", "box")]
    for change, *names in changes:
        with pytest.raises(FirstsightError, match="came with an update"):
            change(*names)
    robot.learn("mug", "its underside", views=[0])
    running = Recognizer(robot.encoder(), memory)
    memory.forget("mug")
    assert running.judge([robot.encoder().encode(picture("mug"))]).label == "mug"
    assert robot.labels("mug", "its underside") == ["mug", None]

    robot.learn("mug", "its underside", views=[0])
    publisher.memory.forget("mug")
    publisher.publish()
    robot.pull(publisher)
    assert robot.labels("mug", "its underside") == [None, "mug"]


def test_a_new_pack_moves_one_home_and_a_rollback_moves_it_back(tmp_path):
    publisher, robot = Site(tmp_path / "publisher"), Site(tmp_path / "robot")
    neighbour = Site(tmp_path / "neighbour", robot.models)
    tiny_pack(publisher.models / "tiny", 64)
    tiny_pack(robot.models / "tiny")
    shared = {path: path.read_bytes() for path in robot.models.rglob("*.*")}
    for site, name in (publisher, "mug"), (robot, "box"), (neighbour, "can"):
        site.learn(name)
    publisher.init()
    publisher.publish()
    robot.trust(publisher)
    assert robot.pull(publisher)["reencoded"] == 3
    assert robot.memory.encoder_id() == "tiny-64"
    assert robot.labels("mug", "box") == ["mug", "box"] and neighbour.labels("can") == ["can"]
    assert shared == {path: path.read_bytes() for path in robot.models.rglob("*.*")}
    with pytest.raises(FirstsightError, match="ota leave"):
        move_to_pack(Site(robot.home, tiny_pack(tmp_path / "other/tiny").folder.parent), 80)

    robot.learn("jar")
    move_to_pack(publisher, 80)
    publisher.publish()
    robot.pull(publisher)
    assert robot.labels("mug", "box", "jar") == ["mug", "box", "jar"]
    robot.rollback()
    assert robot.memory.encoder_id() == "tiny-64"
    assert robot.labels("mug", "box", "jar") == ["mug", "box", "jar"]
    assert len(list(robot.home.glob("updates/packs/*"))) == 1


@pytest.mark.parametrize("is_shared_pack_gone", [False, True])
def test_the_first_update_can_be_undone(tmp_path, is_shared_pack_gone):
    publisher, robot = Site(tmp_path / "publisher"), Site(tmp_path / "robot")
    tiny_pack(publisher.models / "tiny", 64)
    tiny_pack(robot.models / "tiny")
    robot.learn("box")
    publisher.learn("mug")
    publisher.init()
    publisher.publish()
    robot.trust(publisher)
    robot.pull(publisher)
    if is_shared_pack_gone:
        shutil.rmtree(robot.models)
    assert robot.rollback()["version"] == 0
    assert (robot.memory.encoder_id(), robot.labels("box", "mug")) == ("tiny-48", ["box", None])
    assert robot.encoder().pack.folder.is_relative_to(robot.models) != is_shared_pack_gone


def test_a_robot_keeps_its_first_pack_and_may_leave_the_fleet(fleet, tmp_path):
    _, robot = fleet
    other = Site(tmp_path / "other")
    other.init()
    with pytest.raises(FirstsightError, match="trusts another repository"):
        robot.trust(other)
    with robot.here():
        installer.leave()
    assert robot.labels("mug", "box") == [None, "box"] and not held_objects(robot.memory.path)
    robot.trust(other)
    with pytest.raises(FirstsightError, match="nothing is published"):
        robot.pull(other)


def test_a_pack_that_the_robot_has_is_not_downloaded(tmp_path):
    publisher = Site(tmp_path / "publisher")
    robot = Site(tmp_path / "robot", publisher.models)
    tiny_pack(publisher.models / "tiny", padding_bytes=500_000)
    publisher.init()
    publisher.publish()
    robot.trust(publisher)
    assert robot.pull(publisher)["downloaded_bytes"] < 10_000


def test_meshes_clouds_and_the_cloud_pack_travel(fleet, tmp_path, firstsight):
    publisher, robot = fleet
    points_m = np.random.default_rng(0).random((50, 3), np.float32)
    cloud = CloudView(Cloud("", points_m).to_bytes(), "d", np.ones(8, "<f4").tobytes())
    mesh = mesh_to_bytes(generate_object(1))
    publisher.memory.add_all([Addition("can", [cloud], "", [mesh])])
    publisher.publish(tiny_pack(tmp_path / "mobilenetv2", 56))
    robot.pull(publisher)
    can = robot.memory.evidence("can")
    assert (can.clouds, can.meshes) == ([cloud], [mesh])
    assert clouds.cloud_index(robot.memory.path) == {"can": [cloud.digest]}
    with robot.here():
        assert load_pack("mobilenetv2").manifest.encoder_id == "tiny-56"
        (shown,) = firstsight.json("memory", "show", "can", "--export", tmp_path / "out")
    assert (shown["clouds"], shown["origin"]) == (1, "update")
    assert (tmp_path / "out/clouds/1.ply").read_bytes().endswith(b"header\n" + points_m.tobytes())
    robot.rollback()
    assert clouds.cloud_index(robot.memory.path) == {}


def test_publishing_shares_no_camera_crop_and_no_provisional_object_unasked(fleet):
    publisher, robot = fleet
    publisher.learn("can", origin="camera")
    crops = [view.crop_webp for view in publisher.memory.evidence("can").views]
    stranger = encoded_view(publisher.encoder(), picture("stranger"), "render")
    publisher.memory.add_provisional(Addition("", [stranger], "tiny-48"), 1)

    def is_published(content):
        return any(content in p.read_bytes() for p in publisher.repository.glob("chunks/*/*"))

    assert publisher.publish()["provisional_left_out"] == 1
    assert not any(map(is_published, [*crops, stranger.crop_webp]))
    robot.pull(publisher)
    assert robot.labels("can", "stranger") == ["can", None]
    assert robot.memory.evidence("can").views == []
    assert browsing.pictures_of(robot.memory.path, ["can"], 0, 9) == [[]]
    publisher.publish(with_camera_crops=True)
    robot.pull(publisher)
    assert [view.crop_webp for view in robot.memory.evidence("can").views] == crops


def test_old_versions_are_cleared_away_on_both_sides(fleet):
    publisher, robot = fleet
    sizes = []
    for number in range(5):
        publisher.memory.forget("mug")
        publisher.learn("mug", f"mug {number}")
        publisher.publish()
        robot.pull(publisher)
        files = [len([p for p in folder.rglob("*") if p.is_file()]) for folder in
                 (publisher.repository, robot.home)]  # fmt: skip
        sizes.append([*files, len(held_objects(robot.memory.path))])
    assert sizes[-1] == sizes[1] and sizes[-1][-1] == 2


def test_a_restored_backup_catches_up_and_damage_is_repaired(fleet, tmp_path):
    publisher, robot = fleet
    backup(robot.memory.path, tmp_path / "backup.db")
    publisher.learn("can")
    publisher.publish()
    robot.pull(publisher)
    restore(robot.memory.path, tmp_path / "backup.db")
    assert (robot.status()["version"], robot.status()["highest"]) == (1, 2)
    assert robot.pull(publisher)["version"] == 2

    with closing(sqlite3.connect(robot.memory.path)) as db, db:
        db.execute("UPDATE crops SET webp = x'00' WHERE view_id = (SELECT max(id) FROM views)")
    robot.encoder().pack.head_path().write_bytes(b"")
    with pytest.raises(FirstsightError, match="'can' has a missing or changed crop"):
        check(robot.memory.path)
    assert robot.pull(publisher, again=True)["previous"] == 1
    assert robot.labels("mug", "can", "box") == ["mug", "can", "box"]


def test_a_restore_brings_no_rolled_back_version_back(fleet, tmp_path, firstsight):
    publisher, robot = fleet
    publisher.learn("can")
    publisher.publish()
    robot.pull(publisher)
    backup(robot.memory.path, tmp_path / "backup.db")
    robot.rollback()

    def restored():
        with robot.here():
            firstsight.json("memory", "restore", tmp_path / "backup.db")
        return robot.status()["version"], robot.labels("mug", "can", "box")

    assert restored() == (1, ["mug", None, "box"])
    assert robot.pull(publisher)["state"] == "held_back"
    robot.pull(publisher, again=True)
    assert restored() == (2, ["mug", "can", "box"])


def test_a_service_fetches_the_pack_that_a_restored_backup_lacks(fleet, tmp_path):
    publisher, robot = fleet
    backup(robot.memory.path, tmp_path / "backup.db")
    move_to_pack(publisher, 64)
    for cloud_pack in None, tiny_pack(tmp_path / "mobilenetv2", 56):
        publisher.publish(cloud_pack)
        robot.pull(publisher)
    restore(robot.memory.path, tmp_path / "backup.db")
    tiny_pack(robot.models / "another", 80)
    (robot.home / "config.toml").write_text(f'updates.source = "{publisher.repository}"')
    with robot.here():
        before_warming(load_config())
    assert robot.labels("mug", "box") == ["mug", "box"]


def test_a_publisher_from_a_backup_goes_on_above_what_robots_have_seen(fleet, tmp_path):
    publisher, robot = fleet
    older = Site(shutil.copytree(publisher.home, tmp_path / "older"), publisher.models)
    older.repository = publisher.repository
    for _ in range(2):
        publisher.publish()
    robot.pull(publisher)
    with older.signer() as signer, pytest.raises(FirstsightError, match="newer than this home"):
        require_whole(signer)
    older.learn("can")
    older.publish()
    assert (robot.pull(older)["version"], robot.labels("can")) == (4, ["can"])
    with older.signer() as signer:
        signer.rotate(ROLES)
    with pytest.raises(FirstsightError, match="restore a later backup"):
        publisher.publish()


def test_clouds_with_false_features_are_rolled_back(fleet):
    publisher, robot = fleet
    config = Config(clouds=CloudSettings("good"))
    points_m = np.random.default_rng(0).random((2, 200, 3), np.float32)
    can, jar = (Describer(config.clouds.recipe).view(kept(Cloud("", own))) for own in points_m)
    publisher.memory.add_all([Addition("can", [can], "")])
    publisher.publish()
    assert robot.pull(publisher, Host.of(config))["added"] == 1
    false = (10 * np.frombuffer(jar.features, "<f4")).tobytes()
    publisher.memory.add_all([Addition("jar", [replace(jar, features=false)], "")])
    publisher.publish()
    with pytest.raises(FirstsightError, match=r"a cloud of 'jar'.*back at version 2"):
        robot.pull(publisher, Host.of(config))
    assert clouds.cloud_index(robot.memory.path) == {"can": [can.digest]}


def test_a_small_pull_loads_no_slow_library(fleet):
    publisher, robot = fleet
    publisher.learn("can")
    publisher.publish()
    command = [sys.executable, "-X", "importtime", "-m", "firstsight.tools.cli", "ota", "pull"]
    with robot.here():
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    loaded = set(done.stderr.split())
    assert "1 added" in done.stdout and "tuf" in loaded
    assert not loaded & {"numba", "scipy", "sqlite_utils"}


def test_rotated_keys_reach_a_robot_and_the_old_ones_are_dead(fleet, tmp_path):
    publisher, robot = fleet
    thief, first_root = Site(tmp_path / "thief", publisher.models), tmp_path / "first.json"
    shutil.copytree(publisher.home, thief.home)
    shutil.copytree(publisher.repository, thief.repository)
    first_root.write_bytes(b"\xef\xbb\xbf" + (publisher.repository / "root.json").read_bytes())
    for roles in ROLES, ROLES - {"root"}:
        with publisher.signer() as signer:
            signer.rotate(roles)
    keys = list(publisher.home.glob("publisher/*/*.pem"))
    assert [path.stat().st_mode & 0o007 for path in keys] == [0] * 4
    assert not any(b"PRIVATE" in p.read_bytes() for p in publisher.repository.rglob("*.*"))
    publisher.publish()
    assert robot.pull(publisher)["version"] == 2

    shutil.rmtree(robot.home / "updates/metadata")  # as a power cut might leave it
    with robot.here():
        assert trust(first_root).signed.version == 3
    for _ in range(6):
        thief.publish()
    with pytest.raises(FirstsightError, match="not signed with a key that this robot trusts"):
        robot.pull(thief)


def test_the_root_key_may_be_kept_elsewhere(fleet):
    publisher, robot = fleet
    with publisher.signer() as signer:
        signer.key_path("root").unlink()
        with pytest.raises(FirstsightError, match=r"root key .* is missing"):
            signer.rotate(ROLES)
    publisher.publish()
    assert robot.pull(publisher)["version"] == 2


def test_two_pulls_do_not_run_at_once(fleet, monkeypatch):
    monkeypatch.setattr(state, "LOCK_WAIT_S", 0.1)
    publisher, robot = fleet
    publisher.learn("can")
    publisher.publish()

    def pull_too(_):
        with pytest.raises(FirstsightError, match="another update is under way"):
            robot.pull(publisher)
        told.append(True)

    told = []
    assert robot.pull(publisher, Host(tell=pull_too))["version"] == 2 and told


def test_a_kill_at_every_step_leaves_the_old_version_or_the_new(fleet):
    """An installation that also changes the pack, and then its rollback."""
    publisher, robot = fleet
    publisher.learn("mug", views=[5])  # so that version 1 has an object to clear away
    publisher.publish()
    robot.pull(publisher)
    publisher.memory.forget("mug")
    publisher.learn("can")
    move_to_pack(publisher, 64)
    publisher.publish()
    script = Path(__file__).with_name("killing.py")
    done = subprocess.run(
        [sys.executable, script, robot.home, publisher.repository],
        capture_output=True,
        text=True,
        timeout=1800,
    )
    assert done.returncode == 0, done.stderr
    for line, least in zip(done.stdout.splitlines(), (25, 4), strict=True):
        before, after = map(int, line.split())
        assert before >= least and after >= 3, "the kills must fall on both sides of the switch"
