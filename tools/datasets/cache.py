"""Descriptions kept on disk, so that no picture is encoded twice. The folder may be deleted."""

import hashlib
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

_SPARED_BYTES = 2 * 2**30


def described(encoder: Encoder, pictures: Iterable[Picture | Crop]) -> list[Description]:
    folder = cache_folder(encoder)
    crops = (each if isinstance(each, Crop) else each.crop() for each in pictures)
    return [_described(encoder, crop, folder) for crop in crops]


def _described(encoder: Encoder, crop: Crop, folder: Path) -> Description:
    path = folder / hashlib.sha256(crop.color_rgb.tobytes() + crop.mask.tobytes()).hexdigest()
    length = encoder.pack.manifest.feature_length
    with suppress(FileNotFoundError, ValueError):
        data = path.read_bytes()
        features = np.frombuffer(data, np.float32, length).copy()
        return Description.from_bytes(data[features.nbytes :], features, crop.width_m)
    description = encoder.encode(crop)
    keep(path, description.features.tobytes() + description.to_bytes())
    return description


def cache_folder(encoder: Encoder) -> Path:
    name = f"{encoder.pack.manifest.encoder_id}-{encoder.precision}"
    return user_cache_path("firstsight") / "features" / name


def keep(path: Path, content: bytes) -> None:
    """Whole or not at all. A disk that is nearly full is left to what cannot be made again."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if shutil.disk_usage(path.parent).free > _SPARED_BYTES:
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(content)
        Path(draft.name).replace(path)
