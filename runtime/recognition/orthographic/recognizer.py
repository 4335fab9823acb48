"""Teach, ask and correct with point clouds, on the same memory as the pictures."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from ...cloud import Cloud
from ...frames import Array
from ...memory import clouds as stored
from ...memory.database import damaged
from ...memory.store import Addition, CloudView, Memory, check_name
from ..evidence import CANDIDATES
from ..recognizer import Answer, Candidate
from .classifiers import THRESHOLD, Classifier, classifier
from .describer import Describer, kept

_BATCH = 128


class CloudRecognizer:
    """It follows the memory: what any process stores is known from the next cloud on."""

    threshold = THRESHOLD

    def __init__(self, describer: Describer, memory: Memory) -> None:
        self.describer = describer
        self._memory = memory
        self._stamp: object = ()
        self._index: dict[str, list[bytes]] = {}
        self._features: dict[bytes, Array] = {}
        self._names: list[str] = []
        self._classifier: Classifier | None = None
        self.refresh()

    def teach(self, name: str, clouds: Iterable[Cloud]) -> int:
        """Store them all, and return the object's number of views."""
        views = [self.describer.view(kept(cloud)) for cloud in clouds]
        return self._memory.add_all([Addition(name, views)])[0]

    def ask(self, cloud: Cloud) -> Answer:
        self.refresh()
        return self.judge(self.describer.features(kept(cloud)))

    def correct(self, name: str, clouds: Iterable[Cloud]) -> int:
        """Store those that need it, under this name alone, and return how many that is."""
        name = check_name(name)
        self.refresh()
        views = (self.describer.view(kept(cloud)) for cloud in clouds)
        wrong = [view for view in views if self.is_wrong(name, view)]
        return self._memory.relabel(name, wrong) if wrong else 0

    def is_wrong(self, name: str, view: CloudView) -> bool:
        """Whether it gets another answer, or is stored under another name."""
        digest = view.digest
        if digest in self._features and any(
            digest in own for other, own in self._index.items() if other != name
        ):
            return True
        return self.judge(view.vector).label != name

    def judge(self, features: Array) -> Answer:
        """For a cloud that is described already, by the memory as last refreshed."""
        if self._classifier is None:
            return Answer(None, [])
        ranked = self._classifier.rank(features, CANDIDATES)
        candidates = [Candidate(self._names[label], score) for label, score in ranked]
        return Answer(candidates[0].label if ranked[0][1] >= THRESHOLD else None, candidates)

    def refresh(self) -> bool:
        """Whether the memory has changed since the last call."""
        if (stamp := self._memory.stamp()) == self._stamp:
            return False
        if (index := stored.cloud_index(self._memory.path)) != self._index:
            self._load(index)
        self._stamp = stamp
        return True

    def _load(self, index: dict[str, list[bytes]]) -> None:
        wanted = dict.fromkeys(chain(*index.values()))
        held = {digest: self._features[digest] for digest in wanted if digest in self._features}
        new = [digest for digest in wanted if digest not in held]
        for views in described(self.describer, self._memory, new):
            held |= {digest: view.vector for digest, view in views.items()}
        rows = [(name, digest) for name in index for digest in index[name] if digest in held]
        names = list(dict.fromkeys(name for name, _ in rows))
        numbers = {name: number for number, name in enumerate(names)}
        features = np.array([held[digest] for _, digest in rows], np.float32)
        labels = np.array([numbers[name] for name, _ in rows])
        recipe, lengths = self.describer.recipe, self.describer.lengths
        self._classifier = classifier(recipe, features, labels, lengths) if rows else None
        self._features = {digest: row for (_, digest), row in zip(rows, features, strict=True)}
        self._names, self._index = names, index


def described(
    describer: Describer, memory: Memory, digests: Sequence[bytes]
) -> Iterator[dict[bytes, CloudView]]:
    """Stored clouds with this describer's features, a batch at a time."""
    for start in range(0, len(digests), _BATCH):
        views = stored.read_clouds(memory.path, digests[start : start + _BATCH])
        try:
            yield {digest: _current(describer, view) for digest, view in views.items()}
        except ValueError as error:
            raise damaged(memory.path, f"a cloud is unreadable: {error}") from error


def _current(describer: Describer, view: CloudView) -> CloudView:
    if view.describer_id == describer.id and len(view.features) == 4 * sum(describer.lengths):
        return view
    return describer.view(Cloud.from_bytes(view.content))
