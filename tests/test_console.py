"""The console's server, with a stand-in behind the control socket, and its commands."""

import datetime
import json
import os
import socket
import ssl
import stat
import subprocess
import sys
import threading
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from http.client import HTTPConnection, HTTPSConnection
from queue import Queue
from urllib.parse import urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.link import control_messages as ask
from firstsight.runtime.link.control import ControlServer
from firstsight.runtime.link.control_sockets import CONTROL, local_socket
from firstsight.runtime.recognition.pack import load_pack
from firstsight.tools.bench.running import QVGA
from firstsight.tools.console import handlers, server, table
from firstsight.tools.console.access import own_token
from firstsight.tools.console.server import serving
from firstsight.tools.doctor.checks import findings_of


@pytest.fixture
def heard(home):
    """Each request that reaches the socket, and its answer. That of `forget` is left open."""
    home.mkdir()
    requests, stop = Queue(), threading.Event()

    def handle(request):
        answer = Future() if isinstance(request, ask.Forget) else {"heard": True}
        requests.put((request, answer))
        return answer

    def run():
        while not stop.is_set():
            control.serve(0.02)

    with local_socket(home, CONTROL) as own, ThreadPoolExecutor(1) as pool:
        control = ControlServer({own: None}, handle)
        pool.submit(run)
        yield requests
        stop.set()


@pytest.fixture
def url(home, heard):
    with serving(home, names=["Robot.lab"]) as url:
        yield url


def fetch(url, path="/control", body=None, tls=None, **headers):
    parts = urlsplit(url)
    options = {"timeout": 120, **({"context": tls} if tls else {})}
    connection = (HTTPSConnection if tls else HTTPConnection)(parts.netloc, **options)
    headers = {"Authorization": parts.fragment.replace("token=", "Bearer "), **headers}
    try:
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        return response.status, response.headers, response.read()
    finally:
        connection.close()


def post(url, fields=None, **headers):
    status, _, body = fetch(url, body=json.dumps(fields or {"command": "status"}), **headers)
    reply = json.loads(body)
    return status, reply["result"] if reply["ok"] else reply["error"]["code"]


def test_only_the_page_is_served_and_under_a_strict_policy(url):
    status, headers, body = fetch(url, "/", Authorization="")
    assert status == 200 and b"<title>Firstsight" in body
    policy = headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    assert headers["Referrer-Policy"] == "no-referrer"
    assert fetch(url, "/main.js")[1]["Content-Type"].startswith("text/javascript")
    assert [fetch(url, path)[0] for path in ("/../access.py", "/control")] == [404, 405]


def test_a_request_needs_the_token_the_origin_and_the_host(url, heard, caplog):
    own, port = urlsplit(url).netloc, urlsplit(url).port
    for token in "", "Bearer ", "Bearer wrong", "Bearer é":
        assert post(url, Authorization=token) == (401, "no_token")
    for origin in "null", "http://other.example", f"http://127.0.0.1:{port + 1}":
        assert post(url, Origin=origin) == (403, "not_allowed")
    for host in "other.example", "localhost.other.example", "192.0.2.1":
        assert post(url, Host=host, Origin=f"http://{host}") == (403, "not_allowed")
        assert fetch(url, "/", Host=host)[0] == 403
    assert heard.empty() and not caplog.text
    for host in own, "localhost:8000", "[::1]:8000", f"robot.LAB:{port}":
        assert post(url, Host=host, Origin=f"http://{host}") == (200, {"heard": True})


def test_only_listed_and_well_formed_commands_reach_the_service(url, heard):
    for command in "learn", "pose", "nonsense", ["status"], None:
        assert post(url, {"command": command}) == (403, "not_allowed")
    assert post(url, {"command": "update", "source": "repository"}) == (403, "not_allowed")
    assert post(url, {"command": "teach", "name": "a", "sources": ["a.pcd"]}) == (
        403,
        "not_allowed",
    )
    assert post(url, {"command": "rename", "name": 3}) == (200, "bad_request")
    assert b"bad_request" in fetch(url, body=b"\xff{")[2]
    assert fetch(url, body=b"", **{"Content-Length": str(server.MAX_BYTES + 1)})[0] == 400
    assert heard.empty()
    post(url, {"command": "rename", "name": "a", "new_name": "<ü>"})
    assert heard.get_nowait()[0] == ask.Rename("a", "<ü>")


