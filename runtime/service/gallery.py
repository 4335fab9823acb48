"""The requests that look into the memory: its objects, their shapes, and why a label was given.

They read the disk, so they run on a worker. Bytes become base64 in the reply.
"""

import unicodedata
from dataclasses import asdict
from pathlib import Path

import cv2
import numpy as np

from ..capture.mesh_bytes import mesh_from_bytes
from ..cloud import Cloud
from ..errors import FirstsightError
from ..frames import Array
from ..link import control_messages as ask
from ..link.control_messages import Json
from ..memory import browsing
from ..memory.database import damaged
from ..memory.names import check_name
from ..memory.records import Entry
from ..memory.rows import no_object
from ..rendering.previews import dots, simplified
from .explanation import explain
from .knowledge import Knowledge
from .robot import Robot

MAX_TRIANGLES = 30_000


def answer(robot: Robot, request: ask.Browse | ask.Show | ask.Shape | ask.Explain) -> Json:
    match request:
        case ask.Browse():
            return browse(robot.knowledge, request)
        case ask.Show():
            return show(robot.knowledge, request)
        case ask.Shape():
            return shape(robot.knowledge, request)
        case ask.Explain(track):
            return explain(robot.knowledge, robot.latest(), track)


def browse(knowledge: Knowledge, request: ask.Browse) -> Json:
    _, version = knowledge.refresh()
    words, path = _folded(request.search).split(), knowledge.memory.path
    found = [
        entry
        for entry in knowledge.entries.values()
        if request.provisional in (None, entry.is_provisional)
        and all(word in _folded(entry.name) for word in words)
    ]
    page = found[request.offset : request.offset + request.limit]
    covers = browsing.pictures_of(path, [entry.name for entry in page], 0, 1)
    objects = [
        {**entry.to_json(), "cover_webp": own[0].crop_webp if own else _dots(path, entry.name)}
        for entry, own in zip(page, covers, strict=True)
    ]
    return {"memory_version": version, "total": len(found), "objects": objects}


def show(knowledge: Knowledge, request: ask.Show) -> Json:
    entry, path = _entry(knowledge, request.name), knowledge.memory.path
    held = browsing.holdings(path, entry.name)
    (pictures,) = browsing.pictures_of(path, [entry.name], request.offset, request.limit)
    return {
        **entry.to_json(),
        "shapes": held.meshes + held.clouds,
        "origins": held.origins,
        "pictures": [*map(asdict, pictures)],
    }


def shape(knowledge: Knowledge, request: ask.Shape) -> Json:
    name, path = _entry(knowledge, request.name).name, knowledge.memory.path
    meshes = browsing.holdings(path, name).meshes
    if content := browsing.mesh_of(path, name, request.index):
        stored = mesh_from_bytes(content)
        mesh, jpeg = simplified(stored, MAX_TRIANGLES), None
        if mesh.texture_rgb is not None:
            jpeg = cv2.imencode(".jpg", mesh.texture_rgb[..., ::-1])[1].tobytes()
        return {
            **_points_json(mesh.vertices_m, mesh.colors_rgb, stored.size_m),
            "kind": "mesh",
            "scanned": mesh.scanned,
            "triangles": _bytes(mesh.triangles, "<u4"),
            "stored_triangles": len(stored.triangles),
            "uv": _bytes(mesh.uv, "<f4"),
            "texture_jpeg": jpeg,
        }
    if cloud := _cloud(path, name, request.index - meshes):
        return _points_json(cloud.points_m, cloud.colors_rgb, np.ptp(cloud.points_m, axis=0))
    raise FirstsightError(f"{name!r} has no shape {request.index}", "see its shapes with: show")


def _entry(knowledge: Knowledge, name: str) -> Entry:
    knowledge.refresh()
    if (entry := knowledge.entries.get(name := check_name(name))) is None:
        raise no_object(name)
    return entry


def _cloud(path: Path, name: str, index: int) -> Cloud | None:
    content = browsing.cloud_of(path, name, index)
    try:
        return None if content is None else Cloud.from_bytes(content)
    except ValueError as error:
        raise damaged(path, f"a cloud of {name!r} is unreadable") from error


def _dots(path: Path, name: str) -> bytes | None:
    try:
        cloud = _cloud(path, name, 0)
    except FirstsightError:
        return None  # one damaged object must not hide the others
    return dots(cloud).to_webp() if cloud else None


def _points_json(points_m: Array, colors_rgb: Array | None, size_m: Array) -> Json:
    return {
        "kind": "cloud",
        "size_m": size_m.astype(float).round(4).tolist(),
        "scanned": False,
        "vertices_m": _bytes(points_m, "<f4"),
        "colors_rgb": _bytes(colors_rgb, "u1"),
        "triangles": None,
        "stored_triangles": 0,
        "uv": None,
        "texture_jpeg": None,
    }


def _bytes(table: Array | None, dtype: str) -> bytes | None:
    return None if table is None else table.astype(dtype).tobytes()


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
