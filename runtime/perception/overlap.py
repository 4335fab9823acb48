"""The overlap rule of Voxblox++: a part belongs to the instance mask that covers most of it."""

from collections.abc import Sequence

import numpy as np

from ..errors import FirstsightError
from ..frames import Array

Instances = Array | Sequence[Array]  # bool masks, each the size of the frame

MIN_OVERLAP = 0.5
_MIN_FOREGROUND = 1 / 3


def shrink_instances(instances: Instances, shape: tuple[int, ...], factor: int) -> list[Array]:
    """The masks at the working size. `shape` is the frame's."""
    masks = [np.asarray(mask) for mask in instances]
    for mask in masks:
        if mask.shape != shape or mask.dtype != bool:
            raise FirstsightError(
                f"an instance mask is {mask.dtype} of shape {mask.shape}",
                f"give one bool mask of the frame's shape {shape} for each instance",
            )
    middle = factor // 2
    rows, columns = shape[0] // factor, shape[1] // factor
    return [mask[middle::factor, middle::factor][:rows, :columns] for mask in masks]


def assign_instances(parts: Array, count: int, masks: list[Array], seen: Array) -> dict[int, int]:
    """The mask's index for each part whose best overlap, as a share of the part, is enough."""
    sizes = np.bincount(parts.ravel(), minlength=count).clip(min=1)
    best_overlaps, best = np.full(count, MIN_OVERLAP), np.full(count, -1)
    # Smallest first, which then wins a tie: a spoon's mask rather than its bowl's.
    for index in sorted(range(len(masks)), key=lambda k: np.count_nonzero(masks[k])):
        covered = np.bincount(parts[masks[index] & seen], minlength=count)
        # Detectors also outline tables, with all that stands on them.
        if covered[1:].sum() < _MIN_FOREGROUND * covered.sum():
            continue
        overlaps = covered / sizes
        better = overlaps > best_overlaps
        best_overlaps[better], best[better] = overlaps[better], index
    return {part: index for part, index in enumerate(best.tolist()) if part and index >= 0}
