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
from firstsight.runtime.files import write_secret
from firstsight.runtime.link.control_messages import Json
from firstsight.runtime.memory.database import create_home

# Each with the fields that it may have. None is a path or an address, as `update`'s source is.
_COMMANDS = {
    **dict.fromkeys(("status", "snapshot", "pause", "resume"), ()),
    **dict.fromkeys(("scan_stop", "scan_cancel", "update", "rollback"), ()),
    **dict.fromkeys(("teach", "correct", "scan_start"), ("track", "name")),
    "browse": ("search", "provisional", "offset", "limit"),
    "show": ("name", "offset", "limit"),
    "shape": ("name", "index"),
    "explain": ("track",),
    "rename": ("name", "new_name"),
    "merge": ("name", "into"),
    "forget": ("name",),
    "job": ("job",),
}
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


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


def is_allowed(fields: Json) -> bool:
    allowed = _COMMANDS.get(str(fields.get("command")))
    return allowed is not None and fields.keys() <= {"command", *allowed}


def own_names(more: Collection[str]) -> set[str]:
    machine = socket.gethostname()
    return {name.lower() for name in (*_LOOPBACK_NAMES, machine, f"{machine}.local", *more)}


def own_token(home: Path, renew: bool = False) -> str:
    """It is kept, so that an open page outlasts a restart."""
    path = home / "console.token"
    if renew or not path.exists():
        create_home(path)
        write_secret(path, f"{secrets.token_urlsafe(18)}\n".encode())
    token = path.read_text("utf-8-sig", errors="replace").strip()
    if not re.fullmatch(r"[A-Za-z0-9_-]{24,256}", token):
        raise FirstsightError(f"{path} holds no token", "make another with --new-token")
    return token
