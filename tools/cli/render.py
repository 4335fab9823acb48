"""firstsight render"""

from pathlib import Path
from typing import Annotated

import typer

from .common import JsonFlag, UnitOption, note, open_mesh, progress, report

app = typer.Typer()

PresetOption = Annotated[
    str, typer.Option(metavar="default|far|close", help="far and close are the thesis's views.")
]
ViewsOption = Annotated[
    int | None, typer.Option(metavar="N", help="How many to render: by the preset, 120 or 450.")
]
TexturesOption = Annotated[
    str, typer.Option(metavar="own|random", help="random paints each view anew, for a category.")
]
SeedOption = Annotated[int, typer.Option(metavar="N", help="The same seed gives the same views.")]


@app.command()
def render(
    mesh: Annotated[str, typer.Argument(metavar="MESH", help="A .ply, .obj, .glb or .stl file.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="A new or empty folder.")
    ],
    preset: PresetOption = "default",
    views: ViewsOption = None,
    textures: TexturesOption = "own",
    seed: SeedOption = 0,
    unit: UnitOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Write randomised views of a mesh. With masks, crops, poses and a contact sheet."""
    from firstsight.runtime.rendering.presets import RenderSettings

    settings = RenderSettings.checked(preset=preset, views=views, textures=textures, seed=seed)
    opened = open_mesh(mesh, unit)

    from firstsight.runtime.rendering.views import render_pictures

    from ..render_folder import CONTACT_SHEET, write_pictures

    pictures = progress(render_pictures(opened, settings), "Rendering", settings.count)
    count = write_pictures(pictures, settings, output)
    if count < settings.count:
        note(f"Only {count} of {settings.count} views were usable; the mesh shows too few sides.")
    sheet = output / CONTACT_SHEET
    size_m = [round(side_m, 5) for side_m in opened.size_m.tolist()]
    value = {"folder": str(output), "views": count, "contact_sheet": str(sheet), "size_m": size_m}
    size = " x ".join(f"{1000 * side_m:.0f}" for side_m in size_m)
    report(as_json, value, f"wrote {count} views of a mesh of {size} mm; see {sheet}")
