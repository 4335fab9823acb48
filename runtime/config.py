"""The service's settings: defaults, then shipped profiles, then the user's config.toml."""

import difflib
import math
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from .errors import FirstsightError
from .paths import home_dir, is_camera
from .recognition.orthographic.recipes import CloudSettings

PROFILES_DIR = Path(__file__).parent.parent / "firmware_cfg" / "profiles"
_MAX_BYTES = 2**20

Provider = Literal["tensorrt", "cuda", "cpu"]
Side = Annotated[int, Meta(ge=16, le=4096)]
Seconds = Annotated[float, Meta(gt=0, le=3600)]
Port = Annotated[int, Meta(ge=1, le=65535)]


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Camera(_Table, frozen=True):
    source: Annotated[str, Meta(min_length=1)] = "realsense"
    color_size: tuple[Side, Side] = (640, 480)
    depth_size: tuple[Side, Side] = (640, 480)
    fps: Annotated[int, Meta(ge=1, le=300)] = 30  # also the pace at which a recording plays
    # A recording waits for a slow machine, drops frames as a camera does, or plays at full speed.
    replay: Literal["paced", "live", "fast"] = "paced"
    range_m: tuple[float, float] = (0.0, 3.0)  # objects nearer or farther are left out
    silence_s: Seconds = 10.0  # a camera that sends nothing for this long is opened again

    def __post_init__(self) -> None:
        if not 0 <= self.range_m[0] < self.range_m[1]:
            raise ValueError("range_m is not [nearest, farthest]")


class Box(_Table, frozen=True):
    low_m: tuple[float, float, float]
    high_m: tuple[float, float, float]
    frame: Literal["camera", "base"] = "camera"

    def __post_init__(self) -> None:
        sides = zip(self.low_m, self.high_m, strict=True)
        if not all(-math.inf < low < high < math.inf for low, high in sides):
            raise ValueError("low_m is not below high_m along x, y and z")


class Recognition(_Table, frozen=True):
    description: Literal["image", "cloud"] = "image"
    encodings_per_frame: Annotated[int, Meta(ge=1, le=64)] = 1  # of objects that have a label


class Learning(_Table, frozen=True):
    steady_s: Seconds = 0.4  # how long an unknown object must stay put before it is scanned
    idle_s: Seconds = 3.0  # a scan ends when it has seen no new side for this long
    max_scan_s: Seconds = 60.0
    max_size_m: Annotated[float, Meta(gt=0)] = 0.5  # anything larger is taken for furniture
    max_provisional: Annotated[int, Meta(ge=1, le=10_000)] = 50
    rendered_views: Annotated[int, Meta(ge=1, le=1000)] = 120


class Updates(_Table, frozen=True):
    source: Annotated[str, Meta(min_length=1)] | None = None  # else the paired workstation
    poll: bool = True
    every_s: Annotated[float, Meta(ge=1, le=30 * 86_400)] = 900.0
    share_camera_crops: bool = False


class Tcp(_Table, frozen=True):
    address: Annotated[str, Meta(min_length=1)]  # of the interface to listen on
    control_port: Port = 7461
    events_port: Port = 7462


class Config(_Table, frozen=True):
    profiles: tuple[str, ...] = ()
    model: str | None = None
    providers: Annotated[tuple[Provider, ...], Meta(min_length=1)] = ("tensorrt", "cuda", "cpu")
    auto_learn: bool = True
    camera: Camera = Camera()
    work_volume: Box | None = None
    ignore: Annotated[tuple[Box, ...], Meta(max_length=64)] = ()
    recognition: Recognition = Recognition()
    clouds: CloudSettings = CloudSettings()
    learning: Learning = Learning()
    updates: Updates = Updates()
    tcp: Tcp | None = None


_TABLES: dict[str, type[msgspec.Struct]] = {
    "": Config,
    "camera.": Camera,
    "work_volume.": Box,
    "ignore.": Box,
    "recognition.": Recognition,
    "clouds.": CloudSettings,
    "learning.": Learning,
    "updates.": Updates,
    "tcp.": Tcp,
}


def config_path() -> Path:
    return home_dir() / "config.toml"


def profile_names() -> list[str]:
    return sorted(path.stem for path in PROFILES_DIR.glob("*.toml"))


def load_config(path: str | Path | None = None, profiles: Sequence[str] = ()) -> Config:
    """The home's file may be absent. `profiles` go over those that the file names."""
    file = Path(path or config_path())
    own = _read(file) if path or file.exists() else {}
    names = [*_checked(own, file).profiles, *profiles]
    merged: dict[str, Any] = {}
    for layer in (*map(_profile, names), own, {"profiles": names}):
        for key, value in layer.items():
            merged[key] = {**merged.get(key, {}), **value} if isinstance(value, dict) else value
    source = own.get("camera", {}).get("source", "realsense")
    if not is_camera(source):
        # A service has no working folder that its user would think of.
        merged["camera"]["source"] = str(file.absolute().parent / Path(source).expanduser())
    origin = own.get("updates", {}).get("source", "workstation")
    if not re.match(r"workstation\Z|(?i:https?|file):", origin):
        merged["updates"]["source"] = str(file.absolute().parent / Path(origin).expanduser())
    return _checked(merged, file)


def _profile(name: str) -> dict[str, Any]:
    if name not in profile_names():
        raise FirstsightError(
            f"there is no profile {name!r}", f"choose from {', '.join(profile_names())}"
        )
    return _read(PROFILES_DIR / f"{name}.toml")


def _read(path: Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    if not path.is_file():
        raise FirstsightError(f"there is no file {path}", "check the path")
    if path.stat().st_size > _MAX_BYTES:
        raise FirstsightError(f"{path} is larger than 1 MB", "give a TOML file of settings")
    try:
        return dict(tomllib.loads(path.read_text("utf-8-sig")))
    except UnicodeDecodeError as error:
        raise FirstsightError(f"{path} is not UTF-8 text", "save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise FirstsightError(f"{path} is not TOML: {error}", "correct that line") from error


def _checked(fields: dict[str, Any], path: Path) -> Config:
    try:
        return msgspec.convert(fields, Config)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        place = place.rstrip("`")
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
            key = f"{place}.{unknown[1]}".lstrip(".")
            raise FirstsightError(
                f"{path} has the unknown key {key}", _suggestion(place, unknown[1])
            ) from error
        raise FirstsightError(
            f"{place} in {path} is wrong: {problem}", "see the settings in docs/service.md"
        ) from error


def _suggestion(place: str, name: str) -> str:
    """A key may be misspelt, or lie in the wrong table."""
    own = re.sub(r"\[\d+]", "", place) + "." * bool(place)
    keys = {
        field: table + field
        for table in (*_TABLES, own)
        for field in _TABLES[table].__struct_fields__
    }
    for close in difflib.get_close_matches(name.lower(), keys, 1):
        is_top = place and keys[close] == close
        return f"did you mean {keys[close]}{', above the first [table]' if is_top else ''}?"
    return f"the keys there are {', '.join(_TABLES[own].__struct_fields__)}"
