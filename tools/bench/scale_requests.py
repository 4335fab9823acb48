"""Timed control requests to a running service."""

import time
from collections.abc import Callable
from statistics import median

from firstsight.runtime.link.control_messages import Json

from .running import Running
from .scale import Figure

Check = Callable[[Json], object]

SETTINGS = 'auto_learn = false\ncamera.replay = "live"'
_REPEATS = 9


def timed(service: Running, is_right: Check, command: str, **fields: object) -> Figure:
    """A job's time is to its end. A scan lasts until it is stopped, so only its start counts."""
    began_s = time.perf_counter()
    result = service.ask(command, **fields)
    if command == "scan_start":
        job = result["job"]
        result = service.event("scan", lambda event: event["job"] == job)
    elif job := result.get("job"):
        service.until(lambda: service.ask("job", job=job)["state"] in ("done", "failed"), 0.005)
        result = service.client.wait(job)["result"]
    return Figure(time.perf_counter() - began_s, None, bool(is_right(result)))


def repeated(service: Running, is_right: Check, command: str, **fields: object) -> Figure:
    """The median, for a request that changes nothing."""
    figures = [timed(service, is_right, command, **fields) for _ in range(_REPEATS)]
    are_right = all(figure.is_right for figure in figures)
    return Figure(median(figure.seconds for figure in figures), None, are_right)


def shows(line: Json, name: str) -> bool:
    return [found["label"] for found in line["objects"]] == [name]
