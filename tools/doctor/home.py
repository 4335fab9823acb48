"""What Firstsight keeps: configuration, model packs and memory."""

import os
import shlex
import stat
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.paths import home_dir, is_camera, memory_path, models_dir

from .findings import Finding, Findings
from .machine import nearest_existing

if TYPE_CHECKING:
    from firstsight.runtime.config import Config
    from firstsight.runtime.recognition.pack import Pack

_MAX_FILES = 10_000
_MAX_CHECKED_BYTES = 200 * 10**6  # the check holds up a running service's writes


def settings() -> "Config":
    """The defaults if the file is wrong, which `check_configuration` reports."""
    from firstsight.runtime.config import Config, load_config

    with suppress(FirstsightError, OSError):
        return load_config()
    return Config()


def configured_pack() -> "Pack | None":
    """None if it is missing, which `check_models` reports."""
    from firstsight.runtime.recognition.pack import load_pack

    with suppress(FirstsightError, OSError):
        return load_pack(settings().model)
    return None


def check_home(_: Path) -> Findings:
    place = nearest_existing(home_dir())
    if not place.is_dir() or not os.access(place, os.R_OK | os.W_OK | os.X_OK):
        yield Finding(
            "fault",
            f"{place} is no folder that this user may write to",
            "join its group (sudo usermod -aG firstsight $USER) and log in again, "
            "or set FIRSTSIGHT_HOME to another folder",
        )
        return
    yield Finding("ok", str(home_dir()))
    for folder in home_dir(), models_dir():
        if unshared := _unshared(folder):
            name = shlex.quote(str(folder))
            yield Finding(
                "warning",
                f"{unshared} is out of reach for the service or its operators",
                f"run: sudo chgrp -R {folder.stat().st_gid} {name} && sudo chmod -R g+rwX {name}",
            )


def _unshared(folder: Path) -> Path | None:
    """The installer makes folders setgid. A file that is moved in keeps its own group and mode."""
    if not (os.access(folder, os.X_OK) and folder.stat().st_mode & stat.S_ISGID):
        return None
    group = folder.stat().st_gid
    for path in islice(folder.rglob("*"), _MAX_FILES):
        with suppress(OSError):
            about = path.stat()
            readable = stat.S_IROTH | (stat.S_IRGRP if about.st_gid == group else 0)
            if not about.st_mode & readable and ".staged-" not in str(path):
                return path
    return None


def check_configuration(_: Path) -> Findings:
    from firstsight.runtime.config import config_path, load_config

    config = load_config()
    if not config_path().exists():
        yield Finding("ok", f"the defaults, as there is no {config_path()}")
        return
    yield Finding("ok", f"{config_path()}, profiles: {', '.join(config.profiles) or 'none'}")
    source = config.camera.source
    if not is_camera(source) and not Path(source).exists():
        yield Finding("fault", f"the source {source} does not exist", "correct camera.source")


def check_models(_: Path) -> Findings:
    from firstsight.runtime.recognition.pack import load_pack

    config = settings()
    pack = load_pack(config.model)
    pack.verify()

    from firstsight.runtime.recognition.encoder import Encoder

    providers: list[str] = list(config.providers)
    if "tensorrt" in providers and _would_build_engine(pack):
        providers = [name for name in providers if name != "tensorrt"] or ["cpu"]
        fix = "start the service, which builds it once, in some minutes"
        yield Finding("warning", "TensorRT is untested, as it has no engine for this pack yet", fix)
    encoder = Encoder(pack, providers=providers)
    for reason in encoder.rejected:
        yield Finding("warning", reason, _rejection_fix(reason))
    way = f"{encoder.precision} on {encoder.provider}"
    yield Finding("ok", f"{pack.manifest.name} passes its self-test as {way}")


def _would_build_engine(pack: "Pack") -> bool:
    from firstsight.runtime.recognition.engines import engine_folder
    from firstsight.runtime.recognition.sessions import TENSORRT, is_available, version

    with suppress(OSError):  # without a GPU, the self-test says so
        if is_available(TENSORRT):
            folder = engine_folder(pack.graph_path("float"), True, version())
            return not any(folder.glob("*.engine"))
    return False


def _rejection_fix(reason: str) -> str:
    if "does not" in reason and not reason.startswith("int8"):
        return (
            "install the NVIDIA driver, CUDA and cuDNN that this ONNX Runtime was built for "
            "(on a Jetson: sudo apt-get install nvidia-jetpack)"
        )
    return "none is needed, as a slower way is used; upgrading ONNX Runtime or JetPack may cure it"


def check_memory(_: Path) -> Findings:
    from firstsight.runtime.memory.integrity import check
    from firstsight.runtime.memory.store import Memory

    path = memory_path()
    memory = Memory(path)
    detail = f"{len(memory.entries())} objects"
    if pack := configured_pack():
        memory.require_encoder(pack.manifest.encoder_id)
    if not path.exists():
        yield Finding("ok", "nothing is learned yet")
        return
    if path.stat().st_size > _MAX_CHECKED_BYTES:
        yield Finding("ok", f"{detail}; to read them all, run: firstsight memory check")
    else:
        yield Finding("ok", f"{detail} with {check(path).views} views, all intact")
    with path.open("rb") as file:
        is_wal = file.read(20)[18:] == b"\2\2"
    if is_wal:
        yield Finding(
            "warning",
            "another program has put the memory in WAL mode, which a Jetson's SQLite can corrupt",
            f"run: sqlite3 {shlex.quote(str(path))} 'PRAGMA journal_mode = DELETE'",
        )
