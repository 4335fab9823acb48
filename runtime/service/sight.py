"""One frame's step: segment, follow, encode what is new or changed, and settle the labels."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from ..config import Config
from ..frames import Frame
from ..geometry import transform
from ..labelling.labeller import Labeller, Sighted
from ..labelling.labels import Label
from ..link.control_messages import Json
from ..link.messages import Refused
from ..perception.segmentation import segment
from ..perception.tracks import Track, Tracks
from ..pipeline import Detection
from ..recognition.recognizer import Answer
from .knowledge import Knowledge
from .workspace import Workspace

__all__ = ["Seen", "Sight", "Sighted"]

MAX_NEW_PER_LIVE_FRAME = 4
_TIMED_FRAMES = 60


@dataclass(frozen=True)
class Seen:
    frame: Frame
    time_s: float  # on the source's own clock
    unix_s: float
    objects: list[Sighted]
    is_camera_still: bool
    has_depth: bool
    memory_version: int

    def find(self, track_id: int) -> Sighted | None:
        return next((each for each in self.objects if each.track.id == track_id), None)

    def choose(self, track_id: int | None) -> Sighted:
        """With no id, the object nearest the image's centre."""
        if track_id is None and self.objects:
            places_m = np.array([each.track.segment.position_m for each in self.objects])
            off_centre = np.linalg.norm(places_m[:, :2] / places_m[:, 2:], axis=1)
            return self.objects[int(off_centre.argmin())]
        if track_id is not None and (sighted := self.find(track_id)):
            return sighted
        ids = ", ".join(str(each.track.id) for each in self.objects)
        cause = "no object is in view" if track_id is None else f"track {track_id} is not in view"
        fix = f"choose from {ids}" if ids else "show it to the camera"
        raise Refused("unknown_track", cause, fix)

    def to_json(self, source: str) -> Json:
        return {
            "source": source,
            "frame": self.frame.name,
            "time": self.unix_s,
            "memory_version": self.memory_version,
            "objects": [*map(self.object_json, self.objects)],
            **({} if self.has_depth else {"problem": "no depth"}),
        }

    def object_json(self, sighted: Sighted) -> Json:
        found, pose = sighted.track.segment, self.frame.world_from_camera
        base_m = None if pose is None else transform(pose, found.position_m).round(4).tolist()
        return {
            "track": sighted.track.id,
            **Detection(sighted.answer, found).to_json(),
            "score": round(sighted.score, 4),  # of the label shown, which may not be the best
            "position_base_m": base_m,
            "pending": sighted.is_pending,
        }


class Sight:
    def __init__(self, knowledge: Knowledge, config: Config) -> None:
        self.workspace = Workspace(config)
        self._knowledge = knowledge
        self._tracks = Tracks()
        budget = config.recognition.encodings_per_frame
        self._labeller = Labeller(knowledge, lambda: Label(knowledge.threshold), budget)
        self._loads, self._version = 0, 0  # of the memory that every label has been judged by
        self._entries = knowledge.entries
        self._vouchers: deque[tuple[int, float, str]] = deque()
        self._stages_s: dict[str, deque[float]] = {
            stage: deque(maxlen=_TIMED_FRAMES) for stage in ("segment", "track", "recognize")
        }

    @property
    def encodings(self) -> int:
        return self._labeller.encodings

    @property
    def track_ids(self) -> set[int]:
        return self._tracks.ids

    def step(self, frame: Frame, time_s: float, unix_s: float, is_live: bool = False) -> Seen:
        """A live camera cannot wait, so a crowd of new objects takes it several frames."""
        has_depth = bool(frame.depth_m[::4].any() or frame.depth_m.any())
        with self._timed("segment"):
            frame = self.workspace.masked(frame)
            segments = [found for found in segment(frame) if self.workspace.holds(found, frame)]
        with self._timed("track"):
            tracks = self._tracks.update(frame, segments, time_s)
            self._labeller.follow(tracks, self._tracks.ids, is_live)
        with self._timed("recognize"):
            objects = self._labelled(frame, tracks, MAX_NEW_PER_LIVE_FRAME if is_live else None)
        is_still = self._tracks.is_camera_still
        return Seen(frame, time_s, unix_s, objects, is_still, has_depth, self._version)

    def again(self, seen: Seen) -> Seen:
        """The last frame, by the memory as it is now."""
        objects = self._labelled(seen.frame, [each.track for each in seen.objects], None)
        return replace(seen, objects=objects, memory_version=self._version)

    def vouch(self, track: Track, name: str) -> None:
        """Any thread may say that a track is this object, for as long as it is surely followed."""
        self._vouchers.append((track.id, track.time_s, name))

    def interrupt(self) -> None:
        self._tracks.clear()

    def stages_ms(self) -> dict[str, float | None]:
        """Means over the last frames."""
        times_s = {stage: own.copy() for stage, own in self._stages_s.items()}
        return {k: round(1000 * sum(v) / len(v), 2) if v else None for k, v in times_s.items()}

    def _labelled(self, frame: Frame, tracks: list[Track], max_new: int | None) -> list[Sighted]:
        is_loading = max_new is not None and self._loads_first_objects()
        if not is_loading:
            self._follow_memory()
            if self._knowledge.entries:
                return self._labeller.label(frame, tracks, max_new)
        return [Sighted(track, Answer(None, []), 0.0, is_loading) for track in tracks]

    def _loads_first_objects(self) -> bool:
        """Nothing is encoded for an empty memory. Loading a whole fleet's objects and then
        encoding all in view is too much for one live frame, so the next is the first to know them.
        """
        if self._knowledge.entries:
            return False
        self._knowledge.refresh()
        return bool(self._knowledge.entries)

    def _follow_memory(self) -> None:
        knowledge, labels = self._knowledge, self._labeller.labels
        vouchers = [self._vouchers.popleft() for _ in range(len(self._vouchers))]
        loads, version = knowledge.refresh()  # after taking them, so that it knows their names
        for track_id, as_of_s, name in vouchers:
            if name in knowledge.entries and track_id in labels:
                labels[track_id].vouch(name, as_of_s)
        if self._loads == loads:
            return
        entries = knowledge.entries
        for label in labels.values():
            if label.vouched not in entries:
                label.vouched = None
        self._labeller.rejudge(lambda name: entries.get(name) != self._entries.get(name))
        self._loads, self._version, self._entries = loads, version, entries

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        began_s = time.perf_counter()
        yield
        self._stages_s[stage].append(time.perf_counter() - began_s)
