"""The page's files, and the one address at which it sends control requests."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec
from tornado.web import Application, RequestHandler

from firstsight.runtime.link.client import Client
from firstsight.runtime.link.control_messages import Json, error_json, fields_of, request_of
from firstsight.runtime.link.messages import Refused

from .access import Access, is_allowed

MAX_WAITING = 32
_POLLED, _POLL_TIMEOUT_S, _TIMEOUT_S = ("status", "snapshot"), 5.0, 60.0
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Server": "Firstsight",
}


class Relay:
    """Requests wait on threads, so that a slow one holds up no other."""

    def __init__(self, home: Path) -> None:
        self._home, self._waiting = home, 0
        self._pool = ThreadPoolExecutor(MAX_WAITING, "console")

    async def ask(self, fields: Json) -> Json:
        request, command = request_of(fields), fields["command"]
        if self._waiting >= MAX_WAITING:
            raise Refused("busy", f"{MAX_WAITING} requests are waiting", "try again in a moment")
        client = Client(self._home, _POLL_TIMEOUT_S if command in _POLLED else _TIMEOUT_S)
        self._waiting += 1
        try:
            return await asyncio.wrap_future(self._pool.submit(client.ask, request))
        finally:
            self._waiting -= 1


def application(home: Path, access: Access) -> Application:
    files = {
        f"/{path.name}": (f"{_TYPES[path.suffix]}; charset=utf-8", path.read_bytes())
        for path in Path(__file__).with_name("page").iterdir()
        if path.suffix in _TYPES
    }
    files["/"] = files.pop("/index.html")
    routes: Any = [("/control", _Control), (".*", _Files)]
    return Application(
        routes, access=access, files=files, relay=Relay(home), log_function=lambda _: None
    )


class _Guarded(RequestHandler):
    def set_default_headers(self) -> None:
        for name, value in _HEADERS.items():
            self.set_header(name, value)

    def prepare(self) -> None:
        host, origin = (self.request.headers.get(name) for name in ("Host", "Origin"))
        connection: Any = self.request.connection
        if connection.stream.closed():
            self.finish()
        elif not self.settings["access"].knows_host(
            host or "", connection.stream.socket.getsockname()[0]
        ):
            fix = "use its address, or start it with --allow-host NAME"
            self.refuse(403, Refused("not_allowed", "the console is not known by this name", fix))
        elif origin not in (None, f"http://{host}", f"https://{host}"):
            fix = "open the console's own page"
            self.refuse(403, Refused("not_allowed", "the request is from another site", fix))

    def refuse(self, status: int, error: Exception) -> None:
        self.set_status(status)
        self.reply({"ok": False, "error": error_json(error)})

    def reply(self, body: Json) -> None:
        self.set_header("Content-Type", "application/json")
        self.finish(msgspec.json.encode(body))


class _Files(_Guarded):
    """They hold nothing of the robot, so they need no token."""

    def get(self) -> None:
        if (file := self.settings["files"].get(self.request.path)) is None:
            self.refuse(404, Refused("bad_request", "there is no such page", "open /"))
        else:
            self.set_header("Content-Type", file[0])
            self.finish(file[1])


class _Control(_Guarded):
    async def post(self) -> None:
        if not self.settings["access"].accepts(self.request.headers.get("Authorization", "")):
            fix = "open the address that firstsight console prints"
            self.refuse(401, Refused("no_token", "the token is missing or wrong", fix))
            return
        try:
            fields = fields_of(self.request.body)
            if is_allowed(fields):
                self.reply({"ok": True, "result": await self.settings["relay"].ask(fields)})
            else:
                fix = "use firstsight ctl on the robot"
                self.refuse(403, Refused("not_allowed", "the console does not pass this on", fix))
        except (Refused, OSError) as error:
            self.refuse(200, error)  # as on the socket, "ok" tells
