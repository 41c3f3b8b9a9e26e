"""Holds rows out of a tree's growth, and then counts them in its nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dtree.data.blocks import Encoded
from dtree.engine.dataset import Dataset, Shard
from dtree.grow.plan import Sample
from dtree.native.jit import kernel
from dtree.native.machine import signed
from dtree.native.numerics import mix, uniform
from dtree.pruning.statistics import Statistics, add_rows, new_tally, read_tally
from dtree.pruning.sums import merge_sums
from dtree.tree.routing import build_router, find_nodes, used_features
from dtree.tree.tree import Tree

_SALT = 0x5EED_F01D  # Keeps these draws apart from a bootstrap's, which may have the same seed.


class Fold:
    """Each method gives a mask of the rows from position `start` on."""

    def tested(self, encoded: Encoded, start: int) -> np.ndarray:
        raise NotImplementedError

    def trained(self, encoded: Encoded, start: int) -> np.ndarray:
        return ~self.tested(encoded, start)


@dataclass(frozen=True)
class DealtFold(Fold):
    """Each stretch of `n_folds` rows gives one to every fold, so that folds are the same size."""

    seed: int
    number: int
    n_folds: int

    def tested(self, encoded: Encoded, start: int) -> np.ndarray:
        mask = np.zeros(len(encoded.used), bool)
        _deal(self.seed ^ _SALT, self.number, self.n_folds, start, mask)
        return mask


@dataclass(frozen=True)
class DrawnFold(Fold):
    seed: int
    fraction: float

    def tested(self, encoded: Encoded, start: int) -> np.ndarray:
        mask = np.empty(len(encoded.used), bool)
        _draw(self.seed ^ _SALT, self.fraction, start, mask)
        return mask


@dataclass(frozen=True)
class MarkedFold(Fold):
    """The rows with this level in one of the request's extra columns."""

    column: int
    level: int

    def tested(self, encoded: Encoded, start: int) -> np.ndarray:
        return encoded.extras[:, self.column] == self.level


@dataclass(frozen=True, eq=False)
class ListedFold(Fold):
    masks: np.ndarray  # (2, all rows) Those to train on, and those to test.

    def tested(self, encoded: Encoded, start: int) -> np.ndarray:
        return self.masks[1, start : start + len(encoded.used)]

    def trained(self, encoded: Encoded, start: int) -> np.ndarray:
        return self.masks[0, start : start + len(encoded.used)]


@dataclass(frozen=True)
class Training(Sample):
    """The rows of another sample that a fold trains on."""

    whole: Sample = field(default_factory=Sample)
    fold: Fold = field(default_factory=Fold)

    @property
    def largest_factor(self) -> int:
        return self.whole.largest_factor

    def factors(self, encoded: Encoded, start: int) -> np.ndarray:
        mask, factors = self.fold.trained(encoded, start), self.whole.factors(encoded, start)
        return mask if factors is None else factors * mask


def validation_fold(validation: Any, dataset: Dataset, seed: int) -> Fold | None:
    """The rows that a fraction, or the request's validation column, holds out."""
    if not isinstance(validation, str):
        return None if validation is None else DrawnFold(seed, float(validation))
    extras = dataset.schema.extras
    levels = extras["validation"].levels
    if not set(levels) <= {False, True}:
        raise ValueError(
            f"The validation column {validation!r} must hold true and false, or 1 and 0."
        )
    if True not in levels:
        raise ValueError(f"validation={validation!r} leaves no rows to validate on.")
    return MarkedFold(list(extras).index("validation"), levels.index(True))


def listed_folds(dataset: Dataset, cv: Any) -> list[Fold]:
    """The folds of a scikit-learn splitter, or of pairs of training and test indices."""
    n_rows, folds = dataset.schema.n_rows, []
    if hasattr(cv, "split"):
        parts = sorted(dataset.reduce(_targets_of, _join_lists), key=lambda part: part[0])
        cv = cv.split(np.empty((n_rows, 0)), np.concatenate([targets for _, targets in parts]))
    for pair in cv:
        masks = np.zeros((2, n_rows), bool)
        try:
            for mask, rows in zip(masks, pair, strict=True):
                mask[np.asarray(rows)] = True
        except (IndexError, TypeError, ValueError):
            raise ValueError(
                f"cv must hold pairs of training and test positions among the {n_rows:,} rows. "
                "For a fold number on each row, give cv the name of a column."
            ) from None
        folds.append(ListedFold(masks))
    if not folds:
        raise ValueError("cv gave no folds. A generator can be used only once; make it a list.")
    return list(folds)


def _targets_of(shard: Shard) -> list[tuple[int, np.ndarray]]:
    encoded = shard.block.encoded.part(shard.start, shard.stop)
    targets = encoded.labels if len(encoded.labels) else encoded.targets
    return [(shard.block.start + shard.start, np.array(targets))]


def _join_lists(parts: list[list[Any]]) -> list[Any]:
    return [item for part in parts for item in part]


def held_out_statistics(
    dataset: Dataset,
    trees: Sequence[Tree],
    samples: Sequence[Training],
    class_weights: np.ndarray | None,
) -> list[Statistics]:
    """One pass that sends each tree the rows that its fold tests."""
    tallies = dataset.reduce(_tally_shard, _merge, trees, samples, dataset.schema.request.classify)
    return [read_tally(own, tree, class_weights) for own, tree in zip(tallies, trees, strict=True)]


def _tally_shard(
    shard: Shard, trees: Sequence[Tree], samples: Sequence[Training], classify: bool
) -> list[np.ndarray]:
    tallies = [new_tally(tree, classify) for tree in trees]
    routers = [build_router([tree], [np.empty((tree.n_nodes, 0))]) for tree in trees]
    for start, encoded, columns in shard.runs():
        targets = encoded.labels if classify else encoded.targets
        for tally, tree, router, sample in zip(tallies, trees, routers, samples, strict=True):
            rows = np.flatnonzero(encoded.used & sample.fold.tested(encoded, start))
            weights = encoded.weights[rows] if len(encoded.weights) else np.ones(len(rows))
            if (factors := sample.whole.factors(encoded, start)) is not None:
                weights *= factors[rows]
            ends = np.empty((len(rows), 1), np.int64)
            find_nodes(router, [columns[i].take(rows) for i in used_features([tree])], ends)
            add_rows(tally, tree, ends[:, 0], targets[rows], weights)
    return tallies


def _merge(parts: list[list[np.ndarray]]) -> list[np.ndarray]:
    return [merge_sums(list(tallies)) for tallies in zip(*parts, strict=True)]


@kernel
def _deal(seed: int, number: int, n_folds: int, start: int, mask: np.ndarray) -> None:
    for stretch in range(start // n_folds, (start + len(mask)) // n_folds + 1):
        row = stretch * n_folds + (mix(seed, stretch) % n_folds + number) % n_folds - start
        if 0 <= row < len(mask):
            mask[row] = True


@kernel
def _draw(seed: int, fraction: float, start: int, mask: np.ndarray) -> None:
    for row in range(len(mask)):
        mask[row] = uniform(seed, signed(start + row)) < fraction
