"""Splits with any number of branches, ranked by their gain, gain ratio or logworth."""

from typing import Any

import numpy as np

from dtree.criteria.base import GAIN_RATIO, LOGWORTH
from dtree.criteria.entropy import information
from dtree.data.blocks import Rows
from dtree.histogram.table import FIRST, WEIGHT, accumulate, set_node
from dtree.native.jit import inline, subroutine
from dtree.native.machine import signed
from dtree.native.numerics import copy_to, sort_order
from dtree.native.struct import Floats2D, Indices
from dtree.splits.categories import best_subset
from dtree.splits.gains import score_cuts
from dtree.splits.monotonic import clipped_drop, in_order, is_constrained, kept_gain
from dtree.splits.per_feature.runs import merge_runs, move_cuts, try_all_runs
from dtree.splits.per_feature.scorer import (
    MultiwayScorer,
    begin_feature,
    move_groups,
    pool,
    try_all_sets,
)
from dtree.splits.per_feature.search import (
    PerFeatureSearch,
    commit_candidates,
    load_groups,
    open_per_feature,
    values_in,
)
from dtree.splits.per_feature.significance import chi_square_logworth, f_logworth, log_choose
from dtree.splits.rules import improves
from dtree.splits.search import Search, Splits
from dtree.tree.keys import float_key

# What a test needs to know of a feature in a node. Spread is the classes, or the sum of squares.
_LEVELS, _WEIGHT, _SPREAD = range(3)
_open_with_bounds, _commit_refined = Search.open, Search.commit


@subroutine
def _prepare_test(search: "MultiwaySearch", slot: int, feature: int, n: int) -> None:
    table, test = search.table, search.tests[slot * len(search.bins.mask) + feature]
    test[_LEVELS], test[_WEIGHT], test[_SPREAD] = table.n_sides - 1, table.whole[WEIGHT], 0.0
    for g in range(n):
        test[_LEVELS] += values_in(search, g)
    if search.layout.n_classes:
        for m in range(FIRST, table.n_measures):
            test[_SPREAD] += table.whole[m] > 0
    else:
        test[_SPREAD] = table.whole[FIRST + 1] - table.whole[FIRST] ** 2 / table.whole[WEIGHT]


@subroutine
def _logworth(
    search: "MultiwaySearch", slot: int, feature: int, gain: float, n_branches: int
) -> float:
    """With Kass's adjustment; -1 if that is too little for a split."""
    test, df = search.tests[slot * len(search.bins.mask) + feature], n_branches - 1.0
    if gain <= 0 or test[_LEVELS] < n_branches:
        return -1.0
    if search.layout.n_classes:
        worth = chi_square_logworth(gain, df * max(test[_SPREAD] - 1, 1.0))
    else:
        worth = f_logworth(gain / max(test[_SPREAD], gain / 2), df, test[_WEIGHT] - n_branches)
    if search.kass and search.bins.nominal[feature]:
        worth -= search.log_stirling[signed(test[_LEVELS]), n_branches]
    elif search.kass:
        worth -= log_choose(test[_LEVELS] - 1, n_branches - 1)
    return worth if worth >= search.min_logworth else -1.0


@subroutine
def _pool_branches(search: "MultiwaySearch", n: int, n_branches: int, feature: int) -> None:
    table, scorer = search.table, search.scorer
    pool(scorer, scorer.branch, n, n_branches)
    if table.n_sides == 2 and not search.bins.nominal[feature]:
        for m in range(WEIGHT, FIRST + 1):
            scorer.pools[m, 1 + scorer.branch[n]] += table.missing[m]


@subroutine
def _constrained(
    search: "MultiwaySearch", gain: float, n: int, n_branches: int, feature: int
) -> float:
    """The gain that the constraints leave to the scorer's division, or -1."""
    _pool_branches(search, n, n_branches, feature)
    table, pools, last, clipped, free = search.table, search.scorer.pools, 0.0, 0.0, 0.0
    for b in range(n_branches):
        weight, mean = pools[WEIGHT, 1 + b], table.means[FIRST]
        value = pools[FIRST, 1 + b] / weight
        follows = 0 < b <= search.scorer.branch[n - 1]  # The branch of missing values has no order.
        if not in_order(table.direction * follows, last, value):
            return -1.0
        clipped += weight * clipped_drop((table.lowest, table.highest), value, mean)
        free, last = free + weight * (value - mean) ** 2, value
    return kept_gain(max(gain, 0.0), clipped, free)


