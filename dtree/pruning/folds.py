"""The ways to hold rows out of a tree's growth."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from dtree.data.blocks import Encoded
from dtree.data.groups import count_codes, is_listed
from dtree.data.schema import Schema
from dtree.engine.dataset import Dataset, Shard
from dtree.grow.plan import Sample
from dtree.native.jit import kernel
from dtree.native.machine import signed
from dtree.native.numerics import hashes, mix, uniform

FEWEST_VALIDATED = 20  # Fewer rows cannot tell a model's best size, so it is kept whole.
_AUTO_FOLDS = 10
_AUTO_FRACTION = 0.25
_MANY_FOLDS_UP_TO, _MOST_SIZING_ROWS = 2000, 1_000_000
_SALT = 0x5EED_F01D  # Keeps these draws apart from a bootstrap's, which may have the same seed.


class Fold:
    """`tested` and `trained` give a mask of the rows from position `start` on."""

    @property
    def share_trained(self) -> float:
        """Of the rows, if it is far below 1."""
        return 1.0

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
    unused: float = 0.0  # The share of the rows that neither train nor test.

    @property
    def share_trained(self) -> float:
        return 1 - self.fraction - self.unused

    def tested(self, encoded: Encoded, start: int) -> np.ndarray:
        return self._below(self.fraction, encoded, start)

    def trained(self, encoded: Encoded, start: int) -> np.ndarray:
        return ~self._below(self.fraction + self.unused, encoded, start)

    def _below(self, fraction: float, encoded: Encoded, start: int) -> np.ndarray:
        mask = np.empty(len(encoded.used), bool)
        _draw(self.seed ^ _SALT, fraction, start, mask)
        return mask


@dataclass(frozen=True)
class Others(Fold):
    """Trains on all the rows that another fold does not test."""

    fold: Fold

    def tested(self, encoded: Encoded, start: int) -> np.ndarray:
        return self.fold.tested(encoded, start)


@dataclass(frozen=True)
class MarkedFold(Fold):
    """The rows with this level in one of the request's extra columns."""

    column: int
    level: int

    def tested(self, encoded: Encoded, start: int) -> np.ndarray:
        return encoded.extras[:, self.column] == self.level


@dataclass(frozen=True, eq=False)
class GroupFold(Fold):
    """The rows of some groups, which one of the request's extra columns numbers."""

    column: int
    held: np.ndarray  # A mask of the groups, then False for the rows that have none.

    def tested(self, encoded: Encoded, start: int) -> np.ndarray:
        return self.held[np.maximum(encoded.extras[:, self.column], -1)]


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

    @property
    def share_drawn(self) -> float:
        return self.whole.share_drawn * self.fold.share_trained

    def factors(self, encoded: Encoded, start: int) -> np.ndarray:
        mask, factors = self.fold.trained(encoded, start), self.whole.factors(encoded, start)
        return mask if factors is None else factors * mask


def validation_fold(validation: Any, dataset: Dataset, seed: int) -> Fold | None:
    """The rows that a fraction, or the request's validation column, holds out."""
    if not isinstance(validation, str):
        return None if validation is None else _drawn_fold(dataset.schema, seed, float(validation))
    extras = dataset.schema.extras
    levels = extras["validation"].levels
    if not set(levels) <= {False, True}:
        raise ValueError(
            f"The validation column {validation!r} must hold true and false, or 1 and 0."
        )
    if True not in levels:
        raise ValueError(f"validation={validation!r} leaves no rows to validate on.")
    return MarkedFold(list(extras).index("validation"), levels.index(True))


