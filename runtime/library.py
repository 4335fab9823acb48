"""Firstsight for Python programs, and for the commands. docs/python.md shows its use."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import UnionType
from typing import TypeVar

from . import pipeline
from .capture.ahead import ahead
from .capture.sources import Clouds, Photos, Recording, Source, open_views
from .cloud import Cloud
from .config import Config, load_config
from .encoders import open_encoder
from .errors import FirstsightError
from .frames import Frame, Photo
from .lesson import Lesson
from .memory.store import Addition, CloudView, Memory, check_name
from .mesh import Mesh
from .paths import memory_path
from .perception.segmentation import Segment, segment
from .perception.video import follow
from .pipeline import Detection
from .recognition.encoder import Encoder
from .recognition.orthographic.describer import Describer, kept
from .recognition.orthographic.recipes import recipe_named
from .recognition.orthographic.recognizer import CloudRecognizer
from .recognition.recognizer import Recognizer
from .rendering.clouds import render_clouds
from .scanning.model import Scan

Given = TypeVar("Given")
Shown = str | Path | Source | Photo | Cloud

_FRAMES_AHEAD = 16  # segmented while an object is encoded
_CROPS_AT_ONCE = 2
_TO_RECOGNIZE = "give one path, Frame, Photo, Mesh or Cloud; watch() takes many frames"
_TO_LEARN = (
    "give each path, Photo, Mesh, Cloud or Scan as an argument of its own; "
    "scan() makes a Scan of frames"
)
_TO_WATCH = "give an iterable of Frames; recognize() takes a path, or one Frame"
_TO_SCAN = "give a recording's path, or an iterable of Frames"


@dataclass(frozen=True)
class Result:
    """For one frame or file."""

    name: str
    seen: Frame | Photo | Mesh | Cloud
    objects: list[Detection]


@dataclass
class Firstsight:
    """A memory and its models, which load at first use. It is for one thread at a time."""

    memory: Memory = field(default_factory=lambda: Memory(memory_path()))
    model: str | None = None
    method: str | None = None  # for clouds; else as `config` says
    cloud_model: str | None = None
    spared_cores: int = 0  # that the encoder leaves to other work
    find_segments: Callable[[Frame], list[Segment]] = segment
    config: Config = field(default_factory=load_config)  # for `providers` and `clouds`

    @cached_property
    def encoder(self) -> Encoder:
        return open_encoder(self.model, self.memory, self.spared_cores, self.config)

    @cached_property
    def describer(self) -> Describer:
        config = self.config
        is_configured = self.method in (None, config.clouds.method)
        recipe = config.clouds.recipe if is_configured else recipe_named(self.method or "")
        return Describer(replace(recipe, model=self.cloud_model or recipe.model), config.providers)

    @cached_property
    def pictures(self) -> Recognizer:
        return Recognizer(self.encoder, self.memory)

    @cached_property
    def clouds(self) -> CloudRecognizer:
        return CloudRecognizer(self.describer, self.memory)

    def recognize(self, shown: Shown | Frame) -> Iterator[Result]:
        for source in _opened(_expected(shown, Shown | Frame, _TO_RECOGNIZE)):
            yield from self._results(source)

    def _results(self, source: Source | Photo | Cloud | Frame) -> Iterator[Result]:
        match source:
            case Recording():
                with closing(source.frames()) as frames:
                    yield from self.watch(frames, source.live)
            case Photos():
                for photo in source.photos():
                    yield from self._results(photo)
            case Clouds():
                for cloud in source.clouds():
                    yield from self._results(cloud)
            case Cloud():
                yield Result(source.name, source, [Detection(self.clouds.ask(source))])
            case Frame():
                objects = pipeline.recognize(self.pictures, source.checked(), self.find_segments)
                yield Result(source.name, source, objects)
            case Photo() | Mesh():
                objects = pipeline.recognize(self.pictures, source)
                yield Result("" if isinstance(source, Mesh) else source.name, source, objects)

    def watch(self, frames: Iterable[Frame], is_live: bool = True) -> Generator[Result, None, None]:
        """Objects are followed from frame to frame, and encoded only when they are new or changed.

        Unless `is_live`, frames are taken ahead of their answers, on another thread.
        """
        frames = _checked(frames, _TO_WATCH)
        recognizer, video = self.pictures, follow(frames, self.find_segments)
        with (
            ThreadPoolExecutor(_CROPS_AT_ONCE) as pool,
            closing(video if is_live else ahead(video, _FRAMES_AHEAD)) as steps,
        ):
            for frame, objects in pipeline.recognize_video(recognizer, steps, pool):
                yield Result(frame.name, frame, objects)

    def learn(self, name: str, *shown: Shown | Scan, as_clouds: bool = False) -> int:
        """All of it or nothing. Returns the number of views that the object has now."""
        if not shown:
            raise FirstsightError("a name and a source are needed", _TO_LEARN)
        name, given = check_name(name), [_expected(each, Shown | Scan, _TO_LEARN) for each in shown]
        sources = [source for each in given for source in _opened(each)]
        if all(isinstance(source, Cloud | Clouds) for source in sources):
            views = [view for source in sources for view in self.cloud_views(source)]
            return self.memory.add_all([Addition(name, views)])[0]
        lesson = Lesson(self.encoder)
        for source in sources:
            source = scan(source) if isinstance(source, Recording) else source
            if isinstance(source, Photos):
                for photo in source.photos():
                    lesson.add(photo)
            elif not isinstance(source, Cloud | Clouds):
                lesson.add(source)
            lesson.clouds += self.cloud_views(source, as_clouds)
        return pipeline.store(self.memory, {name: lesson})[name]

    def cloud_views(self, source: object, as_clouds: bool = False) -> list[CloudView]:
        """Of clouds; with `as_clouds`, also of a mesh or a scan. Anything else has none."""
        clouds: Iterable[Cloud] = ()
        if isinstance(source, Cloud | Clouds):
            clouds = [source] if isinstance(source, Cloud) else source.clouds()
        elif as_clouds and isinstance(source, Mesh | Scan):
            clouds = render_clouds(source if isinstance(source, Mesh) else source.mesh)
        return [self.describer.view(kept(cloud)) for cloud in clouds]


def scan(
    filmed: str | Path | Recording | Iterable[Frame], at_xy: tuple[int, int] | None = None
) -> Scan:
    """Of the object nearest the image's centre, or at that pixel of the first frame."""
    source = _opened(filmed)[0]
    if isinstance(source, Photos | Mesh | Clouds):
        raise FirstsightError(f"{filmed} has no depth frames", _TO_SCAN)
    if isinstance(source, Recording) and source.live:
        raise FirstsightError("a camera's frames never end", "give scan() some of its frames()")
    frames = source.frames() if isinstance(source, Recording) else source
    return pipeline.scan(_checked(frames, _TO_SCAN), at_xy)


def _opened(shown: str | Path | Given) -> Sequence[Source | Given]:
    return open_views(str(shown)) if isinstance(shown, str | Path) else [shown]


def _checked(frames: Iterable[Frame], fix: str) -> Iterator[Frame]:
    return (_expected(frame, Frame, fix).checked() for frame in _expected(frames, Iterable, fix))


def _expected(given: Given, kinds: type | UnionType, fix: str) -> Given:
    if not isinstance(given, kinds):
        raise FirstsightError(f"the type {type(given).__name__} is not accepted here", fix)
    return given
