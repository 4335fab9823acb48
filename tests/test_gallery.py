"""Looking into the memory, without the service's threads."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from firstsight.runtime.capture.mesh_bytes import mesh_to_bytes
from firstsight.runtime.cloud import Cloud
from firstsight.runtime.config import Config, load_config
from firstsight.runtime.crops import Crop
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.link.control_messages import Browse, Shape, Show, request_of
from firstsight.runtime.link.messages import Refused
from firstsight.runtime.memory.store import Addition, CloudView, Memory
from firstsight.runtime.mesh import Mesh
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.recognition.pack import load_pack
from firstsight.runtime.recognition.views import encoded_view
from firstsight.runtime.rendering.previews import dots, simplified
from firstsight.runtime.rendering.views import render_views
from firstsight.runtime.service import gallery
from firstsight.runtime.service.clouds import cloud_of
from firstsight.runtime.service.explanation import explain
from firstsight.runtime.service.knowledge import Knowledge
from firstsight.runtime.service.sight import Sight
from firstsight.tools.bench.running import HEAD, QVGA
from firstsight.tools.simulation.camera import SimulatedCamera, place
from firstsight.tools.simulation.objects import generate_object

BOX, CAN = generate_object(0), generate_object(1)
POINTS_M = np.random.default_rng(0).normal(0, [0.05, 0.02, 0.01], (500, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def encoder():
    return Encoder(load_pack(None))


@pytest.fixture(scope="module")
def views(encoder):
    return {
        name: [encoded_view(encoder, crop, "render") for crop in render_views(mesh, count)]
        for name, mesh, count in (("Große box", BOX, 3), ("can", CAN, 7))
    }


@pytest.fixture
def knowledge(encoder, views, home):
    memory, encoder_id = Memory(home / "memory.db"), encoder.pack.manifest.encoder_id
    box, can = views.values()
    box = [*box[:2], replace(box[2], origin="camera")]
    cloud = CloudView(Cloud("", POINTS_M).to_bytes(), "describer", bytes(4))
    memory.add_all(
        [
            Addition("Große box", [*box, cloud], encoder_id, [mesh_to_bytes(BOX)]),
            Addition("can", can, encoder_id, is_provisional=True),
            Addition("points", [cloud], encoder_id),
        ]
    )
    return Knowledge(encoder, memory)


def names(knowledge, **fields):
    page = gallery.browse(knowledge, Browse(**fields))
    return page["total"], [each["name"] for each in page["objects"]]


def test_browsing_searches_and_pages(knowledge):
    assert names(knowledge, offset=1, limit=1) == (3, ["can"])
    assert names(knowledge, search="BOX grosse") == (1, ["Große box"])
    assert names(knowledge, search="%") == (0, [])
    assert names(knowledge, provisional=True) == (1, ["can"])
    assert names(knowledge, provisional=False, offset=9) == (2, [])
    for each in gallery.browse(knowledge, Browse())["objects"]:
        assert Crop.from_webp(each["cover_webp"]).mask.any()
    for fields in {"limit": 61}, {"offset": -1}, {"offset": 2**63}:
        with pytest.raises(Refused):
            request_of({"command": "browse", **fields})


def test_an_objects_pictures_come_in_pages_with_real_ones_first(knowledge, views):
    pages = [gallery.show(knowledge, Show("Große box", offset, 2)) for offset in (0, 2)]
    shown = [each["crop_webp"] for page in pages for each in page["pictures"]]
    assert shown == [views["Große box"][at].crop_webp for at in (2, 0, 1)]
    assert (pages[0]["origins"], pages[0]["shapes"]) == ({"camera": 1, "render": 2}, 2)
    with pytest.raises(FirstsightError, match="no object 'mug'"):
        gallery.show(knowledge, Show("mug"))


def test_shapes_are_meshes_and_then_clouds(knowledge):
    mesh, cloud = (gallery.shape(knowledge, Shape("Große box", index)) for index in (0, 1))
    assert mesh["triangles"] == BOX.triangles.tobytes() and mesh["texture_jpeg"]
    assert (cloud["kind"], cloud["vertices_m"]) == ("cloud", POINTS_M.tobytes())
    for request in Shape("Große box", 2), Shape("can"):
        with pytest.raises(FirstsightError, match="has no shape"):
            gallery.shape(knowledge, request)


def test_damage_hides_no_object(knowledge):
    with closing(sqlite3.connect(knowledge.memory.path)) as db, db:
        db.execute("UPDATE crops SET webp = x'00'")
        db.execute("UPDATE clouds SET content = x'00'")
    covers = [each["cover_webp"] for each in gallery.browse(knowledge, Browse())["objects"]]
    assert covers == [None] * 3
    with pytest.raises(FirstsightError, match="damaged"):
        gallery.shape(knowledge, Shape("points"))


def test_a_dense_mesh_is_simplified_and_keeps_its_form_and_colours():
    x_m, y_m = np.mgrid[0:0.2:150j, 0:0.1:150j].reshape(2, -1)
    cells = (150 * np.arange(149)[:, None] + np.arange(149)).reshape(-1, 1)
    dense = Mesh(
        np.column_stack([x_m, y_m, 0.01 * np.sin(40 * x_m)]).astype(np.float32),
        (cells + np.array([0, 150, 1, 1, 150, 151])).reshape(-1, 3).astype(np.int32),
        np.column_stack([1000 * x_m] * 3).round().astype(np.uint8),
    )
    small = simplified(dense, 2000)
    assert 700 < len(small.triangles) <= 2000
    x_m, _, z_m = small.vertices_m.T
    np.testing.assert_allclose(z_m, 0.01 * np.sin(40 * x_m), atol=2e-4)
    np.testing.assert_allclose(small.colors_rgb[:, 0], 1000 * x_m, atol=1.5)
    a, b, c = small.vertices_m[small.triangles].swapaxes(0, 1)
    assert np.cross(b - a, c - a)[:, 2].sum() / 2 == pytest.approx(0.02, rel=0.1)
    assert dots(Cloud("", POINTS_M[:1])).mask.any()


def test_two_walls_of_a_box_are_not_drawn_edge_on():
    along_m, up_m = np.mgrid[-0.1:0.1:90j, 0:0.05:30j].reshape(2, -1)
    walls_m = np.column_stack([along_m, np.abs(along_m), up_m]).astype(np.float32)
    mask = dots(Cloud("", walls_m)).mask
    assert mask[mask.any(axis=1)].mean() > 0.6


def test_an_answer_shows_the_views_that_were_compared(knowledge, views):
    frame = SimulatedCamera(QVGA).shoot([place(CAN)], HEAD).frame
    sight = Sight(knowledge, Config())
    seen = sight.step(frame, 0, 0)
    (sighted,) = seen.objects
    crop = sighted.track.segment.crop(frame)
    query = knowledge.encoder.encode(crop).features
    why = explain(knowledge, seen, sighted.track.id)
    assert why["has_pictures"] and why["crop_webp"] == crop.to_webp()
    assert [each["label"] for each in why["candidates"]] == ["can", "Große box"]
    for each in why["candidates"]:
        own = sorted(views[each["label"]], key=lambda view: -view.features @ query)
        cosines = {view.crop_webp: view.features @ query for view in own}
        assert each["compared"] == len(own)
        for picture, view in zip(each["pictures"], own[:5], strict=True):
            assert picture["similarity"] == pytest.approx(cosines[picture["crop_webp"]], abs=0.005)
            assert picture["similarity"] == pytest.approx(view.features @ query, abs=0.005)

    knowledge.memory.rename("can", "tin")
    renamed = explain(knowledge, sight.again(seen), sighted.track.id)["candidates"][0]
    assert renamed == {**why["candidates"][0], "label": "tin"}

    with pytest.raises(Refused, match="track 9 is not in view"):
        explain(knowledge, seen, 9)


def test_an_answer_from_clouds_shows_the_nearest_of_them(encoder, home):
    home.mkdir(exist_ok=True)
    (home / "config.toml").write_text('recognition.description = "cloud"')
    config, memory = load_config(), Memory(home / "memory.db")
    knowledge = Knowledge(encoder, memory, config)
    frame = SimulatedCamera(QVGA).shoot([place(CAN)], HEAD).frame
    (sighted,) = Sight(knowledge, config).step(frame, 0, 0).objects
    same = knowledge.clouds.view(cloud_of(frame, sighted.track.segment))
    others = [knowledge.clouds.view(Cloud("", POINTS_M[n:])) for n in range(6)]
    outdated = CloudView(Cloud("", POINTS_M).to_bytes(), "another describer", same.features)
    memory.add_all([Addition("can", [*others[:3], same, *others[3:], outdated], "")])

    seen = Sight(knowledge, config).step(frame, 0, 0)
    why = explain(knowledge, seen, seen.objects[0].track.id)
    (candidate,) = why["candidates"]
    first, *rest = candidate["pictures"]
    assert not why["has_pictures"] and (candidate["compared"], len(rest)) == (7, 4)
    assert first["crop_webp"] == dots(Cloud.from_bytes(same.content)).to_webp()
    assert first["similarity"] > 0.99 and all(each["similarity"] < 0.9 for each in rest)
