"""A close look at one candidate. Whole-crop vectors alone confuse any two printed boxes."""

from collections.abc import Sequence

import numpy as np

from ..frames import Array
from ..kernels import kernel
from .decision import Evidence
from .description import PATCH_LENGTH, PATCH_SCALE, Description

_AVERAGED_VIEWS = 3
_SIZE_SLACK, _MAX_SIZE_ERROR = 0.1, 0.7


def weigh(query: Description, views: Sequence[Description]) -> Evidence:
    """Against the nearest views of one object.

    Only the query's patches need a match, so an object that is partly hidden loses little.
    """
    cosines = np.sort([view.features @ query.features for view in views])
    widths_m = np.array([view.width_m for view in views if view.width_m])
    patches = np.concatenate([view.patches for view in views])
    matches, similarity = _best_matches(query.patches["vector"].copy(), patches["vector"].copy())
    errors = _shades(query.patches["color_rgb"]) - _shades(patches["color_rgb"][matches])
    tint = errors.mean(axis=0)
    size_error = 0.0
    if query.width_m and len(widths_m):
        size_error = float(np.min(np.abs(np.log(query.width_m / widths_m))))
    return Evidence(
        similarity=float(cosines[-_AVERAGED_VIEWS:].mean()),
        patch_similarity=similarity / PATCH_SCALE**2,
        color_error=float(np.linalg.norm(errors - tint, axis=1).mean()),
        tint=float(np.hypot(tint[0], tint[1])),
        size_error=min(max(size_error - _SIZE_SLACK, 0.0), _MAX_SIZE_ERROR),
    )


def _shades(colors_rgb: Array) -> Array:
    """Two opponent hues and log brightness, in which a change of light is nearly a shift."""
    red, green, blue = colors_rgb.T / np.float32(255)
    total = red + green + blue + 0.15  # the floor keeps noise in the dark from being a hue
    return np.column_stack(
        [(red - green) / total, ((red + green) / 2 - blue) / total, 0.25 * np.log(total + 0.15)]
    )


@kernel
def _best_matches(query: Array, stored: Array) -> tuple[Array, float]:
    """Each query row's nearest stored row, and the mean of their dot products."""
    matches, total = np.zeros(len(query), np.int64), 0.0
    for i in range(len(query)):
        best = np.int32(-(2**31))
        for j in range(len(stored)):
            dot = np.int32(0)
            for k in range(PATCH_LENGTH):
                dot = np.int32(dot + np.int32(query[i, k]) * np.int32(stored[j, k]))
            if dot > best:
                best, matches[i] = dot, j
        total += best
    return matches, total / len(query)
