"""The benchmarks run and check their outputs. Their times are not judged here."""

import pytest

from firstsight.runtime.capture.meshes import write_mesh
from firstsight.tools.simulation.objects import generate_object


@pytest.mark.parametrize(
    "part",
    [
        "scanning",
        "segmenting",
        "rendering",
        "recognition",
        "video",
        "ranking",
        "learning",
        "service",
        "updates",
    ],
)
def test_each_race_has_right_outputs(firstsight, part):
    races = firstsight.json("bench", "speed", "--quick", "--only", part)
    assert races and all(race["is_right"] for race in races)


@pytest.mark.parametrize(
    "part",
    ["objects", "frames", "triangles", "photos", "memory", "reencoding", "clouds", "updates"],
)
def test_each_size_has_right_outputs(firstsight, part):
    rows = firstsight.json("bench", "scale", "--quick", "--only", part)
    assert rows and all(row["is_right"] for row in rows)


def test_help_and_listing_load_no_heavy_library(firstsight, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    for arguments in ["--help"], ["memory", "list"]:
        result = firstsight.run(*arguments)
        loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert result.returncode == 0 and "typer" in loaded
        assert not loaded & {"numpy", "cv2", "PIL", "numba", "zmq", "tornado", "tuf", "rich"}


def test_the_scan_benchmark_counts_good_meshes(firstsight, tmp_path):
    write_mesh(generate_object(4), tmp_path / "cone.glb")
    *rows, total = firstsight.json("bench", "scan", tmp_path, "--case", "turning", "--frames", 24)
    assert [row["object"] for row in rows] == ["cone", "a plain cup"]
    assert rows[0]["ours"]["mean_error_mm"] < 0.5 and total["good"]["ours"] == 1
