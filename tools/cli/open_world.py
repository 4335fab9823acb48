"""firstsight bench open-world"""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from firstsight.runtime.errors import FirstsightError

from .common import JsonFlag, ModelOption, note, report

if TYPE_CHECKING:
    from ..bench.open_world.contest import Result

app = typer.Typer()

_COLUMNS = {
    "method": 26,
    "classes": 7,
    "known": 5,
    "unknown": 7,
    "generated": 9,
    "views": 5,
    "f1": 13,
    "known_error": 13,
    "unknown_error": 13,
    "wilderness_impact": 17,
    "auroc": 13,
    "setting": 0,
}


def _list(text: str) -> Any:
    return typer.Option(metavar="N,...", help=text)


@app.command("open-world")
def open_world(
    data: Annotated[Path, typer.Argument(help="A folder per class, Tiny ImageNet or CIFAR-100.")],
    known: Annotated[str | None, _list("Classes in memory; else half of those tested.")] = None,
    unknown: Annotated[str | None, _list("Classes of strangers; else the rest.")] = None,
    views: Annotated[str, _list("The most views of a class in memory.")] = "50",
    generated: Annotated[str, _list("Generated objects to add to the memory.")] = "0",
    queries: Annotated[int | None, typer.Option(min=1, help="The most of a class.")] = None,
    draws: Annotated[int, typer.Option(min=1, max=1000, help="Of the classes.")] = 10,
    classes: Annotated[
        Literal["even", "all"], typer.Option(help="To test on. With all, nothing is trained.")
    ] = "even",
    heads: Annotated[
        str, typer.Option(metavar="NAME,...", help="pack, baselines, a thesis's head, or thesis.")
    ] = "pack,baselines",
    procedure: Annotated[
        str, typer.Option(metavar="NAME,...", help="How the thesis's heads are trained.")
    ] = "default",
    n: Annotated[str | None, _list("Objects that the ranker passes on.")] = None,
    k: Annotated[str | None, _list("Views of each of them.")] = None,
    steps: Annotated[int, typer.Option(min=1, help="The most training of a head.")] = 2000,
    seen: Annotated[
        bool, typer.Option("--seen", help="Also with training classes in memory.")
    ] = False,
    plots: Annotated[Path | None, typer.Option(metavar="DIR", help="Write plots here.")] = None,
    model: ModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Tell known classes from unknown ones, beside baselines and the thesis's heads.

    A list of values is a sweep.
    """
    from firstsight.runtime.encoders import open_encoder

    from ..bench.open_world.contest import Contest
    from ..bench.open_world.draws import Size
    from ..datasets.classes import half_of, read_classes

    pictures = read_classes(data)
    tested = len(half_of(pictures, classes))
    sizes = [
        Size(count, others, most, queries, added)
        for count in _numbers("known", known) or [max(tested // 2, 1)]
        for others in _numbers("unknown", unknown) or [max(tested - count, 1)]
        for most, added in product(_numbers("views", views), _numbers("generated", generated, 0))
    ]
    chosen = [name.strip() for name in heads.split(",")]
    sweep = list(product(_numbers("n", n) or [0], _numbers("k", k) or [0]))
    trained = _settings(
        [h for h in chosen if h not in ("pack", "baselines")], procedure, sweep, steps
    )
    if classes == "all" and (trained or seen):
        raise FirstsightError("--classes all leaves no classes to train on", "leave it out")
    contest = Contest(open_encoder(model), pictures, sizes, draws, classes == "even")
    note("Pictures are encoded on first use, and cached.")

    def run() -> Iterator["Result"]:
        for objects, nearest in sweep if "pack" in chosen else ():
            yield from contest.pack(objects, nearest, seen)
        yield from contest.baselines() if "baselines" in chosen else ()
        for settings in trained:
            yield from contest.thesis(settings, seen, note)

    results: list[Result] = []
    for result in run():
        if not results and not as_json:
            print(_line({name: name.replace("_", " ") for name in _COLUMNS}))
        results.append(result)
        row = result.row()
        report(as_json, row, _line(row))
    if plots:
        from ..bench.open_world.plots import plot

        note(f"Wrote {' and '.join(map(str, plot(results, plots)))}")


def _numbers(option: str, text: str | None, least: int = 1) -> list[int]:
    parts = [] if text is None else [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and least <= int(part) <= 100_000 for part in parts):
        fix = f"give whole numbers from {least} to 100000, such as 5 or 5,10,20"
        raise FirstsightError(f"--{option} cannot be {text!r}", fix)
    return [*map(int, parts)]


def _settings(
    heads: list[str], procedures: str, sweep: list[tuple[int, int]], steps: int
) -> list[Any]:
    """An n or k of 0 is the thesis's best."""
    if not heads:
        return []
    from firstsight.export.l2aic.settings import VARIANTS, Settings

    variants = [each for name in heads for each in (VARIANTS if name == "thesis" else [name])]
    usual = Settings()
    return [
        Settings(
            variant=variant,
            procedure=procedure.strip(),
            n=n or usual.n,
            k=k or (5 if variant == "l2ac" else usual.k),
            max_steps=steps,
        )
        for variant, procedure, (n, k) in product(variants, procedures.split(","), sweep)
    ]


def _line(row: dict[str, Any]) -> str:
    def cell(name: str) -> str:
        spread = row.get(f"{name}_spread")
        return str(row[name]) if spread is None else f"{row[name]:.3f} ± {spread:.3f}"

    return "  ".join(cell(name).ljust(width) for name, width in _COLUMNS.items())
