"""A model pack: a folder with an encoder's graphs and the manifest that describes them."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import cv2
import msgspec
import numpy as np

from ..crops import Crop
from ..errors import FirstsightError
from ..frames import Array
from ..memory.releases import installed_releases
from ..paths import home_dir, memory_path, models_dir
from .orthographic.recipes import CLOUD_PACK

DEFAULT_PACK = "dinov2-small"
FORMAT_VERSION = 2
MANIFEST_FILE = "pack.json"
REPAIR = "run: firstsight models export, or firstsight models import FOLDER with a whole copy"
_MAX_MANIFEST_BYTES = 2**20

Precision = Literal["float", "int8"]
PRECISIONS: tuple[Precision, ...] = ("float", "int8")
Name = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,99}\Z")]
Sha256 = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
_Manifest = TypeVar("_Manifest")
_Positive = Annotated[float, msgspec.Meta(gt=0)]


class Preprocessing(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """From a crop to a graph's inputs. Means and deviations are of colours from 0 to 1."""

    mean_rgb: tuple[float, float, float]
    deviation_rgb: tuple[_Positive, _Positive, _Positive]
    side_pixels: Literal[224] = 224

    def inputs(self, crop: Crop) -> dict[str, Array]:
        image = crop.color_rgb.transpose(2, 0, 1)[None].astype(np.float32, order="C")
        image -= 255 * np.array(self.mean_rgb, np.float32)[:, None, None]
        image /= 255 * np.array(self.deviation_rgb, np.float32)[:, None, None]
        # The object fades into mid grey: black would swallow a black object, and a hard, ragged
        # edge would be a feature of its own.
        mask = crop.mask.astype(np.float32, order="C")
        image *= mask * (2 * cv2.GaussianBlur(mask, (0, 0), 1.5) - 1).clip(0, 1)
        return {"image": image, "mask": mask[None, None]}


