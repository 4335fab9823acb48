"""The memory as the running service knows it, shared by its threads."""

import threading
from collections.abc import Sequence
from typing import Any

from ..cloud import Cloud
from ..config import Config
from ..crops import Crop
from ..errors import FirstsightError
from ..frames import Frame
from ..memory.database import reading
from ..memory.rows import encoder_of
from ..memory.store import CloudView, Entry, Memory, View
from ..perception.segmentation import Segment
from ..recognition.description import Description
from ..recognition.encoder import Encoder
from ..recognition.recognizer import Answer, Recognizer
from ..recognition.views import encoded_view
from .clouds import CloudDescription, CloudSense, cloud_of


class Knowledge:
    def __init__(self, encoder: Encoder, memory: Memory, config: Config | None = None) -> None:
        self.encoder = encoder
        self.memory = memory
        self.clouds = CloudSense(config or Config(), memory)
        self.entries: dict[str, Entry] = {}
        self.version = 0
        self._loads = 0
        self._lock = threading.Lock()
        self._recognizer = Recognizer(encoder, memory)
        self._is_current = False
        self.refresh()

    @property
    def threshold(self) -> float:
        return (self.clouds.recognizer if self.clouds.is_live else self._recognizer).threshold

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

    def describe(self, frame: Frame, found: Segment) -> Any:
        """Of its picture or its points, as configured. Only `judge` looks into it."""
        if self.clouds.is_live:
            return self.clouds.describe(cloud_of(frame, found))
        return self.encoder.encode(found.crop(frame))

    def judge(self, description: Description | CloudDescription) -> Answer:
        if isinstance(description, CloudDescription):
            return self.clouds.judge(description)
        with self._lock:
            return self._recognizer.judge([description])

    def views_of(self, crops: Sequence[Crop], clouds: Sequence[Cloud]) -> list[View | CloudView]:
        """What the memory is to keep of an object that the camera has seen."""
        if self.clouds.is_live:
            return [*map(self.clouds.view, clouds)]
        return [encoded_view(self.encoder, crop, "camera") for crop in crops]

    def label_of(self, view: View | CloudView) -> str | None:
        if isinstance(view, CloudView):
            return self.clouds.label_of(view)
        return self.judge(Description.from_bytes(view.patches, view.features, view.width_m)).label

    def _require_own_encoder(self) -> None:
        with reading(self.memory.path) as db:
            held, length = encoder_of(db, self.memory.path)
        if length and held != self.encoder.pack.manifest.encoder_id:
            raise FirstsightError(
                f"the memory has moved to the encoder {held}, which this service does not run",
                "restart the service with that pack, as --model or as model in config.toml",
            )
