"""The scans, one at a time, on a thread of their own: the only one that runs parallel kernels."""

import logging
import threading
from collections import deque
from functools import partial

from ..config import Config
from ..heap import release_memory
from ..link.control_messages import Json, error_json
from ..link.messages import Refused
from .curiosity import Curiosity
from .jobs import Job, Jobs, Publish
from .keeping import Keeper
from .renders import Renders
from .scans import Ending, LiveScan, Wish
from .sight import Seen, Sight, Sighted

_BACKLOG_FRAMES = 16  # a scan begins with the frames that made it wanted
_log = logging.getLogger(__name__)


class Learner:
    def __init__(
        self,
        sight: Sight,
        curiosity: Curiosity,
        keeper: Keeper,
        renders: Renders,
        jobs: Jobs,
        publish: Publish,
        config: Config,
    ) -> None:
        self._sight, self._curiosity, self._keeper = sight, curiosity, keeper
        self._renders, self._jobs, self._publish, self._config = renders, jobs, publish, config
        self._changed = threading.Condition()
        self._frames: deque[Seen] = deque(maxlen=_BACKLOG_FRAMES)
        # The first is under way. A second is an ordered one that waits for it to be stored.
        self._scans: deque[tuple[LiveScan, Job]] = deque()
        self._last_frame: Ending | None = None  # why none follows those that wait
        self.failure: str | None = None  # of the last attempt to store

    def status(self) -> Json | None:
        if not (scans := self._scans.copy()):
            return None
        scan, job = scans[0]
        return {"job": job.id, **scan.progress(), **({"state": "finishing"} if scan.ending else {})}

    @property
    def waiting_frames(self) -> int:
        return len(self._frames) if self._scans else 0

    def offer(self, seen: Seen, can_wait: bool) -> None:
        """From the frames' thread. Unless it `can_wait`, a slow scan loses its oldest frame."""
        with self._changed:
            if can_wait:
                self._changed.wait_for(self._has_room, 10.0)
            self._last_frame = None
            self._frames.append(seen)
            self._curiosity.notice(seen)
            is_free = self._config.auto_learn and not self._scans
            if is_free and (choice := self._curiosity.choose(list(self._frames))):
                sighted, first = choice
                for _ in range(first):
                    self._frames.popleft()
                self._begin(Wish(sighted.track.id, False, label=sighted.answer.label), sighted)
            if self._scans:
                self._changed.notify_all()

    def interrupt(self, ending: Ending) -> None:
        """No frame follows for now."""
        with self._changed:
            self._last_frame = ending
            if not self._scans:
                self._frames.clear()
            self._changed.notify_all()

    def start(self, sighted: Sighted, name: str | None) -> Json:
        """It takes the place of a scan that nobody asked for."""
        with self._changed:
            if any(scan.wish.is_ordered and not scan.ending for scan, _ in self._scans):
                raise Refused("busy", "a scan is running", "send scan_stop or scan_cancel first")
            if len(self._scans) > 1:
                raise Refused("busy", "earlier scans are being stored", "try again in a moment")
            for scan, _ in self._scans:
                scan.ending = scan.ending or "cancelled"
            self._frames.clear()
            return self._begin(Wish(sighted.track.id, True, name, sighted.answer.label), sighted)

    def end(self, ending: Ending) -> Json:
        with self._changed:
            for scan, job in self._scans:
                if not scan.ending:
                    scan.ending = ending
                    self._changed.notify_all()
                    return {"job": job.id}
        raise Refused("no_scan", "no scan is running", "send scan_start first")

    def want(self, track_id: int) -> None:
        with self._changed:
            self._curiosity.want(track_id)

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            with self._changed:
                if not self._changed.wait_for(lambda: self._scans, 0.2):
                    continue
                scan, job = self._scans[0]
            job.run(partial(self._scan, scan, job, stop))
            outcome = {"state": job.state, "ending": scan.ending, "error": job.error}
            self._publish("scan", {"job": job.id, **scan.progress(), **outcome})
            was_fruitful = job.result is not None and job.result["change"] != "nothing"
            with self._changed:
                for track_id in scan.track_ids:
                    self._curiosity.scanned(track_id, scan.track.look, was_fruitful)
                self._scans.popleft()
                self._changed.notify_all()
            del scan
            release_memory()

    def _has_room(self) -> bool:
        if not self._scans or len(self._frames) < _BACKLOG_FRAMES:
            return True
        # Only at full speed would the whole recording go by while a scan is stored.
        return bool(self._scans[0][0].ending) and self._config.camera.replay != "fast"

    def _begin(self, wish: Wish, sighted: Sighted) -> Json:
        job = self._jobs.add("scan")
        self._scans.append((LiveScan(wish, sighted.track, self._config.learning), job))
        self._changed.notify_all()
        return {"job": job.id}

    def _scan(self, scan: LiveScan, job: Job, stop: threading.Event) -> Json:
        def tell(progress: Json, **more: object) -> None:
            self._publish("scan", {"job": job.id, **progress, **more})

        tell(scan.progress(), state="started")
        while seen := self._next_frame(scan, stop):
            if progress := scan.add(seen):
                tell(progress)
        tell(scan.progress(), state="finishing", ending=scan.ending)
        with self._renders.held_back():
            result = scan.finish()
            try:
                kept = self._keeper.keep(result, scan.wish, scan.track.id)
            except Exception as error:
                self.failure = (
                    self.failure if isinstance(error, Refused) else error_json(error)["message"]
                )
                raise
        self.failure = None
        self._sight.vouch(scan.track, kept["name"])
        kept = {**kept, "track": scan.track.id, "coverage": round(result.coverage, 3)}
        if kept["change"] != "nothing":
            self._publish("learned", {**kept, "from": "scan"})
            _log.info("learned %s, %.0f%% seen", kept["name"], 100 * result.coverage)
        return kept

    def _next_frame(self, scan: LiveScan, stop: threading.Event) -> Seen | None:
        with self._changed:
            while not (scan.ending or self._frames or self._last_frame or stop.is_set()):
                self._changed.wait(0.2)
            if stop.is_set() or not self._frames:
                scan.ending = "cancelled" if stop.is_set() else scan.ending or self._last_frame
            self._changed.notify_all()
            return None if scan.ending else self._frames.popleft()
