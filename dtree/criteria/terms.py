"""Gains that are sums over the classes, of a term that depends only on the left child's weight
and its weight of that class, and is convex in the two.

Such a criterion gives `count_terms(table)` and `term(criterion, own, left, total, whole, pair)`,
where `total` and `whole` are `own` and `left` for both children, and `pair` says that there are
two classes.
"""

from typing import Any

from dtree.histogram.table import FIRST, WEIGHT, Table
from dtree.native.jit import kernel, subroutine
from dtree.native.machine import choose
from dtree.native.numerics import zero
from dtree.native.struct import Floats


@subroutine
def _add_terms(
    criterion: Any, table: Table, m: int, side: int, own: Floats, weight: Floats, out: Floats
) -> None:
    total, whole, pair = table.whole[m], table.whole[WEIGHT], table.n_measures == FIRST + 2
    more_own, more = (table.missing[m], table.missing[WEIGHT]) if side else (0.0, 0.0)
    for g in range(len(out)):
        out[g] += criterion.term(criterion, own[g] + more_own, weight[g] + more, total, whole, pair)


@kernel
def term_gains(criterion: Any, table: Table, side: int, first: int, out: Floats) -> None:
    zero(out)
    for m in range(FIRST, FIRST + criterion.count_terms(table)):
        _add_terms(
            criterion, table, m, side, table.below[m][first:], table.below[WEIGHT][first:], out
        )


@kernel
def corner_bounds(criterion: Any, table: Table, side: int, out: Floats) -> None:
    """Inside a group, a class's term ranges over a parallelogram, and peaks at a corner.

    The corners put on the left none of the group, all of it, only that class, or all but it.
    """
    n, weight = len(out), table.below[WEIGHT]
    corner, terms, peak = table.spare[0][:n], table.spare[1][: n + 1], table.spare[2][: n + 1]
    zero(out)
    for m in range(FIRST, FIRST + criterion.count_terms(table)):
        own = table.below[m]
        zero(terms)
        _add_terms(criterion, table, m, side, own, weight, terms)
        for g in range(n):
            peak[g] = choose(terms[g] > terms[g + 1], terms[g], terms[g + 1])
        for only in range(2):
            start, sign = weight[1 - only :], 2.0 * only - 1
            for g in range(n):
                corner[g], terms[g] = start[g] + sign * (own[g + 1] - own[g]), 0.0
            _add_terms(criterion, table, m, side, own[only:], corner, terms[:n])
            for g in range(n):
                peak[g] = choose(terms[g] > peak[g], terms[g], peak[g])
        for g in range(n):
            out[g] += peak[g]
