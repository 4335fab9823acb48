"""Small reads for whoever looks through the memory. A name stands for its rows of every origin."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .database import Connection, damaged, reading
from .rows import is_intact

_OWN = "object_id IN (SELECT id FROM known WHERE name = ?)"
# An update's camera views may come without pictures.
_SHOWN = "(origin != 'camera' OR (SELECT length(webp) FROM crops WHERE view_id = id) IS NOT 0)"


@dataclass(frozen=True)
class Picture:
    origin: str
    crop_webp: bytes | None  # None if withheld, or damaged: its object must be there to forget


@dataclass(frozen=True)
class Holdings:
    origins: dict[str, int]  # of its pictures
    meshes: int
    clouds: int


def holdings(path: Path, name: str) -> Holdings:
    with reading(path) as db:
        count = f"SELECT origin, count(*) FROM views WHERE {_OWN} AND {_SHOWN} GROUP BY 1"
        origins = db.execute(count, (name,))
        return Holdings(dict(origins), _count(db, "meshes", name), _count(db, "clouds", name))


def pictures_of(path: Path, names: Sequence[str], offset: int, limit: int) -> list[list[Picture]]:
    """A page for each name: real pictures before renders, and in the order of storing."""
    find = (
        f"SELECT id FROM views WHERE {_OWN} AND {_SHOWN} "
        "ORDER BY origin = 'render', id LIMIT ? OFFSET ?"
    )
    with reading(path) as db:
        pages = ([row[0] for row in db.execute(find, (name, limit, offset))] for name in names)
        return [list(_pictures(db, view_ids).values()) for view_ids in pages]


def pictures_by_id(path: Path, view_ids: Sequence[int]) -> dict[int, Picture]:
    """Less any that were forgotten a moment ago."""
    with reading(path) as db:
        return _pictures(db, view_ids)


def mesh_of(path: Path, name: str, index: int) -> bytes | None:
    """The newest is the first."""
    return _content(path, "meshes", name, index)


def cloud_of(path: Path, name: str, index: int) -> bytes | None:
    return _content(path, "clouds", name, index)


def _count(db: Connection, table: str, name: str) -> int:
    return int(db.execute(f"SELECT count(*) FROM {table} WHERE {_OWN}", (name,)).fetchone()[0])


def _pictures(db: Connection, view_ids: Sequence[int]) -> dict[int, Picture]:
    find = (
        "SELECT origin, webp, crop_sha256 FROM views LEFT JOIN crops ON view_id = id WHERE id = ?"
    )
    return {
        view_id: Picture(str(origin), webp if is_intact(webp, digest) else None)
        for view_id in view_ids
        for origin, webp, digest in db.execute(find, (view_id,))
    }


def _content(path: Path, table: str, name: str, index: int) -> bytes | None:
    chosen = f"SELECT id FROM {table} WHERE {_OWN} ORDER BY id DESC LIMIT 1 OFFSET ?"
    with reading(path) as db:
        find = f"SELECT content, sha256 FROM {table} WHERE id = ({chosen})"
        if (row := db.execute(find, (name, index)).fetchone()) is None:
            return None
    if not is_intact(*row):
        raise damaged(path, f"the {table} of {name!r} have changed")
    return bytes(row[0])
