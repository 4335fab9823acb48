"""firstsight run and firstsight ctl"""

import json
import logging
import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.paths import is_camera

from .common import JsonFlag, ModelOption, report

if TYPE_CHECKING:
    from firstsight.runtime.link.control_messages import Request

_BASE64 = re.compile(r"[A-Za-z0-9+/]{256,}=*")
_BOOLEANS = ("true", "false", "1", "0")

app = typer.Typer()


@app.command()
def run(
    source: Annotated[
        str | None, typer.Option(help="A camera, a recording or an RGB-D folder.")
    ] = None,
    loop: Annotated[bool, typer.Option("--loop", help="Play a recording over and over.")] = False,
    until_done: Annotated[
        bool, typer.Option("--until-done", help="Exit once a recording is played and learned.")
    ] = False,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="In place of the home's config.toml.")
    ] = None,
    profile: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A shipped profile; may be repeated.")
    ] = None,
    model: ModelOption = None,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,  # it prints no results
) -> None:
    """The robot service. It recognises, learns strangers, and obeys control requests."""
    from msgspec.structs import replace

    from firstsight.runtime.config import load_config
    from firstsight.runtime.service.main import serve

    if loop and until_done:
        raise FirstsightError("a recording that loops is never done", "drop one of the options")
    settings = load_config(config, profile or ())
    camera = settings.camera if source is None else replace(settings.camera, source=source)
    log = logging.getLogger("firstsight")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    settings = replace(settings, camera=camera, model=model or settings.model)
    try:
        serve(settings, __package__ or "", loop, until_done)
    except (FirstsightError, OSError, ImportError):
        raise
    except Exception:
        log.exception("error: the service failed")
        os._exit(1)
    os._exit(0)  # Python would wait for the workers' queues, and for a camera that hangs


@app.command(context_settings={"ignore_unknown_options": True})
def ctl(
    command: Annotated[
        str,
        typer.Argument(
            help="status, recognize, snapshot, scan_start, scan_stop, scan_cancel, learn, teach, "
            "correct, ask, list, browse, show, shape, explain, rename, merge, forget, update, "
            "rollback, offer, job, pause, resume or pose; or watch for events."
        ),
    ],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ARGS]", help="Its fields in order, or as --FIELD [VALUE]."),
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until the job is done.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", metavar="PICTURE", help="For snapshot.")
    ] = None,
    timeout: Annotated[float, typer.Option(min=0.1, max=86400, help="In seconds.")] = 30.0,
    as_json: JsonFlag = False,
) -> None:
    """Send one control request to the running service."""
    from firstsight.runtime.link.client import Client

    client, words = Client(timeout_s=timeout), arguments or []
    if command == "watch":
        with suppress(KeyboardInterrupt, BrokenPipeError):
            while client.status():  # which fails once the service has gone
                for topic, event in client.events(*words):
                    report(as_json, {"topic": topic, **event}, f"{topic} {json.dumps(event)}")
        return
    if command == "scan" and words:
        command, words = f"scan_{words[0]}", words[1:]
    request = _request(command.replace("-", "_"), words)
    if output is not None and command != "snapshot":
        raise FirstsightError("--output is for snapshot", "drop it")
    if command == "snapshot" and output is None and not as_json:
        raise FirstsightError("a snapshot is a picture", "add --output PICTURE.jpg, or --json")
    result = client.ask(request)
    if wait and "job" in result:
        result = client.wait(result["job"])
    if output is not None:
        from ..snapshots import save_snapshot

        result = save_snapshot(result, output)
    report(as_json, result, "\n".join(_lines(result)) or "ok")


def _request(command: str, words: list[str]) -> "Request":
    from firstsight.runtime.link.control_messages import kind_of, request_of

    names = kind_of(command).__struct_fields__
    takes = f"{command} takes {', '.join(names) or 'no arguments'}"
    fields, plain = _named_and_plain(kind_of(command), words)
    if "sources" in names and len(plain) > 1 and not (plain[0].isdigit() and len(plain) == 2):
        names = tuple(name for name in names if name != "track")  # teach NAME CLOUD...
    for name in (name for name in names if name not in fields):
        if name == "sources":
            # The service has another working folder.
            fields[name] = [w if is_camera(w) else str(Path(w).absolute()) for w in plain]
            plain = []
        elif plain:
            fields[name] = plain.pop(0)
    if plain or None in fields.values():
        raise FirstsightError(
            f"{plain[0]!r} is one too many" if plain else "a value is missing", takes
        )
    if not all(word == word.encode(errors="replace").decode() for word in words):
        raise FirstsightError("an argument is not text", "use UTF-8")
    if command == "update" and fields.get("source", "workstation") != "workstation":
        source = fields["source"]
        fields["source"] = source if "://" in source else str(Path(source).absolute())
    for name in fields.keys() & {"at", "position_m", "quaternion_xyzw"}:
        fields[name] = fields[name].split(",")
    return request_of({**fields, "command": command}, strict=False)


def _named_and_plain(kind: "type[Request]", words: list[str]) -> tuple[dict[str, Any], list[str]]:
    """A boolean field is a flag, unless true or false follows it."""
    from msgspec.structs import fields

    flags = {field.name for field in fields(kind) if bool in (field.type, *get_args(field.type))}
    named: dict[str, Any] = {}
    plain, rest = [], deque(words)
    while rest:
        word = rest.popleft()
        name, equals, value = word[2:].partition("=")
        name = name.replace("-", "_")
        if not word.startswith("--"):
            plain.append(word)
        elif equals:
            named[name] = value
        elif name in flags and not (rest and rest[0].lower() in _BOOLEANS):
            named[name] = True
        else:
            named[name] = rest.popleft() if rest else None
    return named, plain


def _lines(value: dict[str, Any]) -> Iterator[str]:
    """A line for each field, and for each item of a list."""

    def words(item: Any) -> str:
        if isinstance(item, dict):
            return ", ".join(f"{k}: {words(v)}" for k, v in item.items() if k != "candidates")
        text = item if isinstance(item, str) else json.dumps(item, ensure_ascii=False)
        return _BASE64.sub("(bytes: see --json)", text)

    for key, item in value.items():
        if isinstance(item, list) and item:
            yield f"{key}:"
            yield from (f"  {words(each)}" for each in item)
        else:
            yield f"{key}: {words(item)}"
