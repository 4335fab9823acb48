"""firstsight workstation and firstsight pair"""

import logging
import signal
import socket
import threading
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.files import staged
from firstsight.runtime.paths import home_dir

from .common import JsonFlag, ModelOption, note, report

if TYPE_CHECKING:
    from firstsight.runtime.link.addresses import Address
    from firstsight.runtime.link.keys import AllowList

    from ..workstation.server import Backend

app = typer.Typer()

_LOOPBACK = "127.0.0.1"


@app.command()
def workstation(
    listen: Annotated[
        str, typer.Option(metavar="HOST[:PORT]", help="0.0.0.0 serves other machines too.")
    ] = _LOOPBACK,
    workers: Annotated[
        int | None, typer.Option(min=1, max=32, help="Jobs at once on this machine; else 1.")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the jobs on this Dask scheduler.")
    ] = None,
    repository: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Serve these updates, not this home's own.")
    ] = None,
    model: ModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Render meshes for paired robots, and serve them updates."""
    from firstsight.runtime.link.addresses import Address
    from firstsight.runtime.link.keys import robots
    from firstsight.runtime.recognition.pack import load_pack
    from firstsight.runtime.service.systemd import notify

    from ..workstation import server

    if cluster and workers:
        raise FirstsightError("a cluster has its own workers", "drop --workers or --cluster")
    home, address, pack = home_dir(), Address.parse(listen), load_pack(model)
    server.log.addHandler(logging.StreamHandler())
    server.log.setLevel(logging.INFO)
    server.log.propagate = False
    backend: Backend
    if cluster:
        from ..workstation.cluster import Cluster

        is_path = model not in (None, pack.folder.name)
        backend = Cluster(cluster, str(pack.folder.absolute()) if is_path else pack.folder.name)
    else:
        from ..workstation.local import Workers

        backend = Workers(pack.folder, workers or 1)

    def announce(bound: Address) -> None:
        with staged(_last_address(home)) as draft:
            draft.write_text(f"{bound}\n")
        name, encoder_id = pack.manifest.name, pack.manifest.encoder_id
        text = f"listening at {bound} with the pack {name}; {backend.description}"
        notify(f"READY=1\nSTATUS={text}")
        report(as_json, {"address": str(bound), "pack": name, "encoder_id": encoder_id}, text)
        if not robots(home).entries():
            note("no robot is paired yet; run: firstsight pair --invite NAME")

    stop = threading.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: stop.set())
    with closing(backend):
        server.Server(home, pack.manifest, backend, repository).serve(address, stop, announce)
        notify("STOPPING=1")


@app.command()
def pair(
    invitation: Annotated[
        str | None, typer.Argument(help="On a robot: what --invite printed on the workstation.")
    ] = None,
    invite: Annotated[
        str | None, typer.Option(metavar="NAME", help="On a workstation: invite a robot.")
    ] = None,
    address: Annotated[
        str | None,
        typer.Option(metavar="HOST[:PORT]", help="The workstation, seen from the robot."),
    ] = None,
    controller: Annotated[
        str | None, typer.Option(metavar="NAME", help="On a robot: let --key control it over TCP.")
    ] = None,
    key: Annotated[str | None, typer.Option(help="The controller's public key, in Z85.")] = None,
    revoke: Annotated[
        str | None, typer.Option(metavar="NAME", help="Shut out a robot or a controller, at once.")
    ] = None,
    leave: Annotated[
        bool, typer.Option("--leave", help="On a robot: stop using its workstation.")
    ] = False,
    show: Annotated[
        bool, typer.Option("--list", help="This home's public key, and whom it trusts.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Exchange keys with a workstation, a robot or a controller."""
    from firstsight.runtime.link import keys, pairing
    from firstsight.runtime.link.addresses import Address

    if (
        sum(each is not None for each in (invitation, invite, controller, revoke)) + leave + show
        > 1
    ):
        raise FirstsightError("pair does one thing at a time", "see: firstsight pair --help")
    if (key is None) != (controller is None):
        raise FirstsightError("--controller and --key go together", "give both")
    if address is not None and invitation is None and invite is None:
        raise FirstsightError("--address belongs to an invitation", "add one, or --invite NAME")
    home, given = home_dir(), None if address is None else Address.parse(address)
    if invitation is not None:
        _accept(home, invitation, given, as_json)
    elif invite is not None:
        _invite(home, invite, given, as_json)
    elif controller is not None and key is not None:
        keys.controllers(home).allow(controller, key.strip())
        own = keys.own_keys(home).public
        text = f"{controller} may control this robot, whose public key is {own}"
        report(as_json, {"controller": controller, "robot_key": own}, text)
    elif revoke is not None:
        if not (roles := [role for role, each in _lists(home).items() if each.revoke(revoke)]):
            raise FirstsightError(f"nobody is paired as {revoke!r}", "see: firstsight pair --list")
        report(as_json, {"revoked": revoke, "roles": roles}, f"revoked {revoke}")
    elif leave:
        if not pairing.unpair(home):
            raise FirstsightError("this robot has no workstation", "see: firstsight pair --list")
        report(as_json, {"left": True}, "this robot now renders by itself")
    else:
        _list(home, as_json)


