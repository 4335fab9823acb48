"""The part of one frame where the object is expected, and which of its pixels are the object."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ..frames import Array, Frame
from ..geometry import inverse, project, transform
from ..kernels import kernel
from ..perception.grouping import group_parts
from ..perception.parts import split_into_parts
from ..perception.surface import Surface, measure_surface, shrink_color, working_factor
from .view import View, make_view

_MARGIN_M = 0.035  # room for motion, and for sides not seen yet
_CIRCLE = np.array([(np.cos(a), np.sin(a)) for a in np.arange(12) * np.pi / 6])
_MIN_KNOWN_SHARE = 0.25
_MIN_SUPPORT_POINTS = 20
_RIDGE = np.diag([1e-3, 1e-3, 0])


@dataclass(frozen=True)
class Extent:
    """A box round what has been seen of the object, in its own frame."""

    low_m: Array
    high_m: Array
    is_supported: bool  # it stands on z = 0
    is_scene: bool = False  # many objects, for which whole frames are kept

    @classmethod
    def around(cls, points_m: Array, is_supported: bool, is_scene: bool = False) -> "Extent":
        low_m, high_m = np.quantile(points_m, [0.005, 0.995], axis=0)
        return cls(low_m, high_m, is_supported, is_scene)

    @property
    def floor_m(self) -> float:
        """The volume holds a skirt of the support, which is no part of the object."""
        return 0.002 if self.is_supported else -np.inf

    @property
    def centre_m(self) -> Array:
        return np.asarray((self.low_m + self.high_m) / 2)

    @property
    def longest_m(self) -> float:
        return float((self.high_m - self.low_m).max())

    @property
    def radius_m(self) -> float:
        """Of the upright cylinder round the box, which holds it however it is turned."""
        return float(np.linalg.norm((self.high_m - self.low_m)[:2]) / 2)

    def including(self, points_m: Array) -> "Extent":
        low_m = np.minimum(self.low_m, points_m.min(axis=0))
        return replace(self, low_m=low_m, high_m=np.maximum(self.high_m, points_m.max(axis=0)))

    def pixel_box(self, frame: Frame, object_from_camera: Array, margin_m: float) -> Array:
        """Left, top, right and bottom, clipped to the frame."""
        ring_m = self.centre_m[:2] + (self.radius_m + margin_m) * _CIRCLE
        heights_m = np.repeat([self.low_m[2] - margin_m / 2, self.high_m[2] + margin_m], 12)
        points_m = np.column_stack([np.tile(ring_m, (2, 1)), heights_m])
        points_m = transform(inverse(object_from_camera), points_m)
        points_m[:, 2] = points_m[:, 2].clip(min=0.01)
        pixels = project(points_m, frame.intrinsics)
        box = np.stack([pixels.min(axis=0), pixels.max(axis=0)])
        return np.asarray(box.clip(0, frame.depth_m.shape[::-1]).astype(int).ravel())


@dataclass(frozen=True)
class Sighting:
    frame: Frame  # a window of the whole frame
    factor: int  # by which the view is smaller than the window
    color_rgb: Array  # at the view's size
    view: View

    def pixels_at(self, points_m: Array) -> Array:
        """The flat index of each of these camera-frame points that the view confirms."""
        surface = self.view.surface
        height, width = self.view.mask.shape
        columns, rows = np.rint(project(points_m, surface.intrinsics)).astype(int).T
        rows, columns = rows.clip(0, height - 1), columns.clip(0, width - 1)
        slack_m = 0.004 + 3 * surface.noise_m(points_m[:, 2])
        agrees = np.abs(surface.depth_m[rows, columns] - points_m[:, 2]) < slack_m
        return np.asarray((rows * width + columns)[agrees & self.view.mask[rows, columns]])

    def pieces_among(self, candidates: list[Array], known_m: Array) -> list[Array]:
        """The candidates that the known points of the object fall on, the one with most first.

        A candidate that is mostly new is a neighbour that the object touches, not the object.
        """
        near: Array = np.zeros(self.view.mask.shape, np.uint8)
        near.flat[self.pixels_at(known_m)] = 1
        spacing = round(np.sqrt(np.count_nonzero(self.view.mask) / max(len(known_m), 1)))
        near = cv2.dilate(near, np.ones((2 * min(spacing, 4) + 1,) * 2, np.uint8)).ravel()
        counted = sorted(((np.count_nonzero(near[c]), c) for c in candidates), key=lambda p: -p[0])
        if not counted or counted[0][0] == 0:
            return []
        (count, best), *others = counted
        if count < _MIN_KNOWN_SHARE * len(best):
            return [best[near[best] > 0]]
        return [best, *(pixels for count, pixels in others if count > 0.5 * len(pixels))]

    def candidates(self, object_from_camera: Array) -> list[Array]:
        """The flat pixel indices of each object in the view."""
        surface = self.view.surface
        parts, count = split_into_parts(surface, self.view.mask)
        return group_parts(parts, count, surface, self.color_rgb, object_from_camera)


def look(frame: Frame, object_from_camera: Array, extent: Extent) -> Sighting | None:
    """Cut out and prepare the place where this pose puts the object; None if out of view."""
    factor = working_factor(frame.intrinsics)
    # On the grid of the whole frame's view, so that its segments fall on whole pixels here.
    box = extent.pixel_box(frame, object_from_camera, _MARGIN_M) // factor * factor
    left, top, right, bottom = box.tolist()
    if min(right - left, bottom - top) < 12 * factor:
        return None
    window = frame if extent.is_scene else frame.window(left, top, right, bottom)
    surface = measure_surface(window.depth_m, window.intrinsics, factor)
    support, clear_m = None, -np.inf
    if extent.is_supported:
        support, clear_m = _measure_support(surface, object_from_camera, extent)
    solid, empty = _classify(
        surface.points_m,
        object_from_camera,
        object_from_camera[2].copy() if support is None else support,
        clear_m,
        extent.centre_m,
        extent.radius_m + _MARGIN_M,
    )
    color_rgb = shrink_color(window.color_rgb, factor)
    return Sighting(window, factor, color_rgb, make_view(surface, color_rgb, solid, empty, support))


def _measure_support(
    surface: Surface, object_from_camera: Array, extent: Extent
) -> tuple[Array | None, float]:
    """The plane near the guessed one, if it shows, and the height that is safely above it."""
    stride = max(1, round(np.sqrt(surface.depth_m.size / 900)))
    up = object_from_camera[2, :3].astype(np.float32)
    rows, columns = (np.arange(0, size, stride) for size in surface.depth_m.shape)
    pixels = np.add.outer(rows * surface.intrinsics.width, columns).ravel()
    pixels = pixels[surface.normals.reshape(-1, 3).take(pixels, axis=0) @ up > 0.8]
    points_m = transform(object_from_camera, surface.points_m.reshape(-1, 3).take(pixels, axis=0))
    heights_m = points_m[:, 2]
    terms = points_m.astype(np.float64)
    terms[:, 2] = 1
    distance_m = np.hypot(*(points_m[:, :2] - extent.centre_m[:2]).T)
    # The object's own flat top must not pass for its support.
    usable = np.where(
        distance_m < extent.radius_m, heights_m < 0.004, distance_m < extent.radius_m + 0.15
    )
    errors_m, reach_m = heights_m, 0.015
    for _ in range(3):
        on = usable & (np.abs(errors_m) < reach_m)
        if on.sum() < _MIN_SUPPORT_POINTS:
            return None, 0.005
        # The ridge holds the guessed tilt where only a strip of the support is seen.
        used = terms.T * on
        slope = np.linalg.solve(used @ terms + _RIDGE, used @ heights_m)
        errors_m = heights_m - terms @ slope
        reach_m = 0.0015 + 3 * float(np.abs(errors_m[on]).mean())
    equation = np.array([-slope[0], -slope[1], 1, -slope[2]]) @ object_from_camera
    return equation / np.linalg.norm(equation[:3]), reach_m


@kernel
def _classify(
    points_m: Array,
    object_from_camera: Array,
    support: Array,
    clear_m: float,
    centre_m: Array,
    radius_m: float,
) -> tuple[Array, Array]:
    """What may be the object, and what proves its absence: the support, or something farther."""
    solid = np.zeros(points_m.shape[:2], np.bool_)
    empty = np.zeros(points_m.shape[:2], np.bool_)
    a, b = object_from_camera[0], object_from_camera[1]
    eye_x, eye_y = a[3] - centre_m[0], b[3] - centre_m[1]
    for row in range(points_m.shape[0]):
        for column in range(points_m.shape[1]):
            x, y, z = points_m[row, column, 0], points_m[row, column, 1], points_m[row, column, 2]
            if z == 0:
                continue
            east, north = (
                a[0] * x + a[1] * y + a[2] * z + eye_x,
                b[0] * x + b[1] * y + b[2] * z + eye_y,
            )
            if support[0] * x + support[1] * y + support[2] * z + support[3] < clear_m:
                empty[row, column] = True
            elif east * east + north * north < radius_m * radius_m:
                solid[row, column] = True
            else:
                empty[row, column] = east * eye_x + north * eye_y < 0
    return solid, empty
