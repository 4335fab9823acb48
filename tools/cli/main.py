"""The entry point: gathers the commands, and turns failures into one line."""

import gc
import os
import sys

import typer

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.files import is_disk_full

from . import bench, doctor, memory, models, ota, render, service, workstation
from .clouds import correct
from .common import note
from .console import console
from .demo import demo
from .learn import learn
from .recognize import recognize
from .record import record
from .scan import scan

app = typer.Typer(
    help="Recognise objects, say unknown, scan them, and know them seconds later.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, recognize, scan, learn, correct, record, console):
    app.command()(command)
for module in (render, service, workstation, doctor):
    app.add_typer(module.app)
for name, group in (("memory", memory), ("models", models), ("ota", ota), ("bench", bench)):
    app.add_typer(group.app, name=name)

_EXTRA_OF_MODULE = {
    "onnxruntime": "cpu",
    "pyrealsense2": "realsense",
    **dict.fromkeys(
        (
            "distributed",
            "faiss",
            "huggingface_hub",
            "matplotlib",
            "onnx",
            "onnxscript",
            "open3d",
            "safetensors",
            "sklearn",
            "timm",
            "torch",
            "torchvision",
        ),
        "workstation",
    ),
}


def main() -> None:
    # NumPy's small products gain nothing from threads, which would then spin against numba's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        sys.exit(app(standalone_mode=False))
    except typer.TyperException as error:
        # With no arguments at all, the "mistake" is the help text.
        text = error.format_message()
        note(text if text.startswith("Usage:") else f"error: {text.rstrip('.')}; see --help")
        sys.exit(2)
    except (FirstsightError, OSError, ImportError) as error:
        note(f"error: {_explained(error)}")
        sys.exit(1)
    finally:
        gc.freeze()  # else Python spends 0.3 s on numba's garbage as it exits


def _explained(error: Exception) -> Exception:
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        full = is_disk_full(error)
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
