"""Divides ordered groups into runs: in every way, or by merging groups and moving cuts."""

import numpy as np

from dtree.criteria.quadratic import quadratic_term
from dtree.histogram.table import FIRST, ROWS, WEIGHT
from dtree.native.jit import inline, subroutine
from dtree.native.machine import bits_of, choose, float_of, signed, unsigned
from dtree.native.numerics import copy_to
from dtree.splits.per_feature.scorer import MultiwayScorer, allowed_term, is_leaf_sized, term
from dtree.splits.rules import TIE, allowed, improves, leaf_limits
from dtree.tree.keys import LARGEST, MISSING


@subroutine
def _runs_gain(scorer: MultiwayScorer, cuts: np.ndarray, n_runs: int, with_missing: int) -> float:
    """Missing values join run `with_missing` or, if that is n_runs, are a branch of their own."""
    below, gain = scorer.table.below, 0.0
    for r in range(n_runs + (with_missing == n_runs)):
        gain += allowed_term(scorer, below, cuts[r], cuts[min(r + 1, n_runs)], r == with_missing)
    return gain


@inline
def _score_plain_cuts(scorer: MultiwayScorer, a: int, b: int, gains: np.ndarray) -> None:
    """The gain of each cut from a on, for one quadratic term, in a loop that vectorises."""
    below, mean, factor = scorer.table.below, scorer.table.means[FIRST], scorer.factor
    rows, weight, own, n = below[ROWS][a:], below[WEIGHT][a:], below[FIRST][a:], b - a
    first, last = (rows[0], weight[0], own[0]), (rows[n], weight[n], own[n])
    limits, all_rows, whole = leaf_limits(scorer.settings), last[0] - first[0], last[1] - first[1]
    for i in range(n):
        left, right = weight[i] - first[1], last[1] - weight[i]
        gain = quadratic_term(factor, own[i] - first[2], left, mean)
        gain += quadratic_term(factor, last[2] - own[i], right, mean)
        gains[i] = choose(allowed(limits, rows[i] - first[0], left, all_rows, whole), gain, -1.0)


@subroutine
def _best_cut(scorer: MultiwayScorer, a: int, b: int, held: int, left: bool, right: bool) -> int:
    """The lowest best cut between a and b, or `held` if none beats it.

    `left` and `right` say whether that side takes the missing values.
    """
    table, gains, best = scorer.table, scorer.table.spare[0][: b - a], signed(-1)
    if left or right or scorer.factor < 0:
        for cut in range(a, b):
            gain = allowed_term(scorer, table.below, a, cut, left)
            gain += allowed_term(scorer, table.below, cut, b, right)
            gains[cut - a] = max(gain, 0.0) if gain > -np.inf and cut > a else -1.0
    else:
        _score_plain_cuts(scorer, a, b, gains)
    for i in range(len(gains)):
        best = max(best, bits_of(gains[i]))  # Non-negative floats sort as their bits do.
    if best < 0:
        return held
    enough, i = max(float_of(best) * (1 - TIE) - table.negligible, 0.0), 0
    if held and gains[held - a] >= max(enough * (1 - TIE), 0.0):
        return held
    while gains[unsigned(i)] < enough:
        i += 1
    return a + i


@subroutine
def try_all_runs(scorer: MultiwayScorer, n: int, n_runs: int, with_missing: int) -> float:
    """Leave the best division of n groups into runs in `cuts`, and return its gain."""
    trial, best, end = scorer.trial_cuts, -np.inf, n_runs - 1
    for r in range(n_runs):
        trial[r] = r
    trial[n_runs] = n
    while True:
        if end:
            start = trial[end - 1]
            trial[end] = _best_cut(
                scorer, start, n, start + 1, with_missing == end - 1, with_missing == end
            )
        gain = _runs_gain(scorer, trial, n_runs, with_missing)
        if improves(gain, best):
            best = gain
            copy_to(scorer.cuts, trial[: n_runs + 1])
        last = max(end - 1, 0)
        while last and trial[last] == n - (n_runs - last):
            last -= 1
        if last == 0:
            return best
        trial[last] += 1
        for r in range(last + 1, end):
            trial[r] = trial[r - 1] + 1


