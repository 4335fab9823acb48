"""Bad updates. Each is refused in words, and the robot answers as it did before."""

import io
import os
import resource
import shutil
import signal
import ssl
import threading
import time
import tracemalloc
import zlib
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from fleets import Site, picture, small_fleet, tiny_pack
from PIL import Image

from firstsight.runtime.capture.mesh_bytes import mesh_to_bytes
from firstsight.runtime.cloud import Cloud
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.link import messages
from firstsight.runtime.memory.store import CloudView
from firstsight.runtime.mesh import Mesh
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.recognition.views import encoded_view
from firstsight.runtime.updates import formats, sources
from firstsight.runtime.updates.formats import Blob, Node, SentPack
from firstsight.runtime.updates.parcels import Unpacked, pack_object, unpack_object
from firstsight.runtime.updates.trust import read_root

DAY_S = 86_400
CORNERS_M = np.float32([[0, 0, 0], [0.1, 0, 0], [0, 0.1, 0]])
MESH = mesh_to_bytes(Mesh(CORNERS_M, np.int32([[0, 1, 2]]), np.zeros((3, 3), np.uint8)))
CLOUD = CloudView(Cloud("", CORNERS_M).to_bytes(), "d", np.ones(4, "<f4").tobytes())


@pytest.fixture
def fleet(tmp_path):
    """Version 2, with a can, is published but not pulled. `first` is a copy of version 1."""
    publisher, robot = small_fleet(tmp_path)
    first = shutil.copytree(publisher.repository, tmp_path / "first")
    publisher.learn("can")
    publisher.publish()

    def refuses(cause, source=publisher):
        before = robot.memory.version(), robot.labels("mug", "box", "can")
        with pytest.raises(FirstsightError, match=cause) as refusal:
            robot.pull(source)
        assert (robot.memory.version(), robot.labels("mug", "box", "can")) == before
        assert before[1][:2] == ["mug", "box"]
        return refusal.value

    return SimpleNamespace(publisher=publisher, robot=robot, first=first, refuses=refuses)


def parcel(encoder, meshes=(), clouds=(), **changes):
    view = replace(encoded_view(encoder, picture("can"), "render"), **changes)
    own = Unpacked(encoder.pack.manifest.encoder_id, [view], [*meshes], [*clouds])
    return pack_object(own, with_camera_crops=True)


def new_files(fleet, pattern):
    repository = fleet.publisher.repository
    found = repository.glob(pattern)
    return [path for path in found if not (fleet.first / path.relative_to(repository)).exists()]


@contextmanager
def web_server(folder, misbehave=lambda handler: False, tls=None):
    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            with suppress(OSError):
                misbehave(self) or super().do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_urls_serve_like_folders(fleet):
    repository = fleet.publisher.repository
    assert fleet.robot.pull(fleet.first.as_uri())["state"] == "up_to_date"
    with web_server(repository.parent) as url:
        fleet.refuses("lacks metadata/timestamp.json", url)
        assert fleet.robot.pull(f"{url}/{repository.name}/")["version"] == 2
    assert fleet.robot.labels("can") == ["can"]
    fleet.refuses("there is no folder", repository / "nowhere")


