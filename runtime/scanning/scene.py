"""One pass over a table, and a mesh for each object on it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..errors import FirstsightError
from ..frames import Array, Frame
from ..geometry import shift, transform
from ..perception.segmentation import Segment, segment
from .devices import GpuFailed
from .keyframes import Keyframe
from .labels import vote_labels
from .model import Model, Scan, voxel_size_m
from .scanner import Scanner
from .sighting import Extent, Sighting, look

_MIN_VIEWS = 3
_MIN_POINTS = 50


@dataclass(frozen=True)
class SceneObject:
    centre_m: Array  # in the scene's frame: z up from the table
    outcome: Scan | FirstsightError  # or why it cannot be trusted


@dataclass(frozen=True)
class _Glimpse:
    keyframe: Keyframe
    points_m: Array  # in its camera's frame
    support_m: float | None  # the height, in the scene, of what it stands on


class SceneScanner(Scanner):
    """Tracks all that stands on the table as one coarse object, and parts it at the end."""

    _is_scene = True

    def objects(
        self, find_segments: Callable[[Frame], list[Segment]] = segment
    ) -> Iterator[SceneObject]:
        """One at a time, so that only one object's fine volume is in memory."""
        self._check_tracking()
        self._model.close_loop()
        keyframes, is_supported = self._model.keyframes.frames, self._model.extent.is_supported
        for glimpses in _glimpses(keyframes, [find_segments(k.sighting.frame) for k in keyframes]):
            # A chair behind the table seldom seems to stand on anything.
            stands = np.mean([g.support_m is not None for g in glimpses]) > 0.5
            if len(glimpses) >= min(_MIN_VIEWS, len(keyframes)) and (stands or not is_supported):
                yield self._scan(glimpses)

    def _scan(self, glimpses: list[_Glimpse]) -> SceneObject:
        seen_m = np.concatenate(
            [transform(g.keyframe.object_from_camera, g.points_m) for g in glimpses]
        )
        heights_m = [g.support_m for g in glimpses if g.support_m is not None]
        centre_m = Extent.around(seen_m, False).centre_m
        foot_m = np.append(centre_m[:2], np.median(heights_m) if heights_m else centre_m[2])
        extent, model = Extent.around(seen_m - foot_m, bool(heights_m)), None
        try:
            # The fullest view comes first, and sets the voxel size.
            for glimpse in sorted(glimpses, key=lambda g: -len(g.points_m)):
                own_pose = shift(-foot_m) @ glimpse.keyframe.object_from_camera
                sighting = look(glimpse.keyframe.sighting.frame, own_pose, extent)
                if sighting and len(pixels := np.unique(sighting.pixels_at(glimpse.points_m))):
                    if model is None:
                        distance_m = float(glimpse.points_m[:, 2].mean())
                        model = Model(extent, voxel_size_m(extent, sighting, distance_m))
                    model.keep(sighting, own_pose, [pixels])
            if model is None:
                raise FirstsightError("too little of the object was seen", "move closer")
            scan = model.finish(len(self._model.keyframes.frames), len(glimpses))
            if len(scan.crops) < min(_MIN_VIEWS, scan.frames):
                raise FirstsightError("the object was seldom seen whole", "film it from all round")
            return SceneObject(centre_m, scan)
        except GpuFailed:
            raise
        except FirstsightError as error:
            return SceneObject(centre_m, error)

    def _choose(self, segments: list[Segment], frame: Frame) -> list[Segment]:
        """All that stands on the central object's support."""
        standing = [found for found in segments if found.support] or segments
        central = super()._choose(standing, frame)
        return central + [
            s for s in standing if s is not central[0] and s.support is central[0].support
        ]

    def _pieces(self, sighting: Sighting, pose: Array, known_m: Array) -> list[Array]:
        return [np.flatnonzero(sighting.view.mask)] if sighting.view.mask.any() else []


def _glimpses(keyframes: list[Keyframe], segments: list[list[Segment]]) -> list[list[_Glimpse]]:
    """For each voted label, what each keyframe saw of it."""
    placed_m = [
        [transform(keyframe.object_from_camera, found.points_m) for found in own]
        for keyframe, own in zip(keyframes, segments, strict=True)
    ]
    glimpses = defaultdict(list)
    for keyframe, own, voted in zip(keyframes, segments, vote_labels(placed_m), strict=True):
        if not own:
            continue
        points_m, labels = np.concatenate([found.points_m for found in own]), np.concatenate(voted)
        owners = np.repeat(np.arange(len(own)), [len(each) for each in voted])
        for label in np.flatnonzero(np.bincount(labels) >= _MIN_POINTS):
            main = own[int(np.bincount(owners[labels == label]).argmax())]
            support_m = _support_height_m(main, keyframe)
            glimpses[label].append(_Glimpse(keyframe, points_m[labels == label], support_m))
    return list(glimpses.values())


def _support_height_m(found: Segment, keyframe: Keyframe) -> float | None:
    if found.support is None:
        return None
    height_m = transform(keyframe.object_from_camera, found.position_m)[2]
    return float(height_m - found.support.height_m(found.position_m))
