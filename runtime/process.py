"""Settings of the whole process, for a command that goes through frames and then ends."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system at once, and the next frame faults them in."""
    with suppress(AttributeError):  # another C library
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it accepts
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)


@contextmanager
def sparing_a_core() -> Iterator[None]:
    """Thread pools that are made within this leave one core to other work, if there are two."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[1:] or cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
