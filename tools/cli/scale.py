"""firstsight bench scale"""

import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from firstsight.runtime.errors import FirstsightError

from .common import JsonFlag, ModelOption, report

app = typer.Typer()

_Part = Literal[
    "pixels",
    "objects",
    "frames",
    "triangles",
    "photos",
    "memory",
    "reencoding",
    "clouds",
    "updates",
]


@app.command()
def scale(
    only: Annotated[_Part | None, typer.Option(help="Run this part alone.")] = None,
    photos: Annotated[int, typer.Option(min=10, max=100_000, help="In the large folder.")] = 1000,
    reencoded: Annotated[
        int, typer.Option(min=10, max=100_000, help="Objects in the large memory to re-encode.")
    ] = 1000,
    quick: Annotated[
        bool, typer.Option("--quick", help="One small job each, to check the outputs.")
    ] = False,
    model: ModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Time the commands and control requests on usual and on large inputs."""
    from firstsight.runtime.encoders import open_encoder

    from ..bench import scale_clouds, scale_memory, scale_updates
    from ..bench.scale import Inputs, compared

    encoder, wrong = open_encoder(model), []
    frames, views = (3, 12) if quick else (60, 120)
    with tempfile.TemporaryDirectory(prefix="firstsight-scale-") as scratch:
        inputs = Inputs(Path(scratch), encoder, frames, views)
        in_memory = partial(scale_memory.measure, Path(scratch), encoder, views)
        reencoding, clouds, updates = (
            partial(measure, Path(scratch), encoder)
            for measure in (scale_memory.reencoding, scale_clouds.measure, scale_updates.measure)
        )
        for part, unit, measure, sizes, small in (
            ("pixels", "pixels", inputs.pixels, (640 * 480, 1280 * 720), 640 * 480),
            ("objects", "objects in view", inputs.objects, (3, 30), 3),
            ("frames", "frames", inputs.frames, (300, 3000), 24),
            ("triangles", "triangles", inputs.triangles, (100_000, 1_000_000), 2000),
            ("photos", "photos", inputs.photos, (photos // 10, photos), 5),
            ("memory", "objects in memory", in_memory, (1000, 10_000), 10),
            ("reencoding", "objects in memory", reencoding, (reencoded // 10, reencoded), 3),
            ("clouds", "clouds in memory", clouds, (1000, 10_000), 50),
            ("updates", "objects in the update", updates, (1000, 10_000), 5),
        ):
            if only in (None, part):
                usual = [*measure(small if quick else sizes[0])]
                large = usual if quick else measure(sizes[1])
                for row in compared(unit, (small, small) if quick else sizes, usual, large):
                    report(as_json, row, _in_words(row))
                    wrong += [] if row["is_right"] else [row["work"]]
    if wrong:
        raise FirstsightError(f"an output was wrong in: {', '.join(wrong)}", "ignore those times")


def _in_words(row: dict[str, Any]) -> str:
    usual, large = row["usual"], row["large"]
    words = f"{row['work']}, {usual['size']:,} and {large['size']:,} {row['unit']}: "
    words += f"{usual['seconds']:.3f} and {large['seconds']:.3f} s ({row['time_ratio']:.1f}x)"
    if ratio := row["memory_ratio"]:
        words += f", {usual['peak_mb']:.0f} and {large['peak_mb']:.0f} MB ({ratio:.1f}x)"
    return words if row["is_met"] else f"{words}; GROWS FASTER than the input"
