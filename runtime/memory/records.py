"""What goes into a memory, and what comes out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from ..frames import Array

Origin = Literal["camera", "render", "photo", "update"]


@dataclass(frozen=True)
class View:
    crop_webp: bytes  # empty only in an update, for a camera crop that was not shared
    origin: Origin
    features: Array  # (length,), of unit length
    width_m: float | None = None
    patches: bytes = b""  # read only for the few views that come close to a query

    @property
    def digest(self) -> bytes:
        return sha256(self.crop_webp or self.features.tobytes()).digest()


@dataclass(frozen=True)
class CloudView:
    content: bytes  # as Cloud.to_bytes packs it
    describer_id: str
    features: bytes  # little-endian float32

    @property
    def digest(self) -> bytes:
        return sha256(self.content).digest()

    @property
    def vector(self) -> Array:
        import numpy as np

        return np.frombuffer(self.features, "<f4")


@dataclass(frozen=True)
class Addition:
    name: str
    views: Sequence[View | CloudView]
    encoder_id: str = ""  # of the views that are crops
    meshes: Sequence[bytes] = ()
    is_provisional: bool = False  # only a new object takes it
    is_partial: bool | None = None  # None leaves it as it is
    only_if_present: bool = False  # skip a name that is gone; `views` may then be empty
    replaces_meshes: bool = False  # if there are `meshes`, drop the object's others


@dataclass(frozen=True)
class Entry:
    name: str
    views: int  # crops and clouds
    origin: Literal["local", "update"]
    is_provisional: bool = False  # the robot named it, and nobody has renamed it
    is_partial: bool = False  # some sides have not been seen
    clouds: int = 0
    update_views: int = 0  # beside a local object's own, if an update holds its name too

    @property
    def crops(self) -> int:
        return self.views - self.clouds

    def to_json(self) -> dict[str, object]:
        flags = {"provisional": self.is_provisional, "partial": self.is_partial}
        counts = {"views": self.views, "clouds": self.clouds}
        if self.update_views:
            counts["update_views"] = self.update_views
        return {"name": self.name, **counts, "origin": self.origin, **flags}


@dataclass(frozen=True)
class Evidence:
    entry: Entry
    encoder_id: str
    views: list[View]  # those that have a picture
    meshes: list[bytes]
    clouds: list[CloudView]
