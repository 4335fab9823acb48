"""firstsight bench cross-validate"""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from firstsight.runtime.errors import FirstsightError

from .cloud_options import (
    DataArgument,
    EveryOption,
    PlotsOption,
    SeedOption,
    chosen,
    listed,
    recipes_of,
    require_packs,
    with_enough_views,
)
from .common import JsonFlag, fields, note, progress, report

if TYPE_CHECKING:
    from firstsight.runtime.recognition.orthographic.recipes import Recipe

    from ..bench.clouds.validation import Outcome

app = typer.Typer()

_COLUMNS = {"method": 16, "views": 20, "model": 12, "bins": 4, "pooling": 7, "distance": 13, "k": 2}


@app.command("cross-validate")
def cross_validate(
    data: DataArgument,
    methods: Annotated[str | None, listed("Else fused, plain and good, or the grid.")] = None,
    table: Annotated[
        Literal["4.1", "4.2", "4.3"] | None, typer.Option(help="The grid of this thesis table.")
    ] = None,
    views: Annotated[str | None, listed("A grid's: shape, rgb, shape+hsv, ... or all.")] = None,
    bins: Annotated[str | None, listed("A grid's resolutions, or all.")] = None,
    pooling: Annotated[str | None, listed("A grid's: max, average or all.")] = None,
    distance: Annotated[str | None, listed("A grid's distances, or all.")] = None,
    k: Annotated[str | None, listed("A grid's numbers of voters, or all.")] = None,
    model: Annotated[str | None, listed("Model packs.")] = None,
    splits: Annotated[
        str | None, listed("shuffled, runs, clusters, few, strangers; a grid has only the first.")
    ] = None,
    folds: Annotated[int, typer.Option(min=2, max=100)] = 10,
    draws: Annotated[int, typer.Option(min=1, max=1000, help="Of few and strangers.")] = 20,
    shots: Annotated[int, typer.Option(min=1, help="Clouds stored a class in few.")] = 3,
    top: Annotated[int, typer.Option(min=1, help="Rows of a table. JSON has them all.")] = 20,
    every: EveryOption = 1,
    seed: SeedOption = 0,
    plots: PlotsOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Rank ways to describe point clouds by k-fold accuracy."""
    from firstsight.runtime.recognition.orthographic.recipes import METHODS

    from ..bench.clouds import folds as splitting
    from ..bench.clouds.validation import Experiments, effect_of_k
    from ..datasets.clouds import read_cloud_classes

    grid = _grid(table, model, views=views, bins=bins, poolings=pooling, distances=distance, ks=k)
    recipes = [*recipes_of(methods or ("" if grid else "fused,plain,good"), model).values(), *grid]
    kinds: list[Any] = ["shuffled", "runs", "clusters", "few", "strangers"]
    kinds = chosen(splits or ("shuffled" if grid else "all"), kinds)
    require_packs(recipes)
    least = shots + 1 if splits and {"few", "strangers"} & {*kinds} else 2
    classes = with_enough_views(read_cloud_classes(data), every, least)
    if min(map(len, classes.values())) <= shots:
        kinds = [kind for kind in kinds if kind not in ("few", "strangers")]
    experiments = Experiments(classes, lambda clouds, text: progress(clouds, text, len(clouds)))
    labels, few = experiments.labels, splitting.few_shots(experiments.labels, shots, draws, seed)
    for kind in kinds:
        began_s = time.perf_counter()
        if kind == "strangers":
            own = splitting.with_strangers(labels, few, seed)
            _table(kind, [experiments.open_set(recipe, own) for recipe in recipes], top, as_json)
            continue
        looks = experiments.features(METHODS["good"]) if kind == "clusters" else labels
        own = few if kind == "few" else splitting.k_folds(kind, labels, folds, looks, seed)
        outcomes = sorted(experiments.run(recipes, own), key=lambda each: -each.accuracy)
        note(f"{len(outcomes)} experiments took {time.perf_counter() - began_s:.1f} s")
        best = {each.recipe.parts: each for each in reversed(outcomes)}
        shown = [each for each in outcomes if best[each.recipe.parts] is each]
        rows = shown if table == "4.3" and not as_json else outcomes
        _table(kind, [each.to_json() for each in rows], top, as_json)
        if effect := effect_of_k(outcomes):
            report(as_json, {"split": kind, **effect}, fields(effect))
        if plots:
            _plot(kind, shown, outcomes if effect else [], list(classes), plots)


def _numbers(text: str, usual: Sequence[int], least: int, most: int) -> Sequence[int]:
    words = [word.strip() for word in text.split(",")]
    if text != "all" and not all(w.isdecimal() and least <= int(w) <= most for w in words):
        raise FirstsightError(f"{text!r} is no list of numbers", f"give {least} to {most}, or all")
    return usual if text == "all" else sorted({*map(int, words)})


def _grid(table: str | None, models: str | None, **given: str | None) -> "list[Recipe]":
    """Empty unless one is asked for. An axis that is not given is the first stage's."""
    from firstsight.runtime.recognition.distance_names import DISTANCES
    from firstsight.runtime.recognition.orthographic.recipes import CLOUD_PACK

    from ..bench.clouds import grids

    if table and (models or any(given.values())):
        raise FirstsightError("--table fixes the grid", "drop it, or the grid's other options")
    if table or not any(given.values()):
        return grids.table(table) if table else []
    readers: dict[str, Callable[[str], Any]] = {
        "views": lambda text: chosen(text, list(grids.VIEWS)),
        "bins": lambda text: _numbers(text, grids.BINS, 2, 1000),
        "poolings": lambda text: chosen(text, grids.POOLINGS),
        "distances": lambda text: chosen(text, DISTANCES),
        "ks": lambda text: _numbers(text, grids.KS, 1, 99),
    }
    axes = {axis: readers[axis](text) for axis, text in given.items() if text}
    return grids.grid((models or CLOUD_PACK).split(","), **axes)


def _table(kind: str, rows: list[dict[str, Any]], top: int, as_json: bool) -> None:
    widths = {key: _COLUMNS.get(key, max(len(key), 6)) for key in rows[0]}
    if not as_json:
        print(f"\n{kind}\n" + " ".join(key.ljust(width) for key, width in widths.items()))
    for rank, row in enumerate(rows if as_json else rows[:top], 1):
        cells = (f"{'-' if row[key] is None else row[key]:<{w}}" for key, w in widths.items())
        report(as_json, {"split": kind, "rank": rank, **row}, " ".join(cells).rstrip())


def _plot(
    kind: str, best: "list[Outcome]", by_k: "list[Outcome]", names: list[str], folder: Path
) -> None:
    from ..bench.clouds.plots import accuracy_by_k, confusion
    from ..bench.clouds.validation import recipe_json
    from ..bench.figures import save

    figures = {f"{kind}-k.png": accuracy_by_k(by_k)} if by_k else {}
    for outcome in best:
        own = {key: value for key, value in recipe_json(outcome.recipe).items() if value}
        title = " ".join(map(str, own.values()))
        figures[f"{kind}-{own['views']}.png"] = confusion(outcome, names, title)
    for path in save(figures, folder):
        note(f"wrote {path}")
