"""What a group of points stands on, and whether it is an object or a scrap of the room."""

import numpy as np

from ..frames import Array
from .layout import Layout
from .planes import MAX_OBJECT_M, Plane, inside, place
from .points import sides

MIN_PIXELS = 50  # at the working size
_MIN_OBJECT_M = 0.025
_FLECK_M2 = 0.03**2
_MIN_HOVER_M = 0.06
_MIN_LEG_M = 0.3


def find_support(points_m: Array, layout: Layout) -> Plane | None:
    """The highest level plane under the points: a turntable's plate rather than the table."""
    count = len(points_m)
    best, least_m = None, np.inf
    for plane in layout.level:
        x_m, y_m, heights_m = place(points_m, plane.plane_from_camera)
        heights_m.sort()
        bottom_m, middle_m = heights_m[count // 20], heights_m[count // 2]
        if (
            bottom_m < (-0.015 if plane in layout.supports else -0.005)
            or not 0.003 < middle_m < least_m
        ):
            continue
        # A box's top is among the level planes, but the box does not stand on it.
        if plane not in layout.supports and heights_m[count // 10] < 0.004:
            continue
        # Objects hide the table behind them, so one that reaches down to it gets more room.
        stands = plane is layout.supports[0] and bottom_m < 0.03
        # Seen at a grazing angle, a table returns depth only close to the camera.
        is_grazing = plane.equation[3] < 0.3 * points_m[0, 2]
        room_m = (0.5 if is_grazing else 0.1) if stands else 0.04
        if np.count_nonzero(inside(x_m, y_m, plane.outline_m, room_m)) > count / 2:
            best, least_m = plane, middle_m
    return best


def is_object(
    points_m: Array,
    pixel_count: int,
    area_m2: float,
    clearance: Array,
    borders: int,
    support: Plane | None,
    layout: Layout,
) -> bool:
    """`points_m` and `clearance` are a sample; `borders` counts those of the view that it meets."""
    if not _MIN_OBJECT_M < max(sides(points_m)) < MAX_OBJECT_M:
        return False
    if support is None:
        return _is_held_up(points_m, pixel_count, clearance, borders, layout)
    main = layout.supports[0]
    if area_m2 < _FLECK_M2 and support.height_m(points_m).min() > _MIN_HOVER_M:
        return False  # a fleck of a grazing surface, or of a mostly hidden one
    if support is main:
        # A bump barely clear of the noise is the support itself.
        return bool(np.count_nonzero(clearance > 1.8) > 0.1 * len(clearance))
    if main.height_m(support.centre_m) > 0:
        return True
    # Below the main support lie a floor's noise, chairs, and the table's own legs.
    heights_m = np.sort(support.height_m(points_m))
    bottom_m, top_m = heights_m[0], heights_m[-1 - len(heights_m) // 10]
    is_leg = top_m > _MIN_LEG_M and main.covers(points_m, 0.1).mean() > 0.5
    stands = bottom_m < 0.05 and 0.025 * points_m[0, 2] < top_m < MAX_OBJECT_M
    return bool(stands and not is_leg and not borders and pixel_count > 4 * MIN_PIXELS)


def _is_held_up(
    points_m: Array, pixel_count: int, clearance: Array, borders: int, layout: Layout
) -> bool:
    """Shown to the camera, or on a surface out of sight. A chair at the table is neither."""
    if layout.supports:
        is_behind = points_m[:, 2].min() > layout.supports[0].centre_m[2] + 0.15
        if is_behind or np.count_nonzero(clearance < 0) > 0.05 * len(clearance):
            return False
    return borders <= 1 and pixel_count > (20 if borders else 8) * MIN_PIXELS
