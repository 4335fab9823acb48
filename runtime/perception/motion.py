"""Whether a frame continues the one before: most of its corners then follow one rigid motion."""

import cv2
import numpy as np

from ..frames import Array
from ..geometry import back_project, pose
from .picture import Picture
from .spots import flow

_CORNERS, _MIN_CORNERS = 80, 12
_DRAWN = 4  # corners that make a guess, and so agree with it anyway
_MIN_SHARE, _MAX_ERROR_PIXELS = 0.5, 2.0


def motion_between(before: Picture, now: Picture) -> Array | None:
    """`now_from_before` for the room, or for a turntable that has more corners. None at a cut.

    A scene that is too bare to tell is taken to be at rest. Only its pixels can prove that.
    """
    if before.intrinsics != now.intrinsics:
        return None
    has_depth = (before.depth_m[::2, ::2] > 0).view(np.uint8)
    corners = cv2.goodFeaturesToTrack(cv2.pyrDown(before.grey), _CORNERS, 0.01, 4, mask=has_depth)
    if corners is None or len(corners) < _MIN_CORNERS:
        return np.eye(4)
    starts_xy = 2 * corners.reshape(-1, 2)
    ends_xy = flow(before.grey, now.grey, starts_xy, starts_xy.copy())
    columns, rows = starts_xy.astype(int).T
    points_m = back_project(rows, columns, before.depth_m[rows, columns], now.intrinsics)
    fx, fy, cx, cy = now.intrinsics.pinhole
    camera = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    # OpenCV seeds this anew in each call, so the same frames give the same motion.
    is_found, _, _, agreeing = cv2.solvePnPRansac(
        points_m,
        ends_xy,
        camera,
        None,
        reprojectionError=_MAX_ERROR_PIXELS,
        flags=cv2.SOLVEPNP_AP3P,
    )
    if not is_found or len(agreeing) < _MIN_SHARE * len(corners) + _DRAWN:
        return None
    kept = np.asarray(agreeing, int)
    # From rest, since the closed form that ends RANSAC is poor where all corners lie in a plane.
    turn_rad, shift_m = cv2.solvePnPRefineLM(
        points_m[kept], ends_xy[kept], camera, None, np.zeros((3, 1)), np.zeros((3, 1))
    )
    return pose(turn_rad, shift_m.ravel())
