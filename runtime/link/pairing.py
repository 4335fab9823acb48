"""Which workstation a robot uses, how the two are introduced, and whether it can be reached."""

import base64
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
from zmq.utils import z85

from ..errors import FirstsightError
from ..files import staged
from .addresses import Address
from .connection import PAIR_AGAIN, Connection, Unreachable, connected
from .keys import KeyPair, invited, is_key, link_dir, own_keys
from .messages import Hello, Join, Refused, Welcome, check_pack

_PREFIX = "fs1-"


class Workstation(msgspec.Struct, frozen=True):
    address: str
    key: str

    def connected(
        self, keys: KeyPair, check: Callable[[], None] = lambda: None
    ) -> AbstractContextManager[Connection]:
        return connected(Address.parse(self.address), self.key, keys, check)


@dataclass(frozen=True)
class LinkState:
    state: Literal["not_paired", "reachable", "unreachable", "refused"]
    address: str | None = None
    reason: str | None = None  # cause and fix, if unreachable or refused


def link_state(home: Path, pack: tuple[str, str] | None = None) -> LinkState:
    """Asks the workstation. `pack` is the name and `encoder_id` of the robot's model pack.

    This takes a moment, a second if the machine is off, and up to 16 s if it hangs: whatever
    must answer at once should call it on another thread, and keep the result.
    """
    address = None
    try:
        if (workstation := paired_workstation(home)) is None:
            return LinkState("not_paired")
        address = workstation.address
        welcome = _ask(workstation, own_keys(home), Hello())
        if pack:
            check_pack(pack, (welcome.pack, welcome.encoder_id))
    except Unreachable as error:
        return LinkState("unreachable", address, str(error))
    except (FirstsightError, OSError) as error:
        return LinkState("refused", address, str(error))
    return LinkState("reachable", address)


def paired_workstation(home: Path) -> Workstation | None:
    path = _record(home)
    try:
        workstation = msgspec.json.decode(path.read_text("utf-8-sig"), type=Workstation)
        if is_key(workstation.key):
            return workstation
    except FileNotFoundError:
        return None
    except (msgspec.DecodeError, ValueError, RecursionError):
        pass
    raise FirstsightError(f"{path} is damaged", PAIR_AGAIN)


def required_workstation(home: Path) -> Workstation:
    if (workstation := paired_workstation(home)) is None:
        raise Refused("not_paired", "this robot has no workstation", "see: firstsight pair --help")
    return workstation


def unpair(home: Path) -> bool:
    """False if there was no workstation to forget."""
    was_paired = _record(home).exists()
    _record(home).unlink(missing_ok=True)
    return was_paired


def invite(home: Path, name: str, address: Address) -> str:
    """On the workstation. One word that no shell alters: both keys, the address, a checksum."""
    guest = KeyPair.new()
    content = z85.decode(own_keys(home).public + guest.secret) + str(address).encode()
    invited(home).allow(name, guest.public)
    return _PREFIX + base64.b32encode(content + _checksum(content)).decode().rstrip("=").lower()


def accept(home: Path, invitation: str, address: Address | None = None) -> Welcome:
    """On the robot. Its secret key never leaves it, and the invitation is spent."""
    workstation, guest = _opened(invitation)
    if address:
        workstation = Workstation(str(address), workstation.key)
    keys = own_keys(home)
    try:
        welcome = _ask(workstation, guest, Join(keys.public))
    except Refused as error:
        if error.code != "not_paired":
            raise
        try:
            welcome = _ask(workstation, keys, Hello())  # it was spent on us, in an earlier try
        except Refused:
            raise FirstsightError(
                "the invitation was used, was revoked or is over a day old", PAIR_AGAIN
            ) from error
    with staged(_record(home)) as draft:
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(workstation)) + b"\n")
    return welcome


def _ask(workstation: Workstation, keys: KeyPair, request: Hello | Join) -> Welcome:
    with workstation.connected(keys) as connection:
        return connection.ask(request, Welcome)


def _opened(invitation: str) -> tuple[Workstation, KeyPair]:
    letters = "".join(invitation.split()).removeprefix(_PREFIX)  # terminals and mail wrap lines
    try:
        data = base64.b32decode(letters + "=" * (-len(letters) % 8), casefold=True)
        if len(data) > 68 and _checksum(data[:-4]) == data[-4:]:
            keys = z85.encode(data[:64]).decode()
            return Workstation(data[64:-4].decode(), keys[:40]), KeyPair.of(keys[40:])
    except ValueError:
        pass
    raise FirstsightError(
        "this is not a whole invitation",
        "copy all that firstsight pair --invite NAME prints on the workstation",
    )


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4, "big")


def _record(home: Path) -> Path:
    return link_dir(home) / "workstation.json"
