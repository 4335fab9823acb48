"""Cameras, recordings and `record`, through the real SDK."""

import io
import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing import Pipe
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("pyrealsense2")

from sdk import SMALL, SoftwareCamera

from firstsight.runtime.capture import child, realsense
from firstsight.runtime.capture.folder import write_folder
from firstsight.runtime.capture.pairing import Pairing, Timed
from firstsight.runtime.capture.realsense import write_recording
from firstsight.runtime.capture.sources import open_source
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.frames import Frame, Intrinsics
from firstsight.tools.simulation.camera import SimulatedCamera, orbit, place
from firstsight.tools.simulation.objects import generate_object

PLAIN = [("depth", "z16", SMALL, 30), ("color", "rgb8", SMALL, 30)]
VGA = Intrinsics(640, 480, 600, 600, 319.5, 239.5)


def noise_frames(count, units_per_m=1000):
    rng = np.random.default_rng(0)
    for number in range(count):
        color = rng.integers(0, 256, (120, 160, 3), np.uint8)
        units = rng.integers(0, 9000, (120, 160)).astype(np.float32)
        yield Frame(str(number), color, units / np.float32(units_per_m), SMALL)


def flat(value, camera=SMALL):
    """One number gives a depth image, several a colour image."""
    shape = camera.height, camera.width, *np.shape(value)
    return np.full(shape, value, np.uint8 if np.ndim(value) else np.uint16)


def play(path):
    return list(open_source(str(path)).frames())


def children():
    tasks = Path("/proc/self/task").iterdir()
    lines = [path.read_text() for task in tasks if (path := task / "children").exists()]
    return {int(pid) for line in lines for pid in line.split()}


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("recording") / "noise ü.db3"
    assert write_recording(noise_frames(50, 10000), path) == 50
    return path


def test_a_slow_reader_gets_every_frame_exactly_and_silently(recording, capfd):
    before = recording.read_bytes()
    source = open_source(str(recording))
    assert not source.live
    for frame, sent in zip(source.frames(), noise_frames(50, 10000), strict=True):
        assert (frame.name, frame.intrinsics) == (sent.name, SMALL)
        np.testing.assert_array_equal(frame.color_rgb, sent.color_rgb, strict=True)
        np.testing.assert_array_equal(frame.depth_m, sent.depth_m, strict=True)
        assert frame.color_rgb.flags.writeable and frame.depth_m.flags.writeable
        time.sleep(0.3 if frame.name in ("5", "46") else 0.005)
    assert capfd.readouterr() == ("", "")
    assert recording.read_bytes() == before


def test_closing_early_leaves_no_process_and_the_next_play_starts_again(recording):
    source, before = open_source(str(recording)), children()
    for _ in range(2):
        frames = source.frames()
        assert next(frames).name == "0"
        frames.close()
        assert children() == before


def test_a_crash_of_the_sdk_is_an_error(recording):
    frames, before = open_source(str(recording)).frames(), children()
    next(frames)
    for pid in children() - before:
        os.kill(pid, signal.SIGKILL)
    with pytest.raises(FirstsightError, match="damaged"):
        list(frames)


def test_simulated_frames_survive_the_sdk(tmp_path):
    path = orbit(np.array([0, 0, 0.05]), 3)
    filmed = list(SimulatedCamera().film([place(generate_object(1))], path))
    write_recording(filmed, tmp_path / "orbit.db3")
    for frame, sent in zip(play(tmp_path / "orbit.db3"), filmed, strict=True):
        np.testing.assert_array_equal(frame.color_rgb, sent.color_rgb)
        np.testing.assert_allclose(frame.depth_m, sent.depth_m, atol=0.00051)
        assert frame.intrinsics.pinhole == pytest.approx(sent.intrinsics.pinhole)


def test_depth_is_aligned_to_colour_in_its_own_unit(tmp_path):
    wide = Intrinsics(212, 120, 100, 100, 105.5, 59.5)
    camera = SoftwareCamera([("depth", "z16", wide, 30), PLAIN[1]], 0.00025, baseline_m=0.05)
    depth = flat(4000, wide)
    depth[50:70, 96:116] = 2000  # 10 cm wide at half a metre, straight ahead of the depth lens
    images = [("depth", depth, 0), ("color", flat([9, 9, 9]), 0)]
    (frame,) = play(camera.record(tmp_path / "a.db3", images))
    rows, columns = np.nonzero(frame.depth_m == 0.5)
    assert frame.intrinsics == SMALL
    assert frame.depth_m[10, 10] == 1.0
    assert columns.mean() == pytest.approx(79.5 + 150 * 0.05 / 0.5, abs=1)
    assert rows.mean() == pytest.approx(59.5, abs=1)
    assert np.ptp(columns) == pytest.approx(30, abs=1)


