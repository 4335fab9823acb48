"""RGB-D folders and photos, as people save them."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from firstsight.runtime.capture import listing
from firstsight.runtime.capture.folder import write_folder
from firstsight.runtime.capture.sources import Mesh, Photos, open_source
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.frames import Intrinsics
from firstsight.runtime.geometry import pose

CAMERA = {"width": 64, "height": 48, "intrinsic_matrix": [60, 0, 0, 0, 61, 0, 31, 23, 1]}
NOISE = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(path, **options)
    return path


def depth_image(value, shape=(48, 64)):
    return np.full(shape, value, np.uint16)


def make_folder(folder, names=("1", "2", "10")):
    for index, name in enumerate(names):
        save(folder / "color" / f"{name}.png", np.full((48, 64, 3), (200, index, 0), np.uint8))
        save(folder / "depth" / f"{name}.png", depth_image(500 + index))
    (folder / "intrinsic.json").write_text(json.dumps(CAMERA))
    return folder


def frames_of(folder):
    return list(open_source(str(folder)).frames())


def photo_of(path):
    (photo,) = open_source(str(path)).photos()
    assert photo.color_rgb.dtype == np.uint8 and photo.color_rgb.shape[2] == 3
    return photo


@pytest.fixture
def folder(tmp_path):
    return make_folder(tmp_path / "désk [1]")


def test_a_folder_in_natural_order_among_stray_files(folder):
    for stray in ".DS_Store", "Thumbs.db", "._1.png", "notes.txt":
        (folder / "color" / stray).write_bytes(b"\0")
    (folder / "color/2.png").rename(folder / "color/2.PNG")
    (folder / "color").rename(folder / "rgb")
    source = open_source(str(folder))
    assert (source.frame_count, source.live) == (3, False)
    frames = list(source.frames())
    assert [frame.name for frame in frames] == ["1", "2", "10"]
    assert [frame.color_rgb[0, 0].tolist() for frame in frames] == [[200, i, 0] for i in range(3)]
    assert [frame.depth_m[0, 0] for frame in frames] == pytest.approx([0.5, 0.501, 0.502])
    assert frames[0].depth_m.dtype == np.float32
    assert frames[0].intrinsics == Intrinsics(64, 48, 60, 61, 31, 23)
    assert frames[0].world_from_camera is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_intrinsics_saved_on_windows(folder, encoding):
    text = json.dumps({**CAMERA, "width": 64.0, "depth_scale": "10000"}, indent=4)
    (folder / "intrinsic.json").write_text(text, encoding, newline="\r\n")
    assert frames_of(folder)[0].depth_m[0, 0] == pytest.approx(0.05)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"intrinsic_matrix": [60, 0, 31, 0, 61, 23, 0, 0, 1]}, "row-major"),
        ({"intrinsic_matrix": [[60, 0, 31], [0, 61, 23], [0, 0, 1]]}, "write it as"),
        ({"intrinsic_matrix": [0.9, 0, 0, 0, 0.9, 0, 0.5, 0.5, 1]}, "in pixels"),
        ({"intrinsic_matrix": [60, 0, 0, 0, 61, 0, float("nan"), 23, 1]}, "pinhole"),
        ({"depth_scale": 0.001}, "units per metre"),
        ({"depthScale": 10000}, "depth_scale"),
        ({"width": 128}, "is for 128x48"),
        ({"height": None}, "height"),
    ],
)
def test_wrong_intrinsics(folder, change, message):
    (folder / "intrinsic.json").write_text(json.dumps({**CAMERA, **change}))
    with pytest.raises(FirstsightError, match=message):
        open_source(str(folder))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: (f / "intrinsic.json").unlink(), "intrinsic.json is missing"),
        (lambda f: (f / "intrinsic.json").write_text("{"), "cannot be read"),
        (lambda f: (f / "depth/2.png").unlink(), "3 colour and 2 depth"),
        (lambda f: (f / "depth/1.png").rename(f / "depth/11.png"), "would be paired"),
        (lambda f: (f / "depth").rename(f / "range"), "no images in depth/"),
        (lambda f: save(f / "depth/1.png", depth_image(1, (24, 32))), "32x24.*64x48"),
        (lambda f: save(f / "depth/1.png", NOISE), "16-bit"),
        (lambda f: save(f / "depth/1.png", NOISE[..., 0]), "16-bit"),
        (lambda f: save(f / "color/1.png", Image.new("1", (5000, 3000))), "more than 8,847,360"),
    ],
)
def test_a_bad_folder_is_refused_on_opening(folder, spoil, message):
    spoil(folder)
    with pytest.raises(FirstsightError, match=message):
        open_source(str(folder))


@pytest.mark.parametrize("name", ["color/10.jpg", "color/10.png", "depth/10.png"])
@pytest.mark.parametrize("kept", [0, 0.8])
def test_a_truncated_image_is_named_and_nothing_else_is_printed(folder, name, kept, capfd):
    (folder / name).with_suffix(".png").unlink()
    path = save(folder / name, NOISE if "color" in name else NOISE[..., 0].astype(np.uint16))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(FirstsightError, match=f"{name} is truncated"):
        frames_of(folder)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("value", [0, 65535])
def test_depth_without_a_measurement_is_zero(folder, value):
    save(folder / "depth/1.png", depth_image(value))
    assert not frames_of(folder)[0].depth_m.any()


def test_too_many_frames(folder, monkeypatch):
    monkeypatch.setattr(listing, "MAX_FRAMES", 2)
    with pytest.raises(FirstsightError, match="more than 2 files"):
        open_source(str(folder))


def test_poses_are_found_by_number_not_by_row(folder):
    rows = ["# a comment", "10 3 0 0 0 0 0 1", "", "1\t1 0 0 0 0 .707 .707", "5 9 9 9 0 0 0 1"]
    text = "\n".join([*rows, "2, 2, 0, 0, 0, 0, 0, 1"])
    (folder / "poses.txt").write_text(text, "utf-8-sig", newline="\r\n")
    poses = [frame.world_from_camera for frame in frames_of(folder)]
    assert [matrix[0, 3] for matrix in poses] == [1, 2, 3]
    np.testing.assert_allclose(poses[0][:3, 0], [0, 1, 0], atol=1e-9)


def test_poses_are_found_by_nearest_time(tmp_path):
    folder = make_folder(tmp_path, ["1305031102.25", "1305031102.5"])
    rows = [f"{1305031102.003 + step / 100:.4f} {step} 0 0 0 0 0 1" for step in range(100)]
    (folder / "poses.txt").write_text("\n".join(rows))
    assert [frame.world_from_camera[0, 3] for frame in frames_of(folder)] == [25, 50]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 0 0 0 0 0 0 1\n2 0 0 0 0 0 0 1", "no row for frame 10"),
        ("1 0,5 0 0 0 0 0 1", "line 1 .* decimal points"),
        ("1 nan 0 0 0 0 0 1", "not 8 numbers"),
        ("1 0 0 0 1 5 5 5", "unit quaternion"),
        ("1 0 0 0 0 0 0 1\n1 5 0 0 0 0 0 1", "second pose"),
        ("# nothing", "no poses"),
    ],
)
def test_wrong_poses(folder, text, message):
    (folder / "poses.txt").write_text(text)
    with pytest.raises(FirstsightError, match=message):
        open_source(str(folder))


def test_a_written_folder_keeps_depth_units_and_poses(folder, tmp_path):
    sent = [
        replace(
            frame,
            name="../x",
            depth_m=frame.depth_m + np.float32(0.0001),
            world_from_camera=pose(np.array([0.1, index, 0.3]), np.array([index, 2, 3])),
        )
        for index, frame in enumerate(frames_of(folder))
    ]
    assert write_folder(iter(sent), tmp_path / "copy") == 3
    for frame, original in zip(frames_of(tmp_path / "copy"), sent, strict=True):
        np.testing.assert_allclose(frame.color_rgb, original.color_rgb.astype(int), atol=2)
        np.testing.assert_allclose(frame.depth_m, original.depth_m, atol=1e-6)
        np.testing.assert_allclose(frame.world_from_camera, original.world_from_camera, atol=1e-7)
        assert frame.intrinsics == original.intrinsics


def test_a_folder_is_written_whole_or_not_at_all(folder, tmp_path):
    first, second, _ = frames_of(folder)
    other_camera = replace(second, intrinsics=replace(second.intrinsics, fx=99))
    for frames, target, message in [
        ([first], folder, "already exists"),
        ([], tmp_path / "new", "no frames"),
        ([first, other_camera], tmp_path / "new", "intrinsics change"),
    ]:
        with pytest.raises(FirstsightError, match=message):
            write_folder(frames, target)
    assert list(tmp_path.iterdir()) == [folder]
    assert len(frames_of(folder)) == 3


def test_a_large_phone_photo_is_upright_and_reduced(tmp_path):
    image = Image.new("RGB", (4000, 3000), "blue")
    image.paste("red", (0, 0, 2000, 3000))
    exif = Image.Exif()
    exif[0x0112] = 6  # shown turned clockwise, so the left half is on top
    photo = photo_of(save(tmp_path / "IMG_1.JPG", image, exif=exif))
    assert (photo.name, photo.color_rgb.shape, photo.mask) == ("IMG_1", (1000, 750, 3), None)
    np.testing.assert_allclose(photo.color_rgb[10, 700], [255, 0, 0], atol=3)


@pytest.mark.parametrize(
    ("name", "mode", "value", "expected"),
    [
        ("a.jpg", "L", 100, [100] * 3),
        ("a.jpg", "CMYK", (0, 255, 255, 0), [255, 0, 0]),
        ("a.png", "I;16", 100 * 257, [100] * 3),
        ("a.tif", "F", 0.5, [128] * 3),
        ("a.png", "RGBA", (1, 2, 3, 255), [1, 2, 3]),
        ("a.bmp", "1", 1, [255] * 3),
    ],
)
def test_photo_modes(tmp_path, name, mode, value, expected):
    photo = photo_of(save(tmp_path / name, Image.new(mode, (16, 16), value)))
    np.testing.assert_allclose(photo.color_rgb[8, 8], expected, atol=2)
    assert photo.mask is None


@pytest.mark.parametrize(("mode", "opaque"), [("RGBA", "red"), ("LA", (9, 255)), ("P", 1)])
def test_transparency_is_the_mask(tmp_path, mode, opaque):
    image, options = Image.new(mode, (16, 16), 0), {}
    if mode == "P":
        image.putpalette([0, 0, 0, 255, 0, 0])
        options = {"transparency": 0}
    with pytest.raises(FirstsightError, match="transparent all over"):
        photo_of(save(tmp_path / "a.png", image, **options))
    image.paste(opaque, (2, 4, 6, 9))
    mask = photo_of(save(tmp_path / "a.png", image, **options)).mask
    assert mask.sum() == 20 and mask[4:9, 2:6].all()


def test_a_folder_of_photos(tmp_path):
    for name in "b10.webp", "B9.JPEG", "a.png":
        save(tmp_path / name, NOISE)
    for stray in "._a.png", "Thumbs.db", "labels.csv":
        (tmp_path / stray).write_bytes(b"\0")
    assert [photo.name for photo in open_source(str(tmp_path)).photos()] == ["a", "B9", "b10"]


def test_bad_photos(tmp_path):
    path = save(tmp_path / "a.jpg", NOISE)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(FirstsightError, match="truncated"):
        photo_of(path)
    for side in 11_000, 20_000:
        (tmp_path / "huge.ppm").write_bytes(b"P6 %d %d 255\n" % (side, side))
        with pytest.raises(FirstsightError, match="more than 120,000,000 pixels"):
            open_source(str(tmp_path / "huge.ppm"))


@pytest.mark.parametrize(
    ("files", "source", "message"),
    [
        ([], "nowhere", "no file or folder"),
        ([], "", "no file or folder"),
        ([], ".", "holds no frames"),
        (["a.mp4"], "a.mp4", "not a kind of file"),
        (["a.jpg"], ".", "not a picture"),
        (["a.pcd"], "a.pcd", "not a point cloud"),
        (["a.pcd", "b.obj"], ".", "both point clouds and b.obj"),
        (["a.obj", "b.stl"], ".", "name the files"),
    ],
)
def test_what_is_not_a_source(tmp_path, monkeypatch, files, source, message):
    monkeypatch.chdir(tmp_path)
    for name in files:
        (tmp_path / name).write_text("text")
    with pytest.raises(FirstsightError, match=message):
        open_source(source)


def test_real_sources(data):
    turned = frames_of(data / "turned/castard")
    assert [frame.name for frame in turned] == [f"align_test{n}" for n in range(1, 21)]
    assert turned[0].depth_m[240, 320] == pytest.approx(0.38, abs=0.06)
    tenths_of_mm = next(open_source(str(data / "scenes/ycb_video")).frames())
    assert 0.5 < np.median(tenths_of_mm.depth_m) < 1.5
    posed = next(open_source(str(data / "moving-camera/arm_orbit_glass")).frames())
    assert posed.world_from_camera[:3, 3] == pytest.approx([-0.5006, 0.1592, 0.5986], abs=1e-4)
    apples = open_source(str(data / "eth80/apple_9"))
    assert isinstance(apples, Photos) and len(apples.paths) == 20
    assert 0.2 < next(apples.photos()).mask.mean() < 0.6
    assert isinstance(open_source(str(data / "ycb-meshes/apple")), Mesh)
