"""GOOD's reference frame: the same for a cloud however it is turned, moved or ordered."""

import numpy as np

from ...cloud import Cloud
from ...geometry import group_means

_STRAY = 2.5  # times as far from the centroid as nine points in ten lie
_NO_SIGN = 1e-5  # of a third moment, in units of the cloud's radius: rounding could flip it


def aligned(cloud: Cloud) -> Cloud:
    """The origin is the centroid, x and y are the two largest principal axes, and z is x cross y.

    z points where the surface bulges, which for one view is towards the camera, and x along the
    longer tail. Where a symmetry leaves one of these open, y's longer tail decides.
    """
    points_m = cloud.points_m.T.astype(np.float64, order="C")
    points_m -= points_m.mean(axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(points_m @ points_m.T / points_m.shape[1])
    y_axis, x_axis = axes[:, 1], axes[:, 2]
    points_m = np.array([x_axis, y_axis, np.cross(x_axis, y_axis)]) @ points_m
    x, y, z = points_m / (np.sqrt(abs(variances.sum())) or 1)
    moments = np.array([x @ (x * x), y @ (y * y), -z @ (x * x + y * y)]) / len(x)
    signs = np.where(moments < 0, -1, 1)
    # A rotation keeps the product of the signs at 1, so one of them follows from the others.
    follower = 1 if abs(moments[[0, 2]]).min() > _NO_SIGN else abs(moments).argmin()
    signs[follower] *= signs.prod()
    return Cloud(cloud.name, (points_m.T * signs).astype(np.float32, order="C"), cloud.colors_rgb)


def without_strays(cloud: Cloud) -> Cloud:
    """One flying point would shrink every picture."""
    squares_m2 = ((cloud.points_m - cloud.points_m.mean(axis=0, dtype=float)) ** 2).sum(axis=1)
    is_near = squares_m2 <= _STRAY**2 * np.quantile(squares_m2, 0.9)
    if is_near.all():
        return cloud
    colors_rgb = None if cloud.colors_rgb is None else cloud.colors_rgb[is_near]
    return Cloud(cloud.name, cloud.points_m[is_near], colors_rgb)


def evened(cloud: Cloud, points: int) -> Cloud:
    """An aligned cloud, averaged over cubes of a size that leaves at most so many points."""
    side_m = 3.5 * radius_m(cloud) / points**0.5 + 1e-6
    even = _averaged(cloud, side_m)
    if len(even.points_m) < 0.7 * min(points, len(cloud.points_m)):
        side_m *= 1.05 * (len(even.points_m) / points) ** 0.5
        even = _averaged(cloud, side_m)
    while len(even.points_m) > points:
        side_m *= 1.05 * (len(even.points_m) / points) ** 0.5
        even = _averaged(cloud, side_m)
    return even


def radius_m(cloud: Cloud) -> float:
    """Of an aligned cloud: the root mean square."""
    return float(np.linalg.norm(cloud.points_m) / np.sqrt(len(cloud.points_m)))


def _averaged(cloud: Cloud, side_m: float) -> Cloud:
    cells = np.rint(cloud.points_m / side_m).astype(np.int64) + 2**19
    _, owners = np.unique(cells @ (1, 2**20, 2**40), return_inverse=True)
    colors_rgb = None if cloud.colors_rgb is None else group_means(owners, cloud.colors_rgb).round()
    return Cloud(
        cloud.name,
        group_means(owners, cloud.points_m).astype(np.float32),
        None if colors_rgb is None else colors_rgb.astype(np.uint8),
    )
