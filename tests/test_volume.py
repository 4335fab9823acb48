import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.frames import Frame
from firstsight.runtime.geometry import (
    back_project,
    direction,
    inverse,
    look_at,
    project,
    transform,
)
from firstsight.runtime.scanning import volume as volume_module
from firstsight.runtime.scanning.meshing import extract_mesh
from firstsight.runtime.scanning.prediction import predict
from firstsight.runtime.scanning.volume import Volume
from firstsight.tools.simulation.camera import VGA

RADIUS_M = 0.03
CAMERA = VGA.window(240, 160, 160, 160)
BOUNDS_M = np.array([[-0.1] * 3, [0.1] * 3])


def ball_frame(distance_m=0.3, color_rgb=(200, 100, 50)):
    """A ball at the origin looks the same from every side."""
    rays = back_project(*np.indices((160, 160)), np.ones((160, 160)), CAMERA)
    a, b, c = (rays**2).sum(axis=-1), distance_m, distance_m**2 - RADIUS_M**2
    depth_m = np.where(b * b > a * c, (b - np.sqrt(np.abs(b * b - a * c))) / a, 0)
    return Frame("0", np.full((160, 160, 3), color_rgb, "u1"), depth_m.astype("f4"), CAMERA)


def fuse(volume, frame, object_from_camera):
    rows, columns = np.nonzero(frame.depth_m)
    points_m = back_project(rows, columns, frame.depth_m[rows, columns], CAMERA)
    volume.fuse(frame, object_from_camera, points_m.astype(np.float32))


def seen_from(azimuth_rad, elevation_rad, distance_m=0.3):
    return look_at(distance_m * direction(azimuth_rad, elevation_rad), np.zeros(3))


@pytest.fixture(scope="module")
def ball():
    volume = Volume(BOUNDS_M, 0.001)
    for index in range(60):
        fuse(volume, ball_frame(), seen_from(2.4 * index, np.arcsin((index + 0.5) / 30 - 1)))
    return volume


@given(st.floats(0, 6.28), st.floats(-1.4, 1.4), st.floats(0.25, 0.5))
def test_one_frame_gives_voxbloxs_distances_and_weights(azimuth_rad, elevation_rad, distance_m):
    volume, frame = Volume(BOUNDS_M, 0.001), ball_frame(distance_m)
    object_from_camera = seen_from(azimuth_rad, elevation_rad, distance_m)
    fuse(volume, frame, object_from_camera)
    offsets = np.indices((8, 8, 8)).reshape(3, -1).T[:, ::-1]
    voxels_m = BOUNDS_M[0] + 0.001 * (8 * volume.blocks[: volume.count, None] + offsets)
    points_m = transform(inverse(object_from_camera), voxels_m)
    exact = project(points_m, CAMERA)
    on_border = (np.abs(exact % 1 - 0.5) < 0.001).any(axis=-1)
    pixels = np.rint(exact).astype(int).clip(0, 159)
    seen_m, z_m = frame.depth_m[pixels[..., 1], pixels[..., 0]], points_m[..., 2]
    ahead = (seen_m - z_m) / 0.001
    weight = (seen_m > 0) * ((ahead + 5) / 4).clip(0, 1) / z_m**2
    agrees = np.isclose(volume.weight[: volume.count], weight, atol=0.01)
    agrees &= np.isclose(
        volume.distance[: volume.count], (weight > 0) * ahead.clip(max=5), atol=0.01
    )
    assert (weight > 0).sum() > 10_000
    on_border |= np.abs(ahead + 5) < 0.001  # of the band, where rounding decides if it is touched
    assert (agrees | on_border).all() and on_border.mean() < 0.1


def test_the_mesh_is_closed_round_and_faces_outwards(ball):
    mesh = extract_mesh(ball)
    assert np.abs(np.linalg.norm(mesh.vertices_m, axis=1) - RADIUS_M).max() < 0.0004
    edges = np.sort(mesh.triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1)
    assert set(np.unique(edges, axis=0, return_counts=True)[1]) <= {2, 4}
    signed_volume_m3 = np.linalg.det(mesh.vertices_m[mesh.triangles]).sum() / 6
    assert signed_volume_m3 == pytest.approx(4 / 3 * np.pi * RADIUS_M**3, rel=0.04)
    assert (mesh.colors_rgb == (200, 100, 50)).all()


def test_a_prediction_matches_a_view_that_was_not_fused(ball):
    expected = ball_frame(0.35)
    depth_m, color_rgb = predict(ball, seen_from(1.0, 0.3, 0.35), CAMERA)
    both = (depth_m > 0) & (expected.depth_m > 0)
    assert both.sum() > 0.95 * max((depth_m > 0).sum(), (expected.depth_m > 0).sum())
    assert np.median(np.abs(depth_m - expected.depth_m)[both]) < 0.0004
    assert (color_rgb[both] == (200, 100, 50)).all()


def test_the_back_of_a_half_seen_ball_is_not_predicted():
    volume = Volume(BOUNDS_M, 0.001)
    fuse(volume, ball_frame(), seen_from(0, 0))
    assert predict(volume, seen_from(np.pi, 0), CAMERA)[0][50:110, 50:110].max() == 0


def test_nothing_grows_beyond_the_bounds_or_the_block_limit(monkeypatch):
    volume = Volume(BOUNDS_M + 1, 0.001)
    fuse(volume, ball_frame(), seen_from(0, 0))
    assert volume.count == 0 and len(extract_mesh(volume).triangles) == 0
    monkeypatch.setattr(volume_module, "MAX_BLOCKS", 20)
    with pytest.raises(FirstsightError, match="more than 20 blocks"):
        fuse(Volume(BOUNDS_M, 0.001), ball_frame(), seen_from(0, 0))
