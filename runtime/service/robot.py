"""The warm service: its parts, and the loop over frames."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ..config import Config
from ..errors import FirstsightError
from ..link.control_messages import Json, error_json
from ..link.messages import Refused
from ..memory.store import Memory
from ..paths import home_dir, memory_path
from ..recognition.encoder import Encoder
from ..scanning.devices import choose_device
from .curiosity import Curiosity
from .feed import Captured, Feed
from .jobs import Jobs, Publish
from .keeping import Keeper, full_words
from .knowledge import Knowledge
from .learner import Learner
from .packs import pack_to_run
from .poses import HeadPoses
from .renders import Renders
from .sight import Seen, Sight
from .systemd import Watchdog
from .updating import Updates, before_warming
from .warming import warm_up

_IDLE_S = 0.1
_RATE_OVER_S = _CATCH_UP_S = 2.0
_STALLED_S = 5.0
_STALL = "the loop over frames has stalled", "if that lasts, restart the service"
_log = logging.getLogger(__name__)


class Robot:
    def __init__(
        self, config: Config, loop: bool, jobs: Jobs, publish: Publish, stop: threading.Event
    ) -> None:
        self.config, self.publish, self._stop = config, publish, stop
        self.feed = Feed(config.camera, loop, stop)
        before_warming(config)
        memory = Memory(memory_path())
        pack = pack_to_run(config, memory)
        self.knowledge = Knowledge(Encoder(pack, providers=config.providers), memory, config)
        warm_up(self.knowledge, config)
        self.poses = HeadPoses()
        self.sight = Sight(self.knowledge, config)
        self.renders = Renders(home_dir(), self.knowledge, config.learning.rendered_views, publish)
        self.keeper = Keeper(self.knowledge, self.renders, config.learning)
        self._curiosity = Curiosity(self.knowledge, self.sight.workspace, config.learning)
        self.learner = Learner(
            self.sight, self._curiosity, self.keeper, self.renders, jobs, publish, config
        )
        self.updates = Updates(config, self.knowledge, jobs, publish, self.catch_up)
        self._seen: Seen | None = None
        self._failure: str | None = None
        self._done_s: deque[float] = deque(maxlen=2000)
        self._frames = 0
        self._latency_s = 0.0
        self._strangers: set[int] = set()
        self._version = self.knowledge.version
        self._is_drained = False
        self._turns, self._turned = 0, threading.Condition()
        self._turn_began_s = time.monotonic()

    def loops(self) -> dict[str, Callable[[], None]]:
        """One for each thread."""
        return {
            "camera": self.feed.run,
            "frames": self._run,
            "scans": partial(self.learner.run, self._stop),
            "renders": partial(self.renders.run, self._stop),
            "link": partial(self.renders.watch_link, self._stop),
            "updates": partial(self.updates.run, self._stop),
        }

    @property
    def is_done(self) -> bool:
        """The recording is over, and all that it showed is learned."""
        is_rendered = not self.renders.waiting or self.renders.failure is not None
        return self._is_drained and not self.learner.status() and is_rendered

    def latest(self) -> Seen:
        """Never a stale frame: an outage must not look like a scene that stands still."""
        camera = self.feed.status()
        if self.feed.is_paused:
            raise Refused("paused", "the service is paused", "send resume")
        if self._failure:
            raise Refused("failed", "frames cannot be recognised", self._failure)
        if self._is_stalled():
            raise Refused("no_frame", *_STALL)
        if self._seen is None or camera["state"] not in ("streaming", "ended"):
            cause = f"there is no frame, as the camera's state is {camera['state']}"
            raise Refused("no_frame", cause, camera["problem"] or "try again in a moment")
        return self._seen

    def catch_up(self) -> None:
        """Wait for a whole turn of the loop, after which `latest` shows a change just made."""

        def is_shown() -> bool:
            """With a slow camera, some turns have no frame."""
            seen = self._seen
            return seen is None or seen.memory_version == self.knowledge.version

        with self._turned:
            wanted = self._turns + 2
            self._turned.wait_for(lambda: self._turns >= wanted and is_shown(), _CATCH_UP_S)

    def status(self) -> Json:
        knowledge, encoder, camera = self.knowledge, self.knowledge.encoder, self.feed.status()
        now_s, device = time.monotonic(), choose_device()  # which the warm-up has found
        recent_s = [done_s for done_s in self._done_s.copy() if done_s > now_s - _RATE_OVER_S]
        return {
            "paused": self.feed.is_paused,
            "problems": self._problems(camera),
            "camera": camera,
            "fps": round(len(recent_s) / _RATE_OVER_S, 1),
            "frames": self._frames,
            "encodings": self.sight.encodings,
            "stages_ms": self.sight.stages_ms(),
            "latency_ms": round(1000 * self._latency_s, 1),
            "model": encoder.pack.manifest.name,
            "provider": encoder.provider,
            "precision": encoder.precision,
            "rejected_providers": encoder.rejected,
            "scan_device": {"name": device.name, "detail": device.detail},
            "memory": {
                "version": knowledge.version,
                "objects": len(knowledge.entries),
                "provisional": knowledge.provisional_count,
            },
            "auto_learn": self.config.auto_learn,
            "scan": self.learner.status(),
            "queues": {"scan_frames": self.learner.waiting_frames, "renders": self.renders.waiting},
            "link": self.renders.link,
            "updates": self.updates.status(),
        }

    def _is_stalled(self) -> bool:
        """A recording waits for the loop, so its last frame does not go stale."""
        return self.feed.is_live and time.monotonic() > self._turn_began_s + _STALLED_S

    def _problems(self, camera: Json) -> list[str]:
        problems = [camera["problem"], self._failure, self.learner.failure, self.renders.failure]
        if self._is_stalled():
            problems.append("; ".join(_STALL))
        if camera["state"] == "silent":
            problems.append("the camera sends no frames; check its cable")
        if self.config.auto_learn and self._curiosity.is_full:
            problems.append("; ".join(full_words(self.config.learning.max_provisional)))
        if (seen := self._seen) and not seen.has_depth:
            problems.append("the frames have no depth; check that the lens is clear")
        if seen and self.sight.workspace.needs_pose and seen.frame.world_from_camera is None:
            problems.append("boxes in the base frame are off, and so is learning; send poses")
        return [problem for problem in problems if problem]

    def _run(self) -> None:
        watchdog = Watchdog()
        while not self._stop.is_set():
            self._turn_began_s = time.monotonic()
            try:
                self._turn()
                self._failure = None
            except (FirstsightError, OSError) as error:
                self._fail(error)
            except Exception as error:
                # One odd frame is survived. If it lasts, as a GPU's fault does, systemd restarts.
                self._fail(error, is_bug=True)
                continue
            if self._version != self.knowledge.version:
                self._version = self.knowledge.version
                self.publish("memory", {"memory_version": self._version})
            watchdog.progressed()
            with self._turned:
                self._turns += 1
                self._turned.notify_all()

    def _turn(self) -> None:
        captured = None
        if self.feed.is_paused:
            self._stop.wait(_IDLE_S)
        else:
            captured = self.feed.take(_IDLE_S)
        work = partial(self._step, captured) if captured else self._idle
        self._follow_packs()
        try:
            work()
        except FirstsightError:
            if not self.knowledge.is_behind():
                raise
            self._follow_packs()  # the switch fell within this frame
            work()

    def _follow_packs(self) -> None:
        """A label's last view is of no use to another pack, so every track begins anew."""
        if self.knowledge.follow_packs():
            self.sight.interrupt()
            if self.feed.state == "ended" and (seen := self._seen):
                self._seen = self.sight.step(seen.frame, seen.time_s, seen.unix_s)

    def _step(self, captured: Captured) -> None:
        frame, is_live = captured.frame, self.feed.is_live
        if (pose := self.poses.at(captured.unix_s)) is not None:
            frame = replace(frame, world_from_camera=pose)
        seen = self._seen = self.sight.step(frame, captured.time_s, captured.unix_s, is_live)
        self.publish("objects", seen.to_json(self.config.camera.source))
        self._latency_s = time.time() - captured.unix_s
        self._done_s.append(time.monotonic())
        self._frames += 1
        self._announce_strangers(seen)
        self.learner.offer(seen, can_wait=not is_live)

    def _idle(self) -> None:
        state = self.feed.state
        if state == "ended" and not self.feed.is_paused:
            self.learner.interrupt("source_ended")
        elif state != "streaming" or self.feed.is_paused:
            self._lose_sight()
        self.knowledge.refresh()
        if state == "ended" and self._seen:
            self._seen = self.sight.again(self._seen)
        self._is_drained = state in ("ended", "failed")

    def _lose_sight(self) -> None:
        self.learner.interrupt("left")
        if self.feed.state != "ended":
            self.sight.interrupt()
            self._seen = None

    def _fail(self, error: Exception, is_bug: bool = False) -> None:
        if (failure := error_json(error)["message"]) != self._failure:
            _log.warning("warning: %s", failure, exc_info=error if is_bug else None)
        self._failure = failure
        self._lose_sight()
        self._is_drained = self.feed.state in ("ended", "failed")
        self._stop.wait(0.5)

    def _announce_strangers(self, seen: Seen) -> None:
        """Once for each track that stays unknown for a moment."""
        for each in seen.objects:
            is_unknown = each.answer.label is None and not each.is_pending
            is_steady = each.track.steady_s >= self.config.learning.steady_s
            if is_unknown and is_steady and each.track.id not in self._strangers:
                self._strangers.add(each.track.id)
                self.publish("unknown", {**seen.object_json(each), "time": seen.unix_s})
        self._strangers &= self.sight.track_ids
