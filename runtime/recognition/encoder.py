"""From a crop to its features, through ONNX Runtime."""

import os

import numpy as np

from ..crops import Crop
from ..errors import FirstsightError
from ..frames import Array
from .description import Description, describe
from .pack import REPAIR, Pack, Precision

# Unless told before it loads, ONNX Runtime reports its use to Microsoft over the network.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_BEST_FIRST: tuple[tuple[str, Precision], ...] = ((_CUDA, "float"), (_CPU, "int8"), (_CPU, "float"))
_SELF_TEST_COSINE = {"float": 0.999, "int8": 0.975}
# One crop has too little work to share among more.
_MAX_THREADS = 8
_FATAL_ONLY = 4


class Encoder:
    """Runs the fastest of the pack's graphs that gives the right answer on this machine."""

    def __init__(self, pack: Pack, precision: Precision | None = None) -> None:
        if precision not in (None, *pack.manifest.graphs):
            raise FirstsightError(f"there is no precision {precision!r}", "choose float or int8")
        self.pack = pack
        available = onnxruntime.get_available_providers()
        faults = []
        for provider, graph in _BEST_FIRST:
            if provider in available and precision in (None, graph):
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
            self._session = _open_session(str(path), self.provider)
            features, _ = self.run(crop)
        except Exception as error:  # ONNX Runtime's errors have no narrower base class
            return f"does not run ({error})"
        if self._session.get_providers()[0] != self.provider:
            return "is not usable"  # and ONNX Runtime has silently taken the CPU
        expected = np.array(self.pack.manifest.reference.features)
        if features.shape != expected.shape or not abs(np.linalg.norm(features) - 1) < 1e-3:
            return f"gives no unit vector of length {len(expected)}"
        cosine = float(features @ expected)
        return None if cosine >= _SELF_TEST_COSINE[self.precision] else f"has cosine {cosine:.3f}"


def _open_session(path: str, provider: str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = min(len(os.sched_getaffinity(0)), _MAX_THREADS)
    # Threads may spin between a run's operators, but not after it, when numba needs the cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Not "session.x64quantprecision", which aborts 1.23 on these graphs. They are evened out so
    # that x86 without VNNI hardly saturates, and the self-test would tell.
    return onnxruntime.InferenceSession(
        path,
        options,
        providers=[provider],
        # The fused CPU kernel is several times slower than the two that it replaces.
        disabled_optimizers=["SkipLayerNormFusion"] if provider == _CPU else [],
        enable_fallback=False,
    )
