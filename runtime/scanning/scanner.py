"""A scan: choose the object, track and fuse each frame, then close the loop and fuse again."""

from dataclasses import dataclass

import numpy as np

from ..crops import Crop
from ..errors import FirstsightError
from ..frames import Array, Frame
from ..geometry import inverse, project, transform
from ..mesh import Mesh
from ..perception.planes import MAX_OBJECT_M
from ..perception.segmentation import Segment, make_segment, segment
from ..rendering.coverage import seen_share, silhouette
from .finishing import finish_mesh
from .keyframes import Keyframe, Keyframes
from .meshing import extract_mesh
from .sighting import Extent, Sighting, look
from .tracker import Match, Tracker, level_frame
from .volume import Volume

FINEST_VOXEL_M = 0.001
_MAX_CROPS = 24
_MIN_TRACKED_FRAMES = 3
_MIN_TRIANGLES = 200
_FLOOR_M = 0.002


@dataclass(frozen=True)
class Scan:
    mesh: Mesh  # z up from the support
    crops: list[Crop]  # what the camera saw, from well spread directions
    frames: int
    frames_tracked: int
    coverage: float
    object_from_first_camera: Array


class Scanner:
    """Feed it frames with `add`, then call `finish`."""

    def __init__(self, at_xy: tuple[int, int] | None = None) -> None:
        """It scans the object nearest the image's centre, or the one at a first-frame pixel."""
        self.frames = self.frames_tracked = 0
        self._at_xy = at_xy
        self._had_depth = False
        self._keyframes = Keyframes()
        self._volume: Volume
        self._tracker: Tracker
        self._extent: Extent

    def add(self, frame: Frame) -> Array | None:
        """The frame's `object_from_camera`; None if the object was not found and nothing fused."""
        self.frames += 1
        if not self.frames_tracked:
            return self._start(frame)
        match = self._tracker.track(frame, self._extent)
        if match is None:
            return None
        return self._fuse(match.sighting, match.object_from_camera, _matched_points_m(match))

    def finish(self) -> Scan:
        self._check_tracking()
        centre_m, voxel_m = self._extent.centre_m, self._volume.voxel_m
        self._keyframes.refine(centre_m)
        self._volume.clear()
        for keyframe in self._keyframes.frames:
            self._volume.fuse(
                keyframe.sighting.frame, keyframe.object_from_camera, keyframe.points_m
            )
        floor_m = _FLOOR_M if self._extent.is_supported else -np.inf
        mesh = finish_mesh(extract_mesh(self._volume), self._keyframes.frames, voxel_m, floor_m)
        if len(mesh.triangles) < _MIN_TRIANGLES:
            raise FirstsightError(
                "the frames agree on too little of the object's surface",
                "move closer; glass and mirror-like objects cannot be scanned",
            )
        spread = self._keyframes.spread(_MAX_CROPS, centre_m)
        crops = [crop for keyframe in spread if (crop := _real_crop(keyframe, mesh))]
        first_pose = self._keyframes.frames[0].object_from_camera.copy()
        if not self._extent.is_supported:
            first_pose[2, 3] -= mesh.bounds_m[0, 2]
            mesh.vertices_m[:, 2] -= mesh.bounds_m[0, 2]
        return Scan(mesh, crops, self.frames, self.frames_tracked, seen_share(mesh), first_pose)

    def _start(self, frame: Frame) -> Array | None:
        self._had_depth |= bool(frame.depth_m.any())
        found = _choose(segment(frame), frame, self._at_xy)
        if found is None:
            return None
        pose = level_frame(found)
        points_m = found.points_m
        low_m, high_m = np.quantile(transform(pose, points_m), [0.01, 0.99], axis=0)
        self._extent = Extent(low_m, high_m, found.support is not None)
        sighting = look(frame, pose, self._extent)
        if sighting is None:
            return None
        pixel_m = found.position_m[2] / frame.intrinsics.fx
        voxel_m = max(FINEST_VOXEL_M, 0.6 * pixel_m, float((high_m - low_m).max()) / 400)
        reach_m = np.array([[-0.75, -0.75, -0.03], [0.75, 0.75, 1.1]]) * MAX_OBJECT_M
        if found.support is None:
            reach_m[:, 2] = reach_m[:, 0]
        self._volume = Volume(reach_m, voxel_m)
        self._tracker = Tracker(self._volume, self._keyframes, frame, pose, self._extent)
        return self._fuse(sighting, pose, points_m[:: len(points_m) // 2000 + 1])

    def _fuse(self, sighting: Sighting, pose: Array, known_m: Array) -> Array | None:
        """The object is every segment that the known points, in the camera's frame, fall on."""
        pieces = _pieces_at(sighting, pose, known_m)
        if not pieces:
            return None
        pixels = np.concatenate(pieces)
        mask = np.zeros(sighting.view.mask.shape, bool)
        mask.flat[pixels] = True
        keyframe = Keyframe(sighting.view.samples(mask), pose, sighting, pieces[0], pixels)
        self._volume.fuse(sighting.frame, pose, keyframe.points_m)
        self._extent = self._extent.including(transform(pose, keyframe.samples.points_m))
        self._keyframes.add(keyframe, self._extent.centre_m)
        self.frames_tracked += 1
        return pose

    def _check_tracking(self) -> None:
        if not self._had_depth:
            raise FirstsightError(
                "no frame has any depth", "check that depth was recorded, and the lens is clear"
            )
        if not self.frames_tracked:
            raise FirstsightError(
                "no object is in view", "stand one on a flat surface, 0.2 to 1.5 m from the camera"
            )
        if self.frames_tracked < min(_MIN_TRACKED_FRAMES, self.frames):
            raise FirstsightError(
                f"the object could be followed in only {self.frames_tracked} of {self.frames} frames",
                "film one object without cuts, turning by 20 degrees or less between frames",
            )


def _choose(segments: list[Segment], frame: Frame, at_xy: tuple[int, int] | None) -> Segment | None:
    x, y = at_xy or (frame.intrinsics.width // 2, frame.intrinsics.height // 2)

    def distance_pixels(found: Segment) -> float:
        rows, columns = np.nonzero(found.mask)
        return float(np.hypot(columns + found.box_xyxy[0] - x, rows + found.box_xyxy[1] - y).min())

    nearest = min(segments, key=distance_pixels, default=None)
    if at_xy and (nearest is None or distance_pixels(nearest) > 0.02 * frame.intrinsics.width):
        raise FirstsightError(
            f"the first frame shows no object at pixel {x},{y}",
            "see where the objects are with: firstsight recognize SOURCE --annotate DIR",
        )
    return nearest


def _matched_points_m(match: Match) -> Array:
    camera_from_reference = inverse(match.object_from_camera) @ match.reference.object_from_camera
    return transform(camera_from_reference, match.reference.samples.points_m)


def _pieces_at(sighting: Sighting, pose: Array, known_m: Array) -> list[Array]:
    """The segments that hold a fair share of the known points, the one with most first."""
    surface = sighting.view.surface
    height, width = surface.depth_m.shape
    columns, rows = np.rint(project(known_m, surface.intrinsics)).astype(int).T
    rows, columns = rows.clip(0, height - 1), columns.clip(0, width - 1)
    slack_m = 0.004 + 3 * surface.noise_m(known_m[:, 2])
    agrees = np.abs(surface.depth_m[rows, columns] - known_m[:, 2]) < slack_m
    hits = np.bincount((rows * width + columns)[agrees], minlength=height * width)
    counted = [(hits[pixels].sum(), pixels) for pixels in sighting.candidates(pose)]
    counted.sort(key=lambda pair: -pair[0])
    if not counted or counted[0][0] == 0:
        return []
    density = counted[0][0] / len(counted[0][1])
    return [pixels for count, pixels in counted if count > 0.4 * density * len(pixels)]


def _real_crop(keyframe: Keyframe, mesh: Mesh) -> Crop | None:
    """As recognition would cut it, unless that is only a piece, or takes in a neighbour."""
    sighting = keyframe.sighting
    surface = sighting.view.surface
    outline = silhouette(mesh, keyframe.object_from_camera, surface.intrinsics)
    shared = outline.ravel()[keyframe.own_pixels].sum()
    if shared < 0.6 * outline.sum() or shared < 0.8 * len(keyframe.own_pixels):
        return None
    return make_segment(keyframe.own_pixels, surface, sighting.factor, None).crop(sighting.frame)
