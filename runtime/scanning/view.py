"""A filmed or predicted picture, prepared for alignment."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..frames import Array
from ..perception.surface import Surface

COARSE, FINE = 0, 1
_SAMPLES = 2000
_RIM_PIXELS = 3
_BLURS = [np.bartlett(taps + 2)[1:-1].astype(np.float32) for taps in (3, 9, 29)]


@dataclass(frozen=True)
class Samples:
    """Points spread evenly over a view, in an order that keeps any prefix even too."""

    points_m: Array  # (n, 3), in the view's camera frame
    normals: Array  # (n, 3)
    texture: Array  # (2, n), coarse and fine

    def __len__(self) -> int:
        return len(self.points_m)


@dataclass(frozen=True)
class View:
    surface: Surface
    mask: Array  # the pixels that may be matched
    texture: Array  # (2, height, width): coarse and fine detail; NaN where unknown
    outside: Array  # (height, width): pixels to the nearest place where the object could be
    support: Array | None  # the equation of the plane that the object stands on

    def samples(self, mask: Array) -> Samples:
        # At an outline, colour and depth disagree and normals are poor.
        inner = cv2.erode(mask.view(np.uint8), np.ones((3, 3), np.uint8))
        pixels = np.flatnonzero(inner if 3 * np.count_nonzero(inner) > mask.sum() else mask)
        count = min(len(pixels), _SAMPLES)
        pixels = pixels[(np.arange(count) * 0.6180339887 % 1 * len(pixels)).astype(int)]
        return Samples(
            self.surface.points_m.reshape(-1, 3).take(pixels, axis=0),
            self.surface.normals.reshape(-1, 3).take(pixels, axis=0),
            self.texture.reshape(2, -1).take(pixels, axis=1),
        )


def make_view(
    surface: Surface,
    color_rgb: Array,
    mask: Array,
    empty: Array | None = None,
    support: Array | None = None,
) -> View:
    """`color_rgb` has the surface's size. `empty` marks pixels that see past the object."""
    outside: Array = np.zeros(mask.shape, np.float32)
    if empty is not None:
        outside = cv2.distanceTransform(empty.view(np.uint8), cv2.DIST_L2, 3).clip(max=1000)
    return View(surface, mask, _texture(color_rgb, mask & ~_at_edges(surface)), outside, support)


def _at_edges(surface: Surface) -> Array:
    """Where one part hides another. That outline moves with the camera, not with the object."""
    depth_m = np.ascontiguousarray(surface.depth_m)
    step_m = cv2.morphologyEx(depth_m, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    return np.asarray(step_m > depth_m * (8 / surface.intrinsics.fx) + 4 * surface.noise_m(depth_m))


def _texture(color_rgb: Array, mask: Array) -> Array:
    """Band-passed log brightness, which exposure and slow shading leave unchanged."""
    # Depth spills over an object's outline, where the colour is already the background's.
    inner = cv2.erode(mask.view(np.uint8), np.ones((_RIM_PIXELS * 2 + 1,) * 2, np.uint8))
    texture = np.full((2, *mask.shape), np.nan, np.float32)
    left, top, width, height = cv2.boundingRect(inner)
    if width == 0:
        return texture
    box = np.s_[top : top + height, left : left + width]
    weight = inner[box].astype(np.float32)
    brightness = cv2.log(cv2.cvtColor(color_rgb[box], cv2.COLOR_RGB2GRAY) + np.float32(16))
    layers = cv2.merge([brightness * weight, weight])
    means = []
    # Each blur adds to the last, and dividing by the blurred mask keeps the background out.
    for taps in _BLURS:
        layers = cv2.sepFilter2D(layers, -1, taps, taps, borderType=cv2.BORDER_CONSTANT)
        total, share = cv2.split(layers)
        means.append(cv2.divide(total, share))
    for level, detail in ((COARSE, means[1] - means[2]), (FINE, means[0] - means[1])):
        np.copyto(texture[level][box], detail, where=inner[box].view(bool))
    return texture
