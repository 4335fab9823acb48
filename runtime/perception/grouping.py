"""Which convex parts make one object: a mug's wall, inside and handle, but not its neighbour."""

import heapq
import math
from collections.abc import Callable, Mapping
from itertools import combinations

import cv2
import numpy as np

from ..frames import Array
from ..geometry import project, unit
from .pieces import TOUCHING, Piece, measure_pieces
from .surface import Surface

_SPECK_M2 = 0.025**2
_KNOB_M2 = 0.04**2
_BODY_M2 = 0.06**2  # a piece this large is likely an object of its own
_APPENDAGE_SHARE = 0.15
_SAME_RIM_M = 0.02
_MAX_SPAN_M = 0.3
_SAME_COLOR = 9.0
_BRANCHED = 0.1  # the share of a piece's convex outline through which the background shows


def group_parts(
    parts: Array,
    count: int,
    surface: Surface,
    color_rgb: Array,
    support_from_camera: Array,
    instance_of: Mapping[int, int] | None = None,
) -> list[Array]:
    """The flat pixel indices of each object. Parts of one instance are joined, of two never."""
    groups = _Groups(
        parts, surface, *measure_pieces(parts, count, surface, color_rgb, support_from_camera)
    )
    groups.join_instances(instance_of or {})
    groups.join_neighbours(_belong_together)
    groups.join_neighbours(groups.are_limbs)
    groups.join_across_occluders()
    return [piece.pixels for piece in groups.pieces.values()]


class _Groups:
    def __init__(
        self,
        parts: Array,
        surface: Surface,
        pieces: dict[int, Piece],
        borders: dict[int, dict[int, Array]],
    ) -> None:
        self.pieces = pieces
        self._parts, self._surface, self._borders = parts, surface, borders
        self._instance_of: dict[int, int] = {}

    def join_instances(self, instance_of: Mapping[int, int]) -> None:
        first: dict[int, int] = {}
        for number, instance in instance_of.items():
            self._instance_of[number] = instance
            if first.setdefault(instance, number) != number:
                self._join(number, first[instance])

    def join_neighbours(self, rule: Callable[[Piece, Piece, Array], bool]) -> None:
        """Smallest first, each into the neighbour it touches most; a grown piece is tried again."""
        pending = sorted((piece.area_m2, number) for number, piece in self.pieces.items())
        while pending:
            area_m2, number = heapq.heappop(pending)
            piece = self.pieces.get(number)
            if piece is None or piece.area_m2 != area_m2:
                continue
            borders = self._borders[number]
            for other in sorted(borders, key=lambda n: -borders[n].item(TOUCHING)):
                pair = piece, self.pieces[other]
                small, large = pair if area_m2 <= pair[1].area_m2 else pair[::-1]
                if self._may_join(number, other) and rule(small, large, borders[other]):
                    self._join(number, other)
                    heapq.heappush(pending, (self.pieces[other].area_m2, other))
                    break

    def are_limbs(self, small: Piece, large: Piece, border: Array) -> bool:
        """A tool is no simple solid: one of its arms ends in a head, a grip or a battery."""
        neighbours, near, _, _ = border.tolist()
        if near < 0.4 * neighbours or small.area_m2 < _SPECK_M2 or _color_gap(small, large) > 4:
            return False
        if abs(small.top_m - large.top_m) > _SAME_RIM_M + 0.15 * large.top_m:
            return False
        if near > 0.5 * cv2.arcLength(small.outline, True) and small.area_m2 > _KNOB_M2:
            return False
        if small.is_hollow or large.is_hollow:
            return False
        return self._is_branched(small) or self._is_branched(large)

    def join_across_occluders(self) -> None:
        """The two ends of a box that show on either side of a nearer object."""
        sizeable = [number for number, piece in self.pieces.items() if piece.area_m2 > _KNOB_M2]
        for one, other in combinations(sizeable, 2):
            if one in self.pieces and other in self.pieces and self._may_join(one, other):
                ends = self.pieces[one], self.pieces[other]
                if _are_in_line(*ends) and self._is_hidden_between(*ends):
                    self._join(one, other)

    def _is_branched(self, piece: Piece) -> bool:
        left, top, width, height = cv2.boundingRect(piece.outline)
        hull = np.zeros((height, width), np.uint8)
        cv2.fillConvexPoly(hull, piece.outline - (left, top), (1,))
        window = np.s_[top : top + height, left : left + width]
        behind = (self._parts[window] == 0) & (self._surface.depth_m[window] > 0)
        return bool(np.count_nonzero(hull & behind) > _BRANCHED * np.count_nonzero(hull))

    def _is_hidden_between(self, one: Piece, other: Piece) -> bool:
        """Nothing behind the line that joins them shows, and something covers it."""
        line_m = one.centre_m + np.linspace(0, 1, 24)[:, None] * (other.centre_m - one.centre_m)
        columns, rows = np.rint(project(line_m, self._surface.intrinsics)).astype(int).T
        depth_m = self._surface.depth_m[rows, columns]
        beyond_m = (depth_m - line_m[:, 2])[depth_m > 0]
        return bool(np.sum(beyond_m < -0.02) >= 4 and beyond_m.max() < 0.015)

    def _may_join(self, one: int, other: int) -> bool:
        return one not in self._instance_of or other not in self._instance_of

    def _join(self, number: int, into: int) -> None:
        self.pieces[into] = self.pieces[into].joined(self.pieces.pop(number))
        if number in self._instance_of:
            self._instance_of[into] = self._instance_of.pop(number)
        kept = self._borders[into]
        for other, border in self._borders.pop(number).items():
            del self._borders[other][number]
            if other != into:
                total = border + kept[other] if other in kept else border
                kept[other] = self._borders[other][into] = total


