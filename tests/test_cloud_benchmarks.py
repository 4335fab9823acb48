"""Cross-validation and the simulated teacher."""

import numpy as np
import pytest
from PIL import Image
from test_orthographic import BAR, BLUE, EGG, GREEN, LENS, RED, shell, write_pcd

from firstsight.runtime.memory.store import View
from firstsight.tools.bench.clouds import grids
from firstsight.tools.bench.clouds.teacher import Teacher


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def restaurant(tmp_path_factory):
    folder = tmp_path_factory.mktemp("restaurant")
    for name, look in {"Egg": (EGG, RED), "Bar": (BAR, BLUE), "Lens": (LENS, GREEN)}.items():
        for seed in range(6):
            path = folder / f"Category/{name}_Category/{name}_Object{seed}.pcd"
            write_pcd(path, shell(*look, seed))
    return folder


class Scripted:
    """Each view is its class and a number. `errs` says which are answered wrongly."""

    def __init__(self, memory, errs):
        self.memory, self.errs, self.met = memory, errs, set()

    def teach(self, name, views):
        own = [View(repr(view).encode(), "photo", np.ones(1)) for view in views]
        self.memory.add(name, own, encoder_id="e")

    def closest(self, view):
        assert view not in self.met
        self.met.add(view)
        return None if self.errs(len(self.met)) else view[0]


def examined(classes, views, errs):
    shown = {str(name): [(str(name), n) for n in range(views)] for name in range(classes)}
    return Teacher(shown, 0).examine(lambda memory: Scripted(memory, errs))


def test_a_perfect_pupil_needs_the_fewest_questions():
    figures = examined(20, 30, lambda question: False).figures()
    assert (figures["nlc"], figures["aic"], figures["qci"]) == (20, 3, 209)


def test_a_wrong_answer_is_stored_and_prolongs_the_round():
    run = examined(3, 30, lambda question: question == 1)
    assert run.classes == [2] * 4 + [3] * 3  # two of three is not above the pass mark
    assert (run.figures()["corrections"], sum(run.stored.values())) == (1, 10)


def test_the_teacher_gives_up():
    run = examined(3, 60, lambda question: question > 2)
    assert (run.ending, run.learned, len(run.were_right)) == ("no progress", 2, 102)
    assert examined(3, 4, lambda question: False).ending == "no views left"


def test_folds_part_the_rows_and_keep_neighbours_together():
    from firstsight.tools.bench.clouds.folds import few_shots, k_folds

    labels, looks = np.repeat([0, 1, 2], [20, 20, 3]), np.arange(43)[:, None] % 5
    for kind in "shuffled", "runs", "clusters":
        splits = k_folds(kind, labels, 5, looks, 0)
        assert sorted(np.concatenate([asked for _, asked in splits])) == list(range(43))
        for stored, asked in splits:
            own = asked[labels[asked] == 0]
            assert len(own) == 4 and len({*stored} | {*asked}) == len(stored) + len(asked) == 43
            assert kind != "runs" or np.ptp(own) == 3
            assert kind != "clusters" or np.ptp(looks[own]) == 0
    ((stored, asked),) = few_shots(labels, 2, 1, 0)
    assert labels[stored].tolist() == [0, 0, 1, 1, 2, 2] and len(asked) == 37


def test_the_tables_have_the_thesis_s_experiments():
    assert [len({*grids.table(number)}) for number in ("4.1", "4.2", "4.3")] == [288, 288, 210]


def test_cross_validating_the_methods(firstsight, restaurant, tmp_path):
    options = "--folds", 3, "--draws", 2, "--plots", tmp_path / "plots"
    rows = firstsight.json("bench", "cross-validate", restaurant, *options)
    fused = {row["split"]: row for row in rows if row["method"] == "fused"}
    assert [row.get("accuracy") for row in fused.values()] == [1, 1, 1, 1, None]
    assert fused["strangers"]["auroc"] == 1 and len(rows) == 15
    assert (tmp_path / "plots/few-good.png").is_file()


def test_cross_validating_a_grid(firstsight, restaurant):
    grid = "--views", "shape,hsv", "--bins", "20", "--distance", "kl,motyka,sorensen", "--k", "1,9"
    command = "bench", "cross-validate", restaurant, "--folds", 3, *grid
    *rows, test = firstsight.json(*command)
    accuracies = [row["accuracy"] for row in rows]
    assert len(rows) == 18 and accuracies == sorted(accuracies, reverse=True)
    assert test["k"] == [1, 9] and 0 < test["p"] <= 1
    assert firstsight.json(*command) == [*rows, test]  # now from the cache
    assert "not a choice" in firstsight.refuses(*command, "--pooling", "min")


def test_the_teacher_with_clouds_and_with_photos(firstsight, restaurant, tmp_path):
    options = "--runs", 2, "--plots", tmp_path / "plots"
    fused, thesis = firstsight.json("bench", "teacher", restaurant, *options)
    assert (fused["complete"], fused["qci"], fused["aic"]) == (2, 5, 3)
    assert thesis["method"] == "color-rgb" and (tmp_path / "plots/curves.png").is_file()
    for color in "red", "blue":
        (tmp_path / "photos" / color).mkdir(parents=True)
        for side in range(40, 44):
            Image.new("RGB", (side, 50), color).save(tmp_path / f"photos/{color}/{side}.png")
    (photos,) = firstsight.json("bench", "teacher", tmp_path / "photos", "--runs", 1)
    assert (photos["nlc"], photos["global_accuracy"]) == (2, 1)


def test_classes_with_too_few_views_are_left_out(firstsight, data):
    sample, quick = data / "washington-sample", ("--methods", "histograms")
    (row,) = firstsight.json("bench", "teacher", sample, *quick, "--runs", 1)
    assert (row["classes"], row["nlc"]) == (2, 2)
    assert "lower --every" in firstsight.refuses("bench", "cross-validate", sample, "--every", 20)


def test_three_clouds_a_class_tell_tableware_apart(firstsight, data):
    options = "--splits", "few", "--draws", 5, "--every", 2, "--methods", "fused,plain"
    fused, plain = firstsight.json(
        "bench", "cross-validate", data / "restaurant-fine-grained", *options
    )
    assert fused["method"] == "fused" and 1 - fused["accuracy"] < 0.6 * (1 - plain["accuracy"])
