import signal
import subprocess
import sys
import zlib
from collections import deque
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest

from firstsight.runtime.cloud import Cloud
from firstsight.runtime.crops import Crop, cut_out
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.memory import reencoding
from firstsight.runtime.memory.backups import restore
from firstsight.runtime.memory.database import writing
from firstsight.runtime.memory.integrity import Totals, check
from firstsight.runtime.memory.reencoding import reencode, views_to_reencode
from firstsight.runtime.memory.snapshot import Snapshot
from firstsight.runtime.memory.store import Addition, CloudView, Entry, Memory, View
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.recognition.known import Known
from firstsight.runtime.recognition.orthographic.describer import Describer
from firstsight.runtime.recognition.orthographic.recipes import METHODS
from firstsight.runtime.recognition.pack import load_pack
from firstsight.runtime.recognition.views import encoded_view


def encoded(webp, origin="camera", width_m=0.25, length=24):
    vector = np.random.default_rng(zlib.crc32(webp)).normal(size=length)
    return View(webp, origin, vector / np.linalg.norm(vector), width_m, b"%d" % length + webp)


def learn(memory, name, count):
    views = [encoded(b"<%s %d>" % (name.encode(), n), length=16) for n in range(count)]
    memory.add(name, views, encoder_id="old", meshes=[name.encode()])


def assert_is_moved(memory):
    check(memory.path)
    for entry in memory.entries():
        evidence = memory.evidence(entry.name)
        assert evidence.encoder_id == "new"
        for view in evidence.views:
            due = encoded(view.crop_webp)
            assert (view.patches, view.width_m) == (due.patches, 0.25)
            np.testing.assert_allclose(view.features, due.features, atol=5e-4)


@pytest.fixture
def memory(home, monkeypatch):
    monkeypatch.setattr(reencoding, "_BATCH_VIEWS", 4)
    memory = Memory(home / "memory.db")
    for name in ("box", "can", "mug"):
        learn(memory, name, 5)
    return memory


@pytest.mark.parametrize("views_done", [1, 6, 15])
def test_what_changes_meanwhile_is_kept(memory, views_done):
    steps = reencode(memory.path, "new", encoded)
    deque(islice(steps, views_done))
    memory.forget("box")
    assert b"<box" not in memory.path.read_bytes()
    memory.merge("mug", "can")
    memory.rename("can", "tin")
    learn(memory, "cup", 3)
    version, running = memory.version(), Known.in_memory(memory, "old")
    deque(steps)
    assert_is_moved(memory)
    assert memory.entries() == [Entry("cup", 3, "local"), Entry("tin", 10, "local")]
    assert (check(memory.path), memory.version()) == (Totals(2, 13, 3), version + 1)
    assert b"<box" not in memory.path.read_bytes()
    with pytest.raises(FirstsightError, match="encoder new"):
        running.rank(encoded(b"", length=16).features, 1, 1)


def test_a_memory_that_is_restored_meanwhile_gets_its_own_vectors(memory, tmp_path):
    other, steps = Memory(tmp_path / "other.db"), reencode(memory.path, "new", encoded)
    learn(other, "cup", 9)
    deque(islice(steps, 6))
    restore(memory.path, other.path)
    deque(steps)
    assert_is_moved(memory)
    assert check(memory.path) == Totals(1, 9, 1)


_KILLED = """
import os, sys, numpy as np
from firstsight.runtime.memory import reencoding
from firstsight.runtime.memory.store import Path, View
real = reencoding.resummarize
def resummarize(db, path, object_id):  # two objects are in place, and one is not
    real(db, path, object_id)
    if object_id == 2:
        os.kill(os.getpid(), 9)
reencoding.resummarize = resummarize
def encode(webp, origin, width_m):  # large, so that SQLite writes before it commits
    return View(webp, origin, np.eye(8)[0], width_m, os.urandom(400_000))
list(reencoding.reencode(Path(sys.argv[1]), "large", encode))
"""


