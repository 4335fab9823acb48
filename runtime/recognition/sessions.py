"""The one module that touches ONNX Runtime."""

import io
import os
import shutil
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from ..frames import Array
from .engines import engine_folder, tensorrt_versions

# Unless told before it loads, ONNX Runtime reports its use to Microsoft over the network.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
# One picture has too little work to share among more.
_MAX_THREADS = 8
_FATAL_ONLY = 4
# A Jetson's GPU shares the robot's memory, so neither provider may take more than it needs.
_CUDA_OPTIONS = {"arena_extend_strategy": "kSameAsRequested", "cudnn_conv_algo_search": "HEURISTIC"}
_TENSORRT_WORKSPACE_BYTES = 2**29


def is_available(provider: str) -> bool:
    """The GPU wheels list TensorRT even where it is not installed, as on most desktops."""
    is_listed = provider in onnxruntime.get_available_providers()
    return is_listed and (provider != TENSORRT or bool(tensorrt_versions()))


def threads_sparing(cores: int) -> int:
    """The encoder's threads spin, and would wait for one that shares its core with other work."""
    return max(1, min(len(os.sched_getaffinity(0)) - cores, _MAX_THREADS))


def version() -> str:
    return str(onnxruntime.__version__)


class Session:
    """A loaded graph, which any number of threads may run at once.

    It raises ONNX Runtime's errors, which have no base but Exception. `half` is for TensorRT.
    """

    def __init__(
        self, path: Path, provider: str, half: bool = False, max_threads: int = _MAX_THREADS
    ) -> None:
        if provider == TENSORRT:
            self._session = _load_on_tensorrt(path, half)
        else:
            self._session = _load(
                path, {provider: _CUDA_OPTIONS if provider == CUDA else {}}, max_threads
            )

    @property
    def provider(self) -> str:
        """The one in use: ONNX Runtime silently takes the CPU if another cannot start."""
        return str(self._session.get_providers()[0])

    def run(self, outputs: list[str], inputs: dict[str, Array]) -> list[Array]:
        return list(self._session.run(outputs, inputs))


def _load(path: Path, providers: dict[str, dict[str, str]], max_threads: int = _MAX_THREADS) -> Any:
    if CUDA in providers:
        # Finds a CUDA that pip installed. It prints what it misses, which would spoil --json.
        with redirect_stdout(io.StringIO()):
            onnxruntime.preload_dlls()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = min(len(os.sched_getaffinity(0)), max_threads)
    # Threads may spin between a run's operators, but not after it, when numba needs the cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Not "session.x64quantprecision", which aborts 1.23 on the encoders. They are evened out
    # so that x86 without VNNI hardly saturates, and the self-test would tell.
    return onnxruntime.InferenceSession(
        str(path),
        options,
        providers=list(providers.items()),
        # The fused CPU kernel is several times slower than the two that it replaces.
        disabled_optimizers=["SkipLayerNormFusion"] if CPU in providers else [],
        enable_fallback=False,
    )


def _load_on_tensorrt(path: Path, half: bool) -> Any:
    """The graph's shapes must be fixed: only then is its engine built here, and only once."""
    folder = engine_folder(path, half, version())
    options = {
        "trt_fp16_enable": str(half),
        "trt_engine_cache_enable": "True",
        "trt_engine_cache_path": str(folder),
        "trt_max_workspace_size": str(_TENSORRT_WORKSPACE_BYTES),
    }
    providers = {TENSORRT: options, CUDA: _CUDA_OPTIONS}  # CUDA takes the nodes that are left
    if any(folder.glob("*.engine")):
        try:
            return _load(path, providers)
        except Exception:  # an engine is written in place, so a power cut can leave half of one
            shutil.rmtree(folder)
    folder.mkdir(parents=True, exist_ok=True)
    session = _load(path, providers)
    if session.get_providers()[0] == TENSORRT and not any(folder.glob("*.engine")):
        # It stays first in the list even if it took none of the graph.
        raise RuntimeError(f"TensorRT left no engine in {folder}")
    return session
