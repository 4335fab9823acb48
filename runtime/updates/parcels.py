"""One object as it travels. It holds no name, so a rename sends nothing again."""

from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import Meta

from ..capture.mesh_bytes import parse_mesh_bytes
from ..cloud import Cloud
from ..link.views import check_view
from ..memory.store import CloudView, Evidence, View
from ..memory.vectors import STORED
from .formats import decode, unsound

_MAX_VIEWS, _MAX_MESHES = 20_000, 256
_MAX_CLOUD_FEATURE_BYTES = 2**18


class _View(msgspec.Struct, array_like=True):
    origin: Literal["camera", "render", "photo", "update"]
    width_m: float | None
    features: bytes  # as the memory stores them
    patches: bytes
    crop_webp: bytes


class _Cloud(msgspec.Struct, array_like=True):
    describer_id: Annotated[str, Meta(min_length=1, max_length=300)]
    features: Annotated[bytes, Meta(min_length=4, max_length=_MAX_CLOUD_FEATURE_BYTES)]
    content: bytes


class _Parcel(msgspec.Struct):
    encoder_id: Annotated[str, Meta(max_length=100)]
    views: Annotated[list[_View], Meta(max_length=_MAX_VIEWS)]
    meshes: Annotated[list[bytes], Meta(max_length=_MAX_MESHES)]
    clouds: Annotated[list[_Cloud], Meta(max_length=_MAX_VIEWS)]


@dataclass(frozen=True)
class Unpacked:
    encoder_id: str
    views: list[View]
    meshes: list[bytes]
    clouds: list[CloudView]


def pack_object(evidence: Evidence | Unpacked, *, with_camera_crops: bool) -> bytes:
    """Without its crop, a camera view still has the vectors that recognise the object."""
    views = [
        _View(
            view.origin,
            view.width_m,
            view.features.astype(STORED).tobytes(),
            view.patches,
            view.crop_webp if with_camera_crops or view.origin != "camera" else b"",
        )
        for view in evidence.views
    ]
    clouds = [_Cloud(each.describer_id, each.features, each.content) for each in evidence.clouds]
    encoder_id = evidence.encoder_id if views else ""
    return msgspec.msgpack.encode(_Parcel(encoder_id, views, evidence.meshes, clouds))


def unpack_object(data: bytes, name: str, encoder: tuple[str, int] | None = None) -> Unpacked:
    """The bytes may be anybody's. `encoder` is the id and feature length that the views need."""
    what = f"the object {name!r}"
    parcel = decode(data, _Parcel, what)
    try:
        if not (parcel.views or parcel.clouds):
            raise ValueError("it has no views")
        if parcel.views and encoder and parcel.encoder_id != encoder[0]:
            raise ValueError(f"it is from the encoder {parcel.encoder_id}, not {encoder[0]}")
        views = [_checked_view(view, encoder[1] if encoder else None) for view in parcel.views]
        for mesh in parcel.meshes:
            parse_mesh_bytes(mesh)
        return Unpacked(parcel.encoder_id, views, parcel.meshes, [*map(_checked, parcel.clouds)])
    except ValueError as error:
        raise unsound(what, str(error)) from None


def _checked_view(sent: _View, feature_length: int | None) -> View:
    features = np.frombuffer(sent.features, STORED).astype(np.float32)
    view = View(sent.crop_webp, sent.origin, features, sent.width_m, sent.patches)
    check_view(view, feature_length or len(features), needs_picture=sent.origin != "camera")
    return view


def _checked(sent: _Cloud) -> CloudView:
    Cloud.from_bytes(sent.content)
    if not np.isfinite(np.frombuffer(sent.features, "<f4")).all():
        raise ValueError("a cloud's features are not all finite numbers")
    return CloudView(sent.content, sent.describer_id, sent.features)
