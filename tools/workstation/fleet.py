"""What the workstation does for updates: it serves the repository, and keeps it from expiring."""

import logging
import threading
from pathlib import Path

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.link.messages import File, Refused
from firstsight.runtime.updates.formats import CHUNK_BYTES, is_repository_path
from firstsight.runtime.updates.sources import read_file
from firstsight.runtime.updates.state import utc_text

from ..publishing.releases import require_whole
from ..publishing.signing import served_repository, signer_of

_RENEW_EVERY_S = 3600.0


class Fleet:
    """Without a `repository` it serves the one that this home made, even if that is made later."""

    def __init__(self, repository: Path | None, log: logging.Logger) -> None:
        self._given, self._log = repository, log

    def get(self, path: str) -> File:
        if (repository := self._given or served_repository()) is None:
            cause = "the workstation has no update repository"
            raise Refused("no_repository", cause, "run firstsight ota init REPO there")
        if not is_repository_path(path):
            raise Refused("bad_request", f"{path!r} is no file of a repository", "ask for one")
        return File(read_file(repository, path, CHUNK_BYTES))

    def renew_until(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self.renew_if_due()
            except (FirstsightError, OSError) as error:
                self._log.warning("the update repository is not renewed: %s", error)
            stop.wait(_RENEW_EVERY_S)

    def renew_if_due(self) -> None:
        if repository := self._given or served_repository():
            with signer_of(repository) as signer:
                if signer.is_due:
                    require_whole(signer)
                    signer.sign()
                    until = utc_text(signer.ledger.expires_unix_s)
                    self._log.info("renewed %s until %s", repository, until)
