"""Keys, allow-lists and secured sockets."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import zmq
from zmq.utils.monitor import recv_monitor_message

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.link.addresses import Address
from firstsight.runtime.link.keys import KeyPair, controllers, invited, own_keys, robots
from firstsight.runtime.link.security import secure_client, secured_server, sender_key

PATIENCE_MS = 60_000


def test_first_users_agree_on_one_private_key(home):
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(own_keys, [home] * 4))) == 1
    path, keys = home / "link/secret.key", own_keys(home)
    assert not path.stat().st_mode & 0o037 and keys.secret not in repr(keys)
    assert not home.stat().st_mode & 0o007
    path.write_bytes(b"\xef\xbb\xbf" + keys.secret.encode() + b"\r\n")
    assert own_keys(home) == keys
    path.write_bytes(b"\xff" * 40)
    with pytest.raises(FirstsightError, match="holds no key"):
        own_keys(home)


@pytest.mark.parametrize(("folder_mode", "key_mode"), [(0o750, 0o600), (0o770, 0o640)])
def test_only_a_group_that_shares_the_folder_reads_the_key(home, folder_mode, key_mode):
    (home / "link").mkdir(parents=True)
    (home / "link").chmod(folder_mode)
    own_keys(home)
    assert (home / "link/secret.key").stat().st_mode & 0o777 == key_mode


def test_a_list_keeps_one_key_a_name_and_names_stay_text(home):
    first, second, name = KeyPair.new().public, KeyPair.new().public, "../é b"
    robots(home).allow(name, first)
    robots(home).allow(name, second)
    (robots(home).folder / ".DS_Store").write_bytes(b"\0")
    assert robots(home).entries() == {name: second} and robots(home).name_of(first) is None
    assert controllers(home).name_of(second) is None
    assert robots(home).revoke(name) and not robots(home).revoke(name)
    for key in "", "short", "#" * 40, "é" * 40, " " * 40:
        with pytest.raises(FirstsightError, match="not a CURVE key"):
            robots(home).allow("x", key)
        assert robots(home).name_of(key) is None


def test_an_invitation_expires(home):
    key = KeyPair.new().public
    invited(home).allow("late", key)
    assert invited(home).name_of(key) == "late"
    (path,) = invited(home).folder.iterdir()
    os.utime(path, (0, path.stat().st_mtime - 25 * 3600))
    assert invited(home).name_of(key) is None and not invited(home).entries()


def test_a_server_lets_in_only_the_keys_of_its_own_list(home):
    keys, friend, robot = own_keys(home), KeyPair.new(), KeyPair.new()
    robots(home).allow("robot", robot.public)
    context = zmq.Context()
    server, clients = context.socket(zmq.ROUTER), []

    def is_let_in(client_keys):
        clients.append(client := context.socket(zmq.DEALER))
        events = client.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED)
        if client_keys:
            secure_client(client, client_keys, keys.public)
        client.connect(server.last_endpoint.decode())
        with suppress(zmq.Again):  # once it is refused, a send would wait for ever
            client.send(b"hello", zmq.NOBLOCK)
        assert events.poll(PATIENCE_MS)
        event = recv_monitor_message(events)["event"]
        client.disable_monitor()
        events.close()
        if event != zmq.EVENT_HANDSHAKE_SUCCEEDED:
            client.close(linger=0)
        return not client.closed

    try:
        with secured_server(server, keys, controllers(home)):
            server.bind("tcp://127.0.0.1:*")
            assert not any(map(is_let_in, [None, friend, robot])) and not server.poll(0)
            controllers(home).allow("friend", friend.public)
            assert is_let_in(friend) and server.poll(PATIENCE_MS)
            assert sender_key(server.recv_multipart(copy=False)[-1]) == friend.public
            controllers(home).revoke("friend")
            assert not is_let_in(friend)
    finally:
        context.destroy(linger=0)


def test_addresses_as_people_write_them():
    for text, meant in [
        ("lab-pc", "tcp://lab-pc:7440"),
        ("tcp://*:5", "tcp://0.0.0.0:5"),
        ("[::1]:9", "tcp://[::1]:9"),
    ]:
        assert str(Address.parse(text)) == meant
    for text in "", "ipc:///tmp/x", "host:port", "host:70000", "a b", "a;b:1", "[::1":
        with pytest.raises(FirstsightError, match="not an address"):
            Address.parse(text)
