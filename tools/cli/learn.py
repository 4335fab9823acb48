"""firstsight learn"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.memory.store import Addition, Memory, check_name
from firstsight.runtime.paths import home_dir

from .clouds import CloudModelOption, MethodOption
from .common import (
    SOURCES_HELP,
    JsonFlag,
    ModelOption,
    UnitOption,
    counted,
    note,
    progress,
    progress_bar,
    report,
)
from .filming import FramesOption, SecondsOption, check_limits
from .render import PresetOption, SeedOption, TexturesOption, ViewsOption
from .scan import AtOption, in_words, parse_pixel, scan_recording, summary

if TYPE_CHECKING:
    from firstsight.runtime.capture.sources import Source
    from firstsight.runtime.library import Firstsight
    from firstsight.runtime.link.outbox import Finished, Outbox
    from firstsight.runtime.link.parts import Learned
    from firstsight.runtime.recognition.encoder import Encoder

_MAX_CLOUDS = 20_000  # of one command, which holds them all until it stores them
_Opened = dict[str, list[tuple[str, "Source"]]]  # each name's sources, as given and opened
_Scans = list[tuple[dict[str, Any], str]]  # each one's summary, as JSON and in words


def learn(
    name: Annotated[str | None, typer.Argument(help="What to call the object.")] = None,
    sources: Annotated[
        list[str] | None, typer.Argument(metavar="SOURCE...", help=SOURCES_HELP)
    ] = None,
    classes: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Learn each sub-folder, named after it.")
    ] = None,
    every: Annotated[
        int, typer.Option(min=1, metavar="N", help="Take each Nth photo or cloud of a folder.")
    ] = 1,
    resume: Annotated[
        bool, typer.Option("--resume", help="Finish every job that waits on disk.")
    ] = False,
    preset: PresetOption = "default",
    views: ViewsOption = None,
    textures: TexturesOption = "own",
    seed: SeedOption = 0,
    at: AtOption = None,
    unit: UnitOption = None,
    frames: FramesOption = None,
    seconds: SecondsOption = None,
    clouds: Annotated[
        bool, typer.Option("--clouds", help="Also learn meshes and scans as point clouds.")
    ] = False,
    method: MethodOption = None,
    model: ModelOption = None,
    cloud_model: CloudModelOption = None,
    service_config: Annotated[str | None, typer.Option(hidden=True)] = None,
    as_json: JsonFlag = False,
) -> None:
    """Add an object from a scan, a mesh, photos or clouds. A known name gains the new views."""
    only_resume = resume and name is None and classes is None
    wanted = {} if only_resume else _wanted(name, sources or [], classes)
    check_limits(frames, seconds)
    at_xy = parse_pixel(at)

    import msgspec

    from firstsight.runtime.capture.sources import Clouds, Mesh, Photos
    from firstsight.runtime.config import Config, load_config
    from firstsight.runtime.lesson import Lesson
    from firstsight.runtime.library import Firstsight
    from firstsight.runtime.link.outbox import Outbox, Stopped, Taken
    from firstsight.runtime.link.parts import Learned, tally
    from firstsight.runtime.pipeline import store
    from firstsight.runtime.rendering.presets import RenderSettings

    settings = RenderSettings.checked(preset=preset, views=views, textures=textures, seed=seed)
    opened = _opened(wanted, unit, every)
    config = msgspec.json.decode(service_config, type=Config) if service_config else load_config()
    sight = Firstsight(model=model, method=method, cloud_model=cloud_model, config=config)
    outbox = Outbox(home_dir())
    are_clouds = [isinstance(source, Clouds) for own in opened.values() for _, source in own]
    if are_clouds and all(are_clouds) and not resume:
        _learn_clouds(opened, replace(sight, cloud_model=cloud_model or model), as_json)
        return
    memory, encoder = sight.memory, sight.encoder
    if clouds or any(are_clouds):
        _ = sight.describer  # a missing pack is refused before any scan
    lessons = {label: Lesson(encoder) for label in wanted}
    scans: dict[str, _Scans] = {label: [] for label in wanted}
    for label, lesson in lessons.items():
        for text, source in opened[label]:
            if isinstance(source, Mesh):
                lesson.gather(source)
            elif isinstance(source, Photos):
                for photo in progress(source.photos(), "Encoding", len(source.paths)):
                    lesson.gather(photo)
            elif not isinstance(source, Clouds):
                try:
                    lesson.gather(scan := scan_recording(source, at_xy, frames, seconds))
                except FirstsightError as error:
                    place = "" if text in error.cause else f"{text}: "
                    raise FirstsightError(place + error.cause, error.fix) from error
                scans[label].append((summary(scan), in_words(scan)))
                lesson.clouds += sight.cloud_views(scan, clouds)
            lesson.clouds += sight.cloud_views(source, clouds)

    if any(lesson.meshes for lesson in lessons.values()):
        try:
            with progress_bar("Rendering") as show:
                finished = outbox.learn(lessons, settings, encoder, memory, show)
        except Taken:
            raise FirstsightError(
                "another process is doing this very job", "wait, then see: firstsight memory list"
            ) from None
        except Stopped:
            raise FirstsightError("the job was cancelled", "learn the object again") from None
        _explain(finished)
        for learned in finished.learned:
            _report(as_json, learned, finished, scans[learned.name])
    elif lessons:
        for label, count in store(memory, lessons).items():
            shown = tally(lessons[label].views, lessons[label].clouds)
            _report(as_json, Learned(label, count, shown), None, [])
    _finish_waiting(outbox, encoder, memory, as_json, resume)


def _opened(wanted: dict[str, list[str]], unit: str | None, every: int) -> _Opened:
    from firstsight.runtime.capture.sources import Clouds, Photos, open_views

    opened: _Opened = {name: [] for name in wanted}
    clouds = 0
    for name, text in ((name, text) for name, own in wanted.items() for text in own):
        for source in open_views(text, unit):
            if isinstance(source, Photos | Clouds):
                source = replace(source, paths=source.paths[::every])
            if isinstance(source, Clouds) and (clouds := clouds + len(source.paths)) > _MAX_CLOUDS:
                raise FirstsightError(
                    f"these are over {_MAX_CLOUDS:,} clouds", "take fewer with --every N"
                )
            opened[name].append((text, source))
    return opened


def _learn_clouds(opened: _Opened, sight: "Firstsight", as_json: bool) -> None:
    """Apart, as it needs neither the pictures' pack nor any rendering."""
    from firstsight.runtime.link.parts import Learned

    additions = []
    for name, sources in progress(opened.items(), "Describing", len(opened)):
        views = [view for _, source in sources for view in sight.cloud_views(source)]
        additions.append(Addition(name, views))
    for addition, count in zip(additions, sight.memory.add_all(additions), strict=True):
        _report(as_json, Learned(addition.name, count, {"cloud": len(addition.views)}), None, [])


