"""Confusion matrices, box plots and learning curves."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from .teacher import PASS_MARK, Run
from .validation import Outcome

_BOXES = {
    "global_accuracy": "global accuracy",
    "aic": "views stored a class (AIC)",
    "qci": "questions (QCI)",
    "nlc": "classes learned (NLC)",
}


def confusion(outcome: Outcome, names: Sequence[str], title: str) -> Figure:
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (outcome.truths, outcome.answers), 1)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    side = min(3 + 0.28 * len(names), 30)
    figure = Figure((side, side), layout="constrained")
    axes = figure.add_subplot()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts).tolist():
        ink = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=ink, size=7)
    axes.set_xticks(range(len(names)), names, rotation=90, parse_math=False)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set(xlabel="answer", ylabel="truth")
    axes.set_title(f"{title}\naccuracy {outcome.accuracy:.4f}", size=9, parse_math=False)
    return figure


def accuracy_by_k(outcomes: Sequence[Outcome]) -> Figure:
    ks = sorted({each.recipe.k for each in outcomes})
    figure = Figure((6, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="k", ylabel="accuracy")
    groups = [[each.accuracy for each in outcomes if each.recipe.k == k] for k in ks]
    axes.boxplot(groups, tick_labels=[*map(str, ks)])
    return figure


def boxes(runs: Mapping[str, Sequence[Run]]) -> Figure:
    figure = Figure((11, 8), layout="constrained")
    for place, (key, title) in enumerate(_BOXES.items(), 1):
        axes = figure.add_subplot(2, 2, place, ylabel=title)
        axes.boxplot([[run.figures()[key] for run in own] for own in runs.values()])
        axes.set_xticks(range(1, len(runs) + 1), list(runs), rotation=30, ha="right")
        axes.grid(axis="y", alpha=0.3)
    return figure


def curves(runs: Mapping[str, Sequence[Run]]) -> Figure:
    """A line for each run, and the accuracy of all runs together."""
    figure = Figure((14, 4.2), layout="constrained")
    classes = figure.add_subplot(1, 3, 1, xlabel="questions", ylabel="classes taught")
    corrections = figure.add_subplot(1, 3, 2, xlabel="questions", ylabel="corrections")
    accuracy = figure.add_subplot(1, 3, 3, xlabel="classes taught", ylabel="accuracy")
    for number, (name, own) in enumerate(runs.items()):
        color = f"C{number}"
        for run in own:
            classes.plot(run.classes, color=color, alpha=0.4, linewidth=1)
            wrong = np.cumsum(np.logical_not(run.were_right))
            corrections.plot(wrong, color=color, alpha=0.4, linewidth=1)
        taught = np.concatenate([run.classes for run in own])
        were_right = np.concatenate([run.were_right for run in own])
        counts = np.unique(taught)
        accuracy.plot(counts, [were_right[taught == n].mean() for n in counts], color, label=name)
    accuracy.axhline(PASS_MARK, color="black", linestyle=":", label="pass mark")
    figure.legend(loc="outside right upper", fontsize=8)
    return figure
