"""The flat parts of a scene, and which of them are tables, shelves, floors and walls."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..frames import Array
from ..geometry import unit
from ..kernels import kernel
from .surface import Surface

MAX_OBJECT_M = 0.6
_MAX_PLANES = 8
_SAMPLES = 5000
_GUESSES = 24
_MIN_SHARE = 0.012
_MIN_AGREEMENT = 0.8  # cosine between a point's normal and its plane's
_PARALLEL = np.cos(np.radians(12))


@dataclass(frozen=True, eq=False)
class Plane:
    plane_from_camera: Array  # z is the height over the plane, on the camera's side
    outline_m: Array  # (n, 2) float32: the convex hull of what was seen, in the plane's frame
    is_wide: bool  # too wide to be a face of an object

    @property
    def normal(self) -> Array:
        return self.plane_from_camera[2, :3]

    @property
    def equation(self) -> Array:
        return self.plane_from_camera[2]

    def height_m(self, points_m: Array) -> Array:
        equation = self.equation.astype(points_m.dtype)
        return np.asarray(points_m @ equation[:3] + equation[3])

    def covers(self, points_m: Array, margin_m: float = 0.02) -> Array:
        """Which points lie over or under the part of the plane that was seen."""
        return _inside(points_m, self.plane_from_camera, self.outline_m, margin_m)


@dataclass(frozen=True)
class Layout:
    level: list[Plane]  # all that face up, the main support first; tops of boxes too
    supports: list[Plane]  # the level ones that are no part of an object
    walls: list[Plane]


def tolerance_m(surface: Surface, depth_m: Array) -> Array:
    """How far a point of a real, slightly warped table strays from its plane."""
    return np.asarray(0.002 + 0.003 * depth_m + 1.5 * surface.noise_m(depth_m))


def find_layout(surface: Surface) -> Layout:
    planes, loose_m = _find_planes(surface)
    loads = [_load(plane, loose_m) for plane in planes]
    if not any(loads):
        return Layout([], [], [plane for plane in planes if plane.is_wide])
    support = planes[int(np.argmax(loads))]
    level = [p for p in planes if p is not support and p.normal @ support.normal > _PARALLEL]
    # Whatever is level and lower than the main support cannot be standing on it.
    others = [p for p in level if p.is_wide or p.equation[3] > support.equation[3]]
    walls = [p for p in planes if p.is_wide and p.normal @ support.normal <= _PARALLEL]
    return Layout([support, *level], [support, *others], walls)


def fit_plane(points_m: Array) -> Array:
    """The equation (a, b, c, d) with the camera on its positive side."""
    centre_m = points_m.mean(axis=0, dtype=np.float64)
    spread_m = points_m - centre_m
    normal = np.linalg.eigh(spread_m.T @ spread_m)[1][:, 0]
    normal = -normal if normal @ centre_m > 0 else normal
    return np.append(normal, -normal @ centre_m)


def plane_frame(equation: Array) -> Array:
    """`plane_from_camera`, with its origin at the foot of the camera."""
    normal = equation[:3]
    across = unit(np.cross(normal, np.eye(3)[np.argmin(np.abs(normal))]))
    matrix = np.eye(4)
    matrix[0, :3], matrix[1, :3], matrix[2] = across, np.cross(normal, across), equation
    return matrix


def _load(plane: Plane, loose_m: Array) -> float:
    """How much stands on a plane. A wall counts for little: cameras are mostly upright."""
    upness = -plane.normal[1]
    if upness < -0.3:
        return 0.0
    height_m = plane.height_m(loose_m)
    over = (height_m > 0.015) & (height_m < 0.4) & plane.covers(loose_m)
    # Dividing by height prefers a table to the floor round it.
    load = np.sum(1 / (0.1 + height_m[over]))
    return float(load * (0.15 + max(upness, 0.0)) + plane.is_wide)


def _find_planes(surface: Surface) -> tuple[list[Plane], Array]:
    """The largest connected planes, and the sampled points that lie on no wide one."""
    stride = max(1, round(np.sqrt(np.count_nonzero(surface.depth_m) / _SAMPLES)))
    grid_m = surface.points_m[::stride, ::stride]
    rows, columns = np.nonzero(grid_m[..., 2])
    points_m, normals = grid_m[rows, columns], surface.normals[::stride, ::stride][rows, columns]
    slack_m = tolerance_m(surface, points_m[:, 2])
    free, loose = np.ones(len(rows), bool), np.ones(len(rows), bool)
    fewest = max(20, _MIN_SHARE * len(rows))
    planes: list[Plane] = []
    for _ in range(_MAX_PLANES):
        on = _best_consensus(points_m, normals, slack_m, np.flatnonzero(free))
        if len(on) < fewest:
            break
        free[on] = False
        patches = _patches(rows[on], columns[on])
        sizes = np.bincount(patches)
        # Stray points and surfaces that the plane only cuts go; both halves of a table stay.
        largest, on = on[patches == sizes.argmax()], on[sizes[patches] >= 0.1 * sizes.max()]
        if len(on) < fewest:
            continue
        plane_from_camera = plane_frame(fit_plane(points_m[on]))
        flat_m = (points_m @ plane_from_camera[:2, :3].T).astype(np.float32)
        extent_m = max(cv2.minAreaRect(flat_m[largest])[1])
        borders = view_borders(surface, rows[largest] * stride, columns[largest] * stride, stride)
        is_wide = extent_m > (MAX_OBJECT_M / 2 if borders >= 2 else MAX_OBJECT_M)
        planes.append(Plane(plane_from_camera, cv2.convexHull(flat_m[on])[:, 0], is_wide))
        loose[on] = not is_wide
    return planes, points_m[loose]


def view_borders(surface: Surface, rows: Array, columns: Array, reach: int) -> int:
    """How many of the view's four borders these pixels come to."""
    left, top, right, bottom = surface.view_box
    gaps = columns.min() - left, rows.min() - top, right - columns.max(), bottom - rows.max()
    return sum(int(gap <= reach + 2) for gap in gaps)


