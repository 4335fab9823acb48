"""A mesh as bytes, quickly: PLY for other programs, and a compact form for the memory."""

import io
import zlib

import msgspec
import numpy as np
from PIL import Image

from ..errors import FirstsightError
from ..frames import Array
from ..mesh import Mesh

SCAN_COMMENT = "comment Firstsight scan, in metres, z up"


class _Stored(msgspec.Struct, tag="mesh-1"):
    vertices_m: bytes
    triangle_steps: bytes  # each triangle minus the one before: small numbers, which pack well
    colors_rgb: bytes
    uv: bytes | None
    texture_jpeg: bytes | None
    scanned: bool


def mesh_to_ply(mesh: Mesh) -> bytes:
    """Binary, with vertex colours."""
    vertices = np.empty(len(mesh.vertices_m), [("xyz", "<f4", 3), ("rgb", "u1", 3)])
    vertices["xyz"], vertices["rgb"] = mesh.vertices_m, mesh.colors_rgb
    faces = np.empty(len(mesh.triangles), [("corners", "u1"), ("indices", "<i4", 3)])
    faces["corners"], faces["indices"] = 3, mesh.triangles
    header = [
        "ply",
        "format binary_little_endian 1.0",
        *([SCAN_COMMENT] if mesh.scanned else []),
        f"element vertex {len(vertices)}",
        *(f"property float {axis}" for axis in "xyz"),
        *(f"property uchar {channel}" for channel in ("red", "green", "blue")),
        f"element face {len(faces)}",
        "property list uchar int vertex_indices",
        "end_header\n",
    ]
    return b"".join(["\n".join(header).encode(), vertices.tobytes(), faces.tobytes()])


def mesh_to_bytes(mesh: Mesh) -> bytes:
    """Exact, but for the texture, which becomes a fine JPEG."""
    texture = io.BytesIO()
    if mesh.texture_rgb is not None:
        Image.fromarray(mesh.texture_rgb).save(texture, "JPEG", quality=95, subsampling=0)
    stored = _Stored(
        _pack(mesh.vertices_m, "<f4"),
        _pack(np.diff(mesh.triangles, axis=0, prepend=0), "<i4"),
        _pack(mesh.colors_rgb, "u1"),
        None if mesh.uv is None else _pack(mesh.uv, "<f4"),
        texture.getvalue() or None,
        bool(mesh.scanned),
    )
    return msgspec.msgpack.encode(stored)


def mesh_from_bytes(data: bytes) -> Mesh:
    try:
        stored = msgspec.msgpack.decode(data, type=_Stored)
        jpeg = stored.texture_jpeg
        mesh = Mesh(
            _unpack(stored.vertices_m, "<f4", 3),
            _unpack(stored.triangle_steps, "<i4", 3).cumsum(axis=0, dtype=np.int32),
            _unpack(stored.colors_rgb, "u1", 3),
            None if stored.uv is None else _unpack(stored.uv, "<f4", 2),
            None if jpeg is None else np.array(Image.open(io.BytesIO(jpeg), formats=["JPEG"])),
            stored.scanned,
        )
    except (msgspec.DecodeError, zlib.error, ValueError, OSError) as error:
        raise FirstsightError(
            "a stored mesh is damaged", "restore a backup, or learn the object again"
        ) from error
    return mesh


def _pack(table: Array, dtype: str) -> bytes:
    # Bytes of like rank go together, where they repeat: half the size, and faster too.
    planes = np.ascontiguousarray(table, dtype).view(np.uint8).T
    return zlib.compress(planes.tobytes(), 1)


def _unpack(data: bytes, dtype: str, columns: int) -> Array:
    planes = np.frombuffer(zlib.decompress(data), np.uint8)
    return planes.reshape(columns * np.dtype(dtype).itemsize, -1).T.copy().view(dtype)
