import fcntl
import json
import os
import resource
import signal
import sqlite3
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from hashlib import sha256

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstsight.runtime.capture.meshes import mesh_to_bytes, read_mesh
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.memory import database, schema
from firstsight.runtime.memory.backups import backup, restore
from firstsight.runtime.memory.integrity import Totals, check
from firstsight.runtime.memory.snapshot import Snapshot
from firstsight.runtime.memory.store import Addition, Entry, Memory, View, check_name
from firstsight.tools.simulation.objects import generate_object


def views(seed, count=3, origin="camera", length=32, crop_bytes=3000):
    rng = np.random.default_rng(seed)
    vectors = rng.normal(size=(count, length)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    width_m = None if origin == "photo" else 0.25
    return [View(rng.bytes(crop_bytes), origin, vector, width_m) for vector in vectors]


def sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def python(code, *arguments, **options):
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], **options)


@contextmanager
def files_limited_to(size_bytes):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def path(home):
    return home / "memory.db"


@pytest.fixture
def memory(path):
    memory = Memory(path)
    memory.add("mug", views(1), encoder_id="e", meshes=[b"a mesh"])
    memory.add("box", views(2, 2, "photo"), encoder_id="e")
    yield memory


def test_a_new_home_reads_as_empty_and_is_not_written_to(path, home):
    memory = Memory(path)
    memory.require_encoder("any")
    assert memory.entries() == Snapshot(path, "any").names == []
    assert check(path) == Totals(0, 0, 0)
    assert not home.exists()


def test_the_home_is_closed_to_others(memory, home):
    assert [entry.stat().st_mode & 0o007 for entry in (home, memory.path)] == [0, 0]


def test_a_snapshot_groups_views_by_object(memory):
    assert memory.add("mug", views(3, 1, "render"), encoder_id="e") == 4
    snapshot = Snapshot(memory.path, "e")
    assert snapshot.names == ["box", "mug"]
    for index, stored in enumerate([views(2, 2), views(1) + views(3, 1)]):
        assert snapshot.vectors(index).dtype == np.float32
        np.testing.assert_allclose(snapshot.vectors(index), [v.features for v in stored], atol=3e-4)
    assert [view.width_m for view in snapshot.details([(0, 1), (1, 3)])] == [None, 0.25]


def test_what_is_held_is_not_stored_twice(memory):
    assert memory.add("mug", views(1) + views(3, 1) * 2, encoder_id="e", meshes=[b"a mesh"]) == 4
    assert check(memory.path) == Totals(2, 6, 1)


@pytest.mark.parametrize(
    ("view", "cause"),
    [
        (View(b"x", "camera", np.full(32, np.nan)), "finite"),
        (View(b"x", "camera", np.zeros(32)), "unit length"),
        (View(b"x", "camera", np.eye(31)[0]), "shape"),
        (View(b"x", "dream", np.eye(32)[0]), "origin"),
        (View(b"", "camera", np.eye(32)[0]), "no picture"),
        (View(b"x", "camera", np.eye(32)[0], float("nan")), "wide"),
    ],
)
def test_one_bad_view_stores_nothing(memory, view, cause):
    before = memory.path.read_bytes()
    with pytest.raises(FirstsightError, match=cause):
        memory.add("cup", [*views(3), view], encoder_id="e")
    assert memory.path.read_bytes() == before


def test_vectors_of_two_encoders_never_meet(memory):
    for call in (
        memory.require_encoder,
        lambda other: Snapshot(memory.path, other),
        lambda other: memory.add("cup", views(3), encoder_id=other),
    ):
        with pytest.raises(FirstsightError, match=r"encoder e, .* is other; .*--model"):
            call("other")
    memory.forget("mug")
    memory.forget("box")
    assert memory.add("cup", views(3, length=8), encoder_id="other") == 3


@pytest.mark.parametrize("name", ["", " \t", "a\nb", "a\0", "\x1b[31m", "\udcff", "x" * 201])
def test_bad_names_are_refused(name):
    with pytest.raises(FirstsightError):
        check_name(name)


