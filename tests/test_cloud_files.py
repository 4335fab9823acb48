import codecs
import struct
import tracemalloc

import lzf
import numpy as np
import pytest
from PIL import Image

from firstsight.runtime.capture.clouds import load_cloud, read_cloud
from firstsight.runtime.capture.sources import Clouds, open_source, open_views
from firstsight.runtime.crops import Crop
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.library import Firstsight
from firstsight.runtime.memory.store import Memory
from firstsight.tools.cli import learn
from firstsight.tools.cli.common import open_mesh
from firstsight.tools.cli.filming import open_recording
from firstsight.tools.datasets.classes import read_classes
from firstsight.tools.datasets.clouds import find_cloud_classes, read_cloud_classes

COUNT = 24
POINTS_M = (np.random.default_rng(0).random((COUNT, 3)) / 5 + [0, 0, 4]).astype(np.float32)
COLORS = np.random.default_rng(1).integers(256, size=(COUNT, 3), dtype=np.uint8)
PACKED = COLORS @ np.array([1 << 16, 1 << 8, 1], np.uint32)
OPAQUE = PACKED | np.uint32(0xFF000000)
ENCODINGS = ["ascii", "binary", "binary_compressed"]
PLY_FORMS = ["ascii", "binary_little_endian", "binary_big_endian"]
PLY_TYPES = {"f4": "float", "f8": "float64", "u1": "uchar", "u2": "ushort", "i4": "int"}


def xyz(points=POINTS_M):
    return list(zip("xyz", np.asarray(points).T, strict=True))


def channels(colors, names=("red", "green", "blue")):
    return list(zip(names, colors.T, strict=True))


def rows(fields, encoding, order="<"):
    columns = [values.reshape(len(values), -1) for _, values in fields]
    if encoding == "ascii":
        lines = (
            " ".join(str(v) for part in row for v in part) for row in zip(*columns, strict=True)
        )
        return "".join(line + "\n" for line in lines).encode()
    columns = [np.ascontiguousarray(c, c.dtype.newbyteorder(order)) for c in columns]
    if encoding != "binary_compressed":
        return np.hstack([column.view(np.uint8) for column in columns]).tobytes()
    plain = b"".join(column.tobytes() for column in columns)
    packed = lzf.compress(plain, 2 * len(plain) + 16)
    return struct.pack("<II", len(packed), len(plain)) + packed


def pcd(fields, encoding="binary", height=1, stored=None):
    count = len(fields[0][1])
    header = [
        "# .PCD v0.7 - Point Cloud Data file format",
        "VERSION 0.7",
        "FIELDS " + " ".join(name for name, _ in fields),
        "SIZE " + " ".join(str(values.itemsize) for _, values in fields),
        "TYPE " + " ".join(values.dtype.kind.upper() for _, values in fields),
        "COUNT " + " ".join(str(values[0].size) for _, values in fields),
        f"WIDTH {count // height}\nHEIGHT {height}\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {count}",
        f"DATA {encoding}\n",
    ]
    return "\n".join(header).encode() + rows(stored or fields, encoding)


def ply(fields, form="binary_little_endian", before="", skipped=b""):
    header = f"ply\nformat {form} 1.0\ncomment element face 3 was removed\n{before}"
    header += f"element vertex {len(fields[0][1])}\n"
    header += "".join(f"property {PLY_TYPES[v.dtype.str[1:]]} {name}\n" for name, v in fields)
    header += "element face 0\nproperty list uchar int vertex_indices\nend_header\n"
    return header.encode() + skipped + rows(fields, form, ">" if "big" in form else "<")


@pytest.fixture
def read(tmp_path):
    def read(data, unit=None):
        path = tmp_path / ("mug.PLY" if b"ply" in data[:6] else "mug.PCD")
        path.write_bytes(data)
        (cloud,) = open_source(str(path), unit=unit).clouds()
        return cloud

    return read


