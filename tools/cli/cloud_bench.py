"""firstsight bench cross-validate, and bench teacher"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from firstsight.runtime.errors import FirstsightError

from .common import JsonFlag, ModelOption, fields, note, open_encoder, progress, report

if TYPE_CHECKING:
    from firstsight.runtime.recognition.orthographic.recipes import Recipe

    from ..bench.clouds.validation import Outcome

app = typer.Typer()

_Value = TypeVar("_Value")
_Data = Annotated[Path, typer.Argument(help="A folder per class, Restaurant or Washington.")]
_Plots = Annotated[Path | None, typer.Option(metavar="DIR", help="Write plots here.")]
_Seed = Annotated[int, typer.Option(min=0)]
_Every = Annotated[int, typer.Option(min=1, metavar="N", help="Take every Nth view of a class.")]
_COLUMNS = {"method": 16, "views": 20, "model": 12, "bins": 4, "pooling": 7, "distance": 13, "k": 2}


def _list(text: str) -> Any:
    return typer.Option(metavar="A,...", help=text)


@app.command("cross-validate")
def cross_validate(
    data: _Data,
    methods: Annotated[str | None, _list("Else fused, plain and good, or the grid.")] = None,
    table: Annotated[
        Literal["4.1", "4.2", "4.3"] | None, typer.Option(help="The grid of this thesis table.")
    ] = None,
    views: Annotated[str | None, _list("A grid's: shape, rgb, shape+hsv, ... or all.")] = None,
    bins: Annotated[str | None, _list("A grid's resolutions, or all.")] = None,
    pooling: Annotated[str | None, _list("A grid's: max, average or all.")] = None,
    distance: Annotated[str | None, _list("A grid's distances, or all.")] = None,
    k: Annotated[str | None, _list("A grid's numbers of voters, or all.")] = None,
    model: Annotated[str | None, _list("Model packs.")] = None,
    splits: Annotated[
        str | None, _list("shuffled, runs, clusters, few, strangers; a grid has only the first.")
    ] = None,
    folds: Annotated[int, typer.Option(min=2, max=100)] = 10,
    draws: Annotated[int, typer.Option(min=1, max=1000, help="Of few and strangers.")] = 20,
    shots: Annotated[int, typer.Option(min=1, help="Clouds stored a class in few.")] = 3,
    top: Annotated[int, typer.Option(min=1, help="Rows of a table. JSON has them all.")] = 20,
    every: _Every = 1,
    seed: _Seed = 0,
    plots: _Plots = None,
    as_json: JsonFlag = False,
) -> None:
    """Rank ways to describe point clouds by k-fold accuracy."""
    from firstsight.runtime.recognition.orthographic.recipes import METHODS

    from ..bench.clouds import folds as splitting
    from ..bench.clouds.validation import Experiments, effect_of_k
    from ..datasets.clouds import read_cloud_classes

    grid = _grid(table, model, views=views, bins=bins, poolings=pooling, distances=distance, ks=k)
    recipes = [*_methods(methods or ("" if grid else "fused,plain,good"), model).values(), *grid]
    kinds: list[Any] = ["shuffled", "runs", "clusters", "few", "strangers"]
    kinds = _chosen(splits or ("shuffled" if grid else "all"), kinds)
    _require_packs(recipes)
    classes = {name: paths[::every] for name, paths in read_cloud_classes(data).items()}
    _require_views(classes, shots + 1 if splits and {"few", "strangers"} & {*kinds} else 2)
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
        listed = shown if table == "4.3" and not as_json else outcomes
        _table(kind, [each.to_json() for each in listed], top, as_json)
        if effect := effect_of_k(outcomes):
            report(as_json, {"split": kind, **effect}, fields(effect))
        if plots:
            _plot(kind, shown, outcomes if effect else [], list(classes), plots)


@app.command()
def teacher(
    data: _Data,
    methods: Annotated[str, _list("For clouds; thesis is its seven.")] = "fused,color-rgb",
    table: Annotated[
        Literal["4.4"] | None, typer.Option(help="The default beside the thesis's seven.")
    ] = None,
    photos: Annotated[
        bool, typer.Option("--photos", help="Use the photos of a set that also has clouds.")
    ] = False,
    runs: Annotated[int, typer.Option(min=1, max=1000)] = 10,
    every: _Every = 1,
    seed: _Seed = 0,
    plots: _Plots = None,
    model: ModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Teach, ask and correct class after class, with point clouds or photos."""
    from ..bench.clouds.pupils import CloudPupil, PhotoPupil
    from ..bench.clouds.teacher import INTRODUCING_VIEWS, Teacher, summary
    from ..datasets.classes import read_classes
    from ..datasets.cloud_cache import CachedDescriber
    from ..datasets.clouds import find_cloud_classes, read_cloud_classes

    classes: dict[str, Sequence[Any]]
    pupils: dict[str, Callable[[], Any]]
    if not photos and find_cloud_classes(data):
        classes = {name: paths[::every] for name, paths in read_cloud_classes(data).items()}
        recipes = _methods("fused,thesis" if table else methods, model)
        _require_packs([*recipes.values()])
        pupil: Any = CloudPupil
        pupils = {name: partial(CachedDescriber, recipe) for name, recipe in recipes.items()}
    else:
        classes = {n: [*own.train, *own.test][::every] for n, own in read_classes(data).items()}
        pupil, pupils = PhotoPupil, {"photos": partial(open_encoder, model)}
    _require_views(classes, INTRODUCING_VIEWS + 1)
    results = {}
    for name, load in pupils.items():
        pupil_of, seeds = partial(pupil, load()), progress(range(seed, seed + runs), name, runs)
        results[name] = [Teacher(classes, own).examine(pupil_of) for own in seeds]
        value = summary(results[name])
        each = [{**run.figures(), "ending": run.ending} for run in results[name]]
        words = (f"{key} {value[key]:g} ± {value[f'{key}_sd']:.2g}" for key in [*each[0]][:-1])
        text = f"{name}: all {len(classes)} classes in {value['complete']} of {runs} runs"
        value = {"method": name, "classes": len(classes), **value, "each": each}
        report(as_json, value, f"{text}\n  {', '.join(words).replace('_', ' ')}")
    if plots:
        from ..bench.clouds.plots import boxes, curves
        from ..bench.figures import save

        for path in save({"curves.png": curves(results), "boxes.png": boxes(results)}, plots):
            note(f"wrote {path}")


