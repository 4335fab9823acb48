"""The way back: a robot hands one of its own objects to the workstation's operator."""

from dataclasses import replace
from hashlib import sha256
from typing import Any

from ..errors import FirstsightError
from ..link.keys import own_keys
from ..link.messages import PART_BYTES, Offer, Status, bad_reply
from ..link.pairing import required_workstation
from ..memory.store import Memory
from ..paths import home_dir, memory_path
from .formats import check_object_size
from .parcels import pack_object


def offer(name: str, with_camera_crops: bool) -> dict[str, Any]:
    """The workstation encodes every crop itself, so a view without its picture is left out."""
    evidence = Memory(memory_path()).evidence(name)
    name = evidence.entry.name
    if evidence.entry.origin != "local":
        raise FirstsightError(f"{name!r} came with an update", "offer what this robot has learned")
    if evidence.entry.is_provisional:
        raise FirstsightError(f"{name!r} has no real name yet", "run: firstsight memory rename")
    views = [view for view in evidence.views if with_camera_crops or view.origin != "camera"]
    if not (views or evidence.clouds):
        raise FirstsightError(
            f"{name!r} has only camera crops so far, and those stay on the robot",
            "wait for its renders, or set share_camera_crops = true under [updates] in config.toml",
        )
    data = pack_object(replace(evidence, views=views), with_camera_crops=with_camera_crops)
    check_object_size(name, len(data))
    whole = Offer(name, sha256(data).hexdigest(), len(data))
    with required_workstation(home_dir()).connected(own_keys(home_dir())) as connection:
        status = connection.ask(whole, Status)
        while status.state == "receiving":
            offset = status.received_bytes
            part = data[offset : offset + PART_BYTES]
            status = connection.ask(Offer(name, whole.sha256, len(data), offset, part), Status)
            if not part or status.received_bytes < offset + len(part):
                raise bad_reply("it does not take the object")
    return {
        "offered": name,
        "views": len(views) + len(evidence.clouds),
        "camera_crops": sum(view.origin == "camera" for view in views),
        "camera_crops_kept_back": len(evidence.views) - len(views),
        "meshes": len(evidence.meshes),
        "size_bytes": len(data),
    }
