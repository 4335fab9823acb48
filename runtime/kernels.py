"""How the numba kernels are compiled, in one place."""

import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

__all__ = ["Real", "Whole", "inline", "kernel", "parallel_kernel", "prange"]

Function = TypeVar("Function", bound=Callable[..., Any])

# All of fast maths but its promise that NaN and infinity never occur.
_FAST_MATHS = {"arcp", "contract", "afn", "nsz", "reassoc"}
# NumPy's error model drops the check for division by zero, which would stop vectorisation.
_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": _FAST_MATHS}

# By default OpenMP's idle threads spin for milliseconds, on cores that decoding and inference need.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
# Open3D loads an old TBB, which numba would try first, and warn about.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]

prange: Callable[..., range] = numba.prange

# For arithmetic that a GPU shares, where they have 32 bits: a bare number would bring in 64.
Real: Callable[[Any], float] = np.float64
Whole: Callable[[Any], int] = int


def kernel(function: Function) -> Function:
    return cast(Function, numba.njit(**_OPTIONS)(function))


def parallel_kernel(function: Function) -> Function:
    # Only explicit loops: threading every array expression too triples the compile time.
    only_prange = dict.fromkeys(
        ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"),
        False,
    )
    options = numba.core.cpu.ParallelOptions(only_prange)
    return cast(Function, numba.njit(parallel=options, **_OPTIONS)(function))


def inline(function: Function) -> Function:
    """A helper for the kernels of its own file: numba's cache misses changes in other files."""
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))
