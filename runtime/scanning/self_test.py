"""Another backend's results beside the CPU's, on a small made-up scene."""

from collections.abc import Callable
from dataclasses import astuple

import numpy as np

from ..frames import Array, Intrinsics
from ..geometry import inverse, pose, transform
from .alignment import Fit, Stage
from .backend import Backend, CpuBackend
from .egg import BOUNDS_M, egg_pose, film_egg
from .view import COARSE, FINE
from .volume import Volume

# Rounding in 32 bits moves a few voxels and rays across a pixel's or a threshold's edge.
MAX_MISMATCH = 0.01
MAX_POSE_GAP_M = 0.0001

_CAMERA = Intrinsics(40, 30, 130.0, 128.0, 19.3, 14.6)
_VOXEL_M = 0.004
_STAGES = (Stage(COARSE, 0.004, 150, 3), Stage(FINE, 0.001, 300, 2))


def self_test(open_backend: Callable[[Array, float], Backend]) -> str | None:
    """What is wrong, if anything."""
    cpu, other = CpuBackend(BOUNDS_M, _VOXEL_M), open_backend(BOUNDS_M, _VOXEL_M)
    poses = [egg_pose(turn_rad) for turn_rad in (0.3, 0.5, 2.9)]
    frames, views = zip(*(film_egg(each, _CAMERA) for each in poses), strict=True)
    samples = [view.samples(view.mask) for view in views]

    off = pose(np.array([0.02, -0.01, 0.03]), np.array([0.002, -0.003, 0.001]))
    guesses, pairs = [off @ poses[1], inverse(off) @ poses[1]], [(0, 1), (1, 0)]
    right, found = (
        each.pair_systems(samples[:2], views[:2], [poses[0], guesses[0]], pairs, _STAGES[0])
        for each in (cpu, other)
    )
    scales = np.sqrt(right.diagonal(axis1=1, axis2=2))
    if not (np.abs(found - right) <= 0.02 * scales[:, :, None] * scales[:, None]).all():
        return "the tracking sums differ from the CPU's"
    aligned = (b.align(samples[0], poses[0], views[1], guesses, _STAGES) for b in (cpu, other))
    if not all(map(is_same_alignment, *aligned)):
        return "tracked poses differ from the CPU's"

    for index, points in enumerate((2, None, None)):  # few at first, so that the volume must grow
        for each in (cpu, other):
            each.fuse(frames[index], poses[index], samples[index].points_m[:points])
    if not volume_mismatch(cpu.volume(), other.volume()) <= MAX_MISMATCH:
        return "fused voxels differ from the CPU's"
    if (
        not picture_mismatch(*(b.predict(guesses[0], _CAMERA) for b in (cpu, other)))
        <= MAX_MISMATCH
    ):
        return "predicted pixels differ from the CPU's"
    return None


def pose_gap_m(right: Array, found: Array) -> float:
    """The most that the two disagree on the corners of a small object."""
    corners_m = 0.04 * (2 * np.indices((2, 2, 2)).reshape(3, -1).T - 1)
    gaps_m = transform(right @ inverse(found), corners_m) - corners_m
    return float(np.linalg.norm(gaps_m, axis=1).max())


def is_same_alignment(right: tuple[Array, Fit], found: tuple[Array, Fit]) -> bool:
    is_same_fit = np.allclose(astuple(right[1]), astuple(found[1]), atol=0.02)
    return is_same_fit and pose_gap_m(right[0], found[0]) <= MAX_POSE_GAP_M


def volume_mismatch(right: Volume, found: Volume) -> float:
    """The share of measured voxels that differ. Blocks may be stored in any order."""
    either = (right.slots >= 0) | (found.slots >= 0)

    def voxels(volume: Volume) -> list[Array]:
        slots = volume.slots[either]
        arrays = volume.distance, volume.weight, volume.color
        return [np.where(slots[:, None] >= 0, array[slots.clip(min=0)], 0) for array in arrays]

    (distance, weight, color), (distance_too, weight_too, color_too) = voxels(right), voxels(found)
    is_same = np.isclose(distance, distance_too, atol=0.02)
    is_same &= np.isclose(weight, weight_too, rtol=0.002, atol=0.02)
    is_same &= _is_same_color(color[..., None].view(np.uint8), color_too[..., None].view(np.uint8))
    return _share(~is_same, weight > 0)


def picture_mismatch(right: tuple[Array, Array], found: tuple[Array, Array]) -> float:
    """The share of the object's pixels that differ."""
    is_same = np.isclose(right[0], found[0], atol=2e-5) & _is_same_color(right[1], found[1])
    return _share(~is_same, right[0] > 0)


def _share(part: Array, whole: Array) -> float:
    return int(part.sum()) / max(int(whole.sum()), 1)


def _is_same_color(right: Array, found: Array) -> Array:
    return np.asarray((np.abs(right.astype(np.int16) - found) <= 1).all(axis=-1))
