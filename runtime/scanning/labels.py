"""Voxblox++'s global labels: each frame's segments vote, voxel by voxel, on what is one object."""

import numpy as np

from ..frames import Array

_VOXEL_M = 0.008
_MIN_OVERLAP = 0.15  # of a segment's voxels, for it to carry on a label
_MIN_SHARE = 0.15  # of a segment's points, for a label to split it


def vote_labels(frames: list[list[Array]]) -> list[list[Array]]:
    """A label for each point of each segment of each frame. Points are in one common frame.

    A segment that blends two objects is split, and the pieces of one are joined, as most frames
    had it.
    """
    voxels, count = _voxel_numbers(frames)
    # A running majority: a vote for the leader lengthens its lead, any other shortens it.
    leader, lead = np.zeros(count, int), np.zeros(count, int)
    labels = 0
    for segments in voxels:
        own = [np.unique(segment) for segment in segments]
        for segment, label in zip(own, _carried_labels(own, leader), strict=True):
            if label == 0:
                label = labels = labels + 1
            leader[segment[lead[segment] == 0]] = label
            lead[segment] += np.where(leader[segment] == label, 1, -1)
    return [[_tidied(leader[segment]) for segment in segments] for segments in voxels]


def _voxel_numbers(frames: list[list[Array]]) -> tuple[list[list[Array]], int]:
    segments_m = [segment_m for segments in frames for segment_m in segments]
    if not segments_m:
        return [[] for _ in frames], 0
    cells = np.floor(np.concatenate(segments_m) / _VOXEL_M).astype(np.int64)
    keys, numbers = np.unique(cells @ np.array([1, 2**20, 2**40]), return_inverse=True)
    parts = iter(np.split(numbers, np.cumsum([len(segment_m) for segment_m in segments_m])))
    return [[next(parts) for _ in segments] for segments in frames], len(keys)


def _carried_labels(segments: list[Array], leader: Array) -> list[int]:
    """Each label goes to at most one segment, the largest overlap first; 0 asks for a new one."""
    overlaps = []
    for index, segment in enumerate(segments):
        for label, count in zip(*np.unique(leader[segment], return_counts=True), strict=True):
            if label and count >= _MIN_OVERLAP * len(segment):
                overlaps.append((int(count), index, int(label)))
    carried = [0] * len(segments)
    for _, index, label in sorted(overlaps, reverse=True):
        if not carried[index] and label not in carried:
            carried[index] = label
    return carried


def _tidied(labels: Array) -> Array:
    """Stray labels within one segment give way to its main one."""
    counts = np.bincount(labels)
    return np.where(counts[labels] >= _MIN_SHARE * len(labels), labels, counts.argmax())
