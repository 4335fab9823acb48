"""One transfer for all that a step needs: each call into CUDA costs more than its bytes do."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import cuda

from ...frames import Array
from .driver import attach, download, upload


class Buffer:
    """32-bit words on the device, and their twin in pinned memory. Kernels take them by type."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.size = 0

    def reserve(self, size: int) -> None:
        """Growing loses the content."""
        if size <= self.size:
            return
        attach()
        self._stream.synchronize()
        size += size // 4
        self._pinned: Array = np.asarray(cuda.pinned_array(size, np.uint32))
        self.words = cuda.device_array(size, np.uint32, stream=self._stream)
        self.floats, self.bytes = self.words.view(np.float32), self.words.view(np.uint8)
        self.size = size

    def send(self, parts: Sequence[Array], start: int = 0) -> None:
        """End to end. It returns at once, so a `fetch` must come before the next."""
        pinned = self._pinned[start:].view(np.uint8)[: sum(part.nbytes for part in parts)]
        np.concatenate([part.ravel().view(np.uint8) for part in parts], out=pinned)
        attach()
        upload(self.words, start, pinned, self._stream)

    def fetch(self, size: int) -> Array:
        """The first words, good until the next transfer. Waits for all work, and its errors."""
        pinned = self._pinned[:size]
        download(pinned, self.words, self._stream)
        return pinned
