"""Point clouds: the memory's second feature space.

Each cloud names the describer of its features, and whoever uses another describes it anew from its
points. So a change of describer needs no migration, and features of two never meet.
"""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from pathlib import Path

from ..errors import FirstsightError
from .database import Connection, changing, damaged, reading
from .records import CloudView

_COLUMNS = "content, describer_id, features, sha256, features_crc32"
_IS_KNOWN = "EXISTS (SELECT 1 FROM known WHERE known.id = clouds.object_id)"
_LOCAL_OWNERS = (
    "SELECT objects.id, objects.name FROM clouds AS own JOIN objects ON objects.id = own.object_id "
    "WHERE objects.origin = 'local'"
)


def add_cloud(db: Connection, object_id: int, view: CloudView) -> bool:
    """False if the object already holds it."""
    if not (view.content and view.describer_id and view.features):
        raise FirstsightError("a cloud lacks its points or its features", "describe it first")
    row = view.content, view.describer_id, view.features, view.digest, zlib.crc32(view.features)
    insert = f"INSERT OR IGNORE INTO clouds (object_id, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?)"
    return bool(db.execute(insert, (object_id, *row)).rowcount)


def clouds_of(db: Connection, object_id: int) -> Iterator[CloudView | None]:
    """None for a damaged one."""
    find = f"SELECT {_COLUMNS} FROM clouds WHERE object_id = ? ORDER BY id"
    return map(_checked, db.execute(find, (object_id,)))


def local_owners(db: Connection, digest: bytes) -> dict[int, str]:
    return dict(db.execute(f"{_LOCAL_OWNERS} AND own.sha256 = ?", (digest,)))


def cloud_index(path: Path) -> dict[str, list[bytes]]:
    """Each name's digests, in the order of storing.

    A cloud that the robot holds itself counts only under the robot's name for it.
    """
    index: dict[str, list[bytes]] = {}
    with reading(path) as db:
        for name, digest in db.execute(
            "SELECT name, sha256 FROM answering JOIN clouds ON answering.id = object_id "
            "WHERE origin = 'local' "
            f"OR NOT EXISTS ({_LOCAL_OWNERS} AND own.sha256 = clouds.sha256) "
            "GROUP BY name, sha256 ORDER BY name, min(clouds.id)"
        ):
            if not (isinstance(name, str) and isinstance(digest, bytes)):
                raise damaged(path, "a cloud's record is unreadable")
            index.setdefault(name, []).append(digest)
    return index


def read_clouds(path: Path, digests: Sequence[bytes]) -> dict[bytes, CloudView]:
    """Less any that were forgotten a moment ago."""
    found = {}
    find = f"SELECT {_COLUMNS} FROM clouds WHERE sha256 = ? AND {_IS_KNOWN}"
    with reading(path) as db:
        for digest in digests:
            for row in db.execute(find, (digest,)):
                if (view := _checked(row)) is None:
                    raise damaged(path, "a cloud has changed")
                found[digest] = view
    return found


def outdated_clouds(path: Path, describer_id: str) -> list[bytes]:
    with reading(path) as db:
        find = f"SELECT DISTINCT sha256 FROM clouds WHERE describer_id != ? AND {_IS_KNOWN}"
        return [digest for (digest,) in db.execute(find, (describer_id,))]


def replace_features(path: Path, views: Mapping[bytes, CloudView]) -> None:
    with changing(path) as db:
        db.executemany(
            "UPDATE clouds SET describer_id = ?, features = ?, features_crc32 = ? WHERE sha256 = ?",
            [(v.describer_id, v.features, zlib.crc32(v.features), d) for d, v in views.items()],
        )


def _checked(row: tuple[object, ...]) -> CloudView | None:
    match row:
        case (bytes(content), str(describer_id), bytes(features), digest, crc32):
            if sha256(content).digest() == digest and zlib.crc32(features) == crc32:
                return CloudView(content, describer_id, features)
    return None
