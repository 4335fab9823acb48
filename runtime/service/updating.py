"""Updates in the service: asked for, or polled for. They run one at a time, on a worker."""

import logging
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ..config import Config
from ..errors import FirstsightError
from ..heap import release_memory
from ..link import control_messages as ask
from ..link.control_messages import Json, error_json
from ..link.messages import Refused
from ..link.pairing import paired_workstation
from ..memory.store import Memory
from ..paths import home_dir, memory_path
from ..recognition.pack import installed_folders
from ..updates import installer, offers, state
from ..updates.sources import WORKSTATION
from ..updates.switching import Host, lacks_packs
from .jobs import Jobs, Publish, Worker
from .knowledge import Knowledge
from .packs import pack_to_run

_LOOK_EVERY_S = 1.0
_SOON_S = 60.0
_JITTER = 0.25
_MAX_SLOWDOWN = 4
_log = logging.getLogger(__name__)


def next_poll_s(every_s: float, failures: int) -> float:
    """Jitter keeps a fleet from calling at once. Retries begin soon, and grow ever rarer."""
    retry_s = min(every_s, _SOON_S) * 2 ** min(failures, 20)
    wait_s = min(retry_s, _MAX_SLOWDOWN * every_s) if failures else every_s
    return wait_s * random.uniform(1 - _JITTER, 1 + _JITTER)


def polled_source(config: Config) -> str | None:
    """Never a folder that somebody once pulled from."""
    with suppress(FirstsightError, OSError):
        if config.updates.poll and state.root_path().exists():
            return config.updates.source or (
                WORKSTATION if paired_workstation(home_dir()) else None
            )
    return None


def before_warming(config: Config) -> None:
    """Finish what a crash cut short, and fetch a pack for a robot that has none to run."""
    host = Host.of(config, _log.info)
    try:
        installer.finish_interrupted(host)
    except FirstsightError as error:
        _log.warning("warning: %s", error)
    try:
        pack_to_run(config, Memory(memory_path()))
    except FirstsightError:
        is_new = not (config.model or installed_folders())
        if (is_new or lacks_packs()) and (source := polled_source(config)):
            installer.pull(source, host)


class Updates:
    def __init__(
        self,
        config: Config,
        knowledge: Knowledge,
        jobs: Jobs,
        publish: Publish,
        catch_up: Callable[[], None],
    ) -> None:
        self._config, self._knowledge, self._jobs = config, knowledge, jobs
        self._publish, self._catch_up = publish, catch_up
        self._host = Host(knowledge.encoders.open, _log.info, config)
        self.worker = Worker("update")
        self._lock = threading.Lock()
        self._status: Json = {}
        self._stamp: object = None
        self._due_s: float | None = None
        self._look()

    def status(self) -> Json:
        due_s = self._due_s and round(max(self._due_s - time.monotonic(), 0))
        return {**self._status, "busy": bool(self.worker.waiting), "next_poll_s": due_s}

    def start(self, request: ask.Update | ask.Rollback | ask.Offer) -> Json:
        match request:
            case ask.Update(source, again):
                kind, work = "update", partial(self._told, partial(self._pull, source, again))
            case ask.Rollback():
                go_back = partial(installer.rollback, self._host)
                kind, work = "rollback", partial(self._told, go_back)
            case ask.Offer(name):
                is_shared = self._config.updates.share_camera_crops
                kind, work = "offer", partial(offers.offer, name, is_shared)
        return self.worker.start(self._jobs, kind, work)

    def run(self, stop: threading.Event) -> None:
        every_s, failures = self._config.updates.every_s, 0
        polling = None
        while not stop.wait(min(_LOOK_EVERY_S, every_s / 4)):
            self._look()
            if polling:
                if polling.done():
                    failures = failures + 1 if polling.exception() else 0
                    polling, self._due_s = None, time.monotonic() + next_poll_s(every_s, failures)
            elif not (source := polled_source(self._config)):
                self._due_s = None
            elif self._due_s is None:
                self._due_s = time.monotonic() + random.uniform(0, min(every_s, _SOON_S))
            elif time.monotonic() >= self._due_s and not self.worker.waiting:
                with suppress(Refused):  # requests have filled the queue just now
                    polling = self.worker.submit(partial(self._told, partial(self._pull, source)))

    def _pull(self, source: str | None, again: bool = False) -> Json:
        source = source or installer.usual_source(self._config.updates.source)
        return installer.pull(source, self._host, again)

    def _told(self, work: Callable[[], Json]) -> Json:
        """By the time that anybody hears of it, the frames are answered by the new version."""
        outcome: Json = {}
        try:
            outcome = work()
            if outcome["state"] in ("installed", "rolled_back"):
                _log.info("%s", installer.in_words(outcome))
            return outcome
        except Exception as error:
            outcome = {"state": "failed", "error": error_json(error)}
            if outcome["error"]["message"] != self._status.get("problem"):
                _log.warning("warning: an update failed: %s", outcome["error"]["message"])
            raise
        finally:
            if outcome.get("state") not in ("up_to_date", "held_back"):
                self._catch_up()
                self._knowledge.encoders.spare = self._knowledge.encoder
                release_memory()
            self._look()
            self._publish("update", {"version": self._status.get("version"), **outcome})

    def _look(self) -> None:
        """`status` must never wait for the disk, so it gives what was last read here."""
        with self._lock:
            try:
                files = sorted(state.updates_dir().glob("*.json"))
                stamp = self._knowledge.version, [path.stat().st_mtime_ns for path in files]
                if stamp != self._stamp:
                    self._status, self._stamp = state.status(), stamp
            except (FirstsightError, OSError) as error:
                self._status, self._stamp = {**self._status, "problem": str(error)}, None
