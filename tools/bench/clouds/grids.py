"""The recipes that the thesis's tables compare."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from firstsight.runtime.recognition.distance_names import DISTANCES, Distance
from firstsight.runtime.recognition.orthographic.recipes import Part, Pooling, Recipe

BINS = tuple(range(100, 301, 25))
POOLINGS: tuple[Pooling, ...] = ("max", "average")
KS = (1, 3, 5, 7, 9)
VIEWS: dict[str, tuple[Part, ...]] = {
    "shape": ("counts",),
    "rgb": ("rgb",),
    "hsv": ("hsv",),
    "yuv": ("yuv",),
    "shape+rgb": ("counts", "rgb"),
    "shape+hsv": ("counts", "hsv"),
    "shape+yuv": ("counts", "yuv"),
}
# What its first stage passed on to the second.
_CHOSEN = (
    Recipe((), 250, "average", "canberra"),
    Recipe((), 100, "max", "symmetric-kl"),
    Recipe((), 125, "max", "motyka"),
    Recipe((), 200, "max", "sorensen"),
    Recipe((), 125, "max", "manhattan", model="vgg16"),
    Recipe((), 300, "max", "canberra", model="vgg16"),
)


def grid(
    models: Sequence[str],
    views: Sequence[str] = ("shape",),
    bins: Sequence[int] = BINS,
    poolings: Sequence[Pooling] = POOLINGS,
    distances: Sequence[Distance] = DISTANCES,
    ks: Sequence[int] = (1,),
) -> list[Recipe]:
    """One colour view has nothing to pool, so it is tried once."""
    return [
        Recipe(VIEWS[view], side, pooling, distance, k, model)
        for model, side, view in product(models, bins, views)
        for pooling in (poolings if "counts" in VIEWS[view] else ("average",))
        for distance, k in product(distances, ks)
    ]


def table(number: str) -> list[Recipe]:
    if number == "4.3":
        return [replace(r, parts=p, k=k) for r, p, k in product(_CHOSEN, VIEWS.values(), KS)]
    return grid(["mobilenetv2" if number == "4.1" else "vgg16"])


def views_of(recipe: Recipe) -> str:
    return "+".join(recipe.parts).replace("counts", "shape")
