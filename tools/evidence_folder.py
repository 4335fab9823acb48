"""An object's stored evidence as a folder, to look at or to learn from."""

from pathlib import Path

from firstsight.runtime.capture.meshes import mesh_from_bytes, write_mesh
from firstsight.runtime.cloud import Cloud
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.files import staged
from firstsight.runtime.memory.database import damaged
from firstsight.runtime.memory.store import Evidence
from firstsight.runtime.paths import memory_path


def export_evidence(evidence: Evidence, folder: Path) -> None:
    """Crops, meshes and clouds get a folder each, so that all are sources to learn from."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FirstsightError(f"{folder} is not an empty folder", "export to a new folder")
    with staged(folder) as draft:
        (draft / "crops").mkdir(parents=True)
        for number, view in enumerate(evidence.views, 1):
            (draft / "crops" / f"{number:04}-{view.origin}.webp").write_bytes(view.crop_webp)
        for number, content in enumerate(evidence.meshes, 1):
            mesh = mesh_from_bytes(content)
            ending = "ply" if mesh.texture_rgb is None else "glb"
            write_mesh(mesh, draft / "meshes" / f"{number}.{ending}")
        for number, stored in enumerate(evidence.clouds, 1):
            (draft / "clouds").mkdir(exist_ok=True)
            (draft / "clouds" / f"{number}.ply").write_bytes(_cloud_ply(stored.content))


def _cloud_ply(content: bytes) -> bytes:
    """A stored cloud's records are a binary PLY's already."""
    try:
        cloud = Cloud.from_bytes(content)
    except ValueError as error:
        raise damaged(memory_path(), f"a cloud is unreadable: {error}") from error
    channels = () if cloud.colors_rgb is None else ("red", "green", "blue")
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(cloud.points_m)}",
        *(f"property float {axis}" for axis in "xyz"),
        *(f"property uchar {channel}" for channel in channels),
        "end_header\n",
    ]
    return "\n".join(header).encode() + content[1:]
