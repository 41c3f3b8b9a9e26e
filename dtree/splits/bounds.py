"""The most that any cut inside a group of values could gain."""

import numpy as np

from dtree.native.jit import inline, subroutine
from dtree.native.machine import bits_of, choose, float_of, signed
from dtree.splits.criteria import (
    MISCLASSIFICATION,
    SQUARED_ERROR,
    Rules,
    add_terms,
    count_terms,
    fill,
    majority_gains,
)
from dtree.splits.table import FIRST, ROWS, WEIGHT, Table


@inline
def _raise_to(values: np.ndarray, others: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = choose(others[i] > values[i], others[i], values[i])


@subroutine
def _class_bounds(table: Table, rules: Rules, side: int, out: np.ndarray) -> None:
    """Inside a group, a class's term ranges over a parallelogram, and peaks at a corner.

    The corners put on the left none of the group, all of it, only that class, or all but it.
    """
    n, weight = len(out), table.below[WEIGHT]
    corner, terms, peak = table.spare[0][:n], table.spare[1][: n + 1], table.spare[2][: n + 1]
    fill(out, 0.0)
    for m in range(FIRST, FIRST + count_terms(table, rules.criterion)):
        own = table.below[m]
        fill(terms, 0.0)
        add_terms(table, rules, m, side, own, weight, terms)
        for g in range(n):
            peak[g] = choose(terms[g] > terms[g + 1], terms[g], terms[g + 1])
        for only in range(2):
            start, sign = weight[1 - only :], 2.0 * only - 1
            for g in range(n):
                corner[g], terms[g] = start[g] + sign * (own[g + 1] - own[g]), 0.0
            add_terms(table, rules, m, side, own[only:], corner, terms[:n])
            _raise_to(peak[:n], terms)
        for g in range(n):
            out[g] += peak[g]


@subroutine
def _sum_bounds(table: Table, rules: Rules, side: int, out: np.ndarray) -> None:
    """The tighter of two bounds on the drop in squared error.

    By Cauchy-Schwarz, a partial sum strays at most sqrt(weight x scatter) / 2 from the straight
    line across the group; the gain peaks at a corner of that band. And no cut can do better than
    separating the rows below, the rows above, and each of the group's own rows.
    """
    n, rows, weight = len(out), table.below[ROWS], table.below[WEIGHT]
    sums, squares = table.below[FIRST], table.below[FIRST + 1]
    whole, total = table.whole[WEIGHT], table.whole[FIRST]
    more_sum, more = (table.missing[FIRST], table.missing[WEIGHT]) if side else (0.0, 0.0)
    mean = total / whole
    for g in range(n):
        own, own_sum, slack = (
            weight[g + 1] - weight[g],
            sums[g + 1] - sums[g],
            rows[g + 1] - rows[g],
        )
        slack = 4 * table.step * slack + 1e-15 * (abs(sums[g]) + abs(sums[g + 1]))
        scatter = squares[g + 1] - squares[g] - own_sum * own_sum / own
        scatter = choose(scatter > 0, scatter, 0.0) + slack + 1e-14 * squares[g + 1]
        stray = np.sqrt(own * scatter) / 2 + slack
        left, right = weight[g] + more, whole - (weight[g + 1] + more)
        # The left child's sum about the node's mean, at each end of the group.
        before = sums[g] + more_sum - mean * left
        after = sums[g + 1] + more_sum - mean * (left + own)
        first = (abs(before) + stray) ** 2 * whole / (left * (right + own))
        second = (abs(after) + stray) ** 2 * whole / (right * (left + own))
        band = choose((left > 0) & (right > 0), choose(first > second, first, second), np.inf)
        apart = scatter + (after - before) ** 2 / own
        apart += choose(left > 0, before * before / left, 0.0)
        apart += choose(right > 0, after * after / right, 0.0)
        out[g] = choose(own > 0, choose(band < apart, band, apart), np.inf)


@subroutine
def bound_groups(table: Table, rules: Rules, n: int) -> float:
    """Fill the bounds of n groups, with -1 where no cut inside is allowed; returns the highest."""
    bounds, rows, other = table.bounds[:n], table.below[ROWS], table.spare[3][:n]
    for side in range(table.n_sides):
        out = other if side else bounds
        if rules.criterion >= MISCLASSIFICATION:
            majority_gains(table, rules, side, signed(1), out)
        elif rules.criterion == SQUARED_ERROR:
            _sum_bounds(table, rules, side, out)
        else:
            _class_bounds(table, rules, side, out)
        if side:
            _raise_to(bounds, other)
    fewest = rules.min_rows_leaf - table.missing[ROWS] * rules.learn_missing
    most, negligible = table.whole[ROWS] - rules.min_rows_leaf, table.negligible
    least = negligible / 2 if rules.needs_gain else -np.inf
    best = signed(-1)
    for g in range(n):
        possible = (rows[g + 1] - rows[g] > 1) & (rows[g + 1] > fewest) & (rows[g] < most)
        outward = abs(bounds[g]) * (1 + 1e-9) + 100 * negligible
        bounds[g] = bound = choose(possible & (bounds[g] > least), outward, -1.0)
        best = max(best, bits_of(bound))
    return float_of(best) if best >= 0 else -1.0
