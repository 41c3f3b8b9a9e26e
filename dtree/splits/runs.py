"""Divides ordered groups into runs: in every way, or by merging groups and moving cuts."""

import numpy as np

from dtree.native.jit import inline, subroutine
from dtree.native.machine import bits_of, choose, float_of, signed, unsigned
from dtree.splits.partitions import (
    Divider,
    allowed_term,
    has_one_term,
    improves,
    large_enough,
    term,
)
from dtree.splits.subsets import TIE
from dtree.splits.table import FIRST, ROWS, WEIGHT
from dtree.tree.keys import LARGEST, MISSING


@subroutine
def _runs_gain(divider: Divider, cuts: np.ndarray, n_runs: int, host: int) -> float:
    """Run `host` takes the missing values. If that is n_runs, they are a branch of their own."""
    below, gain = divider.table.below, 0.0
    for r in range(n_runs + (host == n_runs)):
        gain += allowed_term(divider, below, cuts[r], cuts[min(r + 1, n_runs)], r == host)
    return gain


@inline
def _score_plain_cuts(divider: Divider, a: int, b: int, gains: np.ndarray) -> None:
    """The gain of each cut from a on, for one quadratic term, in a loop that vectorises."""
    below, mean, factor = divider.table.below, divider.means[FIRST], divider.factors[FIRST]
    rows, weight, own = below[ROWS][a:], below[WEIGHT][a:], below[FIRST][a:]
    fewest, lightest, n = divider.rules.min_rows_leaf, divider.rules.min_weight_leaf, b - a
    first, last = (rows[0], weight[0], own[0]), (rows[n], weight[n], own[n])
    for i in range(n):
        left, right = weight[i] - first[1], last[1] - weight[i]
        x, y = own[i] - first[2] - left * mean, last[2] - own[i] - right * mean
        allowed = (rows[i] - first[0] >= fewest) & (last[0] - rows[i] >= fewest)
        allowed &= (left >= lightest) & (right >= lightest) & (left * right > 0)
        gains[i] = choose(allowed, factor * (x * x * right + y * y * left) / (left * right), -1.0)


@subroutine
def _best_cut(divider: Divider, a: int, b: int, held: int, left: bool, right: bool) -> int:
    """The lowest best cut between a and b, or `held` if none beats it.

    `left` and `right` say whether that side takes the missing values.
    """
    table, gains, best = divider.table, divider.table.spare[0][: b - a], signed(-1)
    if left or right or not has_one_term(divider):
        for cut in range(a, b):
            gain = allowed_term(divider, table.below, a, cut, left)
            gain += allowed_term(divider, table.below, cut, b, right)
            gains[cut - a] = max(gain, 0.0) if gain > -np.inf and cut > a else -1.0
    else:
        _score_plain_cuts(divider, a, b, gains)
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
def try_all_runs(divider: Divider, n: int, n_runs: int, host: int) -> float:
    """Leave the best division of n groups into runs in `cuts`, and return its gain."""
    trial, best, end = divider.trial_cuts, -np.inf, n_runs - 1
    for r in range(n_runs):
        trial[r] = r
    trial[n_runs] = n
    while True:
        if end:
            start = trial[end - 1]
            trial[end] = _best_cut(divider, start, n, start + 1, host == end - 1, host == end)
        gain = _runs_gain(divider, trial, n_runs, host)
        if improves(gain, best):
            best = gain
            for r in range(n_runs + 1):
                divider.cuts[r] = trial[r]
        last = max(end - 1, 0)
        while last and trial[last] == n - (n_runs - last):
            last -= 1
        if last == 0:
            return best
        trial[last] += 1
        for r in range(last + 1, end):
            trial[r] = trial[r - 1] + 1


@subroutine
def _loss(divider: Divider, cut: int) -> int:
    """A key that sorts as the gain lost with a cut does. Runs too small for a leaf come first."""
    below, a, b, no = divider.table.below, divider.before[cut], divider.after[cut], cut < 0
    loss = term(divider, below, a, cut, no) + term(divider, below, cut, b, no)
    key = bits_of(max(loss - term(divider, below, a, b, no), 0.0) + 0.0)
    if large_enough(divider, below, a, cut, no) and large_enough(divider, below, cut, b, no):
        return key
    return key + MISSING


@inline
def _play(losses: np.ndarray, winners: np.ndarray, match: int) -> None:
    left, right = winners[unsigned(2 * match)], winners[unsigned(2 * match + 1)]
    winners[unsigned(match)] = choose(losses[unsigned(right)] < losses[unsigned(left)], right, left)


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
