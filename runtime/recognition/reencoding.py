"""From a memory's stored crop to its view by another encoder."""

from ..crops import Crop
from ..memory.database import damaged
from ..memory.reencoding import Encode
from ..memory.store import Memory, Origin, View
from .encoder import Encoder
from .views import encoded_view


def encoding_with(encoder: Encoder, memory: Memory) -> Encode:
    def encode(webp: bytes, origin: Origin, width_m: float | None) -> View:
        try:
            crop = Crop.from_webp(webp, width_m)
        except OSError as error:
            raise damaged(memory.path, "a crop is no WebP picture") from error
        return encoded_view(encoder, crop, origin, webp)

    return encode