@given(st.text(st.characters(exclude_categories=["Cc", "Cs"]), max_size=40).filter(str.strip))
def test_a_checked_name_is_its_own_stored_form(name):
    assert check_name(check_name(name)) == check_name(name)


def test_names_stay_text(path):
    memory, names = Memory(path), ["../x", "007", "7", "[bold]", "'; DROP TABLE objects; --", "杯"]
    for name in [*names, "caf\u00e9", " cafe\u0301 "]:
        memory.add(name, views(1), encoder_id="e")
    assert Snapshot(memory.path, "e").names == sorted([*names, "caf\u00e9"])
    assert list(path.parent.iterdir()) == [path]


def test_rename_and_merge(memory):
    with pytest.raises(FirstsightError, match="firstsight memory merge mug box"):
        memory.rename("mug", "box")
    with pytest.raises(FirstsightError, match="itself"):
        memory.merge("mug", " mug")
    with pytest.raises(FirstsightError, match="no object 'cup'"):
        memory.merge("mug", "cup")
    memory.rename("mug", "cup")
    memory.add("box", views(1)[:1], encoder_id="e")
    assert memory.merge("cup", "box") == 5
    assert memory.entries() == [Entry("box", 5, "local")]
    assert memory.evidence("box").meshes == [b"a mesh"]
    assert check(memory.path) == Totals(1, 5, 1)


def test_provisional_names_are_capped_and_never_given_twice(memory, tmp_path):
    def meet(seed):
        return memory.add_provisional(Addition("", views(seed), "e", is_partial=True), limit=2)

    backup(memory.path, tmp_path / "old.db")
    memory.rename("box", "object-2")
    assert [meet(3), meet(4), meet(5)] == ["object-1", "object-3", None]
    memory.rename("object-1", "cup")
    memory.merge("object-2", "object-3")
    assert memory.entries() == [
        Entry("cup", 3, "local", is_provisional=False, is_partial=True),
        Entry("mug", 3, "local"),
        Entry("object-3", 5, "local", is_provisional=True, is_partial=True),
    ]
    restore(memory.path, tmp_path / "old.db")
    assert meet(6) == "object-4"


def test_a_partial_object_is_extended_unless_it_is_gone(memory):
    memory.add_all([Addition("cup", views(3), "e", [b"half"], True, is_partial=True)])
    memory.add("cup", views(4), encoder_id="e")
    assert memory.evidence("cup").entry == Entry("cup", 6, "local", True, True)
    options = {"is_partial": False, "only_if_present": True, "replaces_meshes": True}
    whole = Addition("cup", [], "e", [b"whole"], **options)
    assert memory.add_all([whole]) == [6]
    evidence = memory.evidence("cup")
    assert (evidence.entry, evidence.meshes) == (Entry("cup", 6, "local", True, False), [b"whole"])
    assert check(memory.path) == Totals(3, 11, 2)
    memory.forget("cup")
    assert memory.add_all([whole, Addition("cup", views(5), "e", **options)]) == [0, 0]
    assert check(memory.path) == Totals(2, 5, 1)


def test_late_views_follow_their_mesh(memory):
    memory.merge("mug", "box")
    memory.rename("box", "cup")
    for _ in range(2):
        assert memory.add_to_owners(b"a mesh", views(3, 4, "render"), encoder_id="e") == ["cup"]
    assert memory.entries() == [Entry("cup", 9, "local")]
    memory.forget("cup")
    assert memory.add_to_owners(b"a mesh", views(4), encoder_id="e") == []
    assert memory.entries() == []


def test_an_object_goes_with_its_last_view(memory):
    digests = [sha256(view.crop_webp).digest() for view in views(1)]
    assert memory.forget_views("box", digests) == memory.forget_views("box", []) == 2
    assert memory.forget_views("mug", digests[:2]) == 1
    assert memory.evidence("mug").views[0].crop_webp == views(1)[2].crop_webp
    assert check(memory.path) == Totals(2, 3, 1)
    assert memory.forget_views("mug", digests) == 0
    assert check(memory.path) == Totals(1, 2, 0)


