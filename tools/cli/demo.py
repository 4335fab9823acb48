"""firstsight demo"""

from pathlib import Path
from typing import Annotated

import typer

from .common import JsonFlag, ModelOption, note, open_encoder, report


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="For the pictures and the meshes.")
    ] = Path("demo-output"),
    seed: Annotated[int, typer.Option(min=0, help="Another seed makes other objects.")] = 0,
    model: ModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """The whole loop on a simulated table. It needs no camera, and leaves your memory alone."""
    from ..demo import run_demo

    outcome = run_demo(open_encoder(model), output, seed, note)
    report(as_json, {"output": str(output), **outcome}, f"Pictures and meshes are in {output}")
