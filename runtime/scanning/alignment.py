"""Rigid alignment of samples to a view, by shape, texture, outline and support together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..frames import Array
from ..geometry import inverse, pose
from ..kernels import Real, Whole, inline, kernel
from .view import COARSE, FINE, Samples, View

_TEXTURE_NOISE = 0.04
_HOLD_M2, _HOLD_RAD = 0.03 * 0.04**2, np.radians(3)
_SETTLED_M = 0.0003
SUPPORT_SHARE = 0.2  # of the samples' weight
_SUPPORT_RADIUS_M = 0.04
SQUARE_METRES = np.diag([0.04**2] * 3 + [1.0] * 3)  # how far a step moves a small object
# Directions that the data leaves free, such as a plain cup's turn, stay where they were guessed.
DAMPING = 1e-3 * SQUARE_METRES


@dataclass(frozen=True)
class Stage:
    texture: int
    slack_m: float  # the expected misfit, beyond the sensor's noise
    samples: int
    iterations: int

    @property
    def settled_m2(self) -> float:
        """A step that moves the object by less ends the stage."""
        return min(0.1 * self.slack_m, _SETTLED_M) ** 2


ROUGH = (Stage(COARSE, 0.012, 250, 6), Stage(COARSE, 0.005, 300, 6), Stage(COARSE, 0.002, 400, 6))
EXACT = (Stage(FINE, 0.0015, 800, 4), Stage(FINE, 0.0004, 2000, 4))


@dataclass(frozen=True)
class Fit:
    """Shares of the samples, and how well the matched ones' texture agrees."""

    matched: float
    contradicted: float  # lying where the view shows empty space
    hidden: float  # facing the camera, yet behind another surface
    texture_agreement: float  # about 1 if alike or plain, about 0 if unrelated

    @classmethod
    def of(cls, tallies: Sequence[float], samples: int) -> "Fit":
        """From what `sum_samples` counted."""
        matched, contradicted, hidden, difference, energy = tallies
        count, agreement = max(samples, 1), 1 - difference / max(energy, 1e-12)
        return cls(matched / count, contradicted / count, hidden / count, agreement)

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
            hold = hold_weight(weight, turned_rad)
            system[2, 2] += hold
            system[2, 6] -= hold * turned_rad
            step = np.linalg.solve(system[:6, :6] + weight * DAMPING, system[:6, 6])
            turned_rad += step[2]
            object_from_camera = pose(step[:3], step[3:]) @ object_from_camera
            if is_settled(step, stage):
                break
    return object_from_camera, fit


def hold_weight(weight: float, turned_rad: float) -> float:
    """A round, plain object leaves its turn free. Hold the guess, unless the data insists."""
    return weight * Real(_HOLD_M2) / (Real(1) + (turned_rad / Real(_HOLD_RAD)) ** 2)


