"""The socket that robots talk to. It answers every request at once; jobs run on other threads."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import zmq

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.link import messages
from firstsight.runtime.link.addresses import Address
from firstsight.runtime.link.connection import not_paired
from firstsight.runtime.link.keys import invited, own_keys, robots
from firstsight.runtime.link.messages import Refused, Reply, Request
from firstsight.runtime.link.security import Socket, secured_server, sender_key
from firstsight.runtime.recognition.pack import Manifest
from firstsight.runtime.service.systemd import Watchdog

from ..publishing.inbox import Inbox
from .fleet import Fleet
from .jobs import Job, JobQueue

_TICK_S = 0.25
_TIDY_EVERY_S = 1.0
_LOOK_UP_PATIENCE_S = 10.0

log = logging.getLogger(__name__)


class Backend(Protocol):
    description: str

    def capacity(self) -> int: ...

    def run(self, job: Job) -> None:
        """Fill `job.views`, but return soon once `job.dropped` is set."""

    def close(self) -> None: ...


class Server:
    def __init__(
        self, home: Path, manifest: Manifest, backend: Backend, repository: Path | None = None
    ) -> None:
        self._keys, self._robots, self._invited = own_keys(home), robots(home), invited(home)
        self._pack = manifest.name, manifest.encoder_id
        self._backend = backend
        self._queue = JobQueue()
        self._fleet, self._inbox = Fleet(repository, log), Inbox(home)

    def serve(
        self, address: Address, stop: threading.Event, on_ready: Callable[[Address], None]
    ) -> None:
        dispatcher = threading.Thread(target=self._dispatch, args=(stop,), daemon=True)
        with zmq.Context() as context, context.socket(zmq.ROUTER) as socket:
            socket.linger = 0
            socket.maxmsgsize = messages.MAX_REQUEST_BYTES
            socket.rcvhwm = socket.sndhwm = 4  # for each robot, which has one request under way
            socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, 60
            with secured_server(socket, self._keys, self._robots, self._invited):
                bound = _bind(socket, address)
                dispatcher.start()
                threading.Thread(target=self._fleet.renew_until, args=(stop,), daemon=True).start()
                on_ready(bound)
                try:
                    self._answer_until(socket, stop)
                finally:
                    self._queue.keep_only(lambda _: False)

    def _answer_until(self, socket: Socket, stop: threading.Event) -> None:
        watchdog, tidy_s = Watchdog(), 0.0
        while not stop.is_set():
            if socket.poll(int(1000 * _TICK_S)):
                *envelope, body = socket.recv_multipart(copy=False)
                reply = self._reply(sender_key(body), body.bytes)
                # The sender's address, then what a REQ socket adds: an id and an empty frame.
                socket.send_multipart([*envelope[:3], messages.encode(reply)])
            if time.monotonic() > tidy_s:
                tidy_s = time.monotonic() + _TIDY_EVERY_S
                self._queue.keep_only(self._robots.name_of)
            watchdog.progressed()

    def _reply(self, key: str, data: bytes) -> Reply:
        robot = self._robots.name_of(key)
        try:
            if robot is not None:
                return self._answer(key, robot, messages.decode_request(data))
            guest = self._invited.name_of(key)
            if guest and isinstance(request := messages.decode_request(data), messages.Join):
                # A public key is no secret, so naming one proves no right to rename its robot.
                if self._robots.name_of(request.key) not in (None, guest):
                    raise Refused(
                        "already_paired",
                        "this robot is paired already, under another name",
                        "to rename it, first run on the workstation: firstsight pair --revoke NAME",
                    )
                self._robots.allow(guest, request.key)
                self._invited.revoke(guest)
                log.info("%s: paired", guest)
                return self._welcome(guest)
            raise not_paired()
        except Exception as error:  # no request may end the server
            return _logged(robot or "a key that is not paired", error).as_message()

    def _answer(self, key: str, robot: str, request: Request) -> Reply:
        match request:
            case messages.Hello():
                return self._welcome(robot)
            case messages.Submit(order):
                messages.check_pack((order.pack, order.encoder_id), self._pack)
                return self._queue.submit(key, robot, order)
            case messages.Upload(job, offset, part):
                return self._queue.upload(key, job, offset, part)
            case messages.Fetch(job, start):
                return self._queue.fetch(key, job, start)
            case messages.Cancel(job):
                return self._queue.cancel(key, job)
            case messages.Get(path):
                return self._fleet.get(path)
            case messages.Offer():
                status = self._inbox.receive(robot, request)
                if status.state == "done":
                    log.info("%s: offers %r; see: firstsight ota offers", robot, request.name)
                return status
            case messages.Join():
                raise Refused("not_invited", "a robot cannot pair another", "use an invitation")

    def _welcome(self, robot: str) -> messages.Welcome:
        return messages.Welcome(robot, *self._pack, len(self._queue))

    def _dispatch(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                capacity = self._backend.capacity()
            except Exception:  # a cluster that is down: the next job will say so
                capacity = 1
            if job := self._queue.take(capacity, patience_s=1.0):
                threading.Thread(target=self._run, args=(job,), daemon=True).start()

    def _run(self, job: Job) -> None:
        label, started_s, failure = f"{job.robot}: job {job.order.id[:8]}", time.monotonic(), None
        log.info("%s: started", label)
        try:
            self._backend.run(job)
        except Exception as error:  # no job may end the server
            failure = None if job.dropped.is_set() else _logged(label, error)
        if job.dropped.is_set():
            log.info("%s: cancelled", label)
        elif failure is None:
            log.info("%s: %d views in %.1f s", label, len(job.views), time.monotonic() - started_s)
        self._queue.end(job, failure)


def _logged(who: str, error: Exception) -> Refused:
    if isinstance(error, FirstsightError):
        log.warning("%s: %s", who, error)
        return Refused.of(error)
    log.error("%s: failed", who, exc_info=error)
    return Refused("failed", f"the workstation failed ({error!r})", "see its log")


def _bind(socket: Socket, address: Address) -> Address:
    fix = "give --listen an address of this machine, with a free port"
    if (numbers := address.resolved(_LOOK_UP_PATIENCE_S)) is None:
        raise FirstsightError(f"there is no host {address.host}", fix)
    socket.ipv6 = numbers.is_v6
    try:
        socket.bind(str(numbers))
    except zmq.ZMQError as error:
        raise FirstsightError(
            f"cannot listen at {address}: {zmq.strerror(error.errno or 0)}", fix
        ) from error
    return Address(address.host, Address.parse(socket.getsockopt_string(zmq.LAST_ENDPOINT)).port)
