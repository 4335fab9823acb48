"""The service, judging by point clouds."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from test_orthographic import BAR, BLUE, EGG, GREEN, LENS, RED, shell, write_pcd

from firstsight.runtime.capture.folder import write_folder
from firstsight.runtime.capture.meshes import write_mesh
from firstsight.runtime.capture.sources import open_source
from firstsight.runtime.config import Config
from firstsight.runtime.link.control_messages import Learn
from firstsight.runtime.link.messages import Refused
from firstsight.runtime.memory.store import Memory
from firstsight.runtime.recognition.orthographic.describer import Describer
from firstsight.runtime.recognition.orthographic.recipes import CloudSettings
from firstsight.runtime.recognition.pack import load_pack
from firstsight.runtime.service import lessons
from firstsight.tools.bench.running import QVGA, film, running
from firstsight.tools.simulation.camera import place
from firstsight.tools.simulation.objects import generate_object

BOX, CAN = generate_object(0), generate_object(1)
BY_SHAPE = 'recognition.description = "cloud"\nclouds.method = "geometry"\n'
QUICK = "learning.idle_s = 0.5\nlearning.rendered_views = 4\ncamera.fps = 10\n"


def sees(service, labels):
    service.until(lambda: [each.label for each in service.client.recognize()] == labels)


def test_in_the_dark_objects_are_learned_and_named_by_shape(tmp_path, home, firstsight):
    lit = film(tmp_path / "lit", [([place(BOX, -0.1, yaw_rad=0.5), place(CAN, 0.1)], 4)], QVGA)
    frames = open_source(str(lit)).frames()
    write_folder((replace(f, color_rgb=np.zeros_like(f.color_rgb)) for f in frames), tmp_path / "a")
    write_mesh(CAN, tmp_path / "can.glb")
    with running(home, "--source", tmp_path / "a", "--loop", settings=BY_SHAPE + QUICK) as robot:
        robot.until(lambda: [o.label is not None for o in robot.client.recognize()] == [True] * 2)
        box, can = robot.client.recognize()
        assert box.label != can.label
        assert all(each["clouds"] for each in robot.ask("list")["objects"])
        robot.client.wait(robot.client.teach(box.track, "box"))
        robot.ask("forget", name=can.label)
        sees(robot, ["box", None])
        job = robot.ask("learn", name="can", sources=[str(tmp_path / "can.glb")], unit="m")["job"]
        assert robot.client.wait(job)["result"]["shown"]["cloud"] > 20
        sees(robot, ["box", "can"])


def test_files_are_taught_asked_and_corrected_over_the_socket(tmp_path, home, firstsight):
    for seed in range(3):
        write_pcd(tmp_path / f"egg/{seed}.pcd", shell(EGG, RED, seed))
        write_pcd(tmp_path / f"bar/{seed}.pcd", shell(BAR, BLUE, seed))
    egg = write_pcd(tmp_path / "egg.pcd", shell(EGG, RED, 7))
    lens = write_pcd(tmp_path / "lens.pcd", shell(LENS, GREEN))
    empty = film(tmp_path / "film", [([], 2)], QVGA)

    def labels():
        (reply,) = firstsight.json("ctl", "ask", egg, lens)
        return [answer["objects"][0]["label"] for answer in reply["answers"]]

    with running(home, "--source", empty, "--loop", settings=QUICK) as robot:
        robot.until(lambda: robot.client.status()["ready"])
        (taught,) = firstsight.json("ctl", "teach", "egg", tmp_path / "egg", "--wait")
        assert taught["result"]["stored"] == taught["result"]["views"] == 3
        robot.client.wait(robot.client.learn("bar", tmp_path / "bar"))
        assert labels() == ["egg", None]
        for name, path, counts in ("egg", egg, (0, 3)), ("lens", lens, (1, 1)):
            job = robot.ask("correct", name=name, sources=[str(path)])["job"]
            result = robot.client.wait(job)["result"]
            assert (result["stored"], result["views"]) == counts
        assert labels() == ["egg", "lens"]
        with pytest.raises(Refused, match="not a point cloud"):
            robot.ask("ask", sources=[str(empty)])
        with pytest.raises(Refused, match="either a track or sources"):
            robot.ask("teach", name="egg")


def test_a_learn_job_has_the_service_s_settings_and_not_the_home_s(tmp_path, home):
    home.mkdir(exist_ok=True)
    (home / "config.toml").write_text('providers = ["tensorrt"]\nclouds.bins = 50\n')
    config = Config(providers=("cpu",), clouds=CloudSettings(bins=70))
    Image.fromarray(CAN.texture_rgb).save(photo := tmp_path / "a.png")
    cloud = write_pcd(tmp_path / "a.pcd", shell(EGG, RED))
    request = Learn(name="egg", sources=[str(photo), str(cloud)])
    arguments = lessons.learn_arguments(request, load_pack(None).folder, config)
    assert lessons.learn("firstsight.tools.cli", arguments)["shown"] == {"photo": 1, "cloud": 1}
    (stored,) = Memory(home / "memory.db").evidence("egg").clouds
    assert stored.describer_id == Describer(config.clouds.recipe, ["cpu"]).id
