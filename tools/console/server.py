"""The console's listener. Its connections, their bodies and their waits are all bounded."""

import asyncio
import logging
import socket
import ssl
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from tornado.httpserver import HTTPServer
from tornado.iostream import IOStream
from tornado.netutil import bind_sockets

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.service import systemd

from .access import Access, own_names, own_token
from .handlers import application

MAX_CONNECTIONS = 128
MAX_BYTES = 16_384  # of a request's headers, and of its body
PATIENCE_S = 15.0  # for each of those, and for a reader that has stopped
_PING_S = 1.0


class _Server(HTTPServer):
    def handle_stream(self, stream: IOStream, address: tuple[Any, ...]) -> None:
        if len(self._connections) >= MAX_CONNECTIONS:
            stream.close()
            return
        stream.socket.setsockopt(
            socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(1000 * PATIENCE_S)
        )
        super().handle_stream(stream, address)


@contextmanager
def serving(
    home: Path,
    host: str = "127.0.0.1",
    port: int = 0,
    *,
    names: Collection[str] = (),
    certificate: Path | None = None,
    new_token: bool = False,
) -> Iterator[str]:
    """Serve on a thread, and yield the page's address. Browsers never send its fragment."""
    tls = None if certificate is None else _tls(certificate)
    listeners = _listeners(host, port)
    address, port = listeners[0].getsockname()[:2]
    access = Access(own_token(home, new_token), own_names([host, *names]))
    pages, loop, stop = application(home, access), asyncio.new_event_loop(), asyncio.Event()
    logging.getLogger("tornado.general").setLevel(logging.ERROR)  # else strangers fill the log

    async def run() -> None:
        server = _Server(
            pages,
            ssl_options=tls,
            max_header_size=MAX_BYTES,
            max_body_size=MAX_BYTES,
            max_buffer_size=8 * MAX_BYTES,
            idle_connection_timeout=PATIENCE_S,
            body_timeout=PATIENCE_S,
        )
        server.add_sockets(listeners)
        systemd.notify("READY=1")
        watchdog = systemd.Watchdog()
        while not stop.is_set():  # the loop that answers requests is the one that pings
            watchdog.progressed()
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(stop.wait(), _PING_S)
        server.stop()
        await server.close_all_connections()

    thread = threading.Thread(target=loop.run_until_complete, args=(run(),), daemon=True)
    thread.start()
    try:
        shown = _outward_name(names) if ip_address(address).is_unspecified else host
        shown = f"[{shown}]" if ":" in shown else shown
        yield f"http{'s' if tls else ''}://{shown}:{port}/#token={access.token}"
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join(PATIENCE_S)
        with suppress(RuntimeError):
            loop.close()


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def _outward_name(names: Collection[str]) -> str:
    return next(iter(names), socket.gethostname())


def _listeners(host: str, port: int) -> list[socket.socket]:
    try:
        if not host.strip():  # to the system, that would be every address
            raise OSError("the host is empty")
        return bind_sockets(port, host)
    except (OSError, UnicodeError) as error:
        raise FirstsightError(
            f"cannot listen at {host!r}, port {port} ({getattr(error, 'strerror', None) or error})",
            "give one of this machine's addresses as --host, and a free --port",
        ) from error


def _tls(certificate: Path) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, password="")  # never a prompt
    except OSError as error:
        raise FirstsightError(
            f"{certificate} is no usable certificate ({error.strerror})",
            "give one PEM file with the certificate and its key, without a password",
        ) from error
    return context
