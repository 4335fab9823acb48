"""Meshes as other programs write them, and as we store them."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh
from PIL import Image
from trimesh.visual import TextureVisuals
from trimesh.visual.material import PBRMaterial

from firstsight.runtime.capture import meshes
from firstsight.runtime.capture.meshes import mesh_from_bytes, mesh_to_bytes, read_mesh, write_mesh
from firstsight.runtime.errors import FirstsightError
from firstsight.tools.simulation.objects import generate_object

RED, GREEN, BLUE, YELLOW = [255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 0]
SQUARE = "v 0 0 0\nv .1 0 0\nv .1 .1 0\nv 0 .1 0\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n"
PLY = (
    "ply\nformat ascii 1.0\nelement vertex 4\nproperty float x\nproperty float y\n"
    "property float z\nelement face {}\nproperty list uchar int vertex_indices\nend_header\n"
    "0 0 0\n.1 0 0\n.1 .1 0\n0 .1 0\n"
)


def box(*extents, **options):
    return trimesh.creation.box(extents or (0.1, 0.2, 0.3), **options)


def saved(model, path):
    model.export(path)
    return path


def halves(top, bottom):
    return Image.fromarray(np.uint8([top, bottom]).repeat(16, axis=0)[:, None].repeat(32, axis=1))


def look(mesh, weights=(1 / 3, 1 / 3, 1 / 3)):
    """The colour at one point of each triangle."""
    if mesh.texture_rgb is None:
        return np.rint(np.dot(weights, mesh.colors_rgb[mesh.triangles])).tolist()
    assert mesh.uv.dtype == np.float32 and 0 <= mesh.uv.min() <= mesh.uv.max() <= 1
    u, v = np.dot(weights, mesh.uv[mesh.triangles]).T
    height, width = mesh.texture_rgb.shape[:2]
    return mesh.texture_rgb[((1 - v) * height).astype(int), (u * width).astype(int)].tolist()


def volume_m3(mesh):
    return np.linalg.det(mesh.vertices_m[mesh.triangles]).sum() / 6


@pytest.mark.parametrize("name", ["a.ply", "a.obj", "a.STL", "a.glb"])
def test_a_bare_mesh_is_grey_and_stays_where_it_is(tmp_path, name):
    mesh = read_mesh(saved(box().apply_translation([5, 1, 2]), tmp_path / name))
    y_up = name.endswith("glb")
    assert mesh.size_m == pytest.approx([0.1, 0.3, 0.2] if y_up else [0.1, 0.2, 0.3], abs=1e-6)
    assert mesh.bounds_m.mean(axis=0) == pytest.approx([5, -2, 1] if y_up else [5, 1, 2])
    assert volume_m3(mesh) == pytest.approx(0.006, rel=1e-3)
    assert (mesh.colors_rgb == 128).all() and mesh.texture_rgb is None and not mesh.scanned
    assert (mesh.vertices_m.dtype, mesh.triangles.dtype) == (np.float32, np.int32)
    assert mesh.vertices_m.flags.c_contiguous and mesh.triangles.flags.c_contiguous


@pytest.mark.parametrize(
    ("side", "unit", "side_m"),
    [(2, None, 2), (12, None, 0.12), (137, None, 0.137), (30, "cm", 0.3), (3, "m", 3)],
)
def test_units(tmp_path, side, unit, side_m):
    path = saved(box(side, side / 2, side / 2), tmp_path / "a.stl")
    assert read_mesh(path, unit).size_m[0] == pytest.approx(side_m)


@pytest.mark.parametrize(
    ("side", "unit"), [(30, None), (9000, None), (1e-4, None), (137, "m"), (0.1, "mm"), (1, "ft")]
)
def test_a_doubtful_unit_is_asked_for(tmp_path, side, unit):
    with pytest.raises(FirstsightError, match="--unit"):
        read_mesh(saved(box(side, side, side), tmp_path / "a.stl"), unit)


def test_face_colours_do_not_bleed(tmp_path):
    model = box()
    model.visual.face_colors = [RED, BLUE] * 6
    assert look(read_mesh(saved(model, tmp_path / "a.ply"))) == [RED, BLUE] * 6


def test_quads_and_stray_vertices_in_a_ply(tmp_path):
    text = PLY.format(1).replace("vertex 4", "vertex 5") + "900 0 0\n4 0 1 2 3\n"
    (tmp_path / "a.ply").write_text(text, newline="\r\n")
    mesh = read_mesh(tmp_path / "a.ply")
    assert len(mesh.triangles) == 2 and mesh.size_m == pytest.approx([0.1, 0.1, 0])


def test_an_obj_from_windows_with_several_materials(tmp_path):
    (tmp_path / "maps").mkdir()
    halves(RED, GREEN).save(tmp_path / "maps/one.png")
    halves(BLUE, BLUE).resize((8, 5)).save(tmp_path / "two.png")
    (tmp_path / "a.mtl").write_bytes(
        b"# cr\xe9\xe9\r\nnewmtl one\r\nKd 0.6 0.6 0.6\r\nmap_Kd -s 1 1 1 maps\\one.png\r\n"
        b"newmtl two\r\nmap_Kd C:\\Users\\me\\two.png\r\nnewmtl paint\r\nKd 1 1 0\r\n"
    )
    faces = "".join(f"usemtl {name}\nf 1/1 2/2 3/3 4/4\n" for name in ("one", "two", "paint"))
    (tmp_path / "a.obj").write_text(f"# créé\nmtllib a.mtl\n{SQUARE}{faces}", "cp1252")
    mesh = read_mesh(tmp_path / "a.obj")
    assert sorted(look(mesh)) == sorted([RED, GREEN, BLUE, BLUE, YELLOW, YELLOW])

    (tmp_path / "two.png").unlink()
    with pytest.raises(FirstsightError, match=r"needs the texture .*two\.png"):
        read_mesh(tmp_path / "a.obj")


def test_a_texture_that_repeats(tmp_path):
    halves(RED, GREEN).save(tmp_path / "a.png")
    (tmp_path / "a.mtl").write_text("newmtl a\nmap_Kd a.png\n")
    vertices = SQUARE.replace("vt 1 1", "vt 1 2")
    (tmp_path / "a.obj").write_text(f"mtllib a.mtl\n{vertices}usemtl a\nf 1/1 2/2 3/3\n")
    mesh = read_mesh(tmp_path / "a.obj")
    climb = [look(mesh, (1 - up, 0, up))[0] for up in (0.12, 0.37, 0.62, 0.87)]
    assert climb == [GREEN, RED, GREEN, RED]


def test_a_glb_scene_with_instances_a_mirror_and_mixed_materials(tmp_path):
    printed, painted, dyed = (box(0.1, 0.1, 0.1) for _ in range(3))
    material = PBRMaterial(baseColorTexture=halves(YELLOW, BLUE), baseColorFactor=[*RED, 255])
    printed.visual = TextureVisuals(uv=np.tile([0.5, 0.8], (8, 1)), material=material)
    painted.visual = TextureVisuals(material=PBRMaterial(baseColorFactor=[*GREEN, 255]))
    dyed.visual.vertex_colors = BLUE
    scene = trimesh.Scene({"printed": printed, "painted": painted, "dyed": dyed})
    mirrored_above = np.diag([-1.0, 1, 1, 1])
    mirrored_above[1, 3] = 0.4
    scene.graph.update("copy", geometry="printed", matrix=mirrored_above)
    mesh = read_mesh(saved(scene, tmp_path / "a.glb"))
    assert mesh.bounds_m[1] == pytest.approx([0.05, 0.05, 0.45])
    assert volume_m3(mesh) == pytest.approx(0.004, rel=1e-3)
    assert sorted(look(mesh)) == [BLUE] * 12 + [GREEN] * 12 + [RED] * 24


@pytest.mark.parametrize("name", ["a.ply", "a.obj", "a.glb", "a.stl"])
def test_what_we_write_reads_back(tmp_path, name):
    mesh = replace(generate_object(1), uv=None, texture_rgb=None, scanned=True)
    write_mesh(mesh, tmp_path / "new" / name)
    back = read_mesh(tmp_path / "new" / name)
    corners_m = back.vertices_m[back.triangles]
    np.testing.assert_allclose(corners_m, mesh.vertices_m[mesh.triangles], atol=1e-6)
    assert back.scanned == (name == "a.ply")
    assert name == "a.stl" or look(back) == look(mesh)


def test_a_glb_keeps_the_texture(tmp_path):
    mesh = generate_object(2)
    write_mesh(mesh, tmp_path / "a.glb")
    back = read_mesh(tmp_path / "a.glb")
    np.testing.assert_array_equal(back.texture_rgb, mesh.texture_rgb)
    np.testing.assert_allclose(back.uv[back.triangles], mesh.uv[mesh.triangles], atol=1e-6)


@pytest.mark.parametrize("scanned", [False, True])
def test_the_stored_form(scanned):
    mesh = generate_object(3)
    if scanned:
        mesh = replace(mesh, uv=None, texture_rgb=None, scanned=True)
    data = mesh_to_bytes(mesh)
    back = mesh_from_bytes(data)
    for field in "vertices_m", "triangles", "colors_rgb", "uv", "scanned":
        np.testing.assert_array_equal(getattr(back, field), getattr(mesh, field), strict=True)
    if scanned:
        assert back.texture_rgb is None
    else:
        assert np.abs(back.texture_rgb - mesh.texture_rgb.astype(int)).mean() < 2
    for damaged in b"", data[:-9], data[:60] + bytes(9) + data[69:]:
        with pytest.raises(FirstsightError, match="damaged"):
            mesh_from_bytes(damaged)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.ply", PLY.format(0), "point cloud"),
        ("a.ply", PLY.format(2) + "3 0 1 2\n", "truncated"),
        ("a.ply", PLY.format(1) + "3 0 1 7\n", "damaged"),
        ("a.ply", PLY.format(6_000_000), "6,000,000 faces"),
        ("a.obj", "v 0 0 0\nv nan 0 0\nv 0 1 0\nf 1 2 3\n", "NaN"),
        ("a.obj", "v 1 1 1\nv 1 1 1\nv 1 1 1\nf 1 2 3\n", "one point"),
        ("a.obj", SQUARE, "no triangles"),
        ("a.stl", "", "no triangles|damaged"),
        ("a.glb", "<html>", "not a mesh"),
        ("a.fbx", "", "use one of"),
    ],
)
def test_bad_meshes(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(FirstsightError, match=message):
        read_mesh(tmp_path / name)


@pytest.mark.parametrize("name", ["a.ply", "a.stl", "a.glb"])
def test_a_truncated_binary_mesh(tmp_path, name, capfd):
    path = saved(box(), tmp_path / name)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(FirstsightError, match="export it again"):
        read_mesh(path)
    assert capfd.readouterr() == ("", "")


def test_size_limits(tmp_path, monkeypatch):
    with (tmp_path / "huge.stl").open("wb") as file:
        file.truncate(meshes.MAX_MESH_BYTES + 1)
    with pytest.raises(FirstsightError, match="over 512 MiB"):
        read_mesh(tmp_path / "huge.stl")
    monkeypatch.setattr(meshes, "MAX_MESH_TRIANGLES", 11)
    with pytest.raises(FirstsightError, match="12 faces"):
        read_mesh(saved(box(), tmp_path / "a.glb"))


def test_real_meshes(data):
    quads = read_mesh(data / "files/quad_faces.obj")
    assert volume_m3(quads) == pytest.approx(0.085**3, rel=1e-4)
    tray = read_mesh(data / "files/tray_in_millimetres.stl")
    assert tray.size_m == pytest.approx([0.055, 0.1375, 0.017], abs=1e-4)
    banana = read_mesh(data / "ycb-meshes/banana/textured.obj")
    for colors in look(banana), banana.colors_rgb:
        red, green, blue = np.median(colors, axis=0)
        assert min(red, green) > blue + 60
