"""firstsight ota, on a robot: trust a repository, pull from it, and go back."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from firstsight.runtime.errors import FirstsightError

from . import ota_offers, ota_publishing
from .common import JsonFlag, field_lines, fields, note, report

if TYPE_CHECKING:
    from firstsight.runtime.updates.switching import Host

app = typer.Typer(help="Share objects and model packs with a fleet.", no_args_is_help=True)
for module in (ota_publishing, ota_offers):
    app.add_typer(module.app)


@app.command()
def trust(
    root: Annotated[Path, typer.Argument(metavar="ROOT.json")], as_json: JsonFlag = False
) -> None:
    """Accept updates from the repository that has this root."""
    from firstsight.runtime.updates import trust

    held = trust.trust(root)
    value = {"root_version": held.signed.version, "fingerprint": trust.fingerprint(held)}
    report(as_json, {"trusted": True, **value}, f"this robot trusts: {fields(value)}")


@app.command()
def pull(
    source: Annotated[
        str | None, typer.Argument(metavar="[FROM]", help="A folder, a URL, or: workstation.")
    ] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Install a rolled-back version, or repair this one.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Install the newest version."""
    from firstsight.runtime.config import load_config
    from firstsight.runtime.updates import installer

    if source is None:
        source = installer.usual_source(load_config().updates.source)
    _report_outcome(as_json, installer.pull(source, _host(), again))


@app.command()
def rollback(as_json: JsonFlag = False) -> None:
    """Go back to the version before. The one that is undone is not installed again."""
    from firstsight.runtime.updates import installer

    _report_outcome(as_json, installer.rollback(_host()))


def after_restore() -> None:
    """The memory is replaced by now, so a fault here is no failure of the command."""
    from firstsight.runtime.updates import installer

    try:
        installer.after_restore(_host(is_telling=True))
    except (FirstsightError, OSError) as error:
        note(f"warning: the backup may hold an update that was rolled back: {error}")


def _host(is_telling: bool = False) -> "Host":
    from firstsight.runtime.config import load_config
    from firstsight.runtime.updates.switching import Host

    return Host.of(load_config(), note if is_telling or sys.stderr.isatty() else lambda text: None)


def _report_outcome(as_json: bool, outcome: dict[str, Any]) -> None:
    from firstsight.runtime.updates.installer import in_words

    if clashes := outcome["clashes"]:
        note(
            f"name clash: this robot and the update both have {', '.join(map(repr, clashes[:10]))}"
            f"{' and more' * (len(clashes) > 10)}; the views of both answer to the name"
        )
    for name, own in [*outcome["copies"].items()][:10]:
        note(
            f"the update's {name!r} is this robot's {own!r}, which keeps its name; to take the "
            f"update's, run: {shlex.join(['firstsight', 'memory', 'merge', own, name])}"
        )
    report(as_json, outcome, in_words(outcome))


@app.command()
def status(as_json: JsonFlag = False) -> None:
    """The version in force, the one before, and the last problem."""
    from firstsight.runtime.updates import state

    value = state.status()
    copies = (f"{name} (here: {own})" for name, own in value["copies"].items())
    lists = {"clashes": value["clashes"], "copies": copies}
    shown = {**value, **{key: ", ".join(names) or None for key, names in lists.items()}}
    report(as_json, value, "\n".join(field_lines(shown)))


@app.command()
def leave(as_json: JsonFlag = False) -> None:
    """Stop trusting the repository, and drop its objects. The robot's own stay."""
    from firstsight.runtime.updates import installer

    installer.leave()
    report(as_json, {"trusted": False}, "this robot takes no updates, and holds none")
