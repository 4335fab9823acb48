"""The benchmarks' cache of features."""

import os

from firstsight.tools.datasets import cache


def test_the_least_recently_used_go_beyond_the_bound(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 3000)
    monkeypatch.setattr(cache, "_SPARED_BYTES", 0)
    monkeypatch.setattr(cache, "_bytes_until_look", 0)
    root = tmp_path / "firstsight/features"
    paths = [root / name for name in ("one/a", "one/b", "two/clouds/c", "two/d", "one/e", "one/f")]
    for age, path in enumerate(paths[:4]):
        cache.keep(path, bytes(1000))
        os.utime(path, (age, age))
    (other := root.parent / "not-a-feature").write_bytes(bytes(5000))
    os.utime(other, (0, 0))
    assert cache.recall(paths[0]) == bytes(1000)
    for path in paths[4:]:
        cache.keep(path, bytes(1000))
    assert [path.name for path in paths if path.exists()] == ["a", "d", "e", "f"] and other.exists()