def check(cloud, colors=COLORS, points_m=POINTS_M):
    assert cloud.points_m.dtype == np.float32 and cloud.points_m.flags.c_contiguous
    np.testing.assert_allclose(cloud.points_m, points_m, atol=1e-6)
    if colors is None:
        assert cloud.colors_rgb is None
    else:
        assert cloud.colors_rgb.flags.c_contiguous
        np.testing.assert_array_equal(cloud.colors_rgb, colors, strict=True)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "color",
    [
        [("rgb", PACKED)],
        [("rgba", OPAQUE)],
        [("rgb", OPAQUE.view(np.int32))],
        [("rgb", PACKED.view(np.float32))],
        [("rgb", PACKED.astype(np.float32))],
        [("RGB", OPAQUE.astype(np.float64))],
        channels(COLORS, "rgb"),
        channels(COLORS / np.float32(255), "rgb"),
        [],
    ],
)
def test_every_colour_in_every_encoding(read, color, encoding):
    cloud = read(pcd(xyz() + color, encoding))
    assert cloud.name == "mug"
    check(cloud, COLORS if color else None)


def test_packed_colours_that_are_nan_as_floats(read):
    fields = [*xyz(), ("rgb", OPAQUE.view(np.float32))]
    is_nan = np.isnan(fields[3][1])
    assert 0 < is_nan.sum() < COUNT
    check(read(pcd(fields, "binary")))
    check(read(pcd(fields, "binary_compressed")))
    check(read(pcd(fields, "ascii", stored=[*xyz(), ("rgb", OPAQUE)])))  # as PCL writes them
    check(read(pcd(fields, "ascii")), np.where(is_nan[:, None], np.uint8(192), COLORS))
    check(
        read(pcd([(name, values[is_nan]) for name, values in fields], "ascii")),
        None,
        POINTS_M[is_nan],
    )


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_extra_fields_padding_and_doubles(read, encoding):
    padding = ("_", np.zeros((COUNT, 4), np.uint8))
    histogram = ("fpfh", np.full((COUNT, 33), np.nan, np.float32))
    fields = [histogram, *xyz(POINTS_M.astype(float))[::-1], padding, ("rgb", PACKED), padding]
    check(read(pcd(fields, encoding) + (b"\n\n" if encoding == "ascii" else bytes(4096))))
    if encoding != "binary":
        check(read(pcd(fields, encoding, stored=[each for each in fields if each[0] != "_"])))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_points_without_depth_are_dropped(read, encoding):
    points_m = POINTS_M.copy()
    points_m[0], points_m[1, 2], points_m[2, 0], points_m[3] = np.nan, np.nan, np.inf, 0
    color = [("rgb", PACKED)]
    check(read(pcd(xyz(points_m) + color, encoding, height=4)), COLORS[4:], POINTS_M[4:])
    check(read(pcd(xyz(points_m) + color, encoding), "m"), COLORS[3:], points_m[3:])
    points_m[4] = 0
    check(read(pcd(xyz(points_m) + color, encoding)), COLORS[5:], POINTS_M[5:])


def test_old_and_untidy_files(read):
    old = b"# caf\xe9\nVERSION .6\nFIELDS x y z rgb\n\nWIDTH 1\nDATA ascii\n\n 1\t2  3 4.210752e+06"
    check(read(old), np.uint8([[64, 64, 64]]), [[1, 2, 3]])
    check(read(b"COLUMNS x y z\nPOINTS 1\nDATA ascii\n1 2 3 \n"), None, [[1, 2, 3]])
    fields = xyz() + channels(COLORS)
    for text in pcd(fields, "ascii"), ply(fields, "ascii"):
        check(read(codecs.BOM_UTF8 + text.replace(b"\n", b" \r\n")))
    header, _, body = pcd(fields).partition(b"binary\n")
    check(read(header.replace(b"\n", b"\r\n") + b"binary\r\n" + body))


@pytest.mark.parametrize("form", PLY_FORMS)
@pytest.mark.parametrize(
    "color",
    [
        channels(COLORS),
        channels(COLORS / np.float32(255)),
        channels(COLORS.astype(np.float32)),
        channels(COLORS * np.uint16(257), ["diffuse_red", "diffuse_green", "diffuse_blue"]),
        [("rgb", PACKED.view(np.float32))],
        [],
    ],
)
def test_ply(read, color, form):
    fields = [("nx", np.ones(COUNT)), *xyz(), *color]
    camera = "element camera 2\nproperty uchar number\n", b"1\n2\n" if form == "ascii" else b"12"
    check(read(ply(fields, form)), COLORS if color else None)
    check(read(ply(fields, form, *camera)), COLORS if color else None)


@pytest.mark.parametrize("form", PLY_FORMS)
def test_a_black_object_stays_black(read, form):
    check(read(ply(xyz() + channels(COLORS % 2), form)), COLORS % 2)


