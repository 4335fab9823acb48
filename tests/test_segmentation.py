import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from firstsight.runtime.capture.meshes import read_mesh
from firstsight.runtime.capture.sources import open_source
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.frames import Frame, Intrinsics
from firstsight.runtime.geometry import direction, look_at, pose, transform
from firstsight.runtime.perception.overlap import assign_instances
from firstsight.runtime.perception.segmentation import segment
from firstsight.tools.bench import segment as bench
from firstsight.tools.simulation.camera import VGA, Placed, SimulatedCamera, place
from firstsight.tools.simulation.objects import box, generate_object, lathe

RED, GREEN, BLUE, GREY = (200, 40, 40), (40, 170, 60), (40, 60, 200), (150, 150, 150)
HD = Intrinsics(1280, 720, 915.0, 915.0, 639.5, 359.5)


def paint(color_rgb):
    return np.full((8, 8, 3), color_rgb, np.uint8)


def at(mesh, x_m=0.0, y_m=0.0, z_m=0.0, yaw_rad=0.0):
    return Placed(mesh, pose(np.array([0, 0, yaw_rad]), np.array([x_m, y_m, z_m])))


def block(size_m, color_rgb, *where):
    return at(box(np.array(size_m), paint(color_rgb)), *where)


def disc(radius_m, height_m, color_rgb, *where):
    profile_m = np.array([(0, 0), (radius_m, 0), (radius_m, height_m), (0, height_m)])
    return at(lathe(profile_m, paint(color_rgb)), *where)


def shoot(objects, elevation_deg=40, distance_m=0.6, height_m=0.05, azimuth_deg=-90, camera=VGA):
    target_m = np.array([0, 0, height_m])
    eye_m = target_m + distance_m * direction(np.radians(azimuth_deg), np.radians(elevation_deg))
    return SimulatedCamera(camera).shoot(objects, look_at(eye_m, target_m))


def whole_mask(frame, found):
    mask = np.zeros(frame.depth_m.shape, bool)
    mask[found.window] = found.mask
    return mask


def iou(shot, found, label):
    mask, true = whole_mask(shot.frame, found), shot.labels == label
    return (mask & true).sum() / (mask | true).sum()


def found_by_label(shot, labels, least_iou=0.75):
    """Asserts that exactly these objects are found."""
    segments = segment(shot.frame)
    assert sorted(map(shot.label_of, segments)) == labels
    for found in segments:
        assert iou(shot, found, shot.label_of(found)) > least_iou
    return {shot.label_of(found): found for found in segments}


def support_height_m(shot, found):
    return transform(shot.world_from_camera, found.support.centre_m)[2]


def frames(folder):
    return open_source(str(folder)).frames()


@pytest.mark.parametrize("camera", [VGA, HD], ids=["vga", "hd"])
@pytest.mark.parametrize("elevation_deg", [20, 45, 89])
def test_each_object_is_found_on_the_table(camera, elevation_deg):
    objects = [place(generate_object(seed), 0.16 * (seed - 2)) for seed in (1, 2, 3)]
    shot = shoot(objects, elevation_deg, camera=camera)
    found = found_by_label(shot, [1, 2, 3], 0.6)
    assert list(found) == [1, 2, 3]  # from left to right
    for label, one in found.items():
        assert support_height_m(shot, one) == pytest.approx(0, abs=0.002)
        x_m = transform(shot.world_from_camera, one.position_m)[0]
        assert x_m == pytest.approx(0.16 * (label - 2), abs=0.025)


def test_a_bare_table_holds_nothing():
    assert segment(shoot([]).frame) == []


def test_a_bowl_seen_from_above_has_its_floor():
    profile_m = np.array([(0, 0), (0.04, 0), (0.08, 0.05), (0.076, 0.05), (0.04, 2e-3), (0, 2e-3)])
    found_by_label(shoot([at(lathe(profile_m, paint(RED)))], 70, 0.5), [1], 0.9)


def test_a_marker_is_kept():
    found_by_label(shoot([block((0.12, 0.015, 0.012), BLUE)], distance_m=0.5), [1], 0.7)


def test_stacked_and_touching_objects_are_split():
    objects = [
        block((0.2, 0.14, 0.06), RED),
        block((0.08, 0.06, 0.09), GREEN, 0, 0.02, 0.06),
        disc(0.04, 0.12, BLUE, 0.14),
    ]
    found_by_label(shoot(objects, distance_m=0.7), [1, 2, 3])


def test_objects_that_meet_without_a_crease_are_cut_at_their_waist():
    objects = [
        block((0.12, 0.12, 0.04), RED, -0.04, -0.06),
        block((0.12, 0.12, 0.04), BLUE, 0.04, 0.06),
    ]
    found_by_label(shoot(objects, 80), [1, 2])


