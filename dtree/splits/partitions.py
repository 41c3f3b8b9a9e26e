"""Divides a table's groups among several branches.

Every criterion is a sum of one term for each branch, so a move changes two terms only.
"""

import numpy as np

from dtree.native.jit import inline, subroutine
from dtree.native.machine import signed, unsigned
from dtree.native.numerics import log
from dtree.native.struct import Floats, Floats2D, Ints, Ints2D, Struct
from dtree.splits.criteria import CHI_SQUARE, ENTROPY, MISCLASSIFICATION, SQUARED_ERROR, Rules
from dtree.splits.subsets import TIE
from dtree.splits.table import FIRST, ROWS, WEIGHT, Table

BITS_PER_NAT = float(1 / np.log(2))


class Divider(Struct):
    table: Table
    rules: Rules
    # Of the feature, by measure: its amount for each unit of weight, and its term's factor.
    means: Floats
    factors: Floats
    stop: int  # The measures from here on need no term.
    # A division into runs: run r is the groups cuts[r] to cuts[r + 1].
    cuts: Ints
    trial_cuts: Ints
    merged: Ints2D  # Row r has the cuts at which merging left r runs.
    # Any other division.
    branch: Ints  # Of each group.
    trial_branch: Ints
    pools: Floats2D  # (measures, 1 + branches) Zeros, and then each branch's sums.
    # Scratch.
    before: Ints
    after: Ints
    losses: Ints
    winners: Ints

    def __init__(self, table: Table, rules: Rules, most_groups: int, most_branches: int) -> None:
        n_measures, size = len(table.node), most_groups + 2
        super().__init__(
            table=table,
            rules=rules,
            means=np.zeros(n_measures),
            factors=np.zeros(n_measures),
            merged=np.zeros((most_branches + 1, most_branches + 1), np.int64),
            pools=np.zeros((n_measures, most_branches + 1)),
            winners=np.empty(2 * size, np.int64),
        )
        self.cuts, self.trial_cuts = np.zeros((2, most_branches + 1), np.int64)
        by_group = np.empty((5, size), np.int64)
        self.branch, self.trial_branch, self.before, self.after, self.losses = by_group


@subroutine
def begin_feature(divider: Divider) -> None:
    """Two classes have proportional quadratic terms, so one stands for both."""
    table, criterion = divider.table, divider.rules.criterion
    quadratic = criterion not in (ENTROPY, MISCLASSIFICATION)
    pair = quadratic and criterion != SQUARED_ERROR and table.n_measures == FIRST + 2
    divider.stop = FIRST + 1 if pair or criterion == SQUARED_ERROR else table.n_measures
    majority = FIRST
    for m in range(FIRST, divider.stop):
        divider.means[m] = mean = table.whole[m] / table.whole[WEIGHT]
        divider.factors[m] = 2.0 if pair else 1.0
        if criterion == CHI_SQUARE:
            variance = mean * (1 - mean) if pair else mean
            divider.factors[m] = 1 / variance if variance > 0 else 0.0
        majority = m if table.whole[m] > table.whole[majority] else majority
    if criterion == MISCLASSIFICATION:
        divider.factors[majority] = 0.0


@subroutine
def _class_term(divider: Divider, sums: np.ndarray, a: int, b: int, joins: bool) -> float:
    missing, total, usual = divider.table.missing, 0.0, 0.0
    weight = sums[WEIGHT, b] - sums[WEIGHT, a] + (missing[WEIGHT] if joins else 0.0)
    for m in range(FIRST, divider.stop):
        own = sums[m, b] - sums[m, a] + (missing[m] if joins else 0.0)
        expected = weight * divider.means[m]
        if divider.rules.criterion == MISCLASSIFICATION:
            total, usual = max(total, own), usual if divider.factors[m] else own
        elif divider.rules.criterion != ENTROPY:
            total += divider.factors[m] * (own - expected) ** 2 / weight if weight > 0 else 0.0
        elif own > 0 and expected > 0:
            total += BITS_PER_NAT * own * log(own / expected)
    return total - usual


@inline
def has_one_term(divider: Divider) -> bool:
    return divider.stop == FIRST + 1 and divider.rules.criterion < ENTROPY


