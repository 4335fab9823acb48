"""Our own parsers, on mangled input. Each gives a sound value or a refusal in words."""

import json
from contextlib import suppress

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firstsight.runtime.capture.calibration import read_calibration
from firstsight.runtime.capture.clouds import read_cloud
from firstsight.runtime.capture.poses import read_poses
from firstsight.runtime.config import load_config
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.link import control_messages, messages
from firstsight.runtime.rendering.presets import RenderSettings

many = settings(max_examples=300)
ODD = [b"nan", b"1e999", b"-1", b"0", b"9" * 5000, b"\0", b"\xff", b"\n", b'"', b"[" * 3000, b"#"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=5,
)
POSES = "0 0.125 -0.5 1.25 0 0 0 1\n1 0.25 -0.5 1.375 0 0.6 0 0.8\n"


@st.composite
def mangled(draw, *samples):
    data = bytearray(draw(st.sampled_from(samples)))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        patch = draw(st.binary(max_size=3) | st.sampled_from(ODD))
        data[start : start + draw(st.sampled_from([0, 1, 2, 5, len(data)]))] = patch
    return bytes(data)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")

    def save(name, data):
        (folder / name).write_bytes(data)
        return folder / name

    return save


@many
@given(
    mangled(
        b'{"command": "learn", "name": "mug", "sources": ["/a.ply"], "at": [1, 2]}',
        b'{"command": "pose", "position_m": [0, 0, 1], "quaternion_xyzw": [0, 0, 0, 1]}',
    )
)
def test_control_requests_as_bytes(data):
    with suppress(messages.Refused):
        request = control_messages.request_of(control_messages.fields_of(data))
        assert control_messages.request_of(json.loads(msgspec.json.encode(request))) == request


@many
@given(st.sampled_from(sorted(control_messages.COMMANDS)), st.data(), st.booleans())
def test_control_requests_with_any_values(command, data, strict):
    names = st.sampled_from(["other", *control_messages.COMMANDS[command].__struct_fields__])
    fields = {**data.draw(st.dictionaries(names, VALUES)), "command": command}
    try:
        request = control_messages.request_of(fields, strict)
    except messages.Refused as refusal:
        assert refusal.code == "bad_request" and str(refusal).isprintable()
    else:
        assert type(request) is control_messages.COMMANDS[command] and "other" not in fields


ORDER = messages.Order("a" * 64, 10, RenderSettings(), "pack", "encoder")
STATUS = messages.Status("done", views=[messages.PackedView(b"a", b"bcde", 0.1, b"f")])


@many
@given(mangled(*map(messages.encode, [messages.Submit(ORDER), messages.Join("key"), STATUS])))
def test_link_messages(data):
    for decode in messages.decode_request, messages.decode_reply:
        try:
            message = decode(data)
        except messages.Refused as refusal:
            assert messages.decode_reply(messages.encode(refusal.as_message()))
        else:
            assert type(decode(messages.encode(message))) is type(message)


@many
@given(mangled(POSES.encode(), b"time;x;y;z;qw;qx;qy;qz\n0;0,5;0;0;1;0;0;0\n1;1;0;0;1;0;0;0\n"))
def test_poses(saved, data):
    with suppress(FirstsightError):
        poses = read_poses(saved("poses.txt", data), ["0", "1"])
        assert np.isfinite(poses).all() and np.linalg.det(poses[:, :3, :3]) == pytest.approx(1)


@pytest.mark.parametrize(
    "text",
    [
        "# rows are: stamp tx ty tz qx qy qz qw in metres\n" + POSES,
        "# t x y z qw qx qy qz\n0 0.125 -0.5 1.25 1 0 0 0\n1 0.25 -0.5 1.375 0.8 0 0.6 0\n",
        "frame;tx;ty;tz;qx;qy;qz;qw\n" + POSES.replace(" ", ";").replace(".", ","),
        '"' + POSES.strip().replace(" ", '","').replace("\n", '"\r\n"') + '"',
        "frame,tx,ty,tz,qx,qy,qz,qw,remark\n" + POSES.replace(" ", ", ").replace("\n", ",ok\n", 1),
    ],
)
def test_poses_as_people_save_them(saved, text):
    clean = read_poses(saved("clean.txt", POSES.encode()), ["0", "1"])
    np.testing.assert_array_equal(read_poses(saved("own.txt", text.encode()), ["0", "1"]), clean)


def test_poses_in_columns_of_other_names_are_refused(saved):
    with pytest.raises(FirstsightError, match="unknown columns"):
        read_poses(saved("poses.txt", b"# n px py pz qw qx qy qz\n" + POSES.encode()), ["0"])


@many
@given(mangled(b'{"width":640,"height":480,"intrinsic_matrix":[600,0,0,0,600,0,320,240,1]}'))
def test_intrinsics(saved, data):
    with suppress(FirstsightError):
        camera, units_per_m = read_calibration(saved("intrinsic.json", data))
        assert np.isfinite([*camera.pinhole, units_per_m]).all() and camera.fx > 0


@many
@given(mangled(b'profiles = ["d435"]\n[camera]\nsource = "a"\nfps = 15\nrange_m = [0.2, 1.5]\n'))
def test_settings(saved, data):
    with suppress(FirstsightError):
        camera = load_config(saved("config.toml", data)).camera
        assert camera.fps >= 1 and camera.range_m[0] < camera.range_m[1]


PCD = b"FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F U\nCOUNT 1 1 1 1\nWIDTH 2\nHEIGHT 1\nPOINTS 2\n"
PLY = b"ply\nformat ascii 1.0\nelement vertex 2\n" + b"property float %c\n" * 3 % (*b"xyz",)


@many
@given(
    mangled(
        PCD + b"DATA ascii\n0.1 0 1 255\n0 0.1 1 65280\n",
        PCD + b"DATA binary\n" + np.arange(1, 9, dtype="<f4").tobytes(),
        PCD + b"DATA binary_compressed\n\x21\0\0\0\x20\0\0\0\x1f" + b"\0\0\x80\x3f" * 8,
        PLY + b"end_header\n0.1 0 1\n0 0.1 1\n",
    )
)
def test_point_clouds(saved, data):
    with suppress(FirstsightError):
        cloud = read_cloud(saved("a.ply" if b"property" in data else "a.pcd", data), "m")
        assert len(cloud.points_m) and np.isfinite(cloud.points_m).all()
