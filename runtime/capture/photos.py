"""Photos of one object each."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ..errors import FirstsightError
from ..frames import Photo
from ..limits import MAX_PHOTO_PIXELS
from .images import opened_image

# A JPEG has no mask, so all of it shrinks to one crop; decoding more detail would be wasted.
_JPEG_SIDE_PIXELS = 672


@dataclass(frozen=True)
class Photos:
    paths: list[Path]

    def photos(self) -> Iterator[Photo]:
        return map(read_photo, self.paths)


def open_photos(paths: list[Path]) -> Photos:
    """Reads every header, so that a bad file is refused before any work is done."""
    for path in paths:
        with opened_image(path, MAX_PHOTO_PIXELS):
            pass
    return Photos(paths)


def read_photo(path: Path) -> Photo:
    with opened_image(path, MAX_PHOTO_PIXELS) as image:
        image.draft("RGB", (_JPEG_SIDE_PIXELS, _JPEG_SIDE_PIXELS))
        ImageOps.exif_transpose(image, in_place=True)
        image = _in_eight_bits(image)
        if not image.has_transparency_data:
            return Photo(path.stem, np.array(image.convert("RGB")), None)
        image = image.convert("RGBA")
    mask = np.asarray(image.getchannel("A")) > 127
    if not mask.any():
        raise FirstsightError(
            f"{path} is transparent all over", "make the object opaque, or save it without alpha"
        )
    return Photo(path.stem, np.array(image.convert("RGB")), None if mask.all() else mask)


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip 16-bit and floating-point greys rather than scale them."""
    if not image.mode.startswith(("I", "F")):
        return image
    grey = np.nan_to_num(np.asarray(image, np.float32))
    white = 65535 if image.mode != "F" else 1 if grey.max() <= 1 else 255
    return Image.fromarray(np.rint(grey * (255 / white)).clip(0, 255).astype(np.uint8))