def self_signed(path, address="127.0.0.1", last_year=2999):
    """Writes a certificate with its key, and returns a server's context for it."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=fleet")
    period = datetime(2000, 1, 1), datetime(last_year, 1, 1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, *period)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))]), False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    path.write_bytes(certificate.public_bytes(pem) + secret)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


def test_https_needs_a_certificate_that_the_robot_trusts(fleet, firstsight, tmp_path, monkeypatch):
    repository, path = fleet.publisher.repository, tmp_path / "fleet.pem"
    with web_server(repository, tls=self_signed(path)) as url, fleet.robot.here():
        line = firstsight.refuses("ota", "pull", url)
    assert f"the certificate of {url} is not trusted (self" in line and "SSL_CERT_FILE" in line
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    for fault, change in ("expired", {"last_year": 2001}), ("mismatch", {"address": "127.0.0.2"}):
        with web_server(repository, tls=self_signed(path, **change)) as url:
            fleet.refuses(f"is not trusted .*{fault}", url)
    with web_server(repository, tls=self_signed(path)) as url:
        assert fleet.robot.pull(url)["version"] == 2
    assert fleet.robot.labels("can") == ["can"]


def test_altered_payload(fleet, firstsight):
    files = [*new_files(fleet, "targets/*"), *new_files(fleet, "chunks/*/*")]
    assert len(files) == 3  # the release, the index and the object
    for path in sorted(files, key=lambda path: ("chunks" in path.parts, path.stat().st_size)):
        whole = path.read_bytes()
        path.write_bytes(whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:])
        assert str(fleet.refuses("altered")) == fleet.robot.status()["problem"]
        path.write_bytes(whole)
    path.write_bytes(whole[:-1])
    fleet.refuses("the object 'can' from .* is altered")
    with fleet.robot.here():
        assert "is altered" in firstsight.refuses("ota", "pull", fleet.publisher.repository)
    fleet.publisher.publish()  # which repairs it
    assert fleet.robot.pull(fleet.publisher)["added"] == 1
    assert fleet.robot.status()["problem"] is None


def test_wrong_key(fleet, tmp_path):
    stranger = Site(tmp_path / "stranger", fleet.publisher.models)
    stranger.learn("can")
    stranger.init()
    for _ in range(4):
        stranger.publish()
    fleet.refuses("timestamp.json .* not signed with a key that this robot trusts", stranger)
    with stranger.signer() as signer:
        signer.rotate(frozenset(["root"]))
    fleet.refuses("2.root.json .* not signed with a key", stranger)
    stranger.repository = fleet.publisher.repository
    with pytest.raises(FirstsightError, match="does not have the keys"):
        stranger.publish()


def test_old_version(fleet):
    fleet.robot.pull(fleet.publisher)
    fleet.refuses("old metadata .* older than this robot has seen", fleet.first)
    shutil.rmtree(fleet.robot.home / "updates/metadata")  # python-tuf's own record of it
    fleet.refuses("has version 1, older than this robot has seen", fleet.first)


def expire(publisher, monkeypatch):
    now_s = time.time()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now_s - 91 * DAY_S)
        with publisher.signer() as signer:
            signer.sign()


def test_expired_metadata(fleet, monkeypatch):
    expire(fleet.publisher, monkeypatch)
    fleet.refuses("has expired .* firstsight ota renew")
    with fleet.publisher.signer() as signer:
        assert signer.is_due
        signer.sign()
        assert not signer.is_due
    assert fleet.robot.pull(fleet.publisher)["version"] == 2


def test_a_clock_at_1970(fleet, monkeypatch):
    expire(fleet.publisher, monkeypatch)
    now_s = time.time()
    for wrong_s, reads in (100.0, "1970-01-01"), (now_s - 30 * DAY_S, ""):
        monkeypatch.setattr(time, "time", lambda wrong_s=wrong_s: wrong_s)
        fleet.refuses(f"the clock reads {reads}")
    monkeypatch.setattr(time, "time", lambda: 100.0)
    (fleet.robot.home / "updates/state.json").unlink()  # as on a robot that never pulled
    fleet.refuses("the clock reads 1970")
    with pytest.raises(FirstsightError, match="the clock reads 1970"):
        fleet.publisher.publish()
    assert fleet.robot.rollback()["version"] == 0  # which needs no clock


@pytest.mark.parametrize("role", ["snapshot", "targets"])
def test_mixed_versions(fleet, role):
    name = f"metadata/{{}}.{role}.json".format
    shutil.copy(fleet.first / name(2), fleet.publisher.repository / name(3))
    fleet.refuses(f"{role}.json .* mixes versions")


@pytest.mark.parametrize("part", ["timestamp.json", "chunks"])
def test_endless_data(fleet, part):
    def pour(handler):
        if part not in handler.path:
            return False
        handler.send_response(200)
        handler.end_headers()
        while True:
            handler.wfile.write(bytes(2**14))

    with web_server(fleet.publisher.repository, pour) as url:
        fleet.refuses(f"{part}.* is too long", url)
    for path in fleet.publisher.repository.glob("chunks/*/*"):
        os.truncate(path, 2**22)
    fleet.refuses("is too long")


def test_a_server_that_trickles(fleet, monkeypatch):
    def trickle(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nX: ")
        while not over.wait(0.05):
            handler.wfile.write(b"x")
        return True

    over = threading.Event()
    monkeypatch.setattr(sources, "PATIENCE_S", 0.3)
    monkeypatch.setattr(sources, "SLOWEST_BYTES_PER_S", 1e9)
    with web_server(fleet.publisher.repository, trickle) as url:
        fleet.refuses("is too slow", url)
        over.set()


def test_a_path_that_escapes(fleet, tmp_path):
    publisher, robot = fleet.publisher, fleet.robot
    (chunk, *_) = new_files(fleet, "chunks/*/*")
    chunk.symlink_to(chunk.replace(tmp_path / "outside"))
    fleet.refuses("leads out of the repository")
    chunk.unlink()
    os.mkfifo(chunk)
    fleet.refuses("is no plain file")
    chunk.unlink()

    pack = publisher.encoder().pack
    manifest = (pack.folder / "pack.json").read_bytes().replace(b'"tiny"', b'"../../../escaped"')
    sent = msgspec.msgpack.encode(SentPack(manifest, {}))
    publisher.sign({}, pack=lambda chunks: chunks.put(sent))
    fleet.refuses(r"model pack is unusable.*\$\.name")
    publisher.sign({"can\n": parcel(publisher.encoder())})
    fleet.refuses("the index is unusable")

    publisher.sign({"../../escaped": parcel(publisher.encoder())})  # a name is only text
    robot.pull(publisher)
    assert robot.labels("can") == ["../../escaped"] and not list(tmp_path.rglob("escaped*"))


def test_content_that_explodes(fleet):
    publisher, encoder = fleet.publisher, fleet.publisher.encoder()
    Image.new("RGBA", (3000, 3000)).save(huge := io.BytesIO(), "WEBP", lossless=True, method=0)
    publisher.sign({"can": parcel(encoder, crop_webp=huge.getvalue())})
    fleet.refuses("'can' is unusable: a crop is not a WebP picture")

    mesh = msgspec.msgpack.decode(MESH) | {"colors_rgb": zlib.compress(bytes(2**26), 1)}
    publisher.sign({"can": parcel(encoder, [msgspec.msgpack.encode(mesh)])})
    tracemalloc.start()
    fleet.refuses("'can' is unusable: one of its tables is empty, cut short or too long")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2**25

    def multiplying(chunks):
        blob = chunks.put_index({})
        for _ in range(20):
            blob = chunks.put(msgspec.msgpack.encode(Node({}, [blob] * 4)))
        return blob

    publisher.sign({}, index=multiplying)
    fleet.refuses("the index is unusable: it is too large")
    publisher.sign({}, index=lambda c: c.put_index({"can": Blob(2**33, (bytes(32),) * 2**13)}))
    fleet.refuses("'can' takes 8,192 MiB")


def test_wrong_encoder(fleet, tmp_path):
    publisher, other = fleet.publisher, Encoder(tiny_pack(tmp_path / "other", 64))
    publisher.sign({"can": parcel(other)}, "tiny-64")
    fleet.refuses("is for the encoder tiny-64 and brings no model pack, but this robot has tiny-48")
    publisher.sign({"can": parcel(other)})
    fleet.refuses("'can' is unusable: it is from the encoder tiny-64, not tiny-48")
    publisher.sign({}, pack=lambda chunks: chunks.put_pack(other.pack))
    fleet.refuses("names the encoder tiny-48, but its pack has tiny-64")
    publisher.sign({"can": parcel(publisher.encoder(), features=np.eye(48)[0])})
    fleet.refuses("not what the encoder tiny-48 makes of its crops")
    publisher.sign({"can": parcel(publisher.encoder(), features=np.eye(64)[0])})
    fleet.refuses(r"features have shape \(64,\)")


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_features(fleet, value):
    encoder = fleet.publisher.encoder()
    fleet.publisher.sign({"can": parcel(encoder, features=np.full(48, value))})
    fleet.refuses("'can' is unusable: a view's features are not all finite")
    cloud = replace(CLOUD, features=np.float32([1, value]).tobytes())
    fleet.publisher.sign({"can": parcel(encoder, clouds=[cloud])})
    fleet.refuses("'can' is unusable: a cloud's features are not all finite")


@pytest.mark.parametrize(("least_cosine", "cause"), [(2, "does not know"), (-2, "takes noise")])
def test_a_pack_whose_head_is_broken(fleet, least_cosine, cause):
    tiny_pack(fleet.publisher.models / "tiny", least_cosine=least_cosine)
    fleet.publisher.publish()
    fleet.refuses(f"the model pack tiny fails its self-test on this robot: its head {cause}")


def test_a_full_disk(fleet, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5_000_000))
        fleet.refuses("is too full: the update needs 17 MB, and 5 MB are free")
    # Writes that fail half-way: of the metadata, of the download, and of the memory.
    fleet.publisher.learn("can", views=range(20))
    fleet.publisher.publish()
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    for size_bytes in (100, 10_000, fleet.robot.memory.path.stat().st_size):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
        try:
            fleet.refuses("the disk .*is full")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
    assert fleet.robot.pull(fleet.publisher)["version"] == 3


def mutations(data, count):
    """Mostly at the ends, where the structure is."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        at = int(rng.integers(len(data)) if rng.random() < 0.4 else rng.integers(-200, 80))
        at %= len(data)
        yield data[:at] + rng.bytes(int(rng.integers(3))) + data[at + int(rng.integers(1, 3)) :]


