"""Opening a picture file, with a plain message for one that is damaged or too large."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from ..errors import FirstsightError

IMAGE_ENDINGS = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".ppm", ".pgm")
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM")


@contextmanager
def opened_image(path: Path, max_pixels: int) -> Iterator[Image.Image]:
    """Only the header has been read. Failures to decode within the block are explained too."""
    too_large = FirstsightError(
        f"{path} has more than {max_pixels:,} pixels", "use a lower resolution"
    )
    with path.open("rb") as file, warnings.catch_warnings():
        # Pillow warns of odd EXIF data, and of sizes that are checked here.
        warnings.filterwarnings("ignore", module="PIL")
        try:
            image = Image.open(file, formats=_FORMATS)
            if image.width * image.height > max_pixels:
                raise too_large
            yield image
        except Image.DecompressionBombError as error:
            raise too_large from error
        except (OSError, SyntaxError, ValueError) as error:
            raise damaged_image(path) from error


def damaged_image(path: Path) -> FirstsightError:
    return FirstsightError(
        f"{path} is truncated, damaged or not a picture", "copy it again, or remove it"
    )
