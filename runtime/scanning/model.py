"""What a scan has gathered of one object, and how that becomes a mesh."""

from dataclasses import dataclass, replace

import numpy as np

from ..crops import Crop
from ..errors import FirstsightError
from ..frames import Array
from ..geometry import inverse, transform
from ..mesh import Mesh
from ..perception.planes import MAX_OBJECT_M
from ..perception.segmentation import make_segment
from ..rendering.coverage import Coverage, measure_coverage
from ..rendering.raster import UNLIT, Canvas
from .finishing import finish_mesh, keep_vertices
from .keyframes import Keyframe, Keyframes
from .meshing import extract_mesh
from .sighting import Extent, Sighting
from .volume import Volume

FINEST_VOXEL_M = 0.001
_SCENE_VOXEL_M, _SCENE_REACH_M = 0.003, 1.5
_KEPT_PIXELS, _SCENE_KEPT_PIXELS = 7_000_000, 10_000_000  # keyframes take 17 bytes a pixel
_MAX_CROPS = 24
_MAX_SIDE_M, _MIN_FIRST_SHARE = 1.25 * MAX_OBJECT_M, 0.2
_MIN_TRIANGLES = 200
_MIN_AGREEMENT = 0.72
_UNTRUSTED_FIX = "move closer; glass, mirrors and things that bend cannot be scanned"


@dataclass(frozen=True)
class Scan:
    mesh: Mesh  # z up from the support
    crops: list[Crop]  # what the camera saw, from well spread directions
    frames: int
    frames_tracked: int
    coverage: Coverage
    agreement: float  # the share of the object's depth readings that lie on the mesh
    object_from_first_camera: Array
    is_supported: bool  # if not, z is only the first camera's up


def voxel_size_m(extent: Extent, sighting: Sighting, distance_m: float) -> float:
    """No finer than the camera resolves, and with the noise well inside the truncation band."""
    pixel_m = distance_m / sighting.frame.intrinsics.fx
    noise_m = distance_m**2 * sighting.view.surface.noise_at_1_m
    longest_m = float((extent.high_m - extent.low_m).max())
    finest_m = _SCENE_VOXEL_M if extent.is_scene else FINEST_VOXEL_M
    return max(finest_m, 0.6 * pixel_m, 0.6 * noise_m, longest_m / 400)


class Model:
    def __init__(self, extent: Extent, voxel_m: float) -> None:
        # Nothing is fused farther than this from the origin, however long the scan runs.
        reach_m = _SCENE_REACH_M if extent.is_scene else 0.75 * MAX_OBJECT_M
        floor_m = -0.02 if extent.is_supported else -reach_m
        self._bounds_m = np.array(
            [[-reach_m, -reach_m, floor_m], [reach_m, reach_m, 1.5 * reach_m]]
        )
        self.extent = extent
        self.volume = Volume(self._bounds_m, voxel_m)
        self.keyframes = Keyframes(_SCENE_KEPT_PIXELS if extent.is_scene else _KEPT_PIXELS)

    def keep(self, sighting: Sighting, pose: Array, pieces: list[Array]) -> Keyframe:
        """`pieces` are the object's flat pixel indices in the view, the surest segment first."""
        pixels = np.concatenate(pieces)
        mask = np.zeros(sighting.view.mask.shape, bool)
        mask.flat[pixels] = True
        keyframe = Keyframe(sighting.view.samples(mask), pose, sighting, pieces[0], pixels)
        seen_m = transform(pose, keyframe.samples.points_m)
        self.extent = self.extent.including(seen_m.clip(*self._bounds_m))
        if (
            not self.extent.is_scene
            and np.ptp([self.extent.low_m, self.extent.high_m], axis=0).max() > _MAX_SIDE_M
        ):
            raise _spread_error()
        self.keyframes.add(keyframe, self.extent.centre_m)
        return keyframe

    def fuse(self, keyframe: Keyframe) -> None:
        self.volume.fuse(keyframe.sighting.frame, keyframe.object_from_camera, keyframe.points_m)

    def coverage(self) -> Coverage:
        """Of the surface so far, before the frames have voted on it."""
        raw = extract_mesh(self.volume)
        mesh = keep_vertices(raw, raw.vertices_m[:, 2] > self.extent.floor_m)
        if not len(mesh.triangles):
            return Coverage(0.0, None)
        return measure_coverage(replace(mesh, vertices_m=mesh.vertices_m - self._foot_m(mesh)))

    def finish(self, frames: int, frames_tracked: int) -> Scan:
        """Close the loop, fuse again from the corrected poses, and check the result."""
        centre_m, voxel_m = self.extent.centre_m, self.volume.voxel_m
        self.keyframes.refine(centre_m)
        self.volume.clear()
        for keyframe in self.keyframes.frames:
            self.fuse(keyframe)
        raw = extract_mesh(self.volume)
        mesh = finish_mesh(raw, self.keyframes.frames, voxel_m, self.extent.floor_m)
        if len(mesh.triangles) < _MIN_TRIANGLES:
            raise FirstsightError("too little of the object was seen", _UNTRUSTED_FIX)

        spread = self.keyframes.spread(_MAX_CROPS, centre_m)
        drawn = [(keyframe, _depth_of(mesh, keyframe)) for keyframe in spread]
        first, first_depth_m = drawn[0]
        if len(first.own_pixels) < _MIN_FIRST_SHARE * np.count_nonzero(first_depth_m):
            raise _spread_error()
        agreement = float(np.median([_agreement(*pair, voxel_m) for pair in drawn]))
        if (count := len(self.keyframes.frames)) > 1:
            # Each frame helped to make the mesh, so that share of its agreement proves nothing.
            agreement = max((count * agreement - 1) / (count - 1), 0.0)
        if agreement < _MIN_AGREEMENT:
            raise FirstsightError(
                f"only {agreement:.0%} of the object's depth fits one rigid surface", _UNTRUSTED_FIX
            )
        crops = [_crop(keyframe) for keyframe, depth_m in drawn if _is_whole(keyframe, depth_m)]

        first_pose = self.keyframes.frames[0].object_from_camera.copy()
        foot_m = self._foot_m(mesh)
        mesh = replace(mesh, vertices_m=mesh.vertices_m - foot_m)
        first_pose[:3, 3] -= foot_m
        coverage = measure_coverage(mesh)
        return Scan(
            mesh,
            crops,
            frames,
            frames_tracked,
            coverage,
            agreement,
            first_pose,
            self.extent.is_supported,
        )

    def _foot_m(self, mesh: Mesh) -> Array:
        """With no support in view, the mesh stands on its lowest point."""
        lowest_m = 0.0 if self.extent.is_supported else mesh.vertices_m[:, 2].min()
        return np.array([0, 0, lowest_m], np.float32)


def _spread_error() -> FirstsightError:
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


def _crop(keyframe: Keyframe) -> Crop:
    """As recognition would cut it."""
    sighting = keyframe.sighting
    found = make_segment(keyframe.own_pixels, sighting.view.surface, sighting.factor, None)
    return found.crop(sighting.frame)
