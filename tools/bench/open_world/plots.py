"""Pictures of a contest's results."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..figures import save
from .contest import Result
from .draws import UNKNOWN

_COLUMNS, _MAX_PANELS = 3, 60


def plot(results: Sequence[Result], folder: Path) -> list[Path]:
    figures = {"scores.png": _scores(results[:_MAX_PANELS])}
    if len({_objects(result) for result in results}) > 1:
        figures["curves.png"] = _curves(results)
    return save(figures, folder)


def _scores(results: Sequence[Result]) -> Figure:
    """How the best scores of known objects and of strangers are spread, over all draws."""
    columns = min(len(results), _COLUMNS)
    rows = -(-len(results) // columns)
    figure = Figure((4.2 * columns, 2.6 * rows), layout="constrained")
    for place, result in enumerate(results, 1):
        axes = figure.add_subplot(rows, columns, place)
        scores = np.concatenate([outcome.scores for outcome in result.outcomes])
        is_known = np.concatenate([outcome.truth != UNKNOWN for outcome in result.outcomes])
        edges = np.histogram_bin_edges(scores, 40).tolist()
        for label, own in (("known", is_known), ("unknown", ~is_known)):
            axes.hist(scores[own], edges, alpha=0.6, label=label)
        axes.axvline(result.threshold, color="black", linewidth=1, label="threshold")
        title = f"{result.method}, {result.classes} classes\n{result.setting}; "
        title += f"{_objects(result)} in memory, {result.size.views} views"
        axes.set_title(title, fontsize=9, parse_math=False)
        axes.set(xlabel="score", ylabel="queries")
    figure.axes[0].legend()
    return figure


def _curves(results: Sequence[Result]) -> Figure:
    lines = defaultdict(list)
    for result in sorted(results, key=_objects):
        if result.classes == "new":
            lines[f"{result.method}, {result.size.views} views"].append(result)
    figure = Figure((10, 3.8), layout="constrained")
    titles = {"unknown_error": "strangers accepted", "known_error": "known views missed"}
    for place, (name, title) in enumerate(titles.items(), 1):
        axes = figure.add_subplot(1, 2, place)
        for label, line in lines.items():
            shares = [np.mean([o.figures(r.threshold)[name] for o in r.outcomes]) for r in line]
            axes.plot([*map(_objects, line)], 100 * np.array(shares), marker="o", label=label)
        axes.set(xscale="log", xlabel="objects in memory", ylabel=f"{title}, %", ylim=(0, None))
        axes.grid(alpha=0.3)
    figure.axes[0].legend(fontsize=8)
    return figure


def _objects(result: Result) -> int:
    return result.size.known + result.size.generated