@subroutine
def _wins(
    search: "MultiwaySearch", slot: int, gain: float, n: int, n_branches: int, split: Any
) -> bool:
    """Whether the scorer's division beats the split. If so, the split takes its figures."""
    table, scorer = search.table, search.scorer
    if gain == -np.inf or (gain <= table.negligible and search.settings.needs_gain):
        return False
    feature = signed(split.feature)
    if is_constrained(search.settings) and n_branches > 2:  # A pair's gain is already amended.
        gain = _constrained(search, gain, n, n_branches, feature)
        if gain < 0:
            return False
    worth = gain = gain if gain > table.negligible else 0.0
    if search.ranking == LOGWORTH:
        worth = _logworth(search, slot, feature, gain, n_branches)
    elif search.ranking == GAIN_RATIO:
        whole = table.node[WEIGHT]
        _pool_branches(search, n, n_branches, feature)
        bits = information(whole - table.whole[WEIGHT], whole)
        for b in range(n_branches):
            bits += information(scorer.pools[WEIGHT, 1 + b], whole)
        worth = gain / bits if bits > 0 else -1.0
    if not improves(worth, split.worth):
        return False
    split.gain, split.worth, split.n_branches = gain, worth, n_branches
    return True


@inline
def _label_runs(scorer: MultiwayScorer, n_runs: int) -> None:
    for r in range(n_runs):
        for g in range(scorer.cuts[r], scorer.cuts[r + 1]):
            scorer.branch[g] = r


@subroutine
def _divide_runs(search: "MultiwaySearch", n: int, n_runs: int, with_missing: int) -> float:
    if n_runs <= 2 or log_choose(n - 1.0, n_runs - 1) <= search.log_limit:
        return try_all_runs(search.scorer, n, n_runs, with_missing)
    if not search.is_merged:
        merge_runs(search.scorer, n)
        search.is_merged = True
    return move_cuts(search.scorer, n_runs, with_missing)


@subroutine
def _best_allowed_cut(search: "MultiwaySearch", n: int, side: int) -> float:
    """As `_divide_runs` for two, among the cuts that keep the constraints."""
    score_cuts(search.table, search.settings, signed(1), n - 1)
    gains, cuts = search.table.gains[side], search.scorer.cuts
    cuts[0], cuts[1], cuts[2] = 0, 1, n
    for cut in range(2, n):
        cuts[1] = cut if improves(gains[cut], gains[cuts[1]]) else cuts[1]
    return gains[cuts[1]] if gains[cuts[1]] >= 0 else -np.inf


@subroutine
def _propose_cuts(
    search: "MultiwaySearch", slot: int, n: int, split: Any, parts: np.ndarray
) -> None:
    scorer, most, learns = search.scorer, search.max_branches, search.table.n_sides == 2
    for n_branches in range(2, most + 1):
        # Missing values join each run in turn, from the last, and then make a branch alone.
        for turn in range(n_branches + 1 if learns else 1):
            n_runs = n_branches - (turn == n_branches)
            with_missing = (n_runs if turn == n_branches else n_runs - 1 - turn) if learns else -1
            if n_runs > n:
                continue
            constrained = is_constrained(search.settings)
            if constrained and n_runs == n_branches == 2:
                gain = _best_allowed_cut(search, n, signed(with_missing == 0))
            else:
                gain = _divide_runs(search, n, n_runs, with_missing)
            if (constrained or search.ranking == GAIN_RATIO) and gain > -np.inf:
                _label_runs(scorer, n_runs)
                scorer.branch[n] = with_missing
            if _wins(search, slot, gain, n, n_branches, split):
                split.size, split.missing = n_runs - 1, with_missing if learns else split.missing
                for r in range(1, n_runs):
                    cut = scorer.cuts[r]
                    parts[r - 1, 0], parts[r - 1, 1] = search.low[cut], search.high[cut - 1]


@subroutine
def _sort_levels(search: "MultiwaySearch", slot: int, n: int) -> None:
    """Put alike levels side by side: by their mean, or by the class that they most favour.

    With two classes or a number, the best division is then one into runs.
    """
    table, below = search.table, search.table.below
    accumulate(table, search.layout, search.histograms[slot], table.zeros, n)
    stop = table.n_measures if table.n_measures > FIRST + 2 else FIRST + 1
    for g in range(n):
        weight, favoured, most = below[WEIGHT, g + 1] - below[WEIGHT, g], 0, -np.inf
        for m in range(FIRST, stop):
            excess = (below[m, g + 1] - below[m, g]) / weight - table.means[m]
            if excess > most:
                favoured, most = m - FIRST, excess
        table.keys[g], table.levels[g] = float_key(favoured + most), table.groups[g]
    sort_order(table.keys, table.order, n)
    for g in range(n):
        table.groups[g] = table.levels[table.order[g]]
    accumulate(table, search.layout, search.histograms[slot], table.zeros, n)


