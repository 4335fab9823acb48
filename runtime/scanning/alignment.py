"""Rigid alignment of samples to a view, by shape, texture, outline and support together."""

from dataclasses import dataclass

import numpy as np

from ..frames import Array
from ..geometry import inverse, pose
from ..kernels import inline, kernel
from .view import COARSE, FINE, Samples, View

_TEXTURE_NOISE = 0.04
_HOLD_M2, _HOLD_RAD = 0.03 * 0.04**2, np.radians(3)
_SETTLED_M = 0.0003
_SUPPORT_SHARE = 0.2  # of the samples' weight
_SUPPORT_RADIUS_M = 0.04
_SQUARE_METRES = np.diag([0.04**2] * 3 + [1.0] * 3)  # how far a step moves a small object
# Directions that the data leaves free, such as a plain cup's turn, stay where they were guessed.
DAMPING = 1e-3 * _SQUARE_METRES


@dataclass(frozen=True)
class Stage:
    texture: int
    slack_m: float  # the expected misfit, beyond the sensor's noise
    samples: int
    iterations: int


ROUGH = (Stage(COARSE, 0.012, 250, 6), Stage(COARSE, 0.005, 300, 6), Stage(COARSE, 0.002, 400, 6))
EXACT = (Stage(FINE, 0.0015, 800, 4), Stage(FINE, 0.0004, 2000, 4))


@dataclass(frozen=True)
class Fit:
    """Shares of the samples, and how well the matched ones' texture agrees."""

    matched: float
    contradicted: float  # lying where the view shows empty space
    hidden: float  # facing the camera, yet behind another surface
    texture_agreement: float  # about 1 if alike or plain, about 0 if unrelated

    @property
    def score(self) -> float:
        return self.matched * (0.3 + 0.7 * self.texture_agreement) - self.contradicted


def align(
    samples: Samples,
    object_from_source: Array,
    view: View,
    object_from_camera: Array,
    stages: tuple[Stage, ...],
) -> tuple[Array, Fit]:
    """Improve a guess of the view's pose by Gauss-Newton."""
    turned_rad = 0.0
    for stage in stages:
        for _ in range(stage.iterations):
            system, fit = pair_system(samples, object_from_source, view, object_from_camera, stage)
            weight = sample_weight(stage, min(stage.samples, len(samples)) or 1)
            system += weight * support_system(view, object_from_camera)
            # A round, plain object leaves its turn free. Hold the guess, unless the data insists.
            hold = weight * _HOLD_M2 / (1 + (turned_rad / _HOLD_RAD) ** 2)
            system[2, 2] += hold
            system[2, 6] -= hold * turned_rad
            step = np.linalg.solve(system[:6, :6] + weight * DAMPING, system[:6, 6])
            turned_rad += step[2]
            object_from_camera = pose(step[:3], step[3:]) @ object_from_camera
            if is_settled(step, stage):
                break
    return object_from_camera, fit


def is_settled(step: Array, stage: Stage) -> bool:
    return bool(step @ _SQUARE_METRES @ step < min(0.1 * stage.slack_m, _SETTLED_M) ** 2)


def sample_weight(stage: Stage, count: int) -> float:
    return count / (stage.slack_m + 0.001) ** 2


def pair_system(
    samples: Samples, object_from_source: Array, view: View, object_from_camera: Array, stage: Stage
) -> tuple[Array, Fit]:
    """The 7x7 product of [Jacobian, residual] with itself.

    The Jacobian is for a small turn and shift of the samples in the object's frame, which
    equals the opposite motion of the view.
    """
    count = min(stage.samples, len(samples))
    system, (matched, contradicted, hidden, agreement) = _pair_sums(
        samples.points_m[:count],
        samples.normals,
        samples.texture[stage.texture],
        inverse(object_from_camera) @ object_from_source,
        object_from_camera,
        view.surface.points_m,
        view.surface.normals,
        view.mask,
        view.texture[stage.texture],
        view.outside,
        view.surface.intrinsics.pinhole,
        stage.slack_m,
        view.surface.noise_at_1_m,
    )
    count = max(count, 1)
    return system, Fit(matched / count, contradicted / count, hidden / count, agreement)


def support_system(view: View, object_from_camera: Array) -> Array:
    """The same product, for keeping the object's z = 0 on the plane that the view measured."""
    if view.support is None:
        return np.zeros((7, 7))
    a, b, c, d = (view.support @ inverse(object_from_camera)).tolist()
    r = _SUPPORT_RADIUS_M
    rows = np.array(
        [[0, 0, 0, a, b, c, d], [0, -r, 0, 0, 0, 0, r * a], [r, 0, 0, 0, 0, 0, r * b]], np.float64
    )
    return np.asarray(_SUPPORT_SHARE * rows.T @ rows)


