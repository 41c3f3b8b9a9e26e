"""What the cuts of a table gain, and the most that any cut inside its groups could."""

import numpy as np

from dtree.criteria.base import Criterion
from dtree.histogram.table import FIRST, ROWS, WEIGHT, Table, set_means
from dtree.native.jit import subroutine
from dtree.native.machine import bits_of, choose, float_of, signed
from dtree.splits.monotonic import constrain_bounds, constrain_cuts, is_constrained
from dtree.splits.rules import TIE, allowed, large_enough, leaf_limits, ties
from dtree.splits.settings import Settings


@subroutine
def _rescore_light(table: Table, criterion: Criterion, side: int, first: int, last: int) -> None:
    """Score again the cuts whose right child is too light to be the whole less the left."""
    set_means(table)
    branch, has_missing = table.branch, table.n_sides == 2 and table.missing[ROWS] > 0
    for g in range(max(first, table.first_light), min(last + 1, table.first_light + table.n_light)):
        gain, is_judged = 0.0, True
        for right in range(2):
            for m in range(WEIGHT, FIRST + 1):
                branch[m] = table.above[m, g] if right else table.below[m, g]
                branch[m] += table.missing[m] if has_missing and side != right else 0.0
            gain += criterion.branch_gain(criterion, table, branch)
            # A deviance has a rule of its own for a child of zeros.
            is_judged &= criterion.power == 0 or branch[FIRST] > 0
        if is_judged:
            table.gains[side, g] = gain


@subroutine
def score_cuts(table: Table, settings: Settings, first: int, last: int) -> float:
    """Fill the gains of the cuts `first` to `last`; returns the best, or -1 if none is allowed."""
    if settings.for_surrogates:
        table.n_sides = 2
    rows, weight = table.below[ROWS][first:], table.below[WEIGHT][first:]
    limits, all_rows, whole = leaf_limits(settings), table.whole[ROWS], table.whole[WEIGHT]
    negligible, nothing = table.negligible, -1.0 if settings.needs_gain else 0.0
    # Non-negative floats sort as their bits do, and a maximum of those vectorises.
    best = signed(-1)
    for side in range(table.n_sides):
        gains = table.gains[side][first : last + 1]
        settings.criterion.cut_gains(settings.criterion, table, side, first, gains)
        if table.n_light:
            _rescore_light(table, settings.criterion, side, first, last)
        joins = side and settings.learn_missing
        more_rows, more = (table.missing[ROWS], table.missing[WEIGHT]) if joins else (0.0, 0.0)
        for g in range(len(gains)):
            valid = allowed(limits, rows[g] + more_rows, weight[g] + more, all_rows, whole)
            gains[g] = gain = choose(valid, choose(gains[g] > negligible, gains[g], nothing), -1.0)
            best = max(best, bits_of(gain))
    if is_constrained(settings):
        return constrain_cuts(table, settings, first, last)
    return float_of(best) if best >= 0 else -1.0


@subroutine
def bound_groups(table: Table, settings: Settings, n: int) -> float:
    """Fill the bounds of n groups, with -1 where no cut inside is allowed; returns the highest."""
    bounds, rows, other = table.bounds[:n], table.below[ROWS], table.spare[3][:n]
    for side in range(table.n_sides):
        settings.criterion.bounds(settings.criterion, table, side, other if side else bounds)
        for g in range(n * side):
            bounds[g] = choose(other[g] > bounds[g], other[g], bounds[g])
    for cut in range(max(table.first_light, 1), table.first_light + table.n_light):
        bounds[cut - 1] = np.inf  # A bound is a difference too.
    limits, best = leaf_limits(settings), signed(-1)
    more = table.missing[ROWS] * settings.learn_missing
    negligible, all_rows = table.negligible, table.whole[ROWS]
    least = negligible / 2 if settings.needs_gain else -np.inf
    for g in range(n):
        possible = (rows[g + 1] - rows[g] > 1) & (bounds[g] > least)
        possible &= large_enough(limits, rows[g + 1] + more - 1, np.inf)
        possible &= large_enough(limits, all_rows - rows[g] - 1, np.inf)
        bounds[g] = bound = choose(possible, abs(bounds[g]) * (1 + 1e-9) + 100 * negligible, -1.0)
        best = max(best, bits_of(bound))
    if is_constrained(settings):
        return constrain_bounds(table, settings, n)
    return float_of(best) if best >= 0 else -1.0


@subroutine
def first_tie(table: Table, best: float) -> tuple[int, int]:
    """The lowest cut, and then the side, whose gain ties with the best of the table."""
    near, right, left = best * (1 - 2 * TIE), table.gains[0], table.gains[table.n_sides - 1]
    cut = 1
    while True:
        if (right[cut] >= near) | (left[cut] >= near):
            for side in range(table.n_sides):
                if ties(table.gains[side, cut], best):
                    return cut, side
        cut += 1
