"""A frame and its segments at the working size, in which objects are found again."""

import cv2
import numpy as np

from ..frames import Array, Frame
from .segmentation import Segment
from .surface import shrink_color, working_factor


class Picture:
    def __init__(self, frame: Frame, segments: list[Segment]) -> None:
        self._factor = factor = working_factor(frame.intrinsics)
        self.intrinsics = frame.intrinsics.shrunk(factor)
        small_rgb = shrink_color(frame.color_rgb, factor)
        self.grey: Array = cv2.cvtColor(small_rgb, cv2.COLOR_RGB2GRAY)
        self.soft_rgba: Array = cv2.cvtColor(cv2.blur(small_rgb, (3, 3)), cv2.COLOR_RGB2RGBA)
        height, width = self.grey.shape
        middles_m = frame.depth_m[factor // 2 :: factor, factor // 2 :: factor]
        self.depth_m = middles_m[:height, :width].copy()  # a view would keep the whole frame
        self.count = len(segments)
        self.owners = np.full(self.grey.shape, -1, np.int16)  # each pixel's segment
        for index, found in enumerate(segments):
            window, mask = self.shrunk(found)
            self.owners[window][mask] = index

    def shrunk(self, found: Segment) -> tuple[tuple[slice, slice], Array]:
        """A segment's window and mask."""
        factor, middle = self._factor, self._factor // 2
        left, top, right, bottom = (side // factor for side in found.box_xyxy)
        return np.s_[top:bottom, left:right], found.mask[middle::factor, middle::factor]
