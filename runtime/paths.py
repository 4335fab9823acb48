"""Where a robot keeps its state, and which sources are paths."""

import os
from pathlib import Path

from platformdirs import user_data_path


def home_dir() -> Path:
    return _folder("FIRSTSIGHT_HOME", "home")


def models_dir() -> Path:
    return _folder("FIRSTSIGHT_MODELS", "models")


def memory_path() -> Path:
    return home_dir() / "memory.db"


def is_camera(source: str) -> bool:
    """Whether a SOURCE is `realsense` or `realsense:SERIAL`. Any other is a path."""
    return source.partition(":")[0] == "realsense"


def _folder(variable: str, default_name: str) -> Path:
    chosen = os.environ.get(variable)
    return Path(chosen).expanduser() if chosen else user_data_path("firstsight") / default_name
