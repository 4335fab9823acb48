"""The objects that a robot knows, with the evidence for each.

NumPy is imported only where vectors are handled, so that listing the memory starts quickly.
"""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import get_args

from ..errors import FirstsightError
from . import rows
from .clouds import clouds_of, local_owners
from .database import changing, counters, damaged, format_of, reading, rewrite
from .names import check_name
from .records import Addition, CloudView, Entry, Evidence, Origin, View

__all__ = [
    "Addition",
    "CloudView",
    "Entry",
    "Evidence",
    "Memory",
    "Origin",
    "View",
    "check_name",
]

_REWRITES = 3  # tries, since any other change spoils one
_RENAME = "UPDATE objects SET name = ?, is_provisional = 0 WHERE id = ?"


class Memory:
    """Every method is one transaction. Nothing is held between them, so threads may share it."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        format_of(self.path)  # refuses an unusable file before the caller starts any long work

    def add(
        self, name: str, views: Sequence[View], *, encoder_id: str, meshes: Sequence[bytes] = ()
    ) -> int:
        """Store whatever the object does not yet hold, and return its number of views."""
        return self.add_all([Addition(name, views, encoder_id, meshes)])[0]

    def add_all(self, additions: Sequence[Addition], receipt: str = "") -> list[int]:
        """Each object's number of views, or 0 for one that was skipped."""
        with changing(self.path, receipt) as db:
            return [rows.add_to_object(db, self.path, addition) for addition in additions]

    def has_receipt(self, receipt: str) -> bool:
        """Whether an `add_all` with it succeeded, whatever became of the objects since."""
        with reading(self.path) as db:
            found = db.execute("SELECT 1 FROM receipts WHERE receipt = ?", (receipt,))
            return found.fetchone() is not None

    def add_provisional(self, addition: Addition, limit: int) -> str | None:
        """Store a new object under a name that was never given out, in place of the addition's.

        None if there are `limit` provisional objects already.
        """
        with changing(self.path) as db:
            if db.execute("SELECT total(is_provisional) FROM objects").fetchone()[0] >= limit:
                return None
            number = counters(db, self.path)[1] + 1
            while rows.is_known(db, name := f"object-{number}"):
                number += 1
            db.execute("UPDATE counters SET provisional_names = ?", (number,))
            rows.add_to_object(
                db,
                self.path,
                replace(addition, name=name, is_provisional=True, only_if_present=False),
            )
            return name

    def add_to_owners(self, mesh: bytes, views: Sequence[View], *, encoder_id: str) -> list[str]:
        """Add views to whichever objects hold the mesh by now, and return their names."""
        with changing(self.path) as db:
            owners = db.execute(
                "SELECT name FROM meshes JOIN objects ON objects.id = object_id "
                "WHERE sha256 = ? AND origin = 'local' ORDER BY name",
                (sha256(mesh).digest(),),
            ).fetchall()
            for (name,) in owners:
                rows.add_to_object(db, self.path, Addition(name, views, encoder_id))
            return [name for (name,) in owners]

    def version(self) -> int:
        """It rises with every change, and is 0 before the first."""
        with reading(self.path) as db:
            return counters(db, self.path)[0]

    def encoder_id(self) -> str:
        """Empty while there are no views."""
        with reading(self.path) as db:
            return rows.encoder_of(db, self.path)[0]

    def require_encoder(self, encoder_id: str) -> None:
        with reading(self.path) as db:
            rows.feature_length(db, self.path, encoder_id)

    def stamp(self) -> tuple[int, int, int] | None:
        """A value that changes when the memory does, for the price of one system call."""
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size

    def entries(self) -> list[Entry]:
        with reading(self.path) as db:
            return rows.entries_of(rows.objects_of(db, self.path))

    def evidence(self, name: str) -> Evidence:
        """Of the local object, if an update holds the name too."""
        import numpy as np

        with reading(self.path) as db:
            if not (objects := rows.objects_of(db, self.path, check_name(name))):
                raise rows.no_object(check_name(name))
            object_id, (entry,) = objects[0][0], rows.entries_of(objects)
            encoder_id, length = rows.encoder_of(db, self.path)
            features = np.empty((entry.crops, length), np.float32)
            view_ids, widths_m = rows.load_vectors(db, self.path, object_id, features)
            patches = [rows.patches_of(db, self.path, view_id) for view_id in view_ids]
            crops = db.execute(
                "SELECT webp, crop_sha256, origin FROM views LEFT JOIN crops ON view_id = id "
                "WHERE object_id = ? ORDER BY id",
                (object_id,),
            ).fetchall()
            meshes = db.execute(
                "SELECT content, sha256 FROM meshes WHERE object_id = ? ORDER BY id", (object_id,)
            ).fetchall()
            clouds = [cloud for cloud in clouds_of(db, object_id) if cloud]
        pictures = [row for row in crops if not rows.is_withheld(row[0], row[2], entry.origin)]
        if (
            not all(rows.is_intact(row[0], row[1]) for row in pictures + meshes)
            or any(origin not in get_args(Origin) for *_, origin in crops)
            or len(clouds) != entry.clouds
        ):
            raise damaged(self.path, f"the evidence for {entry.name!r} has changed")
        views = [
            View(webp, origin, vector, width_m, own)
            for (webp, _, origin), vector, width_m, own in zip(
                crops, features, widths_m, patches, strict=True
            )
            if webp
        ]
        return Evidence(entry, encoder_id, views, [content for content, _ in meshes], clouds)

    def rename(self, name: str, new_name: str) -> None:
        new_name = check_name(new_name)
        with changing(self.path) as db:
            object_id = rows.id_of(db, name)
            if new_name != check_name(name) and rows.is_known(db, new_name):
                raise FirstsightError(
                    f"there is already an object {new_name!r}",
                    "choose another name, or join the two with: "
                    + shlex.join(["firstsight", "memory", "merge", name, new_name]),
                )
            db.execute(_RENAME, (new_name, object_id))

    def merge(self, name: str, into: str) -> int:
        """Give one object's evidence to another, and return that one's number of local views."""
        with changing(self.path) as db:
            source, into = rows.id_of(db, name), check_name(into)
            if rows.find_id(db, into) is None and rows.is_known(db, into):
                db.execute(_RENAME, (into, source))  # it stays local, beside the update's
                db.execute("UPDATE objects SET is_partial = 0 WHERE id = ?", (source,))
                return rows.count_in(db, self.path, source, 0, 0)
            target = rows.id_of(db, into)
            if source == target:
                raise FirstsightError(f"{name!r} cannot be merged into itself", "name two objects")
            move = "UPDATE OR IGNORE {} SET object_id = ? WHERE object_id = ?"
            moved = [
                db.execute(move.format(table), (target, source)).rowcount
                for table in ("views", "meshes", "clouds")
            ]
            follow = "UPDATE release_objects SET original_id = ? WHERE original_id = ?"
            db.execute(follow, (target, source))
            db.execute("DELETE FROM objects WHERE id = ?", (source,))  # with what both held
            return rows.count_in(db, self.path, target, *moved)

    def forget(self, name: str) -> bool:
        """False if the object is gone, but there was no room or no turn to wipe its last traces."""
        with changing(self.path) as db:
            rows.drop(db, rows.id_of(db, name))
        # secure_delete zeroes the rows, but not the copies that SQLite left when it moved them.
        try:
            return any(rewrite(self.path) for _ in range(_REWRITES))
        except FirstsightError:
            return False  # forgetting must work on a nearly full disk, where it makes room

    def forget_views(self, name: str, digests: Sequence[bytes]) -> int:
        """Take back the views that have these digests, and return how many are left.

        The object goes with its last view.
        """
        with changing(self.path) as db:
            return rows.take_back(db, self.path, rows.id_of(db, name), digests)

    def relabel(self, name: str, views: Sequence[CloudView]) -> int:
        """Give these clouds to one object, and take them from the robot's others.

        Returns how many that changes.
        """
        name, changed = check_name(name), 0
        with changing(self.path) as db:
            for view in views:
                owners = local_owners(db, view.digest)
                changed += [*owners.values()] != [name]
                rows.add_to_object(db, self.path, Addition(name, [view]))
                for object_id in (key for key, own in owners.items() if own != name):
                    rows.take_back(db, self.path, object_id, [view.digest])
            return changed
