import subprocess
import sys
from collections import Counter
from math import log, sqrt

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import rel_entr

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.recognition.distances import DISTANCES, FLOOR, distances, prepared
from firstsight.runtime.recognition.voting import NOBODY, nearest, vote, votes
from firstsight.tools.bench import speed_distances

# For p = (1, 2, 5) and q = (4, 4, 2). As shares, they are (1/8, 1/4, 5/8) and (2/5, 2/5, 1/5).
WORKED = {
    "euclidean": sqrt(9 + 4 + 9),
    "manhattan": 3 + 2 + 3,
    "gower": 8 / 3,
    "sorensen": 8 / 18,
    "canberra": 3 / 5 + 2 / 6 + 3 / 7,
    "intersection": 1 - (1 / 8 + 1 / 4 + 1 / 5),
    "motyka": (4 + 4 + 5) / 18,
    "cosine": 1 - (4 + 8 + 10) / sqrt(30 * 36),
    "dice": 22 / (30 + 36),
    "bhattacharyya": -log(sqrt(1 / 20) + sqrt(1 / 10) + sqrt(1 / 8)),
    "pearson": 9 / 4 + 4 / 4 + 9 / 2,
    "neyman": 9 / 1 + 4 / 2 + 9 / 5,
    "chi-squared": 9 / 5 + 4 / 6 + 9 / 7,
    "divergence": 2 * (9 / 25 + 4 / 36 + 9 / 49),
    "kl": log(5 / 16) / 8 + log(5 / 8) / 4 + log(25 / 8) * 5 / 8,
    "symmetric-kl": -0.275 * log(5 / 16) - 0.15 * log(5 / 8) + 0.425 * log(25 / 8),
}
ON_SHARES = ["intersection", "bhattacharyya", "kl", "symmetric-kl"]
ONE_WAY = {"pearson", "neyman", "kl"}


def between(name, queries, stored):
    return distances(name, *(prepared(name, np.atleast_2d(side)) for side in (queries, stored)))


def features(kind, count=12, length=67, seed=0):
    signed = np.random.default_rng(seed).normal(size=(count, length)).astype(np.float32)
    return {"signed": signed, "sparse": signed.clip(0), "positive": np.abs(signed) + 0.1}[kind]


def shares(vectors):
    return vectors / np.abs(vectors).sum(axis=1, keepdims=True)


@pytest.mark.parametrize("name", DISTANCES)
def test_a_value_worked_from_the_definition(name):
    assert between(name, [1, 2, 5], [4, 4, 2]).item() == pytest.approx(WORKED[name], rel=1e-5)


@pytest.mark.parametrize(
    ("name", "p", "q", "due"),
    [
        ("canberra", [0, 0, 1], [0, 2, 3], 1 + 2 / 4),
        ("chi-squared", [0, 0, -1], [0, 2, 3], 4 / 2 + 16 / 4),
        ("divergence", [0, 0, -1], [0, 2, 3], 2 * (1 + 1)),
        ("pearson", [1, 2, 0], [0, 3, 0], 1 / FLOOR + 1 / 3),
        ("neyman", [-2, 4], [2, 3], 16 / 2 + 1 / 4),
        ("kl", [1, 0], [1, 1], log(2)),
        ("kl", [1, 1], [1, 0], log(0.5) / 2 + log(1 / FLOOR) / 2),
        ("bhattacharyya", [1, 0], [0, 1], -log(1e-12)),
        ("intersection", [0, 0], [1, 0], 0.5),
        ("cosine", [0, 0], [1, 0], 1),
        ("sorensen", [0, 0], [0, 0], 0),
        ("dice", [1, -2], [-1, 2], 2),
    ],
)
def test_the_rules_for_zeros_and_signs(name, p, q, due):
    assert between(name, p, q).item() == pytest.approx(due, rel=1e-5)


@pytest.mark.parametrize("kind", ["sparse", "signed"])
@pytest.mark.parametrize(("name", "theirs"), speed_distances.SCIPY_NAMES.items())
def test_scipy_agrees(name, theirs, kind):
    """Long enough for several tiles each way. SciPy's Bray-Curtis has its own rule for signs."""
    kind = "positive" if (name, kind) == ("sorensen", "signed") else kind
    p, q = features(kind, 31, 2051), features(kind, 50, 2051, seed=1)
    np.testing.assert_allclose(between(name, p, q), cdist(p, q, theirs), rtol=1e-4)


def test_scipy_agrees_on_kl():
    p, q = features("sparse"), features("positive", seed=1)
    due = rel_entr(shares(p)[:, None], shares(q)).sum(axis=2)
    np.testing.assert_allclose(between("kl", p, q), due, rtol=1e-4)


