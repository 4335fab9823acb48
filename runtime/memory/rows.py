"""The steps that the memory's transactions are made of. `path` is only for their errors."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from ..errors import FirstsightError
from .clouds import add_cloud
from .database import Connection, damaged
from .names import check_name
from .records import Addition, CloudView, Entry, Origin, View

if TYPE_CHECKING:
    from ..frames import Array


def add_to_object(db: Connection, path: Path, addition: Addition) -> int:
    from .vectors import to_blob

    name, encoder_id = check_name(addition.name), addition.encoder_id
    if addition.only_if_present and find_id(db, name) is None:
        if not (addition.views and is_known(db, name)):
            return 0
        addition = replace(addition, is_partial=None)  # it adds to an update's object
    if not (addition.views or addition.only_if_present):
        raise FirstsightError(f"there are no views of {name!r}", "give a source that shows it")
    views = [view for view in addition.views if isinstance(view, View)]
    clouds = [view for view in addition.views if isinstance(view, CloudView)]
    if views:
        _check_views(views)
        length = feature_length(db, path, encoder_id) or views[0].features.size
        db.execute("INSERT OR IGNORE INTO encoder VALUES (1, ?, ?)", (encoder_id, length))
    db.execute(
        "INSERT OR IGNORE INTO objects (name, origin, is_provisional) VALUES (?, 'local', ?)",
        (name, bool(addition.is_provisional)),
    )
    object_id = id_of(db, name)
    if addition.is_partial is not None:
        db.execute(
            "UPDATE objects SET is_partial = :to WHERE id = :id AND is_partial != :to",
            {"to": bool(addition.is_partial), "id": object_id},
        )
    new_views = sum(add_view(db, object_id, v, to_blob(v.features, length)) for v in views)
    new_meshes = add_meshes(db, object_id, addition.meshes, addition.replaces_meshes)
    new_clouds = sum(add_cloud(db, object_id, cloud) for cloud in clouds)
    return count_in(db, path, object_id, new_views, new_meshes, new_clouds)


def objects_of(db: Connection, path: Path, name: str | None = None) -> list[tuple[int, Entry]]:
    """All, or those of one name. Of two with the same name, the local one is first."""
    rows = db.execute(
        "SELECT id, name, view_count + cloud_count, origin, is_provisional, is_partial, "
        f"cloud_count FROM known {'WHERE name = :name' if name else ''} ORDER BY name, origin",
        {"name": name},
    )
    objects = [
        (object_id, Entry(name, views, origin, bool(is_provisional), bool(is_partial), clouds))
        for object_id, name, views, origin, is_provisional, is_partial, clouds in rows
    ]
    for _, entry in objects:
        kinds = type(entry.name), type(entry.views), type(entry.origin), type(entry.clouds)
        if kinds != (str, int, str, int) or entry.views < 1 or min(entry.crops, entry.clouds) < 0:
            raise damaged(path, "an object's record is unreadable")
    return objects


def entries_of(objects: Sequence[tuple[int, Entry]]) -> list[Entry]:
    """One for each name."""
    entries: dict[str, Entry] = {}
    for _, entry in objects:
        local = entries.get(entry.name)
        entries[entry.name] = replace(local, update_views=entry.views) if local else entry
    return list(entries.values())


def encoder_of(db: Connection, path: Path) -> tuple[str, int]:
    """Its identity and feature length, which is 0 in an empty memory."""
    match db.execute("SELECT encoder_id, feature_length FROM encoder").fetchone():
        case (str(encoder_id), int(length)) if length > 0:
            return encoder_id, length
        case None if not db.execute("SELECT 1 FROM known WHERE view_count").fetchone():
            return "", 0
    raise damaged(path, "it does not say which encoder made its vectors")


def feature_length(db: Connection, path: Path, encoder_id: str) -> int:
    held, length = encoder_of(db, path)
    if length and held != encoder_id:
        raise FirstsightError(
            f"the memory was made with the encoder {held}, but the model pack is {encoder_id}",
            "pick the memory's pack with --model (see: firstsight models list), "
            "or move the memory to this one with: firstsight memory reencode [--model PACK]",
        )
    return length


def load_vectors(
    db: Connection, path: Path, object_id: int, out: Array
) -> tuple[list[int], list[float | None]]:
    """Fill `out` with an object's vectors, and return its views' ids and widths."""
    from .vectors import from_blobs

    rows = db.execute(
        "SELECT features, id, CAST(width_m AS REAL) FROM views WHERE object_id = ? ORDER BY id",
        (object_id,),
    ).fetchall()
    if not from_blobs([row[0] for row in rows], out):
        raise damaged(path, "vectors are missing or have changed")
    return [row[1] for row in rows], [row[2] for row in rows]


def patches_of(db: Connection, path: Path, view_id: int) -> bytes:
    find = "SELECT content, crc32 FROM views LEFT JOIN patches ON view_id = id WHERE id = ?"
    match db.execute(find, (view_id,)).fetchone():
        case (bytes(content), crc32) if zlib.crc32(content) == crc32:
            return content
    raise damaged(path, "a view's patches are missing or have changed")


def is_intact(content: object, digest: object) -> bool:
    return isinstance(content, bytes) and sha256(content).digest() == digest


def is_withheld(webp: object, view_origin: object, object_origin: object) -> bool:
    """An update can bring a camera view without its picture."""
    return (webp, view_origin, object_origin) == (b"", "camera", "update")


def _check_views(views: Sequence[View]) -> None:
    for view in views:
        if view.origin not in get_args(Origin):
            raise FirstsightError(
                f"{view.origin!r} is no origin of a view", f"use {', '.join(get_args(Origin))}"
            )
        if not view.crop_webp:
            raise FirstsightError("a view has no picture", "store its crop with its features")
        if view.width_m is not None and not 0 < view.width_m < math.inf:
            raise FirstsightError(f"a view is {view.width_m} m wide", "give a real width, or none")


def find_id(db: Connection, name: str) -> int | None:
    find = "SELECT id FROM objects WHERE name = ? AND origin = 'local'"
    match db.execute(find, (name,)).fetchone():
        case (int(object_id),):
            return object_id
    return None


def is_known(db: Connection, name: str) -> bool:
    """Locally, or by an update."""
    return bool(db.execute("SELECT 1 FROM known WHERE name = ?", (name,)).fetchone())


def id_of(db: Connection, name: str) -> int:
    """Of a local object, as no other may be changed."""
    name = check_name(name)
    if (object_id := find_id(db, name)) is not None:
        return object_id
    if is_known(db, name):
        raise FirstsightError(
            f"{name!r} came with an update, and only an update changes it",
            "change it where updates are published, or run: firstsight ota rollback",
        )
    raise no_object(name)


def no_object(name: str) -> FirstsightError:
    return FirstsightError(f"there is no object {name!r}", "see: firstsight memory list")


def drop(db: Connection, object_id: int) -> None:
    db.execute("DELETE FROM objects WHERE id = ?", (object_id,))
    drop_unused_encoder(db)


def take_back(db: Connection, path: Path, object_id: int, digests: Sequence[bytes]) -> int:
    """Returns how many views are left. The object goes with its last one."""
    keys = [(object_id, digest) for digest in digests]
    crops = db.executemany("DELETE FROM views WHERE object_id = ? AND crop_sha256 = ?", keys)
    clouds = db.executemany("DELETE FROM clouds WHERE object_id = ? AND sha256 = ?", keys)
    left = count_in(db, path, object_id, -crops.rowcount, 0, -clouds.rowcount)
    if not left:
        drop(db, object_id)
    return left


def drop_unused_encoder(db: Connection) -> None:
    db.execute("DELETE FROM encoder WHERE NOT EXISTS (SELECT 1 FROM known WHERE view_count)")


def add_meshes(db: Connection, object_id: int, new: Sequence[bytes], replaces: bool = False) -> int:
    """By how many the object's meshes have grown."""
    meshes = {sha256(mesh).digest(): mesh for mesh in new}
    held = db.execute("SELECT sha256 FROM meshes WHERE object_id = ?", (object_id,)).fetchall()
    replaced = {row[0] for row in held} - set(meshes) if meshes and replaces else ()
    for digest in replaced:
        db.execute("DELETE FROM meshes WHERE object_id = ? AND sha256 = ?", (object_id, digest))
    added = db.executemany(
        "INSERT OR IGNORE INTO meshes (object_id, sha256, content) VALUES (?, ?, ?)",
        [(object_id, digest, mesh) for digest, mesh in meshes.items()],
    )
    return added.rowcount - len(replaced)


