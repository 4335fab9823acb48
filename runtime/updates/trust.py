"""Which release is the fleet's newest. python-tuf decides; this gives it files and a sane clock."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from tuf.api import exceptions as tuf_errors
from tuf.api.metadata import Metadata, Root, Timestamp
from tuf.ngclient import FetcherInterface, Updater

from ..errors import FirstsightError
from ..files import staged
from ..link.messages import Refused
from .formats import (
    ID_FIELD,
    MAX_METADATA_BYTES,
    RELEASE_TARGET,
    Release,
    decode_release,
    is_repository_path,
    unsound,
)
from .sources import Source
from .state import alone_in, change_state, load_state, root_path, updates_dir, utc_text

_EARLIEST_UNIX_S = 1_735_689_600  # 2025, before any repository was made
_CLOCK_SLACK_S = 24 * 3600
_NEWEST = "pull from an up-to-date copy of the repository"


@dataclass(frozen=True)
class Verified:
    release: Release
    content_id: str


def read_root(path: Path) -> Metadata[Root]:
    """A root that its own keys have signed. `path` may be its repository's folder."""
    path = path / "root.json" if path.is_dir() else path
    fix = "give the root.json that firstsight ota init wrote"
    if not path.is_file():
        raise FirstsightError(f"there is no file {path}", fix)
    with path.open("rb") as file:
        text = file.read(MAX_METADATA_BYTES).removeprefix(b"\xef\xbb\xbf")
    with suppress(tuf_errors.RepositoryError):
        root = Metadata[Root].from_bytes(text)
        if isinstance(root.signed, Root) and repository_id(root).isalnum():
            root.signed.verify_delegate(Root.type, root.signed_bytes, root.signatures)
            return root
    raise FirstsightError(f"{path} is not the signed root of an update repository", fix)


def repository_id(root: Metadata[Root]) -> str:
    return str(root.signed.unrecognized_fields.get(ID_FIELD, ""))


def fingerprint(root: Metadata[Root]) -> str:
    """For a person to compare on the robot and the workstation."""
    return sha256(root.signed_bytes).hexdigest()[:32]


def trust(path: Path) -> Metadata[Root]:
    """Returns the root that counts from now on, which is never older than the one before."""
    root = read_root(path)
    with alone_in(updates_dir()):
        with suppress(_NoRoot):
            held = require_root()
            if repository_id(held) != repository_id(root):
                raise FirstsightError(
                    "this robot trusts another repository", "first run: firstsight ota leave"
                )
            if held.signed.version > root.signed.version:
                return held
        _keep_root(root.to_bytes())
    return root


def require_clock(signed_unix_s: int = 0) -> None:
    """To a clock that is behind, nothing would ever expire."""
    floor_s = max(signed_unix_s, _EARLIEST_UNIX_S)
    if (now_s := time.time()) < floor_s - _CLOCK_SLACK_S:
        raise Refused(
            "clock",
            f"the clock reads {utc_text(now_s)}, but it is at least {utc_text(floor_s)}, "
            "so expiry cannot be checked",
            "set the clock (timedatectl), here or where updates are published",
        )


def newest_release(source: Source) -> Verified:
    """For the holder of the lock."""
    root, state = require_root().to_bytes(), load_state()
    require_clock(state.signed_unix_s)
    folder, fetcher = updates_dir() / "metadata", _Fetcher(source)
    for litter in folder.glob("tmp*"):
        litter.unlink()
    with _explained(fetcher):
        updater = Updater(str(folder), "metadata", None, "targets", fetcher, bootstrap=root)
        try:
            updater.refresh()
        finally:
            # python-tuf syncs nothing, and a power cut must not bring a revoked key back.
            with suppress(FirstsightError):
                if (newest := read_root(folder).to_bytes()) != root:
                    _keep_root(newest)
        target, cached = updater.get_targetinfo(RELEASE_TARGET), folder / RELEASE_TARGET
        if target is None:
            cause = f"nothing is published in {source.name} yet"
            raise Refused("empty", cause, "run: firstsight ota publish REPO")
        if target.length > MAX_METADATA_BYTES:
            raise unsound("the release", f"it claims {target.length:,} bytes")
        if not updater.find_cached_target(target, str(cached)):
            updater.download_target(target, str(cached))
    data = cached.read_bytes()
    release = decode_release(data)
    require_clock(release.signed_unix_s)
    if release.version < state.highest:
        raise _old(f"{source.name} has version {release.version}")
    expires = Metadata[Timestamp].from_file(str(folder / "timestamp.json")).signed.expires
    change_state(
        highest=release.version,
        signed_unix_s=max(release.signed_unix_s, state.signed_unix_s),
        expires=utc_text(expires.timestamp()),
    )
    return Verified(release, sha256(data).hexdigest())


class _NoRoot(Refused):
    pass


def require_root() -> Metadata[Root]:
    fix = "run: firstsight ota trust REPO/root.json"
    try:
        return read_root(root_path())
    except FirstsightError as error:
        cause = error.cause if os.path.lexists(root_path()) else "this robot trusts no repository"
        raise _NoRoot("not_trusted", cause, fix) from None


def _keep_root(data: bytes) -> None:
    with staged(root_path()) as draft:
        draft.write_bytes(data)


class _Fetcher(FetcherInterface):
    def __init__(self, source: Source) -> None:
        self.source, self.path = source, ""

    def _fetch(self, url: str) -> Iterator[bytes]:
        self.path = url
        if not is_repository_path(url):
            raise unsound("the metadata", f"it names the file {url!r}")
        if (content := self.source.get(url, MAX_METADATA_BYTES)) is None:
            raise tuf_errors.DownloadHTTPError(url, 404)
        yield content


@contextmanager
def _explained(fetcher: _Fetcher) -> Iterator[None]:
    name = fetcher.source.name
    try:
        yield
    except tuf_errors.DownloadHTTPError:
        raise fetcher.source.lacks(fetcher.path) from None
    except tuf_errors.UnsignedMetadataError:
        raise Refused(
            "wrong_key",
            f"{fetcher.path} from {name} is not signed with a key that this robot trusts",
            "it is altered, or from another repository, or from before a key rotation",
        ) from None
    except tuf_errors.ExpiredMetadataError as error:
        raise Refused(
            "expired",
            f"the metadata of {name} has expired ({error}) by this clock, {utc_text(time.time())}",
            "run firstsight ota renew REPO where it is published, or correct the clock",
        ) from None
    except tuf_errors.BadVersionNumberError as error:
        raise _old(f"{name} has old metadata ({error})") from None
    except (tuf_errors.LengthOrHashMismatchError, tuf_errors.DownloadLengthMismatchError):
        raise Refused(
            "mixed",
            f"{fetcher.path} from {name} is not the file that was signed: "
            "it is altered, or the copy mixes versions",
            "copy the whole repository again",
        ) from None
    except tuf_errors.RepositoryError as error:
        cause = f"{fetcher.path} from {name} is unreadable ({error})"
        raise Refused("unreadable", cause, "check the path, or copy the repository again") from None


def _old(what: str) -> Refused:
    seen = load_state().highest
    return Refused("old", f"{what}, older than this robot has seen (version {seen})", _NEWEST)
