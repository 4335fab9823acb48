"""firstsight ota: signed updates, from the fleet's workstation to its robots and back."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.memory.store import Memory, check_name
from firstsight.runtime.paths import home_dir, memory_path

from .common import JsonFlag, ModelOption, fields, note, open_encoder, progress, report
from .memory import export_evidence

if TYPE_CHECKING:
    from firstsight.runtime.updates.switching import Host

    from ..publishing.signing import Signer

app = typer.Typer(help="Share objects and model packs with a fleet.", no_args_is_help=True)

_Repository = Annotated[Path, typer.Argument(metavar="REPO", help="The repository's folder.")]
_Days = Annotated[
    int | None,
    typer.Option(min=1, max=1825, help="How long signatures last from now on; 90 at first."),
]
_Offer = Annotated[str, typer.Argument(metavar="OFFER", help="Its name or id.")]


@app.command()
def init(repository: _Repository, days: _Days = None, as_json: JsonFlag = False) -> None:
    """Start an update repository. Its private keys stay in this home."""
    from ..publishing.signing import DEFAULT_DAYS, Signer

    _report_signed(as_json, Signer.create(repository, days or DEFAULT_DAYS), "started")
    note(f"on each robot, run: firstsight ota trust {repository / 'root.json'}")


@app.command()
def publish(
    repository: _Repository,
    packs: Annotated[bool, typer.Option(help="Carry the model packs.")] = True,
    days: _Days = None,
    model: ModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Sign this home's named objects, and its model pack, as the next version."""
    from firstsight.runtime.config import load_config
    from firstsight.runtime.recognition.orthographic.recipes import CLOUD_PACK
    from firstsight.runtime.recognition.pack import load_pack, pack_of_encoder

    from ..publishing import releases
    from ..publishing.signing import signer_of

    with signer_of(repository) as signer:
        memory, config, cloud_pack = Memory(memory_path()), load_config(), None
        model = model or config.model
        pack = load_pack(model) if model else pack_of_encoder(memory.encoder_id()) or load_pack()
        with suppress(FirstsightError):
            cloud_pack = load_pack(CLOUD_PACK)
        signer.ledger.days = days or signer.ledger.days
        result = releases.publish(
            signer,
            memory,
            pack,
            cloud_pack,
            with_packs=packs,
            with_camera_crops=config.updates.share_camera_crops,
            progress=lambda names: progress(names, "Publishing", len(names)),
        )
    if left_out := result["provisional_left_out"]:
        note(f"{left_out} provisional objects stay here; rename them to share them")
    if not result["objects"] and result["version"] > 1:
        note("this version holds no objects, so robots drop all that earlier ones brought")
    text = (
        f"published version {result['version']} with {result['objects']} objects "
        f"({result['written_bytes'] / 1e6:.1f} MB new); it expires at {result['expires']}"
    )
    report(as_json, result, text)


@app.command()
def renew(repository: _Repository, days: _Days = None, as_json: JsonFlag = False) -> None:
    """Sign the same version anew, before its signatures expire."""
    from ..publishing.releases import require_whole
    from ..publishing.signing import signer_of

    with signer_of(repository) as signer:
        require_whole(signer)
        signer.ledger.days = days or signer.ledger.days
        signer.sign()
    _report_signed(as_json, signer, "renewed")


@app.command()
def rotate(
    repository: _Repository,
    root: Annotated[bool, typer.Option(help="Replace the root key too.")] = True,
    as_json: JsonFlag = False,
) -> None:
    """Replace the signing keys. Robots take the new ones with their next pull."""
    from ..publishing.releases import require_whole
    from ..publishing.signing import signer_of

    with signer_of(repository) as signer:
        require_whole(signer)
        signer.rotate(frozenset(["targets", "snapshot", "timestamp", *["root"] * root]))
    _report_signed(as_json, signer, "gave new keys to")


def _report_signed(as_json: bool, signer: "Signer", verb: str) -> None:
    from firstsight.runtime.updates.state import utc_text
    from firstsight.runtime.updates.trust import fingerprint

    value = {
        "repository": str(signer.repository),
        "version": signer.ledger.version,
        "root_version": signer.root.signed.version,
        "fingerprint": fingerprint(signer.root),
        "root_key": str(signer.key_path("root")),
        "expires": utc_text(signer.ledger.expires_unix_s),
    }
    lines = [f"{key.replace('_', ' ')}: {own}" for key, own in list(value.items())[1:]]
    report(as_json, value, "\n".join([f"{verb} {signer.repository}", *lines]))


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
    report(as_json, outcome, in_words(outcome))


@app.command()
def status(as_json: JsonFlag = False) -> None:
    """The version in force, the one before, and how the last pull went."""
    from firstsight.runtime.updates import state

    value = state.status()
    shown = {**value, "clashes": ", ".join(value["clashes"]) or None}
    lines = [f"{key.replace('_', ' ')}: {own}" for key, own in shown.items() if own is not None]
    report(as_json, value, "\n".join(lines))


@app.command()
def leave(as_json: JsonFlag = False) -> None:
    """Stop trusting the repository, and drop its objects. The robot's own stay."""
    from firstsight.runtime.updates import installer

    installer.leave()
    report(as_json, {"trusted": False}, "this robot takes no updates, and holds none")


@app.command()
def offer(
    names: Annotated[list[str], typer.Argument(metavar="NAME...")], as_json: JsonFlag = False
) -> None:
    """On a robot: send objects to the workstation, for its operator to accept."""
    from firstsight.runtime.config import load_config
    from firstsight.runtime.updates import offers

    for name in names:
        sent = offers.offer(name, load_config().updates.share_camera_crops)
        text = f"offered {sent['offered']}: {sent['views']} views"
        report(as_json, sent, f"{text}, of which {sent['camera_crops']} are camera crops")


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
    """On the workstation: take an offered object into the memory, for the next publish."""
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
    report(as_json, value, f"accepted {name}, which has {views} views; publish to share it")


@app.command()
def decline(chosen: _Offer, as_json: JsonFlag = False) -> None:
    """On the workstation: delete an offer."""
    from ..publishing.inbox import Inbox

    inbox = Inbox(home_dir())
    inbox.remove(offered := inbox.find(chosen))
    report(as_json, {"declined": offered.name, "id": offered.id}, f"declined {offered.name}")
