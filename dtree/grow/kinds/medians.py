"""Exact weighted quantiles of every node's values, in a few passes and bounded memory.

Each pass divides the range that is known to hold a node's median into cells, and adds up each
cell's weight as an integer. The answer depends on neither the cells nor the order of the rows.
"""

from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dtree.native.jit import inline, kernel
from dtree.native.machine import signed, unsigned
from dtree.tree.keys import LARGEST, MISSING, float_key, key_floats, key_number

# Runs of rows: each row's node, its value, and its weight (or no weights, if all are 1).
Runs = Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]
# `one_pass(summarise, merge)` returns `merge([summarise(runs), ...])`, over all the rows once.
Pass = Callable[[Callable[[Runs], Any], Callable[[list[Any]], Any]], Any]

_WEIGHT, _LOW, _HIGH = range(3)
_MOST_CELLS, _ALL_CELLS = 1024, 2**17


class Medians(NamedTuple):
    """By node. One that no row reaches has zeros."""

    median: np.ndarray
    weight: np.ndarray
    span: np.ndarray  # Its largest value less its smallest.


def exact_medians(
    parent: np.ndarray, most_weight: np.ndarray | float, one_pass: Pass, quantile: float = 0.5
) -> Medians:
    """A row counts in its node and in that node's ancestors; `parent` is -1 where there is none.

    No node may weigh more than its `most_weight`. Where the values up to one make exactly the
    quantile's share of the weight, the answer is midway to the next.
    """
    parent, nodes = np.array(parent, np.int64), np.arange(len(parent))
    scale = np.ones(len(nodes)) * weight_scale(most_weight)
    ranges = np.tile([MISSING, LARGEST], (len(nodes), 1))
    whole = one_pass(partial(_weigh_cells, parent, nodes, ranges, 1, False, scale), _merge)[:, 0]
    total = whole[:, _WEIGHT]
    floor, ceiling = share_of.py_func(total, *as_ratio(quantile))
    ranges = np.where(total[:, None] > 0, whole[:, _LOW:], 0)
    middle, below, by_value = ranges.copy(), np.zeros(len(nodes), np.int64), True
    span = np.diff(key_floats(ranges))[:, 0]
    nodes = np.flatnonzero(ranges[:, 0] < ranges[:, 1])
    while len(nodes):
        n_cells = min(max(_ALL_CELLS // len(nodes), 4), _MOST_CELLS)
        cells = one_pass(
            partial(_weigh_cells, parent, nodes, middle[nodes], n_cells, by_value, scale), _merge
        )
        reached, each = below[nodes, None] + cells[..., _WEIGHT].cumsum(1), np.arange(len(nodes))
        lower = (reached >= ceiling[nodes, None]).argmax(axis=1)
        upper = (reached > floor[nodes, None]).argmax(axis=1)
        first, second, together = cells[each, lower], cells[each, upper], lower == upper
        middle[nodes, 0] = np.where(together, first[:, _LOW], first[:, _HIGH])
        middle[nodes, 1] = np.where(together, first[:, _HIGH], second[:, _LOW])
        below[nodes] = reached[each, lower] - first[:, _WEIGHT]
        # Even steps in value suit most ranges. Even steps in key narrow any, however skewed.
        nodes, by_value = nodes[together & (first[:, _LOW] < first[:, _HIGH])], not by_value
    low, high = key_floats(middle).T
    return Medians(np.where(low == high, low, low / 2 + high / 2), total / scale, span)


def weight_scale(most_weight: np.ndarray | float) -> Any:
    """What weights are multiplied by, to be added up as integers."""
    return np.ldexp(1.0, np.minimum(60 - np.frexp(most_weight)[1], 1000))


def as_ratio(quantile: float) -> tuple[int, int]:
    return Fraction(quantile).limit_denominator(10**9).as_integer_ratio()


@inline
def whole_weight(weight: float, scale: float) -> int:
    return max(signed(np.rint(weight * scale)), 1)


@inline
def share_of(total: Any, numerator: int, denominator: int) -> tuple[Any, Any]:
    """That share of a weight, rounded down and up, in integers that cannot overflow."""
    left = total % denominator * numerator
    floor = np.minimum(total // denominator * numerator + left // denominator, total - 1)
    return floor, floor + (left % denominator > 0)


def mean_deviations(
    parent: np.ndarray, medians: Medians, one_pass: Pass, quantile: float = 0.5
) -> np.ndarray:
    """Twice each node's mean pinball loss, which for a median is the mean distance from it."""
    per_weight = 2.0**61 / np.where(medians.weight > 0, medians.weight, np.inf)
    about = np.stack([medians.median, np.where(medians.span > 0, medians.span, 1), per_weight], 1)
    sums = one_pass(partial(_sum_deviations, np.array(parent, np.int64), about, quantile), sum)
    return sums / 2.0**61 * medians.span


def _as_arguments(run: tuple[np.ndarray, ...]) -> list[np.ndarray]:
    kinds = np.int64, np.float64, np.float64
    return [np.require(array, kind, ["C", "W"]) for array, kind in zip(run, kinds, strict=True)]


def _weigh_cells(
    parent: np.ndarray,
    nodes: np.ndarray,
    ranges: np.ndarray,
    n_cells: int,
    by_value: bool,
    scale: np.ndarray,
    runs: Runs,
) -> np.ndarray:
    slots = np.full(len(parent), -1)
    slots[nodes] = np.arange(len(nodes))
    cells = np.tile([0, LARGEST, MISSING], (len(nodes), n_cells, 1))
    for run in runs:
        _add_to_cells(
            parent.copy(), slots, ranges.copy(), by_value, scale[nodes], *_as_arguments(run), cells
        )
    return cells


def _merge(parts: list[np.ndarray]) -> np.ndarray:
    weight, low, high = np.moveaxis(np.stack(parts), -1, 0)
    return np.stack([weight.sum(axis=0), low.min(axis=0), high.max(axis=0)], axis=-1)


def _sum_deviations(
    parent: np.ndarray, about: np.ndarray, quantile: float, runs: Runs
) -> np.ndarray:
    sums = np.zeros(len(parent), np.int64)
    for run in runs:
        _add_deviations(parent.copy(), about.copy(), quantile, *_as_arguments(run), sums)
    return sums


@inline
def _position(key: int, low: int, high: int, by_value: bool) -> float:
    """How far a key is through a range, from 0 to 1."""
    start = key_number(low, by_value)
    span = key_number(high, by_value) - start
    if by_value and span < np.inf:
        return (key_number(key, by_value) - start) / span
    return np.float64(unsigned(key) - unsigned(low)) / np.float64(unsigned(high) - unsigned(low))


@kernel
def _add_to_cells(
    parent: np.ndarray,
    slots: np.ndarray,
    ranges: np.ndarray,
    by_value: bool,
    scale: np.ndarray,
    ends: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    cells: np.ndarray,
) -> None:
    n_cells = cells.shape[1]
    for row in range(len(ends)):
        node, key = ends[row], float_key(values[row])
        weight = weights[row] if len(weights) else 1.0
        while node >= 0:
            slot, node = slots[node], parent[node]
            if slot >= 0 and ranges[slot, 0] <= key <= ranges[slot, 1]:
                position = _position(key, ranges[slot, 0], ranges[slot, 1], by_value)
                cell = cells[slot, min(signed(position * n_cells), n_cells - 1)]
                cell[_WEIGHT] += whole_weight(weight, scale[slot])
                cell[_LOW], cell[_HIGH] = min(cell[_LOW], key), max(cell[_HIGH], key)


@kernel
def _add_deviations(
    parent: np.ndarray,
    about: np.ndarray,
    quantile: float,
    ends: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    for row in range(len(ends)):
        node, weight = ends[row], weights[row] if len(weights) else 1.0
        while node >= 0:
            excess = (values[row] - about[node, 0]) / about[node, 1]
            distance = 2 * max(quantile * excess, (quantile - 1) * excess)
            sums[node] += signed(np.rint(distance * weight * about[node, 2]))
            node = parent[node]
