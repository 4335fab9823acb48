"""Writing that leaves the old file or the whole new one, whatever happens."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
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


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
