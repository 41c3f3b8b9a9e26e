"""Permutation importance: how far a model's score falls when one feature is shuffled."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dtree.data.columns.column import Column
from dtree.data.columns.conforming import conform
from dtree.engine.runner import Runner
from dtree.evaluation.ranking import Ranking
from dtree.evaluation.tally import null_scores
from dtree.native.numerics import hashes
from dtree.predict.classes import has_rare_class
from dtree.predict.labelled import Labelled
from dtree.predict.predictor import Predictor
from dtree.tree.branches import wide_integers
from dtree.tree.features import Feature


class Drawn(NamedTuple):
    """Some labelled rows, in their order, each with the lot that it drew."""

    lots: np.ndarray
    target: np.ndarray
    weights: np.ndarray
    columns: list[np.ndarray]  # Of the features that the predictor uses.


@dataclass(frozen=True)
class Lottery:
    """Keeps the rows with the lowest lots, which are an even sample of all.

    A lot is a hash of the row's position, so the partitions do not matter. Shuffling each
    partition alone would hide a feature that the data is sorted by.
    """

    max_rows: int
    seed: int

    def draw(self, predictor: Predictor, rows: Labelled) -> Drawn:
        n_rows = len(rows.target)
        columns = [conform(rows.chunk[f.name], f, lossless=False) for f in _as_held(predictor)]
        assert rows.positions is not None
        lots = hashes(self.seed % 2**63, rows.positions)
        weights = np.ones(n_rows) if rows.weights is None else rows.weights
        return self.merge([Drawn(lots, rows.target, weights, columns)])

    def merge(self, parts: list[Drawn]) -> Drawn:
        flat = [(*part[:3], *part.columns) for part in parts]
        arrays = [np.concatenate(same) for same in zip(*flat, strict=True)]
        if len(arrays[0]) > self.max_rows:
            kept = np.sort(np.argpartition(arrays[0], self.max_rows)[: self.max_rows])
            arrays = [array[kept] for array in arrays]
        return Drawn(arrays[0], arrays[1], arrays[2], arrays[3:])


def _as_held(predictor: Predictor) -> list[Feature]:
    """Integers are held as floats, since they may arrive so if one is missing."""
    wide = {predictor.trees[0].features[i].name for i in wide_integers(predictor.trees)}
    return [
        Feature(own.name, "float", "float64", reading=own.reading)
        if own.kind == "integer" and own.name not in wide
        else own
        for own in predictor.used
    ]


def default_scoring(predictor: Predictor, rows: Drawn) -> str:
    """Accuracy hardly moves with a rare class's probability, and may even rise as that is lost."""
    if predictor.classes is None:
        return "r2"
    weights, counts = np.bincount(rows.target, rows.weights), np.bincount(rows.target)
    rare = any(map(has_rare_class, (weights, counts, null_scores(predictor))))
    return "roc_auc" if rare and np.count_nonzero(counts) > 1 else "accuracy"


def score_drops(
    predictor: Predictor, rows: Drawn, scoring: str, n_repeats: int, seed: int, runner: Runner
) -> np.ndarray:
    """The fall in the score, as (features, repeats)."""
    if scoring == "roc_auc" and np.ptp(rows.target) == 0:
        raise ValueError("scoring='roc_auc' needs rows of at least two classes.")
    # A task holds the scores of all the rows, and a copy or two.
    runner.make_room(24 * len(predictor.base_scores) * len(rows.target))
    shared = runner.share(predictor), runner.share(rows), scoring
    (intact,) = runner.gather([runner.submit(_score, *shared, None, ())])
    places = {feature.name: place for place, feature in enumerate(predictor.used)}
    used = [i for i, feature in enumerate(predictor.features) if feature.name in places]
    tasks = [
        runner.submit(_score, *shared, places[predictor.features[i].name], (seed, i, repeat))
        for i in used
        for repeat in range(n_repeats)
    ]
    drops = np.zeros((len(predictor.features), n_repeats))
    drops[used] = intact - np.reshape(runner.gather(tasks), (len(used), n_repeats))
    return drops


def _score(
    predictor: Predictor, rows: Drawn, scoring: str, shuffled: int | None, seed: tuple[int, ...]
) -> float:
    columns = list(rows.columns)
    if shuffled is not None:
        columns[shuffled] = np.random.default_rng(seed).permutation(columns[shuffled])
    chunk = {
        feature.name: Column(values, feature, "the sample")
        for feature, values in zip(_as_held(predictor), columns, strict=True)
    }
    scores = predictor.scores(chunk, len(rows.target))
    if scoring == "roc_auc":  # Each class against the rest, and every class has an equal say.
        areas = []
        for k in np.unique(rows.target):
            own = rows.weights * (rows.target == k)
            areas.append(Ranking.exact(scores[:, k], own, rows.weights - own).auc())
        return float(np.mean(areas))
    if scoring == "accuracy":
        return float(np.average(predictor.decide(scores) == rows.target, weights=rows.weights))
    mean = np.average(rows.target, weights=rows.weights)
    variance = np.average((rows.target - mean) ** 2, weights=rows.weights)
    error = np.average((rows.target - scores[:, 0]) ** 2, weights=rows.weights)
    return float(1 - error / variance if variance else error == 0)
