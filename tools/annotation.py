"""Pictures with their answers drawn on."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from firstsight.runtime.cloud import Cloud
from firstsight.runtime.frames import Array, Frame, Photo
from firstsight.runtime.geometry import direction, inverse, look_at, unit
from firstsight.runtime.mesh import Mesh
from firstsight.runtime.pipeline import Detection
from firstsight.runtime.rendering.previews import dots
from firstsight.runtime.rendering.raster import Canvas, Light, framing

_KNOWN_RGB, _UNKNOWN_RGB = (60, 220, 110), (255, 170, 40)
_MIN_PIXELS = 320
_font = lru_cache(maxsize=8)(ImageFont.load_default)


class Album:
    """A folder of annotated pictures. No file in it is overwritten: it may hold the sources."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._copies: dict[str, int] = {}

    def add(
        self, name: str, seen: Frame | Photo | Mesh | Cloud, detections: Sequence[Detection]
    ) -> None:
        copy, stem = self._copies.get(name, 1), name[:50]
        while (path := self._folder / f"{stem}{f'-{copy}' * (copy > 1)}.jpg").exists():
            copy += 1
        self._copies[name] = copy
        if isinstance(seen, Cloud):
            color_rgb = np.where((drawn := dots(seen)).mask[..., None], drawn.color_rgb, 128)
        else:
            color_rgb = portrait(seen) if isinstance(seen, Mesh) else seen.color_rgb
        annotated(color_rgb, detections).save(path, quality=92)


def annotated(color_rgb: Array, detections: Sequence[Detection]) -> Image.Image:
    pixels = color_rgb.copy()
    inks = [_UNKNOWN_RGB if each.answer.label is None else _KNOWN_RGB for each in detections]
    for detection, ink in zip(detections, inks, strict=True):
        if found := detection.segment:
            mask, corner = found.mask.view(np.uint8), found.box_xyxy[:2]
            outlines, _ = cv2.findContours(
                mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=corner
            )
            cv2.drawContours(pixels, outlines, -1, ink, 2, cv2.LINE_AA)
    picture = Image.fromarray(pixels)
    if not any(each.segment for each in detections) and max(picture.size) < _MIN_PIXELS:
        picture = ImageOps.contain(picture, (_MIN_PIXELS, _MIN_PIXELS))
    for detection, ink in zip(detections, inks, strict=True):
        corner = detection.segment.box_xyxy[:2] if detection.segment else (0, 0)
        write_tag(picture, detection.answer.caption, corner, ink)
    return picture


def write_tag(
    picture: Image.Image, text: str, corner_xy: tuple[int, int], ink_rgb: tuple[int, int, int]
) -> None:
    """Just above the corner, and always inside the picture."""
    font = _font(size := max(14, picture.width // 40))
    draw = ImageDraw.Draw(picture)
    width, height = draw.textlength(text, font) + 8, size + 6
    x, y = max(min(corner_xy[0], picture.width - width), 0), max(corner_xy[1] - height - 2, 0)
    draw.rounded_rectangle((x, y, x + width, y + height), 3, ink_rgb)
    draw.text((x + 4, y + 1), text, "black", font)


def portrait(mesh: Mesh, azimuth_rad: float = 0.6, pixels: int = 480) -> Array:
    centre_m, radius_m = mesh.bounding_sphere_m
    canvas = Canvas(framing(pixels, 1 / 5))
    canvas.color_rgb[:] = (44, 48, 56)
    eye_m = centre_m + 5 * radius_m * direction(azimuth_rad, 0.45)
    light = Light(unit(np.array([-0.4, -0.6, -1.0])), direct=0.35, ambient=0.75)
    canvas.draw(mesh, inverse(look_at(eye_m, centre_m)), light)
    return canvas.color_rgb
