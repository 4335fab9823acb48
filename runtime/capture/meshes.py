"""Mesh files. Whatever the file's habits, a `Mesh` is in metres with z up."""

import io
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..errors import FirstsightError
from ..files import staged
from ..limits import MAX_MESH_BYTES, MAX_MESH_TRIANGLES, MESH_SIDE_RANGE_M
from ..mesh import Mesh
from .mesh_bytes import SCAN_COMMENT, mesh_from_bytes, mesh_to_bytes, mesh_to_ply

__all__ = [
    "MESH_ENDINGS",
    "METRES_PER_UNIT",
    "check_mesh_ending",
    "check_unit",
    "mesh_from_bytes",
    "mesh_to_bytes",
    "mesh_to_ply",
    "ply_faces",
    "read_mesh",
    "write_mesh",
]

MESH_ENDINGS = (".ply", ".obj", ".glb", ".stl")

METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001}
# The longest side that each unit is believed for. Large things are seldom drawn in centimetres.
_USUAL_SIDES = {"m": (0.002, 2.5), "cm": (2.5, 60.0), "mm": (15.0, 2500.0)}
_Z_UP_FROM_GLTF = np.array([[1, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]], float)
_EXPORT_AGAIN = "export it again, as triangles and without compression"


def read_mesh(path: Path, unit: str | None = None) -> Mesh:
    """`unit` is m, cm or mm; without it, the mesh's size must leave only one of them likely."""
    check_mesh_ending(path)
    check_unit(unit)
    if not path.is_file():
        raise FirstsightError(f"there is no file {path}", "check the path")
    if path.stat().st_size > MAX_MESH_BYTES:
        raise FirstsightError(f"{path} is over {MAX_MESH_BYTES >> 20} MiB", "simplify the mesh")
    data = path.read_bytes()
    declared_faces = _declared_faces(path, data)
    _check_count(path, declared_faces)
    mesh = _parse(path, data, declared_faces)
    scanned = SCAN_COMMENT.encode() in data[:200]
    # A scan is in metres, whatever unit the other sources of the command are in.
    scale = _metres_per_unit(path, float(mesh.size_m.max()), "m" if scanned else unit)
    return replace(mesh, vertices_m=mesh.vertices_m * np.float32(scale), scanned=scanned)


def write_mesh(mesh: Mesh, path: str | Path) -> None:
    """The ending picks the format. Only .glb keeps a texture, and .stl keeps no colour."""
    path = Path(path)
    check_mesh_ending(path)
    ending = path.suffix.lower()
    data = mesh_to_ply(mesh) if ending == ".ply" else _export(mesh, ending)
    with staged(path) as draft:
        draft.write_bytes(data)


def check_mesh_ending(path: Path) -> None:
    if path.suffix.lower() not in MESH_ENDINGS:
        raise FirstsightError(
            f"{path} does not end like a mesh file", f"use one of {', '.join(MESH_ENDINGS)}"
        )


def check_unit(unit: str | None) -> None:
    if unit is not None and unit not in METRES_PER_UNIT:
        raise FirstsightError(f"{unit!r} is not a known unit", "give --unit m, cm or mm")


def ply_faces(data: bytes) -> int:
    """As many as the header declares."""
    header = data[:65536].partition(b"end_header")[0]
    faces = re.search(rb"[\r\n][ \t]*element\s+face\s+0*([1-9]\d{0,17})", header)
    return int(faces[1]) if faces else 0


def _declared_faces(path: Path, data: bytes) -> int:
    """As far as the file tells without being parsed; else 0."""
    ending = path.suffix.lower()
    if ending == ".ply":
        faces = ply_faces(data)
        if not faces and b"end_header" in data[:65536]:
            raise FirstsightError(f"{path} is a point cloud, not a mesh", "give a file with faces")
        return faces
    if ending == ".obj":
        return data.count(b"\nf ")
    if ending == ".stl":
        count = int.from_bytes(data[80:84], "little")
        return count if len(data) == 84 + 50 * count else 0
    return 0


def _check_count(path: Path, triangles: int) -> None:
    if triangles > MAX_MESH_TRIANGLES:
        raise FirstsightError(
            f"{path} has {triangles:,} faces", f"simplify it to {MAX_MESH_TRIANGLES:,} triangles"
        )


def _parse(path: Path, data: bytes, declared_faces: int) -> Mesh:
    """In the file's own unit."""
    from .mesh_scene import joined_scene, load_nodes  # trimesh takes 0.6 s to import

    damaged = FirstsightError(f"{path} is truncated, damaged or not a mesh", _EXPORT_AGAIN)
    try:
        with np.errstate(all="ignore"):
            nodes = load_nodes(path, data)
            triangles = sum(len(part.faces) for _, part in nodes)
            _check_count(path, triangles)
            if triangles < declared_faces or any(
                part.faces.min() < 0 or part.faces.max() >= len(part.vertices) for _, part in nodes
            ):
                raise damaged
            if not triangles:
                raise FirstsightError(f"{path} holds no triangles", _EXPORT_AGAIN)
            if path.suffix.lower() == ".glb":
                nodes = [(_Z_UP_FROM_GLTF @ placement, part) for placement, part in nodes]
            mesh = joined_scene(nodes)
    except (FirstsightError, MemoryError):
        raise
    except Exception as error:  # trimesh's parsers raise whatever a bad file leads them to
        raise damaged from error
    if not np.isfinite(mesh.vertices_m).all():
        raise FirstsightError(f"{path} has vertices that are NaN or infinite", "remove them")
    if not mesh.size_m.any():
        raise FirstsightError(f"all vertices of {path} are at one point", _EXPORT_AGAIN)
    return mesh


def _metres_per_unit(path: Path, side: float, unit: str | None) -> float:
    if unit is None:
        likely = [name for name, (low, high) in _USUAL_SIDES.items() if low < side <= high]
        if len(likely) != 1:
            raise FirstsightError(
                f"{path} is {side:.4g} units long, which does not tell its unit",
                "give --unit m, cm or mm",
            )
        (unit,) = likely
    low_m, high_m = MESH_SIDE_RANGE_M
    side_m = side * METRES_PER_UNIT[unit]
    if not low_m <= side_m <= high_m:
        raise FirstsightError(
            f"in {unit}, {path} is {side_m:.4g} m long, outside {low_m:g} to {high_m:g} m",
            "give another --unit, or scale the mesh",
        )
    return METRES_PER_UNIT[unit]


def _export(mesh: Mesh, ending: str) -> bytes:
    import trimesh

    model: Any = trimesh.Trimesh(
        mesh.vertices_m, mesh.triangles, vertex_colors=mesh.colors_rgb, process=False
    )
    if ending == ".glb":
        model.apply_transform(_Z_UP_FROM_GLTF.T)
        if mesh.texture_rgb is not None:
            material = trimesh.visual.material.PBRMaterial(
                baseColorTexture=Image.fromarray(mesh.texture_rgb), metallicFactor=0.0
            )
            model.visual = trimesh.visual.TextureVisuals(uv=mesh.uv, material=material)
    buffer = io.BytesIO()
    model.export(buffer, file_type=ending[1:])
    return buffer.getvalue()