def make_folds(cv: Any, dataset: Dataset, seed: int) -> list[Fold]:
    """The folds that `cv` stands for. None stands for those of automatic pruning."""
    schema = dataset.schema
    if isinstance(cv, str):
        column = schema.extras["fold"]
        if not is_listed(column):
            return _group_folds(schema, "fold", seed, _AUTO_FOLDS)
        if len(column.levels) < 2:
            raise ValueError(f"The fold column {cv!r} must have at least 2 distinct values.")
        place = list(schema.extras).index("fold")
        return [MarkedFold(place, level) for level in range(len(column.levels))]
    if cv is None and not schema.is_small:
        return [_drawn_fold(schema, seed, _AUTO_FRACTION)]
    grouped = "group" in schema.extras
    if cv is None:
        n_folds = min(_AUTO_FOLDS, _count_groups(schema, "group") if grouped else schema.n_rows)
    elif not isinstance(cv, Integral):
        return _listed_folds(dataset, cv)
    elif (n_folds := int(cv)) > schema.n_used:
        raise ValueError(f"cv={n_folds} is more folds than there are rows: {schema.n_used:,}.")
    if grouped:
        return _group_folds(schema, "group", seed, n_folds)
    return [DealtFold(seed, number, n_folds) for number in range(n_folds)]


def sizing_folds(dataset: Dataset, seed: int) -> list[Fold]:
    """The folds of a tree that chooses its own size. Part of a very large table is enough."""
    schema, grouped = dataset.schema, "group" in dataset.schema.extras
    if schema.is_small:
        n_folds = _AUTO_FOLDS if schema.n_used <= _MANY_FOLDS_UP_TO else _AUTO_FOLDS // 2
        return make_folds(
            min(n_folds, _count_groups(schema, "group")) if grouped else n_folds, dataset, seed
        )
    if grouped or schema.n_used <= _MOST_SIZING_ROWS:
        return make_folds(None, dataset, seed)
    share = _MOST_SIZING_ROWS / schema.n_used
    return [DrawnFold(seed, _AUTO_FRACTION * share, 1 - share)]


def is_sparing(fold: Fold) -> bool:
    """Whether it tests so few rows that the others can stand for all."""
    return isinstance(fold, DrawnFold) and fold.fraction <= 0.1


def _count_groups(schema: Schema, role: str) -> int:
    if (n_groups := count_codes(schema.extras[role])) < 2:
        raise ValueError("groups must have at least 2 distinct values.")
    return n_groups


def _shuffled_groups(schema: Schema, role: str, seed: int) -> np.ndarray:
    return hashes(seed ^ _SALT, np.arange(_count_groups(schema, role))).argsort(kind="stable")


def _group_fold(schema: Schema, role: str, groups: np.ndarray) -> Fold:
    held = np.zeros(_count_groups(schema, role) + 1, bool)
    held[groups] = True
    return GroupFold(list(schema.extras).index(role), held)


def _group_folds(schema: Schema, role: str, seed: int, n_folds: int) -> list[Fold]:
    groups = _shuffled_groups(schema, role, seed)
    if n_folds > len(groups):
        raise ValueError(f"cv={n_folds} is more folds than there are groups: {len(groups):,}.")
    return [_group_fold(schema, role, groups[number::n_folds]) for number in range(n_folds)]


def _drawn_fold(schema: Schema, seed: int, fraction: float) -> Fold:
    """This share of the rows or, if they have groups, of those."""
    if "group" not in schema.extras:
        return DrawnFold(seed, fraction)
    groups = _shuffled_groups(schema, "group", seed)
    n_held = min(max(round(fraction * len(groups)), 1), len(groups) - 1)
    return _group_fold(schema, "group", groups[:n_held])


def _listed_folds(dataset: Dataset, cv: Any) -> list[Fold]:
    """The folds of a scikit-learn splitter, or of pairs of training and test indices."""
    n_rows, folds = dataset.schema.n_rows, []
    if hasattr(cv, "split"):
        parts = sorted(dataset.reduce(_targets_of, _join_lists), key=lambda part: part[0])
        groups = [] if dataset.groups is None else [np.asarray(dataset.groups)]
        cv = cv.split(np.empty((n_rows, 0)), np.concatenate([own for _, own in parts]), *groups)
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
        raise ValueError(
            "cv gave no folds. A generator can be used only once, and a saved model keeps no "
            "splitter or positions. Give cv again."
        )
    return list(folds)


def _targets_of(shard: Shard) -> list[tuple[int, np.ndarray]]:
    encoded = shard.block.encoded.part(shard.start, shard.stop)
    targets = encoded.labels if len(encoded.labels) else encoded.targets
    return [(shard.block.start + shard.start, np.array(targets))]


def _join_lists(parts: list[list[Any]]) -> list[Any]:
    return [item for part in parts for item in part]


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
