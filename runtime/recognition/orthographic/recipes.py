"""The ways to describe and compare clouds. docs/clouds.md sets them side by side."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import msgspec

from ...errors import FirstsightError
from ..distance_names import Distance

CLOUD_PACK = "mobilenetv2"

# What a recipe is made of. The last five are pictures, which an encoder turns into features.
Part = Literal["pairs", "colors", "good", "filled", "counts", "rgb", "hsv", "yuv"]
PICTURES: tuple[Part, ...] = ("filled", "counts", "rgb", "hsv", "yuv")
Pooling = Literal["max", "average"]


@dataclass(frozen=True)
class Recipe:
    parts: tuple[Part, ...]
    bins: int = 100  # along a projection's side
    pooling: Pooling = "average"
    distance: Distance | None = None  # None joins the parts, with weights from the memory
    k: int = 1
    model: str = CLOUD_PACK

    @property
    def needs_encoder(self) -> bool:
        return any(part in PICTURES for part in self.parts)


# The thesis's table 4.3.
THESIS = {
    "color-rgb": Recipe(("rgb",), 100, distance="symmetric-kl"),
    "color-yuv": Recipe(("yuv",), 200, distance="sorensen"),
    "color-hsv": Recipe(("hsv",), 250, distance="canberra"),
    "color-shape-rgb": Recipe(("counts", "rgb"), 250, "average", "canberra"),
    "color-shape-yuv": Recipe(("counts", "yuv"), 250, "average", "canberra"),
    "color-shape-hsv": Recipe(("counts", "hsv"), 250, "average", "canberra"),
    "shape-only": Recipe(("counts",), 125, "max", "manhattan", model="vgg16"),
}
METHODS = {
    "fused": Recipe(("pairs", "colors", "filled")),
    "histograms": Recipe(("pairs", "colors")),
    "geometry": Recipe(("pairs",)),
    "plain": Recipe(("filled",), distance="cosine"),
    "good": Recipe(("good",), 15, distance="manhattan"),
    **THESIS,
}


class CloudSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A method, and what to change in it."""

    method: str = "fused"
    model: str | None = None
    bins: Annotated[int, msgspec.Meta(ge=2, le=1000)] | None = None
    pooling: Pooling | None = None
    distance: Distance | None = None
    k: Annotated[int, msgspec.Meta(ge=1, le=99)] | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise ValueError(f"there is no method {self.method!r} ({', '.join(METHODS)})")
        if METHODS[self.method].distance is None and (self.distance or self.k or self.pooling):
            raise ValueError(f"the method {self.method} takes no distance, k or pooling")

    @property
    def recipe(self) -> Recipe:
        changes = {key: value for key, value in msgspec.structs.asdict(self).items() if value}
        return replace(METHODS[changes.pop("method")], **changes)


def recipe_named(method: str) -> Recipe:
    if method not in METHODS:
        raise FirstsightError(f"there is no method {method!r}", f"use {', '.join(METHODS)}")
    return METHODS[method]