def _invite(home: Path, name: str, address: "Address | None", as_json: bool) -> None:
    from firstsight.runtime.link.addresses import Address
    from firstsight.runtime.link.pairing import invite

    if address is None:
        last = _last_address(home)
        address = Address.parse(last.read_text().strip() if last.exists() else _LOOPBACK)
    if address.host in ("0.0.0.0", "::"):
        address = Address(socket.gethostname(), address.port)
    invitation = invite(home, name, address)
    note(f"Keep it secret: it admits one robot, within a day, at {address}. On that robot, run:")
    value = {"name": name, "address": str(address), "invitation": invitation}
    report(as_json, value, f"firstsight pair {invitation}")
    if address.host in (_LOOPBACK, "localhost", "::1"):
        note("Other machines cannot reach that address; see: firstsight workstation --help")


def _accept(home: Path, invitation: str, address: "Address | None", as_json: bool) -> None:
    from firstsight.runtime.link.connection import Unreachable
    from firstsight.runtime.link.messages import Refused, check_pack, printable
    from firstsight.runtime.link.pairing import accept, paired_workstation
    from firstsight.runtime.recognition.pack import load_pack

    try:
        welcome = accept(home, invitation, address)
    except Unreachable as error:
        fix = "start firstsight workstation there, or give its address with --address"
        raise FirstsightError(error.cause, fix) from error
    paired = paired_workstation(home)
    assert paired
    value = {"workstation": paired.address, "name": welcome.robot, "pack": welcome.pack}
    report(as_json, value, f"paired with {paired.address} as {printable(welcome.robot)}")
    with suppress(FirstsightError):  # a robot may be paired before it has a pack
        own = load_pack().manifest
        try:
            check_pack((own.name, own.encoder_id), (welcome.pack, welcome.encoder_id))
        except Refused as error:
            note(f"warning: {error}")


def _list(home: Path, as_json: bool) -> None:
    from firstsight.runtime.link.keys import own_keys
    from firstsight.runtime.link.pairing import paired_workstation

    rows = [("self", socket.gethostname(), own_keys(home).public)]
    if paired := paired_workstation(home):
        rows.append(("workstation", paired.address, paired.key))
    for role, each in _lists(home).items():
        rows += [(role, name, key) for name, key in each.entries().items()]
    for role, name, key in rows:
        report(as_json, {"role": role, "name": name, "key": key}, f"{role:12} {key}  {name}")


def _lists(home: Path) -> "dict[str, AllowList]":
    from firstsight.runtime.link.keys import controllers, invited, robots

    return {"robot": robots(home), "invited": invited(home), "controller": controllers(home)}


def _last_address(home: Path) -> Path:
    from firstsight.runtime.link.keys import link_dir

    return link_dir(home) / "listening"
