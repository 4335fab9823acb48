import sqlite3
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstsight.runtime.crops import cut_out
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.memory import snapshot
from firstsight.runtime.memory.backups import backup, restore
from firstsight.runtime.memory.integrity import check
from firstsight.runtime.memory.store import Memory, View
from firstsight.runtime.recognition import known as known_module
from firstsight.runtime.recognition.cache import Cache
from firstsight.runtime.recognition.description import Description
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.recognition.known import Known
from firstsight.runtime.recognition.pack import load_pack
from firstsight.runtime.recognition.ranker import Codes, rank
from firstsight.tools.bench import speed_ranker


def unit(seed, count, length=48):
    """With a few large elements and many tiny ones, as a transformer's features have."""
    vectors = np.random.default_rng(seed).normal(size=(count, length)) ** 3
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


@pytest.fixture(scope="module")
def described():
    picture = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    real = Encoder(load_pack()).encode(cut_out(picture, np.ones((32, 32), bool)))

    def described(seed, count=4):
        return [replace(real, features=vector, width_m=seed / 8) for vector in unit(seed, count)]

    return described


def learn(memory, name, descriptions):
    views = [
        View(each.features.tobytes(), "camera", each.features, each.width_m, each.to_bytes())
        for each in descriptions
    ]
    memory.add(name, views, encoder_id="e")


@pytest.fixture
def memory(home, described):
    memory = Memory(home / "memory.db")
    for seed, name in enumerate(["box", "can", "mug"], 1):
        learn(memory, name, described(seed))
    return memory


def answers(known, query):
    return [
        (known.names[r.index], r.rows.tolist(), r.cosines.tolist(), r.mean_cosine)
        for r in known.rank(query, 9, 3)
    ]


@given(
    st.lists(st.integers(1, 9), max_size=12),
    st.integers(0, 14),
    st.integers(1, 11),
    st.sampled_from([37, 768]),
    st.integers(0, 99),
)
def test_the_ranker_agrees_with_numpy(counts, n, k, length, seed):
    (query,), offsets = unit(seed, 1, length), np.cumsum([0, *counts])
    means = Codes.of(unit([seed, 1], len(counts), length))
    groups = [Codes.of(unit([seed, 2, i], count, length)) for i, count in enumerate(counts)]
    ranked = rank(means, groups.__getitem__, offsets, query, n, k)
    due = means.vectors() @ query
    assert due[[each.index for each in ranked]] == pytest.approx(-np.sort(-due)[:n], abs=1e-4)
    assert len({each.index for each in ranked}) == len(ranked)
    for each in ranked:
        assert each.mean_cosine == pytest.approx(due[each.index], abs=1e-4)
        cosines = groups[each.index].vectors() @ query
        assert each.cosines == pytest.approx(-np.sort(-cosines)[:k], abs=1e-4)
        assert each.cosines == pytest.approx(cosines[each.rows - offsets[each.index]], abs=1e-4)


def test_ties_go_to_the_lower_index():
    same = Codes.of(unit(0, 1).repeat(4, axis=0))
    ranked = rank(same, lambda _: same, np.arange(0, 20, 4), unit(1, 1)[0], 2, 3)
    assert [each.rows.tolist() for each in ranked] == [[0, 1, 2], [4, 5, 6]]


@pytest.mark.parametrize(
    "vectors",
    [unit(0, 50, 768), abs(unit(1, 50, 4096)), np.full((1, 4096), 1 / 64), -np.eye(5)],
    ids=["large elements", "non-negative", "the largest sum", "one element"],
)
def test_rounding_barely_moves_a_cosine(vectors):
    codes = Codes.of(vectors)
    ranked = partial(rank, codes[:1], lambda _: codes, np.array([0]), n=1, k=len(vectors))
    for query in vectors:
        (near,) = ranked(query)
        assert near.cosines[near.rows.argsort()] == pytest.approx(vectors @ query, abs=0.008)
    with pytest.raises(ValueError, match="shape"):
        ranked(vectors[0, 1:])


def test_given_views_rank_exactly_as_stored_ones(home, described):
    objects = {f"{seed}": described(seed, 10 * seed) for seed in range(1, 8)}
    memory = Memory(home / "memory.db")
    assert answers(Known.in_memory(memory, "e"), unit(0, 1)[0]) == []
    assert answers(Known.of({}), unit(0, 1)[0]) == []
    for name, own in objects.items():
        learn(memory, name, own)
    stored, given = Known.in_memory(memory, "e"), Known.of(objects)
    everything = [each for own in objects.values() for each in own]
    rows = np.arange(len(everything))[::-1]
    np.testing.assert_array_equal(stored.vectors(rows), given.vectors(rows))
    features = np.array([each.features for each in everything])
    np.testing.assert_allclose(stored.vectors(rows), features[rows], atol=0.005)
    means = np.array([features[stored.rows(index)].sum(axis=0) for index in range(7)])
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    for query in unit(0, 10):
        assert answers(stored, query) == answers(given, query)
        assert stored.means(range(7)) @ query == pytest.approx(means @ query, abs=0.005)
    for row, read in zip([75, 3, 75, 20], stored.views([75, 3, 75, 20]), strict=True):
        assert given.view(row) is everything[row]
        assert (read.to_bytes(), read.width_m) == (
            given.view(row).to_bytes(),
            given.view(row).width_m,
        )
        np.testing.assert_allclose(read.features, features[row], atol=3e-4)


