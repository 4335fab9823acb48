from dataclasses import replace

import numpy as np
import pytest

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.geometry import UP, angle_rad, inverse, look_at, pose, transform
from firstsight.runtime.scanning import keyframes
from firstsight.runtime.scanning.labels import vote_labels
from firstsight.runtime.scanning.scanner import Scanner
from firstsight.runtime.scanning.scene import SceneScanner
from firstsight.tools.bench.films import film_orbit, film_turning
from firstsight.tools.bench.surfaces import measure_accuracy, scan_accuracy
from firstsight.tools.simulation.camera import SimulatedCamera, orbit, place
from firstsight.tools.simulation.objects import generate_object, plain_cup

BOX, CAN, BOTTLE, BOWL = map(generate_object, range(4))


def scanned(frames, **options):
    scanner = Scanner(**options)
    for frame in frames:
        scanner.add(frame)
    return scanner.finish()


@pytest.fixture(scope="module")
def box_orbit():
    return film_orbit(BOX, 36)


@pytest.mark.parametrize(
    ("film", "mesh", "frames"),
    [
        (film_orbit, BOWL, 36),
        (film_orbit, CAN, 18),
        (film_turning, BOX, 18),
        (film_turning, BOTTLE, 36),
        (lambda mesh, frames: film_orbit(mesh, frames, plain_table=True), CAN, 36),
        (film_orbit, plain_cup(), 72),
    ],
    ids=["bowl", "can in big steps", "turning box", "turning bottle", "white table", "plain cup"],
)
def test_a_scan_is_accurate_complete_and_without_its_table(film, mesh, frames):
    truth, shots = film(mesh, frames)
    scan = scanned(shot.frame for shot in shots)
    assert scan.frames_tracked == frames
    assert (accuracy := scan_accuracy(scan, truth, shots)).is_good, accuracy
    assert scan.mesh.bounds_m[1, 2] == pytest.approx(mesh.size_m[2], abs=0.0015)


