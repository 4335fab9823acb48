"""Scan accuracy against the true surface, beside Open3D's dense SLAM."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.mesh import Mesh
from firstsight.runtime.scanning.model import FINEST_VOXEL_M
from firstsight.runtime.scanning.scanner import Scanner

from ..simulation.camera import Placed, Shot
from . import peers
from .films import cropped, film_orbit, film_turning
from .surfaces import measure_accuracy, over_table, scan_accuracy

FILMS: dict[str, Callable[[Mesh, int, int], tuple[Placed, list[Shot]]]] = {
    "orbit": film_orbit,
    "turning": film_turning,
    "white-table": partial(film_orbit, plain_table=True),
}


def run(
    meshes: Mapping[str, Mesh], case: str, frames: int, with_peer: bool
) -> Iterator[dict[str, Any]]:
    """A row for each object."""
    for seed, (name, mesh) in enumerate(meshes.items()):
        truth, shots = FILMS[case](mesh, frames, seed)
        row = {"case": case, "object": name, "ours": _ours(truth, shots)}
        yield {**row, "peer": _peer(truth, shots)} if with_peer else row


def _ours(truth: Placed, shots: list[Shot]) -> dict[str, Any]:
    scanner = Scanner()
    try:
        for shot in shots:
            scanner.add(shot.frame)
        scan = scanner.finish()
    except FirstsightError as error:
        return {"is_good": False, "failed": error.cause}
    accuracy = scan_accuracy(scan, truth, shots)
    return {"is_good": accuracy.is_good, **asdict(accuracy), "frames_tracked": scan.frames_tracked}


def _peer(truth: Placed, shots: list[Shot]) -> dict[str, Any]:
    peer = peers.Open3dSlam(shots[0].frame.intrinsics, FINEST_VOXEL_M, shots[0].world_from_camera)
    for shot in shots:
        peer.add(peers.to_images(cropped(shot, truth)))
    accuracy = measure_accuracy(*over_table(*peer.surface()), truth, shots)
    # It makes no attempt to drop the table, so only its surface is judged.
    return {"is_good": replace(accuracy, table_share=0).is_good, **asdict(accuracy)}
