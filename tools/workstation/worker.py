"""A worker process, so that a mesh that crashes or hangs the renderer costs only its own job.

It says `Ready`, then answers each `Task` with any number of `Made`, and an `End` or a `Refusal`.
An empty message asks it to end the task early.
"""

import os
import queue
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import msgspec

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.link.messages import Message, Order, PackedView, Refused, encode

from .work import make_views


class Task(Message):
    order: Order
    mesh: bytes


class Ready(Message):
    graph: str


class Made(Message):
    view: PackedView


class End(Message):
    pass


def _serve(server: Connection, pack: Path) -> None:
    from firstsight.runtime.lesson import rendered_views
    from firstsight.runtime.recognition.encoder import Encoder
    from firstsight.runtime.recognition.pack import read_pack
    from firstsight.runtime.rendering.presets import RenderSettings

    from ..simulation.objects import generate_object

    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(server, inbox), daemon=True).start()
    try:
        encoder = Encoder(read_pack(pack))
    except FirstsightError as error:
        server.send_bytes(encode(Refused.of(error).as_message()))
        return
    list(rendered_views(encoder, generate_object(1), RenderSettings(views=1)))  # loads the kernels
    server.send_bytes(encode(Ready(f"{encoder.precision} on {encoder.provider}")))
    for data in filter(None, iter(inbox.get, None)):
        task = msgspec.msgpack.decode(data, type=Task)
        last: Message = End()
        try:
            for view in make_views(encoder, task.order, task.mesh):
                if not inbox.empty():
                    break
                server.send_bytes(encode(Made(view)))
        except FirstsightError as error:
            last = Refused.of(error).as_message()
        server.send_bytes(encode(last))


def _listen(server: Connection, inbox: queue.SimpleQueue[bytes]) -> None:
    with suppress(EOFError, OSError):
        while True:
            inbox.put(server.recv_bytes())
    os._exit(0)  # the server is gone; the other thread may be deep in a kernel


if __name__ == "__main__":
    with suppress(ConnectionError):
        _serve(Connection(int(sys.argv[1])), Path(sys.argv[2]))
