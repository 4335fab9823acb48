"""Reading a whole memory, to find what has been damaged."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .clouds import clouds_of
from .database import Connection, counters, damaged, reading
from .rows import is_intact, is_withheld
from .summaries import stored_summary, summary_of_views
from .vectors import from_blobs

_MAX_LISTED = 5


@dataclass(frozen=True)
class Totals:
    objects: int
    views: int
    meshes: int


def check(path: Path) -> Totals:
    """What a sound memory holds. A damaged one is an error that names the damage."""
    with reading(path) as db:
        problems = list(_structure_problems(db)) or list(_content_problems(db))
        if problems:
            more = len(problems) - _MAX_LISTED
            listed = ", ".join(problems[:_MAX_LISTED])
            raise damaged(path, f"{listed}, and {more} more" if more > 0 else listed)
        counters(db, path)
        counts = (
            "SELECT count(DISTINCT name), total(view_count + cloud_count), total(mesh_count) "
            "FROM known"
        )
        return Totals(*map(int, db.execute(counts).fetchone()))


def is_sound(path: Path, object_id: int) -> bool:
    """Whether one of an update's objects is."""
    with reading(path) as db:
        return not _object_faults(db, object_id, 0)


def _structure_problems(db: Connection) -> Iterator[str]:
    (verdict,) = db.execute("PRAGMA integrity_check(1)").fetchone()
    if verdict != "ok":
        yield f"SQLite reports: {verdict.splitlines()[-1]}"
        return
    for table in sorted({row[0] for row in db.execute("PRAGMA foreign_key_check")}):
        yield f"some {table} belong to nothing"


def _content_problems(db: Connection) -> Iterator[str]:
    match db.execute("SELECT encoder_id, feature_length FROM encoder").fetchone():
        case (str(), int(length)) if length > 0:
            pass
        case _ if db.execute("SELECT 1 FROM known WHERE view_count").fetchone():
            yield "it does not say which encoder made its vectors"
            return
        case _:
            length = 0
    for object_id, name in db.execute(
        "SELECT id, name FROM objects WHERE origin != 'update' UNION ALL "
        "SELECT object_id, min(name) FROM release_objects GROUP BY object_id"
    ).fetchall():
        faults = _object_faults(db, object_id, length)
        yield from (f"{name!r} has {fault}" for fault in sorted(faults))


def _object_faults(db: Connection, object_id: int, length: int) -> set[str]:
    """`length` is that of the local objects' vectors."""
    view_count, mesh_count, cloud_count, key, origin, length = db.execute(
        "SELECT view_count, mesh_count, cloud_count, summary_key, origin, "
        "CAST(coalesce(own_feature_length, ?) AS INTEGER) FROM objects WHERE id = ?",
        (length, object_id),
    ).fetchone()
    clouds = [cloud is not None for cloud in clouds_of(db, object_id)]
    meshes = db.execute("SELECT content, sha256 FROM meshes WHERE object_id = ?", (object_id,))
    faults = {
        *_faults("mesh", "meshes", [is_intact(*row) for row in meshes], mesh_count),
        *_faults("cloud", "clouds", clouds, cloud_count),
    }
    has_crops = db.execute("SELECT 1 FROM views WHERE object_id = ?", (object_id,)).fetchone()
    if view_count or has_crops or not clouds:
        faults |= {*_view_faults(db, object_id, origin, view_count, length)}
        faults = faults or {*_summary_faults(db, object_id, key)}
    return faults


def _view_faults(
    db: Connection, object_id: int, origin: str, count: int, length: int
) -> Iterator[str]:
    blobs = []
    for blob, crc32, webp, digest, patches, patches_crc32, own_origin in db.execute(
        "SELECT CAST(features AS BLOB), features_crc32, webp, crop_sha256, CAST(content AS BLOB), "
        "crc32, origin FROM views LEFT JOIN crops ON crops.view_id = id "
        "LEFT JOIN patches ON patches.view_id = id WHERE object_id = ? ORDER BY id",
        (object_id,),
    ):
        blobs.append(blob)
        if not (is_intact(webp, digest) or is_withheld(webp, own_origin, origin)):
            yield "a missing or changed crop"
        if zlib.crc32(blob) != crc32:
            yield "a changed vector"
        if patches is None or zlib.crc32(patches) != patches_crc32:
            yield "missing or changed patches"
    if not blobs or len(blobs) != count:
        yield f"{len(blobs)} of its {count} views"
    elif length > len(blobs[0]) or not from_blobs(blobs, np.empty((count, length), np.float32)):
        yield f"features that are not unit vectors of length {length}"


def _summary_faults(db: Connection, object_id: int, key: object) -> Iterator[str]:
    stored, due = stored_summary(db, object_id, key), summary_of_views(db, object_id)
    if not (stored and due and stored.views_blob == due.views_blob):
        yield "a missing or changed summary"


def _faults(one: str, many: str, intact: list[bool], count: int) -> Iterator[str]:
    if not all(intact):
        yield f"a changed {one}"
    if len(intact) != count:
        yield f"{len(intact)} of its {count} {many}"
