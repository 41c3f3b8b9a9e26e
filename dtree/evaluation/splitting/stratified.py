"""Deals rows into training, validation and test parts of exact sizes, without gathering them.

A row's part follows from its stratum, its rank in that stratum and the seed: a pseudo-random
permutation maps the rank to a place, and the first places are the test rows. So a run of rows needs
to know only how many rows of each stratum come before it.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from dtree.data.columns.column import count_dictionary, to_column
from dtree.data.sources.tables import as_array
from dtree.native.jit import inline, kernel
from dtree.native.numerics import mix

TRAIN, VALIDATION, TEST = range(3)
MAX_STRATA = 10_000
_ROUNDS = 8


class Strata(NamedTuple):
    """A run of rows. Missing values are a stratum, whose level is None."""

    levels: list[Any]
    codes: np.ndarray  # Indices into the levels.
    counts: Counter[Any]


def strata_of(values: Any, n_rows: int) -> Strata:
    """With no values, every row is in one stratum."""
    if values is not None:
        column = to_column("stratify", as_array("stratify", values), "the table", as_category=True)
        if len(column.values) != n_rows:
            raise ValueError(f"There are {n_rows:,} rows, but stratify has {len(column.values):,}.")
        if column.dictionary is not None:
            counts = count_dictionary(column)
            _check_count(int(np.count_nonzero(counts)))
            levels = [None, *_comparable(column.dictionary.to_pylist(), column.feature.unit)]
            counts = np.append(n_rows - counts.sum(), counts)
            found = Counter({level: int(n) for level, n in zip(levels, counts, strict=True) if n})
            return Strata(levels, np.maximum(column.values, -1) + 1, found)
    return Strata([None], np.zeros(n_rows, np.int32), +Counter({None: n_rows}))


def _comparable(levels: list[Any], unit: str) -> list[Any]:
    """A number is spelled as an integer, a float or text, to suit the others in its run."""
    return [Decimal(str(own)) if unit == "decimal" or type(own) is float else own for own in levels]


def _check_count(n_strata: int) -> None:
    if n_strata > MAX_STRATA:
        raise ValueError(
            f"stratify has over {MAX_STRATA:,} distinct values. Group them into classes first."
        )


class Dealer(NamedTuple):
    """For one run of rows."""

    seed: int
    numbers: dict[Any, int]  # Each level's stratum.
    ends: np.ndarray  # (strata, 3) The places where the test, validation and training rows end.
    ranks: np.ndarray  # Of the run's first row in each stratum.

    def deal(self, strata: Strata, ranks: np.ndarray | None = None) -> np.ndarray:
        """Each row's part. To deal a run in steps, pass each the same copy of `ranks`."""
        if any(level not in self.numbers for level in strata.counts):
            raise ValueError("The rows have changed since they were split. Split them again.")
        numbers = np.array([self.numbers.get(level, 0) for level in strata.levels])
        parts = np.empty(len(strata.codes), np.int8)
        ranks = self.ranks.copy() if ranks is None else ranks
        _deal(self.seed, numbers[strata.codes], self.ends.copy(), ranks, parts)
        return parts


# `plan_dealers`, with all but the counts given.
Planner = Callable[[Sequence[Counter[Any]]], list[Dealer]]


def plan_dealers(
    counts: Sequence[Counter[Any]], test_size: float, validation_size: float, seed: int
) -> list[Dealer]:
    """A dealer for each run of rows, given the runs' counts by stratum."""
    levels = sorted(
        set().union(*counts), key=lambda level: (level is None, isinstance(level, str), level)
    )
    _check_count(len(levels))
    table = np.array([[own[level] for level in levels] for own in counts], np.int64, ndmin=2)
    sizes, n_rows = table.sum(axis=0), int(table.sum())
    n_test, n_validation = (
        size if isinstance(size, int) else max(round(size * n_rows), size > 0)
        for size in (test_size, validation_size)
    )
    if n_test + n_validation >= n_rows:
        raise ValueError(
            f"Of {n_rows:,} rows, {n_test:,} to test and {n_validation:,} to validate leave none "
            "to train on."
        )
    test = _apportion(n_test, sizes)
    ends = np.stack([test, test + _apportion(n_validation, sizes - test), sizes], axis=1)
    numbers = {level: number for number, level in enumerate(levels)}
    return [Dealer(seed, numbers, ends, ranks) for ranks in table.cumsum(axis=0) - table]


def _apportion(n_seats: int, sizes: np.ndarray) -> np.ndarray:
    """Whole shares in proportion to the sizes, by largest remainders."""
    total = int(sizes.sum())
    shares, remainders = np.array([divmod(n_seats * size, total) for size in sizes.tolist()]).T
    shares[np.argsort(-remainders, kind="stable")[: n_seats - shares.sum()]] += 1
    return shares


@inline
def _permuted(seed: int, rank: int, size: int) -> int:
    """A Feistel network permutes the numbers of some bits; repeating it returns below `size`."""
    bits = 3
    while (size - 1) >> (2 * bits):
        bits += 1
    mask = (1 << bits) - 1
    while True:
        left, right = rank >> bits, rank & mask
        for step in range(_ROUNDS):
            left, right = right, left ^ (mix(seed, right * _ROUNDS + step) & mask)
        rank = (left << bits) | right
        if rank < size:
            return rank


@kernel
def _deal(
    seed: int, strata: np.ndarray, ends: np.ndarray, ranks: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(strata)):
        own, size = strata[i], ends[strata[i], 2]
        # Rows beyond those counted, in data that has since changed, must not loop for ever.
        place = _permuted(mix(seed, own), ranks[own] % size, size)
        out[i] = (place < ends[own, 0]) + (place < ends[own, 1])
        ranks[own] += 1
