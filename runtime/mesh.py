"""A coloured triangle mesh."""

from dataclasses import dataclass

import numpy as np

from .frames import Array


@dataclass(frozen=True)
class Mesh:
    """Coloured by its texture if it has one, else by its vertices. Arrays are C-contiguous."""

    vertices_m: Array  # (n, 3) float32
    triangles: Array  # (m, 3) int32, counter-clockwise from outside
    colors_rgb: Array  # (n, 3) uint8
    uv: Array | None = None  # (n, 2) float32; (0, 0) is the texture's bottom left corner
    texture_rgb: Array | None = None  # (height, width, 3) uint8
    # A scan lacks the sides that the camera never saw, and its back faces show those gaps.
    scanned: bool = False

    @property
    def bounds_m(self) -> Array:
        return np.stack([self.vertices_m.min(axis=0), self.vertices_m.max(axis=0)])

    @property
    def size_m(self) -> Array:
        return np.asarray(np.ptp(self.vertices_m, axis=0))

    @property
    def bounding_sphere_m(self) -> tuple[Array, float]:
        centre_m = self.bounds_m.mean(axis=0, dtype=np.float64)
        return centre_m, float(np.linalg.norm(self.vertices_m - centre_m, axis=1).max())
