"""The memory as the running service knows it, shared by its threads."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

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
from .packs import Encoders, wanted_packs

Result = TypeVar("Result")

_FOLLOWING_PATIENCE_S = 30.0


class Knowledge:
    def __init__(self, encoder: Encoder, memory: Memory, config: Config | None = None) -> None:
        self._config = config or Config()
        self.memory = memory
        self.encoders = Encoders(encoder, self._config, memory)
        self.clouds = CloudSense(self._config, memory)
        self._packs = wanted_packs(memory)
        self._packs_stamp: object = ()
        self._stamp: tuple[int, int, int] | None = None
        self.entries: dict[str, Entry] = {}
        self.version = 0
        self._loads = 0
        self._lock = threading.Lock()
        self._recognizer = Recognizer(encoder, memory)
        self._is_current = False
        self.refresh()

    @property
    def encoder(self) -> Encoder:
        return self.encoders.running

    @property
    def encoder_id(self) -> str:
        return self.encoder.pack.manifest.encoder_id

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
            before, self._stamp = self._stamp, self.memory.stamp()
            if self._is_current and before == self._stamp:
                return self._loads, self.version
            has_failed = self._loads and not self._is_current
            is_same_file = (
                self._is_current and before and self._stamp and before[0] == self._stamp[0]
            )
            self._is_current = False
            version = self.memory.version()
            if is_same_file and version == self.version:  # an update is being staged, unseen
                self._is_current = True
                return self._loads, version
            entries = self.memory.entries()
            self._require_own_encoder()
            if has_failed:
                self._recognizer = Recognizer(self.encoder, self.memory)
            self._recognizer.refresh()
            self.version, self.entries = version, {entry.name: entry for entry in entries}
            self._loads += 1
            self._is_current = True
            return self._loads, version

    def follow_packs(self) -> bool:
        """Between two frames, take up the packs of an update. True if descriptions are now void."""
        if (stamp := self.memory.stamp()) == self._packs_stamp:
            return False
        is_changed = False
        if (wanted := wanted_packs(self.memory)) != self._packs:
            encoder = self.encoders.due(wanted)
            is_changed = encoder.pack.manifest != self.encoder.pack.manifest
            with self._lock:
                if is_changed:
                    self._recognizer = Recognizer(encoder, self.memory)
                self.encoders.running = self.encoders.spare = encoder
            if wanted[2] != self._packs[2]:
                self.clouds = CloudSense(self._config, self.memory)
                is_changed |= self.clouds.is_live
            self._packs = wanted
        self._packs_stamp = stamp
        return is_changed

    def is_behind(self) -> bool:
        """Whether an update has picked other packs since `follow_packs`."""
        with suppress(FirstsightError):
            return wanted_packs(self.memory) != self._packs
        return False

    def across_packs(self, work: Callable[[str], Result]) -> Result:
        """`work` is given the encoder's id. It is redone if an update changes that meanwhile."""
        encoder_id = self.encoder_id
        try:
            return work(encoder_id)
        except FirstsightError:
            deadline_s = time.monotonic() + _FOLLOWING_PATIENCE_S
            while self.is_behind() and time.monotonic() < deadline_s:
                time.sleep(0.1)
            if self.encoder_id == encoder_id:
                raise
        return work(self.encoder_id)

    def describe(self, frame: Frame, found: Segment) -> Description | CloudDescription:
        """Of its picture or its points, as configured. Only `judge` looks into it."""
        if self.clouds.is_live:
            return self.clouds.describe(cloud_of(frame, found))
        return self.encoder.encode(found.crop(frame))

    def judge(self, description: Description | CloudDescription) -> Answer:
        if isinstance(description, CloudDescription):
            return self.clouds.judge(description)
        with self._lock:
            if len(description.features) != self.encoder.pack.manifest.feature_length:
                raise FirstsightError("the model pack has just changed", "try again")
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
        if length and held != self.encoder_id:
            raise FirstsightError(
                f"the memory has moved to the encoder {held}, which this service does not run",
                "restart the service with that pack, as --model or as model in config.toml",
            )