def add_view(db: Connection, object_id: int, view: View, blob: bytes) -> bool:
    """False if the object already holds this crop."""
    width_m = None if view.width_m is None else float(view.width_m)
    added = db.execute(
        "INSERT OR IGNORE INTO views "
        "(object_id, origin, width_m, crop_sha256, features_crc32, features) "
        "VALUES (?, ?, ?, ?, ?, ?)",
        (object_id, view.origin, width_m, view.digest, zlib.crc32(blob), blob),
    )
    if added.rowcount:
        db.execute("INSERT INTO crops VALUES (?, ?)", (added.lastrowid, view.crop_webp))
        patches = added.lastrowid, zlib.crc32(view.patches), view.patches
        db.execute("INSERT INTO patches VALUES (?, ?, ?)", patches)
    return bool(added.rowcount)


def count_in(
    db: Connection, path: Path, object_id: int, views: int, meshes: int, clouds: int = 0
) -> int:
    """Counts are added to, never recounted, so that a check can tell when rows were lost.

    Returns the object's crops and clouds together.
    """
    if views or meshes or clouds:
        db.execute(
            "UPDATE objects SET view_count = view_count + ?, mesh_count = mesh_count + ?, "
            "cloud_count = cloud_count + ? WHERE id = ?",
            (views, meshes, clouds, object_id),
        )
    count = "SELECT view_count, cloud_count FROM objects WHERE id = ?"
    held_views, held_clouds = db.execute(count, (object_id,)).fetchone()
    if views and held_views:
        resummarize(db, path, object_id)
    elif views:
        db.execute("DELETE FROM summaries WHERE object_id = ?", (object_id,))
        db.execute("UPDATE objects SET summary_key = NULL WHERE id = ?", (object_id,))
        drop_unused_encoder(db)
    return int(held_views + held_clouds)


def resummarize(db: Connection, path: Path, object_id: int) -> None:
    from .summaries import summarize

    if not summarize(db, object_id):
        raise damaged(path, "vectors are missing or have changed")
