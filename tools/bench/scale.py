"""The commands on usual and large inputs: pixels, objects in view, frames, triangles, photos."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from firstsight.runtime.capture.folder import pairs_in, write_folder
from firstsight.runtime.capture.meshes import write_mesh
from firstsight.runtime.frames import Intrinsics
from firstsight.runtime.geometry import UP, look_at
from firstsight.runtime.mesh import Mesh
from firstsight.runtime.recognition.encoder import Encoder

from ..simulation.camera import VGA, SimulatedCamera, orbit, place
from ..simulation.objects import generate_object, textured
from .films import film_orbit
from .processes import Cost, cost_of
from .tables import HD, Table, namings, teach

_KNOWN_ON_TABLE = 3
_FRAMES_PER_TURN = 300
_INSTANT_S = 0.01  # shorter times are mostly noise


@dataclass(frozen=True)
class Figure:
    seconds: float
    peak_mb: float | None
    is_right: bool

    @classmethod
    def of(cls, cost: Cost, is_right: object) -> "Figure":
        return cls(cost.wall_s, cost.peak_mb, bool(is_right))


Figures = Iterable[tuple[str, Figure]]


def compared(unit: str, sizes: tuple[int, int], usual: Figures, large: Figures) -> Iterator[Any]:
    """A row for each work. Its target is met if neither time nor memory outgrows the input."""
    growth = sizes[1] / sizes[0]
    for (work, small), (_, big) in zip(usual, large, strict=True):
        time_ratio = big.seconds / small.seconds
        memory_ratio = big.peak_mb / small.peak_mb if big.peak_mb and small.peak_mb else None
        yield {
            "work": work,
            "unit": unit,
            "usual": {"size": sizes[0], **asdict(small)},
            "large": {"size": sizes[1], **asdict(big)},
            "time_ratio": round(time_ratio, 2),
            "memory_ratio": memory_ratio and round(memory_ratio, 2),
            "is_met": (time_ratio <= growth or big.seconds < _INSTANT_S)
            and (memory_ratio or 0) <= growth,
            "is_right": small.is_right and big.is_right,
        }


class Inputs:
    """Each method makes an input of the given size in `folder`, and runs the commands on it."""

    def __init__(self, folder: Path, encoder: Encoder, frames: int, views: int) -> None:
        self._folder, self._encoder, self._frames, self._views = folder, encoder, frames, views
        self._home = folder / "table"

    def pixels(self, count: int) -> Figures:
        camera = min(VGA, HD, key=lambda each: abs(each.width * each.height - count))
        yield from self._on_a_table(camera, 6)

    def objects(self, count: int) -> Figures:
        yield from self._on_a_table(HD, count)

    def frames(self, count: int) -> Figures:
        can, per_turn = place(generate_object(1)), min(count, _FRAMES_PER_TURN)
        turn, turns = self._folder / f"turn-{per_turn}", self._folder / f"turns-{count}"
        home, output = self._folder / "scans", ("-o", self._folder / "can.ply", "--json")
        if not turn.exists():
            write_folder(SimulatedCamera().film([can], orbit(can.centre_m, per_turn)), turn)
            cost_of(home, "scan", turn, *output, "--frames", 8)  # compiles the kernels
        _repeat(turn, count, turns)
        cost = cost_of(home, "scan", turns, *output)
        scan = cost.lines[-1]
        has_its_size = np.allclose(sorted(scan["size_m"]), sorted(can.mesh.size_m), atol=0.01)
        yield "scan", Figure.of(cost, scan["frames_tracked"] >= 0.95 * count and has_its_size)

    def triangles(self, count: int) -> Figures:
        home, file = self._folder / f"mesh-{count}", self._folder / f"{count}.glb"
        write_mesh(_gourd(count), file)
        cost = cost_of(home, "render", file, "-o", home / "views", "--views", self._views, "--json")
        yield "render MESH", Figure.of(cost, cost.lines[0]["views"] == self._views)
        cost = self._run(home, "learn", "gourd", file, "--views", self._views)
        yield "learn MESH", Figure.of(cost, cost.lines[0]["views"] == self._views)
        cost = self._run(home, "recognize", file)
        yield "recognize MESH", Figure.of(cost, _labels(cost) == ["gourd"])

    def photos(self, count: int) -> Figures:
        home, folder = self._folder / f"photos-{count}", self._folder / f"photos-{count}" / "can"
        folder.mkdir(parents=True)
        shots, rng = film_orbit(generate_object(1), 12)[1], np.random.default_rng(0)
        for number in range(count):
            left, top = rng.integers(100), rng.integers(60)  # so that no two are equal
            window_rgb = shots[number % 12].frame.color_rgb[top:, left:][:420, :540]
            Image.fromarray(window_rgb).save(folder / f"{number}.jpg")
        cost = self._run(home, "learn", "can", folder)
        yield "learn PHOTOS", Figure.of(cost, cost.lines[0]["shown"]["photo"] == count)
        cost = self._run(home, "recognize", folder)
        yield "recognize PHOTOS", Figure.of(cost, _labels(cost).count("can") >= 0.9 * count)

    def _on_a_table(self, camera: Intrinsics, count: int) -> Figures:
        table, known = _in_rows(count), _in_rows(_KNOWN_ON_TABLE)
        eyes_m = [np.array([0.002 * n, -0.55, 0.85]) for n in range(self._frames)]
        path = [look_at(eye_m, 0.03 * UP) for eye_m in eyes_m]
        video = self._folder / f"table-{camera.width}-{count}"
        write_folder(SimulatedCamera(camera).film([*table.values()], path), video)
        if not self._home.exists():
            teach(self._home, self._encoder, known, self._views)
            self._run(self._home, "recognize", video, "--frames", 3)  # compiles the kernels
        cost = self._run(self._home, "recognize", video)
        lines = cost.lines
        found = sum(len(line["objects"]) for line in lines) / len(path)
        named = namings(lines, known, [table] * len(path), path)["right"]
        is_right = abs(found / count - 1) < 0.2 and named >= 0.6 * _KNOWN_ON_TABLE * len(path)
        yield f"recognize {len(path)} frames", Figure.of(cost, is_right)

    def _run(self, home: Path, *arguments: object) -> Cost:
        return cost_of(home, *arguments, "--model", self._encoder.pack.folder, "--json")


def _labels(cost: Cost) -> list[str | None]:
    return [line["objects"][0]["label"] for line in cost.lines]


def _repeat(recording: Path, frames: int, folder: Path) -> None:
    """An RGB-D folder of links, which plays the recording over and over."""
    for part in "color", "depth":
        (folder / part).mkdir(parents=True)
    (folder / "intrinsic.json").hardlink_to(recording / "intrinsic.json")
    for number, pair in enumerate(islice(cycle(pairs_in(recording)), frames)):
        for file in pair:
            (folder / file.parent.name / f"{number:06}{file.suffix}").hardlink_to(file)


def _in_rows(count: int) -> Table:
    """The first ones stand nearest the middle."""
    spots_m = [(0.17 * (column - 2.5), 0.19 * (row - 1.7)) for column, row in np.ndindex(6, 5)]
    spots_m.sort(key=lambda spot_m: np.hypot(*spot_m))
    return {f"thing-{n}": place(generate_object(n), *spots_m[n]) for n in range(count)}


def _gourd(triangles: int) -> Mesh:
    """Ribbed and textured, with triangles of about one size."""
    steps = np.linspace(0, 1, round((triangles / 2) ** 0.5) + 1)
    around_rad, up_rad = np.meshgrid(2 * np.pi * steps, np.pi * steps)
    radius_m = 0.05 * np.sin(up_rad) * (1 + 0.06 * np.cos(9 * around_rad))
    layers_m = radius_m * np.cos(around_rad), radius_m * np.sin(around_rad), -0.07 * np.cos(up_rad)
    return textured(
        [(np.dstack(layers_m), steps, steps)], np.asarray(generate_object(0).texture_rgb)
    )
