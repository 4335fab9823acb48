"""What a repository holds. docs/update-format.md describes it.

TUF signs one small file, the release. All else hangs from it by SHA-256, in chunks that are named
by their content. Nothing in it is a path, an archive or compressed.
"""

import re
from hashlib import sha256
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta

from ..link.messages import Refused
from ..recognition.pack import Name, Sha256

FORMAT = 1
RELEASE_TARGET = "release"
ID_FIELD = "x-firstsight-repository"  # in the root; the same through every rotation
CHUNK_BYTES = 2**20  # no file of a repository is larger
MAX_METADATA_BYTES = 2**16
MAX_OBJECTS = 10_000
MAX_OBJECT_BYTES = 128 * 2**20
MAX_PACK_FILE_BYTES = 2 * 2**30
FAN_OUT = 4
REPUBLISH = "correct it where updates are published, and publish again"

_PATHS = re.compile(
    r"metadata/(timestamp|\d{1,10}\.(root|snapshot|targets))\.json"
    rf"|targets/[0-9a-f]{{64}}\.{RELEASE_TARGET}|chunks/[0-9a-f]{{2}}/[0-9a-f]{{64}}",
    re.ASCII,
)
Shape = TypeVar("Shape")


class Blob(msgspec.Struct, frozen=True, array_like=True):
    """Content of any size."""

    size_bytes: Annotated[int, Meta(gt=0)]
    chunks: tuple[Annotated[bytes, Meta(min_length=32, max_length=32)], ...]

    def __post_init__(self) -> None:
        if len(self.chunks) != -(-self.size_bytes // CHUNK_BYTES):
            raise ValueError("its size is not that of its chunks")

    @property
    def id(self) -> str:
        return sha256(b"".join(self.chunks)).hexdigest()


class Node(msgspec.Struct, frozen=True, array_like=True):
    """Of the index: a tree by the names' hashes, so that a change touches only one branch."""

    objects: dict[str, Blob]
    children: Annotated[list[Blob], Meta(max_length=FAN_OUT)]


class SentPack(msgspec.Struct, frozen=True):
    manifest: bytes
    files: dict[Sha256, Blob]  # the manifest gives them their names


class Release(msgspec.Struct, frozen=True):
    format: int
    version: Annotated[int, Meta(ge=1, lt=2**53)]
    signed_unix_s: Annotated[int, Meta(ge=0, lt=2**36)]
    encoder_id: Name
    index: Blob
    pack: Blob | None
    cloud_pack: Blob | None


class _Header(msgspec.Struct):
    format: int


def chunk_path(digest: bytes) -> str:
    return f"chunks/{digest[:1].hex()}/{digest.hex()}"


def is_repository_path(path: str) -> bool:
    return _PATHS.fullmatch(path) is not None


def check_object_size(name: str, size_bytes: int) -> None:
    if size_bytes > MAX_OBJECT_BYTES:
        raise Refused(
            "too_large",
            f"the object {name!r} takes {size_bytes >> 20:,} MiB, "
            f"and an update carries at most {MAX_OBJECT_BYTES >> 20} MiB of one",
            "learn it from fewer views or a simpler mesh",
        )


def decode(data: bytes, shape: type[Shape], what: str) -> Shape:
    try:
        return msgspec.msgpack.decode(data, type=shape)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise unsound(what, str(error)) from None


def decode_release(data: bytes) -> Release:
    if (own := decode(data, _Header, "the release").format) != FORMAT:
        cause = f"the update has format {own}, and this robot reads format {FORMAT}"
        raise Refused("other_format", cause, "install the publisher's version of Firstsight")
    return decode(data, Release, "the release")


def unsound(what: str, fault: str) -> Refused:
    return Refused("unsound", f"{what} is unusable: {fault[:300]}", REPUBLISH)