def test_what_open3d_writes(tmp_path):
    open3d = pytest.importorskip("open3d")
    theirs = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(POINTS_M.astype(float)))
    theirs.colors = open3d.utility.Vector3dVector(COLORS / 255)
    theirs.normals = theirs.colors
    tensors = open3d.t.geometry.PointCloud.from_legacy(theirs)
    for write, model in (open3d.io, theirs), (open3d.t.io, tensors):
        for path in tmp_path / "a.pcd", tmp_path / "a.ply":
            for options in {"write_ascii": True}, {}, {"compressed": True}:
                assert write.write_point_cloud(str(path), model, **options)
                cloud = read_cloud(path)
                np.testing.assert_allclose(cloud.points_m, POINTS_M, atol=1e-5)
                np.testing.assert_array_equal(cloud.colors_rgb, COLORS)


def test_units(read):
    check(read(pcd(xyz(POINTS_M * 1000))), None)
    check(read(pcd(xyz(POINTS_M * 100)), "cm"), None)
    check(read(pcd(xyz(POINTS_M * 20), height=4)), None, POINTS_M * 20)
    with pytest.raises(FirstsightError, match="does not tell its unit; give --unit"):
        read(pcd(xyz(POINTS_M * 100)))
    with pytest.raises(FirstsightError, match="more than 100 m"):
        read(pcd(xyz(POINTS_M * 1000)), "m")
    with pytest.raises(FirstsightError, match="not a known unit"):
        read(pcd(xyz()), "inch")
    with_stray_m = np.r_[np.tile(POINTS_M, (9, 1)), np.float32([[0, 0, 80]])]
    check(read(pcd(xyz(with_stray_m))), None, with_stray_m)


def test_a_cloud_on_a_map_keeps_its_detail(read):
    points_m = read(ply(xyz(POINTS_M + np.array([4e5, 5e6, 0])))).points_m
    np.testing.assert_allclose(points_m - points_m[0], POINTS_M - POINTS_M[0], atol=1e-6)


