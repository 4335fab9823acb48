"""Options and output that the commands share."""

import json
import sys
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, TypeVar

import typer

Item = TypeVar("Item")

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON only, one value a line.")]
ModelOption = Annotated[
    str | None,
    typer.Option("--model", metavar="PACK", help="A model pack's name or folder."),
]


def report(as_json: bool, value: Any, text: str) -> None:
    """One result on standard output."""
    print(json.dumps(value, allow_nan=False) if as_json else text, flush=True)


def note(text: str) -> None:
    """Progress and advice, on standard error."""
    print(text, file=sys.stderr, flush=True)


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Pass the items through, with a bar on standard error if that is a terminal."""
    if not sys.stderr.isatty():
        yield from items
        return
    from rich.console import Console
    from rich.progress import Progress
    from rich.text import Text

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        yield from bar.track(items, total, description=Text(description).markup)
