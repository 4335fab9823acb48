"""Rendered views for what the service has scanned, from the workstation or else made here."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from ..errors import FirstsightError
from ..heap import release_memory
from ..link.control_messages import Json, error_json
from ..link.outbox import Job, Outbox, Stopped, Taken
from ..link.pairing import link_state
from ..rendering.presets import RenderSettings
from .jobs import Publish
from .knowledge import Knowledge

_LOOK_EVERY_S, _RETRY_S, _LINK_EVERY_S = 5.0, 30.0, 10.0
_log = logging.getLogger(__name__)


class Renders:
    """The jobs wait on disk, so those of an earlier run are finished too."""

    def __init__(self, home: Path, knowledge: Knowledge, views: int, publish: Publish) -> None:
        self._outbox, self._knowledge, self._publish = Outbox(home), knowledge, publish
        self._settings = RenderSettings(views=views)
        self._queueing = threading.Lock()
        self._arrived, self._may_work = threading.Event(), threading.Event()
        self._may_work.set()
        self.waiting = len(self._outbox.pending())
        self.failure: str | None = None
        self.link: Json = {"state": "unchecked", "address": None, "reason": None}

    @contextmanager
    def queued(self, meshes: Sequence[bytes]) -> Iterator[None]:
        """Store the meshes in the block: a crash then cannot leave one without its job."""
        with self._queueing:
            ids = [self._outbox.submit(None, mesh, self._settings) for mesh in meshes]
            try:
                yield
            except Exception:
                for job_id in ids:
                    self._outbox.cancel(job_id)
                raise
            self.waiting += len(ids)
        self._arrived.set()

    @contextmanager
    def held_back(self) -> Iterator[None]:
        """A new object's first views are more urgent than a known one's renders."""
        self._may_work.clear()
        try:
            yield
        finally:
            self._may_work.set()

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self._arrived.clear()
            with self._queueing:
                pending = self._outbox.pending()
                self.waiting, self.failure = len(pending), self.failure if pending else None
            done = sum(self._finish(job, stop) for job in pending if not stop.is_set())
            if done:
                release_memory()
            else:
                self._arrived.wait(_RETRY_S if self.failure else _LOOK_EVERY_S)

    def watch_link(self, stop: threading.Event) -> None:
        while not stop.is_set():
            manifest = self._knowledge.encoder.pack.manifest
            state = link_state(self._outbox.home, (manifest.name, manifest.encoder_id))
            self.link = {**asdict(state), "checked": time.time()}
            stop.wait(_LINK_EVERY_S)

    def _finish(self, job: Job, stop: threading.Event) -> bool:
        def yield_to_scans(_done: int, _total: int) -> None:
            self._may_work.wait(5.0)

        knowledge = self._knowledge
        try:
            with suppress(Stopped, Taken):
                finished = knowledge.across_packs(
                    lambda _: self._outbox.finish(
                        job, knowledge.encoder, knowledge.memory, yield_to_scans, stop.is_set
                    )
                )
                self.failure = None
                event = {"rendered_on": finished.rendered_on, "reason": finished.reason}
                self._publish("rendered", {**event, "memory_version": knowledge.memory.version()})
                return True
        except Exception as error:  # the job is on disk, so it would end every restart too
            self.failure = error_json(error)["message"]
            is_bug = not isinstance(error, FirstsightError | OSError)
            _log.warning("warning: rendering failed: %s", self.failure, exc_info=is_bug)
        return False
