"""What a memory holds, ready to be ranked and compared."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from ..frames import Array
from ..kernels import kernel
from ..memory.database import damaged
from ..memory.snapshot import Details, Snapshot
from ..memory.store import Memory
from ..memory.vectors import unit_mean
from .cache import Cache
from .description import Description
from .ranker import Codes, Ranked, rank

CACHED_VECTORS_BYTES = 350_000_000  # 540,000 views of 640 features
CACHED_DETAILS_BYTES = 25_000_000


class Known(ABC):
    """A snapshot. Objects are numbered in the order of `names`, and views by their row.

    Views that are forgotten after it was made may be left out of any result.
    """

    def __init__(self, names: list[str], counts: Iterable[int], means: Codes) -> None:
        self.names = names
        self._offsets = np.array([0, *accumulate(counts)])
        self._means = means

    @staticmethod
    def in_memory(memory: Memory, encoder_id: str, previous: "Known | None" = None) -> "Known":
        """With `previous`, which stays usable, only the objects that have changed are read."""
        return _Stored(memory, encoder_id, previous)

    @staticmethod
    def of(objects: Mapping[str, Sequence[Description]]) -> "Known":
        """As if they had been stored, for training and benchmarks."""
        return _Given(objects)

    def rank(self, features: Array, n: int, k: int) -> list[Ranked]:
        return rank(self._means, self._codes, self._offsets, features, n, k)

    def means(self, indices: Sequence[int]) -> Array:
        """These objects' unit means."""
        return self._means[np.array(indices, np.int64)].vectors()

    def rows(self, index: int) -> range:
        return range(self._offsets[index], self._offsets[index + 1])

    def vectors(self, rows: Array | Sequence[int]) -> Array:
        """As they are ranked, in float32. A forgotten view's are zeros."""
        rows = np.asarray(rows, np.int64)
        owners = np.searchsorted(self._offsets, rows, "right") - 1
        vectors = np.empty((*rows.shape, self._means.values.shape[1]), np.float32)
        for index in np.unique(owners).tolist():
            own = owners == index
            vectors[own] = self._codes(index)[rows[own] - self._offsets[index]].vectors()
        return vectors

    def view_ids(self, near: Ranked) -> Array:
        """The memory's ids of these views. Views that are in no memory have their rows."""
        return near.rows

    def view(self, row: int) -> Description | None:
        """None if it was forgotten a moment ago."""
        return next(iter(self.views([row])), None)

    @abstractmethod
    def views(self, rows: Iterable[int]) -> list[Description]:
        """In that order, less any that were forgotten a moment ago."""

    @abstractmethod
    def key(self, index: int) -> Hashable:
        """Equal in two snapshots exactly if the object has the same views, whatever its name."""

    @abstractmethod
    def _codes(self, index: int) -> Codes: ...


