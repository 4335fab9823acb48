"""Writing a release's content into a repository's folder."""

import io
import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO

import msgspec

from firstsight.runtime.files import staged
from firstsight.runtime.recognition.pack import MANIFEST_FILE, Pack
from firstsight.runtime.updates.formats import (
    CHUNK_BYTES,
    FAN_OUT,
    Blob,
    Node,
    SentPack,
    chunk_path,
    is_repository_path,
)

_LEAF_OBJECTS = 8


class Chunks:
    """`earlier` has the blobs that were written before `earlier_ns`, by keys of the caller's."""

    def __init__(self, repository: Path, earlier: Mapping[str, Blob], earlier_ns: int) -> None:
        self._repository, self._earlier, self._earlier_ns = repository, earlier, earlier_ns
        self.blobs: dict[str, Blob] = {}
        self.paths: set[str] = set()
        self.written_bytes = 0

    def keyed(self, key: str, write: Callable[[], Blob]) -> Blob:
        """Content that is there, untouched, need not even be read from the memory."""
        blob = self._earlier.get(key)
        if blob is None or not self._is_untouched(blob):
            blob = write()
        self.blobs[key] = blob
        self.paths.update(map(chunk_path, blob.chunks))
        return blob

    def put(self, content: bytes | BinaryIO) -> Blob:
        file = io.BytesIO(content) if isinstance(content, bytes) else content
        digests, size_bytes = [], 0
        while part := file.read(CHUNK_BYTES):
            digests.append(sha256(part).digest())
            size_bytes += len(part)
            self.paths.add(name := chunk_path(digests[-1]))
            if not (path := self._repository / name).is_file() or path.read_bytes() != part:
                with staged(path) as draft:
                    draft.write_bytes(part)
                self.written_bytes += len(part)
        return Blob(size_bytes, tuple(digests))

    def put_index(self, objects: Mapping[str, Blob], depth: int = 0) -> Blob:
        if len(objects) <= _LEAF_OBJECTS:
            return self.put(msgspec.msgpack.encode(Node(dict(sorted(objects.items())), [])))
        branches: dict[int, dict[str, Blob]] = defaultdict(dict)
        for name, blob in objects.items():
            branches[sha256(name.encode()).digest()[depth] % FAN_OUT][name] = blob
        children = [self.put_index(branches[at], depth + 1) for at in sorted(branches)]
        return self.put(msgspec.msgpack.encode(Node({}, children)))

    def put_pack(self, pack: Pack) -> Blob:
        def write(path: Path) -> Blob:
            with pack.verified(path).open("rb") as file:
                return self.put(file)

        files = {
            digest: self.keyed(digest, partial(write, path)) for path, digest in pack.files.items()
        }
        manifest = (pack.folder / MANIFEST_FILE).read_bytes()
        return self.put(msgspec.msgpack.encode(SentPack(manifest, files)))

    def _is_untouched(self, blob: Blob) -> bool:
        with suppress(OSError):
            found = [(self._repository / chunk_path(digest)).stat() for digest in blob.chunks]
            is_old = all(each.st_ctime_ns <= self._earlier_ns for each in found)
            return is_old and sum(each.st_size for each in found) == blob.size_bytes
        return False


def sweep(repository: Path, kept: set[str]) -> None:
    """Only files that a publish has written are ever removed."""
    for path in (*repository.glob("chunks/*/*"), *repository.glob("targets/*")):
        name = os.fspath(path.relative_to(repository))
        if is_repository_path(name) and name not in kept:
            path.unlink()
