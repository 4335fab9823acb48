"""What bench cross-validate and bench teacher share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from firstsight.runtime.errors import FirstsightError

from .common import note

if TYPE_CHECKING:
    from firstsight.runtime.recognition.orthographic.recipes import Recipe

_Value = TypeVar("_Value")
DataArgument = Annotated[Path, typer.Argument(help="A folder per class, Restaurant or Washington.")]
PlotsOption = Annotated[Path | None, typer.Option(metavar="DIR", help="Write plots here.")]
SeedOption = Annotated[int, typer.Option(min=0)]
EveryOption = Annotated[
    int, typer.Option(min=1, metavar="N", help="Take every Nth view of a class.")
]


def listed(text: str) -> Any:
    return typer.Option(metavar="A,...", help=text)


def chosen(text: str, choices: Sequence[_Value]) -> list[_Value]:
    by_name = {str(choice): [choice] for choice in choices} | {"all": list(choices)}
    words = [word.strip() for word in text.split(",")]
    if wrong := [word for word in words if word not in by_name]:
        raise FirstsightError(f"{wrong[0]!r} is not a choice", f"use {', '.join(by_name)}")
    return list(dict.fromkeys(choice for word in words for choice in by_name[word]))


def recipes_of(text: str, models: str | None) -> "dict[str, Recipe]":
    from firstsight.runtime.recognition.orthographic.recipes import METHODS, THESIS

    names = chosen(text.replace("thesis", ",".join(THESIS)), list(METHODS)) if text else []
    if not models:
        return {name: METHODS[name] for name in names}
    packs = models.split(",")
    return {f"{n} ({pack})": replace(METHODS[n], model=pack) for pack in packs for n in names}


def require_packs(recipes: "list[Recipe]") -> None:
    """Before the first of hours of work."""
    from firstsight.runtime.recognition.pack import load_pack

    for model in {recipe.model for recipe in recipes if recipe.needs_encoder}:
        load_pack(model)


def with_enough_views(
    classes: Mapping[str, Sequence[_Value]], every: int, least: int
) -> dict[str, Sequence[_Value]]:
    """Every Nth view of each class, without the classes that then have too few."""
    enough = {name: own[::every] for name, own in classes.items() if len(own[::every]) >= least}
    if len(enough) < 2:
        raise FirstsightError(
            f"fewer than two classes have the {least} views that are needed",
            "add views, or lower --every" if every > 1 else "add views",
        )
    if short := [name for name in classes if name not in enough]:
        note(f"left out, with fewer than {least} views: {', '.join(short)}")
    return enough