def test_a_kill_leaves_the_old_memory_and_the_work_done(memory):
    def vectors():
        return [*map(Snapshot(memory.path, "old").vectors, range(3))]

    before, size_bytes = vectors(), memory.path.stat().st_size
    killed = subprocess.run([sys.executable, "-c", _KILLED, memory.path], timeout=300)
    assert killed.returncode == -signal.SIGKILL
    assert check(memory.path) == Totals(3, 15, 3)
    np.testing.assert_array_equal(vectors(), before)
    assert views_to_reencode(memory.path, "large") == 0

    assert list(reencode(memory.path, "old", encoded)) == []  # which drops that work
    assert views_to_reencode(memory.path, "large") == 15
    assert (memory.path.stat().st_size, memory.version()) == (size_bytes, 3)


def test_a_damaged_crop_is_named_and_the_run_goes_on_without_it(memory):
    with writing(memory.path) as db:
        db.execute("UPDATE crops SET webp = x'00' WHERE view_id = 15")
        db.execute("UPDATE views SET features = x'00' WHERE id = 1")  # no obstacle
        db.execute("DELETE FROM patches WHERE view_id = 2")
    with pytest.raises(FirstsightError, match="'mug' has a missing or changed crop"):
        deque(reencode(memory.path, "new", encoded))
    memory.require_encoder("old")
    memory.forget("mug")
    assert list(reencode(memory.path, "new", encoded)) == []
    assert_is_moved(memory)


def test_a_disk_without_room_is_refused_at_once(memory, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(FirstsightError, match="free some"):
        next(reencode(memory.path, "new", encoded))


def test_an_empty_home_is_left_alone(home):
    assert list(reencode(home / "memory.db", "new", encoded)) == []
    assert not home.exists()


def test_the_command_needs_only_the_new_pack(home, firstsight):
    memory, encoder = Memory(home / "memory.db"), Encoder(load_pack())
    encoder_id = encoder.pack.manifest.encoder_id
    pictures = np.random.default_rng(0).integers(256, size=(2, 8, 8, 3), dtype=np.uint8)
    webps = [cut_out(picture, np.ones((8, 8), bool)).to_webp() for picture in pictures]
    views = [encoded(webps[0], "render", 0.25), encoded(webps[1], "photo", None)]
    memory.add_all([Addition("box", views, "gone", is_provisional=True)])
    with pytest.raises(FirstsightError, match="firstsight memory reencode"):
        memory.require_encoder(encoder_id)
    assert firstsight.json("memory", "reencode") == [
        {"encoder_id": encoder_id, "objects": 1, "views": 2, "encoded": 2, "clouds_described": 0}
    ]
    evidence = memory.evidence("box")
    assert evidence.entry == Entry("box", 2, "local", is_provisional=True)
    for old, new in zip(views, evidence.views, strict=True):
        crop = Crop.from_webp(old.crop_webp, old.width_m)
        due = encoded_view(encoder, crop, old.origin, old.crop_webp)
        assert (new.crop_webp, new.origin, new.width_m) == (old.crop_webp, old.origin, old.width_m)
        assert new.patches == due.patches and new.features @ due.features > 0.999


def test_the_command_describes_clouds_anew_and_needs_no_pack_for_that(
    home, firstsight, tmp_path, monkeypatch
):
    monkeypatch.setenv("FIRSTSIGHT_MODELS", str(tmp_path / "none"))
    cloud = Cloud("", np.random.default_rng(0).random((200, 3), np.float32))
    memory, old = Memory(home / "memory.db"), CloudView(cloud.to_bytes(), "older", bytes(8))
    memory.add_all([Addition("can", [old], "")])
    assert "no model pack 'mobilenetv2'" in firstsight.refuses("memory", "reencode")
    (home / "config.toml").write_text('clouds.method = "good"')
    for count in (1, 0):
        (result,) = firstsight.json("memory", "reencode")
        assert (result["encoder_id"], result["clouds_described"]) == (None, count)
    due = Describer(METHODS["good"]).view(Cloud.from_bytes(old.content))
    assert memory.evidence("can").clouds == [due]
