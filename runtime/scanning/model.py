"""What a scan has gathered of one object, and how that becomes a mesh."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from ..crops import Crop
from ..errors import FirstsightError
from ..frames import Array, Intrinsics
from ..geometry import transform
from ..mesh import Mesh
from ..perception.planes import MAX_OBJECT_M
from ..perception.segmentation import make_segment
from ..rendering.coverage import Coverage, measure_coverage
from .alignment import Fit, Stage
from .backend import Backend
from .devices import CPU, Device, choose_device, give_up_gpu
from .finishing import finish_mesh, keep_vertices
from .keyframes import Keyframe, Keyframes, Reference
from .meshing import extract_mesh
from .sighting import Extent, Sighting
from .trust import check_mesh, spread_error
from .view import View

FINEST_VOXEL_M = 0.001
_SCENE_VOXEL_M, _SCENE_REACH_M = 0.003, 1.5
_KEPT_PIXELS, _SCENE_KEPT_PIXELS = 7_000_000, 10_000_000  # keyframes take 17 bytes a pixel
_MAX_CROPS = 24
_MAX_SIDE_M = 1.25 * MAX_OBJECT_M

Result = TypeVar("Result")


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
    device: Device = CPU  # that finished it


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
        self.extent, self._voxel_m = extent, voxel_m
        self._device = choose_device()
        self._backend: Backend | None = None
        self._unfused: list[Keyframe] = []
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
        self._unfused.append(keyframe)
        self._run(lambda _: None)

    def predict(self, pose: Array, intrinsics: Intrinsics) -> tuple[Array, Array]:
        return self._run(lambda backend: backend.predict(pose, intrinsics))

    def align(
        self, reference: Reference, view: View, guesses: list[Array], stages: tuple[Stage, ...]
    ) -> list[tuple[Array, Fit]]:
        samples, pose = reference.samples, reference.object_from_camera
        return self._run(lambda backend: backend.align(samples, pose, view, guesses, stages))

    def close_loop(self) -> None:
        """Correct the kept frames' poses, and drop the volume that was fused from the old ones."""

        def pair_systems(*arguments: Any) -> Array:
            return self._run(lambda backend: backend.pair_systems(*arguments))

        self.keyframes.refine(self.extent.centre_m, pair_systems)
        self._drop_volume()

    def coverage(self) -> Coverage:
        """Of the surface so far, before the frames have voted on it."""
        raw = self._raw_mesh()
        mesh = keep_vertices(raw, raw.vertices_m[:, 2] > self.extent.floor_m)
        if not len(mesh.triangles):
            return Coverage(0.0, None)
        return measure_coverage(replace(mesh, vertices_m=mesh.vertices_m - self._foot_m(mesh)))

    def finish(self, frames: int, frames_tracked: int) -> Scan:
        """Close the loop, fuse again from the corrected poses, and check the result."""
        centre_m, voxel_m = self.extent.centre_m, self._voxel_m
        self.close_loop()
        raw = self._raw_mesh()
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
            self._device,
        )

    def _raw_mesh(self) -> Mesh:
        return extract_mesh(self._run(lambda backend: backend.volume()))

    def _run(self, work: Callable[[Backend], Result]) -> Result:
        """On a volume that is up to date. If a GPU fails, nothing on it is trusted again."""
        try:
            self._backend = self._backend or self._device.open(self._bounds_m, self._voxel_m)
            while self._unfused:
                kept = self._unfused.pop(0)
                self._backend.fuse(kept.sighting.frame, kept.object_from_camera, kept.points_m)
            return work(self._backend)
        except Exception as error:
            if self._device.name == "cpu" or isinstance(error, FirstsightError):
                raise
            self._drop_volume()
            self._device = give_up_gpu(error)
        return self._run(work)

    def _drop_volume(self) -> None:
        """The kept frames are fused anew when it is next needed."""
        self._backend, self._unfused = None, list(self.keyframes.frames)

    def _foot_m(self, mesh: Mesh) -> Array:
        """With no support in view, the mesh stands on its lowest point."""
        lowest_m = 0.0 if self.extent.is_supported else mesh.vertices_m[:, 2].min()
        return np.array([0, 0, lowest_m], np.float32)


def _crop(keyframe: Keyframe) -> Crop:
    """As recognition would cut it."""
    sighting = keyframe.sighting
    found = make_segment(keyframe.own_pixels, sighting.view.surface, sighting.factor, None)
    return found.crop(sighting.frame)
