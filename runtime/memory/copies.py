"""An update's objects that are the robot's own under another name, as after a renamed offer.

Two names for one object would compete, so the copy is silent until the names agree.
"""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from .database import reading

_SAMPLE = 16  # in the order of their hashes, which is as good as at random
_DIGESTS = {"views": "crop_sha256", "clouds": "sha256"}


def find_originals(path: Path, object_ids: Iterable[int]) -> dict[int, int]:
    """For each object of which a local one holds most crops and most clouds, that one's id."""
    owners: dict[bytes, int] = {}
    originals = {}
    with reading(path) as db:
        for table, digest in _DIGESTS.items():
            local = "SELECT id FROM objects WHERE origin = 'local'"
            owners.update(
                db.execute(f"SELECT {digest}, object_id FROM {table} WHERE object_id IN ({local})")
            )
        for object_id in object_ids if owners else ():
            find = "SELECT {1} FROM {0} WHERE object_id = ? ORDER BY 1 LIMIT ?"
            samples = (
                [owners.get(row[0]) for row in db.execute(find.format(*kind), (object_id, _SAMPLE))]
                for kind in _DIGESTS.items()
            )
            match [*{_majority(sample) for sample in samples if sample}]:
                case [int(owner)]:
                    originals[object_id] = owner
    return originals


def silent_copies(path: Path) -> dict[str, str]:
    """The robot's own name, by the update's."""
    with reading(path) as db:
        return dict(db.execute("SELECT name, own_name FROM copies ORDER BY name"))


def _majority(owners: list[int | None]) -> int | None:
    ((owner, count),) = Counter(owners).most_common(1)
    return owner if 2 * count > len(owners) else None