def test_a_box_behind_a_nearer_one_is_one_object():
    objects = [block((0.26, 0.06, 0.08), RED, 0, 0.08), block((0.05, 0.04, 0.25), BLUE, 0, -0.08)]
    found_by_label(shoot(objects, 30, 0.7), [1, 2])


def test_twins_with_table_between_them_are_two():
    found_by_label(shoot([block((0.08, 0.05, 0.1), RED, x_m) for x_m in (-0.06, 0.06)]), [1, 2])


@pytest.mark.parametrize("plate_m", [0.012, 0.03, 0.06])
@pytest.mark.parametrize("elevation_deg", [25, 55])
@pytest.mark.parametrize("seed", [0, 1])
def test_a_turntable_is_the_support_and_no_object(plate_m, elevation_deg, seed):
    objects = [disc(0.125, plate_m, GREY), at(generate_object(seed), 0, 0, plate_m)]
    shot = shoot(objects, elevation_deg, 0.55, 0.08)
    found = found_by_label(shot, [2], 0.8)[2]
    assert support_height_m(shot, found) == pytest.approx(plate_m, abs=0.002)
    assert np.mean(shot.labels[found.window][found.mask] == 1) < 0.03


def test_objects_stand_on_their_own_shelves():
    objects = [
        block((0.8, 0.25, 0.018), GREY, 0, 0.05, 0.232),
        at(generate_object(1), -0.15, -0.1),
        at(generate_object(0), 0.12, -0.1),
        at(generate_object(6), 0.05, 0.03, 0.25),
    ]
    shot = shoot(objects, 25, 0.95, 0.2)
    found = found_by_label(shot, [2, 3, 4], 0.7)
    heights_m = [support_height_m(shot, found[label]) for label in (2, 3, 4)]
    assert heights_m == pytest.approx([0, 0, 0.25], abs=0.005)


@pytest.mark.parametrize("seed", range(5))
def test_an_object_needs_no_support_in_view(seed):
    shot = shoot([place(generate_object(seed))], 30, 0.45)
    frame = replace(shot.frame, depth_m=shot.frame.depth_m * (shot.labels == 1))
    assert found_by_label(replace(shot, frame=frame), [1], 0.7)[1].support is None


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (9, 40), (1, 700), (700, 1), (481, 641)])
@pytest.mark.parametrize("kind", ["empty", "wall", "far", "noise"])
def test_frames_without_objects_give_none(size, kind):
    height, width = size
    noise_m = np.random.default_rng(0).uniform(0.2, 3, size)
    depth_m = {"empty": 0, "wall": 1.0, "far": 50.0, "noise": noise_m}[kind]
    camera = Intrinsics(width, height, 600.0, 600.0, width / 2, height / 2)
    color_rgb = np.zeros((*size, 3), np.uint8)
    frame = Frame("0", color_rgb, np.full(size, depth_m, np.float32), camera)
    assert segment(frame) == segment(frame, [np.ones(size, bool)]) == []


def test_a_part_takes_the_mask_that_covers_most_of_it():
    parts = np.repeat(np.arange(1, 5, dtype=np.int32), 10)[None]
    masks = np.zeros((3, 1, 40), bool)
    masks[0, 0, :16] = masks[1, 0, 12:25] = masks[2, 0, 34:] = True
    # Part 2 is 60 % in the first and 80 % in the second; half of part 3 is not enough.
    assert assign_instances(parts, 5, list(masks), parts > 0) == {1: 0, 2: 1, 4: 2}


def test_masks_join_what_shape_splits():
    shot = shoot([block((0.2, 0.14, 0.06), RED), block((0.08, 0.06, 0.09), GREEN, 0, 0.02, 0.06)])
    assert len(segment(shot.frame)) == len(segment(shot.frame, [])) == 2
    (found,) = segment(shot.frame, [shot.labels > 0])
    assert found.mask.sum() > 0.9 * np.count_nonzero(shot.labels)


def test_masks_split_what_shape_joins():
    shot = shoot([block((0.1, 0.08, 0.06), RED), block((0.04, 0.04, 0.04), RED, 0, 0.01, 0.06)])
    assert len(segment(shot.frame)) == 1
    segments = segment(shot.frame, np.stack([shot.labels == 1, shot.labels == 2]))
    assert sorted(map(shot.label_of, segments)) == [1, 2]


def test_a_mask_of_the_whole_table_joins_nothing():
    shot = shoot([place(generate_object(seed), 0.2 * seed - 0.1) for seed in range(2)])
    assert len(segment(shot.frame, [np.ones_like(shot.labels, bool)])) == 2