def _finish_waiting(
    outbox: "Outbox", encoder: "Encoder", memory: Memory, as_json: bool, everything: bool
) -> None:
    """Jobs without names are the service's, which finishes them itself."""
    from firstsight.runtime.link.outbox import Stopped, Taken

    jobs = [job for job in outbox.pending() if job.names or everything]
    if everything and not jobs:
        note("no job is waiting")
    for job in jobs:
        what = ", ".join(job.names) or "an object that the service scanned"
        try:
            with suppress(Stopped, Taken):
                with progress_bar("Rendering") as show:
                    finished = outbox.finish(job, encoder, memory, show)
                note(f"finished the interrupted job for {what}")
                _explain(finished)
                for learned in finished.learned:
                    _report(as_json, learned, finished, [], resumed=True)
        except (FirstsightError, OSError) as error:
            if everything:
                raise
            note(f"could not finish the interrupted job for {what}: {error}")


def _explain(finished: "Finished") -> None:
    if finished.reason:
        note(f"rendered on the robot, because {finished.reason}")


def _report(
    as_json: bool,
    learned: "Learned",
    finished: "Finished | None",
    scans: _Scans,
    resumed: bool = False,
) -> None:
    if "render" not in learned.shown:
        finished = None
    value = {
        **vars(learned),
        "scans": [scan for scan, _ in scans],
        "rendered_on": finished and finished.rendered_on,
        "reason": finished and finished.reason,
        "resumed": resumed,
    }
    details = [f"learned {learned.name}, which has {counted(learned.views, 'view')}"]
    details += [f"scanned {words}" for _, words in scans]
    details += [f"rendered on the {finished.rendered_on}"] if finished else []
    report(as_json, value, "; ".join(details))


def _wanted(name: str | None, sources: list[str], classes: Path | None) -> dict[str, list[str]]:
    """The sources of each name."""
    usage = "run: firstsight learn NAME SOURCE..., or: firstsight learn --classes DIR"
    if classes is None:
        if name is None or not sources:
            raise FirstsightError("a name and a source are needed", usage)
        return {check_name(name): sources}
    if name is not None:
        raise FirstsightError("--classes takes its names from the sub-folders", usage)

    from ..datasets.clouds import class_folders
    from ..datasets.folders import instances_of

    wanted: dict[str, list[str]] = {}
    for label, folder in class_folders(classes.absolute()):
        wanted.setdefault(check_name(label), []).extend(map(str, instances_of(folder)))
    if not wanted:
        raise FirstsightError(f"{classes} has no sub-folders", "give it one for each object")
    return wanted
