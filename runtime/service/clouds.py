"""Point clouds in the service: those of the objects in view, and files that a client names."""

import threading
from dataclasses import dataclass

import numpy as np

from ..capture.sources import open_cloud_sources
from ..cloud import Cloud
from ..config import Config
from ..frames import Array, Frame
from ..geometry import project
from ..link import control_messages as ask
from ..link.control_messages import Json
from ..memory.store import Addition, CloudView, Memory, check_name
from ..perception.segmentation import Segment
from ..pipeline import Detection
from ..recognition.orthographic.describer import Describer, kept
from ..recognition.orthographic.recognizer import CloudRecognizer
from ..recognition.recognizer import Answer

MAX_FILES = 1000


@dataclass(frozen=True)
class CloudDescription:
    features: Array


def cloud_of(frame: Frame, found: Segment) -> Cloud:
    last_xy = frame.intrinsics.width - 1, frame.intrinsics.height - 1
    x, y = np.rint(project(found.points_m, frame.intrinsics)).astype(int).clip(0, last_xy).T
    return Cloud(frame.name, found.points_m, frame.color_rgb[y, x])


class CloudSense:
    """Shared by the threads. It loads at first use, so a robot without clouds needs no pack."""

    def __init__(self, config: Config, memory: Memory) -> None:
        self.is_live = config.recognition.description == "cloud"
        self._config, self._memory = config, memory
        self._lock = threading.RLock()
        self._loaded: CloudRecognizer | None = None

    @property
    def recognizer(self) -> CloudRecognizer:
        with self._lock:
            if self._loaded is None:
                describer = Describer(self._config.clouds.recipe, self._config.providers)
                self._loaded = CloudRecognizer(describer, self._memory)
            return self._loaded

    def describe(self, cloud: Cloud) -> CloudDescription:
        return CloudDescription(self.recognizer.describer.features(kept(cloud)))

    def view(self, cloud: Cloud) -> CloudView:
        return self.recognizer.describer.view(kept(cloud))

    def judge(self, description: CloudDescription) -> Answer:
        with self._lock:
            self.recognizer.refresh()
            return self.recognizer.judge(description.features)

    def label_of(self, view: CloudView) -> str | None:
        return self.judge(CloudDescription(view.vector)).label

    def answer(self, request: ask.Ask) -> Json:
        """What `recognize` prints for each."""
        clouds = open_cloud_sources(request.sources, request.unit, MAX_FILES)
        answers = [
            {
                "source": str(path),
                "frame": cloud.name,
                "objects": [Detection(self.judge(self.describe(cloud))).to_json()],
            }
            for path, cloud in zip(clouds.paths, clouds.clouds(), strict=True)
        ]
        return {"answers": answers}

    def store(self, request: ask.Teach | ask.Correct) -> Json:
        """A correction stores only those that need it."""
        name = check_name(request.name)
        clouds = open_cloud_sources(request.sources, request.unit, MAX_FILES)
        views = [*map(self.view, clouds.clouds())]
        if isinstance(request, ask.Correct):
            wrong = [view for view in views if self._is_wrong(name, view)]
            stored = self._memory.relabel(name, wrong) if wrong else 0
        else:
            self._memory.add_all([Addition(name, views)])
            stored = len(views)
        return {"name": name, "asked": len(clouds.paths), "stored": stored}

    def _is_wrong(self, name: str, view: CloudView) -> bool:
        with self._lock:
            self.recognizer.refresh()
            return self.recognizer.is_wrong(name, view)
