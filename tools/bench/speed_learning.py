"""From a mesh to the memory: beside plain ray casting, and through the link beside without."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np
import open3d

from firstsight.export.encoders import load_encoder, recipe_named
from firstsight.runtime.crops import CROP_PIXELS, Crop, cut_out
from firstsight.runtime.frames import Array
from firstsight.runtime.geometry import direction, inverse, look_at
from firstsight.runtime.lesson import Lesson
from firstsight.runtime.link.addresses import Address
from firstsight.runtime.link.outbox import Finished, Outbox
from firstsight.runtime.link.pairing import accept, invite
from firstsight.runtime.memory.store import Memory
from firstsight.runtime.mesh import Mesh
from firstsight.runtime.perception.segmentation import segment
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.recognition.recognizer import Recognizer
from firstsight.runtime.rendering.presets import RenderSettings
from firstsight.runtime.rendering.raster import UNLIT, Canvas, framing

from ..simulation.objects import generate_object
from .films import film_orbit
from .races import Race, in_turn

_NAME = "object"
_STRANGER_SEED = 4
_QUERIES = 6
_TARGET_S = 10
_LINK_TARGET = 0.91  # it adds under 10 %
_CAMERA = framing(CROP_PIXELS, 1 / 4)
_GOLDEN_ANGLE_RAD = np.pi * (3 - 5**0.5)


def races(
    encoder: Encoder, mesh: Mesh, views: int | None = None, peer_views: int = 450, rounds: int = 3
) -> Iterator[Race]:
    """Each time is the median of `rounds`, but the slow peer's. `views` is else the default."""
    settings = RenderSettings(views=views)
    with tempfile.TemporaryDirectory(prefix="firstsight-speed-") as scratch:
        alone, paired = Path(scratch) / "alone", Path(scratch) / "paired"
        with _workstation_for(paired, Path(scratch) / "workstation", encoder):
            for home in alone, paired:
                _learn(home, encoder, mesh, RenderSettings(views=1))
            local, linked = zip(
                *(
                    [_learn(home, encoder, mesh, settings) for home in (alone, paired)]
                    for _ in range(rounds)
                ),
                strict=True,
            )
        local_ms, linked_ms = (median(ms for ms, _ in runs) for runs in (local, linked))
        yield _against_ray_casting(encoder, mesh, _memory(alone), local_ms, peer_views)

        here, there = (_memory(home).evidence(_NAME).views for home in (alone, paired))
        cosine = min(float(a.features @ b.features) for a, b in zip(here, there, strict=False))
        places = sorted({finished.rendered_on for _, finished in linked})
        checks = {
            "ours": {
                "views": len(there),
                "rendered_on": " and ".join(places),
                "added_percent": round(100 * (linked_ms / local_ms - 1), 1),
            },
            "peer": {"views": len(here), "least_cosine_to_ours": round(cosine, 4)},
        }
        is_right = places == ["workstation"] and len(here) == len(there) and cosine > 0.98
        work, peer = "mesh to memory through a workstation", "the robot alone"
        yield Race(work, peer, linked_ms, local_ms, _LINK_TARGET, is_right, checks)


def rendering(mesh: Mesh, count: int = 450) -> Race:
    """The same unlit crops. Light, scenery and a camera's faults have no peer."""
    poses, casts = list(_all_round(mesh, count)), _ray_cast(mesh, count)
    mine: list[Crop] = []
    theirs: list[Crop] = []

    def draw(index: int) -> Crop:
        canvas = Canvas(_CAMERA)
        return cut_out(canvas.color_rgb, canvas.draw(mesh, poses[index], UNLIT))

    draw(0), next(_ray_cast(mesh, 1))  # loading is not timed
    ours_ms, peer_ms = in_turn(
        count, lambda index: mine.append(draw(index)), lambda _: theirs.append(next(casts))
    )
    pairs = list(zip(mine, theirs, strict=True))
    overlap = median((a.mask & b.mask).sum() / (a.mask | b.mask).sum() for a, b in pairs)
    levels = median(np.abs(a.color_rgb - b.color_rgb.astype(int))[a.mask].mean() for a, b in pairs)
    checks = {"mask_overlap": round(float(overlap), 3), "color_levels": round(float(levels), 1)}
    is_right = bool(overlap > 0.95 and levels < 15)
    return Race("an unlit view", "Open3D's RaycastingScene", ours_ms, peer_ms, 1, is_right, checks)


def _learn(
    home: Path, encoder: Encoder, mesh: Mesh, settings: RenderSettings
) -> tuple[float, Finished]:
    """As `learn` does it, queue on disk and all, into an empty memory."""
    memory = _memory(home)
    if memory.entries():
        memory.forget(_NAME)
    started_s = time.perf_counter()
    lesson = Lesson(encoder)
    lesson.gather(mesh)
    finished = Outbox(home).learn({_NAME: lesson}, settings, encoder, memory)
    return 1000 * (time.perf_counter() - started_s), finished


def _memory(home: Path) -> Memory:
    return Memory(home / "memory.db")


