"""The benchmarks run and check their outputs. Their times are not judged here."""

import pytest

from firstsight.runtime.capture.meshes import write_mesh
from firstsight.tools.simulation.objects import generate_object


@pytest.mark.parametrize(
    "part", ["scanning", "recognition", "ranking", "learning", "service", "updates"]
)
def test_each_race_has_right_outputs(firstsight, part):
    races = firstsight.json("bench", "speed", "--quick", "--only", part)
    assert races and all(race["is_right"] for race in races)


def test_the_scan_benchmark_counts_good_meshes(firstsight, tmp_path):
    write_mesh(generate_object(4), tmp_path / "cone.glb")
    *rows, total = firstsight.json("bench", "scan", tmp_path, "--case", "turning", "--frames", 24)
    assert [row["object"] for row in rows] == ["cone", "a plain cup"]
    assert rows[0]["ours"]["mean_error_mm"] < 0.5 and total["good"]["ours"] == 1
