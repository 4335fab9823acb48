"""The entry point: gathers the commands, and turns failures into one line."""

import errno
import sys

import typer

from firstsight.runtime.errors import FirstsightError

from .common import note

app = typer.Typer(
    help="Recognise objects, say unknown, scan them, and know them seconds later.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_EXTRA_OF_MODULE = {
    "onnxruntime": "cpu",
    "pyrealsense2": "realsense",
    **dict.fromkeys(("onnx", "onnxscript", "open3d", "timm", "torch"), "workstation"),
}


def main() -> None:
    try:
        app()
    except (FirstsightError, OSError, ImportError) as error:
        note(f"error: {_explained(error)}")
        sys.exit(1)


def _explained(error: Exception) -> Exception:
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        fix = "free some disk space and try again" if full else "check the path and its permissions"
        return FirstsightError(f"{place}{error.strerror or error}", fix)
    if isinstance(error, ModuleNotFoundError) and error.name in _EXTRA_OF_MODULE:
        extra = _EXTRA_OF_MODULE[error.name]
        return FirstsightError(
            f"{error.name} is not installed",
            f"run: pip install '.[{extra}]' in Firstsight's source folder",
        )
    if isinstance(error, ImportError) and "cannot open shared object" in str(error):
        return FirstsightError(
            str(error), "run: sudo apt-get install libusb-1.0-0 libgl1 libegl1 libgomp1"
        )
    return error
