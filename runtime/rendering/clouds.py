"""The clouds that a depth camera would get of a mesh that stands with z up."""

from collections.abc import Iterator

import numpy as np

from ..cloud import Cloud
from ..geometry import back_project, direction, inverse, look_at
from ..mesh import Mesh
from .raster import UNLIT, Canvas, framing

_PIXELS, _RADIUS_OVER_DISTANCE = 96, 0.2
_LOWEST, _HIGHEST = 0.1, 0.97  # sines of the elevation
_GOLDEN_ANGLE_RAD = np.pi * (3 - 5**0.5)
_MIN_FRONT_SHARE = 0.8  # below it, a view looks into a side that the scan never saw


def render_clouds(mesh: Mesh, count: int = 36) -> Iterator[Cloud]:
    centre_m, radius_m = mesh.bounding_sphere_m
    camera = framing(_PIXELS, _RADIUS_OVER_DISTANCE)
    for number, elevation_rad in enumerate(np.arcsin(np.linspace(_LOWEST, _HIGHEST, count))):
        towards = direction(number * _GOLDEN_ANGLE_RAD, elevation_rad)
        world_from_camera = look_at(centre_m + towards * radius_m / _RADIUS_OVER_DISTANCE, centre_m)
        canvas = Canvas(camera)
        drawn = canvas.draw(mesh, inverse(world_from_camera), UNLIT)
        seen = drawn & (canvas.facing > 0) if mesh.scanned else drawn
        if np.count_nonzero(seen) > _MIN_FRONT_SHARE * np.count_nonzero(drawn):
            rows, columns = np.nonzero(seen)
            points_m = back_project(rows, columns, canvas.depth_m[seen], camera)
            yield Cloud(str(number), points_m.astype(np.float32), canvas.color_rgb[seen])
