"""firstsight console"""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from .common import JsonFlag, note, report

HostOption = Annotated[
    str,
    typer.Option(metavar="ADDRESS", help="Where the page listens; 0.0.0.0 lets a phone reach it."),
]
PortOption = Annotated[int, typer.Option(min=0, max=65535, help="The page's; 0 takes a free one.")]


def console(
    host: HostOption = "127.0.0.1",
    port: PortOption = 7480,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Another name of this machine; may be repeated."),
    ] = None,
    certificate: Annotated[
        Path | None, typer.Option(metavar="PEM", help="Serve HTTPS. The file holds the key too.")
    ] = None,
    new_token: Annotated[
        bool, typer.Option("--new-token", help="Shut out whoever has the old address.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Serve the operator's page for the running service."""
    from firstsight.runtime.paths import home_dir

    from ..console.server import serving

    names = allow_host or ()
    with (
        until_stopped(),
        serving(
            home_dir(), host, port, names=names, certificate=certificate, new_token=new_token
        ) as url,
    ):
        announce(url, host, as_json)
        while True:
            time.sleep(3600)


def announce(url: str, host: str, as_json: bool) -> None:
    from ..console.server import is_loopback

    if url.startswith("http:") and not is_loopback(host):
        note("warning: others on this network can read plain HTTP; see docs/console.md for HTTPS")
    note("Open this address, and keep it secret. Ctrl-C stops the console.")
    report(as_json, {"url": url}, url)


@contextmanager
def until_stopped() -> Iterator[None]:
    """Ctrl-C, SIGTERM and a closed terminal all clean up, and end the process with success."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as nohup leaves it
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        sys.stdout.flush()
        os._exit(0)  # Python would wait for the requests to a service that hangs
