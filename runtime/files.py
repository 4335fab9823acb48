"""Writing that leaves the old file or the whole new one, and that keeps strangers out."""

import errno
import fcntl
import os
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at; it becomes `target` if the block succeeds.

    A file replaces a file. A folder replaces only an empty folder.
    """
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".staged-") as stage:
        draft = Path(stage) / target.name
        yield draft
        for path in (*draft.rglob("*"), draft):
            _sync(path)
        draft.replace(target)
    _sync(target.parent)


def write_secret(path: Path, secret: bytes) -> None:
    """The group can read it only where it could replace it anyway."""
    with staged(path) as draft:
        draft.write_bytes(secret)
        draft.chmod(0o640 if path.parent.stat().st_mode & stat.S_IWGRP else 0o600)


def make_closed(folder: Path) -> None:
    """Only the user and the group can enter it, and so it is with a home that it creates."""
    if not folder.parent.exists():
        make_closed(folder.parent)
    folder.mkdir(0o770, exist_ok=True)


@contextmanager
def opened(path: Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    """A descriptor to lock or to sync, which a folder can have too."""
    descriptor = os.open(path, flags, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def lock_within(descriptor: int, kind: int, wait_s: float) -> bool:
    """False if another holds it for longer. `kind` is fcntl's LOCK_SH or LOCK_EX."""
    deadline_s = time.monotonic() + wait_s
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
            return True
        if time.monotonic() > deadline_s:
            return False
        time.sleep(0.01)


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _sync(path: Path) -> None:
    with opened(path) as descriptor:
        os.fsync(descriptor)
