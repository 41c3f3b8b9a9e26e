"""Gains in correctly classified weight. A bound counts a group's rows on both sides."""

from typing import Any

import numpy as np

from dtree.criteria.base import Criterion
from dtree.histogram.table import FIRST, Table
from dtree.native.jit import kernel, subroutine
from dtree.native.machine import signed
from dtree.native.struct import Floats
from dtree.tree.tree import heaviest


class Misclassification(Criterion):
    needs_gain = True

    @staticmethod
    @kernel
    def impurity(criterion: Criterion, values: Floats) -> float:
        weight = 0.0
        for value in values:
            weight += value
        return weight - values[heaviest(values)]

    @staticmethod
    @subroutine
    def gains(table: Table, side: int, first: int, reach: int, out: Floats) -> None:
        below, whole = table.below, table.whole
        majority = whole[FIRST + heaviest(whole[FIRST : table.n_measures])]
        for g in range(first, first + len(out)):
            # A gain needs the children to choose different classes.
            best, most_left, most_right = majority, -np.inf, -np.inf
            for m in range(FIRST, table.n_measures):
                more = table.missing[m] if side else 0.0
                on_left, on_right = below[m, g + reach] + more, whole[m] - (below[m, g] + more)
                best = max(best, on_left + most_right, on_right + most_left)
                most_left, most_right = max(most_left, on_left), max(most_right, on_right)
            out[g - first] = best - majority

    @staticmethod
    @kernel
    def cut_gains(criterion: Any, table: Table, side: int, first: int, out: Floats) -> None:
        criterion.gains(table, side, first, signed(0), out)

    @staticmethod
    @kernel
    def bounds(criterion: Any, table: Table, side: int, out: Floats) -> None:
        criterion.gains(table, side, signed(0), signed(1), out)

    @staticmethod
    @kernel
    def branch_gain(criterion: Criterion, table: Table, branch: Floats) -> float:
        own, whole = branch[FIRST : table.n_measures], table.whole[FIRST : table.n_measures]
        return max(own[heaviest(own)], 0.0) - own[heaviest(whole)]


class Agreement(Misclassification):
    """For surrogates, whose classes are a primary's branches and whose sides are directions."""

    @staticmethod
    @subroutine
    def gains(table: Table, side: int, first: int, reach: int, out: Floats) -> None:
        majority, other = max(table.node[FIRST], table.node[FIRST + 1]), FIRST + 1 - side
        left, right = table.below[FIRST + side][first + reach :], table.below[other][first:]
        for g in range(len(out)):
            out[g] = left[g] + (table.whole[other] - right[g]) - majority
