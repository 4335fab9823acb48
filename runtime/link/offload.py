"""The views of a mesh: from the paired workstation if it delivers, else from this machine."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Literal

from ..capture.mesh_bytes import mesh_from_bytes
from ..errors import FirstsightError
from ..lesson import rendered_views
from ..memory.store import View
from ..recognition.encoder import Encoder
from ..rendering.presets import RenderSettings
from .connection import Connection, Unreachable
from .keys import own_keys
from .messages import (
    PART_BYTES,
    Cancel,
    Fetch,
    Order,
    Refused,
    Status,
    Submit,
    Upload,
    bad_reply,
    check_mesh_size,
)
from .pairing import paired_workstation
from .views import checked_render

Place = Literal["workstation", "robot"]

_CONNECTIONS = 3  # for one mesh: a link that drops is dialled again at once
_STANDSTILL_S = 120.0
_ASK_EVERY_S = {"running": 0.05, "queued": 0.2}


@dataclass(frozen=True)
class Rendered:
    views: list[View]  # all from one renderer: two machines' crops may differ in their last bits
    place: Place
    reason: str | None = None  # why a paired workstation did not do it


@dataclass
class Renderer:
    """`check` is called often, and stops the work by raising anything but a FirstsightError."""

    home: Path
    encoder: Encoder
    settings: RenderSettings
    check: Callable[[], None] = lambda: None
    _absence: Unreachable | None = None  # so that many meshes wait for an absent machine once

    def render(self, mesh: bytes, progress: Callable[[int], None] = lambda _: None) -> Rendered:
        """`progress` is told the number of views so far, which falls if the work starts anew."""
        reason = None
        try:
            if (views := self._offloaded(mesh, progress)) is not None:
                return Rendered(views, "workstation")
        except (FirstsightError, OSError) as error:
            reason = str(error)
        views = []
        for view in rendered_views(self.encoder, mesh_from_bytes(mesh), self.settings):
            views.append(view)
            self.check()
            progress(len(views))
        return Rendered(views, "robot", reason)

    def _offloaded(self, mesh: bytes, progress: Callable[[int], None]) -> list[View] | None:
        if self._absence:
            raise self._absence
        if (workstation := paired_workstation(self.home)) is None:
            return None
        check_mesh_size(len(mesh))
        manifest = self.encoder.pack.manifest
        digest = sha256(mesh).hexdigest()
        order = Order(digest, len(mesh), self.settings, manifest.name, manifest.encoder_id)
        tries = 0
        while True:
            tries, was_connected = tries + 1, False
            try:
                with workstation.connected(own_keys(self.home), self.check) as connection:
                    was_connected = True
                    try:
                        self._send(connection, order, mesh)
                        return self._receive(connection, order, progress)
                    finally:
                        connection.say_last(Cancel(order.id))
            except Unreachable as error:
                if not was_connected or tries == _CONNECTIONS:
                    self._absence = error
                    raise

    def _send(self, connection: Connection, order: Order, mesh: bytes) -> None:
        status = connection.ask(Submit(order), Status)
        while status.state == "receiving":
            self.check()
            offset = status.received_bytes
            part = mesh[offset : offset + PART_BYTES]
            status = connection.ask(Upload(order.id, offset, part), Status)
            if not part or status.received_bytes < offset + len(part):
                raise bad_reply("it does not take the mesh")

    def _receive(
        self, connection: Connection, order: Order, progress: Callable[[int], None]
    ) -> list[View]:
        """Views are fetched and checked while the next ones are made."""
        views: list[View] = []
        length = self.encoder.pack.manifest.feature_length
        milestones: set[tuple[int, int]] = set()
        moved_s = time.monotonic()
        while time.monotonic() < moved_s + _STANDSTILL_S:
            self.check()
            status = connection.ask(Fetch(order.id, len(views)), Status)
            if not len(views) + len(status.views) <= status.made <= order.settings.count:
                raise bad_reply("it has more views than were asked for")
            views += [checked_render(view, length) for view in status.views]
            progress(status.made)
            if status.state == "done" and views and len(views) == status.made:
                return views
            if status.state not in _ASK_EVERY_S and not status.views:
                raise bad_reply(f"the job is {status.state}, and views are missing")
            if (milestone := (status.made, min(status.ahead, 1000))) not in milestones:
                milestones.add(milestone)
                moved_s = time.monotonic()
            if len(views) == status.made or not status.views:
                time.sleep(_ASK_EVERY_S[status.state])
        raise Refused(
            "standstill",
            f"the workstation got no further in {_STANDSTILL_S:.0f} s",
            "see its log, and its cluster's workers if it has any",
        )
