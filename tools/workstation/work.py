"""One job's work, in whichever process does it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from firstsight.runtime.capture.mesh_bytes import parse_mesh_bytes
from firstsight.runtime.link.messages import Order, PackedView, Refused, check_pack
from firstsight.runtime.mesh import Mesh

if TYPE_CHECKING:
    from firstsight.runtime.recognition.encoder import Encoder


def checked_mesh(data: bytes) -> Mesh:
    try:
        return parse_mesh_bytes(data)
    except ValueError as error:
        raise Refused("bad_mesh", f"the mesh is malformed ({error})", "export it again") from None


def make_views(encoder: "Encoder", order: Order, mesh: bytes) -> Iterator[PackedView]:
    # Not at the top: the server's own process needs neither numba nor ONNX Runtime.
    from firstsight.runtime.lesson import rendered_views
    from firstsight.runtime.link.views import packed

    # A worker may have started later than the server, or elsewhere, with another pack.
    manifest = encoder.pack.manifest
    check_pack((order.pack, order.encoder_id), (manifest.name, manifest.encoder_id))
    return map(packed, rendered_views(encoder, checked_mesh(mesh), order.settings))
