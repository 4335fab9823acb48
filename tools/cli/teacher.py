"""firstsight bench teacher"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal

import typer

from firstsight.runtime.errors import FirstsightError

from .cloud_options import (
    DataArgument,
    EveryOption,
    PlotsOption,
    SeedOption,
    listed,
    recipes_of,
    require_packs,
    with_enough_views,
)
from .common import JsonFlag, ModelOption, note, progress, report

app = typer.Typer()


@app.command()
def teacher(
    data: DataArgument,
    methods: Annotated[str, listed("For clouds; thesis is its seven.")] = "fused,color-rgb",
    table: Annotated[
        Literal["4.4"] | None, typer.Option(help="The default beside the thesis's seven.")
    ] = None,
    photos: Annotated[
        bool, typer.Option("--photos", help="Use the photos of a set that also has clouds.")
    ] = False,
    runs: Annotated[int, typer.Option(min=1, max=1000)] = 10,
    every: EveryOption = 1,
    seed: SeedOption = 0,
    plots: PlotsOption = None,
    model: ModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Teach, ask and correct class after class, with point clouds or photos."""
    from firstsight.runtime.encoders import open_encoder

    from ..bench.clouds.pupils import CloudPupil, PhotoPupil
    from ..bench.clouds.teacher import INTRODUCING_VIEWS, Teacher, summary
    from ..datasets.classes import read_classes
    from ..datasets.cloud_cache import CachedDescriber
    from ..datasets.clouds import find_cloud_classes

    found: Mapping[str, Sequence[Any]] = {} if photos else find_cloud_classes(data)
    pupils: dict[str, Callable[[], Any]]
    if found:
        recipes = recipes_of("fused,thesis" if table else methods, model)
        require_packs([*recipes.values()])
        pupil: Any = CloudPupil
        pupils = {name: partial(CachedDescriber, recipe) for name, recipe in recipes.items()}
    elif table:
        raise FirstsightError("table 4.4 compares point clouds", "give clouds, or drop --table")
    else:
        found = {name: [*own.train, *own.test] for name, own in read_classes(data).items()}
        pupil, pupils = PhotoPupil, {"photos": partial(open_encoder, model)}
    classes = with_enough_views(found, every, INTRODUCING_VIEWS + 1)
    results = {}
    for name, load in pupils.items():
        pupil_of, seeds = partial(pupil, load()), progress(range(seed, seed + runs), name, runs)
        results[name] = [Teacher(classes, own).examine(pupil_of) for own in seeds]
        value = summary(results[name])
        each = [{**run.figures(), "ending": run.ending} for run in results[name]]
        words = (f"{key} {value[key]:g} ± {value[f'{key}_sd']:.2g}" for key in [*each[0]][:-1])
        text = f"{name}: all {len(classes)} classes in {value['complete']} of {runs} runs"
        for ending, count in Counter(run.ending for run in results[name]).items():
            text += "" if ending == "all classes" else f", {ending} in {count}"
        value = {"method": name, "classes": len(classes), **value, "each": each}
        report(as_json, value, f"{text}\n  {', '.join(words).replace('_', ' ')}")
    if plots:
        from ..bench.clouds.plots import boxes, curves
        from ..bench.figures import save

        for path in save({"curves.png": curves(results), "boxes.png": boxes(results)}, plots):
            note(f"wrote {path}")