@contextmanager
def _workstation_for(robot: Path, home: Path, encoder: Encoder) -> Iterator[None]:
    command = [sys.executable, "-m", "firstsight.tools.cli", "workstation", "--json"]
    command += ["--listen", "127.0.0.1:0", "--model", str(encoder.pack.folder)]
    environment = {**os.environ, "FIRSTSIGHT_HOME": str(home)}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=environment) as process,
    ):
        try:
            if not (line := process.stdout and process.stdout.readline()):
                log.seek(0)
                raise ChildProcessError(f"the workstation did not start: {log.read()}")
            accept(robot, invite(home, "robot", Address.parse(json.loads(line)["address"])))
            yield
        finally:
            process.terminate()


def _against_ray_casting(
    encoder: Encoder, mesh: Mesh, memory: Memory, ours_ms: float, count: int
) -> Race:
    """The peer does less than we do: no light, no spoiling, no patches, and nothing stored."""
    eager = load_encoder(recipe_named(encoder.pack.manifest.name))
    own, strange = _filmed(mesh), _filmed(generate_object(_STRANGER_SEED))
    for crop in _ray_cast(mesh, 2):
        eager.run(crop)
    started_s = time.perf_counter()
    gallery = np.stack([eager.run(crop)[0] for crop in _ray_cast(mesh, count)])
    peer_ms = 1000 * (time.perf_counter() - started_s)

    def closest(crop: Crop) -> float:
        return float((gallery @ eager.run(crop)[0]).max())

    def is_named(crop: Crop) -> bool:
        return recognizer.recognize([crop]).label == _NAME

    recognizer = Recognizer(encoder, memory)
    named, misnamed = _total(is_named, own), _total(is_named, strange)
    likeness = [_total(closest, crops) / _QUERIES for crops in (own, strange)]
    checks = {
        "ours": {
            "views": memory.entries()[0].views,
            "named": int(named),
            "strangers_named": int(misnamed),
            "of": _QUERIES,
            f"under_{_TARGET_S}_s": ours_ms < 1000 * _TARGET_S,
        },
        "peer": {
            "views": len(gallery),
            "cosine_to_film": round(likeness[0], 3),
            "cosine_to_stranger": round(likeness[1], 3),
        },
    }
    is_right = named > _QUERIES / 2 > misnamed and likeness[0] > likeness[1] + 0.1
    peer = f"{count} views by Open3D's RaycastingScene through eager torch"
    return Race("mesh to memory", peer, ours_ms, peer_ms, 3, is_right, checks)


def _total(measure: Callable[[Crop], float], crops: list[Crop]) -> float:
    return sum(map(measure, crops))


def _filmed(mesh: Mesh) -> list[Crop]:
    frames = [shot.frame for shot in film_orbit(mesh, _QUERIES)[1]]
    return [max(segment(frame), key=lambda s: s.mask.sum()).crop(frame) for frame in frames]


def _all_round(mesh: Mesh, count: int) -> Iterator[Array]:
    """`camera_from_mesh`, spread evenly."""
    centre_m, radius_m = mesh.bounding_sphere_m
    for index in range(count):
        elevation_rad = np.arcsin(1 - 2 * (index + 0.5) / count)
        eye_m = centre_m + 4 * radius_m * direction(index * _GOLDEN_ANGLE_RAD, elevation_rad)
        yield inverse(look_at(eye_m, centre_m))


def _ray_cast(mesh: Mesh, count: int) -> Iterator[Crop]:
    """Unlit views from all round, no larger than the encoder needs them."""
    scene = open3d.t.geometry.RaycastingScene(nthreads=len(os.sched_getaffinity(0)))
    scene.add_triangles(mesh.vertices_m, mesh.triangles.astype(np.uint32))
    fx, fy, cx, cy = _CAMERA.pinhole
    pinhole = np.array([[fx, 0, cx + 0.5], [0, fy, cy + 0.5], [0, 0, 1]])  # from pixels' corners
    for pose in _all_round(mesh, count):
        hits = scene.cast_rays(scene.create_rays_pinhole(pinhole, pose, CROP_PIXELS, CROP_PIXELS))
        mask = np.isfinite(hits["t_hit"].numpy())
        corners = mesh.triangles[hits["primitive_ids"].numpy()[mask]]
        shares = hits["primitive_uvs"].numpy()[mask]
        weights = np.column_stack([1 - shares.sum(axis=1), shares])
        color_rgb = np.zeros((*mask.shape, 3), np.uint8)
        if mesh.uv is None or mesh.texture_rgb is None:
            color_rgb[mask] = np.einsum("pc,pck->pk", weights, mesh.colors_rgb[corners])
        else:
            u, v = np.einsum("pc,pck->kp", weights, mesh.uv[corners]).clip(0, 1)
            height, width = mesh.texture_rgb.shape[:2]
            texel = ((1 - v) * (height - 1)).astype(int), (u * (width - 1)).astype(int)
            color_rgb[mask] = mesh.texture_rgb[texel]
        yield cut_out(color_rgb, mask)
