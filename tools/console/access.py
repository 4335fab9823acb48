"""Who may use the console, and for what."""

import hmac
import re
import secrets
import socket
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.files import staged
from firstsight.runtime.memory.database import create_home

# Nothing here takes a path or an address, and nothing moves the robot's idea of where it is.
COMMANDS = frozenset(
    {
        *("status", "snapshot", "job", "browse", "show", "shape", "explain"),
        *("teach", "correct", "rename", "merge", "forget"),
        *("scan_start", "scan_stop", "scan_cancel", "pause", "resume", "update", "rollback"),
    }
)
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Access:
    token: str
    names: Collection[str]  # of this machine, in lower case

    def knows_host(self, host: str, own_address: str) -> bool:
        """Any other name may be a stranger's, pointed here to get round the same-origin rule."""
        with suppress(ValueError):
            return urlsplit(f"//{host}").hostname in (*self.names, own_address)
        return False

    def accepts(self, authorization: str) -> bool:
        return hmac.compare_digest(authorization.encode(), f"Bearer {self.token}".encode())


def own_names(more: Collection[str]) -> set[str]:
    machine = socket.gethostname()
    return {name.lower() for name in (*LOOPBACK_NAMES, machine, f"{machine}.local", *more)}


def own_token(home: Path, renew: bool = False) -> str:
    """It is kept, so that an open page outlasts a restart."""
    path = home / "console.token"
    if renew or not path.exists():
        create_home(path)
        with staged(path) as draft:
            draft.write_text(secrets.token_urlsafe(18) + "\n")
            draft.chmod(0o600)
    token = path.read_text("utf-8-sig", errors="replace").strip()
    if not re.fullmatch(r"[A-Za-z0-9_-]{24,256}", token):
        raise FirstsightError(f"{path} holds no token", "make another with --new-token")
    return token
