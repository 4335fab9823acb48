"""How close a reconstructed surface is to the true one, measured with Open3D's ray caster."""

from dataclasses import dataclass

import numpy as np
import open3d

from firstsight.runtime.frames import Array
from firstsight.runtime.geometry import back_project, inverse, transform
from firstsight.runtime.scanning.model import Scan

from ..simulation.camera import Placed, Shot

_JUDGED_FROM_M = 0.004  # lower than this, no depth camera tells an object from its table
_NEAR_M = 0.002
_OFF_OBJECT_M = 0.003
_MAX_MEAN_ERROR_MM, _MIN_COMPLETENESS, _MAX_TABLE_SHARE = 0.5, 0.95, 0.002


@dataclass(frozen=True)
class Accuracy:
    mean_error_mm: float  # from the scan's vertices to the true surface
    completeness: float  # the share of the seen surface within 2 mm of the scan
    table_share: float  # of the scan's vertices: those that are low, and not on the object

    @property
    def is_good(self) -> bool:
        return (
            self.mean_error_mm <= _MAX_MEAN_ERROR_MM
            and self.completeness >= _MIN_COMPLETENESS
            and self.table_share <= _MAX_TABLE_SHARE
        )


def measure_accuracy(
    vertices_m: Array, triangles: Array, truth: Placed, shots: list[Shot]
) -> Accuracy:
    """The scan is in the world's frame. In the shots, the object has label 1."""
    if not len(triangles):
        return Accuracy(1000.0, 0.0, 0.0)
    true_m = transform(truth.world_from_mesh, truth.mesh.vertices_m)
    errors_m = _distances_m(vertices_m, true_m, truth.mesh.triangles)
    is_low = vertices_m[:, 2] < _JUDGED_FROM_M
    gaps_m = _distances_m(_seen_points_m(shots), vertices_m, triangles)
    return Accuracy(
        round(1000 * float(errors_m[~is_low].mean()), 3),
        round(float(np.mean(gaps_m < _NEAR_M)), 4),
        round(float(np.mean(is_low & (errors_m > _OFF_OBJECT_M))), 4),
    )


def over_table(vertices_m: Array, triangles: Array) -> tuple[Array, Array]:
    """For a peer that does not cut the table away: the benchmark does it for free."""
    kept = triangles[(vertices_m[triangles, 2] > _JUDGED_FROM_M / 2).all(axis=1)]
    used, renumbered = np.unique(kept, return_inverse=True)
    return vertices_m[used], renumbered.reshape(-1, 3)


def scan_accuracy(scan: Scan, truth: Placed, shots: list[Shot]) -> Accuracy:
    """Like the peer's, the scan is placed in the world by the true first pose alone."""
    world_from_scan = shots[0].world_from_camera @ inverse(scan.object_from_first_camera)
    vertices_m = transform(world_from_scan, scan.mesh.vertices_m)
    return measure_accuracy(vertices_m, scan.mesh.triangles, truth, shots)


def _seen_points_m(shots: list[Shot]) -> Array:
    """One true point for each square millimetre or so that the frames had depth for."""
    seen_m = []
    for shot in shots[:: max(len(shots) // 60, 1)]:
        rows, columns = np.nonzero((shot.labels == 1) & (shot.frame.depth_m > 0))
        depths_m = shot.true_depth_m[rows, columns]
        points_m = back_project(rows, columns, depths_m, shot.frame.intrinsics)
        seen_m.append(transform(shot.world_from_camera, points_m))
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(np.concatenate(seen_m)))
    points_m = np.asarray(cloud.voxel_down_sample(0.001).points)
    return np.asarray(points_m[points_m[:, 2] >= _JUDGED_FROM_M])


def _distances_m(points_m: Array, vertices_m: Array, triangles: Array) -> Array:
    scene = open3d.t.geometry.RaycastingScene()
    scene.add_triangles(vertices_m.astype(np.float32), triangles.astype(np.uint32))
    return np.asarray(scene.compute_distance(points_m.astype(np.float32)).numpy())
