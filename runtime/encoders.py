"""The encoder that a command or a program asks for, run as the home's settings say."""

from .config import Config, load_config
from .memory.store import Memory
from .recognition.encoder import Encoder
from .recognition.pack import load_pack


def open_encoder(
    model: str | None,
    memory: Memory | None = None,
    spared_cores: int = 0,
    config: Config | None = None,
) -> Encoder:
    """Refuses a pack that does not match the memory, before any long work."""
    pack = load_pack(model)
    if memory is not None:
        memory.require_encoder(pack.manifest.encoder_id)
    return Encoder(pack, providers=(config or load_config()).providers, spared_cores=spared_cores)
