"""What a camera delivers. The optical frame is x right, y down, z forward."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import FirstsightError

Array = NDArray[Any]


@dataclass(frozen=True)
class Intrinsics:
    """A pinhole camera, in pixels. Whole coordinates are pixel centres."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float

    @property
    def pinhole(self) -> tuple[float, float, float, float]:
        """The form that kernels take."""
        return float(self.fx), float(self.fy), float(self.cx), float(self.cy)

    @property
    def is_calibrated(self) -> bool:
        # Under a tenth of the width, the field of view would pass 157 degrees.
        in_pixels = all(self.width / 10 < focal < math.inf for focal in (self.fx, self.fy))
        return in_pixels and math.isfinite(self.cx + self.cy)

    def window(self, left: int, top: int, width: int, height: int) -> "Intrinsics":
        return Intrinsics(width, height, self.fx, self.fy, self.cx - left, self.cy - top)

    def shrunk(self, factor: int) -> "Intrinsics":
        """The camera whose pixels are the means of `factor` by `factor` of this one's."""
        shift = (factor - 1) / 2
        return Intrinsics(
            self.width // factor,
            self.height // factor,
            self.fx / factor,
            self.fy / factor,
            (self.cx - shift) / factor,
            (self.cy - shift) / factor,
        )


@dataclass(frozen=True)
class Frame:
    """Colour and depth through the same pinhole, as C-contiguous, writable arrays."""

    name: str
    color_rgb: Array  # (height, width, 3) uint8
    depth_m: Array  # (height, width) float32, finite; 0 where nothing was measured
    intrinsics: Intrinsics
    world_from_camera: Array | None = None  # (4, 4) float64, where the source gives poses

    def checked(self) -> "Frame":
        """A program's own frame, in the form above. The kernels trust it, and check no bounds."""
        size = self.intrinsics.height, self.intrinsics.width
        if self.depth_m.shape != size or self.color_rgb.shape != (*size, 3):
            raise FirstsightError(
                f"the colour and depth of frame {self.name} are not both {size[1]}x{size[0]}",
                "align depth to colour, and give that camera's intrinsics",
            )
        if not self.intrinsics.is_calibrated:
            raise FirstsightError(
                f"frame {self.name} has fx, fy, cx, cy of {self.intrinsics.pinhole}",
                "calibrate the camera, and give them in pixels",
            )
        if self.color_rgb.dtype != np.uint8 or self.depth_m.dtype.kind != "f":
            raise FirstsightError(
                f"frame {self.name} holds {self.color_rgb.dtype} and {self.depth_m.dtype}",
                "give colour as uint8, and depth as floats in metres",
            )
        depth_m = np.require(self.depth_m, np.float32, ["C", "W"])
        if not 0 <= depth_m.min() <= depth_m.max() < np.inf:
            depth_m = np.where((depth_m > 0) & (depth_m < np.inf), depth_m, np.float32(0))
        return replace(
            self, color_rgb=np.require(self.color_rgb, None, ["C", "W"]), depth_m=depth_m
        )

    def window(self, left: int, top: int, right: int, bottom: int) -> "Frame":
        """A copy of part of the frame, which lets the whole go."""
        return replace(
            self,
            color_rgb=self.color_rgb[top:bottom, left:right].copy(),
            depth_m=self.depth_m[top:bottom, left:right].copy(),
            intrinsics=self.intrinsics.window(left, top, right - left, bottom - top),
        )


@dataclass(frozen=True)
class Photo:
    """A picture of one object."""

    name: str
    color_rgb: Array  # (height, width, 3) uint8
    mask: Array | None  # (height, width) bool; None if the file has no transparency
