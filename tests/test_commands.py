"""The loop as users run it, on simulated recordings."""

import json
import resource
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

from firstsight.runtime.capture.folder import write_folder
from firstsight.runtime.capture.meshes import read_mesh, write_mesh
from firstsight.runtime.capture.realsense import write_recording
from firstsight.runtime.geometry import inverse, transform
from firstsight.runtime.recognition.pack import load_pack
from firstsight.runtime.rendering.views import render_views
from firstsight.tools.bench.films import film_orbit
from firstsight.tools.simulation.camera import SimulatedCamera, orbit, place
from firstsight.tools.simulation.objects import generate_object

CAN, BOX = generate_object(1), generate_object(5)


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    root = tmp_path_factory.mktemp("films")
    frames = [shot.frame for shot in film_orbit(CAN, 24)[1]]
    write_recording(frames, root / "can.db3")
    write_folder(frames, root / "can")
    path = list(orbit(np.array([0, 0, 0.05]), 3, 0.6, turns=0.03, seed=4))
    write_folder(SimulatedCamera().film([place(CAN, 0.1), place(BOX, -0.1)], path), root / "both")
    write_folder(SimulatedCamera().film([], path), root / "bare")
    write_folder([replace(f, depth_m=0 * f.depth_m) for f in frames[:2]], root / "blind")
    for name, mesh in (("can", CAN), ("box", BOX)):
        (root / "photos" / name).mkdir(parents=True)
        for index, crop in enumerate(render_views(mesh, 4)):
            (root / "photos" / name / f"{index}.webp").write_bytes(crop.to_webp())
    return root


def labels(lines):
    return [sorted((found["label"] for found in line["objects"]), key=str) for line in lines]


def test_unknown_then_learned_through_the_sdk_then_recognised(firstsight, films, tmp_path):
    assert labels(firstsight.json("recognize", films / "both")) == [[None, None]] * 3
    (learned,) = firstsight.json("learn", "can", films / "can.db3")
    assert learned["shown"] == {"render": 120, "camera": 24}
    assert learned["scans"][0]["frames_tracked"] == 24
    lines = firstsight.json(
        "recognize", films / "both", films / "bare", "--annotate", tmp_path / "a"
    )
    assert labels(lines) == [[None, "can"]] * 3 + [[]] * 3
    assert len(list((tmp_path / "a").glob("*.jpg"))) == 6

    (can,) = (found for found in lines[0]["objects"] if found["label"])
    assert can["candidates"] == [{"label": "can", "score": can["score"]}]
    camera = next(orbit(np.array([0, 0, 0.05]), 3, 0.6, turns=0.03, seed=4))
    x, y, z = transform(inverse(camera), place(CAN, 0.1).centre_m)
    assert can["position_m"] == pytest.approx([x, y, z], abs=0.04) and can["position_m"][2] < z
    left, top, right, bottom = can["box_xyxy"]
    assert left < 605 * x / z + 320 < right and top < 605 * y / z + 240 < bottom
    (listed,) = firstsight.json("memory", "list")
    assert listed.items() >= {"name": "can", "views": 144, "origin": "local"}.items()


def test_scan_writes_a_mesh_and_reports_lost_frames(firstsight, films, tmp_path):
    shutil.copytree(films / "can", tmp_path / "can")
    gap = sorted((tmp_path / "can" / "depth").iterdir())[9]
    cv2.imwrite(str(gap), np.zeros((480, 640), np.uint16))
    *states, last = firstsight.json("scan", tmp_path / "can", "-o", tmp_path / "can.ply")
    assert [state["frame"] for state in states if state["state"] == "lost"] == [gap.stem]
    assert (last["frames"], last["frames_tracked"]) == (24, 23) and last["coverage"] > 0.97
    assert last["size_m"] == pytest.approx(CAN.size_m, abs=0.004)
    assert last["device"] in ("cpu", "cuda") and last["device_detail"]
    mesh = read_mesh(tmp_path / "can.ply")
    assert 0 < mesh.bounds_m[0, 2] < 0.004 and mesh.colors_rgb.std() > 20


def test_scan_all_numbers_its_meshes(firstsight, films, tmp_path):
    lines = firstsight.json("scan", films / "both", "--all", "-o", tmp_path / "thing.ply")
    assert [line["mesh"] for line in lines] == [str(tmp_path / f"thing-{n}.ply") for n in (1, 2)]
    again = firstsight.refuses("scan", films / "can", "--all", "-o", tmp_path / "thing.ply")
    assert "from another scan" in again
    heights_m = sorted(read_mesh(tmp_path / f"thing-{n}.ply").bounds_m[1, 2] for n in (1, 2))
    assert heights_m == pytest.approx(sorted([CAN.size_m[2], BOX.size_m[2]]), abs=0.006)


def test_classes_meshes_and_photos(firstsight, films, tmp_path):
    learned = firstsight.json("learn", "--classes", films / "photos")
    assert [(each["name"], each["views"]) for each in learned] == [("box", 4), ("can", 4)]
    write_mesh(BOX, tmp_path / "box.glb")
    assert firstsight.json("learn", "box", tmp_path / "box.glb")[0]["views"] >= 120
    lines = firstsight.json("recognize", films / "photos/can/2.webp", tmp_path / "box.glb")
    assert labels(lines) == [["can"], ["box"]] and [line["frame"] for line in lines] == ["2", "box"]
    assert lines[0]["objects"][0]["box_xyxy"] is lines[0]["objects"][0]["position_m"] is None