def test_the_version_rises_with_every_change_and_only_then(path, tmp_path):
    memory, old = Memory(path), tmp_path / "old.db"
    assert memory.version() == 0
    for change, rise in (
        (lambda: memory.add("mug", views(1), encoder_id="e", meshes=[b"a mesh"]), 1),
        (lambda: backup(path, old), 0),
        (lambda: memory.add_all([Addition("mug", views(1), "e", [b"a mesh"], True, False)]), 0),
        (lambda: memory.add_provisional(Addition("", views(2), "e"), limit=0), 0),
        (lambda: memory.add_provisional(Addition("", views(2), "e"), limit=1), 1),
        (lambda: memory.rename("mug", "cup"), 1),
        (lambda: memory.merge("object-1", "cup"), 1),
        (lambda: memory.forget("cup"), 1),
        (lambda: restore(path, old), 1),
    ):
        before = memory.version()
        change()
        assert Memory(path).version() == before + rise
    path.write_bytes(b"not a database" * 99)
    restore(path, old)
    assert memory.version() > before + 1


def test_a_memory_of_the_first_format_is_migrated(path, monkeypatch):
    view, first = views(1)[0], dict([next(iter(schema.STEPS.items()))])
    blob, digest = view.features.astype("<f2").tobytes(), sha256(view.crop_webp).digest()
    with monkeypatch.context() as patch:
        patch.setattr(database, "STEPS", first)
        with database.writing(path) as db:
            db.execute("INSERT INTO encoder VALUES (1, 'e', 32)")
            db.execute("INSERT INTO objects VALUES (1, 'mug', 'local', 1, 0)")
            row = digest, zlib.crc32(blob), blob
            db.execute("INSERT INTO views VALUES (1, 1, 'camera', 0.25, ?, ?, ?)", row)
            db.execute("INSERT INTO crops VALUES (1, ?)", (view.crop_webp,))
            db.execute("INSERT INTO patches VALUES (1, 0, x'')")
    memory = Memory(path)
    assert database.format_of(path) == 1
    assert (memory.entries(), memory.version()) == ([Entry("mug", 1, "local")], 1)
    assert check(path) == Totals(1, 1, 0)
    assert memory.add_provisional(Addition("", views(2), "e"), limit=1) == "object-1"


def test_forget_leaves_no_trace_and_gives_the_space_back(path):
    memory, rng, vector = Memory(path), np.random.default_rng(0), np.eye(32)[0]
    marks = {f"object-{number:02}": b"<picture %02d>" % number for number in range(24)}
    # Interleaved rows of mixed sizes make SQLite move them about as others are deleted.
    for name in rng.permutation([*marks] * 3):
        crops = [rng.bytes(8) + marks[name] * int(rng.integers(20, 400)) for _ in range(4)]
        memory.add(name, [View(crop, "camera", vector) for crop in crops], encoder_id="e")
    full_bytes = path.stat().st_size
    for name, mark in marks.items():
        assert mark in path.read_bytes()
        assert memory.forget(name)
        assert mark not in path.read_bytes() and name.encode() not in path.read_bytes()
    assert path.stat().st_size < full_bytes / 2