@pytest.mark.parametrize(
    ("form", "pixels"),
    [
        ("bgr8", flat([0, 0, 255])),
        ("bgra8", flat([0, 0, 255, 255])),
        ("yuyv", np.tile(np.uint8([[81, 90], [81, 240]]), (120, 80, 1))),
    ],
)
def test_colour_formats_come_out_as_rgb(tmp_path, form, pixels):
    camera = SoftwareCamera([PLAIN[0], ("color", form, SMALL, 30)])
    images = [("depth", flat(500), 0), ("color", pixels, 0)]
    (frame,) = play(camera.record(tmp_path / "a.db3", images))
    np.testing.assert_allclose(frame.color_rgb, flat([255, 0, 0]).astype(int), atol=2)


def test_a_dropped_image_does_not_shift_the_later_pairs(tmp_path):
    images = []
    for number in range(8):
        images += [("depth", flat(number), number * 33.3)] * (number != 2)
        images += [("color", flat([number] * 3), number * 33.3 + 9)] * (number != 5)
    frames = play(SoftwareCamera(PLAIN).record(tmp_path / "a.db3", images))
    pairs = [(frame.color_rgb[0, 0, 0], round(frame.depth_m[0, 0] * 1000)) for frame in frames]
    assert pairs == [(number, number) for number in (0, 1, 3, 4, 6, 7)]


def test_images_on_different_clocks_are_paired_by_arrival():
    pairing = Pairing(30)
    assert pairing.add(Timed("early depth", 0, 5, 1000), is_color=False) is None
    assert pairing.add(Timed("depth", 0, 38, 1033), is_color=False) is None
    assert pairing.add(Timed("colour", 1, 9e12, 1036), is_color=True) == ("colour", "depth")


def test_a_recording_without_colour_is_refused(tmp_path):
    path = SoftwareCamera(PLAIN[:1]).record(tmp_path / "a.db3", [("depth", flat(500), 0)])
    with pytest.raises(FirstsightError, match="no colour stream"):
        open_source(path)


@pytest.mark.parametrize("kept", [0, 10, 50_000, -100])
def test_a_truncated_recording_is_refused_at_once(recording, tmp_path, kept):
    (tmp_path / "cut.db3").write_bytes(recording.read_bytes()[:kept])
    with pytest.raises(FirstsightError, match="truncated"):
        open_source(str(tmp_path / "cut.db3"))


def test_a_hole_in_a_recording_is_not_taken_for_its_end(recording, tmp_path, capfd):
    data = bytearray(recording.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 100_000] = bytes(100_000)
    (tmp_path / "hole.db3").write_bytes(data)
    with pytest.raises(FirstsightError, match="damaged"):
        play(tmp_path / "hole.db3")
    assert capfd.readouterr() == ("", "")


def test_a_real_bag(data, tmp_path, capfd):
    bag = data / "files/single_depth_color_640x480.bag"
    (frame,) = play(bag)
    assert frame.intrinsics.fx == pytest.approx(613.2, abs=0.01)
    assert np.median(frame.depth_m) == pytest.approx(1.51, abs=0.01)
    red, _, blue = frame.color_rgb[200, 100]
    assert red > blue + 50  # a yellow wall
    (tmp_path / "cut.bag").write_bytes(bag.read_bytes()[:900_000])
    with pytest.raises(FirstsightError, match="truncated"):
        open_source(str(tmp_path / "cut.bag"))
    assert capfd.readouterr() == ("", "")


@contextmanager
def live(camera, serial="", streams=True):
    """The camera's server in a thread, because a software device cannot leave its process."""
    ours, theirs = Pipe()
    stop, emitted = threading.Event(), []

    def shine():
        while not stop.wait(0.005):
            profiles = {kind: camera.active_profile(kind) for kind in ("depth", "color")}
            if streams and all(profiles.values()):
                number = len(emitted)
                for kind, value in ("depth", 1000 + number), ("color", [number % 256] * 3):
                    size = profiles[kind].as_video_stream_profile().intrinsics
                    camera.emit(kind, flat(value, size), number * 33.3)
                emitted.append(number)

    with ThreadPoolExecutor() as pool:
        shining = pool.submit(shine)
        server = pool.submit(realsense.serve_camera, theirs, [camera.device], serial)
        server.add_done_callback(lambda _: theirs.close())
        try:
            yield child.Child(ours, io.BytesIO(), FirstsightError("lost", "")), server, emitted
        finally:
            stop.set()
            shining.result()
            ours.close()


