"""Putting a model pack in a folder, which holds a whole pack at every moment if it did before."""

import fcntl
import os
import shutil
from contextlib import suppress
from pathlib import Path

from ..errors import FirstsightError
from ..files import staged
from ..paths import models_dir
from .pack import MANIFEST_FILE, PRECISIONS, Pack, file_name, read_pack


def import_pack(folder: Path, *, replace: bool = False) -> Pack:
    """Check a pack from another machine, and install it under its own name."""
    from .encoder import Encoder

    pack = read_pack(folder)
    pack.verify()
    Encoder(pack)
    return install(pack, models_dir() / pack.manifest.name, replace=replace)


def whole_pack(folder: Path) -> Pack | None:
    """The pack in this folder, if there is one and its files have their hashes."""
    try:
        pack = read_pack(folder)
        pack.verify()
    except FirstsightError:
        return None
    return pack


def check_target(target: Path, encoder_id: str, *, replace: bool) -> None:
    """Memories are tied to their encoder, so its pack is not given up by accident."""
    if target.exists() and not target.is_dir():
        raise FirstsightError(f"{target} is a file", "name a folder for the model pack")
    present = None if replace else whole_pack(target)
    if present and present.manifest.encoder_id != encoder_id:
        raise FirstsightError(
            f"{target} holds the encoder {present.manifest.encoder_id}, not {encoder_id}, "
            "and memories made with the one cannot be read with the other",
            "pass --replace to replace it all the same",
        )


def install(pack: Pack, target: Path, *, replace: bool = False) -> Pack:
    """Copy the new files in beside the old. Replacing the manifest is the switch."""
    check_target(target, pack.manifest.encoder_id, replace=replace)
    target.mkdir(parents=True, exist_ok=True)
    lock = os.open(target, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        before = _pack_files(target)
        try:
            for path in pack.files:
                _copy(path, target)
            Pack(target, pack.manifest).verify()
            _copy(pack.folder / MANIFEST_FILE, target)
        except (OSError, FirstsightError):
            _remove(_pack_files(target) - before)
            with suppress(OSError):
                target.rmdir()  # only if it is empty
            raise
        installed = read_pack(target)
        _remove(before - set(installed.files))
    finally:
        os.close(lock)
    return installed


def _copy(path: Path, folder: Path) -> None:
    try:
        with staged(folder / path.name) as draft:
            shutil.copyfile(path, draft)
    except OSError as error:  # shutil names the source, even when it is the target that is full
        raise OSError(error.errno, error.strerror, str(folder)) from error


def _pack_files(folder: Path) -> set[Path]:
    """Graphs and references of any pack, and none of the user's own files."""
    patterns = [file_name(kind, "#" * 64) for kind in (*PRECISIONS, "reference")]
    return {path for name in patterns for path in folder.glob(name.replace("#", "[0-9a-f]"))}


def _remove(paths: set[Path]) -> None:
    for path in paths:
        path.unlink()