def test_forget_bars_no_reader_and_loses_no_change(memory, monkeypatch):
    take_over, lock, listed = database._take_over, database._folder_lock, []

    def read_meanwhile(*arguments):
        listed.append([entry.name for entry in memory.entries()])
        take_over(*arguments)

    def write_first(path, kind):
        if kind == fcntl.LOCK_EX and len(listed) == 1:
            memory.add("cup", views(3), encoder_id="e")
        return lock(path, kind)

    monkeypatch.setattr(database, "_take_over", read_meanwhile)
    monkeypatch.setattr(database, "_folder_lock", write_first)
    memory.path.chmod(0o660)
    with suppress(OSError):  # only root may
        os.chown(memory.path, 1234, 1234)
    before = memory.path.stat()
    (memory.path.parent / ".rewriting-killed").mkdir()
    assert memory.forget("mug") and listed == [["box"], ["box", "cup"]]
    assert check(memory.path) == Totals(2, 5, 0)
    after = memory.path.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (0o100660, before.st_uid, before.st_gid)
    assert list(memory.path.parent.iterdir()) == [memory.path]
    with database.reading(memory.path) as db:
        kept = db.execute("SELECT * FROM pragma_auto_vacuum, pragma_page_size").fetchone()
    assert kept == (1, 16384)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("UPDATE crops SET webp = x'00' WHERE view_id = 1", "'mug' has a missing or changed crop"),
        ("DELETE FROM crops WHERE view_id = 4", "'box' has a missing or changed crop"),
        ("UPDATE meshes SET content = x'00'", "a changed mesh"),
        ("DELETE FROM meshes", "0 of its 1 meshes"),
        ("PRAGMA foreign_keys = ON; DELETE FROM views WHERE id = 1", "2 of its 3 views"),
        ("DELETE FROM objects WHERE name = 'box'", "views belong to nothing"),
        ("UPDATE views SET features = (SELECT features FROM views WHERE id = 2)", "changed vector"),
        ("UPDATE views SET features = zeroblob(64)", "not unit vectors"),
        ("DELETE FROM encoder", "which encoder"),
        ("DROP TABLE crops", "no such table"),
    ],
)
def test_check_names_the_damage_and_backup_refuses_it(memory, tmp_path, damage, cause):
    sql(memory.path, damage)
    with pytest.raises(FirstsightError, match=cause):
        check(memory.path)
    with pytest.raises(FirstsightError, match=f"{memory.path} is damaged"):
        backup(memory.path, tmp_path / "backup.db")
    assert list(tmp_path.iterdir()) == [memory.path.parent]


def test_damage_anywhere_in_the_file_is_harmless_or_one_line(memory):
    whole, rng = memory.path.read_bytes(), np.random.default_rng(0)

    def read_a_snapshot():
        snapshot = Snapshot(memory.path, "e")
        for index in range(len(snapshot.names)):
            assert snapshot.vectors(index).any(axis=1).all() and all(snapshot.details([(index, 0)]))

    calls = memory.entries, read_a_snapshot, lambda: memory.evidence("mug")
    refusals = 0
    for position in rng.choice(np.flatnonzero(np.frombuffer(whole, np.uint8)), 300):
        memory.path.write_bytes(whole[:position] + rng.bytes(2) + whole[position + 2 :])
        for call in (*calls, lambda: check(memory.path)):
            try:
                call()
            except FirstsightError:
                refusals += 1
    assert refusals > 250


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: sql(path, "PRAGMA user_version = 99"), "format 99, newer"),
        (lambda path: (path.unlink(), sql(path, "CREATE TABLE t (x)")), "another program's"),
        (lambda path: path.write_bytes(b"not a database" * 99), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:40_000]), "damaged"),
    ],
)
def test_an_unusable_file_is_refused_untouched_and_restore_replaces_it(
    memory, tmp_path, spoil, cause
):
    path, good = memory.path, tmp_path / "good.db"
    backup(path, good)
    spoil(path)
    spoilt = path.read_bytes()
    for call in (lambda: Memory(path), lambda: memory.add("cup", views(3), encoder_id="e")):
        with pytest.raises(FirstsightError, match=cause):
            call()
    assert path.read_bytes() == spoilt

    totals, kept = restore(path, good)
    assert totals == check(path) == Totals(2, 5, 1)
    assert kept.read_bytes() == spoilt
    with pytest.raises(FirstsightError, match=f"{kept.name} .*{cause}"):
        restore(path, kept)
    assert sorted(path.parent.iterdir()) == [kept, path]


def test_restore_loses_nothing(memory, tmp_path):
    backup(memory.path, tmp_path / "old.db")
    memory.add("cup", views(3), encoder_id="e")
    _, first = restore(memory.path, tmp_path / "old.db")
    assert Snapshot(memory.path, "e").names == ["box", "mug"]
    _, second = restore(memory.path, first)
    assert Snapshot(memory.path, "e").names == ["box", "cup", "mug"]
    assert (check(first).objects, check(second).objects) == (3, 2)


def test_an_empty_memory_can_be_backed_up_but_an_empty_file_is_no_backup(path, tmp_path):
    backup(path, tmp_path / "blank.db")
    assert restore(path, tmp_path / "blank.db") == (Totals(0, 0, 0), None)
    (tmp_path / "empty.db").touch()
    with pytest.raises(FirstsightError, match="is empty"):
        restore(path, tmp_path / "empty.db")


