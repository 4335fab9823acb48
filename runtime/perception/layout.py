"""Which of a scene's planes are tables, shelves, floors, turntables and walls."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ..frames import Array
from .planes import Plane, find_planes, inside, place
from .surface import Surface

_PARALLEL = np.cos(np.radians(12))
_MIN_SUPPORT_M = 0.12  # a bowl's floor has walls over it, yet supports nothing
_MIN_SHELF_M = 0.4
_MIN_PLATE_M = 0.15
_ROUND = 0.75  # an outline's share of its enclosing circle; a square's is 0.64


@dataclass(frozen=True)
class Layout:
    level: list[Plane]  # all that face up, the main support first; tops of boxes too
    supports: list[Plane]  # the level ones that are no part of an object
    walls: list[Plane]


def find_layout(surface: Surface) -> Layout:
    planes, loose_m = find_planes(surface)
    loads = [_load(plane, loose_m) for plane in planes]
    if not any(loads):
        return Layout([], [], [plane for plane in planes if plane.is_wide])
    main = planes[int(np.argmax(loads))]
    supports, tops, walls = [main], [], []
    for plane in planes:
        if plane is main:
            continue
        rise_m = float(main.height_m(plane.centre_m))
        if plane.normal @ main.normal <= _PARALLEL:
            walls += [plane] if plane.is_wide else []
        elif plane.is_wide or rise_m < 0:  # what is lower cannot be standing on the main support
            supports.append(plane)
        elif _is_plate(plane, rise_m) and _bears_something(plane, loose_m):
            supports.append(replace(plane, thickness_m=rise_m))
        elif plane.extent_m > _MIN_SHELF_M and _bears_something(plane, loose_m):
            supports.append(plane)
        else:
            tops.append(plane)
    return Layout(supports + tops, supports, walls)


def _load(plane: Plane, loose_m: Array) -> float:
    """How much stands on a plane. A wall counts for little: cameras are mostly upright."""
    upness = -plane.normal[1]
    if upness < -0.3 or plane.extent_m < _MIN_SUPPORT_M:
        return 0.0
    # Dividing by height prefers a table to the floor round it.
    load = np.sum(1 / (0.1 + _heights_over_m(plane, loose_m, margin_m=0.02)))
    return float(load * (0.15 + max(upness, 0.0)) + plane.is_wide)


def _bears_something(plane: Plane, loose_m: Array) -> bool:
    heights_m = _heights_over_m(plane, loose_m, margin_m=-0.015)
    return len(heights_m) >= 5 and bool(heights_m.min() < 0.04)


def _heights_over_m(plane: Plane, points_m: Array, margin_m: float) -> Array:
    x_m, y_m, height_m = place(points_m, plane.plane_from_camera)
    over = (height_m > 0.015) & (height_m < 0.4) & inside(x_m, y_m, plane.outline_m, margin_m)
    return np.asarray(height_m[over])


def _is_plate(plane: Plane, rise_m: float) -> bool:
    """Round, wide and low, unlike a box or a pot with something on top."""
    radius_m = cv2.minEnclosingCircle(plane.outline_m)[1]
    is_round = cv2.contourArea(plane.outline_m) > _ROUND * np.pi * radius_m**2
    return is_round and 2 * radius_m > max(_MIN_PLATE_M, 3 * rise_m)
