"""A made-up object to try backends on: a patterned ellipsoid before a wall."""

import numpy as np

from ..frames import Array, Frame, Intrinsics
from ..geometry import back_project, direction, look_at
from ..perception.surface import measure_surface
from .view import View, make_view

BOUNDS_M = np.array([[-0.051, -0.047, -0.049], [0.06, 0.05, 0.05]])
_RADII_M = np.array([0.036, 0.028, 0.024])
_WALL_M = 1.0


def egg_pose(turn_rad: float) -> Array:
    """`object_from_camera`."""
    return look_at(0.35 * direction(turn_rad, 0.5), np.zeros(3))


def film_egg(
    object_from_camera: Array, camera: Intrinsics, scale: float = 1.0
) -> tuple[Frame, View]:
    shape, radii_m = (camera.height, camera.width), scale * _RADII_M
    rows, columns = np.indices(shape)
    rays = back_project(rows, columns, np.ones(shape), camera) @ object_from_camera[:3, :3].T
    rays, eye = rays / radii_m, object_from_camera[:3, 3] / radii_m
    squares, along = (rays**2).sum(axis=2), -rays @ eye
    inside = along**2 - squares * (eye @ eye - 1)
    depth_m = np.where(inside > 0, (along - np.sqrt(inside.clip(min=0))) / squares, _WALL_M)
    color_rgb = 128 + 100 * np.sin(5 * (eye + rays * depth_m[..., None]))
    frame = Frame("egg", color_rgb.astype(np.uint8), depth_m.astype(np.float32), camera)

    surface, is_wall = measure_surface(frame.depth_m, camera, 1), inside <= 0
    mask = (surface.depth_m > 0) & ~is_wall
    return frame, make_view(surface, frame.color_rgb, mask, is_wall, object_from_camera[2].copy())
