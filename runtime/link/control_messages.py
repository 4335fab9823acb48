"""The control requests, as docs/protocol.md describes them."""

import difflib
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta

from ..errors import FirstsightError
from ..limits import MAX_NAME_CHARACTERS
from .messages import Refused

MAX_REQUEST_BYTES = 2**20

Json = dict[str, Any]
_Path = Annotated[str, Meta(min_length=1, max_length=4096, pattern=r"\A[^\0]*\Z")]
_Unit = Literal["m", "cm", "mm"]
_Metres = Annotated[float, Meta(ge=-1e6, le=1e6)]
_Offset = Annotated[int, Meta(ge=0, le=10**9)]
_PageSize = Annotated[int, Meta(ge=1, le=60)]
_Part = Annotated[float, Meta(ge=-1.1, le=1.1)]


class _Request(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field="command"):
    pass


class Status(_Request, frozen=True, tag="status"):
    pass


class Recognize(_Request, frozen=True, tag="recognize"):
    pass


class Snapshot(_Request, frozen=True, tag="snapshot"):
    pass


class ScanStart(_Request, frozen=True, tag="scan_start"):
    track: int | None = None
    name: str | None = None


class ScanStop(_Request, frozen=True, tag="scan_stop"):
    pass


class ScanCancel(_Request, frozen=True, tag="scan_cancel"):
    pass


class Learn(_Request, frozen=True, tag="learn"):
    name: str
    sources: Annotated[list[_Path], Meta(min_length=1, max_length=1000)]
    at: tuple[int, int] | None = None
    unit: _Unit | None = None
    frames: int | None = None
    preset: Literal["default", "far", "close"] | None = None
    views: int | None = None
    textures: Literal["own", "random"] | None = None


class _Lesson(_Request, frozen=True):
    """Of an object in view, or of point-cloud files."""

    track: int | None = None
    name: str = ""
    sources: Annotated[list[_Path], Meta(max_length=1000)] = []
    unit: _Unit | None = None

    def __post_init__(self) -> None:
        if not self.name:
            raise ValueError("it has no name")
        if (self.track is None) != bool(self.sources):
            raise ValueError("it needs either a track or sources")


class Teach(_Lesson, frozen=True, tag="teach"):
    pass


class Correct(_Lesson, frozen=True, tag="correct"):
    pass


class Ask(_Request, frozen=True, tag="ask"):
    sources: Annotated[list[_Path], Meta(min_length=1, max_length=1000)]
    unit: _Unit | None = None


class List(_Request, frozen=True, tag="list"):
    pass


class Browse(_Request, frozen=True, tag="browse"):
    search: Annotated[str, Meta(max_length=MAX_NAME_CHARACTERS)] = ""
    provisional: bool | None = None
    offset: _Offset = 0
    limit: _PageSize = 24


class Show(_Request, frozen=True, tag="show"):
    name: str
    offset: _Offset = 0
    limit: _PageSize = 24


class Shape(_Request, frozen=True, tag="shape"):
    name: str
    index: _Offset = 0


class Explain(_Request, frozen=True, tag="explain"):
    track: int


class Rename(_Request, frozen=True, tag="rename"):
    name: str
    new_name: str


class Merge(_Request, frozen=True, tag="merge"):
    name: str
    into: str


class Forget(_Request, frozen=True, tag="forget"):
    name: str


class Update(_Request, frozen=True, tag="update"):
    source: _Path | None = None
    again: bool = False


class Rollback(_Request, frozen=True, tag="rollback"):
    pass


class Offer(_Request, frozen=True, tag="offer"):
    name: str


class JobState(_Request, frozen=True, tag="job"):
    job: str


class Pause(_Request, frozen=True, tag="pause"):
    pass


class Resume(_Request, frozen=True, tag="resume"):
    pass


class Pose(_Request, frozen=True, tag="pose"):
    """The colour camera's optical frame, in the robot's base frame."""

    position_m: tuple[_Metres, _Metres, _Metres]
    quaternion_xyzw: tuple[_Part, _Part, _Part, _Part]
    time: float | None = None

    def __post_init__(self) -> None:
        if abs(sum(part**2 for part in self.quaternion_xyzw) - 1) > 0.04:
            raise ValueError("quaternion_xyzw is not of unit length")


Request = (
    Status
    | Recognize
    | Snapshot
    | ScanStart
    | ScanStop
    | ScanCancel
    | Learn
    | Teach
    | Correct
    | Ask
    | List
    | Browse
    | Show
    | Shape
    | Explain
    | Rename
    | Merge
    | Forget
    | Update
    | Rollback
    | Offer
    | JobState
    | Pause
    | Resume
    | Pose
)
COMMANDS: dict[str, type[Request]] = {
    kind.__struct_config__.tag: kind for kind in get_args(Request)
}


def kind_of(command: str) -> type[Request]:
    if command not in COMMANDS:
        close = difflib.get_close_matches(command[:50], COMMANDS, 1)
        fix = f"did you mean {close[0]}?" if close else f"use {', '.join(COMMANDS)}"
        raise Refused("unknown_command", f"there is no command {command[:50]!r}", fix)
    return COMMANDS[command]


def fields_of(data: bytes) -> Json:
    if len(data) > MAX_REQUEST_BYTES:
        raise Refused("too_large", f"the request has {len(data):,} bytes", "send at most 1 MiB")
    try:
        return msgspec.json.decode(data, type=Json)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise bad_request(f"it is not a JSON object ({error})") from error


def request_of(fields: Json, strict: bool = True) -> Request:
    """`fields` are without the id. Unless `strict`, numbers may be given as text."""
    command = fields.get("command")
    if not isinstance(command, str):
        raise bad_request('it has no "command"')
    try:
        return msgspec.convert(fields, kind_of(command), strict=strict)
    except msgspec.ValidationError as error:
        takes = ", ".join(COMMANDS[command].__struct_fields__) or "nothing else"
        raise bad_request(str(error).replace("`$.", "`"), f"{command} takes {takes}") from error


def bad_request(cause: str, fix: str = 'send one frame, such as {"command": "status"}') -> Refused:
    return Refused("bad_request", f"bad request: {cause[:300]}", fix)


def error_json(error: BaseException) -> Json:
    if isinstance(error, FirstsightError):
        code = error.code if isinstance(error, Refused) else "failed"
        return {"code": code, "message": str(error)}
    if isinstance(error, OSError):
        return {"code": "failed", "message": f"{error}; check the free disk space and permissions"}
    return {"code": "internal", "message": f"{error!r:.300}; see the service's log, and report it"}