def is_settled(step: Array, stage: Stage) -> bool:
    return bool(step @ SQUARE_METRES @ step < stage.settled_m2)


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
    system, tallies = _pair_sums(
        count,
        samples.points_m,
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
    return system, Fit.of(tallies, count)


def support_system(view: View, object_from_camera: Array) -> Array:
    """The same product, for keeping the object's z = 0 on the plane that the view measured."""
    if view.support is None:
        return np.zeros((7, 7))
    rows = np.array(support_rows(*(view.support @ inverse(object_from_camera)).tolist()))
    return np.asarray(SUPPORT_SHARE * rows.T @ rows)


def support_rows(a: float, b: float, c: float, d: float) -> tuple[tuple[float, ...], ...]:
    """For a plane's equation in the object's frame."""
    r, o = Real(_SUPPORT_RADIUS_M), Real(0)
    return (o, o, o, a, b, c, d), (o, -r, o, o, o, o, r * a), (r, o, o, o, o, o, r * b)


@kernel
def _pair_sums(
    sample_count: int,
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
) -> tuple[Array, "Tallies"]:
    rows = np.empty((7, 2 * sample_count), np.float32)
    count, tallies = sum_samples(
        (0, sample_count, 1),
        (points_m.ravel(), normals.ravel(), texture),
        view_from_source.ravel(),
        object_from_view.ravel(),
        (view_points_m.ravel(), view_normals.ravel(), view_texture.ravel(), view_outside.ravel()),
        view_mask.ravel(),
        view_mask.shape,
        pinhole,
        slack_m,
        noise_at_1_m,
        rows,
    )
    system = np.empty((7, 7))
    for a in range(7):
        for b in range(a + 1):
            total = np.float32(0)
            for k in range(count):
                total += rows[a, k] * rows[b, k]
            system[a, b] = system[b, a] = total
    return system, tallies


Vector = tuple[float, float, float]
Tallies = tuple[int, int, int, float, float]


@inline
def sum_samples(
    indices: tuple[int, int, int],
    samples: tuple[Array, ...],
    view_from_source: Array,
    object_from_view: Array,
    view: tuple[Array, ...],
    view_mask: Array,
    shape: tuple[int, ...],
    pinhole: tuple[float, ...],
    slack_m: float,
    noise_at_1_m: float,
    rows: Array,
) -> tuple[int, Tallies]:
    """Adds up to two rows for each sample in this range, and counts them. All arrays are flat."""
    points_m, normals, texture = samples
    view_points_m, view_normals, view_texture, view_outside = view
    fx, fy, cx, cy = pinhole
    height, width = shape
    last_u, last_v = Real(Whole(width - 1)), Real(Whole(height - 1))
    count = matched = contradicted = hidden = 0
    zero = difference = energy = Real(0)
    for i in range(*indices):
        p = _apply(view_from_source, _vector(points_m, i), Real(1))
        n = _apply(view_from_source, _vector(normals, i), zero)
        u, v = p[0] / p[2] * fx + cx, p[1] / p[2] * fy + cy
        if not (p[2] > zero and zero <= u < last_u and zero <= v < last_v):
            continue
        pixel = Whole(v + Real(0.5)) * width + Whole(u + Real(0.5))
        sigma_m = slack_m + Real(0.7) * noise_at_1_m * p[2] * p[2]
        pixel_m = p[2] / fx
        if view_outside[pixel] > zero:
            gap, slope_u, slope_v = _bilinear(view_outside, width, u, v)
            gap_m = max(gap - Real(0.3), zero) * pixel_m
            contradicted += gap_m > Real(2) * sigma_m
            gradient = _from_image(p, slope_u, slope_v)
            _add_row(rows, count, _row(object_from_view, p, gradient, gap_m, sigma_m))
            count += 1
            continue
        facing = -(n[0] * p[0] + n[1] * p[1] + n[2] * p[2]) / p[2]
        if facing < Real(0.2) or not view_mask[pixel]:
            continue
        q, m = _vector(view_points_m, pixel), _vector(view_normals, pixel)
        error_m = (p[0] - q[0]) * m[0] + (p[1] - q[1]) * m[1] + (p[2] - q[2]) * m[2]
        if abs(error_m) > Real(3) * sigma_m or abs(p[2] - q[2]) > Real(10) * sigma_m:
            contradicted += p[2] < q[2]
            hidden += p[2] > q[2]
            continue
        bend = Real(1) - (n[0] * m[0] + n[1] * m[1] + n[2] * m[2])
        if bend > Real(0.4):
            continue
        matched += 1
        # Each view rounds a corner in its own way, so a match there is off by up to a pixel or two.
        sigma_m += Real(10) * bend * pixel_m
        _add_row(rows, count, _row(object_from_view, p, m, error_m, sigma_m))
        count += 1
        shade, slope_u, slope_v = _bilinear(view_texture, width, u, v)
        if math.isnan(shade + texture[i]):
            continue
        gradient = _from_image(p, slope_u / pixel_m, slope_v / pixel_m)
        # Texture seen at a slant is blurred, and slides with any error in depth.
        sigma = Real(0.5 * _TEXTURE_NOISE) / facing + math.hypot(gradient[0], gradient[1]) * slack_m
        _add_row(rows, count, _row(object_from_view, p, gradient, shade - texture[i], sigma))
        count += 1
        difference += (shade - texture[i]) ** 2
        energy += shade**2 + texture[i] ** 2 + Real(_TEXTURE_NOISE**2)
    return count, (matched, contradicted, hidden, difference, energy)


@inline
def _vector(vectors: Array, i: int) -> Vector:
    return vectors[np.uint64(3 * i)], vectors[np.uint64(3 * i + 1)], vectors[np.uint64(3 * i + 2)]


@inline
def _apply(m: Array, p: Vector, shift: float) -> Vector:
    return (
        m[0] * p[0] + m[1] * p[1] + m[2] * p[2] + m[3] * shift,
        m[4] * p[0] + m[5] * p[1] + m[6] * p[2] + m[7] * shift,
        m[8] * p[0] + m[9] * p[1] + m[10] * p[2] + m[11] * shift,
    )


@inline
def _bilinear(image: Array, width: int, u: float, v: float) -> Vector:
    """The value, and its slope along each axis."""
    at, right, down = Whole(v) * width + Whole(u), u - Real(Whole(u)), v - Real(Whole(v))
    a, b = image[np.uint64(at)], image[np.uint64(at + 1)]
    c, d = image[np.uint64(at + width)], image[np.uint64(at + width + 1)]
    upper, lower = a + right * (b - a), c + right * (d - c)
    return upper + down * (lower - upper), b - a + down * (d - c - b + a), lower - upper


@inline
def _from_image(p: Vector, along_x: float, along_y: float) -> Vector:
    """A gradient in the image, as one in space: it has no part along the line of sight."""
    return along_x, along_y, -(along_x * p[0] + along_y * p[1]) / p[2]


@inline
def _row(
    object_from_view: Array, p: Vector, slope: Vector, error: float, sigma: float
) -> tuple[float, ...]:
    """Jacobian and residual, with Cauchy's weight, so that a few wrong matches do little."""
    x, y, z = _apply(object_from_view, p, Real(1))
    scale = Real(1) / math.sqrt(sigma * sigma + Real(0.5) * error * error)
    scaled = slope[0] * scale, slope[1] * scale, slope[2] * scale
    a, b, c = _apply(object_from_view, scaled, Real(0))
    return y * c - z * b, z * a - x * c, x * b - y * a, a, b, c, error * scale


@inline
def _add_row(rows: Array, k: int, row: tuple[float, ...]) -> None:
    rows[0, k], rows[1, k], rows[2, k], rows[3, k], rows[4, k], rows[5, k], rows[6, k] = row
