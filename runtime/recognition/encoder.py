"""From a crop to its features, through ONNX Runtime."""

import numpy as np

from ..crops import Crop
from ..errors import FirstsightError
from ..frames import Array
from .description import Description, describe
from .pack import REPAIR, Pack, Precision
from .sessions import CPU, CUDA, Session, is_available

_BEST_FIRST: tuple[tuple[str, Precision], ...] = ((CUDA, "float"), (CPU, "int8"), (CPU, "float"))
_SELF_TEST_COSINE = {"float": 0.999, "int8": 0.975}


class Encoder:
    """Runs the fastest of the pack's graphs that gives the right answer on this machine."""

    def __init__(self, pack: Pack, precision: Precision | None = None) -> None:
        if precision not in (None, *pack.manifest.graphs):
            raise FirstsightError(f"there is no precision {precision!r}", "choose float or int8")
        self.pack = pack
        faults = []
        for provider, graph in _BEST_FIRST:
            if is_available(provider) and precision in (None, graph):
                self.provider: str = provider
                self.precision: Precision = graph
                fault = self._start()
                if fault is None:
                    return
                faults.append(f"{graph} on {provider} {fault}")
        raise FirstsightError(
            f"the model pack {pack.folder} fails its self-test: {', '.join(faults)}", REPAIR
        )

    def encode(self, crop: Crop) -> Description:
        features, tokens = self.run(crop)
        if not (np.isfinite(features).all() and np.isfinite(tokens).all()):
            raise FirstsightError(
                f"the {self.precision} graph on {self.provider} gave features that are not numbers",
                REPAIR,
            )
        return describe(crop, features, tokens)

    def run(self, crop: Crop) -> tuple[Array, Array]:
        """The graph's outputs. One crop a run: int8 scales would span a whole batch."""
        inputs = self.pack.manifest.preprocessing.inputs(crop)
        features, tokens = self._session.run(["features", "tokens"], inputs)
        return features, tokens

    def _start(self) -> str | None:
        """Load the graph and self-test it, which also warms it. Returns what went wrong."""
        path, crop = self.pack.graph_path(self.precision), self.pack.reference_crop()
        try:
            self._session = Session(path, self.provider)
            features, _ = self.run(crop)
        except Exception as error:  # ONNX Runtime's errors have no narrower base class
            return f"does not run ({error})"
        if self._session.provider != self.provider:
            return "is not usable"
        expected = np.array(self.pack.manifest.reference.features)
        if features.shape != expected.shape or not abs(np.linalg.norm(features) - 1) < 1e-3:
            return f"gives no unit vector of length {len(expected)}"
        cosine = float(features @ expected)
        return None if cosine >= _SELF_TEST_COSINE[self.precision] else f"has cosine {cosine:.3f}"
