"""Rigid poses as 4x4 matrices, named `target_from_source`."""

import cv2
import numpy as np

from .frames import Array, Intrinsics

UP = np.array([0.0, 0.0, 1.0])


def unit(vector: Array) -> Array:
    return np.asarray(vector / np.linalg.norm(vector))


def group_means(groups: Array, table: Array) -> Array:
    """Row i is the mean of the table's rows in group i. No group is empty."""
    counts = np.bincount(groups)
    return np.column_stack([np.bincount(groups, column) / counts for column in table.T])


def pose(rotation_vector_rad: Array, translation_m: Array) -> Array:
    matrix = np.eye(4)
    matrix[:3, :3] = cv2.Rodrigues(np.asarray(rotation_vector_rad, np.float64))[0]
    matrix[:3, 3] = translation_m
    return matrix


def shift(translation_m: Array) -> Array:
    return pose(np.zeros(3), translation_m)


def turn_about(point_m: Array, rotation_vector_rad: Array) -> Array:
    matrix = pose(rotation_vector_rad, point_m)
    matrix[:3, 3] -= matrix[:3, :3] @ point_m
    return matrix


def inverse(matrix: Array) -> Array:
    result = np.eye(4)
    result[:3, :3] = matrix[:3, :3].T
    result[:3, 3] = -result[:3, :3] @ matrix[:3, 3]
    return result


def transform(matrix: Array, points_m: Array) -> Array:
    return np.asarray(points_m @ matrix[:3, :3].T + matrix[:3, 3], points_m.dtype)


def angle_rad(matrix: Array) -> float:
    return float(np.arccos(np.clip((np.trace(matrix[:3, :3]) - 1) / 2, -1, 1)))


def direction(azimuth_rad: float, elevation_rad: float) -> Array:
    level = np.cos(elevation_rad)
    return np.array(
        [level * np.cos(azimuth_rad), level * np.sin(azimuth_rad), np.sin(elevation_rad)]
    )


def look_at(eye_m: Array, target_m: Array, roll_rad: float = 0.0) -> Array:
    """`world_from_camera` for an upright camera in a world with z up."""
    forward = unit(target_m - eye_m)
    right = np.cross(forward, UP)
    right = unit(right) if np.linalg.norm(right) > 1e-6 else np.array([1.0, 0.0, 0.0])
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([right, np.cross(forward, right), forward, eye_m])
    return np.asarray(matrix @ pose(UP * roll_rad, np.zeros(3)))


def project(points_m: Array, intrinsics: Intrinsics) -> Array:
    """Pixel coordinates (x, y) of points in front of the camera."""
    fx, fy, cx, cy = intrinsics.pinhole
    return np.asarray(points_m[..., :2] / points_m[..., 2:] * (fx, fy) + (cx, cy))


def back_project(rows: Array, columns: Array, depths_m: Array, intrinsics: Intrinsics) -> Array:
    fx, fy, cx, cy = intrinsics.pinhole
    return np.stack([(columns - cx) / fx * depths_m, (rows - cy) / fy * depths_m, depths_m], -1)
