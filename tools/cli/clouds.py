"""firstsight correct, and the options of the commands that take point clouds."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from firstsight.runtime.memory.store import Memory, check_name
from firstsight.runtime.paths import memory_path

from .common import JsonFlag, ModelOption, UnitOption, report

if TYPE_CHECKING:
    from firstsight.runtime.recognition.orthographic.describer import Describer

MethodOption = Annotated[
    str | None,
    typer.Option("--method", metavar="NAME", help="How clouds are described: fused, good, ..."),
]
CloudModelOption = Annotated[
    str | None,
    typer.Option("--cloud-model", metavar="PACK", help="The clouds' pack, among other sources."),
]


def open_describer(method: str | None, model: str | None) -> "Describer":
    """Without either, as config.toml says."""
    from firstsight.runtime.config import load_config
    from firstsight.runtime.recognition.orthographic.describer import Describer
    from firstsight.runtime.recognition.orthographic.recipes import recipe_named

    config = load_config()
    recipe = (
        config.clouds.recipe if method in (None, config.clouds.method) else recipe_named(method)
    )
    return Describer(replace(recipe, model=model or recipe.model), config.providers)


def correct(
    name: Annotated[str, typer.Argument(help="What the clouds really show.")],
    sources: Annotated[list[str], typer.Argument(metavar="CLOUD...")],
    unit: UnitOption = None,
    method: MethodOption = None,
    model: ModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Learn only those point clouds that get a wrong answer."""
    from firstsight.runtime.capture.sources import open_cloud_sources
    from firstsight.runtime.recognition.orthographic.recognizer import CloudRecognizer

    name, clouds = check_name(name), open_cloud_sources(sources, unit)
    recognizer = CloudRecognizer(open_describer(method, model), Memory(memory_path()))
    asked, stored = len(clouds.paths), recognizer.correct(name, clouds.clouds())
    value = {"name": name, "asked": asked, "stored": stored}
    report(as_json, value, f"stored {stored} of {asked} clouds as {name}; the rest were right")
