"""Frames from a camera or a recording, read on a thread of their own, through any outage."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Literal

from ..capture.recording import Mode, Recording, TimedFrame
from ..capture.sources import open_source
from ..config import Camera
from ..errors import FirstsightError
from ..frames import Frame
from ..link.control_messages import Json, error_json
from ..paths import is_camera

State = Literal["opening", "streaming", "silent", "lost", "ended", "failed"]

_RETRY_S = (0.5, 5.0)  # the first wait, and the longest
_SILENT_S = 2.0
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Captured:
    frame: Frame
    time_s: float  # a recording's clock counts frames, so that it plays alike on any machine
    unix_s: float


class Feed:
    """It holds one frame. A newer one replaces it, unless the source is one that can wait."""

    def __init__(self, camera: Camera, loop: bool, stop: threading.Event) -> None:
        """A recording that cannot be opened is refused here. A camera may be plugged in later."""
        self._camera, self._stop = camera, stop
        self._is_camera = is_camera(camera.source)
        self._repeats = loop or self._is_camera
        self.is_live = self._is_camera or camera.replay == "live"
        self.is_paused = False
        self._mode = Mode(camera.color_size, camera.depth_size, camera.fps, camera.silence_s)
        self._recording = None if self._is_camera else self._open()
        if self._is_camera:
            from ..capture import realsense  # noqa: F401 (a missing SDK will not come by waiting)
        self._state: State = "opening"
        self._problem: str | None = None
        self._changed = threading.Condition()
        self._slot: Captured | None = None
        self._asked_s: float | None = None  # since when the source owes a frame
        self._frames = self._dropped = self._outages = 0
        self._size: tuple[int, int] | None = None

    @property
    def state(self) -> State:
        if self._slot:
            return "streaming"
        asked_s, limit_s = (
            self._asked_s,
            min(_SILENT_S + 1 / self._camera.fps, self._camera.silence_s),
        )
        is_silent = asked_s is not None and time.monotonic() - asked_s > limit_s
        return "silent" if self._state == "streaming" and is_silent else self._state

    def status(self) -> Json:
        return {
            "source": self._camera.source,
            "state": self.state,
            "problem": self._problem,
            "size": self._size,
            "frames": self._frames,
            "dropped": self._dropped,
            "outages": self._outages,
        }

    def take(self, timeout_s: float) -> Captured | None:
        with self._changed:
            self._changed.wait_for(lambda: self._slot, timeout_s)
            captured, self._slot = self._slot, None
            self._changed.notify_all()
        if captured and not self.is_live:
            return replace(captured, unix_s=time.time())  # it has waited until now
        return captured

    def run(self) -> None:
        wait_s = _RETRY_S[0]
        while not self._stop.is_set():
            frames_before = self._frames
            try:
                for captured in self._played(self._recording or self._open()):
                    self._put(captured)
                self._state = "ended"
                return
            except (FirstsightError, OSError) as error:
                self._fail(error_json(error)["message"])
            if not self._repeats:
                return
            wait_s = _RETRY_S[0] if self._frames > frames_before else min(2 * wait_s, _RETRY_S[1])
            self._stop.wait(wait_s)

    def _open(self) -> Recording:
        recording = open_source(self._camera.source, mode=self._mode)
        if not isinstance(recording, Recording):
            raise FirstsightError(
                f"{self._camera.source} has no depth frames",
                "give a camera, a recording or an RGB-D folder",
            )
        return recording

    def _played(self, recording: Recording) -> Iterator[Captured]:
        period_s, due_s, number = 1 / self._camera.fps, 0.0, None
        for frame in self._read(recording):
            if recording.live:
                # A gap in the numbers is frames that came while this thread was busy.
                self._dropped += 0 if number is None else max(int(frame.name) - number - 1, 0)
                number = int(frame.name)
                unix_s = frame.unix_s if isinstance(frame, TimedFrame) else None
                yield Captured(frame, time.monotonic(), unix_s or time.time())
                continue
            if self._camera.replay != "fast":
                now_s = time.monotonic()
                due_s = max(due_s + period_s, now_s - period_s)
                self._stop.wait(due_s - now_s)
            yield Captured(frame, self._frames * period_s, time.time())

    def _read(self, recording: Recording) -> Iterator[Frame]:
        while True:
            self._asked_s = time.monotonic()
            with closing(recording.frames()) as frames:
                for frame in frames:
                    self._asked_s = None
                    yield frame
                    if self._stop.is_set():
                        return
                    self._asked_s = time.monotonic()
            if not self._repeats or self._stop.is_set():
                return

    def _put(self, captured: Captured) -> None:
        with self._changed:
            while self._slot and not self.is_live and not self._stop.is_set():
                self._changed.wait(0.2)
            self._dropped += self._slot is not None and not self.is_paused
            # A frame that outlasted a pause would be stale, and would hide an outage meanwhile.
            self._slot = None if self.is_live and self.is_paused else captured
            self._frames += 1
            self._changed.notify_all()
        if self._problem:
            _log.info("the camera is back")
        self._state, self._problem = "streaming", None
        self._size = captured.frame.intrinsics.width, captured.frame.intrinsics.height

    def _fail(self, problem: str) -> None:
        if problem != self._problem:
            _log.warning("warning: %s", problem)
        self._outages += self._state == "streaming"
        self._state, self._problem = "lost" if self._repeats else "failed", problem
        self._recording = None
