"""firstsight correct, and the options of the commands that take point clouds."""

from typing import Annotated

import typer

from firstsight.runtime.memory.store import check_name

from .common import JsonFlag, ModelOption, UnitOption, counted, report

MethodOption = Annotated[
    str | None,
    typer.Option("--method", metavar="NAME", help="How clouds are described: fused, good, ..."),
]
CloudModelOption = Annotated[
    str | None,
    typer.Option("--cloud-model", metavar="PACK", help="The clouds' pack, among other sources."),
]


def correct(
    name: Annotated[str, typer.Argument(help="What the clouds really show.")],
    sources: Annotated[list[str], typer.Argument(metavar="CLOUD...", help="Files or folders.")],
    unit: UnitOption = None,
    method: MethodOption = None,
    model: ModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Learn only those point clouds that get a wrong answer."""
    from firstsight.runtime.capture.sources import open_cloud_sources
    from firstsight.runtime.library import Firstsight

    name, clouds = check_name(name), open_cloud_sources(sources, unit)
    recognizer = Firstsight(method=method, cloud_model=model).clouds
    asked, stored = len(clouds.paths), recognizer.correct(name, clouds.clouds())
    value = {"name": name, "asked": asked, "stored": stored}
    text = f"stored {stored} of {counted(asked, 'cloud')} as {name}"
    report(as_json, value, text + "; the rest were right, or stored already" * (stored < asked))
