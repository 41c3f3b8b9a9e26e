"""The splits of C4.5 and ID3: a branch for every level, or one cut."""

from typing import Any

import numpy as np

from dtree.criteria.entropy import information
from dtree.data.blocks import Rows
from dtree.histogram.table import WEIGHT
from dtree.native.jit import subroutine
from dtree.native.machine import signed
from dtree.native.struct import Ints
from dtree.splits.gains import score_cuts
from dtree.splits.per_feature.scorer import MultiwayScorer, begin_feature, term
from dtree.splits.per_feature.search import PerFeatureSearch, load_groups, values_in

TOLERANCE = 1e-6
_SIDE_SHARE, _SIDE_CAP = 0.1, 25.0


@subroutine
def _propose_levels(search: "QuinlanSearch", n: int, split: Any, parts: np.ndarray) -> float:
    """Returns the split information of the rows with a value, or -1 if there is no split."""
    table, bins, below = search.table, search.bins, search.table.below
    begin_feature(search.scorer)
    gain, bits, n_heavy = 0.0, 0.0, 0
    for g in range(n):
        weight = below[WEIGHT, g + 1] - below[WEIGHT, g]
        gain += term(search.scorer, below, g, g + 1, g < 0)
        bits += information(weight, table.node[WEIGHT])
        n_heavy += weight > search.least_weight - TOLERANCE
    if n_heavy < 2:
        return -1.0
    first, nominal = bins.start[split.feature] + 1, bins.nominal[split.feature]
    split.gain, split.n_branches = max(gain, 0.0), bins.start[split.feature + 1] - first
    split.size = split.n_branches - 1 + nominal
    for i in range(split.size):
        parts[i, 0] = bins.low[first + i + 1 - nominal]
        parts[i, 1] = i if nominal else bins.high[first + i]
    return bits


@subroutine
def _propose_cut(search: "QuinlanSearch", n: int, split: Any, parts: np.ndarray) -> float:
    table, weights = search.table, search.table.below[WEIGHT]
    known, whole = table.whole[WEIGHT], table.node[WEIGHT]
    least = _SIDE_SHARE * known / search.layout.n_classes
    least = search.least_weight if least <= search.least_weight else min(least, _SIDE_CAP)
    score_cuts(table, search.settings, signed(1), n - 1)
    chosen, best, n_cuts = 0, 0.0, 0.0
    for cut in range(1, n):
        if min(weights[cut], known - weights[cut]) > least - TOLERANCE:
            n_cuts += (values_in(search, cut - 1) + values_in(search, cut)) / 2
            if table.gains[0, cut] > best + TOLERANCE * whole:
                chosen, best = cut, table.gains[0, cut]
    if chosen == 0 or best - np.log2(n_cuts) < TOLERANCE * whole:
        return -1.0
    split.gain, split.n_branches, split.size = best - np.log2(n_cuts), 2, 1
    parts[0, 0], parts[0, 1] = search.low[chosen], search.high[chosen - 1]
    return information(weights[chosen], whole) + information(known - weights[chosen], whole)


@subroutine
def _propose(
    search: "QuinlanSearch",
    slot: int,
    feature: int,
    rows: Rows,
    indices: np.ndarray,
    split: Any,
    parts: np.ndarray,
) -> None:
    table, whole = search.table, search.table.node[WEIGHT]
    n = load_groups(search, slot, feature, rows, indices)
    if n < 2:
        return
    if search.by_level[feature]:
        bits = _propose_levels(search, n, split, parts)
    else:
        bits = _propose_cut(search, n, split, parts)
    if bits > 0:
        bits += information(whole - table.whole[WEIGHT], whole)
        split.worth = split.gain / (bits if len(search.averaged) else whole)


class QuinlanSearch(PerFeatureSearch):
    """Ranks by gain ratio if `averaged` is given, as C4.5 does, and otherwise by gain, as ID3."""

    by_level: Ints  # Whether each feature gets a branch for every level.
    least_weight: float
    scorer: MultiwayScorer

    propose = staticmethod(_propose)

    def add_scratch(self) -> None:
        super().add_scratch()
        self.scorer = MultiwayScorer(self.table, self.settings, 0, 0)