def test_older_files_are_migrated_whole_or_not_at_all(memory, tmp_path, monkeypatch):
    old = tmp_path / "old.db"
    backup(memory.path, old)
    before, old_bytes = memory.path.read_bytes(), old.read_bytes()
    step = "UPDATE objects SET name = upper(name);"
    monkeypatch.setitem(schema.STEPS, "capitals", f"{step} DROP TABLE missing;")
    with pytest.raises(FirstsightError):
        memory.entries()
    assert memory.path.read_bytes() == before

    monkeypatch.setitem(schema.STEPS, "capitals", step)
    assert Snapshot(memory.path, "e").names == ["BOX", "MUG"]
    restore(memory.path, old)
    assert database.format_of(memory.path) == len(schema.STEPS)
    assert Snapshot(memory.path, "e").names == ["BOX", "MUG"]
    assert old.read_bytes() == old_bytes


def test_a_full_disk_changes_nothing_and_can_still_be_read(memory, tmp_path):
    before = memory.path.read_bytes()
    with files_limited_to(len(before) + 50_000), pytest.raises(FirstsightError, match="free some"):
        memory.add("cup", views(3, 200, crop_bytes=20_000), encoder_id="e")
    with files_limited_to(0):
        assert Snapshot(memory.path, "e").names == ["box", "mug"]
        assert check(memory.path) == Totals(2, 5, 1)
        with pytest.raises(FirstsightError, match="free some"):
            backup(memory.path, tmp_path / "backup.db")
    assert memory.path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [memory.path.parent]


