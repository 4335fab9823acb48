"""Fitting a transformer's projections and training its head, from nothing but pictures."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from firstsight.export.encoders import HEAD_FILE, PROJECTIONS_FILE, Recipe, load_encoder
from firstsight.export.evidence_head import Example, assess, evidence_graph, train_head
from firstsight.export.packs import export_pack
from firstsight.export.projections import Tokens, fit_projections, token_reader
from firstsight.runtime.crops import Crop
from firstsight.runtime.files import staged
from firstsight.runtime.mesh import Mesh
from firstsight.runtime.recognition.encoder import Encoder

from ..datasets.cache import described
from ..datasets.classes import Pictures
from .episodes import World, examples, gather
from .packs import checked_pictures
from .worlds import Shown, Stock, categories, simulated

_LABELS_OF_A_CLASS = 3
_PROJECTION_SCALE = 0.4
_GROUP = 7
_STEPS = 8000
_HELD_BACK = 0.1
# By the first word of a world's name: its examples, and the odds that a query there is of a known
# object. A robot mostly meets what it knows, and a studio's collection is full of near twins.
_WORLDS = {
    "studio": (6000, 0.5),
    "rooms": (5000, 3.0),
    "unmasked": (2000, 1.0),
    "shop": (6000, 1.0),
    "tables": (54_000, 4.0),
    "pictures": (15_000, 1.5),
}


def rebuild(
    recipe: Recipe,
    weights: Path | None,
    data_sets: dict[str, dict[str, Pictures]],
    meshes: Sequence[Mesh],
    folder: Path,
    scale: float,
    note: Callable[[str], None],
) -> dict[str, dict[str, float]]:
    """Write both files. Returns how the head does on each world's held-back examples.

    Projections that are in the folder already are kept, so a second run finds its pictures cached.
    """
    labels = [
        picture.crop().color_rgb
        for classes in data_sets.values()
        for pictures in classes.values()
        for picture in pictures.train[:_LABELS_OF_A_CLASS]
    ]
    if not (folder / PROJECTIONS_FILE).exists():
        note("Fitting the projections.")
        # On other objects than the head's, which would else seem easier to tell apart than any are.
        shown = simulated(
            Stock(meshes, labels, np.random.default_rng(1)), _PROJECTION_SCALE * scale
        )
        read = token_reader(load_encoder(replace(recipe, fitted=None), weights), checked_pictures())
        with staged(folder / PROJECTIONS_FILE) as draft:
            save_file(fit_projections(_groups(shown, read)), draft)

    note("Encoding the pictures.")
    with tempfile.TemporaryDirectory(prefix="firstsight-rebuild-") as pack:
        loaded, no_head = load_encoder(replace(recipe, fitted=folder), weights), evidence_graph(b"")
        encoder = Encoder(export_pack(loaded, checked_pictures(), no_head, Path(pack)))
    shown = chain(
        simulated(Stock(meshes, labels, np.random.default_rng(0)), scale),
        *(categories(name, classes, scale) for name, classes in data_sets.items()),
    )
    worlds = gather((each, described(encoder, [each.crop])[0]) for each in shown)

    note("Training the head.")
    share = min(2 * scale, 1)
    drawn = draw_examples(worlds, share)
    cuts = {name: round(_HELD_BACK * len(own)) for name, own in drawn.items()}
    head = train_head(
        [each for name, own in drawn.items() for each in own[cuts[name] :]], round(_STEPS * share)
    )
    with staged(folder / HEAD_FILE) as draft:
        draft.write_bytes(head.onnx())
    return {name: assess(head, own[: cuts[name]]) for name, own in drawn.items()}


def draw_examples(worlds: dict[str, World], scale: float) -> dict[str, list[Example]]:
    drawn = {}
    for seed, name in enumerate(worlds):
        count, known_odds = _WORLDS[name.split()[0]]
        endless = examples(worlds, name, known_odds, np.random.default_rng(seed))
        drawn[name] = [*islice(endless, round(scale * count))]
    return drawn


def _groups(shown: Iterable[Shown], read: Callable[[Crop], Tokens]) -> Iterator[list[Tokens]]:
    """Several views of one object at a time. A table's are camera crops, and then renders."""
    objects: dict[tuple[str, str], dict[str, list[Crop]]] = defaultdict(lambda: defaultdict(list))
    for each in shown:
        # Without masks the background would be the largest difference, and a table's strangers
        # are not one object.
        is_mixed = each.world == "tables" and not each.name.endswith("-0")
        if "unmasked" not in each.world and not is_mixed:
            objects[each.world, each.name][each.role.removesuffix(" elsewhere")].append(each.crop)
    for (world, _), crops in objects.items():
        if world != "tables":
            yield [*map(read, crops["photo"])]
        for start in range(0, len(crops["camera"]) - 3, _GROUP):
            filmed = crops["camera"][start : start + _GROUP]
            yield [*map(read, filmed + crops["render"][start : start + len(filmed)])]
