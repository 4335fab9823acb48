"""The many ways in which cloud files store colour."""

import numpy as np

from ..frames import Array

_CHANNEL_NAMES = (
    ("red", "green", "blue"),
    ("r", "g", "b"),
    ("diffuse_red", "diffuse_green", "diffuse_blue"),
)
# An opaque colour with red from 128 up has the bits of a NaN. As text, nothing else is left of it.
_LOST_COLOR = 0xC0C0C0


def colors_of(columns: dict[str, Array], kept: Array | slice, is_text: bool) -> Array | None:
    """(n, 3) uint8 RGB of the points that are kept."""
    for names in _CHANNEL_NAMES:
        if all(name in columns for name in names):
            return _in_eight_bits(np.stack([columns[name][kept] for name in names], axis=1))
    packed = columns.get("rgb", columns.get("rgba"))
    if packed is None or packed.dtype.itemsize < 4:
        return None
    packed = packed[kept]
    words = _words(packed)
    if is_text and (is_lost := np.isnan(packed)).any():
        if is_lost.all():
            return None
        words[is_lost] = _LOST_COLOR
    return np.stack([(words >> shift).astype(np.uint8) for shift in (16, 8, 0)], axis=1)


def _in_eight_bits(channels: Array) -> Array:
    if channels.dtype == np.uint8:
        return channels
    is_float = channels.dtype.kind == "f"
    channels = np.nan_to_num(channels.astype(np.float32), posinf=0)
    brightest = channels.max()
    white = 1 if is_float and brightest < 1.5 else 255 if brightest <= 255 else 65535
    return np.rint(channels * (255 / white)).clip(0, 255).astype(np.uint8)


def _words(packed: Array) -> Array:
    """0xAARRGGBB. A float holds it in its bits, or, against the format, as a whole number."""
    if packed.dtype.kind == "f":
        # As bits, an alpha of 0 makes a tiny fraction, and 255 makes NaN or less than -1e38.
        known = packed[~np.isnan(packed)]
        is_whole = (known == np.rint(known)) & (known >= -(2**24)) & (known < 2**32)
        is_bits = packed.dtype.itemsize == 4 and len(known) < len(packed)
        if is_bits or not is_whole.all():
            return packed.astype(np.float32).view(np.uint32)
    return packed.astype(np.int64).astype(np.uint32)
