"""What an update must show that it can do: before the switch, and again after it."""

from collections.abc import Collection

import numpy as np

from ..crops import CROP_PIXELS, Crop, cut_out
from ..errors import FirstsightError
from ..link.messages import Refused
from ..memory.snapshot import Snapshot
from ..memory.store import Memory
from ..recognition.description import Description
from ..recognition.encoder import Encoder
from ..recognition.heads import load_head
from ..recognition.known import Known
from ..recognition.recognizer import Recognizer
from .formats import REPUBLISH, unsound
from .parcels import Unpacked

# Compression and int8 move a crop's features far less, and another encoder's are unrelated.
_SAME_ENCODER_COSINE = 0.6
_TRIED_VIEWS = 3
_PROBED_OBJECTS = 4


def check_pack(encoder: Encoder) -> None:
    """Its head must know a picture that it was just taught, and not take noise for it."""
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


def check_memory(encoder: Encoder, memory: Memory, new_names: Collection[str]) -> None:
    """Open the memory as a robot does, and have it judge stored views, new and old."""
    recognizer = Recognizer(encoder, memory)
    snapshot = Snapshot(memory.path, encoder.pack.manifest.encoder_id)
    new = [index for index, name in enumerate(snapshot.names) if name in new_names]
    old = [index for index, name in enumerate(snapshot.names) if name not in new_names]
    probes = [(index, 0) for index in (*new[:_PROBED_OBJECTS], *old[:1])]
    for (index, _), view in zip(probes, snapshot.details(probes), strict=True):
        if view:  # else it was forgotten just now
            query = Description.from_bytes(view.patches, view.features, view.width_m)
            if not recognizer.judge([query]).candidates:
                cause = f"a stored view of {snapshot.names[index]!r} finds no object"
                raise Refused("self_test", cause, REPUBLISH)
