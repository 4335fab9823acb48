"""One transfer for all that a step needs: each call into CUDA costs more than its bytes do."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.cudadrv import driver

from ...frames import Array


class Buffer:
    """32-bit words on the device, and their twin in pinned memory. Kernels take them by type.

    It copies through the driver: an array's own methods spend far longer in Python.
    """

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.size = 0

    def reserve(self, size: int) -> None:
        """Growing loses the content."""
        if size <= self.size:
            return
        cuda.current_context()
        self._stream.synchronize()
        size += size // 4
        self._pinned = cuda.pinned_array(size, np.uint32)
        self.words = cuda.device_array(size, np.uint32, stream=self._stream)
        self.floats, self.bytes = self.words.view(np.float32), self.words.view(np.uint8)
        self.size = size

    def send(self, parts: Sequence[Array], start: int = 0) -> None:
        """End to end. It returns at once, so a `fetch` must come before the next."""
        pinned = self._pinned[start:].view(np.uint8)[: sum(part.nbytes for part in parts)]
        np.concatenate([part.ravel().view(np.uint8) for part in parts], out=pinned)
        cuda.current_context()  # the calling thread may not have one yet
        target = self.words[start:] if start else self.words
        driver.host_to_device(target, pinned, pinned.nbytes, stream=self._stream)

    def fetch(self, size: int) -> Array:
        """The first words, good until the next transfer. Waits for all work, and its errors."""
        pinned: Array = self._pinned[:size]
        driver.device_to_host(pinned, self.words, pinned.nbytes, stream=self._stream)
        self._stream.synchronize()
        return pinned
