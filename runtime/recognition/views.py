"""From a crop to what the memory stores for it."""

from dataclasses import replace

from ..crops import Crop
from ..memory.store import Origin, View
from .description import Description
from .encoder import Encoder


def encoded_view(encoder: Encoder, crop: Crop, origin: Origin, webp: bytes | None = None) -> View:
    """`webp` is the crop as it is stored already: compressing it again would lose detail."""
    return stored_view(encoder.encode(crop), webp or crop.to_webp(), origin)


def encoded_again(encoder: Encoder, view: View) -> View:
    crop = Crop.from_webp(view.crop_webp, view.width_m)
    return encoded_view(encoder, crop, view.origin, view.crop_webp)


def stored_view(description: Description, webp: bytes, origin: Origin) -> View:
    described = replace(description, is_rendered=origin == "render")
    return View(webp, origin, described.features, described.width_m, described.to_bytes())
