"""A view as it travels or waits on disk, and the checks on one that another machine made."""

import io

import numpy as np
from PIL import Image

from ..crops import CROP_PIXELS
from ..errors import FirstsightError
from ..limits import MESH_SIDE_RANGE_M
from ..memory.store import Origin, View
from ..memory.vectors import to_blob
from ..recognition.description import Description
from .messages import MAX_REPLY_BYTES, MAX_VIEWS_A_REPLY, PackedView, bad_reply

_MAX_VIEW_BYTES = MAX_REPLY_BYTES // MAX_VIEWS_A_REPLY // 2
_MAX_WIDTH_M = 10 * MESH_SIDE_RANGE_M[1]


def packed(view: View) -> PackedView:
    width_m = None if view.width_m is None else float(view.width_m)
    return PackedView(view.crop_webp, view.features.astype("<f4").tobytes(), width_m, view.patches)


def unpacked(view: PackedView, origin: Origin) -> View:
    features = np.frombuffer(view.features, "<f4")
    return View(view.crop_webp, origin, features, view.width_m, view.patches)


def size_bytes(view: PackedView) -> int:
    return len(view.crop_webp) + len(view.features) + len(view.patches)


def checked_render(sent: PackedView, feature_length: int) -> View:
    try:
        check_view(view := unpacked(sent, "render"), feature_length)
    except ValueError as error:
        raise bad_reply(str(error)) from None
    return view


def check_view(view: View, feature_length: int, needs_picture: bool = True) -> None:
    """Raises ValueError for what the memory would refuse, or would trip whoever reads it later."""
    if (size := len(view.crop_webp) + view.features.nbytes + len(view.patches)) > _MAX_VIEW_BYTES:
        raise ValueError(f"a view takes {size} bytes")
    try:
        to_blob(view.features, feature_length)
    except FirstsightError as error:
        raise ValueError(error.cause) from None
    if view.origin == "render" if view.width_m is None else not 0 < view.width_m < _MAX_WIDTH_M:
        raise ValueError(f"a view is {view.width_m} m wide")
    if view.crop_webp or needs_picture:
        _check_crop(view.crop_webp)
    Description.from_bytes(view.patches, view.features, view.width_m)


def _check_crop(webp: bytes) -> None:
    try:
        # The header first: a few bytes can stand for a huge picture.
        image = Image.open(io.BytesIO(webp), formats=["WEBP"])
        is_right = image.size == (CROP_PIXELS,) * 2
        is_right = is_right and bool(np.asarray(image.convert("RGBA"))[..., 3].max() > 127)
    except (OSError, EOFError, Image.DecompressionBombError):
        is_right = False
    if not is_right:
        raise ValueError(f"a crop is not a WebP picture of an object, {CROP_PIXELS} pixels square")
