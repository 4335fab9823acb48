"""The loop on real captures. These run where FIRSTSIGHT_DATA names them."""

import cv2
import numpy as np
import pytest

from firstsight.runtime.capture.meshes import read_mesh

BOXES = ["castard", "new_box2", "cereal_box"]


def said(firstsight, source):
    return [
        [found["label"] for found in line["objects"]]
        for line in firstsight.json("recognize", source)
    ]


@pytest.fixture(scope="module")
def scans(firstsight, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    for name in BOXES:
        last = firstsight.json("scan", data / "turned" / name, "-o", folder / f"{name}.ply")[-1]
        assert last["frames_tracked"] == last["frames"]
    return folder


@pytest.mark.parametrize("renders_only", [False, True])
@pytest.mark.parametrize("name", BOXES)
def test_a_turned_box_is_unknown_then_known(firstsight, data, scans, name, renders_only):
    own = data / "turned" / name
    assert all(labels == [None] for labels in said(firstsight, own))
    firstsight.json("learn", "it", scans / f"{name}.ply" if renders_only else own)
    for other in BOXES:
        expected = ["it"] if other == name else [None]
        assert all(labels == expected for labels in said(firstsight, data / "turned" / other))
    if name == "cereal_box":
        check_meeting_table(firstsight, data)


def check_meeting_table(firstsight, data):
    """Model-labelled: a column of the Bran Flakes box in frames 0086 to 0095, at row 130."""
    columns = [160, 210, 245, 265, 270, 275, 295, 315, 335, 340]
    lines = firstsight.json("recognize", data / "moving-camera/meeting_table")[30:]
    hits = 0
    for line, column in zip(lines, columns, strict=True):
        for found in line["objects"]:
            left, top, right, bottom = found["box_xyxy"]
            if found["label"]:
                assert left < column < right and top < 130 < bottom
                hits += 1
    assert hits >= 8


@pytest.mark.parametrize("name", BOXES)
def test_a_turned_box_is_one_square_shell(scans, name):
    points_m = read_mesh(scans / f"{name}.ply").vertices_m
    height_m = points_m[:, 2].max()
    ring_m = points_m[np.abs(points_m[:, 2] / height_m - 0.5) < 0.3]
    centre_m, sides_m, turn_degrees = cv2.minAreaRect(ring_m[:, :2].copy())
    cos, sin = np.cos(np.radians(turn_degrees)), np.sin(np.radians(turn_degrees))
    ring_m = np.column_stack([(ring_m[:, :2] - centre_m) @ [[cos, -sin], [sin, cos]], ring_m[:, 2]])
    normals = []
    for axis, sign in ((0, 1), (1, 1), (0, -1), (1, -1)):
        # All points of that half go in, so a second wall would show in the spread.
        side_m = ring_m[
            (sign * ring_m[:, axis] > 0) & (abs(ring_m[:, 1 - axis]) < 0.3 * sides_m[1 - axis])
        ]
        _, spreads, axes = np.linalg.svd(side_m - side_m.mean(axis=0), full_matrices=False)
        assert spreads[2] / np.sqrt(len(side_m)) < 0.001
        assert np.ptp(side_m[:, 1 - axis]) > 0.55 * sides_m[1 - axis]
        normals.append(axes[2])
    skews = [np.degrees(np.arcsin(abs(normals[i] @ normals[i - 1]))) for i in range(4)]
    assert max(skews) < 3


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("moving-camera/arm_orbit_glass", "one rigid surface"),
        ("scenes/ycb_video", "followed in only"),
    ],
)
def test_glass_and_unrelated_stills_teach_nothing(firstsight, data, source, cause):
    assert cause in firstsight.refuses("learn", "thing", data / source)
    assert firstsight.json("memory", "list") == []


def test_a_few_frames_of_glass_teach_nothing(firstsight, data):
    source = data / "moving-camera/arm_orbit_glass"
    assert "one rigid surface" in firstsight.refuses("learn", "thing", source, "--frames", 3)


def test_a_scan_does_not_jump_from_a_hidden_mug_to_the_chair_behind(firstsight, data, tmp_path):
    source = data / "moving-camera/meeting_table"
    last = firstsight.json("scan", source, "--at", "190,85", "-o", tmp_path / "mug.ply")[-1]
    assert max(last["size_m"]) < 0.2