def test_the_accuracy_check_notices_a_shift_a_gap_and_a_table(box_orbit):
    truth, shots = box_orbit
    scan = scanned(shot.frame for shot in shots)
    shifted = pose(np.zeros(3), [0.002, 0.002, 0]) @ scan.object_from_first_camera
    assert (
        scan_accuracy(replace(scan, object_from_first_camera=shifted), truth, shots).mean_error_mm
        > 1
    )
    half = replace(scan.mesh, triangles=scan.mesh.triangles[: len(scan.mesh.triangles) // 2])
    assert scan_accuracy(replace(scan, mesh=half), truth, shots).completeness < 0.8
    vertices_m = np.vstack([transform(truth.world_from_mesh, BOX.vertices_m), [[0.2, 0.2, 0]]])
    assert measure_accuracy(vertices_m, BOX.triangles, truth, shots).table_share > 0.01


def test_the_mesh_has_the_objects_colours_and_the_crops_its_size(box_orbit):
    scan = scanned(shot.frame for shot in box_orbit[1])
    true_rgb = np.median(BOX.texture_rgb, axis=(0, 1))
    seen_rgb = np.median(scan.mesh.colors_rgb, axis=0)
    assert seen_rgb / seen_rgb.sum() == pytest.approx(true_rgb / true_rgb.sum(), abs=0.01)
    assert len(scan.crops) == 24 and all(0.09 < crop.width_m < 0.2 for crop in scan.crops)
    assert scan.coverage.share > 0.98 and scan.coverage.look_from is None


def test_frames_without_the_object_are_lost_and_it_is_found_again_elsewhere(box_orbit):
    truth, shots = box_orbit
    empty = SimulatedCamera().shoot([], shots[10].world_from_camera).frame
    other = SimulatedCamera().shoot([place(generate_object(5))], shots[10].world_from_camera).frame
    blind = replace(empty, depth_m=np.zeros_like(empty.depth_m))
    frames = [shot.frame for shot in shots]
    scanner = Scanner()
    poses = [scanner.add(f) for f in [*frames[:20], empty, blind, other, other, *frames[4:]]]
    assert [index for index, found in enumerate(poses) if found is None] == [20, 21, 22, 23]
    assert np.degrees(angle_rad(poses[24] @ inverse(poses[4]))) < 1
    assert scan_accuracy(scanner.finish(), truth, shots).is_good


def test_given_poses_bridge_steps_too_large_to_track():
    truth, shots = film_orbit(BOTTLE, 6)
    scan = scanned(replace(s.frame, world_from_camera=s.world_from_camera) for s in shots)
    assert scan.frames_tracked == 6 and scan_accuracy(scan, truth, shots).is_good


def test_refinement_closes_a_loop_that_has_drifted(box_orbit):
    truth, shots = box_orbit
    scanner = Scanner()
    for shot in shots:
        scanner.add(shot.frame)
    for index, keyframe in enumerate(scanner._model.keyframes.frames):
        drift = pose(UP * np.radians(5) * index / 36, np.array([0.006, 0, 0]) * index / 36)
        keyframe.object_from_camera = drift @ keyframe.object_from_camera
    assert scan_accuracy(scanner.finish(), truth, shots).is_good


def test_a_long_scan_keeps_few_frames_but_every_side(box_orbit, monkeypatch):
    monkeypatch.setattr(keyframes, "MAX_KEYFRAMES", 14)
    truth, shots = box_orbit
    scanner = Scanner()
    for shot in shots + shots[-1:] * 40:
        scanner.add(shot.frame)
    assert len(scanner._model.keyframes.frames) == 14
    assert scan_accuracy(scanner.finish(), truth, shots).is_good


def test_coverage_grows_and_asks_for_the_far_side(box_orbit):
    scanner, shares = Scanner(), []
    for index, shot in enumerate(box_orbit[1]):
        scanner.add(shot.frame)
        if index == 0:
            assert scanner.coverage().look_from[2] > 0.3  # away from the camera
        if index in (0, 12, 35):
            shares.append(scanner.coverage().share)
    assert shares[0] < 0.75 and shares[0] < shares[1] < shares[2] and shares[2] > 0.97


def test_depth_that_fits_no_surface_is_refused(box_orbit):
    rng = np.random.default_rng(0)

    def through_glass(shot):
        waves = np.sin(np.indices(shot.labels.shape).T @ rng.normal(0, 0.05, 2) + 6 * rng.random())
        bent_m = 0.012 * waves.T * (shot.labels == 1) * (shot.frame.depth_m > 0)
        return replace(shot.frame, depth_m=(shot.frame.depth_m + bent_m).astype(np.float32))

    with pytest.raises(FirstsightError, match=r"one rigid surface|followed in only"):
        scanned(map(through_glass, box_orbit[1]))


def test_a_table_that_shows_only_later_is_still_cut_away(box_orbit):
    first, *later = box_orbit[1]
    floating = replace(first.frame, depth_m=first.frame.depth_m * (first.labels > 0))
    scan = scanned([floating, *(shot.frame for shot in later)])
    assert scan.is_supported and scan_accuracy(scan, box_orbit[0], later).is_good


def test_an_object_with_no_table_in_view_is_scanned_and_marked(box_orbit):
    frames = (replace(s.frame, depth_m=s.frame.depth_m * (s.labels > 0)) for s in box_orbit[1])
    scan = scanned(frames)
    assert not scan.is_supported and scan.frames_tracked == 36
    assert scan.mesh.bounds_m[0, 2] == 0 and scan.mesh.size_m.max() < 0.17


def test_a_level_camera_close_over_the_table_scans_no_table():
    view = look_at(np.array([0, -0.4, 0.06]), np.array([0, 0, 0.06]))
    camera = SimulatedCamera()
    scan = scanned(camera.shoot([place(BOX, yaw_rad=0.2 * i)], view).frame for i in range(32))
    assert scan.is_supported and scan.mesh.size_m.max() < 0.13


def test_a_lid_seen_from_above_asks_for_a_low_view():
    view = look_at(np.array([0, -0.01, 0.5]), np.zeros(3))
    coverage = scanned([SimulatedCamera().shoot([place(BOX)], view).frame]).coverage
    assert coverage.share < 0.4 and coverage.look_from[2] < 0.5


def test_an_object_that_leaves_half_seen_is_refused(box_orbit):
    shots = box_orbit[1]
    empty = SimulatedCamera().shoot([], shots[4].world_from_camera).frame
    with pytest.raises(FirstsightError, match="followed in only 4 of 24"):
        scanned([shot.frame for shot in shots[:4]] + [empty] * 20)


def test_a_pixel_picks_the_object_and_a_neighbour_stays_out():
    scene, camera = [place(BOX), place(CAN, 0.14, 0.0)], SimulatedCamera()
    path = [look_at(np.array([x, -0.45, 0.3]), np.array([0, 0, 0.05])) for x in (0, 0.03, 0.06)]
    shots = [camera.shoot(scene, view) for view in path]
    y, x = np.argwhere(shots[0].labels == 2).mean(axis=0).astype(int)
    can = scanned((shot.frame for shot in shots), at_xy=(x, y)).mesh
    assert can.size_m[2] == pytest.approx(CAN.size_m[2], abs=0.005)
    assert can.size_m[:2].max() < CAN.size_m[0] + 0.003
    with pytest.raises(FirstsightError, match="no object at pixel 5,470"):
        scanned([shots[0].frame], at_xy=(5, 470))


def test_one_pass_gives_a_mesh_for_each_object():
    scene = [place(BOX, -0.1, 0), place(BOTTLE, 0.08, 0.08), place(BOWL, 0.08, -0.12)]
    scanner = SceneScanner()
    for frame in SimulatedCamera().film(scene, orbit(np.array([0, 0, 0.05]), 40, 0.6)):
        scanner.add(frame)
    heights_m = sorted(found.outcome.mesh.bounds_m[1, 2] for found in scanner.objects())
    assert heights_m == pytest.approx(sorted(p.mesh.size_m[2] for p in scene), abs=0.003)


def test_votes_split_a_blend_and_join_pieces():
    left, right = (np.arange(40)[:, None] * [0.008, 0, 0] + [0.004, y, 0] for y in (0, 0.1))
    apart, blended, broken = (
        [left, right],
        [np.vstack([left, right])],
        [left[:22], left[22:], right],
    )
    voted = vote_labels([blended, apart, apart, broken, apart, apart])
    assert voted[0][0].tolist() == voted[1][0].tolist() + voted[1][1].tolist()
    one, same, other = (set(labels.tolist()) for labels in voted[3])
    assert len(one) == len(other) == 1 and one == same != other
