"""A pack's meta-classifier, which gives each close object the probability that it is the one."""

from abc import ABC, abstractmethod

import numpy as np

from ..errors import FirstsightError
from ..frames import Array
from .description import Description
from .evidence import CANDIDATES, EVIDENCE, Weigher
from .known import Known
from .pack import REPAIR, Pack
from .ranker import Ranked
from .sessions import CPU, Session


class MetaClassifier(ABC):
    def __init__(self, pack: Pack) -> None:
        head = pack.manifest.head
        self.threshold, self.n, self.k = head.threshold, head.objects, head.views
        self._path = pack.head_path()
        try:
            # So little work would only wait for a second thread.
            self._session = Session(self._path, CPU, max_threads=1)
        except Exception as error:  # ONNX Runtime's errors have no narrower base class
            raise FirstsightError(f"{self._path} does not load ({error})", REPAIR) from error

    @abstractmethod
    def verdicts(self, known: Known, query: Description) -> list[tuple[Ranked, float]]:
        """Each judged object's views that were compared, and its score."""

    def scores(self, known: Known, query: Description) -> dict[str, float]:
        """By name. Empty if there is nothing to compare with."""
        return {known.names[near.index]: score for near, score in self.verdicts(known, query)}

    def _run(self, inputs: dict[str, Array]) -> list[float]:
        try:
            (scores,) = self._session.run(["scores"], inputs)
        except Exception as error:
            raise FirstsightError(f"{self._path} does not run ({error})", REPAIR) from error
        if not np.isfinite(scores).all():
            raise FirstsightError(f"{self._path} gave scores that are not numbers", REPAIR)
        return list(scores.tolist())


class EvidenceHead(MetaClassifier):
    """A graph from `evidence` (CANDIDATES, EVIDENCE) and `present` (CANDIDATES,) to `scores`."""

    def __init__(self, pack: Pack) -> None:
        super().__init__(pack)
        self._weigher = Weigher()
        self._judge(np.zeros((1, len(EVIDENCE))))  # a head for other evidence fails here

    def verdicts(self, known: Known, query: Description) -> list[tuple[Ranked, float]]:
        shortlist = self._weigher.shortlist(known, query, self.n, self.k)
        if not shortlist.candidates:
            return []
        ranked = [each.near for each in shortlist.candidates]
        return list(zip(ranked, self._judge(shortlist.evidence()), strict=False))

    def _judge(self, rows: Array) -> list[float]:
        evidence = np.zeros((CANDIDATES, len(EVIDENCE)), np.float32)
        evidence[: len(rows)] = rows
        present = (np.arange(CANDIDATES) < len(rows)).astype(np.float32)
        return self._run({"evidence": evidence, "present": present})


class VectorHead(MetaClassifier):
    """A graph from `query` (F,) and `views` (n, k, F), nearest first, to `scores` (n,)."""

    def verdicts(self, known: Known, query: Description) -> list[tuple[Ranked, float]]:
        if not (ranked := known.rank(query.features, self.n, self.k)):
            return []
        views = np.stack([known.vectors(padded(near.rows, self.k)) for near in ranked])
        scores = self._run({"query": query.features, "views": views})
        return list(zip(ranked, scores, strict=True))


def load_head(pack: Pack) -> MetaClassifier:
    return EvidenceHead(pack) if pack.manifest.head.kind == "evidence" else VectorHead(pack)


def padded(nearest_first: Array, count: int) -> Array:
    """An object with too few views has each repeated evenly, so that the order is kept."""
    return np.asarray(nearest_first[np.arange(count) * len(nearest_first) // count])