@subroutine
def _propose_sets(
    search: "MultiwaySearch", slot: int, n_levels: int, split: Any, parts: np.ndarray
) -> None:
    table, scorer, branch = search.table, search.scorer, search.scorer.branch
    n, histogram = n_levels + table.n_sides - 1, search.histograms[slot]
    pair_gain, side = best_subset(
        table, search.layout, search.settings, histogram, n_levels, signed(0)
    )
    copy_to(table.groups, table.levels[:n_levels])
    table.groups[n_levels], table.sides[n_levels] = search.bins.start[split.feature], 1 - side
    _sort_levels(search, slot, n)
    for n_branches in range(2, min(search.max_branches, n) + 1):
        if n_branches == 2:
            gain = pair_gain if pair_gain >= 0 else -np.inf
            for g in range(n):
                branch[g] = table.sides[table.order[g]]
        elif search.log_stirling[n, n_branches] <= search.log_limit:
            gain = try_all_sets(scorer, n, n_branches)
        elif _divide_runs(search, n, n_branches, signed(-1)) > -np.inf:
            _label_runs(scorer, n_branches)
            gain = move_groups(scorer, n, n_branches)
        else:
            continue
        if _wins(search, slot, gain, n, n_branches, split):
            # Number three or more branches by their first levels, so that missing alone is last.
            unsorted, numbers, n_numbered = scorer.trial_branch, scorer.trial_cuts, 0
            for g in range(n):
                unsorted[table.order[g]], numbers[branch[g]] = branch[g], -1
            if n_branches == 2:
                numbers[0], numbers[1] = 0, 1
            for g in range(n):
                if numbers[unsorted[g]] < 0:
                    numbers[unsorted[g]], n_numbered = n_numbered, n_numbered + 1
                if g < n_levels:
                    parts[g, 0], parts[g, 1] = search.low[g], numbers[unsorted[g]]
                else:
                    split.missing = numbers[unsorted[g]]
            split.size = n_levels


@subroutine
def _propose(
    search: "MultiwaySearch",
    slot: int,
    feature: int,
    rows: Rows,
    indices: np.ndarray,
    split: Any,
    parts: np.ndarray,
) -> None:
    n = load_groups(search, slot, feature, rows, indices)
    if n + search.table.n_sides <= 2:
        return
    if search.ranking == LOGWORTH:
        _prepare_test(search, slot, feature, n)
    begin_feature(search.scorer)
    search.is_merged = False
    if search.bins.nominal[feature]:
        _propose_sets(search, slot, n, split, parts)
    else:
        _propose_cuts(search, slot, n, split, parts)


@inline
def _refines(search: "MultiwaySearch") -> bool:
    """A two-way logworth rises with the gain, so bounds can find the exact best among bins."""
    all_values = search.most_values > 0 and search.settings.exact
    return search.ranking == LOGWORTH and search.max_branches == 2 and not all_values


@subroutine
def _two_way_worth(search: "MultiwaySearch", slot: int, feature: int, gain: float) -> float:
    return _logworth(search, slot, feature, gain, signed(2)) if gain < np.inf else gain


@subroutine
def _open(search: "MultiwaySearch", slot: int, first: int) -> bool:
    if not _refines(search):
        return open_per_feature(search, slot, first)
    set_node(search.table, search.layout, search.totals[slot])
    for feature in search.order[slot][first : search.n_drawn[slot]]:
        n = load_groups(search, slot, feature, search.no_rows, search.no_indices)
        _prepare_test(search, slot, feature, n)
    return _open_with_bounds(search, slot, first)


@subroutine
def _commit(
    search: "MultiwaySearch",
    slot: int,
    rows: Rows,
    indices: np.ndarray,
    shares: np.ndarray,
    out: Splits,
) -> int:
    if _refines(search):
        return _commit_refined(search, slot, rows, indices, shares, out)
    return commit_candidates(search, slot, rows, indices, shares, out)


class MultiwaySearch(PerFeatureSearch):
    ranking: int
    kass: bool
    min_logworth: float
    log_limit: float  # log10 of the most divisions that are all tried.
    log_stirling: Floats2D
    tests: Floats2D  # (slots x features, 3)
    # Scratch.
    scorer: MultiwayScorer
    is_merged: bool
    no_rows: Rows
    no_indices: Indices

    worth = staticmethod(_two_way_worth)
    open = staticmethod(_open)
    commit = staticmethod(_commit)
    propose = staticmethod(_propose)

    def prepare(self, histograms: np.ndarray) -> None:
        super().prepare(histograms)
        self.tests = np.zeros((self.best.size, 3))

    def add_scratch(self) -> None:
        super().add_scratch()
        self.scorer = MultiwayScorer(self.table, self.settings, self.most_groups, self.max_branches)
        self.no_rows = Rows()
