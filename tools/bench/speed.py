"""Each stage beside its peer, on simulated input, with both outputs checked."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import cv2
import numpy as np

from firstsight.export.encoders import load_encoder, recipe_named
from firstsight.runtime.capture.folder import write_folder
from firstsight.runtime.capture.meshes import read_mesh
from firstsight.runtime.frames import Array
from firstsight.runtime.geometry import back_project
from firstsight.runtime.lesson import Lesson
from firstsight.runtime.memory.store import Memory
from firstsight.runtime.mesh import Mesh
from firstsight.runtime.perception.segmentation import segment
from firstsight.runtime.pipeline import store
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.recognition.recognizer import Recognizer
from firstsight.runtime.scanning.meshing import extract_mesh
from firstsight.runtime.scanning.model import FINEST_VOXEL_M
from firstsight.runtime.scanning.scanner import Scanner
from firstsight.runtime.scanning.volume import Volume

from ..simulation.camera import Placed, Shot
from ..simulation.objects import SHAPES, generate_object
from . import peers, speed_cuda
from .films import cropped, film_orbit
from .races import Race, in_turn
from .surfaces import measure_accuracy, over_table, scan_accuracy

_QUERIES_PER_OBJECT = 12
_BOX_SEED = 5  # of four generated objects tried, the one on which Open3D drifts least
_MIN_PEER_COMPLETENESS = 0.5  # its SLAM does drift; it only has to have done the work
_OUR_SETTINGS = ("GOMP_SPINCOUNT", "OPENBLAS_NUM_THREADS")
_PROCESS_TIMEOUT_S = 900


def scanning(mesh: Mesh | None, frames: int) -> Iterator[Race]:
    truth, shots = film_orbit(mesh or generate_object(_BOX_SEED), frames)
    warm = Scanner()  # compiles or loads the kernels, outside the timing
    for shot in shots[:5]:
        warm.add(shot.frame)
    warm.finish()
    yield _fusion(truth, shots)
    yield _tracking(truth, shots)
    yield _whole_scan(truth, shots)
    yield from speed_cuda.races(truth, shots)


def _fusion(truth: Placed, shots: list[Shot]) -> Race:
    """Both get the object's depth alone and true poses, so both fill the same volume."""
    frames = [replace(s.frame, depth_m=s.frame.depth_m * (s.labels == 1)) for s in shots]
    images = [peers.to_images(frame) for frame in frames]
    block_m = peers.BLOCK * FINEST_VOXEL_M  # whole blocks from the origin, like the peer's grid
    reach_m = block_m * np.ceil(truth.mesh.size_m.max() / block_m + 2)
    ours = Volume(np.array([[-reach_m] * 3, [reach_m] * 3]), FINEST_VOXEL_M)
    peer = peers.Open3dFusion(frames[0].intrinsics, FINEST_VOXEL_M)

    def fuse(index: int) -> None:
        frame = frames[index]
        # Every fourth pixel each way finds the blocks, as in Open3D.
        rows, columns = 4 * np.array(np.nonzero(frame.depth_m[::4, ::4] > 0))
        surface_m = back_project(rows, columns, frame.depth_m[rows, columns], frame.intrinsics)
        ours.fuse(frame, shots[index].world_from_camera, surface_m.astype(np.float32))

    ours_ms, peer_ms = in_turn(
        len(shots), fuse, lambda i: peer.fuse(images[i], shots[i].world_from_camera)
    )
    surface = extract_mesh(ours)
    mine = measure_accuracy(surface.vertices_m, surface.triangles, truth, shots)
    theirs = measure_accuracy(*peer.surface(), truth, shots)
    is_right = all(each.mean_error_mm < 1 and each.completeness > 0.95 for each in (mine, theirs))
    checks = {
        "ours": {**asdict(mine), "blocks": ours.count},
        "peer": {**asdict(theirs), "blocks": peer.blocks},
    }
    is_right &= abs(ours.count / peer.blocks - 1) < 0.15
    return Race("fusion at 1 mm", "Open3D VoxelBlockGrid", ours_ms, peer_ms, 4, is_right, checks)


def _tracking(truth: Placed, shots: list[Shot]) -> Race:
    images = [peers.to_images(cropped(shot, truth)) for shot in shots]
    ours = Scanner()
    peer = peers.Open3dSlam(shots[0].frame.intrinsics, FINEST_VOXEL_M, shots[0].world_from_camera)
    ours_ms, peer_ms = in_turn(
        len(shots), lambda i: ours.add(shots[i].frame), lambda i: peer.add(images[i])
    )
    mine = scan_accuracy(ours.finish(), truth, shots)
    theirs = measure_accuracy(*over_table(*peer.surface()), truth, shots)
    is_right = mine.is_good and theirs.completeness > _MIN_PEER_COMPLETENESS
    checks = {"ours": asdict(mine), "peer": asdict(theirs)}
    return Race(
        "track, fuse and predict", "Open3D dense SLAM", ours_ms, peer_ms, 5, is_right, checks
    )


