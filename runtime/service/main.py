"""The service's process. It answers from its first moment, and loads the models meanwhile."""

import fcntl
import gc
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ..config import Config
from ..errors import FirstsightError
from ..files import opened
from ..heap import release_memory
from ..link import control_messages as ask
from ..link.control import ControlServer
from ..link.control_messages import Json, Request
from ..link.control_sockets import CONTROL, EVENTS, local_socket, tcp_socket
from ..link.events import Events
from ..link.keys import AllowList, controllers
from ..link.messages import Refused
from ..link.security import Socket
from ..memory.database import create_home
from ..paths import home_dir, memory_path
from .jobs import Jobs
from .systemd import notify

if TYPE_CHECKING:
    from .commands import Commands
    from .robot import Robot

_HEALTH_EVERY_S = 1.0
_GOODBYE_S = 5.0
_log = logging.getLogger(__name__)


def serve(config: Config, command_module: str, loop: bool, until_done: bool) -> None:
    """Until SIGTERM or SIGINT. Threads may be left in a hung driver, so exit with `os._exit`.

    `python -m command_module` is the command line, which does the `learn` jobs.
    """
    home = home_dir()
    create_home(memory_path())
    sys.setswitchinterval(0.001)  # a request takes the GIL several times
    with ExitStack() as stack:
        stack.enter_context(_only_instance(home))
        controls: dict[Socket, AllowList | None] = {
            stack.enter_context(local_socket(home, CONTROL)): None
        }
        publishers = [stack.enter_context(local_socket(home, EVENTS))]
        if tcp := config.tcp:
            control = stack.enter_context(tcp_socket(home, CONTROL, tcp.address, tcp.control_port))
            controls[control] = controllers(home)
            events = stack.enter_context(tcp_socket(home, EVENTS, tcp.address, tcp.events_port))
            publishers.append(events)
        service = _Service(Events(publishers))
        stack.callback(service.close)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, service.ask_to_stop)
        service.start("warming", lambda: service.warm(config, command_module, loop))
        service.run(ControlServer(controls, service.handle), until_done)


class _Service:
    def __init__(self, events: Events) -> None:
        self._events = events
        self._jobs = Jobs(events.publish)
        self._stop = threading.Event()
        self._is_stopping = False  # for signal handlers, which must not take locks
        self._began_s = time.monotonic()
        self._threads: list[threading.Thread] = []
        self._fault: BaseException | None = None
        self._robot: Robot | None = None
        self._commands: Commands | None = None

    def ask_to_stop(self, *_: object) -> None:
        self._is_stopping = True

    def start(self, name: str, work: Callable[[], None]) -> None:
        """A thread that dies ends the service, for systemd to restart: half of it is no use."""

        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._fault = self._fault or error

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        self._threads.append(thread)

    def warm(self, config: Config, command_module: str, loop: bool) -> None:
        gc.disable()  # numba's objects are many and last for ever; each sweep would stall requests
        from .commands import Commands
        from .robot import Robot

        robot = Robot(config, loop, self._jobs, self._events.publish, self._stop)
        gc.freeze()
        release_memory()
        gc.enable()
        for name, work in robot.loops().items():
            self.start(name, work)
        self._robot, self._commands = robot, Commands(robot, self._jobs, command_module)
        notify("READY=1")
        encoder = robot.knowledge.encoder
        _log.info(
            "ready: %s, with %s on %s", config.camera.source, encoder.precision, encoder.provider
        )

    def run(self, server: ControlServer, until_done: bool) -> None:
        health_s, summary = 0.0, None
        while not (self._is_stopping or self._fault):
            server.serve(0.1)
            if time.monotonic() >= health_s:
                health_s, status = time.monotonic() + _HEALTH_EVERY_S, self._status()
                self._events.publish("health", status)
                if summary != (summary := next(iter(status["problems"]), status["state"])):
                    notify(f"STATUS={summary}")
            if until_done and self._robot and self._robot.is_done:
                if problems := self._robot.status()["problems"]:
                    cause, _, fix = problems[0].partition("; ")
                    raise FirstsightError(cause, fix)
                return
        if self._fault:
            raise self._fault

    def handle(self, request: Request) -> "Json | Future[Json]":
        if isinstance(request, ask.Status):
            return self._status()
        if isinstance(request, ask.JobState):
            return self._jobs.get(request.job).to_json()
        if self._commands is None:
            raise Refused("not_ready", "the service is warming up", 'wait for "ready" in status')
        return self._commands.handle(request)

    def close(self) -> None:
        notify("STOPPING=1")
        self._stop.set()
        deadline_s = time.monotonic() + _GOODBYE_S
        for thread in self._threads:
            if thread.name in ("camera", "frames", "scans"):  # the others' work is on disk
                thread.join(max(deadline_s - time.monotonic(), 0))
        self._events.close()

    def _status(self) -> Json:
        commands = self._commands
        return {
            "ready": commands is not None,
            "state": "running" if commands else "warming",
            "pid": os.getpid(),
            "uptime_s": round(time.monotonic() - self._began_s, 1),
            **(commands.status() if commands else {"problems": []}),
        }


@contextmanager
def _only_instance(home: Path) -> Iterator[None]:
    """Binding would silently take the first one's sockets. The kernel frees a dead one's lock."""
    with opened(home / "service.lock", os.O_RDONLY | os.O_CREAT) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FirstsightError(
                f"a service is already running in {home}",
                "stop it (firstsight ctl status gives its pid), or use another FIRSTSIGHT_HOME",
            ) from None
        yield
