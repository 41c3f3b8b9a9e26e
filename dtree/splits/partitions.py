"""Divides a table's groups among several branches.

Every criterion is a sum of one term for each branch, so a move changes two terms only.
"""

import numpy as np

from dtree.native.jit import inline, subroutine
from dtree.native.machine import bits_of, signed, unsigned
from dtree.native.numerics import log
from dtree.native.struct import Floats, Floats2D, Ints, Ints2D, Struct
from dtree.splits.criteria import CHI_SQUARE, ENTROPY, MISCLASSIFICATION, SQUARED_ERROR, Rules
from dtree.splits.subsets import TIE
from dtree.splits.table import FIRST, ROWS, WEIGHT, Table
from dtree.tree.keys import LARGEST, MISSING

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
def term(divider: Divider, sums: np.ndarray, a: int, b: int, joins: bool) -> float:
    """What a branch adds to the gain, if it has sums[:, b] - sums[:, a] and perhaps the missing."""
    if joins or divider.stop > FIRST + 1 or divider.rules.criterion >= ENTROPY:
        return _class_term(divider, sums, a, b, joins)
    weight = sums[WEIGHT, unsigned(b)] - sums[WEIGHT, unsigned(a)]
    excess = sums[FIRST, unsigned(b)] - sums[FIRST, unsigned(a)] - weight * divider.means[FIRST]
    return divider.factors[FIRST] * excess * excess / weight if weight > 0 else 0.0


@inline
def _large_enough(divider: Divider, sums: np.ndarray, a: int, b: int, joins: bool) -> bool:
    rows = sums[ROWS, unsigned(b)] - sums[ROWS, unsigned(a)]
    weight = sums[WEIGHT, unsigned(b)] - sums[WEIGHT, unsigned(a)]
    if joins:
        rows, weight = rows + divider.table.missing[ROWS], weight + divider.table.missing[WEIGHT]
    return (rows >= divider.rules.min_rows_leaf) & (weight >= divider.rules.min_weight_leaf)


@inline
def _allowed_term(divider: Divider, sums: np.ndarray, a: int, b: int, joins: bool) -> float:
    if not _large_enough(divider, sums, a, b, joins):
        return -np.inf
    return term(divider, sums, a, b, joins)


@inline
def improves(gain: float, best: float) -> bool:
    return gain > best * (1 + TIE) if best > 0 else gain > best


@subroutine
def _runs_gain(divider: Divider, cuts: np.ndarray, n_runs: int, host: int) -> float:
    """Run `host` takes the missing values. If that is n_runs, they are a branch of their own."""
    below, gain = divider.table.below, 0.0
    for r in range(n_runs + (host == n_runs)):
        gain += _allowed_term(divider, below, cuts[r], cuts[min(r + 1, n_runs)], r == host)
    return gain


@subroutine
def try_all_runs(divider: Divider, n: int, n_runs: int, host: int) -> float:
    """Leave the best division of n groups into runs in `cuts`, and return its gain."""
    trial, best = divider.trial_cuts, -np.inf
    for r in range(n_runs):
        trial[r] = r
    trial[n_runs] = n
    while True:
        gain = _runs_gain(divider, trial, n_runs, host)
        if improves(gain, best):
            best = gain
            for r in range(n_runs + 1):
                divider.cuts[r] = trial[r]
        last = n_runs - 1
        while last and trial[last] == n - (n_runs - last):
            last -= 1
        if last == 0:
            return best
        trial[last] += 1
        for r in range(last + 1, n_runs):
            trial[r] = trial[r - 1] + 1


@subroutine
def _loss(divider: Divider, cut: int) -> int:
    """A key that sorts as the gain lost with a cut does. Runs too small for a leaf come first."""
    below, a, b, no = divider.table.below, divider.before[cut], divider.after[cut], cut < 0
    loss = term(divider, below, a, cut, no) + term(divider, below, cut, b, no)
    key = bits_of(max(loss - term(divider, below, a, b, no), 0.0) + 0.0)
    if _large_enough(divider, below, a, cut, no) and _large_enough(divider, below, cut, b, no):
        return key
    return key + MISSING


