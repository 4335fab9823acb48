"""The objects in one frame, found by shape alone: no class is known here."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..crops import Crop, cut_out
from ..frames import Array, Frame
from .foreground import find_foreground
from .grouping import group_parts
from .parts import split_into_parts
from .planes import (
    MAX_OBJECT_M,
    Layout,
    Plane,
    find_layout,
    plane_frame,
    view_borders,
)
from .surface import Surface, measure_surface, shrink_color, working_factor

_MIN_OBJECT_M = 0.025
_MIN_PIXELS = 50  # at the working size
UPRIGHT_CAMERA = np.array([0.0, -1.0, 0.0, 0.0])


@dataclass(frozen=True)
class Segment:
    box_xyxy: tuple[int, int, int, int]  # right and bottom are one past the last pixel
    mask: Array  # bool, the size of the box
    points_m: Array  # (n, 3): the visible surface, in the camera frame
    support: Plane | None  # what it stands on, or is held over

    @property
    def position_m(self) -> Array:
        return np.asarray(self.points_m.mean(axis=0, dtype=np.float64))

    @property
    def window(self) -> tuple[slice, slice]:
        left, top, right, bottom = self.box_xyxy
        return np.s_[top:bottom, left:right]

    def crop(self, frame: Frame) -> Crop:
        pixel_m = float(self.position_m[2]) / frame.intrinsics.fx
        return cut_out(frame.color_rgb[self.window], self.mask, pixel_m)


def segment(frame: Frame) -> list[Segment]:
    """The objects in view, from left to right."""
    factor = working_factor(frame.intrinsics)
    surface = measure_surface(frame.depth_m, frame.intrinsics, factor)
    if np.count_nonzero(surface.depth_m) < _MIN_PIXELS:
        return []
    layout = find_layout(surface)
    foreground, clearance = find_foreground(surface, layout)
    parts, count = split_into_parts(surface, foreground)
    color_rgb = shrink_color(frame.color_rgb, factor)
    ground = layout.supports[0].equation if layout.supports else UPRIGHT_CAMERA
    segments = []
    for pixels in group_parts(parts, count, surface, color_rgb, plane_frame(ground)):
        if len(pixels) < _MIN_PIXELS:
            continue
        rows, columns = np.divmod(pixels, surface.intrinsics.width)
        points_m = surface.points_m[rows, columns]
        support = _support(points_m, layout)
        borders = view_borders(surface, rows, columns, 0)
        if _is_object(points_m, support, layout, clearance[rows, columns], borders):
            segments.append(make_segment(pixels, surface, factor, support))
    return sorted(segments, key=lambda found: found.box_xyxy)


def _support(points_m: Array, layout: Layout) -> Plane | None:
    """The highest level plane under the points: a turntable's plate rather than the table."""
    sample_m = points_m[:: len(points_m) // 200 + 1]
    under = [
        plane
        for plane in layout.level
        if np.quantile(plane.height_m(sample_m), 0.05) > -0.005
        and np.median(plane.height_m(sample_m)) > 0.005
        and plane.covers(sample_m, margin_m=0.04).mean() > 0.5
        and (plane in layout.supports or np.mean(np.abs(plane.height_m(sample_m)) < 0.004) < 0.1)
    ]
    return min(under, key=lambda plane: plane.height_m(sample_m).mean(), default=None)


def _is_object(
    points_m: Array, support: Plane | None, layout: Layout, clearance: Array, borders: int
) -> bool:
    extent_m = float(np.ptp(points_m, axis=0).max())
    if not _MIN_OBJECT_M < extent_m < MAX_OBJECT_M:
        return False
    if support is None:
        # Held up to the camera, or on a surface out of sight; a chair at the table is neither.
        if layout.supports and np.quantile(clearance, 0.05) < 0:
            return False
        return borders <= 1 and len(points_m) > (20 if borders else 8) * _MIN_PIXELS
    if support is layout.supports[0]:
        # A bump barely clear of the noise is the support itself.
        return bool(np.mean(clearance > 1.8) > 0.1)
    # Scraps on the floor, or on a far shelf, are mostly noise.
    rise_m = np.quantile(support.height_m(points_m), 0.9)
    return len(points_m) > 4 * _MIN_PIXELS and bool(rise_m > 0.025 * points_m[0, 2])


def make_segment(pixels: Array, surface: Surface, factor: int, support: Plane | None) -> Segment:
    """Gaps are closed: shiny and dark patches return no depth, yet belong to the object."""
    rows, columns = np.divmod(pixels, surface.intrinsics.width)
    top, left, pad = int(rows.min()), int(columns.min()), 3
    height, width = int(rows.max()) + 1 - top, int(columns.max()) + 1 - left
    small: Array = np.zeros((height + 2 * pad, width + 2 * pad), np.uint8)
    small[rows - top + pad, columns - left + pad] = 255
    small = cv2.morphologyEx(small, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    outlines = cv2.findContours(small, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    cv2.drawContours(small, outlines, -1, (255,), cv2.FILLED)
    mask = cv2.resize(small[pad:-pad, pad:-pad], (width * factor, height * factor)) > 100
    box = left * factor, top * factor, (left + width) * factor, (top + height) * factor
    return Segment(box, mask, surface.points_m[rows, columns], support)
