"""The model packs of updates. Each has a folder of its own in the home, and never changes."""

import os
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from ..errors import FirstsightError
from ..files import staged
from ..memory.releases import installed_releases
from ..paths import memory_path
from ..recognition.pack import (
    FORMAT_VERSION,
    MANIFEST_FILE,
    Manifest,
    Pack,
    parse_manifest,
    received_folder,
    received_packs_dir,
    sha256_of,
    shared_folders,
)
from .downloads import Downloads
from .formats import MAX_PACK_FILE_BYTES, REPUBLISH, Blob, SentPack, unsound
from .state import require_room

_WHAT = "the update's model pack"


class Incoming:
    """A pack that a release carries."""

    def __init__(self, blob: Blob, downloads: Downloads) -> None:
        self._downloads = downloads
        self._sent = downloads.record(blob, SentPack, _WHAT)
        text, place = self._sent.manifest, Path("update", MANIFEST_FILE)
        try:
            manifest = parse_manifest(text, place, Manifest, FORMAT_VERSION, REPUBLISH)
        except FirstsightError as error:
            raise unsound(_WHAT, error.cause) from None
        self.pack = _in_home(manifest, text)
        sizes = [own.size_bytes for own in self._sent.files.values()]
        if set(self.pack.files.values()) != set(self._sent.files):
            raise unsound(_WHAT, "its files are not those of its manifest")
        if max(sizes) > MAX_PACK_FILE_BYTES:
            raise unsound(_WHAT, f"one of its files claims {max(sizes):,} bytes")

    @property
    def blobs(self) -> list[Blob]:
        return list(self._sent.files.values())

    def receive(self, is_doubted: bool) -> None:
        """Unless it `is_doubted`, a pack that is here is taken to be whole."""
        if is_doubted or not (self.pack.folder / MANIFEST_FILE).exists():
            _assemble(self.pack, self._sent.manifest, self._download)

    def _download(self, digest: str, target: Path) -> None:
        blob = self._sent.files[digest]
        require_room(self._downloads.lacking_bytes(blob))
        if sha256_of(path := self._downloads.file(blob, _WHAT)) != digest:
            raise unsound(_WHAT, f"{target.name} does not have its manifest's hash")
        path.replace(target)


def id_of(pack: Pack) -> str:
    """Of one that is in the home."""
    return pack.folder.parent.name


def kept(pack: Pack) -> Pack:
    """The home's own copy of a shared pack, which others may replace at any time."""
    pack.verify()
    text = (pack.folder / MANIFEST_FILE).read_bytes()
    own = _in_home(pack.manifest, text)
    _assemble(own, text, lambda _, target: _share(pack.folder / target.name, target))
    return own


def has_packs(*pack_ids: str | None) -> bool:
    return all(received_folder(each) for each in pack_ids if each)


def sweep_packs(wanted: Collection[str] = ()) -> None:
    releases = installed_releases(memory_path())
    used = {each for release in releases for each in (release.pack_id, release.cloud_pack_id)}
    for folder in received_packs_dir().glob("*"):
        if folder.name not in used and folder.name not in wanted:
            for manifest in folder.glob(f"*/{MANIFEST_FILE}"):
                manifest.unlink()  # first, so that half a pack is never taken for a whole one
            shutil.rmtree(folder)


def _in_home(manifest: Manifest, text: bytes) -> Pack:
    return Pack(received_packs_dir() / sha256(text).hexdigest()[:16] / manifest.name, manifest)


def _assemble(pack: Pack, manifest_text: bytes, fetch: Callable[[str, Path], None]) -> None:
    """Files that any pack on this machine has are not fetched. The manifest comes last."""
    for target, digest in pack.files.items():
        if _holds(target, digest):
            continue
        others = [*received_packs_dir().glob("*/*"), *shared_folders()]
        twins = (other / target.name for other in others if _holds(other / target.name, digest))
        with staged(target) as draft:
            if twin := next(twins, None):
                _share(twin, draft)
            else:
                fetch(digest, draft)
    with staged(pack.folder / MANIFEST_FILE) as draft:
        draft.write_bytes(manifest_text)


def _holds(path: Path, digest: str) -> bool:
    with suppress(OSError):
        return sha256_of(path) == digest
    return False


def _share(path: Path, target: Path) -> None:
    try:
        os.link(path.resolve(), target)
    except OSError:  # another disk, or another owner
        require_room(path.stat().st_size)
        shutil.copyfile(path, target)
