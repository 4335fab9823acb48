"""The one module that touches ONNX Runtime."""

import os
from pathlib import Path

from ..frames import Array

# Unless told before it loads, ONNX Runtime reports its use to Microsoft over the network.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
# One picture has too little work to share among more.
_MAX_THREADS = 8
_FATAL_ONLY = 4


def is_available(provider: str) -> bool:
    return provider in onnxruntime.get_available_providers()


class Session:
    """A loaded graph. It raises ONNX Runtime's errors, which have no base but Exception."""

    def __init__(self, path: Path, provider: str) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = min(len(os.sched_getaffinity(0)), _MAX_THREADS)
        # Threads may spin between a run's operators, but not after it, when numba needs the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # Not "session.x64quantprecision", which aborts 1.23 on the encoders. They are evened out
        # so that x86 without VNNI hardly saturates, and the self-test would tell.
        self._session = onnxruntime.InferenceSession(
            str(path),
            options,
            providers=[provider],
            # The fused CPU kernel is several times slower than the two that it replaces.
            disabled_optimizers=["SkipLayerNormFusion"] if provider == CPU else [],
            enable_fallback=False,
        )

    @property
    def provider(self) -> str:
        """The one in use: ONNX Runtime silently takes the CPU if another cannot start."""
        return str(self._session.get_providers()[0])

    def run(self, outputs: list[str], inputs: dict[str, Array]) -> list[Array]:
        return list(self._session.run(outputs, inputs))