def test_a_slow_request_holds_up_no_other_and_the_queue_is_bounded(url, heard, monkeypatch):
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(post, url, {"command": "forget", "name": "a"})
        _, answer = heard.get(timeout=120)
        assert post(url) == (200, {"heard": True})
        monkeypatch.setattr(handlers, "MAX_WAITING", 1)
        assert post(url) == (200, "busy")
        answer.set_result({"forgotten": "a"})
        assert slow.result() == (200, {"forgotten": "a"})


def test_connections_are_bounded_and_silent_ones_are_closed(home, monkeypatch):
    def connected(url):
        return socket.create_connection(("127.0.0.1", urlsplit(url).port), 120)

    with monkeypatch.context() as patch:
        patch.setattr(server, "MAX_CONNECTIONS", 1)
        patch.setattr(server, "PATIENCE_S", 600)
        with serving(home) as url, connected(url), connected(url) as second:
            assert second.recv(1) == b""
    monkeypatch.setattr(server, "PATIENCE_S", 0.2)
    for said in b"", b"POST /control HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{":
        with serving(home) as url, connected(url) as silent:
            silent.sendall(said)
            assert silent.recv(1) == b""


def test_the_token_is_private_and_lasts_until_it_is_renewed(home):
    home.mkdir(0o750)
    token = own_token(home)
    assert stat.S_IMODE((home / "console.token").stat().st_mode) == 0o600
    assert own_token(home) == token != own_token(home, renew=True)
    (home / "console.token").write_text("")
    with pytest.raises(FirstsightError, match="--new-token"):
        own_token(home)


def test_a_shared_home_shares_the_token_with_its_group(home, tmp_path):
    home.mkdir()
    home.chmod(0o2770)  # as the installer leaves it
    own_token(home)
    assert stat.S_IMODE((home / "console.token").stat().st_mode) == 0o640
    assert [finding.level for finding in findings_of("home", tmp_path)] == ["ok"]


def test_systemd_hears_that_it_is_ready_and_alive(home, monkeypatch):
    name = f"firstsight-test-{uuid.uuid4()}"
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
    monkeypatch.setenv("WATCHDOG_USEC", "1")
    monkeypatch.setenv("WATCHDOG_PID", str(os.getpid()))
    monkeypatch.setattr(server, "_PING_S", 0.05)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"\0{name}")
        listener.settimeout(120)
        with serving(home):
            assert [listener.recv(99) for _ in range(3)] == [b"READY=1", *[b"WATCHDOG=1"] * 2]


def test_https(home, heard):
    key, name = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=localhost")
    years = [datetime.datetime(year, 1, 1) for year in (2000, 2999)]
    signed = x509.CertificateBuilder(name, name, key.public_key(), 1, *years).sign(key, None)
    path = home / "console.pem"
    path.write_bytes(public := signed.public_bytes(pem.Encoding.PEM))
    with pytest.raises(FirstsightError, match="and its key"), serving(home, certificate=path):
        pass
    secret = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    path.write_bytes(public + secret)
    with serving(home, "localhost", certificate=path) as url:
        assert url.startswith("https://localhost:")
        assert post(url, tls=ssl.create_default_context(cafile=path)) == (200, {"heard": True})


def test_the_command_serves_loopback_before_there_is_a_service(firstsight):
    command = [sys.executable, "-m", "firstsight.tools.cli", "console", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            assert url.startswith("http://127.0.0.1:") and post(url) == (200, "no_answer")
            assert "free --port" in firstsight.refuses("console", "--port", urlsplit(url).port)
            assert "empty" in firstsight.refuses("console", "--host", "")
        finally:
            process.terminate()
        assert process.wait(120) == 0
        assert url.partition("=")[2].encode() not in process.stderr.read()


def test_the_demos_table_has_a_known_an_unknown_and_an_unnamed_object(home, monkeypatch):
    for name, value in {"CAMERA": QVGA, "TURN_FRAMES": 24, "VIEWS": 8}.items():
        monkeypatch.setattr(table, name, value)
    home.mkdir()
    with table.simulated_table(home, load_pack(None).folder, 0, print) as service:
        assert service.event("job", lambda job: job["kind"] == "scan")["state"] == "done"
        wanted = ["can", None, "object-1"]
        service.until(lambda: [each.label for each in service.client.recognize()] == wanted)
        service.process.terminate()
        with pytest.raises(FirstsightError, match="service ended"):
            table.keep_running(service)
