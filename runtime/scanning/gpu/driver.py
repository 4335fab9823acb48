"""Launches and copies, handed straight to CUDA.

numba's own way to the same calls takes longer in Python than a frame's kernels should on a GPU.
"""

import re
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import cuda
from numba.cuda.cudadrv import driver

from ...frames import Array

IS_SIMULATED = bool(numba.config.ENABLE_CUDASIM)

Launcher = Callable[[Any, int, Sequence[Any]], None]

_thread = threading.local()


def attach() -> None:
    """CUDA's context is set for each thread, and the service's threads take turns with a scan."""
    if not hasattr(_thread, "context"):
        _thread.context = cuda.current_context()


def launcher(compiled: Any, signature: str, threads: int) -> Launcher:
    """It takes a stream, the number of groups, and the arguments."""
    if IS_SIMULATED:
        return lambda stream, groups, arguments: compiled[groups, threads, stream](*arguments)
    from cuda.core import LaunchConfig, Stream, launch

    (only,) = compiled.overloads.values()
    kernel, types = only.library.get_cufunc().kernel, scalar_types(signature)
    config = cache(lambda groups: LaunchConfig(grid=groups, block=threads))

    def start(stream: Any, groups: int, arguments: Sequence[Any]) -> None:
        own = Stream.from_handle(int(stream.handle))
        launch(own, config(groups), kernel, *flattened(types, arguments))

    return start


def scalar_types(signature: str) -> list[Any]:
    """Each argument's C type, or None for an array."""
    found = re.findall(r"([fiu]\d)(\[)?", signature)
    return [None if is_array else np.ctypeslib.as_ctypes_type(code) for code, is_array in found]


def flattened(types: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
    """In numba's calling convention, where an array starts with two pointers to its owners."""
    flat: list[Any] = []
    for scalar, value in zip(types, arguments, strict=True):
        if scalar:
            flat.append(scalar(value))
        else:
            flat += 0, 0, value.size, value.dtype.itemsize, _address(value)
            flat += value.shape + value.strides
    return flat


def upload(words: Any, start: int, source: Array, stream: Any) -> None:
    """From pinned memory to `words[start:]`. Returns at once."""
    if IS_SIMULATED:
        driver.host_to_device(words[start:], source, source.nbytes)
    else:
        ends = _address(words) + 4 * start, source.ctypes.data
        driver.driver.cuMemcpyHtoDAsync(*ends, source.nbytes, int(stream.handle))


def download(target: Array, words: Any, stream: Any) -> None:
    """To pinned memory. Waits for all the stream's work, and raises its errors."""
    if IS_SIMULATED:
        driver.device_to_host(target, words, target.nbytes)
    else:
        ends = target.ctypes.data, _address(words)
        driver.driver.cuMemcpyDtoHAsync(*ends, target.nbytes, int(stream.handle))
    stream.synchronize()


def _address(array: Any) -> int:
    return int(array.device_ctypes_pointer.value)
