"""The Python interface, by the examples in its page."""

import doctest
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from test_orthographic import LENS, RED, shell, write_pcd

from firstsight.runtime.capture.folder import write_folder
from firstsight.runtime.config import load_config
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.frames import Intrinsics
from firstsight.runtime.library import Firstsight, scan
from firstsight.tools.bench.running import QVGA
from firstsight.tools.simulation.camera import SimulatedCamera, orbit, place
from firstsight.tools.simulation.objects import generate_object

PAGE = Path(__file__).parent.parent / "docs" / "python.md"
MUG = place(generate_object(1))


def filmed(frames, seed=0):
    return SimulatedCamera(QVGA, seed=seed).film([MUG], orbit(MUG.centre_m, frames, seed=seed))


def test_the_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folder(filmed(36), Path("orbit"))
    write_folder(filmed(2, seed=1), Path("later"))
    for seed, name in enumerate(["view", "bowl/a", "bowl/b", "bowl/c"]):
        write_pcd(Path(f"{name}.pcd"), shell(LENS, RED, seed))
    failed, tried = doctest.testfile(str(PAGE), module_relative=False)
    assert not failed and tried > 20


def test_frames_of_other_types_are_converted_or_refused():
    frame, sight = next(iter(filmed(2))), Firstsight()
    (due,) = next(sight.recognize(frame)).objects
    holes_m = np.where(frame.depth_m > 0, frame.depth_m, np.nan).astype(np.float64)
    own = replace(frame, depth_m=holes_m, color_rgb=frame.color_rgb[..., ::-1])
    for results in sight.recognize(own), sight.watch([own]):
        assert next(results).objects[0].segment.box_xyxy == due.segment.box_xyxy
    for cause, wrong in {
        "metres": replace(frame, depth_m=(1000 * frame.depth_m).astype(np.uint16)),
        "320x240": replace(frame, depth_m=frame.depth_m[:100]),
        "uint8": replace(frame, color_rgb=frame.color_rgb / 255),
        "calibrate": replace(frame, intrinsics=Intrinsics(320, 240, 0, 0, 0, 0)),
    }.items():
        with pytest.raises(FirstsightError, match=cause):
            next(sight.watch([wrong]))
        with pytest.raises(FirstsightError, match=cause):
            scan([wrong])


def test_a_wrong_kind_of_input_is_told_what_is_accepted():
    frame, sight = next(iter(filmed(2))), Firstsight()
    for words, mistake in {
        "list .* an argument of its own": lambda: sight.learn("a", ["a.png", "b.png"]),
        "Frame .* makes a Scan": lambda: sight.learn("a", frame),
        "a source": lambda: sight.learn("a"),
        "ndarray .* one path": lambda: next(sight.recognize(frame.color_rgb)),
        "str .* takes a path": lambda: next(sight.watch("folder")),
        "Frame .* iterable": lambda: next(sight.watch(frame)),
        "ndarray .* iterable": lambda: next(sight.watch([frame.color_rgb], is_live=False)),
        "Frame .* recording": lambda: scan(frame),
    }.items():
        with pytest.raises(FirstsightError, match=words):
            mistake()
    assert not sight.memory.entries()


def test_settings_are_read_from_a_path_given_as_text(tmp_path):
    (tmp_path / "x.toml").write_text('camera.source = "film"')
    assert load_config(str(tmp_path / "x.toml")).camera.source == str(tmp_path / "film")
