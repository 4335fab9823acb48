"""Describing and recognising point clouds."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from firstsight.runtime.cloud import MAX_KEPT_POINTS, Cloud
from firstsight.runtime.config import load_config
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.memory import integrity
from firstsight.runtime.memory.database import writing
from firstsight.runtime.memory.store import Memory, View
from firstsight.runtime.recognition.orthographic.classifiers import THRESHOLD, Fusion
from firstsight.runtime.recognition.orthographic.describer import Describer, joined, kept
from firstsight.runtime.recognition.orthographic.frame import aligned
from firstsight.runtime.recognition.orthographic.projections import Projections
from firstsight.runtime.recognition.orthographic.recipes import METHODS, THESIS, Recipe
from firstsight.runtime.recognition.orthographic.recognizer import CloudRecognizer

RED, GREEN, BLUE, GREY = (200, 40, 40), (40, 170, 60), (40, 60, 200), (128, 128, 128)
EGG, BAR, LENS = (0.07, 0.05, 0.04), (0.12, 0.02, 0.015), (0.09, 0.08, 0.015)


def shell(radii_m, color, seed=0, count=1500):
    """One side of a pointed ellipsoid with a pale band, anywhere in space."""
    rng = np.random.default_rng(seed)
    on_sphere = rng.normal(size=(count * 2, 3))
    on_sphere /= np.linalg.norm(on_sphere, axis=1, keepdims=True)
    on_sphere = on_sphere[on_sphere @ [*rng.normal(0, 0.2, 2), 1] > 0]
    points_m = on_sphere * radii_m * (1 + 0.3 * on_sphere[:, :1] * [0, 1, 1])
    points_m += rng.normal(0, 3e-4, points_m.shape)
    if color is not None:
        color = np.where(abs(on_sphere[:, :1] - 0.4) < 0.1, 230, color) * rng.uniform(0.9, 1.1)
        color = color.astype(np.uint8)
    return moved(Cloud(f"view{seed}", points_m, color), seed)


def moved(cloud, seed):
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(cloud.points_m))
    points_m = Rotation.from_quat(rng.normal(size=4)).apply(cloud.points_m) + rng.uniform(-1, 1, 3)
    colors_rgb = None if cloud.colors_rgb is None else cloud.colors_rgb[order]
    return Cloud(cloud.name, points_m[order].astype(np.float32), colors_rgb)


def write_pcd(path, cloud):
    path.parent.mkdir(parents=True, exist_ok=True)
    count = len(cloud.points_m)
    records = np.zeros(count, [("xyz", "<f4", 3), ("rgb", "<u4")])
    records["xyz"], records["rgb"] = cloud.points_m, cloud.colors_rgb @ [2**16, 2**8, 1]
    header = (
        "VERSION 0.7\nFIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F U\nCOUNT 1 1 1 1\n"
        f"WIDTH {count}\nHEIGHT 1\nPOINTS {count}\nDATA binary\n"
    )
    path.write_bytes(header.encode() + records.tobytes())
    return path


@pytest.fixture(scope="module")
def describers():
    return {name: Describer(replace(r, model="mobilenetv2")) for name, r in METHODS.items()}


@pytest.fixture
def memory(home):
    return Memory(home / "memory.db")


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


@given(st.integers(0, 10_000), st.integers(0, 10_000))
def test_the_frame_does_not_depend_on_pose_or_order(shape_seed, pose_seed):
    cloud = shell(EGG, RED, shape_seed)
    one, other = aligned(cloud).points_m, aligned(moved(cloud, pose_seed)).points_m
    np.testing.assert_allclose(np.sort(one, axis=0), np.sort(other, axis=0), atol=1e-5)
    assert one[:, 0].std() > one[:, 1].std() > one[:, 2].std()


def test_the_frame_is_a_rotation_and_never_a_mirror():
    for seed in range(20):
        cloud = shell(EGG, RED, seed)
        centred_m = cloud.points_m - cloud.points_m.mean(axis=0)
        turn = np.linalg.lstsq(centred_m, aligned(cloud).points_m, rcond=None)[0]
        assert np.linalg.det(turn) == pytest.approx(1, abs=1e-3)


@settings(max_examples=4)
@given(seed=st.integers(1, 10_000))
@pytest.mark.parametrize("method", METHODS)
def test_features_do_not_depend_on_pose_or_order(describers, method, seed):
    describer, cloud = describers[method], shell(EGG, RED, seed)
    features = describer.features(kept(cloud))
    assert features.shape == (sum(describer.lengths),)
    assert cosine(features, describer.features(kept(moved(cloud, seed + 1)))) > 0.995
    assert cosine(features, describer.features(kept(shell(BAR, BLUE)))) < 0.95


def grid(*sides_m):
    return np.stack(np.meshgrid(*(np.arange(0, s + 1e-6, 0.005) for s in sides_m)), -1).reshape(
        -1, 3
    )


ODD = {
    "flat": grid(0.1, 0.06, 0),
    "flat and lopsided": np.array([p for p in grid(0.1, 0.06, 0) if p[1] < 0.6 * p[0]]),
    "symmetric": np.array([p for p in grid(0.1, 0.06, 0.04) if (p < 1e-6).any() or p[0] > 0.099]),
    "cube": grid(0.05, 0.05, 0.05),
    "line": grid(0.1, 0, 0),
    "three points": np.array([[0, 0, 0], [0.03, 0, 0], [0, 0.01, 0]]),
    "one point": np.zeros((1, 3)),
    "one point many times": np.ones((50, 3)),
}


@pytest.mark.parametrize("name", ODD)
def test_odd_clouds_are_described_and_known_again(describers, memory, name):
    cloud = Cloud(name, ODD[name], np.full(ODD[name].shape, GREEN, np.uint8))
    for describer in describers.values():
        features = describer.features(kept(moved(cloud, 1)))
        assert np.isfinite(features).all() and features.any()
    recognizer = CloudRecognizer(describers["fused"], memory)
    recognizer.teach("odd", [moved(cloud, 1)])
    recognizer.teach("egg", [shell(EGG, GREEN)])
    assert recognizer.ask(moved(cloud, 2)).label == "odd"


def test_projections_count_every_point_and_show_the_nearest():
    points_m = np.array([[-0.04, 0, 0], [0.04, 0.02, 0], [0.04, 0.02, 0.01]], np.float32)
    projections = Projections(Cloud("", points_m, np.array([RED, GREEN, BLUE], np.uint8)), 5)
    assert np.argwhere(projections.counts[0]).tolist() == [[2, 4], [3, 0]]  # cells of 20 mm
    assert projections.counts.sum(axis=(1, 2)).tolist() == [3, 3, 3]
    assert projections.entropies[0] == pytest.approx(0.9183, abs=1e-4)
    assert projections.good().reshape(3, -1).sum(axis=1) == pytest.approx(1)
    assert projections.shape_pictures()[0].color_rgb[112, 223].min() > 250
    np.testing.assert_allclose(projections.filled_picture().color_rgb[112, 223], BLUE, atol=3)


def test_the_colour_view_has_the_highest_entropy_in_each_colour_space():
    sheet = Projections(Cloud("", ODD["flat"], np.full(ODD["flat"].shape, RED, np.uint8)), 12)
    assert sheet.entropies.argmax() == 0
    centres = [sheet.color_picture(space).color_rgb[112, 112] for space in ("rgb", "hsv", "yuv")]
    np.testing.assert_allclose(centres, [RED, (0, 204, 200), (88, 104, 226)], atol=1)


def test_views_are_pooled():
    shape, color = np.array([[1.0, 0], [3, 0], [2, 2]]), np.array([[2.0, 6]])
    recipe = THESIS["color-shape-rgb"]
    assert joined(recipe, [shape, color]).tolist() == [2, 2]
    assert joined(replace(recipe, pooling="max"), [shape, color]).tolist() == [3, 6]


def test_strays_and_a_million_points_change_little(describers):
    cloud, describer = shell(EGG, RED), describers["fused"]
    points_m = np.vstack([cloud.points_m, cloud.points_m[:3] + 1])
    noisy = Cloud("", points_m, np.vstack([cloud.colors_rgb, cloud.colors_rgb[:3]]))
    dense = kept(shell(EGG, RED, count=1_000_000))
    assert MAX_KEPT_POINTS / 3 < len(dense.points_m) <= MAX_KEPT_POINTS
    features = describer.features(kept(cloud))
    assert cosine(features, describer.features(kept(noisy))) > 0.999
    assert cosine(features, describer.features(dense)) > 0.8


def test_noise_and_sparse_points_change_little(describers):
    cloud, rng = shell(EGG, RED, count=3000), np.random.default_rng(0)
    noisy = replace(cloud, points_m=cloud.points_m + rng.normal(0, 0.002, cloud.points_m.shape))
    shapes = (describers["geometry"].features(kept(each)) for each in (cloud, noisy))
    assert cosine(*shapes) > 0.93
    sparse = Cloud("", cloud.points_m[:300], cloud.colors_rgb[:300])
    full, thin = (Projections(kept(each), 100).filled_picture().mask for each in (cloud, sparse))
    assert 0.9 < thin.sum() / full.sum() < 1.1


def test_a_program_s_own_arrays_are_checked(describers, memory):
    recognizer, cloud = CloudRecognizer(describers["histograms"], memory), shell(EGG, RED)
    for cause, points_m, colors_rgb in (
        ("empty", np.zeros((0, 3)), None),
        ("all NaN", np.full((9, 3), np.nan), None),
        ("no list of points", np.zeros((4, 4, 3)), None),
        ("over 100 m", cloud.points_m * 1e30, None),
        ("unfit colours", cloud.points_m, cloud.colors_rgb / 255),
        ("unfit colours", cloud.points_m, cloud.colors_rgb[:5]),
    ):
        with pytest.raises(FirstsightError, match=cause):
            recognizer.teach("egg", [cloud, Cloud("bad", points_m, colors_rgb)])
    with pytest.raises(FirstsightError, match="no Cloud"):
        recognizer.ask("view.pcd")
    assert not memory.entries()
    holed = cloud.points_m.copy()
    holed[::50, 1] = np.nan
    recognizer.teach("egg", [replace(cloud, points_m=holed)])
    assert recognizer.ask(cloud).label == "egg"
    with pytest.raises(ValueError, match="too far"):
        Cloud.from_bytes(Cloud("", cloud.points_m * 1e38).to_bytes())


@pytest.mark.parametrize("method", ["fused", "histograms", "color-rgb", "color-shape-hsv"])
def test_teach_ask_and_correct(describers, memory, method):
    recognizer = CloudRecognizer(describers[method], memory)
    assert recognizer.ask(shell(EGG, RED)).candidates == []
    assert recognizer.teach("egg", [shell(EGG, RED, seed) for seed in range(5)]) == 5
    recognizer.teach("bar", [shell(BAR, BLUE, seed) for seed in range(5)])
    answer = recognizer.ask(shell(EGG, RED, 9))
    assert [each.label for each in answer.candidates] == ["egg", "bar"] and answer.label == "egg"
    stranger = shell(LENS, GREEN)
    if method in ("fused", "histograms"):
        assert recognizer.ask(stranger).label is None
    assert recognizer.correct("egg", [shell(EGG, RED, 9)]) == 0
    assert recognizer.correct("lens", [stranger]) == 1
    assert recognizer.ask(moved(stranger, 5)).label == "lens"


def test_a_correction_undoes_a_wrong_label(describers, memory):
    recognizer = CloudRecognizer(describers["histograms"], memory)
    recognizer.teach("egg", [shell(EGG, RED, seed) for seed in range(3)])
    recognizer.teach("bar", [shell(BAR, BLUE, seed) for seed in range(3)])
    slip = shell(EGG, RED, 9)
    for wrong in "gge", "bar":
        assert recognizer.correct(wrong, [slip]) == recognizer.correct("egg", [slip]) == 1
        assert {each.name: each.views for each in memory.entries()} == {"bar": 3, "egg": 4}
        assert recognizer.ask(slip).label == "egg" and recognizer.correct("egg", [slip]) == 0


def test_shape_or_colour_decides_as_the_memory_shows(describers, tmp_path):
    by_shape = CloudRecognizer(describers["fused"], Memory(tmp_path / "shape.db"))
    by_color = CloudRecognizer(describers["fused"], Memory(tmp_path / "color.db"))
    shapes, colors = {"egg": EGG, "bar": BAR, "lens": LENS}, {"r": RED, "g": GREEN, "b": BLUE}
    for name, radii_m in shapes.items():
        own = [c for c in (RED, GREEN, BLUE, GREY) if (name, c) != ("egg", RED)]
        by_shape.teach(name, [shell(radii_m, color, seed) for seed, color in enumerate(own)])
    for name, color in colors.items():
        own = [s for s in (EGG, BAR, LENS, (0.03,) * 3) if (s, name) != (EGG, "r")]
        by_color.teach(name, [shell(radii_m, color, seed) for seed, radii_m in enumerate(own)])
    assert by_shape.ask(shell(EGG, RED, 7)).candidates[0].label == "egg"
    assert by_color.ask(shell(EGG, RED, 7)).candidates[0].label == "r"


def test_clouds_with_and_without_colour_meet_by_shape(describers, memory):
    recognizer = CloudRecognizer(describers["fused"], memory)
    recognizer.teach("egg", [shell(EGG, None, seed) for seed in range(3)])
    recognizer.teach("bar", [shell(BAR, BLUE, seed) for seed in range(3)])
    asked = (EGG, None), (EGG, BLUE), (BAR, None), (BAR, BLUE), (LENS, None), (BAR, RED)
    labels = [recognizer.ask(shell(*each, 8)).label for each in asked]
    assert labels == ["egg", "egg", "bar", "bar", None, None]
    unlit = shell(BAR, BLUE, 8)
    assert recognizer.ask(replace(unlit, colors_rgb=0 * unlit.colors_rgb)).label == "bar"


def test_classes_without_colour_lose_no_answer_to_those_with_it():
    rng = np.random.default_rng(0)
    labels, centres = np.repeat(np.arange(8), 3), rng.normal(size=(8, 2, 64))

    def features(labels):
        blocks = [[3], [1]] * np.ones(64) + centres[labels]
        blocks += rng.normal(size=blocks.shape)
        return (blocks / np.linalg.norm(blocks, axis=2, keepdims=True)).reshape(-1, 128)

    stored, asked = features(labels), features(np.repeat(labels, 10))
    stored[labels < 4, 64:] = 0
    mixed, by_shape = Fusion(stored, labels, [64, 64]), Fusion(stored[:, :64], labels, [64])
    for row in asked:
        (label, _), (by_shape_alone, _) = *mixed.rank(row, 1), *by_shape.rank(row[:64], 1)
        assert label == by_shape_alone or min(label, by_shape_alone) >= 4


def unit_rows(rows):
    return np.array(rows) / np.linalg.norm(rows, axis=-1, keepdims=True)


def test_a_clear_winner_may_lie_further_off():
    stored = np.eye(4)[:2]
    fusion = Fusion(np.hstack([stored, stored]), np.arange(2), [4, 4])
    # Both are 0.44 from class 0, and over 0.7 from class 1.
    clear, shared = ([0.78, rival, (0.3916 - rival**2) ** 0.5, 0] for rival in (0, 0.62))
    (_, high), (_, low) = (fusion.rank(np.tile(each, 2), 1)[0] for each in (clear, shared))
    assert high > THRESHOLD > low


def test_what_varies_within_one_class_makes_no_stranger_of_another():
    egg, bar, side, novelty = np.eye(4)
    stored = unit_rows([egg, egg + 0.4 * side, egg - 0.4 * side, bar])
    fusion = Fusion(stored, np.array([0, 0, 0, 1]), [4])
    turned, stranger = (fusion.rank(unit_rows(bar + 0.8 * way), 1)[0] for way in (side, novelty))
    assert turned[0] == stranger[0] == 1 and turned[1] > THRESHOLD > stranger[1]


def test_a_class_of_one_cloud_holds_its_own_beside_one_of_thirty():
    rng = np.random.default_rng(0)
    centres = 3 + 0.55 * rng.normal(size=(2, 512))
    labels = np.repeat([0, 1, 1], [30, 1, 50])
    features = unit_rows(centres[labels] + rng.normal(size=(len(labels), 512)))
    fusion = Fusion(features[:31], labels[:31], [512])
    assert [fusion.rank(row, 1)[0][0] for row in features[31:]] == [1] * 50


def test_a_large_class_does_not_hide_its_look_alike():
    rng = np.random.default_rng(0)
    centres = 3 + 0.8 * rng.normal(size=(2, 256))
    stored = unit_rows(centres[:, None] + rng.normal(size=(2, 120, 256)))
    asked = unit_rows(centres[0] + rng.normal(size=(20, 256)))
    scores = []
    for count in 30, 120:
        fusion = Fusion(np.vstack(stored[:, :count]), np.repeat([0, 1], count), [256])
        scores.append(np.mean([fusion.rank(row, 1)[0][1] for row in asked]))
    assert THRESHOLD < scores[1] < scores[0] + 0.1


def test_a_cloud_that_two_classes_fit_alike_gets_neither_name():
    one, other, side = np.eye(3)
    stored = unit_rows([side + 0.3 * one, side + 0.3 * other])
    fusion = Fusion(stored, np.arange(2), [3])
    assert fusion.rank(unit_rows(stored.sum(axis=0)), 1)[0][1] < THRESHOLD
    assert fusion.rank(stored[1], 1)[0] == (1, pytest.approx(1, abs=0.01))


def test_another_describer_reads_the_same_memory(describers, memory):
    CloudRecognizer(describers["good"], memory).teach("egg", [shell(EGG, RED)])
    assert CloudRecognizer(describers["fused"], memory).ask(shell(EGG, RED, 1)).label == "egg"


def test_clouds_follow_their_object_beside_its_crops(describers, memory):
    recognizer = CloudRecognizer(describers["histograms"], memory)
    recognizer.teach("egg", [shell(EGG, RED), shell(EGG, RED)])
    recognizer.teach("bar", [shell(BAR, BLUE)])
    crop = View(b"webp", "photo", np.array([1.0, 0.0]))
    memory.add("photo", [crop], encoder_id="e")
    assert memory.merge("egg", "photo") == 2
    memory.rename("photo", "oval")
    assert recognizer.ask(shell(EGG, RED, 1)).label == "oval"
    assert [(e.views, e.clouds) for e in memory.entries()] == [(1, 1), (2, 1)]
    assert memory.forget_views("oval", [crop.digest]) == 1 and memory.encoder_id() == ""
    assert integrity.check(memory.path).views == 2
    memory.forget("oval")
    assert [each.label for each in recognizer.ask(shell(EGG, RED, 1)).candidates] == ["bar"]

    with writing(memory.path) as db:
        db.execute("UPDATE clouds SET features = zeroblob(length(features))")
    with pytest.raises(FirstsightError, match="'bar' has a changed cloud"):
        integrity.check(memory.path)
    with pytest.raises(FirstsightError, match="damaged"):
        CloudRecognizer(describers["histograms"], memory)


def test_settings(tmp_path):
    def recipe(text):
        (path := tmp_path / "config.toml").write_text(f"[clouds]\n{text}")
        return load_config(path).clouds.recipe

    assert recipe('method = "color-hsv"\nk = 3') == Recipe(("hsv",), 250, "average", "canberra", 3)
    for text, cause in (
        ('method = "god"', "no method 'god'"),
        ("k = 3", "takes no distance"),
        ("bin = 3", "did you mean clouds.bins"),
    ):
        with pytest.raises(FirstsightError, match=cause):
            recipe(text)


def test_one_object_under_two_names_leaves_the_others_known():
    rng = np.random.default_rng(0)
    views = unit_rows(rng.normal(size=(3, 1, 256)) + 3 + 0.9 * rng.normal(size=(3, 23, 256)))
    named = []
    for classes in [0, 1, 2], [0, 1, 2, 2]:
        fusion = Fusion(np.vstack(views[classes, :3]), np.arange(3 * len(classes)) // 3, [256])
        named.append(sum(fusion.rank(row, 1)[0][1] >= THRESHOLD for row in views[0, 3:]))
    assert named == [20, 20]


def test_the_commands(firstsight, tmp_path, home):
    for seed in range(3):
        write_pcd(tmp_path / f"classes/egg/{seed}.pcd", shell(EGG, RED, seed))
        write_pcd(tmp_path / f"classes/bar/{seed}.pcd", shell(BAR, BLUE, seed))
    egg = write_pcd(tmp_path / "asked/a.pcd", shell(EGG, RED, 7))
    lens = write_pcd(tmp_path / "asked/b.pcd", shell(LENS, GREEN))
    learned = firstsight.json("learn", "--classes", tmp_path / "classes")
    assert [(each["name"], each["views"]) for each in learned] == [("bar", 3), ("egg", 3)]
    lines = firstsight.json("recognize", tmp_path / "asked", "--annotate", tmp_path / "seen")
    (first,), (second,) = (line["objects"] for line in lines)
    assert (first["label"], first["box_xyxy"], second["label"]) == ("egg", None, None)
    assert len(second["candidates"]) == 2 and (tmp_path / "seen/b.jpg").is_file()
    assert firstsight.json("correct", "egg", egg, lens)[0]["stored"] == 1

    before = (home / "memory.db").read_bytes()
    (cut := tmp_path / "cut.pcd").write_bytes(egg.read_bytes()[:-100])
    assert "truncated" in firstsight.refuses("learn", "egg", egg, cut)
    assert "no method" in firstsight.refuses("recognize", egg, "--method", "best")
    assert (home / "memory.db").read_bytes() == before
