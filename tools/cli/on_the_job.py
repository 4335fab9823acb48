"""firstsight bench on-the-job"""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from firstsight.runtime.errors import FirstsightError

from .common import JsonFlag, ModelOption, fields, note, open_meshes, report
from .render import PresetOption, SeedOption, ViewsOption

app = typer.Typer()

_LAYOUT_FIX = "give a folder with turned/, or with ycb-meshes/ and scenes/; see docs/rendering.md"


@app.command("on-the-job")
def on_the_job(
    data: Annotated[
        Path | None,
        typer.Argument(metavar="[DATA]", help="Real recordings; without it, simulated tables."),
    ] = None,
    part: Annotated[
        Literal["steps", "scenes"] | None, typer.Option(help="Run only this part.")
    ] = None,
    objects: Annotated[int, typer.Option(min=2, max=50, help="Simulated objects to learn.")] = 4,
    annotate: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the scenes with their answers.")
    ] = None,
    preset: PresetOption = "default",
    views: ViewsOption = None,
    seed: SeedOption = 0,
    model: ModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Reject, learn, recognise: from scans, and from meshes to real frames, beside a baseline."""
    from firstsight.runtime.rendering.presets import RenderSettings

    settings = RenderSettings.checked(preset=preset, views=views, seed=seed)
    has_steps = part != "scenes" and (data is None or (data / "turned").is_dir())
    has_scenes = part != "steps" and data is not None and (data / "ycb-meshes").is_dir()
    if not (has_steps or has_scenes):
        cause = f"{data} has nothing to run this on" if data else "the scenes are real frames"
        raise FirstsightError(cause, _LAYOUT_FIX)
    if annotate and not has_scenes:
        raise FirstsightError("--annotate draws on the scenes, which this run lacks", _LAYOUT_FIX)

    from firstsight.runtime.encoders import open_encoder

    from ..annotation import Album
    from ..bench import on_the_job_scenes, on_the_job_shows, on_the_job_steps
    from ..bench.on_the_job import CachedEncoder

    encoder = CachedEncoder(open_encoder(model))
    if has_steps:
        note("Scanning and learning each object; the first run takes minutes.")
        shows = on_the_job_shows.recorded(data) if data else on_the_job_shows.simulated(objects)
        _report(on_the_job_steps.run(encoder, shows, settings), as_json)
    if data and has_scenes:
        scenes = on_the_job_scenes.read_scenes(data / "scenes", encoder)
        album = Album(annotate) if annotate else None
        meshes = open_meshes(data / "ycb-meshes")
        strangers = [*map(encoder.encode, on_the_job_shows.strangers(data))]
        note(f"Learning {len(meshes)} meshes; the first run takes minutes.")
        _report(on_the_job_scenes.run(encoder, meshes, scenes, strangers, settings, album), as_json)


def _report(rows: Iterable[dict[str, Any]], as_json: bool) -> None:
    for row in rows:
        lists = {key: value for key, value in row.items() if isinstance(value, list)}
        figures = fields({key: value for key, value in row.items() if key not in lists})
        lines = (f"  {line}" for value in lists.values() for line in value)
        report(as_json, row, "\n".join([figures, *lines]))