def _belong_together(small: Piece, large: Piece, border: Array) -> bool:
    neighbours, near, touching, color_step = border.tolist()
    if touching and small.area_m2 < _SPECK_M2:
        return True
    if _are_one_vessel(small, large):
        return True
    if not near:
        return False
    color_gap = _color_gap(small, large)
    same_color = _SAME_COLOR * (1 if small.area_m2 < _BODY_M2 else 0.6)
    has_same_top = abs(small.top_m - large.top_m) < _SAME_RIM_M / 2
    if color_gap < 1 and has_same_top:
        same_color = 1.5 * _SAME_COLOR  # a lid and its wall, of which one is in the shade
    # A few pixels in contact prove little where the rest of the border is a step in depth.
    if touching > 0.2 * neighbours and color_step < same_color * touching:
        return True
    is_alike = color_gap < 2 or (small.is_hollow and large.is_hollow)
    if is_alike and (_holds(small, large) or _holds(large, small)):
        return True
    if small.area_m2 > _BODY_M2:
        return False
    if color_gap < (2 if has_same_top else 1) and near > 0.3 * neighbours:
        return True
    if _holds(large, small) or (touching and _is_lid(small, large)):
        return True
    return _is_appendage(small, large, touching > 0)


def _is_appendage(small: Piece, large: Piece, is_touching: bool) -> bool:
    """A handle, a cap or a spout hangs on its body; a small object stands by itself."""
    if small.area_m2 > _APPENDAGE_SHARE * large.area_m2:
        return False
    hangs = small.bottom_m > large.bottom_m + 0.01
    if is_touching:
        return hangs or small.area_m2 < _KNOB_M2
    if small.area_m2 < _KNOB_M2:
        return hangs or small.area_m2 < _SPECK_M2
    return hangs and small.top_m < large.top_m and _color_gap(small, large) < 2


def _holds(outer: Piece, inner: Piece) -> bool:
    """A bowl and its floor, or a rim and what shows through it."""
    if inner.top_m > outer.top_m + _SAME_RIM_M / 2 or inner.overhang_m(outer) > 0.03:
        return False
    return outer.is_hollow or len(outer.pixels) < 0.45 * cv2.contourArea(outer.outline)


def _is_lid(small: Piece, large: Piece) -> bool:
    is_flat = small.top_m - small.bottom_m < min(_SAME_RIM_M, large.top_m / 4)
    return is_flat and abs(small.top_m - large.top_m) < _SAME_RIM_M / 2


def _color_gap(one: Piece, other: Piece) -> float:
    """Between their mean colours, in units of what is still the same colour."""
    return math.dist(one.color_lab, other.color_lab) / _SAME_COLOR


def _are_one_vessel(small: Piece, large: Piece) -> bool:
    """A far inner wall and a near outer wall, which end at one rim and share one round outline."""
    if abs(small.top_m - large.top_m) > _SAME_RIM_M or not (small.is_hollow or large.is_hollow):
        return False
    return small.joined(large).width_m < 1.3 * max(small.width_m, large.width_m)


def _are_in_line(one: Piece, other: Piece) -> bool:
    """Equal in height and alike in colour, and one's surface goes on in the other's."""
    if abs(one.top_m - other.top_m) > _SAME_RIM_M or _color_gap(one, other) > 3:
        return False
    if math.dist(one.centre_m, other.centre_m) > _MAX_SPAN_M:
        return False
    normal, other_normal = unit(one.normal), unit(other.normal)
    offset_m = (one.centre_m - other.centre_m) @ (normal + other_normal) / 2
    return bool(normal @ other_normal > 0.95 and abs(offset_m) < 0.01)
