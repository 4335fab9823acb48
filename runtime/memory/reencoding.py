"""Moving a memory to another encoder, from the crops that it keeps.

New vectors wait in a table of their own, where they follow their views through any rename, merge
or forget. They are written a few at a time, and one last transaction puts them all in place.
Only local objects are encoded again: an update brings its own vectors.
"""

import shutil
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import get_args

from ..errors import FirstsightError
from .database import Connection, changing, damaged, reading, writing
from .records import Origin, View
from .rows import encoder_of, is_intact, resummarize
from .vectors import to_blob

Encode = Callable[[bytes, Origin, float | None], View]  # from a view's WebP, origin and width

_BATCH_VIEWS = 64
_UNSPILLED_PAGES = 8192  # 128 MiB. Readers go on until SQLite first writes to the file
_NOT_DONE = (
    "views.object_id IN (SELECT id FROM objects WHERE origin = 'local') "
    "AND NOT EXISTS (SELECT 1 FROM reencoded WHERE view_id = views.id AND encoder_id = :to)"
)


def views_to_reencode(path: Path, encoder_id: str) -> int:
    with reading(path) as db:
        _require_free_choice(db, path, encoder_id)
        return _count_left(db, path, encoder_id)


def reencode(path: Path, encoder_id: str, encode: Encode) -> Iterator[None]:
    """Yields once a view, holding no lock. An interrupted run is taken up where it stopped."""
    while not _finish(path, encoder_id):
        yield from prepare(path, encoder_id, encode)


def prepare(path: Path, encoder_id: str, encode: Encode) -> Iterator[None]:
    """Make the new vectors, and leave them waiting. Yields once a view."""
    _require_room(path, encoder_id)
    last_id = 0
    while batch := _next_batch(path, encoder_id, last_id):
        rows = []
        for last_id, digest, webp, origin, width_m in batch:
            view = encode(webp, origin, width_m)
            blob = to_blob(view.features, view.features.size)
            checked = zlib.crc32(blob), blob, zlib.crc32(view.patches), view.patches
            rows.append((encoder_id, *checked, last_id, digest))
            yield
        with writing(path) as db:
            # The view may have been forgotten meanwhile, or its id restored to another.
            db.executemany(
                "INSERT OR IGNORE INTO reencoded SELECT id, ?, ?, ?, ?, ? FROM views "
                "WHERE id = ? AND crop_sha256 = ?",
                rows,
            )


def put_in_place(db: Connection, path: Path, encoder_id: str) -> bool:
    """False, with nothing changed, while any view has no new vector."""
    if _count_left(db, path, encoder_id):
        return False
    if encoder_of(db, path)[0] != encoder_id:
        _replace_vectors(db, path, encoder_id)
    db.execute("DELETE FROM reencoded")  # what runs for other encoders left
    return True


def _require_free_choice(db: Connection, path: Path, encoder_id: str) -> None:
    last = db.execute("SELECT version, encoder_id FROM releases ORDER BY id DESC").fetchone()
    if last and last[0] and last[1] != encoder_id != encoder_of(db, path)[0]:
        raise FirstsightError(
            f"the memory holds version {last[0]} of an update, whose encoder is {last[1]}",
            "publish an update with the new pack, or first run: firstsight ota leave",
        )


def _require_room(path: Path, encoder_id: str) -> None:
    """For the new vectors, and then for a journal of both the old and the new."""
    with reading(path) as db:
        has_begun = db.execute("SELECT 1 FROM reencoded WHERE encoder_id = ?", (encoder_id,))
        if has_begun.fetchone() or not _count_left(db, path, encoder_id):
            return
        (local_share,) = db.execute(
            "SELECT total(view_count * (origin = 'local')) / max(total(view_count), 1) FROM objects"
        ).fetchone()
        needed_bytes = 3 * path.stat().st_size * local_share
        if shutil.disk_usage(path).free < needed_bytes:
            raise FirstsightError(
                f"re-encoding needs {needed_bytes / 1e6:.0f} MB free beside {path}",
                "free some disk space and try again",
            )


def _count_left(db: Connection, path: Path, encoder_id: str) -> int:
    if encoder_of(db, path)[0] == encoder_id:
        return 0
    count = f"SELECT count(*) FROM views WHERE {_NOT_DONE}"
    return int(db.execute(count, {"to": encoder_id}).fetchone()[0])


def _next_batch(
    path: Path, encoder_id: str, last_id: int
) -> list[tuple[int, bytes, bytes, Origin, float | None]]:
    with reading(path) as db:
        if encoder_of(db, path)[0] == encoder_id:  # another run was quicker
            return []
        rows = db.execute(
            "SELECT name, views.id, crop_sha256, webp, views.origin, CAST(width_m AS REAL) "
            "FROM views LEFT JOIN crops ON view_id = views.id "
            "LEFT JOIN objects ON objects.id = object_id "
            f"WHERE views.id > :last AND {_NOT_DONE} ORDER BY views.id LIMIT {_BATCH_VIEWS}",
            {"to": encoder_id, "last": last_id},
        ).fetchall()
    for name, _, digest, webp, origin, _ in rows:
        if not is_intact(webp, digest) or origin not in get_args(Origin):
            raise damaged(path, f"{name!r} has a missing or changed crop")
    return [row[1:] for row in rows]


def _finish(path: Path, encoder_id: str) -> bool:
    """False, with nothing changed, while any view has no new vector."""
    with reading(path) as db:
        _require_free_choice(db, path, encoder_id)
        held, length = encoder_of(db, path)
        if _count_left(db, path, encoder_id):
            return False
        if not length:
            return True
    with (writing if held == encoder_id else changing)(path) as db:
        _require_free_choice(db, path, encoder_id)
        if not put_in_place(db, path, encoder_id):
            return False
        if held != encoder_id:  # a pack that an undone update left behind is no longer wanted
            db.execute("UPDATE releases SET pack_id = NULL WHERE version = 0")
    return True


def _replace_vectors(db: Connection, path: Path, encoder_id: str) -> None:
    db.execute(f"PRAGMA cache_spill = {_UNSPILLED_PAGES}")
    db.execute("DELETE FROM encoder")
    db.execute(
        "INSERT INTO encoder SELECT 1, encoder_id, length(features) / 2 FROM reencoded "
        "WHERE encoder_id = ? LIMIT 1",
        (encoder_id,),
    )
    local = "SELECT id FROM objects WHERE view_count AND origin = 'local'"
    for (object_id,) in db.execute(local).fetchall():
        # A statement for each view, since SQLite keeps a statement's undo log in memory.
        own = db.execute("SELECT id FROM views WHERE object_id = ?", (object_id,)).fetchall()
        for (view_id,) in own:
            new = "FROM reencoded WHERE view_id = :id AND encoder_id = :to"
            for statement in (
                "UPDATE views SET (features_crc32, features) = "
                f"(SELECT features_crc32, features {new}) WHERE id = :id",
                f"REPLACE INTO patches SELECT view_id, patches_crc32, patches {new}",
                f"DELETE {new}",
            ):
                db.execute(statement, {"id": view_id, "to": encoder_id})
        resummarize(db, path, object_id)