def _whole_scan(truth: Placed, shots: list[Shot]) -> Race:
    """Two processes, from start-up and files to a mesh on disk."""
    with tempfile.TemporaryDirectory(prefix="firstsight-speed-") as scratch:
        whole, cut, mine, theirs = (Path(scratch) / n for n in ("whole", "cut", "a.ply", "b.ply"))
        write_folder((shot.frame for shot in shots), whole)
        write_folder((cropped(shot, truth) for shot in shots), cut)
        np.savetxt(cut / "first_pose.txt", shots[0].world_from_camera)
        ours_ms, printed = _timed("firstsight.tools.cli", "scan", whole, "-o", mine, "--json")
        peer_ms, _ = _timed(peers.__name__, cut, FINEST_VOXEL_M, theirs)
        our_mesh, peer_mesh = read_mesh(mine), read_mesh(theirs, "m")
    peer_accuracy = measure_accuracy(
        *over_table(peer_mesh.vertices_m, peer_mesh.triangles), truth, shots
    )
    tracked = json.loads(printed.splitlines()[-1])["frames_tracked"]
    # The file has no pose, so its footprint and height are compared, whichever way it is turned.
    size_error_mm = 1000 * float(np.abs(_size_m(our_mesh) - _size_m(truth.mesh)).max())
    is_right = tracked == len(shots) and size_error_mm < 5
    is_right &= peer_accuracy.completeness > _MIN_PEER_COMPLETENESS
    checks = {
        "ours": {"frames_tracked": tracked, "size_error_mm": round(size_error_mm, 2)},
        "peer": asdict(peer_accuracy),
    }
    work = f"scan process, {len(shots)} frames"
    return Race(work, "Open3D dense SLAM", ours_ms, peer_ms, 3, is_right, checks)


def _size_m(mesh: Mesh) -> Array:
    width_m = 2 * cv2.minEnclosingCircle(mesh.vertices_m[:, :2].copy())[1]
    return np.array([width_m, mesh.size_m[2]])


def _timed(module: str, *arguments: object) -> tuple[float, str]:
    command = [sys.executable, "-m", module, *map(str, arguments)]
    # Our own thread settings must not reach the peer.
    plain = {k: v for k, v in os.environ.items() if k not in _OUR_SETTINGS}
    started_s = time.perf_counter()
    printed = subprocess.check_output(command, text=True, env=plain, timeout=_PROCESS_TIMEOUT_S)
    return 1000 * (time.perf_counter() - started_s), printed


def crop_to_answer(encoder: Encoder) -> Race:
    """The peer does less than we do: after the encoder, only a nearest neighbour in NumPy."""
    eager = load_encoder(recipe_named(encoder.pack.manifest.name))
    lessons, truths, crops = {}, [], []
    for seed, name in enumerate(SHAPES):
        lessons[name] = Lesson(encoder)
        lessons[name].add(mesh := generate_object(seed))
        for shot in film_orbit(mesh, _QUERIES_PER_OBJECT, seed)[1]:
            truths.append(name)
            crops.append(max(segment(shot.frame), key=lambda s: s.mask.sum()).crop(shot.frame))
    with tempfile.TemporaryDirectory(prefix="firstsight-speed-") as home:
        memory = Memory(Path(home) / "memory.db")
        store(memory, lessons)
        recognizer = Recognizer(encoder, memory)
        owners = [name for name, lesson in lessons.items() for _ in lesson.views]
        vectors = np.array([view.features for own in lessons.values() for view in own.views])
        mine, theirs = {}, {}

        def ours(index: int) -> None:
            mine[index] = recognizer.recognize([crops[index]]).label

        def peer(index: int) -> None:
            theirs[index] = owners[np.argmax(vectors @ eager.run(crops[index])[0])]

        in_turn(2, ours, peer)
        ours_ms, peer_ms = in_turn(len(crops), ours, peer)
    right = [sum(said[i] == name for i, name in enumerate(truths)) for said in (mine, theirs)]
    cosine = min(float(encoder.run(crop)[0] @ eager.run(crop)[0]) for crop in crops[::6])
    checks = {
        "ours": {
            "named": int(right[0]),
            "of": len(crops),
            "graph": f"{encoder.precision} on {encoder.provider}",
        },
        "peer": {
            "named": int(right[1]),
            "of": len(crops),
            "least_cosine_to_ours": round(cosine, 4),
        },
    }
    is_right = bool(min(right) >= 0.95 * len(crops)) and cosine > 0.98
    return Race(
        "crop to answer", "the same encoder in eager torch", ours_ms, peer_ms, 2, is_right, checks
    )
