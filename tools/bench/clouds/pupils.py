"""The product's two recognisers, as the teacher meets them.

It asks only about classes that it has taught, so the answer is the closest candidate.
"""

from collections.abc import Sequence
from pathlib import Path

from firstsight.runtime.capture.clouds import load_cloud
from firstsight.runtime.memory.store import Memory
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.recognition.orthographic.describer import Describer
from firstsight.runtime.recognition.orthographic.recognizer import CloudRecognizer
from firstsight.runtime.recognition.recognizer import Recognizer
from firstsight.runtime.recognition.views import stored_view

from ...datasets.cache import described
from ...datasets.classes import Picture


class CloudPupil:
    def __init__(self, describer: Describer, memory: Memory) -> None:
        self._recognizer = CloudRecognizer(describer, memory)

    def teach(self, name: str, views: Sequence[Path]) -> None:
        self._recognizer.teach(name, map(load_cloud, views))

    def closest(self, view: Path) -> str | None:
        return self._recognizer.ask(load_cloud(view)).closest


class PhotoPupil:
    def __init__(self, encoder: Encoder, memory: Memory) -> None:
        self._encoder, self._memory = encoder, memory
        self._recognizer = Recognizer(encoder, memory)

    def teach(self, name: str, views: Sequence[Picture]) -> None:
        crops = [view.crop() for view in views]
        own = zip(crops, described(self._encoder, crops), strict=True)
        stored = [stored_view(description, crop.to_webp(), "photo") for crop, description in own]
        self._memory.add(name, stored, encoder_id=self._encoder.pack.manifest.encoder_id)

    def closest(self, view: Picture) -> str | None:
        self._recognizer.refresh()
        return self._recognizer.judge(described(self._encoder, [view])).closest
