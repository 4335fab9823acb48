"""From trimesh's scenes, with their nodes and materials, to one `Mesh`."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from PIL import Image

from ..errors import FirstsightError
from ..frames import Array
from ..limits import MAX_TEXTURE_SIDE_PIXELS
from ..mesh import Mesh
from .atlas import joined, textured

Node = tuple[Array, Any]  # scene_from_part, and a trimesh.Trimesh

_GREY = (128, 128, 128)
_MAP_OPTIONS = re.compile(r"^(-\w+\s+((on|off|-?[\d.]+)\s+)+)+")  # as in: map_Kd -s 1 1 1 a.png


class _Neighbours(trimesh.resolvers.FilePathResolver):
    """Notes the textures that are missing, which trimesh would paint grey in silence."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.missing: list[str] = []

    def get(self, name: str) -> Any:
        name = _MAP_OPTIONS.sub("", name).strip().strip('"').replace("\\", "/")
        if name.lower().endswith(".mtl"):
            return super().get(name).decode("utf-8-sig", "replace")
        try:
            data = super().get(name)
            Image.open(io.BytesIO(data))
        except (OSError, ValueError, Image.DecompressionBombError):
            self.missing.append(name)
            return _blank_png()  # if this raised, trimesh would log a traceback
        return data


def load_nodes(path: Path, data: bytes) -> list[Node]:
    kind = path.suffix.lower()[1:]
    file = io.StringIO(data.decode("utf-8-sig", "replace")) if kind == "obj" else io.BytesIO(data)
    neighbours = _Neighbours(path)
    scene = trimesh.load_scene(file, kind, resolver=neighbours, process=False)
    if neighbours.missing:
        raise FirstsightError(
            f"{path} needs the texture {neighbours.missing[0]}, which is missing or unreadable",
            "put that picture beside the mesh",
        )
    placed = (scene.graph[node] for node in scene.graph.nodes_geometry)
    nodes = [(scene_from_part, scene.geometry[name]) for scene_from_part, name in placed]
    return [node for node in nodes if len(getattr(node[1], "faces", ()))]


def joined_scene(nodes: list[Node]) -> Mesh:
    textures: dict[tuple[int, bytes], Array] = {}
    return joined([_part(scene_from_part, part, textures) for scene_from_part, part in nodes])


def _part(scene_from_part: Array, part: Any, textures: dict[tuple[int, bytes], Array]) -> Mesh:
    used, triangles = np.arange(len(part.vertices)), np.asarray(part.faces)
    visual = part.visual
    if visual.kind == "face":
        # Each triangle gets corners of its own, so that colours do not bleed across edges.
        used, triangles = triangles.ravel(), np.arange(triangles.size).reshape(-1, 3)
    else:
        # A stray vertex would count towards the size.
        is_used = np.bincount(triangles.ravel(), minlength=len(used)) > 0
        used, triangles = used[is_used], (np.cumsum(is_used) - 1)[triangles]
    if np.linalg.det(scene_from_part) < 0:
        triangles = triangles[:, ::-1]
    vertices = trimesh.transform_points(np.asarray(part.vertices)[used], scene_from_part)

    image, tint = _material(visual)
    colors = np.empty((len(used), 3), np.uint8)
    if visual.kind == "face":
        colors[:] = visual.face_colors[:, :3].repeat(3, axis=0)
    elif visual.kind == "vertex":
        colors[:] = visual.vertex_colors[used, :3]
    elif "color" in getattr(visual, "vertex_attributes", ()):  # glTF: a material as well
        colors[:] = _bytes_of(visual.vertex_attributes["color"][used, :3])
    else:
        colors[:] = _GREY if tint is None else tint
    mesh = Mesh(
        np.ascontiguousarray(vertices, np.float32),
        np.ascontiguousarray(triangles, np.int32),
        colors,
    )
    if image is None or visual.uv is None:
        return mesh
    tint = np.full(3, 255) if tint is None else tint
    key = id(image), tint.tobytes()
    if key not in textures:
        image.thumbnail((MAX_TEXTURE_SIDE_PIXELS, MAX_TEXTURE_SIDE_PIXELS))
        texture = np.array(image.convert("RGB"))
        textures[key] = texture if tint.min() == 255 else _bytes_of(texture * (tint / 255**2))
    return textured(mesh, visual.uv[used], textures[key])


def _material(visual: Any) -> tuple[Any, Array | None]:
    """Its picture, and its colour, which tints the picture. Either may be None."""
    material = getattr(visual, "material", None)
    if material is None:
        return None, None
    if isinstance(material, trimesh.visual.material.PBRMaterial):
        factor = material.baseColorFactor
        return material.baseColorTexture, None if factor is None else factor[:3]
    # trimesh makes up a picture of 2x2 pixels for a mesh that has none.
    if material.image is not None and (material.image.format or material.image.size != (2, 2)):
        return material.image, None
    return None, material.diffuse[:3] if "kd" in material.kwargs else None


def _bytes_of(colors: Array) -> Array:
    white = np.iinfo(colors.dtype).max if colors.dtype.kind == "u" else 1
    return np.asarray(np.rint(colors * (255 / white)).clip(0, 255), np.uint8)


def _blank_png() -> bytes:
    buffer = io.BytesIO()
    Image.new("RGB", (1, 1)).save(buffer, "PNG")
    return buffer.getvalue()