@inline
def _play(losses: np.ndarray, winners: np.ndarray, match: int) -> None:
    left, right = winners[unsigned(2 * match)], winners[unsigned(2 * match + 1)]
    winners[unsigned(match)] = right if losses[unsigned(right)] < losses[unsigned(left)] else left


@subroutine
def merge_runs(divider: Divider, n: int) -> None:
    """Fill `merged` by joining, again and again, the two neighbouring runs that lose least."""
    before, after, losses, winners = divider.before, divider.after, divider.losses, divider.winners
    for cut in range(n):
        before[cut], after[cut], winners[n + cut] = cut - 1, cut + 1, cut
        losses[cut] = _loss(divider, cut) if cut else LARGEST
    for match in range(n - 1, 0, -1):  # A tournament, whose winner is the cheapest cut.
        _play(losses, winners, match)
    for n_runs in range(n, 1, -1):
        if n_runs < len(divider.merged):
            kept = divider.merged[n_runs]
            for r in range(n_runs):
                kept[r + 1] = after[kept[r]]
        cut = winners[1]
        a, b = before[cut], after[cut]
        after[a], before[b] = b, a
        for changed in (cut, a, b):
            if 0 < changed < n:
                losses[changed] = LARGEST if changed == cut else _loss(divider, changed)
                match = (n + changed) >> 1
                while match:
                    _play(losses, winners, match)
                    match >>= 1


@subroutine
def _best_cut(divider: Divider, a: int, b: int, held: int, left: bool, right: bool) -> int:
    """The best cut between a and b, or `held` if none beats it. A side may take the missing."""
    below, best = divider.table.below, -np.inf
    if held:
        best = _allowed_term(divider, below, a, held, left)
        best += _allowed_term(divider, below, held, b, right)
    for cut in range(a + 1, b):
        gain = _allowed_term(divider, below, a, cut, left)
        gain += _allowed_term(divider, below, cut, b, right)
        if improves(gain, best) and gain > divider.table.negligible:
            best, held = gain, cut
    return held


@subroutine
def _jump(divider: Divider, n_runs: int, host: int, gain: float) -> bool:
    """Move a cut past its neighbours, into another run, if that beats this gain."""
    cuts, trial = divider.cuts, divider.trial_cuts
    for run in range(n_runs):
        new = _best_cut(divider, cuts[run], cuts[run + 1], signed(0), run < 0, run < 0)
        for dropped in range(1, n_runs if new else 0):
            n = 0
            for r in range(n_runs + 1):
                if r != dropped:
                    trial[n], n = cuts[r], n + 1
                if r == run:
                    trial[n], n = new, n + 1
            if improves(_runs_gain(divider, trial, n_runs, host), gain):
                for r in range(n_runs):
                    cuts[r] = trial[r]
                return True
    return False


@subroutine
def move_cuts(divider: Divider, n_runs: int, host: int) -> float:
    """From the merged runs, move one cut at a time to a better place while the gain rises."""
    cuts = divider.cuts
    for r in range(n_runs + 1):
        cuts[r] = divider.merged[n_runs, r]
    while True:
        r, n_settled = 1, 0
        while n_settled < n_runs - 1:
            held = cuts[r]
            cuts[r] = _best_cut(divider, cuts[r - 1], cuts[r + 1], held, host == r - 1, host == r)
            r, n_settled = r % (n_runs - 1) + 1, n_settled + 1 if cuts[r] == held else 1
        gain = _runs_gain(divider, cuts, n_runs, host)
        if not _jump(divider, n_runs, host, max(gain, divider.table.negligible)):
            return gain


@subroutine
def _pour(divider: Divider, g: int, branch: int, sign: float) -> None:
    below = divider.table.below
    for m in range(divider.stop):
        divider.pools[m, 1 + branch] += sign * (below[m, g + 1] - below[m, g])


@subroutine
def _pool_term(divider: Divider, branch: int) -> float:
    return _allowed_term(divider, divider.pools, signed(0), 1 + branch, branch < 0)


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
