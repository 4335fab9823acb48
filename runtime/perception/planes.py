"""The flat parts of a scene."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ..frames import Array
from ..kernels import kernel
from .points import centre_of, hull, scatter
from .surface import Surface

MAX_OBJECT_M = 0.6
_MAX_PLANES = 8
_SAMPLES = 5000
_GUESSES = 24
_GUESS_SAMPLES = 1000
_MAX_GAP_M = 0.3
_MIN_SHARE = 0.012
_MIN_AGREEMENT = 0.8  # cosine between a point's normal and its plane's


@dataclass(frozen=True, eq=False)
class Plane:
    plane_from_camera: Array  # z is the height over the plane, on the camera's side
    outline_m: Array  # (n, 2) float32: the convex hull of what was seen, in the plane's frame
    centre_m: Array  # in the camera frame
    extent_m: float  # of its largest patch
    is_wide: bool  # too wide to be a face of an object
    thickness_m: float = 0.0  # of a turntable, down to what that stands on

    @property
    def normal(self) -> Array:
        return self.plane_from_camera[2, :3]

    @property
    def equation(self) -> Array:
        return np.asarray(self.plane_from_camera[2])

    def height_m(self, points_m: Array) -> Array:
        equation = self.equation.astype(points_m.dtype)
        return np.asarray(points_m @ equation[:3] + equation[3])

    def covers(self, points_m: Array, margin_m: float = 0.02) -> Array:
        """Which points lie over or under the part of the plane that was seen."""
        x_m, y_m, _ = place(np.ascontiguousarray(points_m, np.float32), self.plane_from_camera)
        return np.asarray(inside(x_m, y_m, self.outline_m, margin_m))


def tolerance_m(surface: Surface, depth_m: Array) -> Array:
    """How far a point of a real, slightly warped table strays from its plane."""
    return np.asarray(0.002 + 0.003 * depth_m + 1.5 * surface.noise_m(depth_m))


def fit_plane(points_m: Array) -> Array:
    """The equation (a, b, c, d) with the camera on its positive side."""
    centre_m = centre_of(points_m)
    normal = cv2.eigen(scatter(points_m, centre_m))[2][-1]
    equation = np.array([*normal, -normal @ centre_m])
    return equation if equation[3] >= 0 else -equation


def plane_frame(equation: Array) -> Array:
    """`plane_from_camera`, with its origin at the foot of the camera."""
    a, b, c, d = equation.tolist()  # NumPy is slow for one vector
    across = max((0, c, -b), (-c, 0, a), (b, -a, 0), key=lambda each: math.hypot(*each))
    x, y, z = (part / math.hypot(*across) for part in across)
    along = b * z - c * y, c * x - a * z, a * y - b * x
    return np.array([(x, y, z, 0), (*along, 0), (a, b, c, d), (0, 0, 0, 1)], np.float64)


def find_planes(surface: Surface) -> tuple[list[Plane], Array]:
    """The largest connected planes, and the sampled points that lie on no wide one."""
    stride = max(1, round(np.sqrt(np.count_nonzero(surface.seen) / _SAMPLES)))
    rows, columns = np.nonzero(surface.seen[::stride, ::stride])
    pixels = (rows * surface.intrinsics.width + columns) * stride
    points_m = surface.points_m.reshape(-1, 3).take(pixels, axis=0)
    normals = surface.normals.reshape(-1, 3).take(pixels, axis=0)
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
        is_largest = patches == sizes.argmax()
        largest = on[is_largest]
        if len(largest) < fewest / 2:
            continue
        largest_m = points_m.take(largest, axis=0)
        x_m, y_m, _ = place(points_m.take(on, axis=0), plane_frame(fit_plane(largest_m)))
        hull_m = hull(x_m[is_largest], y_m[is_largest])
        extent_m = max(cv2.minAreaRect(hull_m)[1])
        borders = view_borders(surface, rows[largest] * stride, columns[largest] * stride, stride)
        is_wide = extent_m > (MAX_OBJECT_M / 2 if borders >= 2 else MAX_OBJECT_M)
        # Stray points and surfaces that the plane only cuts go; a patchy table stays whole.
        is_near = np.bincount(patches, inside(x_m, y_m, hull_m, _MAX_GAP_M)) > 0
        is_large = sizes >= max(4, (0.01 if is_wide else 0.1) * sizes.max())
        free[on[(is_large & ~is_near)[patches]]] = True  # another table, of the same height
        on = on[(is_large & is_near)[patches]]
        if len(on) < fewest:
            continue
        own_m = points_m.take(on, axis=0)
        plane_from_camera = plane_frame(fit_plane(own_m))
        x_m, y_m, _ = place(own_m, plane_from_camera)
        outline_m = cv2.approxPolyDP(hull(x_m, y_m), 0.002, True)[:, 0]
        planes.append(Plane(plane_from_camera, outline_m, centre_of(own_m), extent_m, is_wide))
        loose[on] = not is_wide
    return planes, points_m[loose]


def view_borders(surface: Surface, rows: Array, columns: Array, reach: int) -> int:
    """How many of the view's four borders these pixels come to."""
    left, top, right, bottom = surface.view_box
    gaps = columns.min() - left, rows.min() - top, right - columns.max(), bottom - rows.max()
    return sum(int(gap) <= reach + 2 for gap in gaps)


