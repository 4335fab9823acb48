"""Making an installed version the one in force, and going back. Callers hold the lock."""

import shutil
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from ..crops import Crop
from ..errors import FirstsightError
from ..link.messages import Refused
from ..memory import reencoding, releases
from ..memory.releases import Installed
from ..memory.store import Memory, Origin, View
from ..paths import memory_path
from ..recognition.encoder import Encoder
from ..recognition.orthographic.recipes import CLOUD_PACK
from ..recognition.pack import (
    Pack,
    choose_pack,
    pack_of_encoder,
    read_pack,
    received_folder,
    shared_folders,
)
from ..recognition.views import encoded_view
from . import packs, selftest
from .formats import REPUBLISH
from .state import change_state, load_state, root_path, updates_dir

_ROUNDS = 10  # of re-encoding what the robot has learned during the last one


@dataclass(frozen=True)
class Host:
    """The process that installs: a command, or the service with its warm encoder."""

    open_encoder: Callable[[Pack], Encoder] = Encoder
    tell: Callable[[str], None] = lambda text: None


def switch_to(host: Host, release: Installed, named: Mapping[str, str], pack: Pack) -> int:
    """Returns how many of the robot's own views were encoded again."""
    base = Installed(0, "", Memory(memory_path()).encoder_id(), None, None, is_tested=True)
    if not current_version() and (own := pack_of_encoder(base.encoder_id)):
        base = replace(base, encoder_id=own.manifest.encoder_id)
        with suppress(FirstsightError):  # a damaged pack is no way back, and no obstacle
            base = replace(base, pack_id=packs.id_of(packs.kept(own)))
    return _with_encoder(host, pack, lambda: releases.push(memory_path(), release, named, base))


def confirm(host: Host, new_names: Collection[str] = ()) -> None:
    """Test the release in force, unless it has passed. If it fails, roll it back and raise."""
    current = next(iter(releases.installed_releases(memory_path())), None)
    if current is None or current.is_tested:
        return
    try:
        encoder = host.open_encoder(_pack_of(current))
        selftest.check_memory(encoder, Memory(memory_path()), new_names)
    except Exception as error:  # whatever a bad graph or object raises
        back = go_back(host, even_to_nothing=True)
        fault = error.cause if isinstance(error, FirstsightError) else repr(error)
        raise Refused(
            "self_test",
            f"version {current.version} failed its self-test ({fault}), "
            f"so the robot is back at version {back}",
            f"{REPUBLISH}, or try it once more with: firstsight ota pull --again",
        ) from error
    releases.confirm(memory_path())


def go_back(host: Host, even_to_nothing: bool = False) -> int:
    """Returns the version that is in force afterwards."""
    current, previous, *_ = *releases.installed_releases(memory_path()), None, None
    if not (current and current.version):
        raise Refused("no_previous", "no update is installed", "see: firstsight ota status")
    if not (previous or even_to_nothing):
        raise Refused(
            "no_previous",
            f"there is nothing to roll back to: version {current.version} is the only one here",
            "publish a corrected version, or drop all updates with: firstsight ota leave",
        )
    target = _with_packs(previous or replace(current, version=0, content_id=""), current)
    # Noted first: a crash may hold back a version that stays in force, but never the reverse.
    change_state(rolled_back=max(current.version, load_state().rolled_back))
    _pop(host, target, current)
    return target.version


def leave() -> None:
    """Drop the update's objects and the trust. The pack stays, for the robot's own objects."""
    for current in releases.installed_releases(memory_path())[:1]:
        _pop(Host(), _with_packs(replace(current, version=0, content_id=""), current), current)
    sweep()
    for name in ("metadata", "downloads"):
        shutil.rmtree(updates_dir() / name, ignore_errors=True)
    for path in (updates_dir() / "state.json", root_path()):
        path.unlink(missing_ok=True)


def sweep() -> None:
    releases.sweep(memory_path())
    packs.sweep_packs()


def current_version() -> int:
    return next((each.version for each in releases.installed_releases(memory_path())), 0)


def _pack_of(release: Installed) -> Pack:
    folder = received_folder(release.pack_id)
    if pack := read_pack(folder) if folder else pack_of_encoder(release.encoder_id):
        return pack
    raise FirstsightError(
        f"version {release.version} needs the encoder {release.encoder_id}, which no pack here has",
        "run: firstsight models import FOLDER",
    )


def _with_packs(target: Installed, current: Installed) -> Installed:
    """A robot that goes back to version 0 takes up its shared packs again, if it has any."""
    if target.version:
        if packs.has_packs(target.pack_id) and target.pack_id:
            return target
        return replace(target, pack_id=packs.id_of(packs.kept(_pack_of(target))))
    has_own = any(folder.name == CLOUD_PACK for folder in shared_folders())
    cloud_pack_id = None if has_own else current.cloud_pack_id
    target = replace(target, cloud_pack_id=cloud_pack_id, is_tested=True)
    with suppress(FirstsightError):
        if choose_pack(None, shared_folders()).manifest.encoder_id == target.encoder_id:
            return replace(target, pack_id=None)
    if received_folder(target.pack_id):
        return target
    return replace(target, encoder_id=current.encoder_id, pack_id=current.pack_id)


def _pop(host: Host, target: Installed, current: Installed) -> None:
    if (target.encoder_id, target.pack_id) == (current.encoder_id, current.pack_id):
        # With no encoder needed, even a damaged pack cannot bar the way back.
        held = Memory(memory_path()).encoder_id() or target.encoder_id
        if releases.pop(memory_path(), replace(target, encoder_id=held)):
            return
    folder = received_folder(target.pack_id)
    pack = read_pack(folder) if folder else choose_pack(None, shared_folders())
    _with_encoder(host, pack, lambda: releases.pop(memory_path(), target))


def _with_encoder(host: Host, pack: Pack, switch: Callable[[], bool]) -> int:
    """Encode the robot's own views for this pack until the switch finds none left."""
    encoder, encoded = host.open_encoder(pack), 0

    def encode(webp: bytes, origin: Origin, width_m: float | None) -> View:
        return encoded_view(encoder, Crop.from_webp(webp, width_m), origin, webp)

    for _ in range(_ROUNDS):
        if switch():
            return encoded
        host.tell(f"encoding this robot's own objects with {pack.manifest.name}")
        steps = reencoding.prepare(memory_path(), pack.manifest.encoder_id, encode)
        encoded += sum(1 for _ in steps)
    raise Refused("busy", "the robot learns faster than it re-encodes", "pause it, and try again")