def test_a_lock_is_waited_for_but_not_for_ever(memory, tmp_path, monkeypatch):
    backup(memory.path, tmp_path / "backup.db")
    monkeypatch.setattr(database, "LOCK_WAIT_S", 0.05)
    with closing(sqlite3.connect(memory.path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        for call in (
            memory.entries,
            lambda: memory.forget("mug"),
            lambda: backup(memory.path, tmp_path / "second.db"),
            lambda: restore(memory.path, tmp_path / "backup.db"),
        ):
            with pytest.raises(FirstsightError, match="locked"):
                call()
    with database.reading(memory.path), pytest.raises(FirstsightError, match="locked"):
        restore(memory.path, tmp_path / "backup.db")
    assert list(memory.path.parent.iterdir()) == [memory.path]


def test_a_read_only_memory_can_be_read(memory):
    code = """
import os, sys
from firstsight.runtime.memory.store import Memory, Path
os.chdir(sys.argv[1])
if os.getuid() == 0:  # root's capabilities would override the permissions
    import ctypes
    assert ctypes.CDLL(None).capset((ctypes.c_uint * 2)(0x20080522), (ctypes.c_uint * 6)()) == 0
memory = Memory(Path("memory.db"))
print(len(memory.entries()))
memory.forget("mug")
"""
    memory.path.chmod(0o440)
    child = python(code, memory.path.parent, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    output, errors = child.communicate(timeout=60)
    assert output == b"2\n"
    assert b"FirstsightError: the memory memory.db is read-only" in errors.splitlines()[-1]


_KILLED_WHILE_ADDING = """
import os, sys, numpy as np
from firstsight.runtime.memory.store import Memory, Path, View
def meshes():  # reached when the views are written and not yet committed
    os.kill(os.getpid(), 9)
    yield
views = [View(os.urandom(20_000), "camera", np.eye(32)[0]) for _ in range(400)]
Memory(Path(sys.argv[1])).add("cup", views, encoder_id="e", meshes=meshes())
"""


def test_a_kill_during_add_leaves_the_memory_as_it_was(memory):
    before = memory.path.read_bytes()
    assert python(_KILLED_WHILE_ADDING, memory.path).wait(60) == -signal.SIGKILL
    assert memory.path.stat().st_size > len(before)
    assert check(memory.path) == Totals(2, 5, 1)
    assert memory.path.read_bytes() == before


def test_a_killed_writers_journal_does_not_reach_a_restored_memory(memory, tmp_path):
    backup(memory.path, tmp_path / "backup.db")
    memory.forget("box")
    python(_KILLED_WHILE_ADDING, memory.path).wait(60)
    _, kept = restore(memory.path, tmp_path / "backup.db")
    assert (check(memory.path), check(kept)) == (Totals(2, 5, 1), Totals(1, 3, 1))


def test_processes_may_race_to_open_a_new_home(tmp_path):
    code = """
import sys, numpy as np, sqlite_utils
from firstsight.runtime.memory.store import Memory, Path, View
for line in sys.stdin:
    memory = Memory(Path(line.strip()))
    memory.add("mug", [View(sys.argv[1].encode(), "camera", np.eye(4)[0])], encoder_id="e")
    print(len(memory.entries()), flush=True)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with python(code, "a", **pipes) as first, python(code, "b", **pipes) as second:
        for number in range(15):
            path = tmp_path / str(number) / "memory.db"
            for child in (first, second):
                print(path, file=child.stdin, flush=True)
            assert [child.stdout.readline() for child in (first, second)] == ["1\n", "1\n"]
            assert check(path) == Totals(1, 2, 0)


def test_threads_may_share_a_memory(memory):
    def add_and_read(seed):
        memory.add("cup", views(seed), encoder_id="e")
        return sum(each.count for each in Snapshot(memory.path, "e").summaries)

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(add_and_read, range(12))) == 5 + 36


def test_the_commands(memory, firstsight, tmp_path):
    mesh, name = generate_object(0), "../[bold] 'mug'"
    memory.add(
        name, views(3, 2, "render") + views(4, 1), encoder_id="e", meshes=[mesh_to_bytes(mesh)]
    )
    (shown,) = firstsight.json("memory", "show", name, "--export", tmp_path / "out")
    assert (shown["views_by_origin"], shown["meshes"]) == ({"render": 2, "camera": 1}, 1)
    assert (tmp_path / "out/crops/0003-camera.webp").read_bytes() == views(4, 1)[0].crop_webp
    exported = read_mesh(tmp_path / "out/meshes/1.glb", "m")
    np.testing.assert_allclose(exported.size_m, mesh.size_m, atol=1e-5)
    assert "not an empty" in firstsight.refuses("memory", "show", name, "--export", tmp_path)

    file = tmp_path / "backup.db"
    assert firstsight.json("memory", "backup", file)[0]["views"] == 8
    assert "already exists" in firstsight.refuses("memory", "backup", file)
    firstsight.json("memory", "rename", "mug", "cup")
    assert firstsight.json("memory", "merge", name, "cup")[0]["views"] == 6
    firstsight.json("memory", "forget", "box")
    assert "no object 'box'" in firstsight.refuses("memory", "forget", "box")
    assert firstsight.json("memory", "list") == [
        {
            "name": "cup",
            "views": 6,
            "clouds": 0,
            "origin": "local",
            "provisional": False,
            "partial": False,
        }
    ]
    firstsight.json("memory", "restore", file)
    assert name in firstsight.run("memory", "list").stdout
    assert firstsight.json("memory", "check") == [
        {"ok": True, "objects": 3, "views": 8, "meshes": 2}
    ]
    sql(memory.path, "DELETE FROM crops")
    assert "damaged" in firstsight.refuses("memory", "check", "--json")


def test_the_list_is_in_columns_whatever_the_counts(memory, firstsight):
    memory.add("cap", views(3, 1), encoder_id="e")
    lines = firstsight.run("memory", "list").stdout.splitlines()
    assert lines[:2] == ["     2 views  local   box", "     1 view   local   cap"]


def test_listing_loads_no_heavy_module(memory):
    code = """
import json, sys
from firstsight.tools.cli import main, memory
memory.app(["list"], standalone_mode=False)
print(json.dumps(list(sys.modules)))
"""
    output, _ = python(code, stdout=subprocess.PIPE).communicate(timeout=60)
    loaded = set(json.loads(output.splitlines()[-1]))
    assert not loaded & {"numpy", "numba", "cv2", "onnxruntime"}
