"""What is learned of one object: its views, meshes and clouds."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from .capture.mesh_bytes import mesh_to_bytes
from .crops import cut_out
from .frames import Photo
from .memory.store import CloudView, View
from .mesh import Mesh
from .recognition.encoder import Encoder
from .recognition.views import encoded_view
from .rendering.presets import RenderSettings
from .rendering.views import render_crops
from .scanning.model import Scan


@dataclass
class Lesson:
    """The evidence for one object, gathered in full before the memory is touched."""

    encoder: Encoder
    views: list[View] = field(default_factory=list)
    meshes: list[bytes] = field(default_factory=list)
    clouds: list[CloudView] = field(default_factory=list)
    settings: RenderSettings = field(default_factory=RenderSettings)

    def add(self, shown: Scan | Mesh | Photo) -> None:
        if not isinstance(shown, Photo):
            mesh = shown.mesh if isinstance(shown, Scan) else shown
            self.views += rendered_views(self.encoder, mesh, self.settings)
        self.gather(shown)

    def gather(self, shown: Scan | Mesh | Photo) -> None:
        """All but the rendering, which a workstation may do."""
        if isinstance(shown, Scan):
            self.gather(shown.mesh)
            self.views += [encoded_view(self.encoder, crop, "camera") for crop in shown.crops]
        elif isinstance(shown, Mesh):
            if (mesh := mesh_to_bytes(shown)) not in self.meshes:
                self.meshes.append(mesh)
        else:
            crop = cut_out(shown.color_rgb, shown.mask)
            self.views.append(encoded_view(self.encoder, crop, "photo"))


def rendered_views(encoder: Encoder, mesh: Mesh, settings: RenderSettings) -> Iterator[View]:
    """The same on the robot, on a workstation and on a cluster."""
    return (encoded_view(encoder, crop, "render") for crop in render_crops(mesh, settings))