@pytest.mark.parametrize("kind", ["positive", "sparse", "signed"])
@pytest.mark.parametrize("name", DISTANCES)
def test_properties(name, kind):
    vectors = features(kind, 20, 2051)
    table = between(name, vectors, vectors)
    assert table.dtype == np.float32 and table.flags.c_contiguous
    assert np.diag(table) == pytest.approx(0.5 * (name == "motyka"), abs=1e-5)
    assert (table.argmin(axis=1) == np.arange(20)).all()
    assert np.allclose(table, table.T, rtol=1e-4, atol=1e-6) == (name not in ONE_WAY)
    np.testing.assert_array_equal(between(name, vectors[17], vectors)[0], table[17])
    shuffled = vectors[:, np.random.default_rng(0).permutation(2051)]
    np.testing.assert_allclose(between(name, shuffled, shuffled), table, rtol=1e-4, atol=1e-5)
    if name in [*ON_SHARES, "cosine"]:
        np.testing.assert_allclose(between(name, 7 * vectors, vectors), table, 1e-4, 1e-5)


@pytest.mark.parametrize("name", ["sorensen", "motyka", *ON_SHARES])
def test_signed_features_count_as_their_positive_and_negative_parts(name):
    vectors = features("signed")
    parts = np.c_[vectors.clip(0), (-vectors).clip(0)]
    if "kl" in name:  # the floor follows the length, so give both the same
        vectors = np.c_[vectors, 0 * vectors]
    due = between(name, parts, parts)
    np.testing.assert_allclose(between(name, vectors, vectors), due, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", DISTANCES)
def test_extreme_vectors_give_finite_distances(name):
    one = np.eye(1, 4096)[0]
    rows = [0 * one, one, one[::-1], 1e-30 * one, 1e-44 * one, 1e9 + 0 * one, -1e9 + 0 * one]
    table = between(name, rows, rows)
    assert np.isfinite(table).all() and (table >= 0).all()
    assert between(name, rows, np.empty((0, 4096))).shape == (7, 0)
    assert between(name, np.empty((0, 4096)), rows).shape == (0, 7)


@pytest.mark.parametrize(
    ("scaling", "names"),
    [
        ("none", ["sorensen", "motyka"]),
        ("none", ["manhattan", "gower"]),
        ("sum", ["manhattan", "gower", "sorensen", "motyka", "intersection"]),
        ("length", ["euclidean", "cosine", "dice"]),
    ],
)
@pytest.mark.parametrize("kind", ["sparse", "signed"])
def test_distances_that_rank_alike(kind, scaling, names):
    vectors = features(kind)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors = {"none": vectors, "sum": shares(vectors), "length": vectors / lengths}[scaling]
    orders = {name: between(name, vectors, vectors).argsort().tolist() for name in DISTANCES}
    assert {name for name in DISTANCES if orders[name] == orders[names[0]]} == set(names)


def test_what_is_refused():
    with pytest.raises(FirstsightError, match="use one of euclidean, manhattan"):
        prepared("hamming", np.ones((1, 2)))
    for value in np.nan, np.inf, -1e12:
        with pytest.raises(FirstsightError, match="NaN or beyond"):
            prepared("kl", np.array([[1, value]]))
    with pytest.raises(ValueError, match="prepared"):
        between("manhattan", [1, 2], [1, 2, 3])
    with pytest.raises(ValueError, match="prepared"):
        distances("kl", np.ones((1, 2)), np.ones((1, 2)))


def test_the_names_need_no_numerical_library():
    code = "import firstsight.runtime.recognition.distance_names, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "numpy"} & set(loaded)


def test_the_race_checks_its_outputs(monkeypatch):
    assert [race.is_right for race in speed_distances.races(8, 9, folds=2)] == [True] * 5
    monkeypatch.setattr(speed_distances, "SCIPY_NAMES", {"gower": "cityblock"})
    assert [race.is_right for race in speed_distances.races(8, 9, folds=2)] == [False]


@pytest.mark.parametrize(
    ("row", "labels", "k", "winner"),
    [
        ([1, 2, 3], [7, 4, 4], 1, 7),
        ([1, 2, 3], [7, 4, 4], 3, 4),
        ([1, 2, 3], [7, 4, 4], 50, 4),
        ([5, 2, 3, 4, 1], [0, 9, 0, 9, 3], 5, 9),  # 9 and 0 tie, and 9 has the nearer member
        ([2, 2, 2], [5, 1, 1], 1, 5),
        ([1, np.inf, np.inf], [7, 4, 4], 3, 7),
        ([np.inf, np.inf], [0, 0], 1, NOBODY),
        ([], [], 3, NOBODY),
    ],
)
def test_votes_worked_out(row, labels, k, winner):
    assert vote(np.array([row], np.float32), np.array(labels, int), k).tolist() == [winner]


def test_votes_match_a_plain_count():
    rng = np.random.default_rng(0)
    table = rng.choice([1, 2, 3, 4, np.inf], (200, 9)).astype(np.float32)
    labels, before, ks = rng.integers(4, size=9), table.copy(), [4, 1, 2, 7, 30]
    for k, winners in zip(ks, votes(table, labels, ks), strict=True):
        for row, columns, winner in zip(table, nearest(table, k), winners, strict=True):
            near = [at for at in np.argsort(row, kind="stable")[:k] if row[at] < np.inf]
            assert columns[columns >= 0].tolist() == near
            assert winner == Counter(labels[near]).most_common(1)[0][0]  # the first of equals
    np.testing.assert_array_equal(table, before)
    with pytest.raises(FirstsightError, match="k is 0"):
        vote(table, labels, 0)