def test_a_key_changes_exactly_with_the_views(memory, described):
    def keys(known):
        return {name: known.key(index) for index, name in enumerate(known.names)}

    before = keys(Known.in_memory(memory, "e"))
    memory.rename("box", "tin")
    learn(memory, "can", described(2))
    learn(memory, "mug", described(4))
    after = keys(Known.in_memory(memory, "e"))
    assert (after["tin"], after["can"]) == (before["box"], before["can"])
    assert len({*before.values(), after["mug"]}) == 4

    own = described(1)
    given = keys(Known.of({"a": own, "b": own[1:]})), keys(Known.of({"c": [*own]}))
    assert {given[0]["a"]} == {given[1]["c"]} != {given[0]["b"]}


def test_following_a_change_reads_only_that_object(memory, described, monkeypatch):
    query, old = unit(0, 1)[0], Known.in_memory(memory, "e")
    answers(old, query)
    memory.rename("box", "tin")
    memory.forget("can")
    learn(memory, "cup", described(4))
    reads = []
    for owner, name in ((snapshot, "stored_summary"), (snapshot.Snapshot, "vectors")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, n=name, f=real: reads.append(n) or f(*a))
    followed = answers(Known.in_memory(memory, "e", old), query)
    assert reads == ["stored_summary", "vectors"]
    assert followed == answers(Known.in_memory(memory, "e"), query)


def test_an_old_snapshot_never_gives_another_objects_views(memory, described, tmp_path):
    query, old = unit(0, 1)[0], Known.in_memory(memory, "e")
    before = answers(Known.in_memory(memory, "e"), query)
    backup(memory.path, tmp_path / "backup.db")
    memory.merge("box", "can")
    memory.forget("mug")
    learn(memory, "cup", described(4))  # which takes the mug's place in the table
    assert answers(old, query) == [each for each in before if each[0] != "mug"]
    assert [view.width_m for view in old.views([0, 8, 4])] == [1 / 8, 2 / 8]
    assert old.view(8) is None and not old.vectors([8]).any()
    restore(memory.path, tmp_path / "backup.db")
    assert answers(Known.in_memory(memory, "e", old), query) == before

    other, old = Memory(tmp_path / "other.db"), Known.in_memory(memory, "e")
    learn(other, "box", described(5, 12))
    restore(memory.path, other.path)
    assert answers(old, query) == old.views(range(12)) == []


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE views SET features = (SELECT features FROM views WHERE id = 2) WHERE id = 1",
        "PRAGMA foreign_keys = ON; DELETE FROM views WHERE id = 1",
        "UPDATE summaries SET mean = (SELECT mean FROM summaries WHERE object_id = 2)",
        "DELETE FROM summaries WHERE object_id = 1",
        "UPDATE objects SET summary_key = NULL",
        "UPDATE encoder SET feature_length = 47",
        "DELETE FROM patches WHERE view_id = 1",
    ],
)
def test_damage_is_an_error_and_can_be_forgotten(memory, damage):
    with closing(sqlite3.connect(memory.path)) as connection:
        connection.executescript(damage)
    with pytest.raises(FirstsightError, match="damaged"):
        known = Known.in_memory(memory, "e")
        answers(known, unit(0, 1)[0])
        known.view(0)
    with pytest.raises(FirstsightError, match="damaged"):
        check(memory.path)
    for name in ("box", "can", "mug"):
        memory.forget(name)
    assert check(memory.path).objects == 0


def test_patches_that_are_no_description_are_damage(memory):
    memory.add("cup", [View(b"x", "camera", unit(0, 1)[0], patches=b"x")], encoder_id="e")
    with pytest.raises(ValueError):
        Description.from_bytes(b"x", unit(0, 1)[0], None)
    with pytest.raises(FirstsightError, match=r"damaged .*patches"):
        Known.in_memory(memory, "e").view(8)


def test_a_memory_larger_than_the_cache_gives_the_same_answers(memory, monkeypatch):
    roomy = Known.in_memory(memory, "e")
    monkeypatch.setattr(known_module, "CACHED_VECTORS_BYTES", 1)
    tight = Known.in_memory(memory, "e")
    assert all(answers(tight, query) == answers(roomy, query) for query in unit(0, 3))


def test_the_cache_drops_what_was_used_longest_ago():
    cache = Cache(10)
    for key in "aab":
        cache.put(key, key, 4)
    cache.get("a")
    cache.put("c", "c", 4)
    assert [cache.get(key) for key in "abc"] == ["a", None, "c"]
    cache.discard("c")
    cache.put("d", "d", 6)
    assert [cache.get(key) for key in "acd"] == ["a", None, "d"]


def test_the_benchmarks_check_their_answers():
    pytest.importorskip("faiss")
    (race,) = speed_ranker.races([12], views=8, length=32, queries=10)
    assert race.is_right and race.ratio > 0
    assert [row["is_right"] for row in speed_ranker.opening(40, 8, length=32)] == [True, True]
