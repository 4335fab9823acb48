"""What a robot remembers of updates. It is beside the memory, so that no restore turns it back."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import msgspec

from ..errors import FirstsightError
from ..files import is_disk_full, lock_within, make_closed, opened, staged
from ..link.messages import Refused
from ..memory.copies import silent_copies
from ..memory.releases import installed_releases
from ..memory.store import Memory
from ..paths import home_dir, memory_path
from ..recognition.pack import received_folder, received_packs_dir

LOCK_WAIT_S = 10.0
_SPARE_BYTES = 16 * 2**20


class State(msgspec.Struct):
    highest: int = 0  # of all versions seen
    undone: list[int] = []  # the versions that were rolled back, which a backup may hold
    signed_unix_s: int = 0  # of the newest release: no true clock shows an earlier time
    expires: str | None = None
    source: str | None = None  # of the last pull that succeeded
    checked: str | None = None
    problem: str | None = None

    @property
    def rolled_back(self) -> int:
        """No version up to this one is installed unasked."""
        return max(self.undone, default=0)


def updates_dir() -> Path:
    return received_packs_dir().parent


def root_path() -> Path:
    return updates_dir() / "root.json"


def load_state() -> State:
    path = updates_dir() / "state.json"
    try:
        return msgspec.json.decode(path.read_bytes(), type=State)
    except FileNotFoundError:
        return State()
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        fix = "remove it, and the robot forgets which versions it has seen and rolled back"
        raise FirstsightError(f"{path} is damaged", fix) from error


def change_state(**fields: Any) -> None:
    if (new := msgspec.structs.replace(old := load_state(), **fields)) != old:
        with staged(updates_dir() / "state.json") as draft:
            draft.write_bytes(msgspec.json.format(msgspec.json.encode(new)))


def status() -> dict[str, Any]:
    state, releases = load_state(), installed_releases(memory_path())
    entries = Memory(memory_path()).entries()
    current, previous, *_ = *releases, None, None
    folder = received_folder(current.pack_id) if current else None
    return {
        "trusted": root_path().exists(),
        "version": current.version if current else 0,
        "previous": previous.version if previous else None,
        "highest": state.highest,
        "rolled_back": state.rolled_back or None,
        "objects": sum(each.origin == "update" or each.update_views > 0 for each in entries),
        "clashes": [entry.name for entry in entries if entry.update_views],
        "copies": silent_copies(memory_path()),
        "pack": folder.name if folder else None,
        **{key: getattr(state, key) for key in ("source", "checked", "expires", "problem")},
    }


def utc_text(unix_s: float) -> str:
    return datetime.fromtimestamp(unix_s, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


@contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """One process at a time works there, so any draft that it finds is from one that died."""
    try:
        make_closed(folder)
        with opened(folder / "lock", os.O_RDONLY | os.O_CREAT) as lock:
            # A poll or a renewal is soon over, and so is waited for.
            if not lock_within(lock, fcntl.LOCK_EX, LOCK_WAIT_S):
                cause = f"another update is under way in {home_dir()}"
                raise Refused("busy", cause, "let it finish, and try again")
            for draft in list(folder.rglob(".staged-*")):
                shutil.rmtree(draft, ignore_errors=True)
            yield
    except OSError as error:
        if not is_disk_full(error):
            raise
        raise _full(f"the disk is full ({error.filename or folder}: {error.strerror})") from error


def require_room(needed_bytes: int) -> None:
    """An update leaves the robot some room to learn in."""
    needed_bytes += _SPARE_BYTES
    if (free_bytes := shutil.disk_usage(updates_dir()).free) < needed_bytes:
        raise _full(
            f"the disk of {home_dir()} is too full: the update needs {needed_bytes / 1e6:.0f} MB, "
            f"and {free_bytes / 1e6:.0f} MB are free"
        )


def _full(cause: str) -> Refused:
    return Refused("disk_full", cause, "free some disk space and try again")
