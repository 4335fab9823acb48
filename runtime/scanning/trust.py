"""Whether a finished mesh explains the frames that it was made from."""

import numpy as np

from ..errors import FirstsightError
from ..frames import Array
from ..geometry import inverse
from ..mesh import Mesh
from ..rendering.raster import UNLIT, Canvas
from .keyframes import Keyframe

_MIN_TRIANGLES = 200
_MIN_AGREEMENT = 0.72
_MIN_FIRST_SHARE = 0.2
_FIX = "move closer; glass, mirrors and things that bend cannot be scanned"


def check_mesh(
    mesh: Mesh, keyframes: list[Keyframe], fused: int, voxel_m: float
) -> tuple[float, list[Keyframe]]:
    """The agreement with these of the `fused` frames, and those that show the object whole.

    The first must be the frame in which the object was chosen. An untrustworthy mesh is an error.
    """
    if len(mesh.triangles) < _MIN_TRIANGLES:
        raise FirstsightError("too little of the object was seen", _FIX)
    drawn = [(keyframe, _depth_of(mesh, keyframe)) for keyframe in keyframes]
    first, first_depth_m = drawn[0]
    if len(first.own_pixels) < _MIN_FIRST_SHARE * np.count_nonzero(first_depth_m):
        raise spread_error()
    agreement = float(np.median([_agreement(*pair, voxel_m) for pair in drawn]))
    if fused > 1:
        # Each frame helped to make the mesh, so that share of its agreement proves nothing.
        agreement = max((fused * agreement - 1) / (fused - 1), 0.0)
    if agreement < _MIN_AGREEMENT:
        cause = f"only {agreement:.0%} of the object's depth fits one rigid surface"
        raise FirstsightError(cause, _FIX)
    return agreement, [keyframe for keyframe, depth_m in drawn if _is_whole(keyframe, depth_m)]


def spread_error() -> FirstsightError:
    return FirstsightError(
        "the scan spread far beyond the object of the first frame",
        "stand it clear of other things, and start with all of it and its table in view",
    )


def _depth_of(mesh: Mesh, keyframe: Keyframe) -> Array:
    canvas = Canvas(keyframe.sighting.view.surface.intrinsics)
    canvas.draw(mesh, inverse(keyframe.object_from_camera), UNLIT)
    return canvas.depth_m.ravel()


def _agreement(keyframe: Keyframe, mesh_depth_m: Array, voxel_m: float) -> float:
    """Glass gives depth that changes with the point of view, so that no one surface explains it."""
    pixels = keyframe.own_pixels
    measured_m = keyframe.sighting.view.surface.points_m.reshape(-1, 3)[pixels, 2]
    errors_m = np.abs(mesh_depth_m[pixels] - measured_m)
    return float(np.mean(errors_m < 2 * voxel_m + 0.004 * measured_m))


def _is_whole(keyframe: Keyframe, mesh_depth_m: Array) -> bool:
    """Not only a piece of the object, nor a blend of it and a neighbour."""
    shared = np.count_nonzero(mesh_depth_m[keyframe.own_pixels])
    return bool(shared >= max(0.6 * np.count_nonzero(mesh_depth_m), 0.7 * len(keyframe.own_pixels)))
