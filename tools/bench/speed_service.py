"""The real service against its targets, through its sockets, with its answers checked."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from firstsight.runtime.capture.folder import write_folder
from firstsight.runtime.capture.meshes import write_mesh
from firstsight.runtime.geometry import UP, inverse, project, transform, turn_about
from firstsight.runtime.link.control_messages import Json
from firstsight.runtime.recognition.encoder import Encoder

from ..simulation.camera import VGA, Placed, SimulatedCamera, orbit, place
from ..simulation.objects import generate_object
from .races import figure_row
from .running import HEAD, Running, film, running
from .tables import six_objects, teach

_SWAY_FRAMES, _SWAY_RAD = 60, np.radians(6)
_AWAY_FRAMES = 24  # long enough for a track to be given up
_ORBIT_FRAMES = 150


def measure(encoder: Encoder, seconds: float = 10.0, views: int = 120) -> Iterator[dict[str, Any]]:
    """Rows of `work`, `figure`, `unit`, `target`, `is_met`, `checks` and `is_right`."""
    table = six_objects()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        teach(folder / "home", encoder, table, views)
        bench = _Bench(folder, encoder.pack.folder, table, seconds)
        yield from bench.recognising()
        yield from bench.new_object()
        yield from bench.learning(views)


class _Bench:
    def __init__(self, folder: Path, pack: Path, table: dict[str, Placed], seconds: float) -> None:
        self._folder, self._table, self._seconds = folder, table, seconds
        self._start = folder / "home", "--model", pack, "--loop", "--source"

    def recognising(self) -> Iterator[Json]:
        """The head sways, so that the objects keep changing and must be encoded again."""
        turns_rad = _SWAY_RAD * np.sin(2 * np.pi * np.arange(_SWAY_FRAMES) / _SWAY_FRAMES)
        path = [turn_about(np.zeros(3), UP * turn_rad) @ HEAD for turn_rad in turns_rad]
        source = self._folder / "sway"
        write_folder(SimulatedCamera().film(list(self._table.values()), path), source)
        settings = 'auto_learn = false\ncamera.replay = "fast"'
        with running(*self._start, source, settings=settings) as service:
            service.event("objects", lambda event: event["frame"] == f"{_SWAY_FRAMES - 1:06}")
            events = [event for topic, event in service.events(self._seconds) if topic == "objects"]
            resident_mb, status = service.resident_mb(), service.client.status()
        right = np.mean(
            [
                self._is_labelled(event, name, path[int(event["frame"])])
                for event in events
                for name in self._table
            ]
        )
        checks = {
            "labels_right": round(float(right), 3),
            "encodings_per_frame": round(status["encodings"] / status["frames"], 2),
            **{f"{stage}_ms": time_ms for stage, time_ms in status["stages_ms"].items()},
        }
        rate = (len(events) - 1) / (events[-1]["time"] - events[0]["time"])
        yield figure_row("six objects at VGA, unpaced", rate, "frames/s", 30, checks, right > 0.9)
        yield figure_row("resident while recognising", resident_mb, "MB", 700, {}, right > 0.9)

    def new_object(self) -> Iterator[Json]:
        *others, name = self._table
        scenes = [self._table[other] for other in others], list(self._table.values())
        source = film(self._folder / "arrival", [(each, _AWAY_FRAMES) for each in scenes], VGA)
        settings = 'auto_learn = false\ncamera.replay = "live"'
        began_s = time.monotonic()
        with running(*self._start, source, settings=settings) as service:
            ready_s = time.monotonic() - began_s
            first = service.event("objects")
            checks = {"objects_in_first_frame": len(first["objects"])}
            yield figure_row(
                "ready, with warm caches", ready_s, "s", 5, checks, len(first["objects"]) >= 5
            )
            delays_ms = []
            for _ in range(max(1, round(self._seconds * 30 / (2 * _AWAY_FRAMES)))):
                service.event("objects", lambda event: int(event["frame"]) < _AWAY_FRAMES)
                last = service.event(
                    "objects",
                    lambda e: (
                        self._is_labelled(e, name, HEAD) or int(e["frame"]) >= 2 * _AWAY_FRAMES - 4
                    ),
                )
                # From the capture of the first frame that showed it, even if that was dropped.
                shown_s = last["time"] - (int(last["frame"]) - _AWAY_FRAMES) / 30
                if self._is_labelled(last, name, HEAD):
                    delays_ms.append(1000 * (time.time() - shown_s))
                else:
                    delays_ms.append(1000 * _AWAY_FRAMES / 30)
            camera = service.client.status()["camera"]
        checks = {
            "arrivals": len(delays_ms),
            "frames": camera["frames"],
            "dropped": camera["dropped"],
        }
        is_right = max(delays_ms) != 1000 * _AWAY_FRAMES / 30
        yield figure_row(
            "a new object is labelled, at worst", max(delays_ms), "ms", 150, checks, is_right
        )

    def learning(self, views: int) -> Iterator[Json]:
        """A stranger is scanned and rendered, and then a mesh is learned over the socket."""
        stranger = place(generate_object(10))
        source, mesh = self._folder / "orbit", self._folder / "mesh.ply"
        frames = SimulatedCamera().film([stranger], orbit(stranger.centre_m, _ORBIT_FRAMES))
        write_folder(frames, source)
        write_mesh(generate_object(11), mesh)
        settings = f'camera.replay = "live"\nlearning.rendered_views = {views}'
        with running(self._folder / "new", *self._start[1:], source, settings=settings) as service:
            watch = _Watch(service)
            service.until(lambda: watch.step() and "rendered" in watch.first, 0.01)
            job = service.client.learn("mesh", mesh)
            service.until(lambda: watch.step() and job in watch.jobs, 0.01)
            known = {each.name: each.views for each in service.client.known()}
        learned = watch.first["learned"]
        is_right = known.get("mesh") == views and known[learned["name"]] > learned["views"]
        checks = {
            "requests": len(watch.delays_ms),
            "median_ms": round(float(np.median(watch.delays_ms)), 2),
        }
        slow_ms = np.percentile(watch.delays_ms, 99)
        yield figure_row(
            "status while learning, 99th percentile", slow_ms, "ms", 20, checks, is_right
        )
        yield figure_row(
            "resident while learning, at most", watch.most_mb, "MB", 1500, known, is_right
        )
        delay_s = watch.first["labelled"]["received"] - watch.first["finishing"]["time"]
        checks = {"coverage": learned["coverage"], "camera_views": learned["views"]}
        yield figure_row(
            "from a scan's end to its label", delay_s, "s", 2, checks, not learned["partial"]
        )

    def _is_labelled(self, event: Json, name: str, world_from_camera: Any) -> bool:
        """By a box round the place where it truly is."""
        x, y = project(transform(inverse(world_from_camera), self._table[name].centre_m), VGA)
        boxes = [each["box_xyxy"] for each in event["objects"] if each["label"] == name]
        return any(left < x < right and top < y < bottom for left, top, right, bottom in boxes)


class _Watch:
    def __init__(self, service: Running) -> None:
        self._service = service
        self.delays_ms: list[float] = []
        self.most_mb = 0.0
        self.first: dict[str, Json] = {}
        self.jobs: set[str] = set()

    def step(self) -> bool:
        began_s = time.perf_counter()
        self._service.client.status()
        self.delays_ms.append(1000 * (time.perf_counter() - began_s))
        if len(self.delays_ms) % 5 == 0:
            self.most_mb = max(self.most_mb, self._service.resident_mb())
        for topic, event in self._service.events():
            if topic == "scan" and event["state"] == "finishing" and "learned" not in self.first:
                self.first["finishing"] = event
            elif topic == "objects" and any(each["label"] for each in event["objects"]):
                self.first.setdefault("labelled", {"received": time.time()})
            elif topic == "job":
                self.jobs.add(event["job"])
            self.first.setdefault(topic, event)
        return True
