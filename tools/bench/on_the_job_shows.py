"""Objects to scan, other frames of them to recognise, and strangers: recorded or simulated."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from firstsight.runtime.capture.folder import open_folder
from firstsight.runtime.capture.listing import list_folders
from firstsight.runtime.crops import Crop
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.frames import Frame
from firstsight.runtime.geometry import direction, look_at
from firstsight.runtime.perception.segmentation import segment
from firstsight.runtime.scanning.model import Scan
from firstsight.runtime.scanning.scanner import Scanner

from ..simulation.camera import SimulatedCamera, place
from ..simulation.objects import generate_object
from .films import film_orbit

_HELD_OUT_EVERY = 4
_ORBIT_FRAMES, _TABLES_PER_OBJECT = 30, 6
_FIRST_SEED = 500  # the decision was fitted on other objects


@dataclass(frozen=True)
class Shows:
    source: str
    scans: dict[str, Scan]
    tests: list[tuple[str | None, Crop]]  # None is a stranger; no scan saw these frames


def recorded(data: Path) -> Shows:
    """Each recording's every fourth frame is kept from its scan."""
    scans: dict[str, Scan] = {}
    tests: list[tuple[str | None, Crop]] = []
    folders = list_folders(data / "turned")
    if len(folders) < 2:
        raise FirstsightError(f"{data / 'turned'} has under two recordings", "add RGB-D folders")
    for folder in folders:
        scanner = Scanner()
        for number, frame in enumerate(open_folder(folder).frames()):
            if number % _HELD_OUT_EVERY != _HELD_OUT_EVERY // 2:
                scanner.add(frame)
            elif crop := _central_crop(frame):
                tests.append((folder.name, crop))
        try:
            scans[folder.name] = scanner.finish()
        except FirstsightError as error:
            raise FirstsightError(f"{folder}: {error.cause}", error.fix) from error
    return Shows("recorded", scans, tests + [(None, crop) for crop in strangers(data)])


def strangers(data: Path) -> list[Crop]:
    folder = data / "scenes" / "osd"
    frames = open_folder(folder).frames() if folder.is_dir() else ()
    return [found.crop(frame) for frame in frames for found in segment(frame)]


def simulated(objects: int) -> Shows:
    """Each object is scanned alone, and then shown on other tables beside a stranger."""
    scans: dict[str, Scan] = {}
    tests: list[tuple[str | None, Crop]] = []
    for index in range(objects):
        name, seed = f"object {index}", _FIRST_SEED + index
        mesh, scanner, rng = generate_object(seed), Scanner(), np.random.default_rng(seed)
        for shot in film_orbit(mesh, _ORBIT_FRAMES, seed)[1]:
            scanner.add(shot.frame)
        scans[name] = scanner.finish()
        for table in range(_TABLES_PER_OBJECT):
            stranger = generate_object(_FIRST_SEED + objects + index * _TABLES_PER_OBJECT + table)
            yaws_rad = rng.uniform(0, 2 * np.pi, 2)
            scene = [place(mesh, -0.12, 0, yaws_rad[0]), place(stranger, 0.12, 0, yaws_rad[1])]
            towards_eye = direction(rng.normal(-np.pi / 2, 0.4), np.radians(rng.uniform(15, 60)))
            view = look_at(rng.uniform(0.5, 1.0) * towards_eye, np.array([0, 0, 0.04]))
            shot = SimulatedCamera(plain_table=table % 2 == 0, seed=table).shoot(scene, view)
            for found in segment(shot.frame):
                if label := shot.label_of(found):
                    tests.append((name if label == 1 else None, found.crop(shot.frame)))
    return Shows("simulated", scans, tests)


def _central_crop(frame: Frame) -> Crop | None:
    centre = np.array([frame.intrinsics.width, frame.intrinsics.height]) / 2
    segments = segment(frame)
    middles = np.array([found.box_xyxy for found in segments]).reshape(-1, 2, 2).mean(axis=1)
    offsets = np.linalg.norm(middles - centre, axis=1)
    return segments[offsets.argmin()].crop(frame) if segments else None
