"""A client of the robot service. It needs neither NumPy nor the models."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
import zmq

from ..paths import home_dir
from . import control_messages as ask
from .control_messages import Json, Request
from .control_sockets import CONTROL, EVENTS, ipc_address
from .keys import own_keys
from .messages import Refused
from .security import Socket, secure_client


@dataclass(frozen=True)
class Remote:
    """A robot that listens on TCP, and has allowed this home's key."""

    host: str
    key: str
    control_port: int = 7461
    events_port: int = 7462


class Seen(msgspec.Struct, frozen=True):
    track: int
    label: str | None
    score: float
    box_xyxy: tuple[int, int, int, int]
    position_m: tuple[float, float, float]
    position_base_m: tuple[float, float, float] | None
    pending: bool


class Known(msgspec.Struct, frozen=True):
    name: str
    views: int
    provisional: bool
    partial: bool


class Client:
    """Each request has a socket of its own, so threads may share a client.

    A refusal raises `Refused`, whose `code` is the protocol's, or "no_answer".
    """

    def __init__(
        self, home: Path | None = None, timeout_s: float = 30.0, remote: Remote | None = None
    ) -> None:
        self.home = home or home_dir()
        self._timeout_ms = round(1000 * timeout_s)
        self._remote = remote

    def ask(self, request: Request) -> Json:
        with self._connected(CONTROL) as socket:
            # Sending waits for the connection, so an absent service is noticed early.
            if not socket.poll(min(self._timeout_ms, 5000 if self._remote else 2000), zmq.POLLOUT):
                raise self._absent()
            try:
                socket.send(msgspec.json.encode(request), zmq.NOBLOCK)
            except zmq.Again:  # it has gone this very moment
                raise self._absent() from None
            if not socket.poll(self._timeout_ms):
                raise self._absent(f" within {self._timeout_ms / 1000:g} s")
            reply = msgspec.json.decode(socket.recv())
        if not reply["ok"]:
            raise _refusal(reply["error"])
        return dict(reply["result"])

    def status(self) -> Json:
        return self.ask(ask.Status())

    def recognize(self) -> list[Seen]:
        return msgspec.convert(self.ask(ask.Recognize())["objects"], list[Seen])

    def known(self) -> list[Known]:
        return msgspec.convert(self.ask(ask.List())["objects"], list[Known])

    def learn(self, name: str, *sources: Path | str) -> str:
        """The job. Paths are on the robot."""
        return str(self.ask(ask.Learn(name, [*map(str, sources)]))["job"])

    def teach(self, track: int, name: str) -> str:
        return str(self.ask(ask.Teach(track, name))["job"])

    def rename(self, name: str, new_name: str) -> None:
        self.ask(ask.Rename(name, new_name))

    def wait(self, job: str, timeout_s: float = 3600.0) -> Json:
        """The job once it is done. A failed one raises its error."""
        deadline_s = time.monotonic() + timeout_s
        while (state := self.ask(ask.JobState(job)))["state"] != "done":
            if state["state"] == "failed":
                raise _refusal(state["error"])
            if time.monotonic() > deadline_s:
                raise Refused("no_answer", f"job {job} is still {state['state']}", "wait longer")
            time.sleep(0.05)
        return state

    def events(self, *topics: str) -> Iterator[tuple[str, Json]]:
        """Of these topics or all, from now on. It ends when none has come for `timeout_s`."""
        with self._connected(EVENTS) as socket:
            for topic in topics or ("",):
                socket.subscribe(topic)
            while socket.poll(self._timeout_ms):
                name, body = socket.recv_multipart()
                yield name.decode(), msgspec.json.decode(body)

    @contextmanager
    def _connected(self, name: str) -> Iterator[Socket]:
        context: zmq.Context[Socket] = zmq.Context.instance()
        with ExitStack() as stack:
            socket = stack.enter_context(context.socket(zmq.REQ if name == CONTROL else zmq.SUB))
            socket.linger, socket.immediate = 0, name == CONTROL
            if remote := self._remote:
                secure_client(socket, own_keys(self.home), remote.key)
                port = remote.control_port if name == CONTROL else remote.events_port
                socket.ipv6 = ":" in remote.host
                socket.connect(f"tcp://{remote.host}:{port}")
            elif self.home.is_dir():
                socket.connect(stack.enter_context(ipc_address(self.home, name)))
            else:
                raise self._absent()
            yield socket

    def _absent(self, when: str = "") -> Refused:
        if self._remote:
            place, fix = self._remote.host, "check the address, and that each has the other's key"
        else:
            place = str(self.home / CONTROL)
            fix = "start it with: firstsight run; or check FIRSTSIGHT_HOME, and your user's group"
        return Refused("no_answer", f"no service answers at {place}{when}", fix)


def _refusal(error: Json) -> Refused:
    cause, _, fix = error["message"].partition("; ")
    return Refused(error["code"], cause, fix)
