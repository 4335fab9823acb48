"""Making an installed version the one in force, and going back. Callers hold the lock."""

import shutil
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ..config import Config
from ..errors import FirstsightError
from ..link.messages import Refused
from ..memory import reencoding, releases
from ..memory.clouds import cloud_index
from ..memory.releases import Installed
from ..memory.store import Memory
from ..paths import memory_path
from ..recognition.encoder import Encoder
from ..recognition.orthographic.recipes import CLOUD_PACK
from ..recognition.pack import (
    Pack,
    choose_pack,
    load_pack,
    pack_of_encoder,
    read_pack,
    received_folder,
    shared_folders,
)
from ..recognition.reencoding import encoding_with
from . import packs, selftest
from .formats import REPUBLISH
from .state import change_state, load_state, root_path, updates_dir

_KEPT_UNDONE = 1000
_ROUNDS = 10  # of re-encoding what the robot has learned during the last one


@dataclass(frozen=True)
class Host:
    """The process that installs: a command, or the service with its warm encoder."""

    open_encoder: Callable[[Pack], Encoder] = Encoder
    tell: Callable[[str], None] = lambda text: None
    config: Config = field(default_factory=Config)

    @classmethod
    def of(cls, config: Config, tell: Callable[[str], None] = lambda text: None) -> "Host":
        """It tests a pack as the service would run it."""
        return cls(lambda pack: Encoder(pack, providers=config.providers), tell, config)


def switch_to(host: Host, release: Installed, named: Mapping[str, str], pack: Pack) -> int:
    """Returns how many of the robot's own views were encoded again."""
    base = Installed(0, "", Memory(memory_path()).encoder_id(), None, None, is_tested=True)
    if not current_version() and (own := pack_of_encoder(base.encoder_id)):
        base = replace(base, encoder_id=own.manifest.encoder_id)
        with suppress(FirstsightError):  # a damaged pack is no way back, and no obstacle
            base = replace(base, pack_id=packs.id_of(packs.kept(own)))
    return _with_encoder(host, pack, lambda: releases.push(memory_path(), release, named, base))


def confirm(host: Host, new_names: Collection[str] | None = None) -> None:
    """Test the release in force, unless it has passed. If it fails, roll it back and raise.

    Without `new_names`, as after a crash, everything is taken to be new.
    """
    current, previous, *_ = *releases.installed_releases(memory_path()), None, None
    if current is None or current.is_tested:
        return
    if new_names is None:
        new_names, previous = releases.contents(memory_path()), None
    try:
        _test(host, current, previous, new_names)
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
    change_state(undone=sorted({*load_state().undone, current.version})[-_KEPT_UNDONE:])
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


def lacks_packs() -> bool:
    """As when an old backup was restored."""
    in_force = releases.installed_releases(memory_path())[:1]
    return not all(packs.has_packs(each.pack_id, each.cloud_pack_id) for each in in_force)


def _test(
    host: Host, current: Installed, previous: Installed | None, new_names: Collection[str]
) -> None:
    memory, encoder = Memory(memory_path()), host.open_encoder(_pack_of(current))
    is_new_pack = not previous or previous.pack_id != current.pack_id
    selftest.check_memory(encoder, memory, new_names, is_new_pack)
    is_new_pack = not previous or previous.cloud_pack_id != current.cloud_pack_id
    if any(is_new_pack or name in new_names for name in cloud_index(memory.path)):
        from ..recognition.orthographic.describer import Describer

        recipe = host.config.clouds.recipe
        try:
            if recipe.needs_encoder:
                load_pack(recipe.model)
        except FirstsightError:
            return  # a robot without that pack judges no cloud, before or after
        selftest.check_clouds(Describer(recipe, host.config.providers), memory, new_names)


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
    encode, encoded = encoding_with(host.open_encoder(pack), Memory(memory_path())), 0
    for _ in range(_ROUNDS):
        if switch():
            return encoded
        host.tell(f"encoding this robot's own objects with {pack.manifest.name}")
        steps = reencoding.prepare(memory_path(), pack.manifest.encoder_id, encode)
        encoded += sum(1 for _ in steps)
    raise Refused("busy", "the robot learns faster than it re-encodes", "pause it, and try again")