class _Stored(Known):
    def __init__(self, memory: Memory, encoder_id: str, previous: "Known | None") -> None:
        if not isinstance(previous, _Stored) or previous._snapshot.encoder_id != encoder_id:
            previous = None
        snapshot = Snapshot(memory.path, encoder_id, previous._snapshot if previous else None)
        self._snapshot: Snapshot = snapshot
        self._vectors: Cache[Codes] = previous._vectors if previous else Cache(CACHED_VECTORS_BYTES)
        self._details: Cache[Description] = (
            previous._details if previous else Cache(CACHED_DETAILS_BYTES)
        )
        counts = (summary.count for summary in snapshot.summaries)
        super().__init__(snapshot.names, counts, self._means_after(previous))
        for key in set(previous._snapshot.keys if previous else ()).difference(snapshot.keys):
            self._vectors.discard(key)

    def key(self, index: int) -> Hashable:
        return self._snapshot.keys[index]

    def view_ids(self, near: Ranked) -> Array:
        ids = self._snapshot.summaries[near.index].views["id"]
        return np.asarray(ids[near.rows - self._offsets[near.index]])

    def views(self, rows: Iterable[int]) -> list[Description]:
        places = [self._place(int(row)) for row in rows]
        found = {place: self._details.get((self.key(place[0]), place[1])) for place in places}
        if missing := [place for place, view in found.items() if view is None]:
            for place, details in zip(missing, self._snapshot.details(missing), strict=True):
                if details:
                    found[place] = view = self._described(details)
                    size_bytes = len(details.patches) + details.features.nbytes + 1000
                    self._details.put((self.key(place[0]), place[1]), view, size_bytes)
        return [each for each in map(found.get, places) if each is not None]

    def _codes(self, index: int) -> Codes:
        key = self._snapshot.keys[index]
        if (codes := self._vectors.get(key)) is None:
            codes = Codes.of(self._snapshot.vectors(index))
            if codes.scales.all():  # a restore may bring the forgotten ones back
                self._vectors.put(key, codes, codes.values.nbytes + codes.scales.nbytes)
        return codes

    def _place(self, row: int) -> tuple[int, int]:
        """The object's index, and the view's number in it."""
        index = int(self._offsets.searchsorted(row, "right")) - 1
        return index, row - self._offsets.item(index)

    def _described(self, details: Details) -> Description:
        try:
            return Description.from_bytes(details.patches, details.features, details.width_m)
        except ValueError as error:
            detail = f"a view's patches are unreadable: {error}"
            raise damaged(self._snapshot.path, detail) from error

    def _means_after(self, previous: "_Stored | None") -> Codes:
        keys, length = self._snapshot.keys, self._snapshot.length
        held = {key: at for at, key in enumerate(previous._snapshot.keys)} if previous else {}
        sources = np.array([held.get(key, -1) for key in keys], np.int64)
        if previous and (sources >= 0).any():
            means = previous._means[sources]
        else:
            means = Codes(np.empty((len(keys), length), np.int8), np.empty(len(keys), np.float32))
        for index in np.flatnonzero(sources < 0).tolist():
            mean = Codes.of(self._snapshot.summaries[index].mean[None])
            means.values[index], means.scales[index] = mean.values[0], mean.scales[0]
        return means


@dataclass(frozen=True)
class _SameViews:
    ids: tuple[int, ...]
    views: Sequence[Description] = field(compare=False)  # kept, so that no id is used again


class _Given(Known):
    def __init__(self, objects: Mapping[str, Sequence[Description]]) -> None:
        self._views = [view for own in objects.values() for view in own]
        length = len(self._views[0].features) if self._views else 0
        self._objects: list[Codes] = []
        means = np.zeros((len(objects), length), np.float32)
        for mean, own in zip(means, objects.values(), strict=True):
            vectors = np.array([view.features for view in own], np.float32)
            vectors = _as_stored(vectors.reshape(len(own), length))
            self._objects.append(Codes.of(vectors))
            mean[:] = unit_mean(vectors) if own else 0
        super().__init__(list(objects), map(len, objects.values()), Codes.of(_as_stored(means)))

    def key(self, index: int) -> Hashable:
        views = self.views(self.rows(index))
        return _SameViews(tuple(map(id, views)), views)

    def views(self, rows: Iterable[int]) -> list[Description]:
        return [self._views[row] for row in rows]

    def _codes(self, index: int) -> Codes:
        return self._objects[index]


@kernel
def _as_stored(vectors: Array) -> Array:
    """Rounded in place to the values of float16. NumPy's own conversion is far slower."""
    bits = vectors.view(np.int32)
    for row in range(len(vectors)):
        for column in range(vectors.shape[1]):
            # Ten binary places below the leading one, or below 2 ** -14 for the smallest.
            exponent = max(bits[row, column] & 0x7F800000, (127 - 14) << 23)
            step = np.int32(exponent - (10 << 23)).view(np.float32)
            inverse = np.int32(((254 + 10) << 23) - exponent).view(np.float32)
            vectors[row, column] = np.rint(vectors[row, column] * inverse) * step
    return vectors
