"""Divides a table's groups among several branches.

Every criterion is a sum of one term for each branch, so a move changes two terms only.
"""

import numpy as np

from dtree.criteria.quadratic import quadratic_term
from dtree.histogram.table import FIRST, ROWS, WEIGHT, Table, set_means
from dtree.native.jit import inline, subroutine
from dtree.native.machine import signed, unsigned
from dtree.native.numerics import copy_to
from dtree.native.struct import Floats2D, Ints, Ints2D, Struct
from dtree.splits.rules import TIE, improves, large_enough, leaf_limits
from dtree.splits.settings import Settings


class MultiwayScorer(Struct):
    table: Table
    settings: Settings
    factor: float  # The criterion's `lone_factor` for the feature.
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

    def __init__(
        self, table: Table, settings: Settings, most_groups: int, most_branches: int
    ) -> None:
        n_measures, size = len(table.node), most_groups + 2
        super().__init__(table=table, settings=settings)
        self.allocate(np.zeros, most_branches + 1, "cuts", "trial_cuts")
        self.allocate(np.zeros, (most_branches + 1, most_branches + 1), "merged")
        self.allocate(np.zeros, (n_measures, most_branches + 1), "pools")
        self.allocate(np.empty, size, "branch", "trial_branch", "before", "after", "losses")
        self.allocate(np.empty, 2 * size, "winners")


@subroutine
def begin_feature(scorer: MultiwayScorer) -> None:
    table, criterion = scorer.table, scorer.settings.criterion
    set_means(table)
    scorer.factor = criterion.lone_factor(criterion, table)
    scorer.stop = FIRST + 1 if scorer.factor >= 0 else table.n_measures


@inline
def _between(
    scorer: MultiwayScorer, sums: np.ndarray, m: int, a: int, b: int, joins: bool
) -> float:
    own = sums[unsigned(m), unsigned(b)] - sums[unsigned(m), unsigned(a)]
    return own + scorer.table.missing[m] if joins else own


@subroutine
def _any_term(scorer: MultiwayScorer, sums: np.ndarray, a: int, b: int, joins: bool) -> float:
    table, criterion = scorer.table, scorer.settings.criterion
    for m in range(scorer.stop):
        table.branch[m] = _between(scorer, sums, m, a, b, joins)
    return criterion.branch_gain(criterion, table, table.branch)


@inline
def term(scorer: MultiwayScorer, sums: np.ndarray, a: int, b: int, joins: bool) -> float:
    """What a branch adds to the gain, if it has sums[:, b] - sums[:, a] and perhaps the missing."""
    if joins or scorer.factor < 0:
        return _any_term(scorer, sums, a, b, joins)
    own = _between(scorer, sums, signed(FIRST), a, b, joins)
    weight = _between(scorer, sums, signed(WEIGHT), a, b, joins)
    return quadratic_term(scorer.factor, own, weight, scorer.table.means[FIRST])


@inline
def is_leaf_sized(scorer: MultiwayScorer, sums: np.ndarray, a: int, b: int, joins: bool) -> bool:
    rows = _between(scorer, sums, signed(ROWS), a, b, joins)
    weight = _between(scorer, sums, signed(WEIGHT), a, b, joins)
    return large_enough(leaf_limits(scorer.settings), rows, weight)


@inline
def allowed_term(scorer: MultiwayScorer, sums: np.ndarray, a: int, b: int, joins: bool) -> float:
    return term(scorer, sums, a, b, joins) if is_leaf_sized(scorer, sums, a, b, joins) else -np.inf


@subroutine
def _pour(scorer: MultiwayScorer, g: int, branch: int, sign: float) -> None:
    below = scorer.table.below
    for m in range(scorer.stop):
        scorer.pools[m, 1 + branch] += sign * (below[m, g + 1] - below[m, g])


@subroutine
def _pool_term(scorer: MultiwayScorer, branch: int) -> float:
    return allowed_term(scorer, scorer.pools, signed(0), 1 + branch, branch < 0)


@subroutine
def pool(scorer: MultiwayScorer, branch: np.ndarray, n: int, n_branches: int) -> float:
    """Add up each branch's groups in `pools`, and return the gain."""
    for m in range(scorer.stop):
        for b in range(n_branches):
            scorer.pools[m, 1 + b] = 0.0
    for g in range(n):
        _pour(scorer, g, branch[g], 1.0)
    gain = 0.0
    for b in range(n_branches):
        gain += _pool_term(scorer, b)
    return gain


@subroutine
def try_all_sets(scorer: MultiwayScorer, n: int, n_branches: int) -> float:
    """Leave the best division of n groups into sets in `branch`, and return its gain.

    Branches are numbered as they first appear, so each division comes up once.
    """
    trial, opened, best, g = scorer.trial_branch, scorer.before, -np.inf, 1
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
            gain = pool(scorer, trial, n, n_branches)
            if improves(gain, best):
                best = gain
                copy_to(scorer.branch, trial[:n])
    return best


@subroutine
def move_groups(scorer: MultiwayScorer, n: int, n_branches: int) -> float:
    """Move one group at a time to its best branch while the gain rises, and return the gain."""
    branch, reached = scorer.branch, -np.inf
    while True:
        gain = pool(scorer, branch, n, n_branches)
        if not improves(gain, reached):
            return gain
        reached = gain
        for g in range(n):
            home = branch[g]
            best = _pool_term(scorer, home)
            _pour(scorer, g, home, -1.0)
            best += TIE * gain + scorer.table.negligible - _pool_term(scorer, home)
            for other in range(n_branches):
                if other != home:
                    without = _pool_term(scorer, other)
                    _pour(scorer, g, other, 1.0)
                    rise = _pool_term(scorer, other) - without
                    _pour(scorer, g, other, -1.0)
                    if rise > best:
                        best, branch[g] = rise, other
            _pour(scorer, g, branch[g], 1.0)