@subroutine
def _loss(scorer: MultiwayScorer, cut: int) -> int:
    """A key that sorts as the gain lost with a cut does. Runs too small for a leaf come first."""
    below, a, b, no = scorer.table.below, scorer.before[cut], scorer.after[cut], cut < 0
    loss = term(scorer, below, a, cut, no) + term(scorer, below, cut, b, no)
    key = bits_of(max(loss - term(scorer, below, a, b, no), 0.0) + 0.0)
    if is_leaf_sized(scorer, below, a, cut, no) and is_leaf_sized(scorer, below, cut, b, no):
        return key
    return key + MISSING


@inline
def _play(losses: np.ndarray, winners: np.ndarray, match: int) -> None:
    left, right = winners[unsigned(2 * match)], winners[unsigned(2 * match + 1)]
    winners[unsigned(match)] = choose(losses[unsigned(right)] < losses[unsigned(left)], right, left)


@subroutine
def merge_runs(scorer: MultiwayScorer, n: int) -> None:
    """Fill `merged` by joining, again and again, the two neighbouring runs that lose least."""
    before, after, losses, winners = scorer.before, scorer.after, scorer.losses, scorer.winners
    for cut in range(n):
        before[cut], after[cut], winners[n + cut] = cut - 1, cut + 1, cut
        losses[cut] = _loss(scorer, cut) if cut else LARGEST
    for match in range(n - 1, 0, -1):  # A tournament, whose winner is the cheapest cut.
        _play(losses, winners, match)
    for n_runs in range(n, 1, -1):
        if n_runs < len(scorer.merged):
            kept = scorer.merged[n_runs]
            for r in range(n_runs):
                kept[r + 1] = after[kept[r]]
        cut = winners[1]
        a, b = before[cut], after[cut]
        after[a], before[b] = b, a
        for changed in (cut, a, b):
            if 0 < changed < n:
                losses[changed] = LARGEST if changed == cut else _loss(scorer, changed)
                match = (n + changed) >> 1
                while match:
                    _play(losses, winners, match)
                    match >>= 1


@subroutine
def _jump(scorer: MultiwayScorer, n_runs: int, with_missing: int, gain: float) -> bool:
    """Move a cut past its neighbours, into another run, if that beats this gain."""
    cuts, trial = scorer.cuts, scorer.trial_cuts
    for run in range(n_runs):
        new = _best_cut(scorer, cuts[run], cuts[run + 1], signed(0), run < 0, run < 0)
        for dropped in range(1, n_runs if new else 0):
            n = 0
            for r in range(n_runs + 1):
                if r != dropped:
                    trial[n], n = cuts[r], n + 1
                if r == run:
                    trial[n], n = new, n + 1
            if improves(_runs_gain(scorer, trial, n_runs, with_missing), gain):
                copy_to(cuts, trial[:n_runs])
                return True
    return False


@subroutine
def move_cuts(scorer: MultiwayScorer, n_runs: int, with_missing: int) -> float:
    """From the merged runs, move one cut at a time to a better place while the gain rises."""
    cuts = scorer.cuts
    copy_to(cuts, scorer.merged[n_runs][: n_runs + 1])
    while True:
        r, n_settled = 1, 0
        while n_settled < n_runs - 1:
            held = cuts[r]
            cuts[r] = _best_cut(
                scorer, cuts[r - 1], cuts[r + 1], held, with_missing == r - 1, with_missing == r
            )
            r, n_settled = r % (n_runs - 1) + 1, n_settled + 1 if cuts[r] == held else 1
        gain = _runs_gain(scorer, cuts, n_runs, with_missing)
        if not _jump(scorer, n_runs, with_missing, max(gain, scorer.table.negligible)):
            return gain
