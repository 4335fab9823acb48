"""The installer on staged machines, its units, and what a service tells systemd."""

import os
import re
import shutil
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from firstsight.runtime.config import load_config
from firstsight.runtime.service import systemd
from firstsight.tools.doctor.camera import MODELS

FIRMWARE = Path(__file__).parent.parent / "firmware_cfg"
CONFIG = "var/lib/firstsight/home/config.toml"
DRIVER = "proc/driver/nvidia/version"
ORIN_NANO = {
    "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic\n",
    "proc/device-tree/model": "NVIDIA Jetson Orin Nano Developer Kit\0",
}
THOR = {
    "etc/nv_tegra_release": "# R38 (release), REVISION: 2.0, GCID: 1, BOARD: generic\n",
    "proc/device-tree/model": "NVIDIA Jetson AGX Thor Developer Kit\0",
}
D455 = {"sys/bus/usb/devices/2-1/idVendor": "8086\n", "sys/bus/usb/devices/2-1/idProduct": "0b5c\n"}


def install(root, *options, files=None):
    for name, text in (files or {}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    command = [FIRMWARE / "install.sh", "--root", root, *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("files", "options", "profiles", "runtime"),
    [
        (ORIN_NANO | D455, [], ("orin-nano", "d455"), r"jetpack6.txt \S+ \S+/jp6/cu126 \S+-gpu"),
        (ORIN_NANO, ["--cpu"], ("orin-nano",), r"jetpack6.txt onnxruntime>=1.23"),
        (THOR | D455, ["--camera", "d405"], ("agx-orin", "d405"), "install onnxruntime-gpu"),
        ({DRIVER: ""}, [], ("desktop",), r"-gpu\[cuda,cudnn\]>=1.23"),
        ({}, ["--camera", "l515"], ("desktop", "l515"), "install onnxruntime>=1.23"),
    ],
)
def test_each_machine_gets_its_runtime_and_profiles(tmp_path, files, options, profiles, runtime):
    result = install(tmp_path, *options, files=files)
    assert result.returncode == 0, result.stderr
    assert load_config(tmp_path / CONFIG).profiles == profiles
    (line,) = [line for line in result.stdout.splitlines() if " onnxruntime" in line]
    assert re.search(runtime + "$", line)
    is_l515 = "l515" in profiles
    assert ("pyrealsense2==2.54.2" in result.stdout) == is_l515 != ("[realsense]" in result.stdout)


@pytest.mark.parametrize(
    ("files", "options", "toolkit"),
    [
        (ORIN_NANO, [], r"jetpack6.txt \S+\[cuda\] cuda-bindings==12\.\*"),
        (THOR, [], r"install \S+\[cuda\] cuda-bindings==13\.\*"),
        ({DRIVER: "NVRM version: NVIDIA UNIX x86_64 Kernel Module  570.86.15"}, [], r"\[cu12\]"),
        ({DRIVER: "NVRM version: Open Kernel Module for x86_64  580.65.06"}, [], r"\[cu13\]"),
        (ORIN_NANO, ["--cpu"], None),
        (THOR, ["--workstation"], None),
        ({}, [], None),
    ],
)
def test_a_robot_with_a_gpu_gets_numba_cuda_for_its_driver(tmp_path, files, options, toolkit):
    result = install(tmp_path, *options, files=files)
    assert result.returncode == 0, result.stderr
    lines = [line for line in result.stdout.splitlines() if "[cuda] " in line]
    assert len(lines) == bool(toolkit) and all(re.search(toolkit + "$", line) for line in lines)


def test_installing_again_keeps_configuration_and_memory(tmp_path):
    install(tmp_path)
    own = {CONFIG: "auto_learn = false", "var/lib/firstsight/home/memory.db": "learned"}
    expected = contents(tmp_path) | {tmp_path / name: text.encode() for name, text in own.items()}
    assert install(tmp_path, "--camera", "d405", files=own).returncode == 0
    assert contents(tmp_path) == expected


def test_the_service_is_warmed_and_started_only_with_a_pack(tmp_path):
    waiting = install(tmp_path, files={"run/systemd/system/x": "", "stick/pack.json": "{}"}).stdout
    assert "--pack FOLDER" in waiting and "systemctl restart" not in waiting
    steps = install(tmp_path, "--pack", tmp_path / "stick").stdout
    assert re.search("models import.*firstsight demo.*systemctl restart", steps, re.DOTALL)


def test_a_dry_run_writes_nothing(tmp_path):
    assert "+ write /etc/systemd/system/firstsight.service" in install(tmp_path, "--dry-run").stdout
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "release", "cause"),
    [
        (["--camera", "d999"], "R36 (release), REVISION: 4.3", "no profile"),
        (["--pack", "nowhere"], "R36 (release), REVISION: 4.3", "not a model pack"),
        (["--pack"], "R36 (release), REVISION: 4.3", "needs a value"),
        (["--force"], "R36 (release), REVISION: 4.3", "no option"),
        ([], "R35 (release), REVISION: 5.0", "before JetPack 6"),
        ([], "R36 (release), REVISION: 3.0", "--cpu"),
    ],
)
def test_a_refusal_is_one_line_and_comes_first(tmp_path, options, release, cause):
    result = install(tmp_path, *options, files={"etc/nv_tegra_release": release})
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and cause in line and not result.stdout


