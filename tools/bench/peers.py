"""Open3D's fusion and dense SLAM, at our voxel size and truncation.

They are helped: they get the true first pose, and depth that is already cropped.
"""

import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import open3d
from open3d import core
from open3d.t.geometry import Image, VoxelBlockGrid
from open3d.t.pipelines import slam

from firstsight.runtime.frames import Array, Frame, Intrinsics

# Ours too. They are not imported, since the peer's process would then pay for loading numba.
BLOCK, TRUNCATION_VOXELS = 8, 5
Method = open3d.t.pipelines.odometry.Method
_UNITS_PER_M = 1000.0
_RANGE_M = 0.1, 1.0
_BLOCKS = 20_000
_CPU = core.Device("CPU:0")

# Its warnings go to standard output.
open3d.utility.set_verbosity_level(open3d.utility.VerbosityLevel.Error)

Images = tuple[Image, Image]


def to_images(frame: Frame) -> Images:
    depth = np.rint(frame.depth_m * _UNITS_PER_M).astype(np.uint16)
    return Image(core.Tensor(depth)), Image(core.Tensor(frame.color_rgb))


class Open3dFusion:
    def __init__(self, intrinsics: Intrinsics, voxel_m: float) -> None:
        self._matrix = _matrix(intrinsics)
        self._grid = VoxelBlockGrid(
            ("tsdf", "weight", "color"),
            (core.float32, core.float32, core.float32),
            (1, 1, 3),
            voxel_m,
            BLOCK,
            _BLOCKS,
        )

    @property
    def blocks(self) -> int:
        return int(self._grid.hashmap().size())

    def fuse(self, images: Images, world_from_camera: Array) -> None:
        settings = (
            self._matrix,
            core.Tensor(np.linalg.inv(world_from_camera)),
            _UNITS_PER_M,
            _RANGE_M[1],
            float(TRUNCATION_VOXELS),
        )
        blocks = self._grid.compute_unique_block_coordinates(images[0], *settings)
        self._grid.integrate(blocks, *images, *settings)

    def surface(self) -> tuple[Array, Array]:
        return _arrays(self._grid.extract_triangle_mesh(weight_threshold=1.0))


class Open3dSlam:
    """The loop of Open3D's dense SLAM example: track, fuse, ray cast.

    It tracks by depth and colour, which costs it no more than its default and drifts less.
    """

    def __init__(self, intrinsics: Intrinsics, voxel_m: float, world_from_first: Array) -> None:
        self._pose = core.Tensor(world_from_first)
        self._model = slam.Model(voxel_m, BLOCK, _BLOCKS, self._pose, _CPU)
        size = intrinsics.height, intrinsics.width, _matrix(intrinsics), _CPU
        self._input, self._predicted = slam.Frame(*size), slam.Frame(*size)
        self._count = 0

    def add(self, images: Images) -> None:
        self._input.set_data_from_image("depth", images[0])
        self._input.set_data_from_image("color", images[1])
        if self._count:
            with suppress(RuntimeError):  # a singular system would end its scan
                step = self._model.track_frame_to_model(
                    self._input, self._predicted, _UNITS_PER_M, _RANGE_M[1], method=Method.Hybrid
                )
                self._pose = self._pose @ step.transformation
        self._model.update_frame_pose(self._count, self._pose)
        self._model.integrate(self._input, _UNITS_PER_M, _RANGE_M[1], float(TRUNCATION_VOXELS))
        self._model.synthesize_model_frame(
            self._predicted, _UNITS_PER_M, *_RANGE_M, float(TRUNCATION_VOXELS), enable_color=True
        )
        self._count += 1

    def mesh(self) -> "open3d.t.geometry.TriangleMesh":
        return self._model.extract_trianglemesh(weight_threshold=3.0)

    def surface(self) -> tuple[Array, Array]:
        return _arrays(self.mesh())


def _matrix(intrinsics: Intrinsics) -> "core.Tensor":
    fx, fy, cx, cy = intrinsics.pinhole
    return core.Tensor([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], core.float64)


def _arrays(mesh: "open3d.t.geometry.TriangleMesh") -> tuple[Array, Array]:
    if mesh.is_empty():
        return np.zeros((0, 3)), np.zeros((0, 3), int)
    return mesh.vertex.positions.numpy(), mesh.triangle.indices.numpy()


def scan_folder(folder: Path, voxel_m: float, output: Path) -> None:
    """What `firstsight scan` does, from files to a mesh."""
    camera = open3d.io.read_pinhole_camera_intrinsic(str(folder / "intrinsic.json"))
    lens = *camera.get_focal_length(), *camera.get_principal_point()
    intrinsics = Intrinsics(camera.width, camera.height, *lens)
    peer = Open3dSlam(intrinsics, voxel_m, np.loadtxt(folder / "first_pose.txt"))
    for paths in zip(
        *(sorted((folder / kind).iterdir()) for kind in ("depth", "color")), strict=True
    ):
        depth, color = (open3d.t.io.read_image(str(path)) for path in paths)
        peer.add((depth, color))
    open3d.t.io.write_triangle_mesh(str(output), peer.mesh())


if __name__ == "__main__":
    scan_folder(Path(sys.argv[1]), float(sys.argv[2]), Path(sys.argv[3]))
