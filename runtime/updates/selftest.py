"""What an update must show that it can do: before the switch, and again after it.

Heads and describers are imported where they are used: numba takes longer than a small pull.
"""

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from ..cloud import Cloud
from ..crops import CROP_PIXELS, Crop, cut_out
from ..errors import FirstsightError
from ..link.messages import Refused
from ..memory.clouds import cloud_index, read_clouds
from ..memory.snapshot import Snapshot
from ..memory.store import Memory
from ..recognition.description import Description
from ..recognition.encoder import Encoder
from .formats import REPUBLISH, unsound
from .parcels import Unpacked

if TYPE_CHECKING:
    from ..recognition.orthographic.describer import Describer
    from ..recognition.recognizer import Answer

# Compression and int8 move a crop's features far less, and another encoder's are unrelated.
_SAME_ENCODER_COSINE = 0.6
_SAME_DESCRIBER_GAP = 0.9  # of the features' length, as between unit vectors of that cosine
_TRIED_VIEWS = 3
_PROBED_OBJECTS = 4


def check_pack(encoder: Encoder) -> None:
    """Its head must know a picture that it was just taught, and not take noise for it."""
    from ..recognition.heads import load_head
    from ..recognition.known import Known

    head, taught = load_head(encoder.pack), encoder.encode(encoder.pack.reference_crop())
    noise = np.random.default_rng(0).integers(256, size=(CROP_PIXELS // 4,) * 2 + (3,))
    stranger = encoder.encode(cut_out(noise.astype(np.uint8), None))
    known = Known.of({"taught": [taught]})
    if head.scores(known, taught).get("taught", 0) < head.threshold:
        raise FirstsightError("its head does not know a picture that it was taught", REPUBLISH)
    if head.scores(known, stranger).get("taught", 0) >= head.threshold:
        raise FirstsightError("its head takes noise for an object", REPUBLISH)


def check_features(encoder: Encoder, name: str, unpacked: Unpacked) -> None:
    """The encoder's name on an object is only a claim, so some of its crops are encoded here."""
    views = [view for view in unpacked.views if view.crop_webp][:_TRIED_VIEWS]
    cosines = (encoder.run(Crop.from_webp(view.crop_webp))[0] @ view.features for view in views)
    if views and not any(cosine >= _SAME_ENCODER_COSINE for cosine in cosines):
        fault = f"its features are not what the encoder {unpacked.encoder_id} makes of its crops"
        raise unsound(f"the object {name!r}", fault)


def check_memory(
    encoder: Encoder, memory: Memory, new_names: Collection[str], with_head: bool
) -> None:
    """Open the memory as a robot does, and read stored views back, new and old.

    The pack's head judges them too, unless it is the one that the robot has been running.
    """
    snapshot = Snapshot(memory.path, encoder.pack.manifest.encoder_id)
    indices = {name: index for index, name in enumerate(snapshot.names)}
    names = _probed(snapshot.names, new_names)
    views = snapshot.details([(indices[name], 0) for name in names])
    queries = {
        name: Description.from_bytes(view.patches, view.features, view.width_m)
        for name, view in zip(names, views, strict=True)
        if view  # else it was forgotten just now
    }
    if with_head:
        from ..recognition.recognizer import Recognizer

        recognizer = Recognizer(encoder, memory)
        for name, query in queries.items():
            _require_answer(name, recognizer.judge([query]))


def check_clouds(describer: "Describer", memory: Memory, new_names: Collection[str]) -> None:
    """Describe stored clouds from their points, and judge them among all the others."""
    from ..recognition.orthographic.recognizer import CloudRecognizer

    recognizer, index = CloudRecognizer(describer, memory), cloud_index(memory.path)
    names = {index[name][0]: name for name in _probed(index, new_names)}
    for digest, view in read_clouds(memory.path, [*names]).items():
        features = describer.features(Cloud.from_bytes(view.content))
        if view.describer_id == describer.id:
            stored = view.vector.astype(float)
            if np.linalg.norm(stored - features) > _SAME_DESCRIBER_GAP * np.linalg.norm(features):
                cause = (
                    f"a cloud of {names[digest]!r} has features that are not those of its points"
                )
                raise Refused("self_test", cause, REPUBLISH)
        _require_answer(names[digest], recognizer.judge(features))


def _probed(names: Collection[str], new_names: Collection[str]) -> list[str]:
    new = [name for name in names if name in new_names]
    old = [name for name in names if name not in new_names]
    return [*new[:_PROBED_OBJECTS], *old[:1]]


def _require_answer(name: str, answer: "Answer") -> None:
    if not (answer.candidates and np.isfinite([each.score for each in answer.candidates]).all()):
        raise Refused("self_test", f"a stored view of {name!r} finds no object", REPUBLISH)
