"""How CUDA kernels are compiled, and how they borrow the CPU kernels' helpers."""

import hashlib
import math
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import cuda

from .driver import IS_SIMULATED, Launcher, launcher

Function = TypeVar("Function", bound=Callable[..., Any])

# Every kernel loops over its work in strides, so any size of launch gives the same result.
# The simulator makes a Python thread of each CUDA thread.
THREADS, _MAX_GROUPS = (3, 2) if IS_SIMULATED else (256, 1024)

# A Jetson does 64-bit arithmetic at a small fraction of the speed.
_ON_DEVICE = {"Real": np.float32, "Whole": np.int32, "floor": math.floor}

numba.config.CUDA_LOW_OCCUPANCY_WARNINGS = False  # tracking takes one group for each guess
numba.config.CUDA_DEALLOCS_COUNT = 0  # a finished scan's memory is the whole Jetson's


def device_function(function: Function) -> Function:
    return function if IS_SIMULATED else cast(Function, cuda.jit(device=True)(function))


def borrowed(helper: Any, **replaced: Callable[..., Any]) -> Any:
    """A CPU helper and those that it calls, for the device, but with these others in place."""
    function = getattr(helper, "py_func", helper)
    names = function.__globals__ | _ON_DEVICE | replaced
    for name in function.__code__.co_names:
        if name not in replaced and numba.extending.is_jitted(names.get(name)):
            names[name] = borrowed(names[name], **replaced)
    return device_function(FunctionType(function.__code__, names))


class Kernel:
    """Compiled at its first launch, without fast maths, which would lose the tests for NaN."""

    def __init__(self, function: Callable[..., None], signature: str) -> None:
        # numba's cache misses changes in other files, so their digest is part of the entry's name.
        function.__qualname__ += f"_{_DIGEST}"
        self.function, self.signature = function, f"void({signature})"

    @cached_property
    def _start(self) -> Launcher:
        compiled = cuda.jit(self.signature, cache=True)(self.function)
        return launcher(compiled, self.signature, THREADS)

    def launch(self, stream: Any, groups: int, *arguments: object) -> None:
        """Returns at once. A group is what CUDA calls a block: here, blocks are of voxels."""
        self._start(stream, min(max(groups, 1), _MAX_GROUPS), arguments)


def device_kernel(signature: str) -> Callable[[Callable[..., None]], Kernel]:
    return lambda function: Kernel(function, signature)


def groups_for(threads: int) -> int:
    return -(-threads // THREADS)


_SOURCES = sorted(Path(__file__).parent.parent.rglob("*.py"))
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]