def _patches(rows: Array, columns: Array) -> Array:
    image = np.zeros((rows.max() + 1, columns.max() + 1), np.uint8)
    image[rows, columns] = 1
    return np.asarray(cv2.connectedComponents(image, connectivity=4)[1][rows, columns])


@kernel
def _best_consensus(points_m: Array, normals: Array, slack_m: Array, free: Array) -> Array:
    """The points on the best plane that grows from a few evenly spread seeds."""
    few = _columns(points_m, normals, slack_m, free[:: len(free) // _GUESS_SAMPLES + 1].copy())
    count = few.shape[1]
    if count == 0:
        return free
    on, most = np.zeros(count, np.float32), 0.0
    best = np.zeros(4, np.float32)
    for guess in range(min(_GUESSES, count)):
        x, y, z, a, b, c, _ = few[:, int((guess * 0.6180339887 + 0.3) % 1 * count)]
        equation = np.array([a, b, c, -(a * x + b * y + c * z)], np.float32)
        _settle(equation, few, on, 4)
        if on.sum() > most:
            best, most = equation, on.sum()
    on = np.zeros(len(free), np.float32)
    _settle(best, _columns(points_m, normals, slack_m, free), on, 3)
    return np.asarray(free[on > 0])


@kernel
def _columns(points_m: Array, normals: Array, slack_m: Array, chosen: Array) -> Array:
    """A row each for x, y, z, the normal and the slack, so that loops over points vectorise."""
    columns = np.empty((7, len(chosen)), np.float32)
    for i, j in enumerate(chosen):
        for k in range(3):
            columns[k, i], columns[3 + k, i] = points_m[j, k], normals[j, k]
        columns[6, i] = slack_m[j]
    return columns


@kernel
def _settle(equation: Array, columns: Array, on: Array, rounds: int) -> None:
    """Marks the points on the plane and refits it to them by turns, both in place."""
    x, y, z, nx, ny, nz = columns[0], columns[1], columns[2], columns[3], columns[4], columns[5]
    for _ in range(rounds):
        a, b, c, d = equation
        for i in range(len(on)):
            near = abs(a * x[i] + b * y[i] + c * z[i] + d) < columns[6, i]
            on[i] = near & (a * nx[i] + b * ny[i] + c * nz[i] > np.float32(_MIN_AGREEMENT))
        equation[0], equation[1], equation[2], equation[3] = _refit(x, y, z, on)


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
def place(points_m: Array, plane_from_camera: Array) -> Array:
    """Points (n, 3) in a plane's frame, as three rows: x, y and the height."""
    placed_m = np.empty((3, len(points_m)), np.float32)
    flat_m, x_m, y_m, z_m = points_m.ravel(), placed_m[0], placed_m[1], placed_m[2]
    for i in range(len(points_m)):
        x_m[i], y_m[i], z_m[i] = flat_m[3 * i], flat_m[3 * i + 1], flat_m[3 * i + 2]
    a, b, c, d, e, f, g, h, k, m, n, p = plane_from_camera[:3].astype(np.float32).ravel()
    for i in range(len(points_m)):
        x, y, z = x_m[i], y_m[i], z_m[i]
        x_m[i], y_m[i] = a * x + b * y + c * z + d, e * x + f * y + g * z + h
        z_m[i] = k * x + m * y + n * z + p
    return placed_m


@kernel
def inside(x_m: Array, y_m: Array, outline_m: Array, margin_m: float) -> Array:
    """Which points lie within the margin of a convex, anticlockwise outline."""
    within = np.ones(len(x_m), np.bool_)
    for edge in range(len(outline_m)):
        ax, ay = outline_m[edge - 1, 0], outline_m[edge - 1, 1]
        dx, dy = outline_m[edge, 0] - ax, outline_m[edge, 1] - ay
        limit = np.float32(-margin_m * np.hypot(dx, dy))
        for i in range(len(x_m)):
            within[i] &= dx * (y_m[i] - ay) - dy * (x_m[i] - ax) >= limit
    return within
