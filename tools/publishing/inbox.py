"""The objects that robots have offered. They wait on disk until an operator decides."""

import os
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.files import make_closed, staged
from firstsight.runtime.link.messages import Offer, Refused, Status
from firstsight.runtime.memory.store import Addition, Entry, Evidence, Memory, check_name
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.recognition.pack import sha256_of
from firstsight.runtime.recognition.views import encoded_again
from firstsight.runtime.updates.formats import check_object_size
from firstsight.runtime.updates.parcels import unpack_object

MAX_OFFERS, MAX_OFFERS_A_ROBOT = 256, 64
MAX_HELD_BYTES = 4 * 2**30
_ABANDONED_S = 3600


class Offered(msgspec.Struct, frozen=True):
    id: str
    robot: str
    name: str
    sha256: str
    size_bytes: int


class Inbox:
    """ID.json announces an offer. Its content grows as ID.part, and is whole as ID.object."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "offers"

    def receive(self, robot: str, offer: Offer) -> Status:
        name = check_name(offer.name)
        check_object_size(name, offer.size_bytes)
        own_id = sha256(msgspec.json.encode([robot, name, offer.sha256, offer.size_bytes]))
        new = Offered(own_id.hexdigest()[:12], robot, name, offer.sha256, offer.size_bytes)
        part, whole = self._path(new, "part"), self._path(new, "object")
        if whole.exists():
            return Status("done", new.size_bytes)
        if not part.exists():
            self._announce(new)
        with part.open("ab") as file:
            if offer.offset == file.tell():
                file.write(offer.part[: new.size_bytes - offer.offset])
            if (received_bytes := file.tell()) < new.size_bytes:
                return Status("receiving", received_bytes)
            file.flush()
            os.fsync(file.fileno())
        if sha256_of(part) != new.sha256:
            self.remove(new)
            raise Refused("bad_offer", "the object is not the one announced", "try again")
        for old in self.waiting():
            if (old.robot, old.name) == (robot, name):
                self.remove(old)
        with staged(whole) as draft:
            part.replace(draft)
        return Status("done", new.size_bytes)

    def waiting(self) -> list[Offered]:
        whole = [each for each in self._announced() if self._path(each, "object").exists()]
        return sorted(whole, key=lambda each: (each.name, each.robot))

    def find(self, text: str) -> Offered:
        """By its id, or by its name if only one has that."""
        waiting = self.waiting()
        found = [each for each in waiting if each.id == text]
        found = found or [each for each in waiting if each.name == check_name(text)]
        if len(found) != 1:
            cause = f"{len(found)} robots offer {text!r}" if found else f"nobody offers {text!r}"
            raise FirstsightError(cause, "give an id from: firstsight ota offers")
        return found[0]

    def evidence(self, offered: Offered) -> Evidence:
        try:
            own = unpack_object(self._path(offered, "object").read_bytes(), offered.name)
        except Refused as error:
            raise FirstsightError(error.cause, "decline the offer") from error
        views = [view for view in own.views if view.crop_webp]
        entry = Entry(offered.name, len(views) + len(own.clouds), "local", clouds=len(own.clouds))
        return Evidence(entry, own.encoder_id, views, own.meshes, own.clouds)

    def accept(self, offered: Offered, name: str, encoder: Encoder, memory: Memory) -> int:
        """The robot's vectors are not used: the fleet gets those of what the operator can see."""
        own = self.evidence(offered)
        views = [encoded_again(encoder, view) for view in own.views]
        encoder_id = encoder.pack.manifest.encoder_id
        (count,) = memory.add_all([Addition(name, [*views, *own.clouds], encoder_id, own.meshes)])
        self.remove(offered)
        return count

    def remove(self, offered: Offered) -> None:
        for ending in ("object", "part", "json"):
            self._path(offered, ending).unlink(missing_ok=True)

    def _announce(self, new: Offered) -> None:
        make_closed(self._folder)
        for each in self._announced():
            with suppress(FileNotFoundError):
                if abs(time.time() - self._path(each, "part").stat().st_mtime) > _ABANDONED_S:
                    self.remove(each)
        held = [*self._announced(), new]
        if (
            len(held) > MAX_OFFERS
            or sum(each.robot == new.robot for each in held) > MAX_OFFERS_A_ROBOT
            or sum(each.size_bytes for each in held) > MAX_HELD_BYTES
        ):
            cause = f"the workstation has no room for more offers, with {len(held) - 1} waiting"
            raise Refused("busy", cause, "accept or decline some: see firstsight ota offers there")
        self._path(new, "part").touch()
        with staged(self._path(new, "json")) as draft:
            draft.write_bytes(msgspec.json.encode(new))

    def _announced(self) -> list[Offered]:
        found = []
        for path in self._folder.glob("*.json"):
            with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
                if (
                    offered := msgspec.json.decode(path.read_bytes(), type=Offered)
                ).id == path.stem:
                    found.append(offered)
        return found

    def _path(self, offered: Offered, ending: str) -> Path:
        return self._folder / f"{offered.id}.{ending}"
