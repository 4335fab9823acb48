"""Descriptions kept on disk, so that no picture is encoded twice. The folder may be deleted.

It holds at most `MAX_BYTES`, and a little more for each process that writes. What was used least
recently goes first.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from firstsight.runtime.crops import Crop
from firstsight.runtime.recognition.description import Description
from firstsight.runtime.recognition.encoder import Encoder

from .classes import Picture

MAX_BYTES = 10 * 10**9
_SPARED_BYTES = 2 * 2**30
_LOOK_EVERY = 0.02  # of the bound: a look at every file takes seconds

_bytes_until_look = 0.0


def described(encoder: Encoder, pictures: Iterable[Picture | Crop]) -> list[Description]:
    folder = cache_folder(encoder)
    crops = (each if isinstance(each, Crop) else each.crop() for each in pictures)
    return [_described(encoder, crop, folder) for crop in crops]


def _described(encoder: Encoder, crop: Crop, folder: Path) -> Description:
    path = folder / hashlib.sha256(crop.color_rgb.tobytes() + crop.mask.tobytes()).hexdigest()
    length = encoder.pack.manifest.feature_length
    with suppress(FileNotFoundError, ValueError):
        data = recall(path)
        features = np.frombuffer(data, np.float32, length).copy()
        return Description.from_bytes(data[features.nbytes :], features, crop.width_m)
    description = encoder.encode(crop)
    keep(path, description.features.tobytes() + description.to_bytes())
    return description


def cache_folder(encoder: Encoder) -> Path:
    name = f"{encoder.pack.manifest.encoder_id}-{encoder.precision}"
    return _root() / name


def recall(path: Path) -> bytes:
    content = path.read_bytes()
    with suppress(OSError):  # a cache that is read-only still serves
        os.utime(path)
    return content


def keep(path: Path, content: bytes) -> None:
    """Whole or not at all. A disk that is nearly full is left to what cannot be made again."""
    global _bytes_until_look
    if (_bytes_until_look := _bytes_until_look - len(content)) < 0:
        _bytes_until_look = _LOOK_EVERY * MAX_BYTES
        _evict()
    path.parent.mkdir(parents=True, exist_ok=True)
    if shutil.disk_usage(path.parent).free > _SPARED_BYTES:
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(content)
        Path(draft.name).replace(path)


def _evict() -> None:
    files = []
    for folder, _, names in os.walk(_root()):
        for name in names:
            with suppress(FileNotFoundError):  # another process has evicted it
                status = os.lstat(path := f"{folder}/{name}")
                files.append((status.st_mtime_ns, status.st_size, path))
    excess_bytes = sum(size for _, size, _ in files) - MAX_BYTES
    for _, size_bytes, path in sorted(files):
        if excess_bytes <= 0:
            break
        Path(path).unlink(missing_ok=True)
        excess_bytes -= size_bytes


def _root() -> Path:
    return user_cache_path("firstsight") / "features"
