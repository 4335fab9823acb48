"""Feature vectors as they are stored: unit length, in little-endian float16."""

from collections.abc import Sequence

import numpy as np

from ..errors import FirstsightError
from ..frames import Array

_STORED = np.dtype("<f2")


def to_blob(features: Array, length: int) -> bytes:
    fix = "encode every view with the memory's model pack"
    if features.shape != (length,):
        raise FirstsightError(
            f"a view's features have shape {features.shape}, not ({length},)", fix
        )
    if not np.isfinite(features).all():
        raise FirstsightError("a view's features are not all finite numbers", fix)
    if not _have_unit_length(features[None].astype(np.float64), tolerance=0.002):
        raise FirstsightError("a view's features are not of unit length", fix)
    return features.astype(_STORED).tobytes()


def from_blobs(blobs: Sequence[object], out: Array) -> bool:
    """Fill a row of `out` from each blob. False if they are not that many sound vectors."""
    size = out.shape[1] * _STORED.itemsize
    sound = [blob for blob in blobs if isinstance(blob, bytes) and len(blob) == size]
    if not len(sound) == len(blobs) == len(out):
        return False
    out[:] = np.frombuffer(b"".join(sound), _STORED).reshape(out.shape)
    return _have_unit_length(out, tolerance=0.01)


def _have_unit_length(rows: Array, tolerance: float) -> bool:
    return bool((abs(np.einsum("ij,ij->i", rows, rows) - 1) < tolerance).all())
