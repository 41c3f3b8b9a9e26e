"""Gains that are squared differences of means: of classes' indicators, or of a number.

The plain functions serve single numbers and vectors alike.
"""

from typing import Any

from dtree.criteria.base import Criterion
from dtree.criteria.terms import corner_bounds
from dtree.histogram.table import FIRST, WEIGHT, Table
from dtree.native.jit import inline, kernel
from dtree.native.machine import choose
from dtree.native.numerics import zero
from dtree.native.struct import Floats


@inline
def count_terms(table: Table) -> int:
    """Two classes have proportional terms, so one stands for both."""
    return table.n_measures - FIRST if table.classifies and table.n_measures != FIRST + 2 else 1


@inline
def pair_factor(table: Table) -> float:
    return 2.0 if table.classifies and table.n_measures == FIRST + 2 else 1.0


@inline
def mean_gap(own: Any, total: float, left: Any, right: Any) -> Any:
    """The difference of the children's means, times both their weights."""
    return own * right - (total - own) * left


@inline
def quadratic_term(factor: float, own: float, weight: float, mean: float) -> float:
    excess = own - weight * mean
    return choose(weight > 0, factor * excess * excess / weight, 0.0)


@inline
def gap_term(factor: float, own: float, left: float, total: float, whole: float) -> float:
    gap = mean_gap(own, total, left, whole - left)
    return choose(left * (whole - left) > 0, factor * gap * gap / (left * (whole - left)), 0.0)


class Quadratic(Criterion):
    """A subclass may weigh each class's term by a `factor(table, m)` of its own."""

    needs_squares = False
    count_terms = staticmethod(count_terms)
    bounds = staticmethod(corner_bounds)

    @staticmethod
    @inline
    def factor(table: Table, m: int) -> float:
        return pair_factor(table)

    @staticmethod
    @kernel
    def cut_gains(criterion: Any, table: Table, side: int, first: int, out: Floats) -> None:
        """With one division for all the classes."""
        whole, weight = table.whole[WEIGHT], table.below[WEIGHT][first:]
        more, factor = table.missing[WEIGHT] if side else 0.0, pair_factor(table) / whole
        zero(out)
        for m in range(FIRST, FIRST + count_terms(table)):
            own, total = table.below[m][first:], table.whole[m]
            more_own = table.missing[m] if side else 0.0
            for g in range(len(out)):
                left = weight[g] + more
                gap = mean_gap(own[g] + more_own, total, left, whole - left)
                out[g] += gap * gap
        for g in range(len(out)):
            both = (weight[g] + more) * (whole - (weight[g] + more))
            out[g] = choose(both > 0, factor * out[g] / both, 0.0)

    @staticmethod
    @kernel
    def branch_gain(criterion: Any, table: Table, branch: Floats) -> float:
        total, weight = 0.0, branch[WEIGHT]
        for m in range(FIRST, FIRST + count_terms(table) * (weight > 0)):
            total += (
                criterion.factor(table, m) * (branch[m] - weight * table.means[m]) ** 2 / weight
            )
        return total

    @staticmethod
    @kernel
    def lone_factor(criterion: Any, table: Table) -> float:
        return criterion.factor(table, FIRST) if count_terms(table) == 1 else -1.0
