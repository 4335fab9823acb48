"""What a robot asks a workstation, and the answers: one MessagePack frame each.

Every request can be repeated without harm. A new kind needs only a place in `Request`: a
workstation that lacks it refuses it in words. `VERSION` changes when a kind's meaning does.
"""

from hashlib import sha256
from typing import Annotated, Literal

import msgspec

from ..errors import FirstsightError
from ..rendering.presets import MAX_VIEWS, RenderSettings

VERSION = 1
MAX_SENT_MESH_BYTES = 64 * 2**20
PART_BYTES = 2**20  # of a mesh in one request, so that no request is large or slow
MAX_REQUEST_BYTES = PART_BYTES + 2**12
MAX_VIEWS_A_REPLY = 16
MAX_REPLY_BYTES = 8 * 2**20

Digest = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
_Count = Annotated[int, msgspec.Meta(ge=0)]
_Line = Annotated[str, msgspec.Meta(max_length=1000)]
_Word = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9._-]{1,100}\Z")]


class Order(msgspec.Struct, frozen=True):
    """All that decides the views of a mesh."""

    mesh_sha256: Digest
    mesh_size_bytes: Annotated[int, msgspec.Meta(gt=0)]
    settings: RenderSettings
    pack: _Word
    encoder_id: _Word

    @property
    def id(self) -> str:
        return sha256(msgspec.msgpack.encode(self)).hexdigest()


class PackedView(msgspec.Struct, frozen=True):
    crop_webp: bytes
    features: bytes  # little-endian float32
    width_m: float | None
    patches: bytes


class Message(msgspec.Struct, kw_only=True, tag_field="kind", tag=str.lower):
    version: int = VERSION


class Hello(Message):
    pass


class Join(Message):
    """Sent with an invitation's key, to put the robot's own in its place."""

    key: str


class Submit(Message):
    order: Order


class Upload(Message):
    job: Digest
    offset: _Count
    part: bytes


class Fetch(Message):
    job: Digest
    start: Annotated[
        int, msgspec.Meta(ge=0, le=MAX_VIEWS)
    ]  # the number of views that the robot has


class Cancel(Message):
    """Also frees a finished job."""

    job: Digest


class Get(Message):
    """One file of the workstation's update repository."""

    path: _Line


class Offer(Message):
    """The next part of an object for the operator to accept. An empty part asks how far it is."""

    name: _Line
    sha256: Digest
    size_bytes: Annotated[int, msgspec.Meta(gt=0)]
    offset: _Count = 0
    part: bytes = b""


class File(Message):
    content: bytes | None  # None if there is no such file


class Welcome(Message):
    robot: _Line  # the name that the workstation knows the asker by
    pack: _Word
    encoder_id: _Word
    jobs: _Count


class Status(Message):
    state: Literal["receiving", "queued", "running", "done", "cancelled"]
    received_bytes: _Count = 0
    ahead: _Count = 0  # jobs that will start sooner
    made: Annotated[int, msgspec.Meta(ge=0, le=MAX_VIEWS)] = 0
    views: list[PackedView] = []


class Refusal(Message):
    code: _Word
    cause: _Line
    fix: _Line

    def as_error(self) -> "Refused":
        return Refused(self.code, self.cause, self.fix)


Request = Hello | Join | Submit | Upload | Fetch | Cancel | Get | Offer
Reply = Welcome | Status | File | Refusal


class Refused(FirstsightError):
    """The other side is there, but said no, or something unusable."""

    def __init__(self, code: str, cause: str, fix: str) -> None:
        super().__init__(printable(cause), printable(fix))
        self.code = code

    @classmethod
    def of(cls, error: FirstsightError) -> "Refused":
        return error if isinstance(error, Refused) else cls("failed", error.cause, error.fix)

    def as_message(self) -> Refusal:
        return Refusal(self.code, self.cause, self.fix)


class _Header(msgspec.Struct):
    version: int


_HEADER = msgspec.msgpack.Decoder(_Header)
_REQUEST = msgspec.msgpack.Decoder(Request)
_REPLY = msgspec.msgpack.Decoder(Reply)
_UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)
SAME_VERSION = "install the same version of Firstsight on both"


def encode(message: Message) -> bytes:
    return msgspec.msgpack.encode(message)


def decode_request(data: bytes) -> Request:
    try:
        _check_version(data, "robot", "workstation")
        request: Request = _REQUEST.decode(data)
    except _UNREADABLE as error:
        raise Refused("bad_request", f"the request is unreadable ({error})", SAME_VERSION) from None
    return request


def decode_reply(data: bytes) -> Reply:
    try:
        _check_version(data, "workstation", "robot")
        reply: Reply = _REPLY.decode(data)
    except _UNREADABLE as error:
        raise bad_reply(str(error)) from None
    return reply


def bad_reply(fault: str) -> Refused:
    return Refused("bad_reply", f"the workstation's reply is unusable ({fault})", SAME_VERSION)


def check_pack(robot: tuple[str, str], workstation: tuple[str, str]) -> None:
    """Each is a pack's name and its encoder's identity. Only the latter must agree."""
    if robot[1] != workstation[1]:
        raise Refused(
            "other_pack",
            "the workstation's model pack is {} ({}), but the robot's is {} ({})".format(
                *workstation, *robot
            ),
            "start the workstation with --model and a copy of the robot's pack",
        )


def check_mesh_size(size_bytes: int) -> None:
    if size_bytes > MAX_SENT_MESH_BYTES:
        raise Refused(
            "too_large",
            f"the mesh takes {size_bytes / 2**20:.0f} MiB",
            f"simplify it to the link's {MAX_SENT_MESH_BYTES >> 20} MiB",
        )


def printable(text: str) -> str:
    """Another machine's words end up in terminals and logs."""
    return "".join(c if c.isprintable() else " " for c in text[:1000])


def _check_version(data: bytes, sender: str, receiver: str) -> None:
    if (version := _HEADER.decode(data).version) != VERSION:
        raise Refused(
            "other_version",
            f"the {sender} speaks version {version} of the link, and the {receiver} {VERSION}",
            SAME_VERSION,
        )