def test_any_bytes_are_read_or_refused_in_words(fleet, tmp_path):
    def root_of(data):
        (tmp_path / "root.json").write_bytes(data)
        read_root(tmp_path / "root.json")

    encode, blob = msgspec.msgpack.encode, Blob(5, (bytes(32),))
    repository = fleet.publisher.repository
    whole = parcel(fleet.publisher.encoder(), [MESH], [CLOUD])
    readers = [
        (whole, partial(unpack_object, name="can", encoder=("tiny-48", 48))),
        (whole, partial(unpack_object, name="can")),
        (new_files(fleet, "targets/*")[0].read_bytes(), formats.decode_release),
        (encode(Node({"can": blob}, [blob])), partial(formats.decode, shape=Node, what="it")),
        (encode(SentPack(b"{}", {"0" * 64: blob})), lambda d: formats.decode(d, SentPack, "it")),
        (encode(messages.Offer("can", "0" * 64, 9, 0, b"part")), messages.decode_request),
        (encode(messages.Get("metadata/timestamp.json")), messages.decode_request),
        (encode(messages.File(b"content")), messages.decode_reply),
        ((repository / "root.json").read_bytes(), root_of),
    ]
    for data, read in readers:
        read(data)
        refusals = 0
        for mutated in mutations(data, 300):
            try:
                read(mutated)
            except FirstsightError:
                refusals += 1
        assert refusals > 150

    timestamp = repository / "metadata/timestamp.json"
    for mutated in list(mutations(timestamp.read_bytes(), 40)):
        timestamp.write_bytes(mutated)
        with pytest.raises(FirstsightError, match=r"unreadable|not signed"):
            fleet.robot.pull(repository)