def _chosen(text: str, choices: Sequence[_Value]) -> list[_Value]:
    by_name = {str(choice): [choice] for choice in choices} | {"all": list(choices)}
    words = [word.strip() for word in text.split(",")]
    if wrong := [word for word in words if word not in by_name]:
        raise FirstsightError(f"{wrong[0]!r} is not a choice", f"use {', '.join(by_name)}")
    return list(dict.fromkeys(choice for word in words for choice in by_name[word]))


def _numbers(text: str, usual: Sequence[int], least: int, most: int) -> Sequence[int]:
    words = [word.strip() for word in text.split(",")]
    if text != "all" and not all(w.isdecimal() and least <= int(w) <= most for w in words):
        raise FirstsightError(f"{text!r} is no list of numbers", f"give {least} to {most}, or all")
    return usual if text == "all" else sorted({*map(int, words)})


def _methods(text: str, models: str | None) -> "dict[str, Recipe]":
    from firstsight.runtime.recognition.orthographic.recipes import METHODS, THESIS

    names = _chosen(text.replace("thesis", ",".join(THESIS)), list(METHODS)) if text else []
    if not models:
        return {name: METHODS[name] for name in names}
    packs = models.split(",")
    return {f"{n} ({pack})": replace(METHODS[n], model=pack) for pack in packs for n in names}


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
        "views": lambda text: _chosen(text, list(grids.VIEWS)),
        "bins": lambda text: _numbers(text, grids.BINS, 2, 1000),
        "poolings": lambda text: _chosen(text, grids.POOLINGS),
        "distances": lambda text: _chosen(text, DISTANCES),
        "ks": lambda text: _numbers(text, grids.KS, 1, 99),
    }
    axes = {axis: readers[axis](text) for axis, text in given.items() if text}
    return grids.grid((models or CLOUD_PACK).split(","), **axes)


def _require_packs(recipes: "list[Recipe]") -> None:
    """Before the first of hours of work."""
    from firstsight.runtime.recognition.pack import load_pack

    for model in {recipe.model for recipe in recipes if recipe.needs_encoder}:
        load_pack(model)


def _require_views(classes: "dict[str, Any]", least: int) -> None:
    for name, views in classes.items():
        if len(views) < least:
            raise FirstsightError(
                f"the class {name!r} has {len(views)} of the {least} views that are needed",
                "add views, or leave the class out",
            )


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
