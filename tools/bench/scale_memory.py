"""The commands and control requests on a memory of many objects."""

import time
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image

from firstsight.runtime.lesson import rendered_views
from firstsight.runtime.link.control_messages import Json
from firstsight.runtime.memory.store import Addition, Memory
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.rendering.presets import RenderSettings

from ..simulation.camera import VGA, place
from ..simulation.objects import generate_object
from .processes import cost_of
from .running import film, running
from .scale import Figure, Figures
from .scale_requests import SETTINGS, Check, repeated, shows, timed
from .tables import teach

VIEWS = 3  # of each generated object: 10,000 of them take about 500 MB
_BATCH = 500


def measure(folder: Path, encoder: Encoder, views: int, count: int) -> Figures:
    home, can = folder / f"memory-{count}", place(generate_object(1))
    teach(home, encoder, {"can": can}, views)
    fill(Memory(home / "memory.db"), encoder, count - 1)
    source = film(home / "film", [([can], 30)], VGA)
    Image.fromarray(np.asarray(generate_object(2).texture_rgb)).save(photo := home / "photo.jpg")
    yield from _service(home, encoder, source, photo, count)
    yield from _commands(home, encoder, source, photo, count)


def reencoding(folder: Path, encoder: Encoder, count: int) -> Figures:
    home = folder / f"reencoding-{count}"
    fill(Memory(home / "memory.db"), encoder, count, "another-encoder")
    cost = cost_of(home, "memory", "reencode", "--model", encoder.pack.folder, "--json")
    yield "memory reencode", Figure.of(cost, cost.lines[0]["encoded"] == VIEWS * count)


def fill(memory: Memory, encoder: Encoder, count: int, encoder_id: str = "") -> None:
    """Real crops and patches, for their size, with vectors that differ from object to object."""
    views = list(rendered_views(encoder, generate_object(0), RenderSettings(views=VIEWS)))
    rng, manifest = np.random.default_rng(0), encoder.pack.manifest
    length = manifest.feature_length

    def addition(number: int) -> Addition:
        # An update's self-test would refuse vectors that lie much further from their crops'.
        features = [view.features for view in views] + rng.normal(0, length**-0.5, length)
        features /= np.linalg.norm(features, axis=1, keepdims=True)
        own = [replace(view, features=row) for view, row in zip(views, features, strict=True)]
        return Addition(str(number), own, encoder_id or manifest.encoder_id)

    for start in range(0, count, _BATCH):
        memory.add_all([*map(addition, range(start, min(start + _BATCH, count)))])


def _commands(home: Path, encoder: Encoder, source: Path, photo: Path, count: int) -> Figures:
    def run(is_right: Callable[[list[Json]], object], *arguments: object) -> Figure:
        cost = cost_of(home, *arguments, "--json")
        return Figure.of(cost, is_right(cost.lines))

    def gives(key: str, value: object, *arguments: object) -> Figure:
        return run(lambda lines: lines[0][key] == value, *arguments)

    model, copy = ("--model", encoder.pack.folder), home / "copy.db"
    cost = cost_of(home, "--help")
    yield "--help", Figure.of(cost, "recognize" in cost.printed)
    yield "memory list", run(lambda lines: len(lines) == count, "memory", "list")
    yield "memory check", gives("objects", count, "memory", "check")
    yield "memory backup", gives("objects", count, "memory", "backup", copy)
    yield "memory show", gives("views", VIEWS, "memory", "show", 5)
    yield "memory rename", gives("name", "five", "memory", "rename", 5, "five")
    yield "memory merge", gives("name", "7", "memory", "merge", 6, 7)
    yield "memory forget", gives("wiped", True, "memory", "forget", 8)
    yield "learn PHOTO", gives("views", 1, "learn", "print", photo, *model)
    first_frame = "recognize", source, "--frames", 1, *model
    yield "recognize FRAME", run(lambda lines: shows(lines[0], "can"), *first_frame)
    yield "memory restore", gives("objects", count, "memory", "restore", copy)
    for file in home.glob("*.db*"):
        file.unlink()


def _service(home: Path, encoder: Encoder, source: Path, photo: Path, count: int) -> Figures:
    """It leaves as many objects as it found."""
    options = "--model", encoder.pack.folder, "--loop", "--source", source
    with running(home, *options, settings=SETTINGS):
        pass  # compiles the kernels, if they are not in the cache
    began_s = time.perf_counter()
    with running(home, *options, settings=SETTINGS) as service:
        first = service.event("objects")
        start_s, is_right = time.perf_counter() - began_s, shows(first, "can")
        yield "run, to the first label", Figure(start_s, service.resident_mb(), is_right)

        def ask(is_right: Check, command: str, **fields: object) -> Figures:
            yield f"ctl {command}", timed(service, is_right, command, **fields)

        def read(is_right: Check, command: str, **fields: object) -> Figures:
            yield f"ctl {command}", repeated(service, is_right, command, **fields)

        track, pose = first["objects"][0]["track"], {"quaternion_xyzw": (0, 0, 0, 1)}
        yield from read(lambda result: result["ready"], "status")
        yield from read(lambda result: shows(result, "can"), "recognize")
        yield from read(lambda result: result["color_jpeg"], "snapshot")
        yield from read(lambda result: len(result["objects"]) == count, "list")
        yield from read(lambda result: result["total"] == 1, "browse", search="can")
        yield from read(lambda result: result["pictures"], "show", name="can")
        yield from read(lambda result: result["kind"] == "mesh", "shape", name="can")
        yield from read(lambda result: result["candidates"], "explain", track=track)
        list(service.events())
        yield from ask(lambda result: result["name"] == "can", "teach", track=track, name="can")
        yield from ask(lambda result: result["name"] == "tin", "correct", track=track, name="tin")
        yield from ask(lambda result: result["name"] == "one", "rename", name="1", new_name="one")
        yield from ask(lambda result: result["views"] >= VIEWS, "merge", name="2", into="3")
        yield from ask(lambda result: result["views"] == 1, "learn", name="x", sources=[str(photo)])
        yield from ask(lambda result: result["wiped"], "forget", name="tin")
        times_s = [event["time"] for topic, event in service.events(0.5) if topic == "objects"]
        gap_s = max(later - earlier for earlier, later in pairwise(times_s))
        yield "longest gap between frames meanwhile", Figure(gap_s, service.resident_mb(), True)
        yield from ask(lambda result: result == {}, "pose", position_m=(0, 0, 0), **pose)
        yield from ask(lambda result: result["paused"], "pause")
        yield from ask(lambda result: not result["paused"], "resume")
        service.event("objects")
        # Last, as a scan leaves rendering to be done in the background.
        yield from ask(lambda event: event["state"] == "started", "scan_start", name="can")
        service.event("scan")
        yield from ask(lambda result: result["name"] == "can", "scan_stop")
