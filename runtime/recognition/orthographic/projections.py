"""The three orthographic projections of an aligned cloud, and GOOD's descriptor."""

import cv2
import numpy as np

from ...cloud import Cloud
from ...crops import CROP_PIXELS, Crop
from ...frames import Array
from ...kernels import kernel

_MARGIN_M = 0.02
# Each view's right, up, and the axis that points at the viewer.
_VIEWS = np.array([(0, 1, 2), (2, 0, 1), (1, 2, 0)])
_GREY = 160
_CONVERSIONS = {"hsv": cv2.COLOR_RGB2HSV_FULL, "yuv": cv2.COLOR_RGB2YUV}


class Projections:
    """All three share one square, whose side is the box's longest edge and a margin."""

    def __init__(self, cloud: Cloud, bins: int) -> None:
        self._cloud = cloud
        self.counts, self._nearest = _project(cloud.points_m, _VIEWS, bins, _MARGIN_M)

    @property
    def entropies(self) -> Array:
        own = (counts[counts > 0] / len(self._cloud.points_m) for counts in self.counts)
        return np.array([-shares @ np.log2(shares) for shares in own])

    def good(self) -> Array:
        """The view of highest entropy, and then the others, the one of lower variance first."""
        shares = self.counts.reshape(3, -1) / len(self._cloud.points_m)
        places = np.arange(shares.shape[1])
        variances = shares @ places**2 - (shares @ places) ** 2
        variances[self.entropies.argmax()] = -1
        return np.asarray(shares[variances.argsort(kind="stable")].ravel(), np.float32)

    def shape_pictures(self) -> list[Crop]:
        greys = ((counts * (255 / counts.max())).astype(np.uint8) for counts in self.counts)
        return [_whole(cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)) for grey in greys]

    def color_picture(self, space: str) -> Crop:
        """The thesis's: the nearest point in each cell of the view of highest entropy."""
        picture = self._colors(self._nearest[self.entropies.argmax()])
        return _whole(cv2.cvtColor(picture, _CONVERSIONS[space]) if space != "rgb" else picture)

    def filled_picture(self) -> Crop:
        """Along z, with the gaps between points filled. Its mask keeps black apart from empty."""
        nearest = _filled(self._nearest[0])
        mask = _resized((nearest >= 0).astype(np.float32)) > 0.5
        return Crop(_resized(self._colors(nearest)), mask)

    def _colors(self, nearest: Array) -> Array:
        colors_rgb = self._cloud.colors_rgb
        if colors_rgb is None:
            colors_rgb = np.full(self._cloud.points_m.shape, _GREY, np.uint8)
        return np.vstack([colors_rgb, np.zeros(3, np.uint8)]).take(nearest, axis=0)


def _filled(nearest: Array) -> Array:
    """A gap between points takes the closest one. In a sparse cloud, wider ones count as gaps."""
    is_seen = (nearest >= 0).astype(np.uint8)
    _, closest = cv2.distanceTransformWithLabels(
        1 - is_seen, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    rows, columns = np.nonzero(is_seen)
    spacing = np.sqrt(4 * np.pi * rows.std() * columns.std() / len(rows))  # as on an ellipse
    reach = max(len(nearest) // 30, min(round(2 * spacing), len(nearest) // 8), 1)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * reach + 1,) * 2)
    # Without a border, the space between the cloud and the picture's edge would be a gap.
    is_inside = cv2.morphologyEx(np.pad(is_seen, reach), cv2.MORPH_CLOSE, disc, borderValue=0)
    is_inside = is_inside[reach:-reach, reach:-reach]
    return np.where(is_inside, nearest[nearest >= 0][closest.astype(np.intp) - 1], -1)


def _resized(picture: Array) -> Array:
    interpolation = cv2.INTER_AREA if len(picture) > CROP_PIXELS else cv2.INTER_LINEAR
    return cv2.resize(picture, (CROP_PIXELS, CROP_PIXELS), interpolation=interpolation)


def _whole(picture: Array) -> Crop:
    return Crop(_resized(picture), np.ones((CROP_PIXELS, CROP_PIXELS), bool))


@kernel
def _project(points_m: Array, views: Array, bins: int, margin_m: float) -> tuple[Array, Array]:
    """Each cell's number of points, and the one nearest the viewer, or -1."""
    low_m, high_m = points_m[0].copy(), points_m[0].copy()
    for point_m in points_m:
        for axis in range(3):
            low_m[axis] = min(low_m[axis], point_m[axis])
            high_m[axis] = max(high_m[axis], point_m[axis])
    side_m = max(high_m[0] - low_m[0], high_m[1] - low_m[1], high_m[2] - low_m[2]) + margin_m
    counts = np.zeros((3, bins, bins), np.int32)
    nearest = np.full((3, bins, bins), -1, np.int32)
    for view in range(3):
        right, up, out = views[view, 0], views[view, 1], views[view, 2]
        for index in range(len(points_m)):
            point_m = points_m[index]
            across = (point_m[right] - (low_m[right] + high_m[right]) / 2) / side_m
            down = ((low_m[up] + high_m[up]) / 2 - point_m[up]) / side_m
            # A flat cloud lies on the middle line, where rounding must not split it in two.
            row = min(int((down + 0.50001) * bins), bins - 1)
            column = min(int((across + 0.50001) * bins), bins - 1)
            counts[view, row, column] += 1
            held = nearest[view, row, column]
            if held < 0 or point_m[out] > points_m[held, out]:
                nearest[view, row, column] = index
    return counts, nearest
