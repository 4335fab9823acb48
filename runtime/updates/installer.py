"""A pull: verify, download, stage, test, switch, and test again."""

import shutil
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..errors import FirstsightError
from ..link.messages import Refused, printable
from ..link.pairing import paired_workstation
from ..memory import integrity, releases
from ..memory.releases import Installed
from ..memory.store import Memory
from ..paths import home_dir, memory_path
from ..recognition.encoder import Encoder
from ..recognition.pack import Pack, pack_of_encoder
from . import packs, selftest, switching
from .downloads import Downloads
from .formats import REPUBLISH, Blob, Release, unsound
from .parcels import unpack_object
from .sources import WORKSTATION, Source, open_source
from .state import alone_in, change_state, load_state, require_room, status, updates_dir, utc_text
from .switching import Host
from .trust import Verified, newest_release, require_root

Outcome = dict[str, Any]

_COMPARED_OBJECTS = 16  # of one pull, with this robot's encoder
_ROOM_PER_BYTE = 1.3  # what SQLite's pages and indexes make of an object
_TELL_EVERY = 100


def pull(source_text: str, host: Host, again: bool = False) -> Outcome:
    """`again` installs a version that was rolled back, or repairs the one in force."""
    began_s = time.monotonic()
    require_root()
    with alone_in(updates_dir()):
        try:
            switching.confirm(host)  # a crash may have come between the switch and its test
            with open_source(source_text) as source:
                outcome = _pull(source, host, again)
        except (FirstsightError, OSError) as error:
            with suppress(FirstsightError, OSError):
                _note_failure(error)
            raise
        name = printable(source.name)
        with suppress(FirstsightError, OSError):  # the update stands, and the next pull tidies up
            change_state(source=name, checked=utc_text(time.time()), problem=None)
            switching.sweep()
    seconds = round(time.monotonic() - began_s, 2)
    return {**_standing(), **outcome, "downloaded_bytes": source.received_bytes, "seconds": seconds}


def rollback(host: Host) -> Outcome:
    with alone_in(updates_dir()):
        undone = switching.current_version()
        switching.go_back(host)
        with suppress(FirstsightError, OSError):
            switching.sweep()
    return {**_standing(), "state": "rolled_back", "rolled_back": undone}


def finish_interrupted(host: Host) -> None:
    """Test a version that a crash left in force before its test."""
    if any(not each.is_tested for each in releases.installed_releases(memory_path())[:1]):
        with alone_in(updates_dir()):
            switching.confirm(host)


def after_restore(host: Host) -> None:
    """A backup may hold a version that was rolled back since, and it never holds a pack."""
    with alone_in(updates_dir()):
        while (version := switching.current_version()) in load_state().undone:
            back = switching.go_back(host, even_to_nothing=True)
            host.tell(f"the backup's version {version} was rolled back, so {back} is in force")
        if switching.lacks_packs():
            host.tell("the model pack of the backup's version is gone; run: firstsight ota pull")


def leave() -> None:
    with alone_in(updates_dir()):
        switching.leave()


def usual_source(configured: str | None) -> str:
    """For a pull that names none."""
    if source := configured or load_state().source:
        return source
    if paired_workstation(home_dir()):
        return WORKSTATION
    fix = "name a folder or a URL, pair with a workstation, or set source under [updates]"
    raise Refused("no_source", "there is nowhere to pull from", fix)


def in_words(outcome: Outcome) -> str:
    version = f"version {outcome['version']}"
    match outcome["state"]:
        case "up_to_date":
            return f"{version} is the newest"
        case "held_back":
            return f"version {outcome['highest']} was rolled back, so {version} stays; see --again"
        case "rolled_back":
            return f"rolled version {outcome['rolled_back']} back to {version}"
    counts = ", ".join(
        f"{outcome[key]} {key}" for key in ("added", "changed", "renamed", "withdrawn")
    )
    return f"installed {version}: {counts}; {outcome['downloaded_bytes'] / 1e6:.1f} MB downloaded"


def _note_failure(error: Exception) -> None:
    """What was fetched is kept for the next try, unless the robot needs the room."""
    try:
        require_room(0)
    except Refused:
        shutil.rmtree(updates_dir() / "downloads", ignore_errors=True)
        switching.sweep()
    change_state(problem=printable(str(error)))


def _standing() -> Outcome:
    keys = "version", "previous", "highest", "objects", "clashes", "copies", "pack"
    return {"state": None, **{key: value for key, value in status().items() if key in keys}}


def _pull(source: Source, host: Host, again: bool) -> Outcome:
    verified = newest_release(source)
    current = next(iter(releases.installed_releases(memory_path())), None)
    if current and current.content_id == verified.content_id:
        if packs.has_packs(current.pack_id, current.cloud_pack_id) and not again:
            return {"state": "up_to_date"}
    elif verified.release.version <= load_state().rolled_back and not again:
        return {"state": "held_back"}
    return _install(verified, current, Downloads(source), host, again)


