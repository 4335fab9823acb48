"""firstsight demo"""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from .common import JsonFlag, ModelOption, note, report
from .console import HostOption, PortOption, announce, until_stopped


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="For the pictures and the meshes.")
    ] = Path("demo-output"),
    seed: Annotated[int, typer.Option(min=0, help="Another seed makes other objects.")] = 0,
    console: Annotated[
        bool, typer.Option("--console", help="Run the service, and serve the operator's page.")
    ] = False,
    host: HostOption = "127.0.0.1",
    port: PortOption = 0,
    model: ModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """The whole loop on a simulated table. It needs no camera, and leaves your memory alone."""
    if console:
        _with_console(host, port, seed, model, as_json)
        return
    from firstsight.runtime.encoders import open_encoder

    from ..demo import run_demo

    outcome = run_demo(open_encoder(model), output, seed, note)
    report(as_json, {"output": str(output), **outcome}, f"Pictures and meshes are in {output}")


def _with_console(host: str, port: int, seed: int, model: str | None, as_json: bool) -> None:
    from firstsight.runtime.recognition.pack import load_pack

    from ..console.server import serving
    from ..console.table import keep_running, simulated_table

    pack = load_pack(model).folder
    with (
        until_stopped(),
        tempfile.TemporaryDirectory(prefix="firstsight-demo-") as home,
        serving(Path(home), host, port) as url,
        simulated_table(Path(home), pack, seed, note) as service,
    ):
        announce(url, host, as_json)
        keep_running(service)
