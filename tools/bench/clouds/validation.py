"""Cross-validation of many recipes, with each feature and each table of distances made once."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import kruskal

from firstsight.runtime.capture.clouds import load_cloud
from firstsight.runtime.cloud import Cloud
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.frames import Array
from firstsight.runtime.recognition.distances import distances, prepared
from firstsight.runtime.recognition.orthographic.classifiers import THRESHOLD, classifier
from firstsight.runtime.recognition.orthographic.describer import joined, kept
from firstsight.runtime.recognition.orthographic.recipes import METHODS, Part, Recipe
from firstsight.runtime.recognition.voting import votes

from ...datasets.cloud_cache import CachedDescriber
from .folds import Split
from .grids import views_of

MAX_CLOUDS = 15_000  # their table of distances takes 900 MB
Progress = Callable[[Sequence[Cloud], str], Iterable[Cloud]]


@dataclass(frozen=True)
class Outcome:
    recipe: Recipe
    truths: Array
    answers: Array  # the nearest class, whether or not it would be accepted
    accuracies: list[float]  # of each split

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.truths == self.answers))

    def to_json(self) -> dict[str, Any]:
        recipe, truths = self.recipe, self.truths
        recalls = [np.mean(self.answers[truths == label] == label) for label in np.unique(truths)]
        return {
            **recipe_json(recipe),
            "accuracy": round(self.accuracy, 4),
            "class_accuracy": round(float(np.mean(recalls)), 4),
            "deviation": round(float(np.std(self.accuracies)), 4),
        }


def recipe_json(recipe: Recipe) -> dict[str, Any]:
    return {
        "method": next((name for name, own in METHODS.items() if own == recipe), None),
        "views": views_of(recipe),
        "model": recipe.model if recipe.needs_encoder else None,
        "bins": recipe.bins,
        "pooling": recipe.pooling if "counts" in recipe.parts else None,
        "distance": recipe.distance,
        "k": recipe.k if recipe.distance else None,
    }


class Experiments:
    def __init__(self, classes: Mapping[str, Sequence[Path]], progress: Progress) -> None:
        paths = [path for own in classes.values() for path in own]
        if len(paths) > MAX_CLOUDS:
            raise FirstsightError(
                f"{len(paths):,} clouds are more than {MAX_CLOUDS:,}", "take fewer with --every N"
            )
        self.labels = np.repeat(np.arange(len(classes)), [*map(len, classes.values())])
        self._clouds = [kept(load_cloud(path)) for path in paths]
        self._progress = progress
        self._parts: dict[Part, Array] = {}
        self._made_with: tuple[str, int] | None = None

    def features(self, recipe: Recipe) -> Array:
        if self._made_with != (recipe.model, recipe.bins):
            self._parts, self._made_with = {}, (recipe.model, recipe.bins)
        if missing := [part for part in recipe.parts if part not in self._parts]:
            describer = CachedDescriber(recipe)
            clouds = self._progress(self._clouds, f"{views_of(recipe)} at {recipe.bins}")
            rows = [describer.parts(cloud, missing) for cloud in clouds]
            self._parts |= dict(zip(missing, map(np.array, zip(*rows, strict=True)), strict=True))
        return joined(recipe, [self._parts[part] for part in recipe.parts])

    def run(self, recipes: Sequence[Recipe], splits: Sequence[Split]) -> Iterator[Outcome]:
        tables = (MAX_CLOUDS // len(self.labels)) ** 2  # that fit in the largest one's room
        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), tables)) as pool:
            for _, alike in groupby(recipes, _described_by):
                same = [[*own] for _, own in groupby(alike, lambda recipe: recipe.distance)]
                features = self.features(same[0][0])
                for outcomes in pool.map(partial(self._try, features, splits), same):
                    yield from outcomes

    def open_set(self, recipe: Recipe, splits: Sequence[Split]) -> dict[str, Any]:
        """The shares of known clouds that get their name, and of strangers that get one."""
        from sklearn.metrics import roc_auc_score

        features, truths = self.features(recipe), self.labels
        answers, scores = np.hstack([self._ask(recipe, features, split) for split in splits])
        is_known = np.concatenate([np.isin(truths[asked], truths[own]) for own, asked in splits])
        is_right = answers == np.concatenate([truths[asked] for _, asked in splits])
        is_accepted = scores >= THRESHOLD
        figures = {
            "named": np.mean((is_right & is_accepted)[is_known]),
            "misnamed": np.mean((~is_right & is_accepted)[is_known]),
            "strangers_named": np.mean(is_accepted[~is_known]),
            "auroc": roc_auc_score(is_known, scores),
        }
        return {**recipe_json(recipe), **{k: round(float(v), 4) for k, v in figures.items()}}

    def _try(
        self, features: Array, splits: Sequence[Split], recipes: list[Recipe]
    ) -> list[Outcome]:
        """The recipes differ only in k."""
        if distance := recipes[0].distance:
            vectors, ks = prepared(distance, features), [recipe.k for recipe in recipes]
            table = distances(distance, vectors, vectors)
            answers = [votes(table[asked][:, own], self.labels[own], ks) for own, asked in splits]
        else:
            answers = [self._ask(recipes[0], features, split)[:1].astype(int) for split in splits]
        truths = [self.labels[asked] for _, asked in splits]
        shares = [(own == truth).mean(axis=1) for own, truth in zip(answers, truths, strict=True)]
        return [
            Outcome(recipe, np.concatenate(truths), row, own.tolist())
            for recipe, row, own in zip(
                recipes, np.hstack(answers), np.transpose(shares), strict=True
            )
        ]

    def _ask(self, recipe: Recipe, features: Array, split: Split) -> Array:
        """Through the classifier that `recognize` uses. A row of classes, and one of scores."""
        stored, asked = split
        present, labels = np.unique(self.labels[stored], return_inverse=True)
        own = classifier(
            recipe, features[stored], labels, [self._parts[part].shape[-1] for part in recipe.parts]
        )
        best = (own.rank(features[row], 1)[0] for row in asked)
        return np.transpose([(present[label], score) for label, score in best])


def _described_by(recipe: Recipe) -> object:
    return recipe.parts, recipe.bins, recipe.pooling, recipe.model, recipe.distance is None


def effect_of_k(outcomes: Sequence[Outcome]) -> dict[str, Any] | None:
    """The Kruskal-Wallis test, on the accuracies of all recipes at each k. None for a single k."""
    voted = [each for each in outcomes if each.recipe.distance]
    ks = sorted({each.recipe.k for each in voted})
    if len(ks) < 2:
        return None
    groups = [[each.accuracy for each in voted if each.recipe.k == k] for k in ks]
    # SciPy has no answer where all are equal.
    h, p = kruskal(*groups) if len({each.accuracy for each in voted}) > 1 else (0, 1)
    medians = np.round([*map(np.median, groups)], 4).tolist()
    return {"test": "kruskal-wallis", "k": ks, "medians": medians, "h": float(h), "p": float(p)}