def _install(
    verified: Verified, current: Installed | None, downloads: Downloads, host: Host, again: bool
) -> Outcome:
    release, path = verified.release, memory_path()
    carried, for_clouds = (
        packs.Incoming(blob, downloads) if blob else None
        for blob in (release.pack, release.cloud_pack)
    )
    pack = _pack_for(release, carried)
    index = downloads.index(release.index)
    # An object's vectors are checked against one encoder, so another does not count them as held.
    named = {name: f"{release.encoder_id} {blob.id}" for name, blob in index.items()}

    incoming = [each for each in (carried, for_clouds) if each]
    blobs = [*index.values(), *(blob for each in incoming for blob in each.blobs)]
    downloads.sweep({blob.id for blob in blobs})
    releases.sweep(path, frozenset(named.values()))
    packs.sweep_packs([packs.id_of(each.pack) for each in incoming])
    for each in incoming:
        each.receive(is_doubted=again)
    new = Installed(release.version, verified.content_id, release.encoder_id, None, None)
    if current and packs.has_packs(current.pack_id, current.cloud_pack_id):
        new = replace(new, pack_id=current.pack_id, cloud_pack_id=current.cloud_pack_id)
    if carried:
        new = replace(new, pack_id=packs.id_of(pack))
    if for_clouds:
        new = replace(new, cloud_pack_id=packs.id_of(for_clouds.pack))
    if for_clouds and not (current and current.cloud_pack_id == new.cloud_pack_id):
        _tested(for_clouds.pack, Host.of(host.config), with_head=False)
    encoder = _tested(pack, host, with_head=not (current and current.pack_id == new.pack_id))

    for object_id in releases.held_objects(path).values() if again else ():
        if not integrity.is_sound(path, object_id):
            releases.disown(path, object_id)
    held = releases.held_objects(path)
    lacking = {key: (name, index[name]) for name, key in named.items() if key not in held}
    _stage(lacking, downloads, encoder, host)

    before = releases.contents(path)
    host = replace(host, open_encoder=_reusing(encoder, host))
    reencoded = switching.switch_to(host, new, named, pack)
    switching.confirm(host, {name for name, key in named.items() if before.get(name) != key})
    with suppress(OSError):
        change_state(undone=[each for each in load_state().undone if each != release.version])
        downloads.sweep(set())
    return {"state": "installed", **_changes(before, named), "reencoded": reencoded}


def _pack_for(release: Release, carried: packs.Incoming | None) -> Pack:
    """Only an update that brings its pack may move a robot to another encoder."""
    if carried:
        if (own := carried.pack.manifest.encoder_id) != release.encoder_id:
            fault = f"it names the encoder {release.encoder_id}, but its pack has {own}"
            raise unsound("the update", fault)
        return carried.pack
    pack = pack_of_encoder(Memory(memory_path()).encoder_id())
    if pack is None or pack.manifest.encoder_id != release.encoder_id:
        raise Refused(
            "wrong_encoder",
            f"the update is for the encoder {release.encoder_id} and brings no model pack, but "
            f"this robot has {pack.manifest.encoder_id if pack else 'no pack that it can use'}",
            "publish it with its pack",
        )
    return pack


def _tested(pack: Pack, host: Host, with_head: bool) -> Encoder:
    try:
        encoder = host.open_encoder(pack)
        if with_head:
            selftest.check_pack(encoder)
    except ImportError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no narrower base class
        fault = error.cause if isinstance(error, FirstsightError) else repr(error)
        cause = f"the model pack {pack.manifest.name} fails its self-test on this robot: {fault}"
        fix = f"{REPUBLISH}; if it is damaged here, run: firstsight ota pull --again"
        raise Refused("self_test", cause, fix) from error
    return encoder


def _reusing(encoder: Encoder, host: Host) -> Callable[[Pack], Encoder]:
    return lambda pack: encoder if pack == encoder.pack else host.open_encoder(pack)


def _stage(
    lacking: Mapping[str, tuple[str, Blob]], downloads: Downloads, encoder: Encoder, host: Host
) -> None:
    """One object at a time, so that a pull of any size needs little memory."""
    manifest = encoder.pack.manifest
    if sizes := [blob.size_bytes for _, blob in lacking.values()]:
        require_room(int(_ROOM_PER_BYTE * sum(sizes)) + max(sizes))
    for number, (key, (name, blob)) in enumerate(lacking.items()):
        if number % _TELL_EVERY == 0:
            left = sizes[number:]
            host.tell(f"objects to fetch: {len(left)} ({sum(left) / 1e6:.1f} MB)")
        file = downloads.file(blob, f"the object {name!r}")
        own = unpack_object(file.read_bytes(), name, (manifest.encoder_id, manifest.feature_length))
        if number % -(-len(sizes) // _COMPARED_OBJECTS) == 0:
            selftest.check_features(encoder, name, own)
        releases.stage(
            memory_path(), key, manifest.feature_length, own.views, own.meshes, own.clouds
        )
        file.unlink()


def _changes(before: Mapping[str, str], after: Mapping[str, str]) -> Outcome:
    come = Counter(key for name, key in after.items() if name not in before)
    gone = Counter(key for name, key in before.items() if name not in after)
    return {
        "added": (come - gone).total(),
        "changed": sum(before.get(name, key) != key for name, key in after.items()),
        "renamed": (come & gone).total(),
        "withdrawn": (gone - come).total(),
    }
