"""firstsight memory: look after the objects that the robot knows."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.memory.clouds import cloud_index, outdated_clouds, replace_features
from firstsight.runtime.memory.store import Entry, Memory, check_name
from firstsight.runtime.paths import home_dir, memory_path

from .common import JsonFlag, ModelOption, counted, fields, note, progress, report

if TYPE_CHECKING:
    from firstsight.runtime.memory.integrity import Totals
    from firstsight.runtime.recognition.encoder import Encoder

app = typer.Typer(help="Look after the memory.", no_args_is_help=True)

_Name = Annotated[str, typer.Argument(help="An object's name.")]


@app.command("list")
def list_(as_json: JsonFlag = False) -> None:
    """The known objects."""
    entries = Memory(memory_path()).entries()
    if not entries and not as_json:
        note("the memory is empty; add an object with: firstsight learn NAME SOURCE")
    for entry in entries:
        count, word = counted(entry.views, "view").split()
        text = f"{count:>6} {word:5}  {entry.origin:6}  {_flagged(entry)}"
        report(as_json, entry.to_json(), text)


@app.command()
def show(
    name: _Name,
    export: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write its evidence to a new folder.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """What is held for one object."""
    evidence = Memory(memory_path()).evidence(name)
    if export is not None:
        from ..evidence_folder import export_evidence

        export_evidence(evidence, export)
    entry, by_origin = evidence.entry, Counter(view.origin for view in evidence.views)
    if withheld := entry.crops - len(evidence.views):
        by_origin["camera"] += withheld
    counts = [f"{n} {kind}" for kind, n in (*by_origin.items(), ("cloud", entry.clouds)) if n]
    value = {
        **entry.to_json(),
        "views_by_origin": by_origin,
        "views_without_picture": withheld,
        "meshes": len(evidence.meshes),
        "encoder_id": evidence.encoder_id,
        "exported": None if export is None else str(export),
    }
    lines = [
        f"name:     {_flagged(entry)}",
        f"origin:   {entry.origin}",
        f"views:    {entry.views} ({', '.join(counts)})",
        f"meshes:   {len(evidence.meshes)}",
        f"encoder:  {evidence.encoder_id}",
        *([] if export is None else [f"exported: {export}"]),
    ]
    report(as_json, value, "\n".join(lines))


@app.command()
def rename(name: _Name, new_name: _Name, as_json: JsonFlag = False) -> None:
    """Give an object another name."""
    name, new_name = check_name(name), check_name(new_name)
    Memory(memory_path()).rename(name, new_name)
    report(as_json, {"name": new_name, "renamed": name}, f"renamed {name} to {new_name}")


@app.command()
def merge(name: _Name, into: _Name, as_json: JsonFlag = False) -> None:
    """Move the first object's evidence into the second. The first name is dropped."""
    name, into = check_name(name), check_name(into)
    views = Memory(memory_path()).merge(name, into)
    value = {"name": into, "views": views, "merged": name}
    report(as_json, value, f"merged {name} into {into}, which now has {counted(views, 'view')}")


@app.command()
def forget(name: _Name, as_json: JsonFlag = False) -> None:
    """Remove an object, and erase its pictures from the file."""
    name = check_name(name)
    memory = Memory(memory_path())
    wiped = memory.forget(name)
    if any(entry.name == name for entry in memory.entries()):
        note("an update holds this name too, and its views stay")
    if not wiped:
        note("the file could not be rewritten, so fragments may remain in it until the next forget")
    report(as_json, {"forgotten": name, "wiped": wiped}, f"forgot {name}")


@app.command()
def check(as_json: JsonFlag = False) -> None:
    """Read the whole memory, and fail if any of it is damaged."""
    from firstsight.runtime.memory import integrity

    totals = integrity.check(memory_path())
    report(as_json, {"ok": True, **asdict(totals)}, f"the memory is sound ({_words(totals)})")


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(help="A file that does not exist yet.")],
    as_json: JsonFlag = False,
) -> None:
    """Write a checked copy of the memory."""
    from firstsight.runtime.memory import backups

    totals = backups.backup(memory_path(), file)
    report(as_json, {"backup": str(file), **asdict(totals)}, f"wrote {file} ({_words(totals)})")


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A backup.")], as_json: JsonFlag = False
) -> None:
    """Replace the memory with a backup. The replaced one is kept beside it."""
    from firstsight.runtime.memory import backups

    totals, kept = backups.restore(memory_path(), file)
    value = {"restored": str(file), **asdict(totals), "replaced": str(kept) if kept else None}
    text = f"restored {file} ({_words(totals)})"
    if (home_dir() / "updates").exists():
        from .ota import after_restore

        after_restore()
    report(as_json, value, f"{text}; the replaced memory is kept as {kept}" if kept else text)


@app.command()
def reencode(model: ModelOption = None, as_json: JsonFlag = False) -> None:
    """Move the memory to another model pack. Its crops and clouds are encoded again."""
    from firstsight.runtime.encoders import open_encoder

    memory, encoder_id, encoded, described = Memory(memory_path()), None, 0, 0
    has_clouds = bool(cloud_index(memory.path))
    if model or memory.encoder_id() or not has_clouds:
        encoder = open_encoder(model)
        encoder_id, encoded = encoder.pack.manifest.encoder_id, _encode_crops(memory, encoder)
    try:
        described = _describe_clouds(memory) if has_clouds else 0
    except FirstsightError as error:
        if not encoder_id:
            raise
        note(f"warning: not all clouds were described again: {error}")  # the crops have moved
    entries = memory.entries()
    counts = {
        "objects": len(entries),
        "views": sum(entry.views for entry in entries),
        "encoded": encoded,
        "clouds_described": described,
    }
    text = f"the memory suits {encoder_id or 'the method for clouds'} ({fields(counts)})"
    report(as_json, {"encoder_id": encoder_id, **counts}, text)


def _encode_crops(memory: Memory, encoder: "Encoder") -> int:
    from firstsight.runtime.memory import reencoding
    from firstsight.runtime.recognition.reencoding import encoding_with

    encoder_id = encoder.pack.manifest.encoder_id
    if total := reencoding.views_to_reencode(memory.path, encoder_id):
        note(f"encoding {total} views with {encoder_id}; if this is stopped, run it again to go on")
    steps = reencoding.reencode(memory.path, encoder_id, encoding_with(encoder, memory))
    return sum(1 for _ in progress(steps, "encoding", total))


def _describe_clouds(memory: Memory) -> int:
    """Else every process would describe them anew, each time that it starts."""
    from firstsight.runtime.library import Firstsight
    from firstsight.runtime.recognition.orthographic.recognizer import described

    describer = Firstsight(memory).describer
    digests, count = outdated_clouds(memory.path, describer.id), 0
    for views in progress(described(describer, memory, digests), "describing clouds"):
        replace_features(memory.path, views)
        count += len(views)
    return count


def _flagged(entry: Entry) -> str:
    flags = ["provisional"] * entry.is_provisional + ["partial"] * entry.is_partial
    if entry.update_views:
        flags.append(f"and {counted(entry.update_views, 'view')} from an update")
    return f"{entry.name}  ({', '.join(flags)})" if flags else entry.name


def _words(totals: "Totals") -> str:
    return ", ".join(f"{what}: {number}" for what, number in asdict(totals).items())
