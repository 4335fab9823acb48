"""Segmentation beside Open3D's plane removal and clustering, on a simulated table."""

import numpy as np

from firstsight.runtime.perception.segmentation import Segment, segment

from ..simulation.camera import Shot, SimulatedCamera, orbit
from .clustering import cluster_on_plane
from .races import Race, in_turn
from .tables import six_objects

_PLANE_M, _GAP_M = 0.006, 0.009
_MIN_FOUND = 0.8


def race(frames: int = 100) -> Race:
    table, camera = [*six_objects().values()], SimulatedCamera()
    shots = [camera.shoot(table, pose) for pose in orbit(np.array([0, 0.04, 0.04]), frames, 0.7)]
    mine: dict[int, list[Segment]] = {}
    theirs: dict[int, list[Segment]] = {}

    def ours(index: int) -> None:
        mine[index] = segment(shots[index].frame)

    def peer(index: int) -> None:
        theirs[index] = cluster_on_plane(shots[index].frame, _PLANE_M, _GAP_M)

    in_turn(2, ours, peer)
    ours_ms, peer_ms = in_turn(frames, ours, peer)
    due = frames * len(table)
    found = [sum(_found(shots[i], own) for i, own in each.items()) for each in (mine, theirs)]
    checks = {"ours": {"found": found[0], "of": due}, "peer": {"found": found[1], "of": due}}
    is_right = min(found) >= _MIN_FOUND * due
    return Race("segmenting", "Open3D plane and clusters", ours_ms, peer_ms, 1, is_right, checks)


def _found(shot: Shot, segments: list[Segment]) -> int:
    """How many objects have a segment that overlaps them by half or more."""
    areas, labels = np.bincount(shot.labels.ravel()), set()
    for each in segments:
        label = shot.label_of(each)
        shared = np.count_nonzero(shot.labels[each.window][each.mask] == label)
        if label and 2 * shared >= areas[label] + each.mask.sum() - shared:
            labels.add(label)
    return len(labels)
