"""Clouds' features kept on disk, so that none is computed twice. The folder may be deleted."""

from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import numpy as np

from firstsight.runtime.cloud import Cloud
from firstsight.runtime.frames import Array
from firstsight.runtime.recognition.orthographic.describer import VERSION, Describer
from firstsight.runtime.recognition.orthographic.recipes import PICTURES, Part

from .cache import cache_folder, keep, recall


class CachedDescriber(Describer):
    """Only pictures are kept: the other parts take less time than reading does."""

    def parts(self, cloud: Cloud, parts: Sequence[Part]) -> list[Array]:
        if not self.encoder or (cloud.colors_rgb is None and not self.recipe.distance):
            return super().parts(cloud, parts)
        manifest = self.encoder.pack.manifest
        folder = cache_folder(self.encoder) / f"clouds-{VERSION}-{self.recipe.bins}"
        digest = sha256(cloud.to_bytes()).hexdigest()
        paths = {part: folder / f"{digest}-{part}" for part in parts if part in PICTURES}
        found: dict[Part, Array] = {}
        for part, path in paths.items():
            with suppress(FileNotFoundError, ValueError):
                found[part] = _read(path, 3 if part == "counts" else 1, manifest.feature_length)
        if missing := [part for part in parts if part not in found]:
            for part, rows in zip(missing, super().parts(cloud, missing), strict=True):
                found[part] = rows
                if part in paths:
                    keep(paths[part], rows.tobytes())
        return [found[part] for part in parts]


def _read(path: Path, views: int, length: int) -> Array:
    return np.frombuffer(recall(path), np.float32).reshape(views, length)
