"""The objects in one frame, found by shape alone: no class is known here."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ..crops import Crop, cut_out
from ..frames import Array, Frame
from .foreground import find_foreground
from .grouping import group_parts
from .layout import find_layout
from .outline import fill_outline
from .overlap import Instances, assign_instances, shrink_instances
from .parts import split_into_parts
from .placement import MIN_PIXELS, find_support, is_object
from .planes import Plane, plane_frame, view_borders
from .points import centre_of
from .surface import Surface, measure_surface, shrink_color, working_factor
from .waists import cut_waists

UPRIGHT_CAMERA = np.array([0.0, -1.0, 0.0, 0.0])


@dataclass(frozen=True)
class Segment:
    box_xyxy: tuple[int, int, int, int]  # right and bottom are one past the last pixel
    mask: Array  # bool, the size of the box
    points_m: Array  # (n, 3): the visible surface, in the camera frame
    support: Plane | None  # what it stands on, or is held over

    @cached_property
    def position_m(self) -> Array:
        return centre_of(self.points_m)

    @property
    def window(self) -> tuple[slice, slice]:
        left, top, right, bottom = self.box_xyxy
        return np.s_[top:bottom, left:right]

    def crop(self, frame: Frame) -> Crop:
        pixel_m = float(self.position_m[2]) / frame.intrinsics.fx
        return cut_out(frame.color_rgb[self.window], self.mask, pixel_m)


def segment(frame: Frame, instances: Instances | None = None) -> list[Segment]:
    """The objects in view, from left to right. Instance masks overrule shape in grouping parts."""
    factor = working_factor(frame.intrinsics)
    masks = [] if instances is None else shrink_instances(instances, frame.depth_m.shape, factor)
    surface = measure_surface(frame.depth_m, frame.intrinsics, factor)
    if np.count_nonzero(surface.seen) < MIN_PIXELS:
        return []
    layout = find_layout(surface)
    foreground, clearance = find_foreground(surface, layout)
    parts, count = split_into_parts(surface, foreground)
    color_rgb = shrink_color(frame.color_rgb, factor)
    count = cut_waists(parts, count, surface, color_rgb)
    instance_of = assign_instances(parts, count, masks, surface.seen) if masks else None
    ground = plane_frame(layout.supports[0].equation if layout.supports else UPRIGHT_CAMERA)
    segments = []
    for pixels in group_parts(parts, count, surface, color_rgb, ground, instance_of):
        if len(pixels) < MIN_PIXELS:
            continue
        sample = pixels[:: len(pixels) // 200 + 1]
        sample_m = surface.points_m.reshape(-1, 3).take(sample, axis=0)
        support = find_support(sample_m, layout)
        borders = view_borders(surface, *np.divmod(pixels, surface.intrinsics.width), 0)
        area_m2 = len(pixels) * (centre_of(sample_m)[2] / surface.intrinsics.fx) ** 2
        if is_object(
            sample_m, len(pixels), area_m2, clearance.take(sample), borders, support, layout
        ):
            segments.append(make_segment(pixels, surface, factor, support))
    return sorted(segments, key=lambda found: found.box_xyxy)


def make_segment(pixels: Array, surface: Surface, factor: int, support: Plane | None) -> Segment:
    """From flat pixel indices of the surface, which is `factor` times smaller than the frame."""
    points_m = surface.points_m.reshape(-1, 3).take(pixels, axis=0)
    small, left, top = fill_outline(pixels, points_m, surface, support)
    height, width = small.shape
    mask = cv2.resize(small, (width * factor, height * factor)) > 100
    box = left * factor, top * factor, (left + width) * factor, (top + height) * factor
    return Segment(box, mask, points_m, support)
