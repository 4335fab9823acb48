"""The objects of one moment. Their views are read when they are wanted."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np

from ..frames import Array
from .database import Connection, damaged, reading
from .rows import feature_length, patches_of
from .summaries import KEY_BYTES, Summary, joined, stored_summary
from .vectors import from_blobs


@dataclass(frozen=True)
class Details:
    features: Array
    width_m: float | None
    patches: bytes


class Snapshot:
    """Objects that have crops, in the order of their names; views in the order of storing.

    A local object and an update's of the same name are one.
    A view that has been forgotten since is left out. One that is damaged is an error.
    """

    def __init__(self, path: Path, encoder_id: str, previous: "Snapshot | None" = None) -> None:
        """What `previous` holds is not read again."""
        self.path, self.encoder_id = path, encoder_id
        self.names: list[str] = []
        self.keys: list[bytes] = []
        self.summaries: list[Summary] = []
        held = dict(zip(previous.keys, previous.summaries, strict=True)) if previous else {}
        with reading(path) as db:
            self.length = feature_length(db, path, encoder_id)
            rows = db.execute(
                "SELECT name, id, CAST(summary_key AS BLOB) FROM answering "
                "WHERE view_count OR NOT cloud_count ORDER BY name, origin"
            )
            for name, group in groupby(rows, itemgetter(0)):
                own = list(group)
                key = b"".join(row[2] or b"" for row in own)
                self.names.append(name)
                self.keys.append(key)
                self.summaries.append(
                    held.get(key) or reduce(joined, (self._summary(db, *row) for row in own))
                )

    def vectors(self, index: int) -> Array:
        """One object's, as float32. A forgotten view's row is all zeros."""
        with reading(self.path) as db:
            return self._vectors(db, [(index, *view) for view in self._views(index).tolist()])

    def details(self, wanted: Sequence[tuple[int, int]]) -> list[Details | None]:
        """For each object's index and the number of one of its views."""
        views = [(index, *self._views(index)[number].item()) for index, number in wanted]
        with reading(self.path) as db:
            return [
                self._details(db, view[1], vector) if vector.any() else None
                for view, vector in zip(views, self._vectors(db, views), strict=True)
            ]

    def _summary(self, db: Connection, name: object, object_id: int, key: object) -> Summary:
        summary = stored_summary(db, object_id, key)
        if not (summary and isinstance(name, str)):
            raise damaged(self.path, f"the summary of {name!r} is missing or has changed")
        if len(summary.mean_blob) != 2 * self.length:
            raise damaged(self.path, f"{name!r} has no vectors of length {self.length}")
        return summary

    def _views(self, index: int) -> Array:
        return self.summaries[index].views

    def _details(self, db: Connection, view_id: int, vector: Array) -> Details:
        find = "SELECT CAST(width_m AS REAL) FROM views WHERE id = ?"
        (width_m,) = db.execute(find, (view_id,)).fetchone()
        return Details(vector.copy(), width_m, patches_of(db, self.path, view_id))

    def _vectors(self, db: Connection, views: Sequence[tuple[int, ...]]) -> Array:
        """For each object's index, view's id and checksum."""
        feature_length(db, self.path, self.encoder_id)  # it may have been re-encoded since
        find = "SELECT id, features FROM views WHERE id IN (SELECT value FROM json_each(?))"
        blobs = dict(db.execute(find, (json.dumps([view[1] for view in views]),)))
        found = {}
        for row, (index, view_id, crc32) in enumerate(views):
            blob = blobs.get(view_id)
            if isinstance(blob, bytes) and zlib.crc32(blob) == crc32:
                found[row] = blob
            elif self._is_current(db, index):
                raise damaged(self.path, f"vectors of {self.names[index]!r} are missing or changed")
        vectors = np.empty((len(found), self.length), np.float32)
        if not from_blobs(list(found.values()), vectors):
            raise damaged(self.path, "some features are not unit vectors")
        if len(found) == len(views):
            return vectors
        with_gaps = np.zeros((len(views), self.length), np.float32)
        with_gaps[list(found)] = vectors
        return with_gaps

    def _is_current(self, db: Connection, index: int) -> bool:
        find, key = "SELECT 1 FROM objects WHERE summary_key = ?", self.keys[index]
        parts = (key[at : at + KEY_BYTES] for at in range(0, len(key), KEY_BYTES))
        return all(db.execute(find, (part,)).fetchone() for part in parts)
