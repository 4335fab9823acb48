"""A robot and a workstation, over real sockets on loopback, and as real processes."""

import io
import json
import os
import queue
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace
from hashlib import sha256
from itertools import takewhile
from pathlib import Path

import msgspec
import numpy as np
import pytest
import zmq
from PIL import Image

from firstsight.runtime.capture.mesh_bytes import mesh_to_bytes
from firstsight.runtime.capture.meshes import write_mesh
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.link import connection, messages, offload
from firstsight.runtime.link.addresses import Address
from firstsight.runtime.link.connection import Connection, Unreachable
from firstsight.runtime.link.keys import controllers, own_keys, robots
from firstsight.runtime.link.messages import Fetch, Hello, Order, Refused, Status, Submit, Upload
from firstsight.runtime.link.offload import Renderer
from firstsight.runtime.link.outbox import Outbox
from firstsight.runtime.link.pairing import (
    Workstation,
    _opened,
    accept,
    invite,
    link_state,
    paired_workstation,
)
from firstsight.runtime.link.security import secured_server
from firstsight.runtime.link.views import packed
from firstsight.runtime.memory.store import Memory
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.recognition.pack import load_pack
from firstsight.runtime.rendering.presets import RenderSettings
from firstsight.tools.simulation.objects import generate_object

CAN = generate_object(1)
MESH, FEW, ENDLESS = mesh_to_bytes(CAN), RenderSettings(views=3), RenderSettings(views=2000)
PROGRAM = Path(sys.executable).with_name("firstsight")
PATIENCE_S = 300


class Station:
    """`firstsight workstation`, which comes back at the same port."""

    def __init__(self, home, *options, **environment):
        self.home, self.options, self.address = home, options, Address("127.0.0.1", 0)
        self.environment = os.environ | environment | {"FIRSTSIGHT_HOME": str(home)}
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            [PROGRAM, "workstation", "--json", "--listen", str(self.address), *self.options],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=self.environment,
        )
        self.log = queue.SimpleQueue()
        lines, log = self.process.stderr, self.log
        threading.Thread(target=lambda: [*map(log.put, lines)], daemon=True).start()
        self.address = Address.parse(json.loads(self.process.stdout.readline())["address"])

    def kill(self):
        self.process.kill()
        self.process.wait()

    def pair(self, home, name="robot"):
        accept(home, invite(self.home, name, self.address))

    def logs(self, words):
        while words not in self.log.get(timeout=PATIENCE_S):
            pass

    def worker(self):
        tasks = Path(f"/proc/{self.process.pid}/task")
        (pid,) = " ".join(path.read_text() for path in tasks.glob("*/children")).split()
        return int(pid)


@pytest.fixture(scope="module")
def shared_station(tmp_path_factory):
    station = Station(tmp_path_factory.mktemp("workstation"))
    yield station
    station.kill()


@pytest.fixture
def station(shared_station, home):
    if shared_station.process.poll() is not None:
        shared_station.start()
    shared_station.pair(home, home.parent.name)
    shared_station.logs(f"{home.parent.name}: paired")  # past the lines of earlier tests
    return shared_station


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """A loaded machine must not pass for an absent one."""
    for name in "CONNECT_PATIENCE_S", "_HANDSHAKE_PATIENCE_S", "_REPLY_PATIENCE_S":
        monkeypatch.setattr(connection, name, PATIENCE_S)
    monkeypatch.setattr(offload, "_STANDSTILL_S", PATIENCE_S)


@pytest.fixture(scope="module")
def encoder():
    return Encoder(load_pack())


@pytest.fixture(scope="module")
def own_views(encoder, tmp_path_factory):
    return Renderer(tmp_path_factory.mktemp("alone"), encoder, FEW).render(MESH).views


@pytest.fixture(scope="module")
def can_file(tmp_path_factory):
    write_mesh(CAN, path := tmp_path_factory.mktemp("meshes") / "can.glb")
    return path


def connect(home):
    return paired_workstation(home).connected(own_keys(home))


def order_of(encoder, mesh=MESH, settings=FEW):
    manifest = encoder.pack.manifest
    return Order(sha256(mesh).hexdigest(), len(mesh), settings, manifest.name, manifest.encoder_id)