def test_thin_photos_and_thin_masks_are_handled(firstsight, tmp_path):
    wire = np.zeros((1500, 1500, 4), np.uint8)
    cv2.line(wire, (0, 0), (1499, 1499), (30, 30, 200, 255), 1)
    cv2.imwrite(str(tmp_path / "wire.png"), wire)
    cv2.imwrite(str(tmp_path / "strip.png"), np.full((3000, 2, 3), 90, np.uint8))
    firstsight.json("learn", "wire", tmp_path / "wire.png")
    lines = firstsight.json("recognize", tmp_path, "--annotate", tmp_path / "out")
    assert labels(lines) == [[None], ["wire"]]


def test_a_name_stays_text_and_annotating_overwrites_nothing(firstsight, films, tmp_path):
    name, folder = "../../[bold] café'; DROP", tmp_path / "work"
    folder.mkdir()
    cv2.imwrite(str(folder / "0.jpg"), cv2.imread(str(films / "photos/can/0.webp")))
    original = (folder / "0.jpg").read_bytes()
    assert firstsight.run("learn", name, "0.jpg", cwd=folder).returncode == 0
    assert labels(firstsight.json("recognize", folder, "--annotate", folder)) == [[name]]
    assert (folder / "0.jpg").read_bytes() == original
    files = {path.name for path in tmp_path.rglob("*") if path.is_file()}
    assert files == {"0.jpg", "0-2.jpg", "memory.db"}


@pytest.fixture(scope="module")
def spoiled(films):
    def copy(name):
        return shutil.copytree(films / "both", films / name)

    next((copy("uneven") / "depth").iterdir()).unlink()
    (copy("uncalibrated") / "intrinsic.json").unlink()
    cv2.imwrite(str(max((copy("resized") / "depth").iterdir())), np.ones((240, 320), np.uint16))
    whole = (films / "can.db3").read_bytes()
    (films / "cut.db3").write_bytes(whole[: len(whole) // 2])
    pack = shutil.copytree(load_pack().folder, films / "other-pack")
    manifest = json.loads((pack / "pack.json").read_text())
    (pack / "pack.json").write_text(json.dumps({**manifest, "encoder_id": "another"}))
    return films


def test_bad_input_gets_one_line_and_leaves_the_memory_alone(firstsight, spoiled, home):
    firstsight.json("learn", "can", spoiled / "photos/can")
    before = (home / "memory.db").read_bytes()
    for arguments, cause in [
        ("learn x nowhere", "no file or folder"),
        ("learn x photos/box uneven", "depth"),
        ("learn x resized", "320"),
        ("learn x uncalibrated", "intrinsic.json"),
        ("learn x blind", "any depth"),
        ("recognize blind", "any depth"),
        ("learn x photos/box bare", "no object is in view"),
        ("learn x cut.db3", "cut.db3"),
        ("learn x both --model other-pack", "was made with the encoder"),
        ("recognize both --model other-pack", "was made with the encoder"),
        (f"learn {'x' * 201} both", "200"),
        ("learn x", "a name and a source"),
        ("learn --classes photos/can", "no sub-folders"),
        ("learn x both --at middle", "--at"),
        ("scan both -o mesh.ply --at 9999,-5", "no object at pixel"),
        ("scan photos/can -o mesh.ply", "no depth frames"),
        ("scan both", "--output"),
    ]:
        assert cause in firstsight.refuses(*arguments.split(), cwd=spoiled), arguments
    assert (home / "memory.db").read_bytes() == before and not (spoiled / "mesh.ply").exists()


def test_a_full_disk_leaves_the_memory_and_the_old_mesh(firstsight, films, home, tmp_path):
    firstsight.json("learn", "box", films / "photos/box")
    firstsight.json("scan", films / "can", "-o", tmp_path / "can.ply")
    before = (home / "memory.db").read_bytes(), (tmp_path / "can.ply").read_bytes()

    def nearly_full():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before[0]) + 100_000,) * 2)

    for command in (["learn", "can"], ["scan", "-o", tmp_path / "can.ply"]):
        assert "disk space" in firstsight.refuses(*command, films / "can", preexec_fn=nearly_full)
    assert ((home / "memory.db").read_bytes(), (tmp_path / "can.ply").read_bytes()) == before


def test_the_demo_runs_the_loop_and_leaves_the_memory_alone(firstsight, tmp_path, home):
    (outcome,) = firstsight.json("demo", "-o", tmp_path / "out")
    assert outcome["before"] == {"box": None, "can": None, "bottle": None}
    assert outcome["after"] == {"box": "box", "can": "can", "bottle": "bottle", "stranger": None}
    assert cv2.imread(str(tmp_path / "out/loop.jpg")).std() > 20
    assert len(read_mesh(tmp_path / "out/bottle.ply").triangles) > 20_000 and not home.exists()
