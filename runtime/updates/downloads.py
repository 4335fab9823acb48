"""Fetching what a release names, chunk by chunk. What is here already is not fetched again."""

import os
from hashlib import sha256
from pathlib import Path

from ..errors import FirstsightError
from ..link.messages import Refused
from ..memory.names import check_name
from .formats import (
    CHUNK_BYTES,
    MAX_OBJECTS,
    Blob,
    Node,
    Shape,
    check_object_size,
    chunk_path,
    decode,
    unsound,
)
from .sources import Source
from .state import updates_dir

_MAX_INDEX_BYTES = 16 * 2**20


class Downloads:
    """Nothing is synced, since every file is checked again whenever it is used."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._folder = updates_dir() / "downloads"
        self._folder.mkdir(exist_ok=True)
        self._kept: set[str] = set()

    def file(self, blob: Blob, what: str) -> Path:
        """The caller removes it, or moves it away."""
        path = self._folder / blob.id
        with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
            for number, digest in enumerate(blob.chunks):
                size_bytes = min(CHUNK_BYTES, blob.size_bytes - number * CHUNK_BYTES)
                if sha256(file.read(size_bytes)).digest() != digest:
                    file.seek(number * CHUNK_BYTES)
                    file.write(self._chunk(digest, size_bytes, what))
            file.truncate()
        return path

    def lacking_bytes(self, blob: Blob) -> int:
        path = self._folder / blob.id
        return max(blob.size_bytes - (path.stat().st_size if path.exists() else 0), 0)

    def record(self, blob: Blob, shape: type[Shape], what: str) -> Shape:
        """A small one, which is kept for the next pull."""
        if blob.size_bytes > CHUNK_BYTES:
            raise unsound(what, f"it claims {blob.size_bytes:,} bytes")
        self._kept.add(blob.id)
        return decode(self.file(blob, what).read_bytes(), shape, what)

    def index(self, root: Blob) -> dict[str, Blob]:
        """Each name's object."""
        objects: dict[str, Blob] = {}
        nodes, size_bytes = [root], 0
        for blob in nodes:
            node = self.record(blob, Node, "the index")
            nodes += node.children
            size_bytes += blob.size_bytes
            for name, own in node.objects.items():
                _check_entry(name, own, name in objects)
                objects[name] = own
            if max(len(objects), len(nodes)) > MAX_OBJECTS or size_bytes > _MAX_INDEX_BYTES:
                raise unsound("the index", f"it is too large; the limit is {MAX_OBJECTS:,} objects")
        return objects

    def sweep(self, wanted: set[str]) -> None:
        """Remove all but this pull's records and the `wanted` ids."""
        for path in self._folder.iterdir():
            if path.name not in self._kept and path.name not in wanted:
                path.unlink()

    def _chunk(self, digest: bytes, size_bytes: int, what: str) -> bytes:
        source, path = self._source, chunk_path(digest)
        if (content := source.get(path, size_bytes)) is None:
            raise source.lacks(f"{path}, a part of {what}")
        if len(content) != size_bytes or sha256(content).digest() != digest:
            raise Refused(
                "altered",
                f"{what} from {source.name} is altered or damaged: "
                f"{path} does not have the hash that was signed",
                "copy the repository again, or pull from another place",
            )
        return content


def _check_entry(name: str, blob: Blob, is_repeated: bool) -> None:
    try:
        is_plain = check_name(name) == name
    except FirstsightError as error:
        raise unsound("the index", error.cause) from None
    if is_repeated or not is_plain:
        raise unsound("the index", f"the name {name!r} is there twice, or not in its plain form")
    check_object_size(name, blob.size_bytes)