@pytest.mark.parametrize(
    ("write", "encoding"), [*((pcd, e) for e in ENCODINGS), *((ply, f) for f in PLY_FORMS)]
)
def test_a_file_cut_anywhere_is_refused(read, write, encoding):
    data = write(xyz(POINTS_M[:4]) + channels(COLORS[:4]), encoding)
    # Text that is cut within its last number looks like a file without a final newline.
    for length in range(data.rindex(b" ") + 2 if encoding == "ascii" else len(data)):
        with pytest.raises(FirstsightError, match="truncated" if length else "is empty"):
            read(data[:length])


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_damage_never_gives_another_exception(read, encoding):
    rng, refused = np.random.default_rng(0), 0
    for data in (
        pcd([*xyz(), ("rgb", PACKED)], encoding),
        ply(xyz(), PLY_FORMS[encoding != "ascii"]),
    ):
        for _ in range(150):
            changed = bytearray(data)
            changed[rng.integers(len(data) // 2)] = rng.choice(list(b"0129-. \nx\0\xff"))
            try:
                assert np.isfinite(read(bytes(changed)).points_m).all()
            except FirstsightError:
                refused += 1
    assert refused > 30


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"<html>", "not a point cloud"),
        (bytes(100_000), "not a point cloud"),
        (pcd(xyz()).replace(b"POINTS 24", b"POINTS 0"), "holds no points"),
        (ply(xyz()).replace(b"vertex 24", b"vertex 0"), "holds no points"),
        (pcd(xyz(POINTS_M * np.nan), height=4), "all 24 are NaN"),
        (pcd(xyz(POINTS_M * 0)), "no valid points"),
        (pcd(xyz()[:2]), "no x, y and z"),
        (pcd(xyz(), "ascii").replace(b"ascii\n", b"ascii\n1,5 2,5 3,5\n"), "damaged"),
        (pcd(xyz()).replace(b"POINTS 24", b"POINTS 99999999999"), "more than 10,000,000"),
        (pcd(xyz()).replace(b"COUNT 1", b"COUNT 999999999"), "over 512 MiB"),
        *((pcd(xyz(), e).replace(b"POINTS 24", b"POINTS 9999999"), "truncated") for e in ENCODINGS),
        (
            b"FIELDS x y z\nPOINTS 9000000\nDATA binary_compressed\n"
            + struct.pack("<III", 4, 108_000_000, 0),
            "damaged",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_clouds_are_refused_without_allocating(read, data, message):
    tracemalloc.start()
    try:
        with pytest.raises(FirstsightError, match=rf"mug\.P.. .*{message}"):
            read(data)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


def write_files(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        writer = {"pcd": pcd, "ply": ply}.get(name[-3:].lower())
        (folder / name).write_bytes(writer(xyz()) if writer and "._" not in name else b"stray")


def test_a_folder_of_clouds(tmp_path):
    write_files(
        tmp_path, ["b10.pcd", "B9.PLY", "a.pcd", "._a.pcd", ".DS_Store", "Thumbs.db", "a.png"]
    )
    source = open_source(str(tmp_path))
    assert isinstance(source, Clouds)
    assert [cloud.name for cloud in source.clouds()] == ["a", "B9", "b10"]
    with pytest.raises(FirstsightError, match="has no depth frames"):
        open_recording(str(tmp_path))
    with pytest.raises(FirstsightError, match="is not a mesh"):
        open_mesh(str(tmp_path / "B9.PLY"))
    (tmp_path / "c.ply").touch()
    with pytest.raises(FirstsightError, match=r"c\.ply is empty"):
        open_source(str(tmp_path))


@pytest.mark.parametrize(
    ("root", "files"),
    [
        (".", "{name}/view{n}.ply"),
        (".", "Category/{name}_Category/{name}_Object{n}.pcd"),
        ("Category", "Category/{name}_Category/{name}_Object{n}.pcd"),
        (".", "{name}/{name}_1/{name}_1_1_{n}.pcd"),
        (".", "{name}/{name}_{n}/view.pcd"),
    ],
)
def test_layouts_of_data_sets(tmp_path, root, files):
    due = {name: [files.format(name=name, n=n) for n in (1, 2, 10)] for name in ("Cup", "Soda_can")}
    write_files(tmp_path, [*due["Cup"], "notes/a.txt", "__MACOSX/Cup/._a.pcd"])
    with pytest.raises(FirstsightError, match="fewer than two classes"):
        read_cloud_classes(tmp_path / root)
    write_files(tmp_path, due["Soda_can"])
    found = read_cloud_classes(tmp_path / root)
    assert list(found.items()) == [(k, [tmp_path / each for each in v]) for k, v in due.items()]
    check(load_cloud(found["Cup"][0]), None)
    assert find_cloud_classes(tmp_path / "notes") == {}


def test_washington_crops_as_photos_and_as_clouds(tmp_path):
    mask = np.zeros((40, 50), bool)
    mask[10:30, 10:40] = True
    depth_mm = np.full(mask.shape, 700, np.uint16)
    depth_mm[10, 11], depth_mm[29, 39] = 0, 1200  # a hole, and the wall behind
    for name in "apple", "ball":
        (folder := tmp_path / name / f"{name}_1").mkdir(parents=True)
        Image.new("RGB", (50, 40), (200, 30, 10)).save(folder / "v_crop.png")
        Image.fromarray(mask).save(folder / "v_maskcrop.png")
        Image.fromarray(depth_mm).save(folder / "v_depthcrop.png")
        (folder / "v_loc.txt").write_bytes(b"307,202\r\n")
    (picture,) = read_classes(tmp_path)["ball"].train
    assert 0.2 < picture.crop().mask.mean() < 0.7
    (path,) = read_cloud_classes(tmp_path)["ball"]
    cloud = load_cloud(path)
    assert cloud.name == "v" and cloud.colors_rgb.tolist() == [[200, 30, 10]] * 598
    # The set's own clouds put the pixel 317, 212 at these multiples of its depth.
    assert cloud.points_m[0] == pytest.approx(0.7 * np.array([-0.00526, 1, 0.0491]), abs=1e-5)
    write_files(folder, ["v.pcd"])
    assert read_cloud_classes(tmp_path)["ball"] == [folder / "v.pcd"]
    Image.fromarray(0 * depth_mm).save(folder / "v_depthcrop.png")
    with pytest.raises(FirstsightError, match="no depth inside its mask"):
        load_cloud(path)
    (folder / "v.pcd").unlink()
    assert list(find_cloud_classes(tmp_path)) == ["apple"]


def test_learn_takes_the_washington_layout(firstsight, home, tmp_path):
    root, rng = tmp_path / "set", np.random.default_rng(0)
    mask = np.pad(np.ones((20, 30), bool), 10)
    for view in *(f"apple/apple_{own}" for own in ("1/a", "1/b", "1/c", "2/a")), "glass/glass_1/a":
        (root / view).parent.mkdir(parents=True, exist_ok=True)
        depth_mm = rng.integers(700, 710, mask.shape, np.uint16) * ("apple" in view)
        color_rgb = rng.integers(256, size=(*mask.shape, 3), dtype=np.uint8)
        for ending, plane in {"crop": color_rgb, "maskcrop": mask, "depthcrop": depth_mm}.items():
            Image.fromarray(plane).save(root / f"{view}_{ending}.png")
        (root / f"{view}_loc.txt").write_text("307,202\n")
    write_files(root, ["apple/apple_2/a.pcd", "apple/notes/a.txt", "comb/comb_1/a.pcd"])
    learned = firstsight.json("learn", "--classes", root, "--every", 2)
    assert {each["name"]: each["shown"] for each in learned} == {
        "apple": {"photo": 3, "cloud": 3},
        "comb": {"cloud": 1},
        "glass": {"photo": 1},
    }
    (view,) = Memory(home / "memory.db").evidence("glass").views
    expected = read_classes(root)["glass"].train[0].crop()
    assert (Crop.from_webp(view.crop_webp).mask == expected.mask).all()

    folder = root / "apple/apple_1"
    lines = firstsight.json("recognize", folder, folder / "a_crop.png")
    assert [line["frame"] for line in lines] == ["a_crop", "b_crop", "c_crop", *"abc", "a_crop"]
    assert lines[0]["objects"] == lines[-1]["objects"]
    assert lines[3]["objects"][0]["label"] == "apple"
    (photos,) = open_views(str(folder / "a_crop.png"), None)
    assert (next(photos.photos()).mask == mask).all()

    sight = Firstsight(Memory(tmp_path / "other.db"))
    assert sight.learn("apple", folder) == 6
    stored = sight.memory.evidence("apple")
    assert (len(stored.views), len(stored.clouds)) == (3, 3)
    assert not any(Crop.from_webp(view.crop_webp).mask.all() for view in stored.views)
    assert [each.name for each in sight.recognize(folder)] == [each["frame"] for each in lines[:6]]
    assert firstsight.json("correct", "pear", folder)[0]["asked"] == 3


@pytest.mark.parametrize("files", ["train/cup/a.png train/can/a.pcd", "cup/masks/a.png"])
def test_learn_takes_no_other_sub_folders_for_instances(tmp_path, files):
    write_files(tmp_path, files.split())
    with pytest.raises(FirstsightError, match="holds no frames"):
        learn._opened(learn._wanted(None, [], tmp_path), None, 1)


def test_learn_names_the_restaurant_s_classes_and_refuses_too_many_clouds(tmp_path, monkeypatch):
    write_files(tmp_path, [f"Category/{name}_Category/{n}.pcd" for name in "AB" for n in range(4)])
    wanted = learn._wanted(None, [], tmp_path)
    monkeypatch.setattr(learn, "_MAX_CLOUDS", 7)
    with pytest.raises(FirstsightError, match="over 7 clouds; take fewer with --every"):
        learn._opened(wanted, None, 1)
    assert list(learn._opened(wanted, None, 2)) == ["A", "B"]


def test_real_clouds(data):
    (scene,) = open_source(str(data / "files/organised_compressed.pcd")).clouds()
    assert len(scene.points_m) == 188_026 and 0.5 < np.median(scene.points_m[:, 2]) < 1
    restaurant = read_cloud_classes(data / "restaurant-fine-grained")
    assert [len(paths) for paths in restaurant.values()] == [60] * 20
    washington = read_cloud_classes(data / "washington-sample")
    assert len(washington) == 13 and len(washington["apple"]) == 12
    for path in washington["apple"] + washington["lemon"]:
        cloud = load_cloud(path)
        red, _, blue = cloud.colors_rgb.mean(axis=0)
        assert red > 1.5 * blue and 0.06 < np.ptp(cloud.points_m, axis=0).max() < 0.2
    photos = read_classes(data / "washington-sample")
    assert {name: len(own.train) for name, own in photos.items()} == {"apple": 12, "ball": 12}