def crops(views):
    return [view.crop_webp for view in views]


def counts(home):
    return {entry.name: entry.views for entry in Memory(home / "memory.db").entries()}


def learn(home, encoder, name="can"):
    outbox = Outbox(home)
    return outbox.finish(outbox.submit(name, MESH, FEW), encoder, Memory(home / "memory.db"))


def test_pair_learn_list_and_revoke_as_users_do(firstsight, shared_station, home, can_file):
    def there(*arguments):
        return firstsight.run("pair", *arguments, env=shared_station.environment).stdout

    assert link_state(home).state == "not_paired"
    _, *command = there("--invite", "arm 1").split()
    assert firstsight.json(*command)[0]["name"] == "arm 1"
    (learned,) = firstsight.json("learn", "can", can_file, "--views", 3)
    assert (learned["views"], learned["rendered_on"], learned["reason"]) == (3, "workstation", None)
    assert f"{own_keys(home).public}  arm 1" in there("--list")
    assert not controllers(shared_station.home).entries() and not controllers(home).entries()

    assert there("--revoke", "arm 1") == "revoked arm 1\n"
    result = firstsight.run("learn", "tin", can_file, "--views", 3)
    assert result.stdout == "learned tin, which has 3 views; rendered on the robot\n"
    assert "does not know this robot's key; pair again" in result.stderr
    assert "invitation was used" in firstsight.refuses(*command)
    assert firstsight.json("pair", "--leave") and link_state(home).state == "not_paired"


def test_controllers_have_a_list_of_their_own(firstsight, home, tmp_path):
    key = own_keys(tmp_path).public
    (answer,) = firstsight.json("pair", "--controller", "planner", "--key", key)
    assert answer["robot_key"] == own_keys(home).public
    assert controllers(home).entries() == {"planner": key} and not robots(home).entries()
    assert firstsight.json("pair", "--revoke", "planner")[0]["roles"] == ["controller"]
    assert "nobody is paired" in firstsight.refuses("pair", "--revoke", "planner")


def test_an_invitation_renames_no_robot(station, tmp_path):
    accept(tmp_path / "a", invite(station.home, "first", station.address))
    invitation = invite(station.home, "second", station.address)
    with pytest.raises(Refused, match="paired already"):
        accept(tmp_path / "a", invitation)
    assert accept(tmp_path / "a", invite(station.home, "first", station.address)).robot == "first"
    assert accept(tmp_path / "b", invitation).robot == "second"


def test_an_invitation_admits_one_robot_and_does_nothing_else(station, tmp_path, encoder):
    invitation = invite(station.home, "new", station.address)
    with pytest.raises(FirstsightError, match="not a whole invitation"):
        accept(tmp_path / "a", invitation[:-8])
    workstation, guest = _opened(invitation)
    with workstation.connected(guest) as link:
        with pytest.raises(Refused, match="does not know"):
            link.ask(Submit(order_of(encoder)), Status)
        for _ in range(2):  # as if the first answer was lost
            assert accept(tmp_path / "a", f"{invitation[:70]}\r\n{invitation[70:]}").robot == "new"
        with pytest.raises(Refused, match="does not know"):
            link.ask(messages.Join(own_keys(tmp_path / "b").public), messages.Welcome)
    with pytest.raises(FirstsightError, match="invitation was used"):
        accept(tmp_path / "b", invitation)
    with connect(tmp_path / "a") as link, pytest.raises(Refused, match="cannot pair another"):
        link.ask(messages.Join(own_keys(tmp_path / "b").public), messages.Welcome)


