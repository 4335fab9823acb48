"""Telling glibc when to keep freed memory, and when to hand it back."""

import ctypes
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system at once, and the next frame faults them in."""
    with suppress(AttributeError):  # another C library
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it accepts
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def release_memory() -> None:
    """glibc keeps what a thread has freed, which after a scan is hundreds of megabytes."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
