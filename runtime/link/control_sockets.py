"""Where the service listens: two files in its home, and TCP with CURVE if that is configured."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import zmq

from ..errors import FirstsightError
from ..files import opened
from .keys import controllers, own_keys
from .security import Socket, secured_server

CONTROL, EVENTS = "control.sock", "events.sock"
# A larger message ends its connection. A smaller one that is too large gets an answer.
_MAX_MESSAGE_BYTES = 16 * 2**20
_WAITING_REQUESTS, _WAITING_REPLIES, _WAITING_EVENTS = 4, 256, 256  # for each client


@contextmanager
def ipc_address(home: Path, name: str) -> Iterator[str]:
    """A socket's path holds 107 bytes, so a longer home is reached through a descriptor."""
    path = home.absolute() / name
    if len(os.fsencode(path)) <= zmq.IPC_PATH_MAX_LEN:
        yield f"ipc://{path}"
        return
    with opened(home, os.O_PATH) as folder:
        yield f"ipc:///proc/self/fd/{folder}/{name}"


@contextmanager
def local_socket(home: Path, name: str) -> Iterator[Socket]:
    """For the owning user and group. Call it before any thread starts: the umask is shared."""
    with ipc_address(home, name) as address, _socket(name) as socket:
        umask = os.umask(0o117)
        try:
            _bind(socket, address, "check that the home can be written, and has free space")
        finally:
            os.umask(umask)
        try:
            yield socket
        finally:
            (home / name).unlink(missing_ok=True)


@contextmanager
def tcp_socket(home: Path, name: str, host: str, port: int) -> Iterator[Socket]:
    with _socket(name) as socket, secured_server(socket, own_keys(home), controllers(home)):
        socket.ipv6 = ":" in host
        address = f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"
        _bind(socket, address, "give [tcp] an address of this machine, and free ports")
        yield socket


@contextmanager
def _socket(name: str) -> Iterator[Socket]:
    with ExitStack() as stack:
        context = stack.enter_context(zmq.Context())
        socket = stack.enter_context(context.socket(zmq.ROUTER if name == CONTROL else zmq.PUB))
        socket.linger = 200
        socket.maxmsgsize = _MAX_MESSAGE_BYTES if name == CONTROL else 1024
        socket.rcvhwm = _WAITING_REQUESTS if name == CONTROL else _WAITING_EVENTS
        socket.sndhwm = _WAITING_REPLIES if name == CONTROL else _WAITING_EVENTS
        yield socket


def _bind(socket: Socket, address: str, fix: str) -> None:
    try:
        socket.bind(address)
    except zmq.ZMQError as error:
        cause = f"cannot listen at {address}: {zmq.strerror(error.errno or 0)}"
        raise FirstsightError(cause, fix) from error
