"""From a cloud to the features that a recipe asks for."""

from collections.abc import Sequence

import numpy as np

from ...cloud import MAX_KEPT_POINTS, Cloud
from ...errors import FirstsightError
from ...frames import Array
from ...memory.store import CloudView
from ..encoder import Encoder
from ..pack import load_pack
from ..providers import BEST_FIRST
from .frame import aligned, evened, without_strays
from .histograms import COLOR_LENGTH, SHAPE_LENGTH, color_histogram, shape_histogram
from .projections import Projections
from .recipes import METHODS, Part, Recipe

# Part of each describer's identity. Raise it with any change to the features.
VERSION = 2
_EVEN_POINTS = 2000


def kept(cloud: Cloud) -> Cloud:
    """What is described, and stored: the cloud in its own frame, with a bounded size."""
    if not isinstance(cloud, Cloud):
        raise FirstsightError(f"a {type(cloud).__name__} is no Cloud", "read one with read_cloud()")
    cloud = aligned(without_strays(cloud.checked()))
    return cloud if len(cloud.points_m) <= MAX_KEPT_POINTS else evened(cloud, MAX_KEPT_POINTS)


class Describer:
    """It takes clouds as `kept` gives them. Threads may share one."""

    def __init__(
        self, recipe: Recipe = METHODS["fused"], providers: Sequence[str] = BEST_FIRST
    ) -> None:
        self.recipe = recipe
        self.encoder: Encoder | None = None
        encoder_id, encoded = "", 0
        if recipe.needs_encoder:
            self.encoder = Encoder(load_pack(recipe.model), providers=providers)
            manifest = self.encoder.pack.manifest
            encoder_id, encoded = manifest.encoder_id, manifest.feature_length
        self.id = f"{VERSION} {'+'.join(recipe.parts)} {recipe.bins} {recipe.pooling} {encoder_id}"
        own = {"pairs": SHAPE_LENGTH, "colors": COLOR_LENGTH, "good": 3 * recipe.bins**2}
        lengths = [own.get(part, encoded) for part in recipe.parts]
        self.lengths = lengths[:1] if recipe.distance else lengths  # of the features' blocks

    def features(self, cloud: Cloud) -> Array:
        return joined(self.recipe, self.parts(cloud, self.recipe.parts))

    def view(self, cloud: Cloud) -> CloudView:
        return CloudView(cloud.to_bytes(), self.id, self.features(cloud).astype("<f4").tobytes())

    def parts(self, cloud: Cloud, parts: Sequence[Part]) -> list[Array]:
        """For each, a row for each of its views."""
        projections = Projections(cloud, self.recipe.bins)
        even = evened(cloud, _EVEN_POINTS) if {"pairs", "colors"} & set(parts) else cloud
        return [np.array(self._rows(part, even, projections), np.float32) for part in parts]

    def _rows(self, part: Part, even: Cloud, projections: Projections) -> list[Array]:
        if part == "pairs":
            return [shape_histogram(even)]
        if part == "good":
            return [projections.good()]
        if even.colors_rgb is None and not self.recipe.distance:
            return [np.zeros(self.lengths[self.recipe.parts.index(part)])]  # left out of the sum
        if part == "colors":
            assert even.colors_rgb is not None
            return [color_histogram(even.colors_rgb)]
        if part == "counts":
            pictures = projections.shape_pictures()
        elif part == "filled":
            pictures = [projections.filled_picture()]
        else:
            pictures = [projections.color_picture(part)]
        assert self.encoder
        return [self.encoder.features(picture) for picture in pictures]


def joined(recipe: Recipe, parts: Sequence[Array]) -> Array:
    """From each part's (..., views, length): side by side, or pooled as in the thesis."""
    if recipe.distance is None:
        return np.concatenate([part[..., 0, :] for part in parts], axis=-1)
    views = np.concatenate(parts, axis=-2)
    return np.asarray(views.max(axis=-2) if recipe.pooling == "max" else views.mean(axis=-2))
