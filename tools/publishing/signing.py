"""A repository's keys and TUF metadata.

The home holds the keys and the last metadata that they signed. Nothing that is signed comes from
the repository's folder, so whoever can change that cannot get anything signed.
"""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path

import msgspec
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from securesystemslib.signer import CryptoSigner
from tuf.api.exceptions import RepositoryError
from tuf.api.metadata import (
    TOP_LEVEL_ROLE_NAMES,
    Metadata,
    MetaFile,
    Root,
    Signed,
    Snapshot,
    TargetFile,
    Targets,
    Timestamp,
)
from tuf.api.serialization.json import JSONSerializer

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.files import make_closed, staged, write_secret
from firstsight.runtime.paths import home_dir
from firstsight.runtime.updates.formats import ID_FIELD, MAX_METADATA_BYTES, RELEASE_TARGET, Blob
from firstsight.runtime.updates.sources import read_file
from firstsight.runtime.updates.state import alone_in
from firstsight.runtime.updates.trust import read_root, repository_id, require_clock

DEFAULT_DAYS = 90
_ROOT_DAYS = 3650
_TIMESTAMP = "metadata/timestamp.json"
_DAY_S = 86_400
_KEPT_METADATA = 3  # versions, for robots that are in the middle of a pull


class Ledger(msgspec.Struct):
    """It is saved before the repository is changed, so that no number is ever used twice."""

    roots: list[str]  # every version
    days: int
    metadata_version: int = 0
    expires_unix_s: float = 0.0
    version: int = 0
    release: bytes = b""
    published_ns: int = 0
    blobs: dict[str, Blob] = {}  # of the objects and pack files last published, by a cheap key
    chunks: list[set[str]] = []  # of the last releases


def publisher_dir() -> Path:
    return home_dir() / "publisher"


def served_repository() -> Path | None:
    """The one that `init` last made in this home."""
    record = publisher_dir() / "repository"
    return Path(record.read_text("utf-8-sig").rstrip("\r\n")) if record.exists() else None


