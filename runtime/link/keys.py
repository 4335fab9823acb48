"""This home's CURVE key pair, and the lists of the keys that it lets in.

A key is 40 characters of Z85, as ZeroMQ writes it in every language.
"""

import fcntl
import os
import re
import struct
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import zmq
from zmq.utils import z85

from ..errors import FirstsightError
from ..files import make_closed, opened, staged, write_secret
from ..memory.names import check_name

INVITATION_LIFETIME_S = 24 * 3600.0


@dataclass(frozen=True)
class KeyPair:
    public: str
    secret: str = field(repr=False)

    @classmethod
    def new(cls) -> "KeyPair":
        return cls.of(zmq.curve_keypair()[1].decode())

    @classmethod
    def of(cls, secret: str) -> "KeyPair":
        return cls(zmq.curve_public(secret.encode()).decode(), secret)


def link_dir(home: Path) -> Path:
    return home / "link"


def own_keys(home: Path) -> KeyPair:
    """Made on first use."""
    path = link_dir(home) / "secret.key"
    if not path.exists():
        make_closed(path.parent)
        with opened(path.parent) as folder:
            fcntl.flock(folder, fcntl.LOCK_EX)  # two first users must end with the same key
            if not path.exists():
                write_secret(path, f"{KeyPair.new().secret}\n".encode())
    secret = path.read_text("utf-8-sig", errors="replace").strip()
    if not is_key(secret):
        raise FirstsightError(f"{path} holds no key", "restore it, or remove it and pair again")
    return KeyPair.of(secret)


def is_key(text: str) -> bool:
    try:
        return len(text) == 40 and len(z85.decode(text)) == 32
    except (KeyError, ValueError, struct.error):
        return False


@dataclass(frozen=True)
class AllowList:
    """A folder with a file for each key, which holds its owner's name. Nothing is cached."""

    folder: Path
    lifetime_s: float | None = None

    def allow(self, name: str, key: str) -> None:
        """A name has one key, so its earlier one is revoked."""
        name = check_name(name)
        if not is_key(key):
            raise FirstsightError(
                f"{key!r} is not a CURVE key", "give its 40 characters of Z85, in single quotes"
            )
        make_closed(self.folder)
        with staged(self._path(key)) as draft:
            draft.write_text(name + "\n", "utf-8")
        self.revoke(name, but=key)

    def revoke(self, name: str, but: str | None = None) -> bool:
        """False if there was no such name."""
        name = check_name(name)
        keys = [key for key in self._keys() if key != but and self._read(key) == name]
        for key in keys:
            self._path(key).unlink(missing_ok=True)
        if keys:
            with opened(self.folder) as folder:
                os.fsync(folder)  # a power cut must not bring the key back
        return bool(keys)

    def name_of(self, key: str) -> str | None:
        """None unless the key is allowed at this moment."""
        with suppress(OSError):
            if is_key(key):
                age_s = time.time() - self._path(key).stat().st_mtime
                if self.lifetime_s is None or abs(age_s) < self.lifetime_s:
                    return self._read(key)
        return None

    def entries(self) -> dict[str, str]:
        """The key of each name."""
        return dict(sorted((name, key) for key in self._keys() if (name := self.name_of(key))))

    def _keys(self) -> list[str]:
        names = (path.name for path in self.folder.glob("*"))
        return [
            z85.encode(bytes.fromhex(name)).decode()
            for name in names
            if re.fullmatch("[0-9a-f]{64}", name)
        ]

    def _read(self, key: str) -> str | None:
        try:
            return check_name(self._path(key).read_text("utf-8-sig"))
        except (OSError, ValueError, FirstsightError):
            return None

    def _path(self, key: str) -> Path:
        return self.folder / str(z85.decode(key).hex())


def robots(home: Path) -> AllowList:
    """Who may have this workstation render."""
    return AllowList(link_dir(home) / "robots")


def invited(home: Path) -> AllowList:
    """The keys inside invitations. Each can do one thing, once: add a robot."""
    return AllowList(link_dir(home) / "invited", INVITATION_LIFETIME_S)


def controllers(home: Path) -> AllowList:
    """Who may control this robot over TCP."""
    return AllowList(link_dir(home) / "controllers")
