"""The Python interface, by the examples in its page."""

import doctest
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from test_orthographic import LENS, RED, shell, write_pcd

from firstsight.runtime.capture.folder import write_folder
from firstsight.runtime.errors import FirstsightError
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
    }.items():
        with pytest.raises(FirstsightError, match=cause):
            next(sight.watch([wrong]))
        with pytest.raises(FirstsightError, match=cause):
            scan([wrong])
