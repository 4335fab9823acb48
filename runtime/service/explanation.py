"""Why an object in view has its label: the stored views or clouds that are most like it."""

from dataclasses import asdict
from pathlib import Path

import numpy as np

from ..cloud import Cloud
from ..crops import cut_out
from ..frames import Array
from ..labelling.labels import Grounds
from ..link.control_messages import Json
from ..memory import browsing
from ..memory.clouds import cloud_index, read_clouds
from ..recognition.description import Description
from ..recognition.recognizer import Compared
from ..rendering.previews import dots
from .clouds import CloudDescription
from .knowledge import Knowledge
from .sight import Seen

_SHOWN_VIEWS = 5
_MAX_SEARCHED_CLOUDS = 256  # of an object, the newest


def explain(knowledge: Knowledge, seen: Seen, track_id: int) -> Json:
    """Nothing is ranked again: the head has noted which views it was shown."""
    sighted = seen.choose(track_id)
    grounds, found = sighted.grounds, sighted.track.segment
    crop = cut_out(grounds.window_rgb, grounds.mask) if grounds else found.crop(seen.frame)
    own = seen.object_json(sighted)
    evidence = _evidence(knowledge, grounds, [each["label"] for each in own["candidates"]])
    return {
        **{key: own[key] for key in ("track", "label", "score", "pending")},
        "threshold": round(knowledge.threshold, 4),
        "vouched": sighted.is_vouched,
        "crop_webp": crop.to_webp(),
        "has_pictures": grounds is not None and isinstance(grounds.description, Description),
        "candidates": [a | b for a, b in zip(own["candidates"], evidence, strict=True)],
    }


def _evidence(knowledge: Knowledge, grounds: Grounds | None, names: list[str]) -> list[Json]:
    path = knowledge.memory.path
    if grounds and isinstance(grounds.description, CloudDescription):
        index, features = cloud_index(path), grounds.description.features
        return [_clouds_json(knowledge, features, index.get(name, [])) for name in names]
    compared = {c.label: c.compared for c in grounds.answer.candidates} if grounds else {}
    return [_compared_json(path, compared.get(name)) for name in names]


def _clouds_json(knowledge: Knowledge, features: Array, digests: list[bytes]) -> Json:
    """A cloud is compared with every stored one, so the most similar can be found afterwards."""
    path, describer_id = knowledge.memory.path, knowledge.clouds.recognizer.describer.id
    views = read_clouds(path, digests[-_MAX_SEARCHED_CLOUDS:]).values()
    cosines = {
        view.content: _cosine(view.vector, features)
        for view in views
        if view.describer_id == describer_id and len(view.features) == 4 * features.size
    }
    pictures = [
        _picture_json(browsing.Picture("cloud", dots(Cloud.from_bytes(content)).to_webp()), cosine)
        for content, cosine in sorted(cosines.items(), key=lambda pair: -pair[1])[:_SHOWN_VIEWS]
    ]
    return {"compared": len(cosines), "pictures": pictures}


def _cosine(a: Array, b: Array) -> float:
    return float(a @ b) / max(float(np.linalg.norm(a) * np.linalg.norm(b)), 1e-12)


def _compared_json(path: Path, compared: Compared | None) -> Json:
    if compared is None:
        return {"compared": 0, "pictures": []}
    view_ids = compared.view_ids[:_SHOWN_VIEWS].tolist()
    cosines = dict(zip(view_ids, compared.cosines.tolist(), strict=False))
    pictures = [
        _picture_json(picture, cosines[view_id])
        for view_id, picture in browsing.pictures_by_id(path, view_ids).items()
    ]
    return {"compared": len(compared.view_ids), "pictures": pictures}


def _picture_json(picture: browsing.Picture, cosine: float) -> Json:
    return {**asdict(picture), "similarity": round(min(cosine, 1.0), 4)}
