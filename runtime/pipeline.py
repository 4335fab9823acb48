"""The on-the-job loop: recognise what is in view, scan a stranger, and learn it."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from .crops import cut_out
from .frames import Frame, Photo
from .labelling.viewer import Viewer
from .lesson import Lesson
from .memory.store import Addition, Memory
from .mesh import Mesh
from .perception.segmentation import Segment, segment
from .perception.video import Followed
from .recognition.recognizer import Answer, Recognizer
from .rendering.views import render_views
from .scanning.model import Scan
from .scanning.scanner import Scanner

_VIEWS_TO_RECOGNIZE_A_MESH = 8


@dataclass(frozen=True)
class Detection:
    answer: Answer
    segment: Segment | None = None  # None where the whole source is the object

    def to_json(self) -> dict[str, Any]:
        """What `recognize` prints, and what the service's events build on."""
        answer, found = self.answer, self.segment
        candidates = [{"label": c.label, "score": round(c.score, 4)} for c in answer.candidates]
        return {
            "label": answer.label,
            "score": round(answer.score, 4),
            "box_xyxy": found.box_xyxy if found else None,
            "position_m": found.position_m.round(4).tolist() if found else None,
            "candidates": candidates,
        }


def recognize(
    recognizer: Recognizer,
    seen: Frame | Photo | Mesh,
    find_segments: Callable[[Frame], list[Segment]] = segment,
) -> list[Detection]:
    if isinstance(seen, Frame):
        return [Detection(recognizer.recognize([s.crop(seen)]), s) for s in find_segments(seen)]
    if isinstance(seen, Photo):
        return [Detection(recognizer.recognize([cut_out(seen.color_rgb, seen.mask)]))]
    # Another seed than learning's, so that a mesh is not recognised from the very same pictures.
    crops = list(render_views(seen, _VIEWS_TO_RECOGNIZE_A_MESH, seed=1))
    return [Detection(recognizer.recognize(crops))]


def recognize_video(
    recognizer: Recognizer, video: Iterable[Followed], pool: Executor | None = None
) -> Iterator[tuple[Frame, list[Detection]]]:
    """For `follow(frames)`. Only what is new or has changed is encoded, in the pool if any."""
    viewer = Viewer(recognizer)
    for step in video:
        objects = viewer.see(step, pool)
        yield step.frame, [Detection(each.answer, each.track.segment) for each in objects]


def scan(frames: Iterable[Frame], at_xy: tuple[int, int] | None = None) -> Scan:
    """Of the object nearest the image's centre, or at that pixel of the first frame."""
    scanner = Scanner(at_xy)
    for frame in frames:
        scanner.add(frame)
    return scanner.finish()


def store(memory: Memory, lessons: dict[str, Lesson]) -> dict[str, int]:
    """All of them or none. Returns the number of views that each name now has."""
    additions = [
        Addition(name, [*own.views, *own.clouds], own.encoder.pack.manifest.encoder_id, own.meshes)
        for name, own in lessons.items()
    ]
    return dict(zip(lessons, memory.add_all(additions), strict=True))
