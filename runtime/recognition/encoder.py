"""From a crop to its features, through ONNX Runtime."""

from collections.abc import Sequence

import numpy as np

from ..crops import Crop
from ..errors import FirstsightError
from ..frames import Array
from .description import Description, describe
from .pack import REPAIR, Pack, Precision
from .providers import BEST_FIRST, Way, choose, ways_of
from .sessions import Session

_SELF_TEST_COSINE = {"float": 0.999, "fp16": 0.995, "int8": 0.975}


class Encoder:
    """Runs the pack in the fastest way that gives the right answer here. Threads may share one.

    `rejected` lists the faster ways that failed, each with why.
    """

    def __init__(
        self,
        pack: Pack,
        precision: Precision | None = None,
        providers: Sequence[str] = BEST_FIRST,
        spared_cores: int = 0,
    ) -> None:
        self.pack = pack
        graphs = pack.manifest.graphs
        if precision not in (None, *graphs):
            raise FirstsightError(
                f"the model pack {pack.folder} has no precision {precision!r}",
                f"choose {' or '.join(graphs)}",
            )
        ways = [
            way
            for way in ways_of(providers)
            if way.graph in graphs and precision in (None, way.precision)
        ]
        if not ways:
            raise FirstsightError("the int8 graph runs only on the CPU", "add cpu to the providers")
        subject = f"the model pack {pack.folder}"
        choice = choose(ways, pack.graph_path, self._self_test, subject, REPAIR, spared_cores)
        self._session = choice.session
        self.provider, self.precision = choice.way
        self.rejected = choice.rejected

    def encode(self, crop: Crop) -> Description:
        return describe(crop, *self._checked(crop))

    def features(self, crop: Crop) -> Array:
        return self._checked(crop)[0]

    def _checked(self, crop: Crop) -> tuple[Array, Array]:
        features, tokens = self.run(crop)
        if not _finite(features, tokens):
            raise FirstsightError(
                f"the {self.precision} graph on {self.provider} gave features that are not numbers",
                REPAIR,
            )
        return features, tokens

    def run(self, crop: Crop) -> tuple[Array, Array]:
        """The graph's outputs. One crop a run: int8 scales would span a whole batch."""
        return self._run(self._session, crop)

    def _run(self, session: Session, crop: Crop) -> tuple[Array, Array]:
        inputs = self.pack.manifest.preprocessing.inputs(crop)
        features, tokens = session.run(["features", "tokens"], inputs)
        return features, tokens

    def _self_test(self, session: Session, way: Way) -> str | None:
        features, tokens = self._run(session, self.pack.reference_crop())
        if not _finite(features, tokens):
            return "gives features that are not numbers"
        expected = np.array(self.pack.manifest.reference.features)
        length = float(np.linalg.norm(features))
        if features.shape != expected.shape or abs(length - 1) > 5e-3:  # FP16 has three digits
            return f"gives no unit vector of length {len(expected)}"
        cosine = float(features @ expected) / length
        return None if cosine >= _SELF_TEST_COSINE[way.precision] else f"has cosine {cosine:.3f}"


def _finite(features: Array, tokens: Array) -> bool:
    return bool(np.isfinite(features).all() and np.isfinite(tokens).all())