@kernel
def _pair_sums(
    points_m: Array,
    normals: Array,
    texture: Array,
    view_from_source: Array,
    object_from_view: Array,
    view_points_m: Array,
    view_normals: Array,
    view_mask: Array,
    view_texture: Array,
    view_outside: Array,
    pinhole: tuple[float, ...],
    slack_m: float,
    noise_at_1_m: float,
) -> tuple[Array, tuple[int, int, int, float]]:
    fx, fy, cx, cy = pinhole
    height, width = view_mask.shape
    rows = np.empty((7, 2 * len(points_m)), np.float32)
    count = matched = contradicted = hidden = 0
    difference = energy = 0.0
    for i in range(len(points_m)):
        p = _apply(view_from_source, (points_m[i, 0], points_m[i, 1], points_m[i, 2]), 1.0)
        n = _apply(view_from_source, (normals[i, 0], normals[i, 1], normals[i, 2]), 0.0)
        u, v = p[0] / p[2] * fx + cx, p[1] / p[2] * fy + cy
        if not (p[2] > 0 and 0 <= u < width - 1 and 0 <= v < height - 1):
            continue
        x, y = int(u + 0.5), int(v + 0.5)
        sigma_m = slack_m + 0.7 * noise_at_1_m * p[2] * p[2]
        pixel_m = p[2] / fx
        if view_outside[y, x] > 0:
            gap, slope_u, slope_v = _bilinear(view_outside, u, v)
            gap_m = max(gap - 0.3, 0.0) * pixel_m
            contradicted += gap_m > 2 * sigma_m
            gradient = _from_image(p, slope_u, slope_v)
            _add_row(rows, count, object_from_view, p, gradient, gap_m, sigma_m)
            count += 1
            continue
        facing = -(n[0] * p[0] + n[1] * p[1] + n[2] * p[2]) / p[2]
        if facing < 0.2 or not view_mask[y, x]:
            continue
        q, m = view_points_m[y, x], view_normals[y, x]
        error_m = (p[0] - q[0]) * m[0] + (p[1] - q[1]) * m[1] + (p[2] - q[2]) * m[2]
        if abs(error_m) > 3 * sigma_m or abs(p[2] - q[2]) > 10 * sigma_m:
            contradicted += p[2] < q[2]
            hidden += p[2] > q[2]
            continue
        bend = 1 - (n[0] * m[0] + n[1] * m[1] + n[2] * m[2])
        if bend > 0.4:
            continue
        matched += 1
        # Each view rounds a corner in its own way, so a match there is off by up to a pixel or two.
        sigma_m += 10 * bend * pixel_m
        _add_row(rows, count, object_from_view, p, (m[0], m[1], m[2]), error_m, sigma_m)
        count += 1
        shade, slope_u, slope_v = _bilinear(view_texture, u, v)
        if np.isnan(shade + texture[i]):
            continue
        gradient = _from_image(p, slope_u / pixel_m, slope_v / pixel_m)
        # Texture seen at a slant is blurred, and slides with any error in depth.
        sigma = 0.5 * _TEXTURE_NOISE / facing + np.hypot(gradient[0], gradient[1]) * slack_m
        _add_row(rows, count, object_from_view, p, gradient, shade - texture[i], sigma)
        count += 1
        difference += (shade - texture[i]) ** 2
        energy += shade**2 + texture[i] ** 2 + _TEXTURE_NOISE**2
    system = np.empty((7, 7))
    for a in range(7):
        for b in range(a + 1):
            total = np.float32(0)
            for k in range(count):
                total += rows[a, k] * rows[b, k]
            system[a, b] = system[b, a] = total
    return system, (matched, contradicted, hidden, 1 - difference / max(energy, 1e-12))


Vector = tuple[float, float, float]


@inline
def _apply(m: Array, p: Vector, shift: float) -> Vector:
    return (
        m[0, 0] * p[0] + m[0, 1] * p[1] + m[0, 2] * p[2] + m[0, 3] * shift,
        m[1, 0] * p[0] + m[1, 1] * p[1] + m[1, 2] * p[2] + m[1, 3] * shift,
        m[2, 0] * p[0] + m[2, 1] * p[1] + m[2, 2] * p[2] + m[2, 3] * shift,
    )


@inline
def _bilinear(image: Array, u: float, v: float) -> Vector:
    """The value, and its slope along each axis."""
    x, y = int(u), int(v)
    a, b, c, d = image[y, x], image[y, x + 1], image[y + 1, x], image[y + 1, x + 1]
    upper, lower = a + (u - x) * (b - a), c + (u - x) * (d - c)
    return upper + (v - y) * (lower - upper), b - a + (v - y) * (d - c - b + a), lower - upper


@inline
def _from_image(p: Vector, along_x: float, along_y: float) -> Vector:
    """A gradient in the image, as one in space: it has no part along the line of sight."""
    return along_x, along_y, -(along_x * p[0] + along_y * p[1]) / p[2]


@inline
def _add_row(
    rows: Array,
    k: int,
    object_from_view: Array,
    p: Vector,
    slope: Vector,
    error: float,
    sigma: float,
) -> None:
    """With Cauchy's weight, so that a few wrong matches do little."""
    x, y, z = _apply(object_from_view, p, 1.0)
    scale = 1 / np.sqrt(sigma * sigma + 0.5 * error * error)
    a, b, c = _apply(object_from_view, (slope[0] * scale, slope[1] * scale, slope[2] * scale), 0.0)
    rows[0, k], rows[1, k], rows[2, k] = y * c - z * b, z * a - x * c, x * b - y * a
    rows[3, k], rows[4, k], rows[5, k], rows[6, k] = a, b, c, error * scale