class Signer:
    def __init__(self, repository: Path, folder: Path, ledger: Ledger) -> None:
        self.repository, self.ledger, self._folder = repository, ledger, folder

    @property
    def root(self) -> Metadata[Root]:
        return Metadata[Root].from_bytes(self.ledger.roots[-1].encode())

    @property
    def is_due(self) -> bool:
        """Half of the signatures' time is over in this copy, which may not be the last signed."""
        if (timestamp := self._own(_TIMESTAMP, Timestamp.type)) is None:
            return True
        return timestamp.expires.timestamp() - time.time() < self.ledger.days * _DAY_S / 2

    @property
    def missed_signings(self) -> int:
        """How often this copy was signed since the ledger was: a home from a backup is behind."""
        if self._own(f"metadata/{len(self.ledger.roots) + 1}.root.json", Root.type):
            raise FirstsightError(
                f"the keys of {self.repository} were replaced after this home last signed it",
                f"restore a later backup of {publisher_dir()}",
            )
        timestamp = self._own(_TIMESTAMP, Timestamp.type)
        return max(timestamp.version - self.ledger.metadata_version, 0) if timestamp else 0

    def catch_up(self) -> None:
        """Robots refuse numbers that they have seen, and each signing may have been a version."""
        missed = self.missed_signings
        self.ledger.metadata_version += missed
        self.ledger.version += missed

    def _own(self, path: str, role: str) -> Signed | None:
        """A file of this copy, if this home's key for the role has signed it."""
        with suppress(RepositoryError):
            found = Metadata.from_bytes(read_file(self.repository, path, MAX_METADATA_BYTES) or b"")
            self.root.signed.verify_delegate(role, found.signed_bytes, found.signatures)
            signed: Signed = found.signed
            return signed if signed.type == role else None
        return None

    def rotate(self, roles: frozenset[str]) -> None:
        """New keys for these roles, in a root that both the old root key and the new one sign."""
        root, old_root_key = self.root.signed, self._key(Root.type)
        for role in roles:
            root.revoke_key(root.roles[role].keyids[0], role)
            root.add_key(self._new_key().public_key, role)
        root.version += 1
        self._add_root(root, old_root_key)
        self.sign()
        for path in self._folder.glob("*.pem"):
            if path.stem not in root.keys:
                path.unlink()

    def sign(self) -> None:
        """Give the ledger's release fresh signatures. Replacing the timestamp is the switch."""
        ledger, root = self.ledger, self.root.signed
        expires = _in_days(ledger.days)
        if root.expires < expires:
            root.version += 1
            self._add_root(root)
        number = ledger.metadata_version = ledger.metadata_version + 1
        ledger.expires_unix_s = expires.timestamp()
        files = {f"metadata/{n}.root.json": text.encode() for n, text in enumerate(ledger.roots, 1)}
        targets = Targets(number, expires=expires)
        if ledger.release:
            target = TargetFile.from_data(RELEASE_TARGET, ledger.release, ["sha256"])
            targets.targets[RELEASE_TARGET] = target
            files = {f"targets/{target.hashes['sha256']}.{RELEASE_TARGET}": ledger.release, **files}
        data = files[f"metadata/{number}.targets.json"] = self._signed(targets)
        meta = {"targets.json": MetaFile.from_data(number, data, ["sha256"])}
        data = files[f"metadata/{number}.snapshot.json"] = self._signed(
            Snapshot(number, expires=expires, meta=meta)
        )
        snapshot = MetaFile.from_data(number, data, ["sha256"])
        files["root.json"] = ledger.roots[-1].encode()
        files[_TIMESTAMP] = self._signed(Timestamp(number, None, expires, snapshot))
        self._save()
        for name, data in files.items():
            if not (path := self.repository / name).is_file() or path.read_bytes() != data:
                with staged(path) as draft:
                    draft.write_bytes(data)
        for role in (Targets.type, Snapshot.type):
            for path in self.repository.glob(f"metadata/*.{role}.json"):
                own = path.name.partition(".")[0]
                if own.isdecimal() and int(own) <= number - _KEPT_METADATA:
                    path.unlink()

    def _save(self) -> None:
        with staged(self._folder / "ledger") as draft:
            draft.write_bytes(msgspec.msgpack.encode(self.ledger))

    def _add_root(self, root: Root, *former_keys: CryptoSigner) -> None:
        root.expires = _in_days(_ROOT_DAYS)
        metadata = Metadata(root)
        keys = (*former_keys, self._key(Root.type, root))
        for key in {each.public_key.keyid: each for each in keys}.values():
            metadata.sign(key, append=True)
        self.ledger.roots.append(metadata.to_bytes(JSONSerializer()).decode())

    def _signed(self, signed: Signed) -> bytes:
        metadata = Metadata(signed)  # type: ignore[type-var]
        metadata.sign(self._key(signed.type))
        return metadata.to_bytes()

    def _new_key(self) -> CryptoSigner:
        key = CryptoSigner.generate_ed25519()
        write_secret(self._folder / f"{key.public_key.keyid}.pem", key.private_bytes)
        return key

    def key_path(self, role: str, root: Root | None = None) -> Path:
        return self._folder / f"{(root or self.root.signed).roles[role].keyids[0]}.pem"

    def _key(self, role: str, root: Root | None = None) -> CryptoSigner:
        path = self.key_path(role, root)
        try:
            key = CryptoSigner(load_pem_private_key(path.read_bytes(), None))
            if key.public_key.keyid == path.stem:
                return key
        except (FileNotFoundError, ValueError, TypeError):
            pass
        raise FirstsightError(f"the {role} key {path} is missing or damaged", "put it back")

    @classmethod
    def create(cls, repository: Path, days: int) -> "Signer":
        require_clock()
        if (repository / "root.json").exists() or (repository / "metadata").exists():
            raise FirstsightError(
                f"{repository} is a repository already", "publish to it, or name a new folder"
            )
        if publisher_dir().resolve().is_relative_to(repository.resolve()):
            cause = f"{repository} holds this home, and so would give away its private keys"
            raise FirstsightError(cause, "name another folder")
        repository.mkdir(parents=True, exist_ok=True)
        own_id = secrets.token_hex(8)
        make_closed(publisher_dir() / own_id)
        signer = cls(repository, publisher_dir() / own_id, Ledger([], days))
        root = Root(unrecognized_fields={ID_FIELD: own_id})
        for role in TOP_LEVEL_ROLE_NAMES:
            root.add_key(signer._new_key().public_key, role)
        signer._add_root(root)
        signer.sign()
        with staged(publisher_dir() / "repository") as draft:
            draft.write_text(f"{repository.absolute()}\n", "utf-8")
        return signer


@contextmanager
def signer_of(repository: Path) -> Iterator[Signer]:
    """`repository` may be any copy of one that this home made."""
    require_clock()
    if not (repository / "root.json").is_file():
        cause = f"{repository} is no update repository"
        raise FirstsightError(cause, "start one with: firstsight ota init REPO")
    folder = publisher_dir() / repository_id(read_root(repository))
    if not (folder / "ledger").exists():
        raise FirstsightError(
            f"the home {home_dir()} does not have the keys of {repository}",
            "set FIRSTSIGHT_HOME to the home in which firstsight ota init was run",
        )
    with alone_in(folder):
        try:
            ledger = msgspec.msgpack.decode((folder / "ledger").read_bytes(), type=Ledger)
        except (msgspec.DecodeError, ValueError) as error:
            raise FirstsightError(f"{folder / 'ledger'} is damaged", "restore it") from error
        yield Signer(repository, folder, ledger)


def _in_days(days: int) -> datetime:
    return datetime.fromtimestamp(int(time.time()), timezone.utc) + timedelta(days)
