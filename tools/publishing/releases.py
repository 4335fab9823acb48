"""From this home's memory to the repository's next version."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Any

import msgspec

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.memory.releases import local_contents
from firstsight.runtime.memory.store import Memory
from firstsight.runtime.recognition.pack import Pack
from firstsight.runtime.updates.formats import (
    FORMAT,
    MAX_OBJECTS,
    RELEASE_TARGET,
    Blob,
    Release,
    check_object_size,
)
from firstsight.runtime.updates.parcels import pack_object, unpack_object
from firstsight.runtime.updates.state import utc_text

from .chunks import Chunks, sweep
from .signing import Signer

_KEPT_RELEASES = 2  # a robot may be in the middle of the one before


def publish(
    signer: Signer,
    memory: Memory,
    pack: Pack,
    cloud_pack: Pack | None,
    *,
    with_packs: bool = True,
    with_camera_crops: bool = False,
    progress: Callable[[list[str]], Iterable[str]] = iter,
) -> dict[str, Any]:
    """Every local object that a person has named."""
    manifest = pack.manifest
    signer.catch_up()
    memory.require_encoder(manifest.encoder_id)
    contents = local_contents(memory.path)
    left_out = [entry.name for entry in memory.entries() if entry.is_provisional]
    names = [name for name in contents if name not in left_out]
    if len(names) > MAX_OBJECTS:
        cause = f"there are {len(names):,} objects, and an update holds {MAX_OBJECTS:,}"
        raise FirstsightError(cause, "forget some")
    chunks = Chunks(signer.repository, signer.ledger.blobs, signer.ledger.published_ns)

    def write(name: str) -> Blob:
        data = pack_object(memory.evidence(name), with_camera_crops=with_camera_crops)
        # One object that robots refuse would keep the whole update from them.
        check_object_size(name, len(data))
        unpack_object(data, name, (manifest.encoder_id, manifest.feature_length))
        return chunks.put(data)

    objects = {
        name: chunks.keyed(f"{contents[name]} {with_camera_crops}", partial(write, name))
        for name in progress(names)
    }
    # What changed while it was read may not be what its key says.
    now = local_contents(memory.path)
    for name in (name for name in names if now.get(name) != contents[name]):
        chunks.blobs.pop(f"{contents[name]} {with_camera_crops}", None)
    packs = [chunks.put_pack(each) if each and with_packs else None for each in (pack, cloud_pack)]
    sign_release(signer, chunks, manifest.encoder_id, chunks.put_index(objects), *packs)
    return {
        "version": signer.ledger.version,
        "objects": len(objects),
        "provisional_left_out": len(left_out),
        "camera_crops": with_camera_crops,
        "packs": sorted({each.manifest.name for each in (pack, cloud_pack) if each and with_packs}),
        "written_bytes": chunks.written_bytes,
        "expires": utc_text(signer.ledger.expires_unix_s),
    }


def sign_release(
    signer: Signer,
    chunks: Chunks,
    encoder_id: str,
    index: Blob,
    pack: Blob | None = None,
    cloud_pack: Blob | None = None,
) -> None:
    ledger = signer.ledger
    ledger.version, ledger.published_ns = ledger.version + 1, time.time_ns()
    release = Release(FORMAT, ledger.version, int(time.time()), encoder_id, index, pack, cloud_pack)
    ledger.release, ledger.blobs = msgspec.msgpack.encode(release), chunks.blobs
    target = f"targets/{sha256(ledger.release).hexdigest()}.{RELEASE_TARGET}"
    ledger.chunks = [*ledger.chunks, {*chunks.paths, target}][-_KEPT_RELEASES:]
    signer.sign()
    with suppress(OSError):  # the next publish tries again
        sweep(signer.repository, set().union(*ledger.chunks))


def require_whole(signer: Signer) -> None:
    """Fresh signatures on an old copy would name files that it lacks."""
    if signer.missed_signings:
        raise FirstsightError(
            f"{signer.repository} is newer than this home, which may be from a backup",
            "check firstsight memory list, and then run: firstsight ota publish REPO",
        )
    for paths in signer.ledger.chunks[-1:]:
        if not all((signer.repository / path).exists() for path in paths if "chunks" in path):
            raise FirstsightError(
                f"{signer.repository} lacks files of version {signer.ledger.version}",
                "run: firstsight ota publish REPO",
            )