@pytest.mark.parametrize("one_sensor", [False, True])
def test_a_live_camera_gives_its_newest_frame_after_warming_up(one_sensor):
    modes = [
        (kind, form, size, fps)
        for kind, form in (("depth", "z16"), ("color", "rgb8"))
        for size, fps in ((SMALL, 30), (VGA, 60), (VGA, 30))
    ]
    camera = SoftwareCamera(modes, one_sensor=one_sensor)
    with live(camera, "1234") as (link, _, emitted):
        assert link.receive() == child.Ready()
        frames = link.frames()
        first = next(frames)
        assert first.intrinsics == VGA and camera.active_profile("color").fps() == 30
        assert round(first.depth_m[0, 0] * 1000) >= 1030
        while len(emitted) < first.color_rgb[0, 0, 0] + 40:
            time.sleep(0.01)
        second = next(frames)
        number = round(second.depth_m[0, 0] * 1000) - 1000
        assert number % 256 == second.color_rgb[0, 0, 0]
        assert number > first.color_rgb[0, 0, 0] + 20
        assert int(second.name) > int(first.name) + 1
    assert camera.active_profile("depth") is None and camera.active_profile("color") is None


def test_a_camera_without_vga_gives_what_it_has():
    with live(SoftwareCamera([(*mode[:3], 15) for mode in PLAIN])) as (link, _, _):
        link.receive()
        assert next(link.frames()).intrinsics == SMALL


def test_a_silent_camera_is_an_error(monkeypatch):
    monkeypatch.setattr(realsense, "SILENCE_S", 0.1)
    with live(SoftwareCamera(PLAIN), streams=False) as (link, server, _):
        link.receive()
        with pytest.raises(FirstsightError):
            next(link.frames())
        assert "sent no frames" in str(server.exception())


def test_a_wrong_serial_number_lists_the_right_ones():
    with live(SoftwareCamera(PLAIN), "99") as (_, server, _):
        assert "use realsense:1234" in str(server.exception())


def test_a_camera_that_is_not_there():
    with pytest.raises(FirstsightError, match=r"no (RealSense )?camera"):
        open_source("realsense:no-such-serial")


def test_record_converts_both_ways_and_never_overwrites(firstsight, recording, tmp_path):
    folder, copy = tmp_path / "folder", tmp_path / "copy.db3"
    (result,) = firstsight.json("record", "--source", recording, "-o", folder, "--frames", 12)
    assert (result["output"], result["frames"]) == (str(folder), 12)
    assert firstsight.json("record", "--source", folder, "-o", copy)[0]["frames"] == 12
    for frame, sent in zip(play(copy), noise_frames(12, 10000), strict=True):
        np.testing.assert_array_equal(frame.depth_m, sent.depth_m)
    before = copy.read_bytes()
    assert "already exists" in firstsight.refuses("record", "--source", folder, "-o", copy)
    assert copy.read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "a.bag"], ".db3"),
        (["-o", "a", "--seconds", "2"], "use --frames"),
        (["-o", "a", "--frames", "0"], "give 1 to"),
    ],
)
def test_record_refuses(firstsight, recording, tmp_path, arguments, message):
    assert message in firstsight.refuses("record", "--source", recording, *arguments, cwd=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "most_bytes"), [("a.db3", 500_000), ("folder", 10_000)])
def test_a_full_disk_leaves_nothing(firstsight, recording, tmp_path, name, most_bytes):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))

    arguments = "record", "--source", recording, "-o", tmp_path / name, "--frames", 15
    assert "disk space" in firstsight.refuses(*arguments, preexec_fn=limit)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.db3", "folder"])
def test_ctrl_c_keeps_what_was_recorded(tmp_path, name):
    source, out = tmp_path / "source", tmp_path / "out"
    write_folder(noise_frames(1), source)
    for first in list(source.glob("*/000000.*")):
        for number in range(1, 3000):
            first.with_stem(f"{number:06}").hardlink_to(first)
    program = Path(sys.executable).with_name("firstsight")
    command = [program, "record", "--source", source, "-o", out / name, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        while not list(out.glob(".staged-*/*")) and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate(timeout=60)
    assert (process.returncode, errors) == (0, b"")
    assert 0 < json.loads(output)["frames"] == len(play(out / name)) < 3000
