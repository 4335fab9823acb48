"""Which model packs the service runs. An update may change them at any moment."""

import copy
import logging
from concurrent import futures
from contextlib import suppress

from ..config import Config
from ..errors import FirstsightError
from ..memory.releases import installed_releases
from ..memory.store import Memory
from ..recognition.encoder import Encoder
from ..recognition.pack import Pack, load_pack, pack_of_encoder

# Of the release in force: its encoder, its pack and its pack for clouds.
Wanted = tuple[str, str | None, str | None]

_LOADING_PATIENCE_S = 3.0  # then the frames' thread goes back to its watchdog
_log = logging.getLogger(__name__)


def wanted_packs(memory: Memory) -> Wanted:
    found = installed_releases(memory.path)
    return next(((r.encoder_id, r.pack_id, r.cloud_pack_id) for r in found), ("", None, None))


def pack_to_run(config: Config, memory: Memory) -> Pack:
    """The configured one, unless an update has moved the memory on from it."""
    wanted_id = wanted_packs(memory)[0]
    if encoder_id := wanted_id and (memory.encoder_id() or wanted_id):
        with suppress(FirstsightError):
            if (pack := load_pack(config.model)).manifest.encoder_id == encoder_id:
                return pack
        if brought := pack_of_encoder(encoder_id):
            if config.model:
                _log.warning("warning: an update has replaced the pack %s", config.model)
            return brought
    pack = load_pack(config.model)
    memory.require_encoder(pack.manifest.encoder_id)
    return pack


class Encoders:
    """The one that runs, and one that an update has made ready to take its place."""

    def __init__(self, encoder: Encoder, config: Config, memory: Memory) -> None:
        self.running, self.spare = encoder, encoder
        self._config, self._memory = config, memory
        self._pool = futures.ThreadPoolExecutor(1, "loading")
        self._loading: tuple[object, futures.Future[Encoder]] | None = None

    def open(self, pack: Pack) -> Encoder:
        for encoder in (self.running, self.spare):
            if encoder.pack.manifest == pack.manifest:
                same = copy.copy(encoder)
                same.pack = pack  # its first folder may be gone by now
                return same
        self.spare = encoder = Encoder(pack, providers=self._config.providers)
        return encoder

    def due(self, wanted: Wanted) -> Encoder:
        """After another process has switched, loading may take minutes: ask again."""
        if self._loading is None or self._loading[0] != wanted:
            self._loading = wanted, self._pool.submit(self._load)
        try:
            return self._loading[1].result(_LOADING_PATIENCE_S)
        except futures.TimeoutError:
            raise FirstsightError("the update's model pack is loading", "wait a moment") from None
        finally:
            if self._loading[1].done():
                self._loading = None

    def _load(self) -> Encoder:
        return self.open(pack_to_run(self._config, self._memory))
