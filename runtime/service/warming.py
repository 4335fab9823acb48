"""A made-up scene, run through every step so that no kernel is compiled for a real frame."""

import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..config import Box, Config
from ..errors import FirstsightError
from ..frames import Frame, Intrinsics
from ..geometry import look_at
from ..memory.store import Memory
from ..recognition.recognizer import Recognizer
from ..recognition.views import encoded_view
from ..scanning.scanner import Scanner
from .knowledge import Knowledge
from .sight import Sight
from .workspace import Workspace

_CAMERA = Intrinsics(160, 120, 150.0, 150.0, 79.5, 59.5)
_RADIUS_M = 0.06


def warm_up(knowledge: Knowledge, config: Config) -> None:
    frame = _ball_on_a_table()
    if config.ignore:
        Workspace(Config(ignore=(Box((0.0, 0.0, 0.0), (1.0, 1.0, 1.0)),))).masked(frame)
    sight = Sight(knowledge, Config())
    sight.step(frame, 0.0, 0.0)
    (ball,) = sight.step(frame, 0.1, 0.1).objects  # following takes two frames
    if knowledge.clouds.is_live:
        knowledge.judge(knowledge.describe(frame, ball.track.segment))
    elif not knowledge.entries:
        # A full disk only makes the first answer slow.
        with suppress(FirstsightError, OSError), tempfile.TemporaryDirectory() as folder:
            encoder, crop = knowledge.encoder, ball.track.segment.crop(frame)
            memory, view = Memory(Path(folder) / "warm.db"), encoded_view(encoder, crop, "camera")
            memory.add("ball", [view], encoder_id=encoder.pack.manifest.encoder_id)
            Recognizer(encoder, memory).recognize([crop])
    scanner = Scanner()
    scanner.start(frame, ball.track.segment)
    scanner.add(replace(frame, name="next"))
    scanner.finish()


def _ball_on_a_table() -> Frame:
    centre_m, eye_m = np.array([0, 0, _RADIUS_M]), np.array([0, -0.35, 0.35])
    rows, columns = np.indices((_CAMERA.height, _CAMERA.width))
    fx, fy, cx, cy = _CAMERA.pinhole
    rays = np.dstack([(columns - cx) / fx, (rows - cy) / fy, np.ones(rows.shape)])
    rays = rays @ look_at(eye_m, centre_m)[:3, :3].T
    squares, along = (rays**2).sum(axis=2), rays @ (centre_m - eye_m)
    inside = along**2 - squares * (((centre_m - eye_m) ** 2).sum() - _RADIUS_M**2)
    ball_m = (along - np.sqrt(inside.clip(min=0))) / squares
    depth_m = np.where(inside > 0, ball_m, -eye_m[2] / rays[..., 2])
    color_rgb = np.where(inside[..., None] > 0, (200, 60, 40), (150, 150, 150))
    return Frame("ball", color_rgb.astype(np.uint8), depth_m.astype(np.float32), _CAMERA)