@pytest.mark.parametrize("masks", [np.ones((1, 48, 64), bool), np.ones((1, 480, 640), np.float32)])
def test_masks_of_another_size_or_type_are_refused(masks):
    with pytest.raises(FirstsightError, match=r"bool mask of the frame's shape \(480, 640\)"):
        segment(shoot([]).frame, masks)


def test_every_ycb_mesh_is_one_object_from_any_side(data):
    faults = []
    for path in sorted(data.glob("ycb-meshes/*/textured.obj")):
        mesh = read_mesh(path)
        for azimuth_deg, elevation_deg in [(10, 25), (100, 40), (200, 55), (290, 35)]:
            shot = shoot([place(mesh)], elevation_deg, 0.5, mesh.size_m[2] / 2, azimuth_deg)
            ious = [iou(shot, found, 1) for found in segment(shot.frame)]
            if len(ious) != 1 or ious[0] < 0.7:
                faults.append((path.parent.name, azimuth_deg, ious))
    assert not faults


@pytest.mark.parametrize("name", ["castard", "new_box2", "cereal_box"])
def test_a_turned_box_is_the_only_object_in_every_frame(data, name):
    assert {len(segment(frame)) for frame in frames(data / "turned" / name)} == {1}


def test_osd_by_shape_and_by_true_masks(data):
    scenes = bench.read_scenes(data / "scenes/osd")
    by_shape = bench.score("", scenes, lambda scene: segment(scene.frame))
    by_masks = bench.score("", scenes, lambda scene: segment(scene.frame, scene.masks))
    assert by_shape["objects"] == 84
    assert 0.9 <= by_shape["f1"] < by_masks["f1"]


@pytest.mark.parametrize(("name", "objects"), [("ycb_video", 26), ("ycb_realsense", 29)])
def test_nine_in_ten_ycb_objects_are_found(data, name, objects):
    row = bench.score("", bench.read_scenes(data / "scenes" / name), lambda s: segment(s.frame))
    assert row["objects"] == objects and row["share_found"] >= 0.9


@pytest.fixture
def scene_set(tmp_path):
    """Two stacked blocks, which clustering cannot split, and a can."""
    objects = [
        block((0.14, 0.1, 0.08), RED, -0.1),
        block((0.08, 0.06, 0.06), GREEN, -0.1, 0.01, 0.08),
        disc(0.04, 0.1, BLUE, 0.15),
    ]
    shot, folder = shoot(objects), tmp_path / "blocks"
    depth_mm = np.rint(shot.frame.depth_m * 1000).astype(np.uint16)
    images = {"color": shot.frame.color_rgb[..., ::-1], "depth": depth_mm, "label": shot.labels + 1}
    for name, image in images.items():
        (folder / name).mkdir(parents=True)
        cv2.imwrite(str(folder / name / "0.png"), image)
    matrix = [VGA.fx, 0, 0, 0, VGA.fy, 0, VGA.cx, VGA.cy, 1]
    camera = {"width": 640, "height": 480, "intrinsic_matrix": matrix}
    (folder / "intrinsic.json").write_text(json.dumps(camera))
    return folder


def test_the_benchmark_scores_us_and_the_peer(scene_set):
    rows = json.loads(json.dumps(list(bench.run(scene_set.parent))))
    assert [(row["scenes"], row["method"], row["found"], row["f1"]) for row in rows] == [
        ("blocks", "firstsight", 3, 1.0),
        ("blocks", "firstsight with true masks", 3, 1.0),
        ("blocks", "open3d", 2, 0.8),
    ]


def test_one_segment_finds_only_one_box(scene_set):
    can = segment(next(iter(frames(scene_set))))[-1]
    (scene_set / "boxes.json").write_text(json.dumps({"0": [{"box_xyxy": can.box_xyxy}] * 2}))
    row = next(bench.run(scene_set))
    assert (row["truth"], row["share_found"], row["f1"]) == ("boxes", 0.5, None)


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("boxes.json", "[1]", "is damaged"),
        ("boxes.json", "{}", "no frame of"),
        ("label/0.png", "text", "no label image"),
    ],
)
def test_the_benchmark_refuses_bad_labels(scene_set, file, text, cause):
    (scene_set / file).write_text(text)
    with pytest.raises(FirstsightError, match=cause):
        list(bench.run(scene_set))


def test_the_benchmark_refuses_a_folder_without_scenes(tmp_path):
    with pytest.raises(FirstsightError, match="no labelled scenes"):
        list(bench.run(tmp_path / "missing"))
