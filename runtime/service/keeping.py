"""What a scan or a taught picture adds to the memory, and to which object."""

import threading
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial

from ..capture.mesh_bytes import mesh_from_bytes, mesh_to_bytes
from ..config import Learning
from ..link.control_messages import Json
from ..link.messages import Refused
from ..memory.store import Addition, CloudView, Entry, View
from ..rendering.coverage import measure_coverage
from .knowledge import Knowledge
from .renders import Renders
from .scans import Gathered, Wish

_MORE = 0.08  # of coverage, for a scan to show more than the earlier ones
_MAX_GROWN_VIEWS = 600  # beyond this, only a whole scan adds to an object unasked
_OWNED_SHARE, _PARTLY_OWNED_SHARE = 1 / 3, 1 / 5  # of a scan's crops, for it to be that object
_REMEMBERED_TRACKS = 256


@dataclass
class _Gifts:
    """What one track gave to the memory, so that a correction can take it back."""

    founded: str | None = None
    digests: dict[str, list[bytes]] = field(default_factory=dict)


class Keeper:
    def __init__(self, knowledge: Knowledge, renders: Renders, settings: Learning) -> None:
        self._knowledge, self._memory = knowledge, knowledge.memory
        self._renders, self._settings = renders, settings
        self._gifts: dict[int, _Gifts] = {}
        self._lock = threading.Lock()

    def keep(self, scan: Gathered, wish: Wish, track_id: int) -> Json:
        return self._knowledge.across_packs(partial(self._keep, scan, wish, track_id))

    def _keep(self, scan: Gathered, wish: Wish, track_id: int, encoder_id: str) -> Json:
        views = self._knowledge.views_of(scan.crops, scan.clouds)
        with self._lock:
            self._knowledge.refresh()
            if wish.name:
                # The unattended scan that ran just before may have named it since the command.
                founded = self._gifts.get(track_id, _Gifts()).founded
                self._name_provisional(wish.label or founded, wish.name, track_id)
            labels = [] if wish.name else [*map(self._knowledge.label_of, views)]
            owner = self._owner(wish, labels)
            if wish.label and not (owner or wish.is_ordered):
                raise _gone(wish.label)  # its new sides must not become another object
            addition = Addition(
                owner.name if owner else wish.name or "",
                views,
                encoder_id,
                [mesh_to_bytes(scan.mesh)] if scan.mesh else [],
                is_partial=False if scan.is_whole else None if owner else True,
                only_if_present=owner is not None,
                replaces_meshes=scan.is_whole and owner is not None and owner.is_partial,
            )
            if owner and not wish.is_ordered:
                addition = self._extension(addition, owner, scan, labels)
            name = self._store(addition)
            self._note(track_id, name, addition, is_founder=not addition.name)
            change = "nothing" if not addition.views else "extended" if owner else "new"
            return {**self._entry_json(name), "change": change}

    def teach(
        self,
        track_id: int,
        label: str | None,
        views: list[View | CloudView],
        name: str,
        is_wrong: bool,
        encoder_id: str | None = None,  # of the views, if the pack may have changed since
    ) -> Json:
        """A provisional label is this object's old name, unless it `is_wrong`."""
        with self._lock:
            self._knowledge.refresh()
            entries, gifts = self._knowledge.entries, self._gifts.get(track_id, _Gifts())
            old = entries.get(label or "") if label != name else None
            is_same = bool(old and old.is_provisional and (not is_wrong or gifts.founded == label))
            if is_same:
                self._name_provisional(label, name, track_id)
            is_new = name not in entries and not is_same
            encoder_id = encoder_id or self._knowledge.encoder_id
            addition = Addition(name, views, encoder_id, is_partial=is_new or None)
            self._memory.add_all([addition])
            if old and is_wrong and not is_same and old.name in gifts.digests:
                self._memory.forget_views(old.name, gifts.digests.pop(old.name))
            self._note(track_id, name, addition, is_founder=False)
            return {**self._entry_json(name), "change": "new" if is_new else "extended"}

    def _name_provisional(self, label: str | None, name: str, track_id: int) -> None:
        entries = self._knowledge.entries
        if (
            label is None
            or label == name
            or not (label in entries and entries[label].is_provisional)
        ):
            return
        (self._memory.merge if name in entries else self._memory.rename)(label, name)
        digests = self._gifts.get(track_id, _Gifts()).digests
        digests.setdefault(name, []).extend(digests.pop(label, []))
        self._knowledge.refresh()

    def _owner(self, wish: Wish, labels: list[str | None]) -> Entry | None:
        """An object that was first seen from an unknown side may yet be an old acquaintance."""
        entries = self._knowledge.entries
        if wish.name or wish.label in entries:
            return entries.get(wish.name or wish.label or "")
        for label, count in Counter(labels).most_common():
            if entry := entries.get(label or ""):
                least = _PARTLY_OWNED_SHARE if entry.is_partial else _OWNED_SHARE
                if count >= least * len(labels):
                    return entry
        return None

    def _extension(
        self, addition: Addition, owner: Entry, scan: Gathered, labels: list[str | None]
    ) -> Addition:
        """Only what the object lacks. One that a person has finished is left as it is."""
        nothing = replace(addition, views=[], meshes=[])
        if owner.is_partial and scan.is_whole:
            return addition
        if owner.views >= _MAX_GROWN_VIEWS or not (owner.is_partial or owner.is_provisional):
            return nothing
        unknown = [view for view, label in zip(addition.views, labels, strict=True) if not label]
        if not (owner.is_partial and scan.mesh):
            return replace(nothing, views=unknown)
        meshes = map(mesh_from_bytes, self._memory.evidence(owner.name).meshes)
        best = max((measure_coverage(mesh).share for mesh in meshes), default=-1.0)
        if scan.coverage >= best + _MORE:
            return addition
        return replace(addition, views=unknown) if unknown else nothing

    def _store(self, addition: Addition) -> str:
        if not addition.views:
            return addition.name
        with self._renders.queued(addition.meshes):
            if addition.name:
                self._memory.add_all([addition])
                return addition.name
            limit = self._settings.max_provisional
            if (name := self._memory.add_provisional(addition, limit)) is None:
                raise Refused("full", *full_words(limit))
            return name

    def _note(self, track_id: int, name: str, addition: Addition, is_founder: bool) -> None:
        gifts = self._gifts[track_id] = self._gifts.pop(track_id, _Gifts())
        gifts.founded = name if is_founder else gifts.founded
        digests = [view.digest for view in addition.views]
        gifts.digests.setdefault(name, []).extend(digests)
        if len(self._gifts) > _REMEMBERED_TRACKS:
            del self._gifts[next(iter(self._gifts))]

    def _entry_json(self, name: str) -> Json:
        self._knowledge.refresh()
        if (entry := self._knowledge.entries.get(name)) is None:
            raise _gone(name)
        return {**entry.to_json(), "memory_version": self._knowledge.version}


def _gone(name: str) -> Refused:
    return Refused("gone", f"{name!r} was renamed or forgotten meanwhile", "see: list")


def full_words(limit: int) -> tuple[str, str]:
    return (
        f"there are {limit} provisional objects, so no stranger is learned",
        "rename or forget some, or raise learning.max_provisional",
    )