def test_the_workstation_makes_the_robots_own_views(station, home, encoder, own_views, monkeypatch):
    monkeypatch.setattr(offload, "PART_BYTES", len(MESH) // 3)
    rendered = Renderer(home, encoder, FEW).render(MESH)
    assert rendered.place == "workstation" and crops(rendered.views) == crops(own_views)
    for theirs, ours in zip(rendered.views, own_views, strict=True):
        assert theirs.features @ ours.features > 0.999
        assert (theirs.width_m, len(theirs.patches)) == (ours.width_m, len(ours.patches))


def test_unlisted_revoked_and_mistaken_keys(station, home, tmp_path, encoder):
    stranger = tmp_path / "stranger"
    (stranger / "link").mkdir(parents=True)
    shutil.copy(home / "link/workstation.json", stranger / "link")
    assert [link_state(each).state for each in (home, stranger)] == ["reachable", "refused"]
    mistaken = Workstation(str(station.address), own_keys(stranger).public)
    with pytest.raises(Unreachable, match="another key"), mistaken.connected(own_keys(home)):
        pass

    order = order_of(encoder, settings=ENDLESS)
    with connect(home) as link:
        link.ask(Submit(order), Status)
        link.ask(Upload(order.id, 0, MESH), Status)
        station.logs("started")
        assert robots(station.home).revoke(home.parent.name)
        with pytest.raises(Refused, match="does not know"):
            link.ask(Fetch(order.id, 0), Status)
    station.logs("cancelled")


def test_another_pack_is_refused_by_name(station, home, encoder):
    manifest = msgspec.structs.replace(encoder.pack.manifest, name="tiny", encoder_id="tiny-1")
    finished = learn(home, Encoder(replace(encoder.pack, manifest=manifest)))
    assert finished.rendered_on == "robot" and counts(home) == {"can": 3}
    assert "tiny (tiny-1)" in finished.reason and encoder.pack.manifest.name in finished.reason
    assert link_state(home, ("tiny", "tiny-1")).reason == finished.reason


def test_garbage_and_bad_meshes_leave_the_workstation_serving(station, home, encoder):
    noise = np.random.default_rng(0).bytes(5000)
    with socket.create_connection((station.address.host, station.address.port)) as plain:
        plain.sendall(noise)
    with connect(home) as link:
        for request, words in [
            (msgspec.Raw(noise), "unreadable"),
            (msgspec.Raw(b"\x81\xa1a" * 50_000), "unreadable"),
            ({"version": 2, "kind": "hello"}, "version 2"),
            ({"version": 1, "kind": "update"}, "'update'"),
            (Fetch("0" * 64, 0), "does not have the job"),
            (Submit(order_of(encoder, settings=RenderSettings(views=10**6))), "2000"),
            (Submit(msgspec.structs.replace(order_of(encoder), mesh_size_bytes=2**40)), "64 MiB"),
        ]:
            with pytest.raises(Refused, match=words):
                link.ask(request, Status)
        with pytest.raises(Unreachable, match="closed"):
            link.ask(Upload("0" * 64, 0, bytes(2 * messages.PART_BYTES)), Status)
    worker = station.worker()
    for mesh in noise, mesh_to_bytes(replace(CAN, triangles=CAN.triangles + 10**6)):
        with pytest.raises(Refused, match="malformed"):
            Renderer(home, encoder, FEW)._offloaded(mesh, print)
    assert learn(home, encoder).rendered_on == "workstation" and station.worker() == worker


@contextmanager
def pretending(home, answer):
    """A paired workstation that answers each fetch as told."""
    keys, stop = own_keys(home / "pretender"), threading.Event()
    robots(home / "pretender").allow("robot", own_keys(home).public)
    with zmq.Context() as context, context.socket(zmq.REP) as server:
        server.linger = 0

        def serve():
            while not stop.is_set():
                if server.poll(100):
                    is_fetch = isinstance(messages.decode_request(server.recv()), Fetch)
                    server.send(messages.encode(answer if is_fetch else Status("queued")))

        with secured_server(server, keys, robots(home / "pretender")):
            server.bind("tcp://127.0.0.1:*")
            record = Workstation(server.last_endpoint.decode(), keys.public)
            (home / "link/workstation.json").write_bytes(msgspec.json.encode(record))
            (thread := threading.Thread(target=serve)).start()
            try:
                yield
            finally:
                stop.set()
                thread.join()


def webp(side, alpha=255):
    Image.new("RGBA", (side, side), (9, 9, 9, alpha)).save(buffer := io.BytesIO(), "WEBP")
    return buffer.getvalue()


def test_nothing_unsound_in_a_reply_is_believed(home, encoder, own_views, monkeypatch):
    good = own_views[0]

    def done(*views, **change):
        views = views or [replace(good, **change)]
        return Status("done", made=len(views), views=[*map(packed, views)])

    with pretending(home, done()):
        assert crops(Renderer(home, encoder, FEW)._offloaded(MESH, print)) == crops([good])
    for answer, words in [
        (done(features=good.features * 2), "unit length"),
        (done(features=good.features[1:]), "shape"),
        (done(width_m=float("nan")), "nan m wide"),
        (done(patches=good.patches[:-1]), "unusable"),
        (done(patches=b""), "unusable"),
        (done(patches=good.patches * 40), "bytes"),
        (done(crop_webp=good.crop_webp[:-50]), "WebP"),
        (done(crop_webp=webp(100)), "WebP"),
        (done(crop_webp=webp(224, alpha=0)), "WebP"),
        (done(*[good] * 4), "more views"),
        (Status("done"), "missing"),
        (Status("done", made=3), "missing"),
        (messages.Welcome("robot", "a", "b", 0), "no Status"),
        (msgspec.Raw(b"\xc1"), "unusable"),
        (messages.Refusal("busy", "no\x1b[2J\nroom", "wait"), r"^no \[2J room; wait$"),
    ]:
        with pretending(home, answer), pytest.raises(Refused, match=words):
            Renderer(home, encoder, FEW)._offloaded(MESH, print)

    with pretending(home, done(features=good.features * np.nan)):
        assert "not all finite" in learn(home, encoder).reason
    assert crops(Memory(home / "memory.db").evidence("can").views) == crops(own_views)
    monkeypatch.setattr(offload, "_STANDSTILL_S", 0.3)
    with pretending(home, Status("queued")):
        assert "no further" in Renderer(home, encoder, FEW).render(MESH).reason


def test_a_frozen_workstation_is_not_waited_for(station, home, encoder, monkeypatch):
    monkeypatch.setattr(connection, "_HANDSHAKE_PATIENCE_S", 0.2)
    station.process.send_signal(signal.SIGSTOP)
    try:
        assert "does not answer" in learn(home, encoder).reason and counts(home) == {"can": 3}
    finally:
        station.process.send_signal(signal.SIGCONT)


def test_a_machine_that_is_off_is_waited_for_once(home, encoder, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_PATIENCE_S", 0.3)
    # With its backlog full, a listener drops packets as silently as an absent machine.
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as silent,
        socket.create_connection(silent.getsockname()),
    ):
        record = Workstation(str(Address(*silent.getsockname())), own_keys(home).public)
        (home / "link/workstation.json").write_bytes(msgspec.json.encode(record))
        renderer = Renderer(home, encoder, RenderSettings(views=1))
        assert "does not answer" in renderer.render(MESH).reason
    assert "does not answer" in renderer.render(MESH).reason
    assert "is not running" in link_state(home).reason


def test_two_workers_serve_one_robot_while_another_has_a_long_job(home, tmp_path, encoder):
    def let_the_other_learn(made):
        if made:
            assert learn(home, encoder).rendered_on == "workstation"
            raise InterruptedError

    station = Station(tmp_path / "w", "--workers", "2")
    try:
        station.pair(home)
        station.pair(tmp_path / "slow", "slow")
        with pytest.raises(InterruptedError):
            Renderer(tmp_path / "slow", encoder, ENDLESS)._offloaded(MESH, let_the_other_learn)
        station.logs("cancelled")
    finally:
        station.kill()


def before(monkeypatch, is_the_step, act):
    """Act once, just before the robot sends that request."""
    ask, acts = Connection.ask, [act]

    def asking(link, request, kind):
        if acts and is_the_step(request):
            acts.pop()()
        return ask(link, request, kind)

    monkeypatch.setattr(Connection, "ask", asking)
    return acts


STEPS = {
    "submit": lambda request: isinstance(request, Submit),
    "upload": lambda request: isinstance(request, Upload) and request.offset > 0,
    "wait": lambda request: isinstance(request, Fetch),
    "download": lambda request: isinstance(request, Fetch) and request.start > 0,
}


@pytest.fixture
def in_small_steps(monkeypatch):
    """The mesh in parts and the views one by one, however fast the workstation is."""
    monkeypatch.setattr(offload, "PART_BYTES", len(MESH) // 2)
    decode = connection.decode_reply

    def one_view(data):
        reply = decode(data)
        if isinstance(reply, Status):
            del reply.views[1:]
        return reply

    monkeypatch.setattr(connection, "decode_reply", one_view)


@pytest.mark.usefixtures("in_small_steps")
@pytest.mark.parametrize("step", STEPS)
def test_the_workstation_is_killed_and_comes_back(station, home, encoder, monkeypatch, step):
    acts = before(monkeypatch, STEPS[step], lambda: (station.kill(), station.start()))
    assert learn(home, encoder).rendered_on == "workstation" and not acts
    assert counts(home) == {"can": 3} and not Outbox(home).pending()


@pytest.mark.usefixtures("in_small_steps")
def test_the_workstation_is_killed_and_stays_away(station, home, encoder, own_views, monkeypatch):
    before(monkeypatch, STEPS["download"], station.kill)
    for name in "can", "tin":
        finished = learn(home, encoder, name)
        assert finished.rendered_on == "robot" and "is not running" in finished.reason
        assert crops(Memory(home / "memory.db").evidence(name).views) == crops(own_views)
    assert link_state(home).state == "unreachable"


@pytest.mark.usefixtures("in_small_steps")
@pytest.mark.parametrize("step", STEPS)
def test_a_dropped_link_is_dialled_again(station, home, encoder, monkeypatch, step):
    cuts = []

    def cut():
        for path in list(Path("/proc/self/fd").iterdir()):
            with (
                suppress(OSError),
                socket.fromfd(int(path.name), socket.AF_INET, socket.SOCK_STREAM) as ours,
            ):
                if ours.getpeername() == (station.address.host, station.address.port):
                    cuts.append(ours.shutdown(socket.SHUT_RDWR))

    before(monkeypatch, STEPS[step], cut)
    assert learn(home, encoder).rendered_on == "workstation" and counts(home) == {"can": 3}
    station.pair(home.with_name("other"), "again")  # marks the log's end
    lines = takewhile(lambda line: "again: paired" not in line, iter(station.log.get, None))
    assert len(cuts) == 1 == sum("started" in line for line in lines)


def test_a_killed_worker_costs_only_its_job(station, home, encoder):
    def kill_worker(made):
        if made and alive:
            os.kill(alive.pop(), signal.SIGKILL)

    alive = [station.worker()]
    with pytest.raises(Refused, match="worker died"):
        Renderer(home, encoder, ENDLESS)._offloaded(MESH, kill_worker)
    assert learn(home, encoder).rendered_on == "workstation"


DYING_ROBOT = """
import os, signal, sys
from firstsight.runtime.link.connection import Connection
from firstsight.runtime.link.outbox import Outbox
from firstsight.runtime.memory.store import Memory
from firstsight.tools.cli.main import main

owner, method, mark = sys.argv.pop(1).split(":")
original = getattr(globals()[owner], method)

def dying(self, *arguments):
    if mark in (type(each).__name__ if method == "ask" else each for each in (*arguments, "")):
        os.kill(os.getpid(), signal.SIGKILL)
    return original(self, *arguments)

setattr(globals()[owner], method, dying)
main()
"""


def die_learning(step, *arguments):
    command = [sys.executable, "-c", DYING_ROBOT, step, "learn", *arguments, "--views", "3"]
    assert subprocess.run(command, timeout=PATIENCE_S).returncode == -signal.SIGKILL


@pytest.mark.parametrize(
    ("step", "is_stored"),
    [
        ("Connection:ask:Upload", False),
        ("Connection:ask:Fetch", False),
        ("Outbox:_save:views", False),
        ("Memory:add_all:", False),
        ("Outbox:_remove:", True),
    ],
)
def test_the_robot_is_killed(station, home, encoder, can_file, step, is_stored, monkeypatch):
    die_learning(step, "can", can_file)
    assert counts(home) == ({"can": 3} if is_stored else {})
    (job,) = Outbox(home).pending()
    if is_stored:  # another renderer's crops would not be the stored ones
        monkeypatch.setattr(Renderer, "render", None)
    assert (
        Outbox(home).finish(job, encoder, Memory(home / "memory.db")).rendered_on == "workstation"
    )
    assert counts(home) == {"can": 3} and not list((home / "outbox").iterdir())


def test_the_next_learn_finishes_interrupted_classes(firstsight, home, can_file, tmp_path):
    for name in "can", "print":
        (tmp_path / "classes" / name).mkdir(parents=True)
    shutil.copy(can_file, tmp_path / "classes/can")
    Image.fromarray(CAN.texture_rgb).save(photo := tmp_path / "classes/print/a.png")
    die_learning("Outbox:_save:views", "--classes", tmp_path / "classes")
    assert counts(home) == {}
    lines = firstsight.json("learn", "other", photo)
    assert [(each["name"], each["rendered_on"], each["resumed"]) for each in lines] == [
        ("other", None, False),
        ("can", "robot", True),
        ("print", None, True),
    ]
    assert counts(home) == {"can": 3, "other": 1, "print": 1} and not Outbox(home).pending()


def test_ctrl_c_cancels_on_both_sides(station, home, encoder, can_file):
    worker = station.worker()
    with subprocess.Popen(
        [PROGRAM, "learn", "can", can_file, "--views", "2000"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as robot:
        try:
            station.logs("started")
        finally:
            robot.send_signal(signal.SIGINT)
        assert robot.wait(PATIENCE_S) == 130 and b"Traceback" not in robot.stderr.read()
    with connect(home) as link:
        assert link.ask(Hello(), messages.Welcome).jobs == 0
    assert counts(home) == {} and not Outbox(home).pending()
    assert learn(home, encoder).rendered_on == "workstation" and station.worker() == worker


def test_it_tells_systemd_and_stops_cleanly_in_mid_job(home, tmp_path, encoder):
    name = f"firstsight-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{name}")
        systemd.settimeout(PATIENCE_S)
        station = Station(tmp_path / "w", NOTIFY_SOCKET=f"@{name}", WATCHDOG_USEC="900000000")
        try:
            assert systemd.recv(999).startswith(b"READY=1") and systemd.recv(99) == b"WATCHDOG=1"
            station.pair(home)
            worker = station.worker()
            with pytest.raises(Unreachable):
                Renderer(home, encoder, ENDLESS)._offloaded(
                    MESH,
                    lambda made: made and (station.process.terminate(), station.process.wait()),
                )
            assert station.process.returncode == 0 and systemd.recv(99) == b"STOPPING=1"
            assert not Path(f"/proc/{worker}").exists()
        finally:
            station.kill()


def test_a_cluster_finishes_a_job_whose_worker_is_killed(home, tmp_path, encoder):
    from distributed import Client, LocalCluster

    settings, killed = RenderSettings(views=6), []
    pause = tmp_path / "pause.py"  # holds the first try after its first view, until it is killed
    pause.write_text(
        "import pathlib, time\n"
        "def dask_setup(worker):\n"
        "    log_event = worker.log_event\n"
        "    def pausing(topic, event):\n"
        "        log_event(topic, event)\n"
        f"        once = pathlib.Path({str(tmp_path / 'paused')!r})\n"
        "        if topic == 'firstsight-progress' and not once.exists():\n"
        "            once.touch()\n"
        f"            time.sleep({PATIENCE_S})\n"
        "    worker.log_event = pausing\n"
    )

    def kill_the_busy_worker(made):
        if made and not killed:
            (busy,) = (address for address, tasks in client.processing().items() if tasks)
            killed.append(client.run(os.getpid, workers=[busy])[busy])
            os.kill(killed[0], signal.SIGKILL)

    options = {"threads_per_worker": 1, "dashboard_address": None, "memory_limit": None}
    with (
        LocalCluster(n_workers=1, host="127.0.0.1", preload=str(pause), **options) as cluster,
        Client(cluster) as client,
    ):
        station = Station(tmp_path / "w", "--cluster", cluster.scheduler_address)
        try:
            station.pair(home)
            rendered = Renderer(home, encoder, settings).render(MESH, kill_the_busy_worker)
            assert killed and (rendered.place, rendered.reason) == ("workstation", None)
            alone = Renderer(tmp_path / "alone", encoder, settings).render(MESH)
            assert crops(rendered.views) == crops(alone.views)
            with pytest.raises(Refused, match="malformed"):
                Renderer(home, encoder, FEW)._offloaded(b"ply", print)
            cluster.close()
            assert learn(home, encoder).rendered_on == "robot"
            station.process.terminate()
            assert station.process.wait(PATIENCE_S) == 0
        finally:
            station.kill()
