"""The files of a folder, as a person would count and order them."""

import re
from collections.abc import Collection
from pathlib import Path

from ..errors import FirstsightError
from ..limits import MAX_FRAMES


def list_files(folder: Path, endings: Collection[str]) -> list[Path]:
    """Files with one of the lower-case endings, 2 before 10, without hidden ones."""
    paths = []
    for path in folder.iterdir():
        if path.suffix.lower() in endings and not path.name.startswith("."):
            paths.append(path)
        if len(paths) > MAX_FRAMES:
            raise FirstsightError(
                f"{folder} holds more than {MAX_FRAMES:,} files", "split it into smaller folders"
            )
    return sorted(paths, key=natural_order)


def list_folders(folder: Path) -> list[Path]:
    """Without hidden ones, and without what macOS adds to an archive."""
    inside = sorted(folder.iterdir())
    return [
        path for path in inside if path.is_dir() and not path.name.startswith((".", "__MACOSX"))
    ]


def natural_order(path: Path) -> tuple[list[str | float], str]:
    # A name that is one decimal number is a time, where 1.25 comes before 1.5.
    if re.fullmatch(r"\d+\.\d+", path.stem):
        return ["", float(path.stem), ""], path.name
    pieces = re.split(r"(\d+)", path.stem.casefold())
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], path.name