class Graph(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One ONNX file, and how close to torch it came on the export's pictures."""

    sha256: Sha256
    mean_cosine: float
    worst_cosine: float


class Reference(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A crop, and the features that torch gave for it."""

    sha256: Sha256
    features: tuple[float, ...]


class Head(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The meta-classifier that accepts or rejects, and how much of the memory it is shown."""

    kind: Literal["evidence", "vectors"]
    name: Name
    sha256: Sha256
    threshold: Annotated[float, msgspec.Meta(gt=0, lt=1)]  # the least score that is accepted
    objects: Annotated[int, msgspec.Meta(ge=1, le=1000)]  # L2AIC's n
    views: Annotated[int, msgspec.Meta(ge=1, le=1000)]  # L2AIC's k


class Manifest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    format_version: Literal[2]
    name: Name
    encoder_id: Name
    preprocessing: Preprocessing
    feature_length: Annotated[int, msgspec.Meta(gt=0)]
    graphs: dict[Precision, Graph]
    reference: Reference
    head: Head

    def __post_init__(self) -> None:
        if "float" not in self.graphs:
            raise ValueError("`graphs` lacks the float one")
        if len(self.reference.features) != self.feature_length:
            raise ValueError("the reference features are not of `feature_length`")


class _Header(msgspec.Struct):
    """What the manifests of every format have in common."""

    format_version: int


@dataclass(frozen=True)
class Pack:
    folder: Path
    manifest: Manifest

    @property
    def files(self) -> dict[Path, str]:
        """Each file beside the manifest, with the SHA-256 that it should have."""
        hashes: dict[str, str] = {kind: g.sha256 for kind, g in self.manifest.graphs.items()}
        hashes["reference"] = self.manifest.reference.sha256
        hashes["head"] = self.manifest.head.sha256
        return {self.folder / file_name(kind, sha256): sha256 for kind, sha256 in hashes.items()}

    def verify(self) -> None:
        for path in self.files:
            self.verified(path)

    def graph_path(self, precision: Precision) -> Path:
        name = file_name(precision, self.manifest.graphs[precision].sha256)
        return self.verified(self.folder / name)

    def head_path(self) -> Path:
        return self.verified(self.folder / file_name("head", self.manifest.head.sha256))

    def reference_crop(self) -> Crop:
        path = self.verified(self.folder / file_name("reference", self.manifest.reference.sha256))
        try:
            return Crop.from_webp(path.read_bytes())
        except OSError as error:
            raise FirstsightError(f"{path} is not a WebP picture", REPAIR) from error

    def verified(self, path: Path) -> Path:
        if not path.is_file():
            raise FirstsightError(f"the model pack {self.folder} lacks {path.name}", REPAIR)
        if sha256_of(path) != self.files[path]:
            raise FirstsightError(f"{path} is damaged: its hash is not the manifest's", REPAIR)
        return path


def file_name(kind: str, sha256: str) -> str:
    """Files are named by content, so a manifest holds no path and new files clash with no old."""
    return f"{kind}-{sha256[:12]}.{'webp' if kind == 'reference' else 'onnx'}"


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def shared_folders() -> list[Path]:
    return sorted(manifest.parent for manifest in models_dir().glob(f"*/{MANIFEST_FILE}"))


def received_packs_dir() -> Path:
    """Packs that updates brought stay in the home, where they can harm no other."""
    return home_dir() / "updates" / "packs"


def received_folder(pack_id: str | None) -> Path | None:
    found = (received_packs_dir() / pack_id).glob(f"*/{MANIFEST_FILE}") if pack_id else ()
    return next((manifest.parent for manifest in found), None)


def _folders_in_force() -> tuple[Path | None, Path | None]:
    """The installed update's pack for pictures, and its pack for point clouds."""
    with suppress(FirstsightError):  # whoever needs the memory reports its faults
        for release in installed_releases(memory_path())[:1]:
            return received_folder(release.pack_id), received_folder(release.cloud_pack_id)
    return None, None


def installed_folders() -> list[Path]:
    """Of two with one name, the later counts: an update's goes before a shared one."""
    return [*shared_folders(), *dict.fromkeys(filter(None, _folders_in_force()[::-1]))]


def load_pack(choice: str | None = None) -> Pack:
    """An installed pack by name, or a folder.

    None is the installed update's pack, else the default one, else the only one.
    """
    if choice is None and (in_force := _folders_in_force()[0]):
        return read_pack(in_force)
    return choose_pack(choice, installed_folders())


def pack_of_encoder(encoder_id: str) -> Pack | None:
    """The pack that commands use if it has this encoder, else any installed one that has.

    Every pack suits the empty id, which an empty memory has.
    """
    for choice in (None, *map(str, installed_folders() if encoder_id else ())):
        with suppress(FirstsightError):
            if encoder_id in ("", (pack := load_pack(choice)).manifest.encoder_id):
                return pack
    return None


def choose_pack(choice: str | None, folders: list[Path]) -> Pack:
    installed = {folder.name: folder for folder in folders}
    if choice is None and len(only := installed.keys() - {CLOUD_PACK} or installed.keys()) == 1:
        (choice,) = only
    name = DEFAULT_PACK if choice is None else choice
    if name in installed:
        return read_pack(installed[name])
    if choice and Path(choice).is_dir():
        return read_pack(Path(choice))
    export = "run: firstsight models export"
    export += f" {name}" if name and Path(name).name == name else ""  # a path names no encoder
    fix = f"{export}, or on a robot: firstsight models import FOLDER or ota pull"
    if installed:
        fix = f"choose one with --model ({', '.join(installed)}), or {export}"
    raise FirstsightError(f"there is no model pack {name!r} in {models_dir()}", fix)


def read_pack(folder: Path) -> Pack:
    """Reads only the manifest. Each other file is checked against it when it is used."""
    path = folder / MANIFEST_FILE
    if not path.is_file():
        raise FirstsightError(
            f"{folder} is not a model pack: it has no {MANIFEST_FILE}",
            "name a folder made by: firstsight models export -o FOLDER",
        )
    return Pack(folder, read_manifest(path, Manifest, FORMAT_VERSION, REPAIR))


def read_manifest(path: Path, kind: type[_Manifest], current: int, repair: str) -> _Manifest:
    with path.open("rb") as file:
        return parse_manifest(file.read(_MAX_MANIFEST_BYTES), path, kind, current, repair)


def parse_manifest(
    text: bytes, path: Path, kind: type[_Manifest], current: int, repair: str
) -> _Manifest:
    """`path` is for the errors."""
    try:
        version = msgspec.json.decode(text, type=_Header).format_version
        if version > current:
            raise FirstsightError(
                f"the model pack {path.parent} has format {version}, newer than {current}",
                "upgrade Firstsight, or export the pack with this version",
            )
        if version < current:
            raise FirstsightError(
                f"the model pack {path.parent} has format {version}, older than {current}",
                "run: firstsight models export (on a robot: models import), then: memory reencode",
            )
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise FirstsightError(f"{path} is damaged ({error})", repair) from error