@inline
def term(divider: Divider, sums: np.ndarray, a: int, b: int, joins: bool) -> float:
    """What a branch adds to the gain, if it has sums[:, b] - sums[:, a] and perhaps the missing."""
    if joins or not has_one_term(divider):
        return _class_term(divider, sums, a, b, joins)
    weight = sums[WEIGHT, unsigned(b)] - sums[WEIGHT, unsigned(a)]
    excess = sums[FIRST, unsigned(b)] - sums[FIRST, unsigned(a)] - weight * divider.means[FIRST]
    return divider.factors[FIRST] * excess * excess / weight if weight > 0 else 0.0


@inline
def large_enough(divider: Divider, sums: np.ndarray, a: int, b: int, joins: bool) -> bool:
    rows = sums[ROWS, unsigned(b)] - sums[ROWS, unsigned(a)]
    weight = sums[WEIGHT, unsigned(b)] - sums[WEIGHT, unsigned(a)]
    if joins:
        rows, weight = rows + divider.table.missing[ROWS], weight + divider.table.missing[WEIGHT]
    return (rows >= divider.rules.min_rows_leaf) & (weight >= divider.rules.min_weight_leaf)


@inline
def allowed_term(divider: Divider, sums: np.ndarray, a: int, b: int, joins: bool) -> float:
    if not large_enough(divider, sums, a, b, joins):
        return -np.inf
    return term(divider, sums, a, b, joins)


@inline
def improves(gain: float, best: float) -> bool:
    return gain > best * (1 + TIE) if best > 0 else gain > best


@subroutine
def _pour(divider: Divider, g: int, branch: int, sign: float) -> None:
    below = divider.table.below
    for m in range(divider.stop):
        divider.pools[m, 1 + branch] += sign * (below[m, g + 1] - below[m, g])


@subroutine
def _pool_term(divider: Divider, branch: int) -> float:
    return allowed_term(divider, divider.pools, signed(0), 1 + branch, branch < 0)


@subroutine
def pool(divider: Divider, branch: np.ndarray, n: int, n_branches: int) -> float:
    """Add up each branch's groups in `pools`, and return the gain."""
    for m in range(divider.stop):
        for b in range(n_branches):
            divider.pools[m, 1 + b] = 0.0
    for g in range(n):
        _pour(divider, g, branch[g], 1.0)
    gain = 0.0
    for b in range(n_branches):
        gain += _pool_term(divider, b)
    return gain


@subroutine
def try_all_sets(divider: Divider, n: int, n_branches: int) -> float:
    """Leave the best division of n groups into sets in `branch`, and return its gain.

    Branches are numbered as they first appear, so each division comes up once.
    """
    trial, opened, best, g = divider.trial_branch, divider.before, -np.inf, 1
    trial[0], trial[1], opened[1] = 0, -1, 1
    while g:
        trial[g] += 1
        n_open = max(opened[g], trial[g] + 1)
        if trial[g] > min(opened[g], n_branches - 1):
            g -= 1
        elif n_open + (n - 1 - g) < n_branches:
            continue
        elif g < n - 1:
            g += 1
            trial[g], opened[g] = -1, n_open
        else:
            gain = pool(divider, trial, n, n_branches)
            if improves(gain, best):
                best = gain
                for i in range(n):
                    divider.branch[i] = trial[i]
    return best


@subroutine
def move_groups(divider: Divider, n: int, n_branches: int) -> float:
    """Move one group at a time to its best branch while the gain rises, and return the gain."""
    branch, reached = divider.branch, -np.inf
    while True:
        gain = pool(divider, branch, n, n_branches)
        if not improves(gain, reached):
            return gain
        reached = gain
        for g in range(n):
            home = branch[g]
            best = _pool_term(divider, home)
            _pour(divider, g, home, -1.0)
            best += TIE * gain + divider.table.negligible - _pool_term(divider, home)
            for other in range(n_branches):
                if other != home:
                    without = _pool_term(divider, other)
                    _pour(divider, g, other, 1.0)
                    rise = _pool_term(divider, other) - without
                    _pour(divider, g, other, -1.0)
                    if rise > best:
                        best, branch[g] = rise, other
            _pour(divider, g, branch[g], 1.0)