@pytest.mark.skipif(
    not (shutil.which("systemd-analyze") or os.environ.get("CI")), reason="needs systemd"
)
@pytest.mark.parametrize(
    ("options", "name"),
    [([], "firstsight"), ([], "firstsight-console"), (["--workstation"], "firstsight-workstation")],
)
def test_the_units_are_valid_and_hardened(tmp_path, options, name, firstsight):
    steps = install(tmp_path, *options).stdout
    assert (f"systemctl enable {name}.service" in steps) == (name != "firstsight-console")
    unit = tmp_path / f"etc/systemd/system/{name}.service"
    unit.write_text(unit.read_text().replace("/opt/firstsight/venv", sys.prefix))

    def analyze(*arguments):
        command = ["systemd-analyze", *arguments, unit]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    verdict = analyze("verify")
    # An unknown key is only a warning, so any word about this unit counts.
    assert verdict.returncode == 0 and "firstsight" not in verdict.stderr, verdict.stderr
    security = analyze("security", "--offline=true", "--threshold=25")
    assert security.returncode == 0, security.stdout
    assert "Service has no device ACL" in security.stdout  # one would shut out camera and GPU
    command = re.search(r"ExecStart=\S+ (\w+)", unit.read_text())[1]
    assert firstsight.run(command, "--help").returncode == 0


def test_an_operators_command_has_the_services_home(tmp_path):
    install(tmp_path)
    script = (tmp_path / "usr/local/bin/firstsight").read_text()
    script = script.replace("exec /opt/firstsight/venv/bin/firstsight", "umask; env")
    umask, *seen = subprocess.check_output(
        ["sh", "-c", "umask 077\n" + script], env={"PATH": os.defpath}, text=True
    ).split()
    wanted = re.findall(r"FIRSTSIGHT_\w+=\S+", (FIRMWARE / "systemd/common.conf").read_text())
    assert umask == "0007" and len(wanted) == 2 and set(wanted) <= set(seen)


def test_the_udev_rule_covers_each_camera_that_the_doctor_knows():
    rules = (FIRMWARE / "99-firstsight-realsense.rules").read_text()
    assert set(re.search(r'idProduct}=="(.*?)"', rules)[1].split("|")) == set(MODELS)


@pytest.fixture(params=["path", "abstract"])
def heard(request, tmp_path, monkeypatch):
    """What systemd's socket has received since the last call."""
    address = str(tmp_path / "s") if request.param == "path" else f"@{uuid.uuid4()}"
    monkeypatch.setenv("NOTIFY_SOCKET", address)
    monkeypatch.delenv("WATCHDOG_PID", raising=False)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(re.sub("^@", "\0", address))

        def messages():
            systemd.notify("END")
            return list(iter(lambda: listener.recv(100).decode(), "END"))

        listener.settimeout(10)
        yield messages


def test_the_watchdog_is_pinged_by_progress_and_not_too_often(heard, monkeypatch):
    now_s = 100
    monkeypatch.setattr(systemd.time, "monotonic", lambda: now_s)
    monkeypatch.setenv("WATCHDOG_USEC", "60000000")
    watchdog = systemd.Watchdog()
    systemd.notify("READY=1")
    assert heard() == ["READY=1"]
    while now_s < 160:
        watchdog.progressed()
        now_s += 0.5
    assert heard() == ["WATCHDOG=1"] * 4
    monkeypatch.setenv("WATCHDOG_PID", "1")
    systemd.Watchdog().progressed()
    assert heard() == []


def test_a_missing_systemd_does_no_harm(monkeypatch, tmp_path, caplog):
    monkeypatch.delenv("NOTIFY_SOCKET", raising=False)
    systemd.notify("READY=1")
    assert not caplog.text
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "gone"))
    systemd.notify("READY=1")
    assert "READY=1" in caplog.text