def _patches(rows: Array, columns: Array) -> Array:
    image = np.zeros((rows.max() + 1, columns.max() + 1), np.uint8)
    image[rows, columns] = 1
    return np.asarray(cv2.connectedComponents(image, connectivity=4)[1][rows, columns])


@kernel
def _best_consensus(points_m: Array, normals: Array, slack_m: Array, free: Array) -> Array:
    """The points on the best plane that grows from a few evenly spread seeds."""
    count = len(free)
    x, y, z, nx, ny, nz, slack = np.empty((7, count), np.float32)
    for i, j in enumerate(free):
        x[i], y[i], z[i], slack[i] = points_m[j, 0], points_m[j, 1], points_m[j, 2], slack_m[j]
        nx[i], ny[i], nz[i] = normals[j, 0], normals[j, 1], normals[j, 2]
    best, on = np.zeros(count, np.float32), np.zeros(count, np.float32)
    for guess in range(min(_GUESSES, count)):
        seed = int((guess * 0.6180339887 + 0.3) % 1 * count)
        a, b, c = nx[seed], ny[seed], nz[seed]
        d = -(a * x[seed] + b * y[seed] + c * z[seed])
        for _ in range(4):
            for i in range(count):
                near = abs(a * x[i] + b * y[i] + c * z[i] + d) < slack[i]
                on[i] = near & (a * nx[i] + b * ny[i] + c * nz[i] > np.float32(_MIN_AGREEMENT))
            a, b, c, d = _refit(x, y, z, on)
        if on.sum() > best.sum():
            best, on = on, best
    return np.asarray(free[best > 0])


@kernel
def _refit(x: Array, y: Array, z: Array, on: Array) -> tuple[np.float32, ...]:
    """Least squares for inverse depth as a linear function of the pixel."""
    n = su = sv = sw = uu = uv = vv = uw = vw = 0.0
    for i in range(len(on)):
        w = on[i] / z[i]
        u, v = np.float64(x[i] * w), np.float64(y[i] * w)
        n, su, sv, sw = n + on[i], su + u, sv + v, sw + w
        uu, uv, vv, uw, vw = uu + u * u, uv + u * v, vv + v * v, uw + u * w, vw + v * w
    uu, uv, vv = uu - su * su / n + 1e-9, uv - su * sv / n, vv - sv * sv / n + 1e-9
    uw, vw = uw - su * sw / n, vw - sv * sw / n
    a, b = (uw * vv - vw * uv) / (uu * vv - uv * uv), (vw * uu - uw * uv) / (uu * vv - uv * uv)
    c = (sw - a * su - b * sv) / n
    scale = 1 / np.sqrt(a * a + b * b + c * c)
    return np.float32(-a * scale), np.float32(-b * scale), np.float32(-c * scale), np.float32(scale)


@kernel
def _inside(points_m: Array, plane_from_camera: Array, outline_m: Array, margin_m: float) -> Array:
    x, y = np.empty((2, len(points_m)), np.float32)
    for i, point in enumerate(points_m):
        u, v = plane_from_camera[0], plane_from_camera[1]
        x[i] = u[0] * point[0] + u[1] * point[1] + u[2] * point[2]
        y[i] = v[0] * point[0] + v[1] * point[1] + v[2] * point[2]
    inside = np.ones(len(points_m), np.bool_)
    for edge in range(len(outline_m)):
        ax, ay = outline_m[edge - 1, 0], outline_m[edge - 1, 1]
        dx, dy = outline_m[edge, 0] - ax, outline_m[edge, 1] - ay
        limit = np.float32(-margin_m * np.hypot(dx, dy))
        for i in range(len(x)):
            inside[i] &= dx * (y[i] - ay) - dy * (x[i] - ax) >= limit
    return inside
