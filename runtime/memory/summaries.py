"""One row that stands for all of an object's views, so that opening a memory reads no view."""

from dataclasses import dataclass
from hashlib import sha256
from typing import TYPE_CHECKING

import numpy as np

from ..frames import Array
from .vectors import STORED, from_sound_blobs, unit_mean

if TYPE_CHECKING:
    from .database import Connection

KEY_BYTES = 16
# An id alone is not enough: after a restore it can belong to another view.
_VIEW = np.dtype([("id", "<i8"), ("crc32", "<u4")])


@dataclass(frozen=True, slots=True)
class Summary:
    mean_blob: bytes
    views_blob: bytes

    @property
    def key(self) -> bytes:
        """Its checksum, which so changes exactly when the object's views do."""
        return sha256(self.mean_blob + self.views_blob).digest()[:KEY_BYTES]

    @property
    def count(self) -> int:
        return len(self.views_blob) // _VIEW.itemsize

    @property
    def mean(self) -> Array:
        return np.frombuffer(self.mean_blob, STORED)

    @property
    def views(self) -> Array:
        """Each one's `id` and its features' `crc32`, in the order of their storing."""
        return np.frombuffer(self.views_blob, _VIEW)


def joined(local: Summary, update: Summary) -> Summary:
    """Two objects of one name as one. Views that both hold count once."""
    more = update.views[~np.isin(update.views["crc32"], local.views["crc32"])]
    means = np.array([local.mean, update.mean], np.float32)
    total = np.array([local.count, len(more)], np.float32) @ means
    length = np.linalg.norm(total)
    mean = total / length if length else means[0]
    return Summary(mean.astype(STORED).tobytes(), local.views_blob + more.tobytes())


def stored_summary(db: "Connection", object_id: int, key: object) -> Summary | None:
    """None if it is damaged."""
    find = "SELECT mean, views FROM summaries WHERE object_id = ?"
    match db.execute(find, (object_id,)).fetchone():
        case (bytes(mean), bytes(views)) if (summary := Summary(mean, views)).key == key:
            return summary
    return None


def summary_of_views(db: "Connection", object_id: int) -> Summary | None:
    """None if they are damaged."""
    rows = db.execute(
        "SELECT id, features_crc32, features FROM views WHERE object_id = ? ORDER BY id",
        (object_id,),
    ).fetchall()
    sizes = (
        "SELECT view_count, coalesce(own_feature_length, (SELECT feature_length FROM encoder)) "
        "FROM objects WHERE id = ?"
    )
    match db.execute(sizes, (object_id,)).fetchone():
        case (count, int(length)) if rows and count == len(rows):
            vectors = from_sound_blobs([row[1:] for row in rows], length)
            if vectors is not None:
                views = np.array([row[:2] for row in rows], _VIEW)
                return Summary(unit_mean(vectors).astype(STORED).tobytes(), views.tobytes())
    return None


def summarize(db: "Connection", object_id: int) -> bool:
    """Call it after any change to the object's views. False if they are damaged."""
    if (summary := summary_of_views(db, object_id)) is None:
        return False
    row = object_id, summary.mean_blob, summary.views_blob
    db.execute("REPLACE INTO summaries VALUES (?, ?, ?)", row)
    db.execute("UPDATE objects SET summary_key = ? WHERE id = ?", (summary.key, object_id))
    return True
