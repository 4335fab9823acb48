"""The installed versions of an update, and the objects that they name.

Objects are written unseen, in transactions so short that readers hardly wait. One more puts a
release on the stack, and with it shows its objects and picks its model pack. Taking it off again
is the rollback. Callers hold the home's update lock.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from hashlib import sha256
from pathlib import Path

from . import rows
from .clouds import add_cloud
from .copies import find_originals
from .database import Connection, changing, damaged, reading, writing
from .records import CloudView, View

_KEPT = 2
_BATCH = 32  # views or clouds in one transaction: about half a megabyte
_MAX_REST_S = 0.025  # how often SQLite lets a waiting reader try, at first
_IS_UNUSED = "origin = 'update' AND id NOT IN (SELECT object_id FROM release_objects)"
_COLUMNS = "version, content_id, encoder_id, pack_id, cloud_pack_id, is_tested"


@dataclass(frozen=True)
class Installed:
    """Version 0 stands for the robot as it was before its first update."""

    version: int
    content_id: str
    encoder_id: str
    pack_id: str | None  # None leaves the choice to the robot
    cloud_pack_id: str | None
    is_tested: bool = False


def installed_releases(path: Path) -> list[Installed]:
    """The one in force comes first."""
    with reading(path) as db:
        found = db.execute(f"SELECT {_COLUMNS} FROM releases ORDER BY id DESC").fetchall()
    for row in found:
        match row:
            case (int(), str(), str(), str() | None, str() | None, int()):
                continue
        raise damaged(path, "an update's record is unreadable")
    return [Installed(*row) for row in found]


def contents(path: Path) -> dict[str, str]:
    """The content id of each name, in the release in force."""
    with reading(path) as db:
        find = "SELECT known.name, objects.name FROM known JOIN objects USING (id, origin)"
        return dict(db.execute(f"{find} WHERE origin = 'update'"))


def local_contents(path: Path) -> dict[str, str]:
    """For each local name, a key that changes with its evidence. No evidence is read for it."""
    with reading(path) as db:
        encoder_id = rows.encoder_of(db, path)[0]
        found = db.execute(
            "SELECT name, hex(summary_key), "
            "(SELECT group_concat(hex(sha256)) FROM meshes WHERE object_id = objects.id), "
            "(SELECT group_concat(hex(sha256) || describer_id || features_crc32) FROM clouds "
            "WHERE object_id = objects.id) FROM objects WHERE origin = 'local' ORDER BY name"
        )
        return {name: sha256(repr([encoder_id, own]).encode()).hexdigest() for name, *own in found}


def held_objects(path: Path) -> dict[str, int]:
    """The row of each content id that is here in full."""
    with reading(path) as db:
        find = "SELECT name, id FROM objects WHERE origin = 'update' AND NOT is_incomplete"
        return dict(db.execute(find))


def disown(path: Path, object_id: int) -> None:
    """A damaged object is no longer taken for its content, which so is fetched again."""
    with writing(path) as db:
        db.execute("UPDATE objects SET name = 'damaged ' || id WHERE id = ?", (object_id,))


def stage(
    path: Path,
    content_id: str,
    feature_length: int,
    views: Sequence[View],
    meshes: Sequence[bytes],
    clouds: Sequence[CloudView],
) -> None:
    """Store an object that nobody sees yet. What an earlier try left of it is used."""
    from .vectors import to_blob

    parts: list[View | CloudView] = [*views, *clouds]
    starts = range(0, len(parts), _BATCH)
    for start in starts:
        with _briefly(path) as db:
            db.execute(
                "INSERT OR IGNORE INTO objects (name, origin, own_feature_length, is_incomplete) "
                "VALUES (?, 'update', ?, 1)",
                (content_id, feature_length),
            )
            find = "SELECT id FROM objects WHERE name = ? AND origin = 'update'"
            (object_id,) = db.execute(find, (content_id,)).fetchone()
            for part in parts[start : start + _BATCH]:
                if isinstance(part, View):
                    rows.add_view(db, object_id, part, to_blob(part.features, feature_length))
                else:
                    add_cloud(db, object_id, part)
            if start == starts[-1]:
                counts = (len({part.digest for part in own}) for own in (views, clouds))
                _complete(db, path, object_id, meshes, *counts)


def push(path: Path, release: Installed, named: Mapping[str, str], base: Installed) -> bool:
    """`named` has the content id of each name. `base` goes under the first release.

    False, with nothing changed, while a local view has no vector from the release's encoder.
    """
    from .reencoding import put_in_place

    held = held_objects(path)
    originals = find_originals(path, (held[each] for each in named.values() if each in held))
    with changing(path) as db:
        if not put_in_place(db, path, release.encoder_id):
            return False
        if not db.execute("SELECT 1 FROM releases WHERE version > 0").fetchone():
            db.execute("DELETE FROM releases")
            _insert(db, base)
        db.execute("DELETE FROM releases WHERE content_id = ?", (release.content_id,))  # a repair
        release_id = _insert(db, release)
        added = db.executemany(
            "INSERT INTO release_objects SELECT ?, ?, id, "
            "(SELECT id FROM objects WHERE id = ? AND origin = 'local') "
            "FROM objects WHERE id = ? AND name = ?",
            [
                (release_id, name, originals.get(held.get(each, 0)), held.get(each), each)
                for name, each in named.items()
            ],
        )
        if added.rowcount != len(named):
            raise damaged(path, "it was replaced while an update was being installed")
        _name_encoder(db, release.encoder_id)
    return True


def pop(path: Path, to: Installed) -> bool:
    """Back to the release before, which takes the pack of `to`; or to version 0, past all.

    False as for `push`.
    """
    from .reencoding import put_in_place

    with changing(path) as db:
        if not put_in_place(db, path, to.encoder_id):
            return False
        last = "(SELECT max(id) FROM releases)"
        db.execute(f"DELETE FROM releases WHERE id = {last} OR ? = 0", (to.version,))
        if to.version:
            db.execute(f"UPDATE releases SET pack_id = ? WHERE id = {last}", (to.pack_id,))
        else:
            _insert(db, to)
        _name_encoder(db, to.encoder_id)
    return True


def confirm(path: Path) -> None:
    """The release in force has passed its test, so only the one before it is still needed."""
    with writing(path) as db:
        db.execute("UPDATE releases SET is_tested = 1 WHERE id = (SELECT max(id) FROM releases)")
        newest = f"SELECT id FROM releases ORDER BY id DESC LIMIT {_KEPT}"
        db.execute(f"DELETE FROM releases WHERE id NOT IN ({newest})")


def sweep(path: Path, wanted: frozenset[str] = frozenset()) -> None:
    """Remove the objects that no release names, unless their content is `wanted` soon."""
    with reading(path) as db:
        unused = db.execute(f"SELECT id, name FROM objects WHERE {_IS_UNUSED}").fetchall()
    for object_id in (object_id for object_id, name in unused if name not in wanted):
        while _shrink(path, object_id):
            pass


def _shrink(path: Path, object_id: int) -> bool:
    """False once the object is gone."""
    with _briefly(path) as db:
        if not db.execute(
            "UPDATE objects SET is_incomplete = 1, summary_key = NULL "
            f"WHERE id = ? AND {_IS_UNUSED}",  # a restore may have given the id to another
            (object_id,),
        ).rowcount:
            return False
        for table in ("views", "clouds"):
            some = f"SELECT id FROM {table} WHERE object_id = ? LIMIT {_BATCH}"
            if db.execute(f"DELETE FROM {table} WHERE id IN ({some})", (object_id,)).rowcount:
                return True
        db.execute("DELETE FROM objects WHERE id = ?", (object_id,))
        return False


def _complete(
    db: Connection, path: Path, object_id: int, meshes: Sequence[bytes], views: int, clouds: int
) -> None:
    rows.add_meshes(db, object_id, meshes)
    db.execute(
        "UPDATE objects SET view_count = ?, mesh_count = ?, cloud_count = ?, is_incomplete = 0 "
        "WHERE id = ?",
        (views, len(set(meshes)), clouds, object_id),
    )
    if views:
        rows.resummarize(db, path, object_id)


def _insert(db: Connection, release: Installed) -> int | None:
    insert = f"INSERT INTO releases ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?)"
    return db.execute(insert, astuple(release)).lastrowid


def _name_encoder(db: Connection, encoder_id: str) -> None:
    db.execute(
        "INSERT OR IGNORE INTO encoder SELECT 1, ?, own_feature_length "
        "FROM known JOIN objects USING (id, origin, view_count) "
        "WHERE origin = 'update' AND view_count LIMIT 1",
        (encoder_id,),
    )
    rows.drop_unused_encoder(db)


@contextmanager
def _briefly(path: Path) -> Iterator[Connection]:
    """A transaction that locks readers out only to commit, and then leaves them a turn."""
    with writing(path) as db:
        db.execute("PRAGMA cache_spill = 4096")  # pages
        yield db
        began_s = time.monotonic()
    time.sleep(min(time.monotonic() - began_s, _MAX_REST_S))
