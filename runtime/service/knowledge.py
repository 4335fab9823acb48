"""The memory as the running service knows it, shared by its threads."""

import threading

from ..errors import FirstsightError
from ..frames import Frame
from ..memory.database import reading
from ..memory.rows import encoder_of
from ..memory.store import Entry, Memory
from ..perception.segmentation import Segment
from ..recognition.description import Description
from ..recognition.encoder import Encoder
from ..recognition.recognizer import Answer, Recognizer


class Knowledge:
    def __init__(self, encoder: Encoder, memory: Memory) -> None:
        self.encoder = encoder
        self.memory = memory
        self.entries: dict[str, Entry] = {}
        self.version = 0
        self._loads = 0
        self._lock = threading.Lock()
        self._recognizer = Recognizer(encoder, memory)
        self._is_current = False
        self.refresh()

    @property
    def threshold(self) -> float:
        return self._recognizer.threshold

    @property
    def provisional_count(self) -> int:
        return sum(entry.is_provisional for entry in self.entries.values())

    def refresh(self) -> tuple[int, int]:
        """Follow whatever any process has stored. After a failure, each call tries again.

        Returns a count that rises whenever earlier answers may have gone stale, and the version.
        """
        with self._lock:
            if self._is_current and self.memory.stamp() == self._stamp:
                return self._loads, self.version
            has_failed = self._loads and not self._is_current
            self._is_current = False
            self._stamp: object = self.memory.stamp()
            version, entries = self.memory.version(), self.memory.entries()
            self._require_own_encoder()
            if has_failed:
                self._recognizer = Recognizer(self.encoder, self.memory)
            self._recognizer.refresh()
            self.version, self.entries = version, {entry.name: entry for entry in entries}
            self._loads += 1
            self._is_current = True
            return self._loads, version

    def describe(self, frame: Frame, found: Segment) -> Description:
        return self.encoder.encode(found.crop(frame))

    def judge(self, description: Description) -> Answer:
        with self._lock:
            return self._recognizer.judge([description])

    def _require_own_encoder(self) -> None:
        with reading(self.memory.path) as db:
            held, length = encoder_of(db, self.memory.path)
        if length and held != self.encoder.pack.manifest.encoder_id:
            raise FirstsightError(
                f"the memory has moved to the encoder {held}, which this service does not run",
                "restart the service with that pack, as --model or as model in config.toml",
            )
