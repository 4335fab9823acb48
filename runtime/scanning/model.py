"""What a scan has gathered of one object, and how that becomes a mesh."""

from dataclasses import dataclass, replace

import numpy as np

from ..crops import Crop
from ..frames import Array
from ..geometry import transform
from ..mesh import Mesh
from ..perception.planes import MAX_OBJECT_M
from ..perception.segmentation import make_segment
from ..rendering.coverage import Coverage, measure_coverage
from .finishing import finish_mesh, keep_vertices
from .keyframes import Keyframe, Keyframes
from .meshing import extract_mesh
from .sighting import Extent, Sighting
from .trust import check_mesh, spread_error
from .volume import Volume

FINEST_VOXEL_M = 0.001
_SCENE_VOXEL_M, _SCENE_REACH_M = 0.003, 1.5
_KEPT_PIXELS, _SCENE_KEPT_PIXELS = 7_000_000, 10_000_000  # keyframes take 17 bytes a pixel
_MAX_CROPS = 24
_MAX_SIDE_M = 1.25 * MAX_OBJECT_M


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
    finest_m = _SCENE_VOXEL_M if extent.is_scene else FINEST_VOXEL_M
    return max(finest_m, 0.6 * pixel_m, 0.6 * noise_m, extent.longest_m / 400)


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
        if not self.extent.is_scene and self.extent.longest_m > _MAX_SIDE_M:
            raise spread_error()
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
        spread = self.keyframes.spread(_MAX_CROPS, centre_m)
        agreement, whole = check_mesh(mesh, spread, len(self.keyframes.frames), voxel_m)

        first_pose = self.keyframes.frames[0].object_from_camera.copy()
        foot_m = self._foot_m(mesh)
        mesh = replace(mesh, vertices_m=mesh.vertices_m - foot_m)
        first_pose[:3, 3] -= foot_m
        coverage = measure_coverage(mesh)
        return Scan(
            mesh,
            [_crop(keyframe) for keyframe in whole],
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


def _crop(keyframe: Keyframe) -> Crop:
    """As recognition would cut it."""
    sighting = keyframe.sighting
    found = make_segment(keyframe.own_pixels, sighting.view.surface, sighting.factor, None)
    return found.crop(sighting.frame)
