"""Another backend's results beside the CPU's, on a small made-up scene."""

from collections.abc import Callable
from dataclasses import astuple

import numpy as np

from ..frames import Array, Frame, Intrinsics
from ..geometry import back_project, direction, inverse, look_at, pose, transform
from ..perception.surface import measure_surface
from .alignment import Fit, Stage
from .backend import Backend, CpuBackend
from .view import COARSE, FINE, View, make_view
from .volume import Volume

# Rounding in 32 bits moves a few voxels and rays across a pixel's or a threshold's edge.
MAX_MISMATCH = 0.01
MAX_POSE_GAP_M = 0.0001

_CAMERA = Intrinsics(40, 30, 130.0, 128.0, 19.3, 14.6)
_RADII_M = np.array([0.036, 0.028, 0.024])
_BOUNDS_M, _VOXEL_M = np.array([[-0.051, -0.047, -0.049], [0.06, 0.05, 0.05]]), 0.004
_STAGES = (Stage(COARSE, 0.004, 150, 3), Stage(FINE, 0.001, 300, 2))


def self_test(open_backend: Callable[[Array, float], Backend]) -> str | None:
    """What is wrong, if anything."""
    cpu, other = CpuBackend(_BOUNDS_M, _VOXEL_M), open_backend(_BOUNDS_M, _VOXEL_M)
    poses = [look_at(0.35 * direction(turn_rad, 0.5), np.zeros(3)) for turn_rad in (0.3, 0.5, 2.9)]
    frames = [_egg(each) for each in poses]
    views = [_view(frame, each) for frame, each in zip(frames, poses, strict=True)]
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


def _egg(object_from_camera: Array) -> Frame:
    """A patterned ellipsoid, before a wall."""
    shape = _CAMERA.height, _CAMERA.width
    rows, columns = np.indices(shape)
    rays = back_project(rows, columns, np.ones(shape), _CAMERA) @ object_from_camera[:3, :3].T
    rays, eye = rays / _RADII_M, object_from_camera[:3, 3] / _RADII_M
    squares, along = (rays**2).sum(axis=2), -rays @ eye
    inside = along**2 - squares * (eye @ eye - 1)
    depth_m = np.where(inside > 0, (along - np.sqrt(inside.clip(min=0))) / squares, 1.0)
    color_rgb = 128 + 100 * np.sin(5 * (eye + rays * depth_m[..., None]))
    return Frame("egg", color_rgb.astype(np.uint8), depth_m.astype(np.float32), _CAMERA)


def _view(frame: Frame, object_from_camera: Array) -> View:
    surface, is_wall = measure_surface(frame.depth_m, _CAMERA, 1), frame.depth_m == 1
    mask = (surface.depth_m > 0) & ~is_wall
    return make_view(surface, frame.color_rgb, mask, is_wall, object_from_camera[2].copy())
