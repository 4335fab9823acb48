"""A scan of one object: choose it, then track and fuse frame by frame."""

from dataclasses import replace

import numpy as np

from ..errors import FirstsightError
from ..frames import Array, Frame
from ..geometry import transform, unit
from ..perception.segmentation import Segment, segment
from ..rendering.coverage import Coverage
from .devices import choose_device
from .model import Model, Scan, voxel_size_m
from .sighting import Extent, Sighting, look
from .tracker import Tracker, level_frame

_MIN_TRACKED_FRAMES, _MIN_TRACKED_SHARE = 3, 0.25
_MAX_RESTARTED_FRAMES = 15  # given up for a support that comes into view


class Scanner:
    """Feed it frames with `add`, then call `finish`."""

    _is_scene = False

    def __init__(self, at_xy: tuple[int, int] | None = None) -> None:
        """It scans the object nearest the image's centre, or the one at a first-frame pixel."""
        choose_device()  # before the first frame, since it may take long or refuse
        self.frames = self.frames_tracked = self._first_frame = 0
        self._at_xy = at_xy
        self._had_depth = False
        self._model: Model
        self._tracker: Tracker

    def start(self, frame: Frame, found: Segment) -> Array | None:
        """In place of the first `add`, for a caller that has chosen the object itself."""
        self.frames, self._had_depth = self.frames + 1, True
        return self._start(frame, [found])

    def doubt(self) -> None:
        """The next frame may show another object, and must prove that it does not."""
        self._tracker.is_lost = True

    def side(self, object_from_camera: Array) -> Array:
        """The unit vector from the object towards this camera."""
        return unit(object_from_camera[:3, 3] - self._model.extent.centre_m)

    def add(self, frame: Frame) -> Array | None:
        """The frame's `object_from_camera`; None if the object was not found and nothing fused."""
        self.frames += 1
        if not self.frames_tracked:
            self._had_depth |= bool(frame.depth_m.any())
            return self._start(frame, self._choose(segment(frame), frame))
        match = self._tracker.track(frame)
        if match is None:
            return None
        pose, known_m = match.object_from_camera, match.known_m
        if self._model.extent.is_supported or self._is_scene:
            return self._fuse(match.sighting, pose, self._pieces(match.sighting, pose, known_m))
        return self._add_unsupported(frame, match.sighting, pose, known_m)

    def coverage(self) -> Coverage:
        """So far, with `look_from` in the frame of the last camera that saw the object."""
        if not self.frames_tracked:
            return Coverage(0.0, None)
        coverage = self._model.coverage()
        if coverage.look_from is None:
            return coverage
        object_from_camera = self._model.keyframes.frames[-1].object_from_camera
        return replace(coverage, look_from=coverage.look_from @ object_from_camera[:3, :3])

    def finish(self) -> Scan:
        self._check_tracking()
        scan = self._model.finish(self.frames, self.frames_tracked)
        # An object may leave once it has shown all its sides.
        if scan.coverage.look_from is not None:
            self._require_tracked(_MIN_TRACKED_SHARE * (self.frames - self._first_frame))
        return scan

    def _add_unsupported(
        self, frame: Frame, sighting: Sighting, pose: Array, known_m: Array
    ) -> Array | None:
        """With no plane to keep a table out, each frame is segmented in full."""
        segments = segment(frame)
        candidates = [sighting.pixels_at(found.points_m) for found in segments]
        pieces = sighting.pieces_among(candidates, known_m)
        if pieces and self.frames_tracked < _MAX_RESTARTED_FRAMES:
            for found, pixels in zip(segments, candidates, strict=True):
                if pixels is pieces[0] and found.support:
                    self.frames_tracked = 0
                    return self._start(frame, [found])
        return self._fuse(sighting, pose, pieces)

    def _start(self, frame: Frame, chosen: list[Segment]) -> Array | None:
        if not chosen:
            return None
        pose = level_frame(chosen[0])
        points_m = np.concatenate([found.points_m for found in chosen])
        extent = Extent.around(
            transform(pose, points_m), chosen[0].support is not None, self._is_scene
        )
        sighting = look(frame, pose, extent)
        if sighting is None:
            return None
        self._model = Model(extent, voxel_size_m(extent, sighting, float(chosen[0].position_m[2])))
        self._tracker = Tracker(self._model, frame, pose)
        self._first_frame = self.frames
        return self._fuse(sighting, pose, self._pieces(sighting, pose, points_m))

    def _choose(self, segments: list[Segment], frame: Frame) -> list[Segment]:
        x, y = self._at_xy or (frame.intrinsics.width // 2, frame.intrinsics.height // 2)

        def distance_pixels(found: Segment) -> float:
            rows, columns = np.nonzero(found.mask)
            left, top = found.box_xyxy[:2]
            return float(np.hypot(columns + float(left - x), rows + float(top - y)).min())

        nearest = sorted(segments, key=distance_pixels)[:1]
        slack_pixels = 0.02 * frame.intrinsics.width
        if self._at_xy and not any(distance_pixels(found) <= slack_pixels for found in nearest):
            raise FirstsightError(
                f"the first frame shows no object at pixel {x},{y}",
                "see where the objects are with: firstsight recognize SOURCE --annotate DIR",
            )
        return nearest

    def _fuse(self, sighting: Sighting, pose: Array, pieces: list[Array]) -> Array | None:
        if not pieces:
            return None
        self._model.fuse(self._model.keep(sighting, pose, pieces))
        self.frames_tracked += 1
        return pose

    def _pieces(self, sighting: Sighting, pose: Array, known_m: Array) -> list[Array]:
        return sighting.pieces_among(sighting.candidates(pose), known_m)

    def _check_tracking(self) -> None:
        if not self._had_depth:
            raise FirstsightError(
                "no frame has any depth", "check that depth was recorded, and the lens is clear"
            )
        if not self.frames_tracked:
            raise FirstsightError(
                "no object is in view", "stand one on a flat surface, 0.2 to 1.5 m from the camera"
            )
        self._require_tracked(min(_MIN_TRACKED_FRAMES, self.frames))

    def _require_tracked(self, least: float) -> None:
        if self.frames_tracked < least:
            raise FirstsightError(
                f"the object was followed in only {self.frames_tracked} of {self.frames} frames",
                "film one object without cuts, turning by 20 degrees or less between frames",
            )
