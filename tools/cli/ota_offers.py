"""firstsight ota, the way back: a robot offers an object, and the workstation decides."""

from pathlib import Path
from typing import Annotated

import typer

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.memory.store import Memory, check_name
from firstsight.runtime.paths import home_dir, memory_path

from .common import JsonFlag, ModelOption, counted, note, report

app = typer.Typer()

_Offer = Annotated[str, typer.Argument(metavar="OFFER", help="Its name or id.")]


@app.command()
def offer(
    names: Annotated[list[str], typer.Argument(metavar="NAME...")], as_json: JsonFlag = False
) -> None:
    """On a robot: send objects to the workstation's operator."""
    from firstsight.runtime.config import load_config
    from firstsight.runtime.updates import offers

    for name in names:
        sent = offers.offer(name, load_config().updates.share_camera_crops)
        text = f"offered {sent['offered']}: {counted(sent['views'], 'view')}"
        report(as_json, sent, f"{text}, with {counted(sent['camera_crops'], 'camera crop')}")


@app.command()
def offers(
    chosen: Annotated[str | None, typer.Argument(metavar="[OFFER]")] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write its evidence to a new folder.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """On the workstation: what robots have offered."""
    from msgspec import to_builtins

    from ..publishing.inbox import Inbox

    inbox = Inbox(home_dir())
    waiting = inbox.waiting() if chosen is None else [inbox.find(chosen)]
    if export and chosen is None:
        raise FirstsightError("--export is for one offer", "give its name or id")
    if not waiting and not as_json:
        note("no offer is waiting")
    for each in waiting:
        if export:
            from ..evidence_folder import export_evidence

            export_evidence(inbox.evidence(each), export)
        text = f"{each.id}  {each.size_bytes / 1e6:6.1f} MB  {each.name}, from {each.robot}"
        report(as_json, to_builtins(each), text)


@app.command()
def accept(
    chosen: _Offer,
    name: Annotated[str | None, typer.Option(help="Call it this instead.")] = None,
    merge: Annotated[
        bool, typer.Option("--merge", help="Add it to the object that has its name.")
    ] = False,
    model: ModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """On the workstation: take an offered object into the memory."""
    from firstsight.runtime.encoders import open_encoder

    from ..publishing.inbox import Inbox

    inbox, memory = Inbox(home_dir()), Memory(memory_path())
    offered = inbox.find(chosen)
    name = check_name(offered.name if name is None else name)
    if not merge and any(entry.name == name for entry in memory.entries()):
        raise FirstsightError(
            f"there is already an object {name!r}",
            "add the offer's views to it with --merge, or choose another --name",
        )
    views = inbox.accept(offered, name, open_encoder(model, memory), memory)
    value = {"name": name, "views": views, "robot": offered.robot}
    text = f"accepted {name}, which has {counted(views, 'view')}; publish to share it"
    report(as_json, value, text)


@app.command()
def decline(chosen: _Offer, as_json: JsonFlag = False) -> None:
    """On the workstation: delete an offer."""
    from ..publishing.inbox import Inbox

    inbox = Inbox(home_dir())
    inbox.remove(offered := inbox.find(chosen))
    report(as_json, {"declined": offered.name, "id": offered.id}, f"declined {offered.name}")
