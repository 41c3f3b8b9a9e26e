"""The best way to divide a nominal feature's levels in two."""

import numpy as np

from dtree.histogram.layout import Layout, value_of
from dtree.histogram.table import FIRST, ROWS, WEIGHT, Table, accumulate
from dtree.native.jit import inline, subroutine
from dtree.native.machine import lowest_bit, signed, unsigned
from dtree.native.numerics import copy_to, mix, sort_order, sort_spread, uniform, zero
from dtree.splits.gains import first_tie, score_cuts
from dtree.splits.rules import ties
from dtree.splits.settings import Settings
from dtree.tree.keys import LARGEST, float_key

ALL_SUBSETS_UP_TO = 12
_CLASS_ORDERS = 8


@subroutine
def best_subset(
    table: Table, layout: Layout, settings: Settings, stats: np.ndarray, n: int, seed: int
) -> tuple[float, int]:
    """The gain and missing side of the best division of the n groups, left in `table.sides`.

    For two classes or a number, the best is a prefix of the levels sorted by their mean. For more
    classes, few levels are divided in every way, and many are sorted in several ways.
    """
    copy_to(table.levels, table.groups[:n])
    if settings.for_surrogates:
        return _follow_majorities(table, layout, stats, n), 0
    if settings.random_cuts:
        return _random_subset(table, layout, settings, stats, n, seed)
    n_classes = table.n_measures - FIRST if layout.n_classes else 1
    shuffled = table.node[ROWS] < settings.rows_to_rank_level * n
    if n_classes > 2 and n <= ALL_SUBSETS_UP_TO and not shuffled:
        return _all_subsets(table, layout, settings, stats, n)
    n_orders = 1 if n_classes <= 2 or shuffled else 1 + min(n_classes, _CLASS_ORDERS)
    best, best_side = -1.0, 0
    for attempt in range(n_orders):
        if shuffled:
            for g in range(n):
                table.groups[g] = mix(seed, table.levels[g])
            sort_spread(table.groups[:n], table.keys, table.order)
        else:
            _rank_levels(table, layout, stats, n, attempt if n_classes > 2 else 1)
            sort_order(table.keys, table.order, n)
        for g in range(n):
            table.groups[g] = table.levels[table.order[g]]
        accumulate(table, layout, stats, table.zeros, n)
        gain = score_cuts(table, settings, signed(1), n)
        if gain >= 0 and not ties(best, gain):
            cut, best_side = first_tie(table, gain)
            best = gain
            for g in range(n):
                table.sides[table.order[g]] = g >= cut
    return best, best_side


@inline
def level_lot(seed: int, level: int) -> int:
    return mix(seed, level) >> 11


@inline
def last_left_lot(seed: int, low: int, high: int) -> int:
    return low + signed(uniform(seed, signed(-1)) * (high - low))


@subroutine
def _random_subset(
    table: Table, layout: Layout, settings: Settings, stats: np.ndarray, n: int, seed: int
) -> tuple[float, int]:
    """Give each level a random number, and cut those at a uniform draw from their range."""
    keys, low, high = table.keys, LARGEST, 0
    for g in range(n):
        keys[g] = level_lot(seed, table.levels[g])
        low, high = min(low, keys[g]), max(high, keys[g])
    threshold, cut, last = last_left_lot(seed, low, high), 0, n - 1
    for g in range(n):
        table.sides[g] = side = keys[g] > threshold
        table.groups[unsigned(cut)] = table.groups[unsigned(last)] = table.levels[g]
        cut, last = cut + 1 - side, last - side
    accumulate(table, layout, stats, table.zeros, cut)
    gain = score_cuts(table, settings, cut, cut)
    return gain, signed(gain >= 0 and not ties(table.gains[0, cut], gain))


@subroutine
def keep_one_cut(table: Table, n: int, cut: int) -> float:
    """Rule out every other cut, and return this one's gain."""
    best = -1.0
    for side in range(table.n_sides):
        gains = table.gains[side]
        kept = gains[cut]
        for g in range(n + 1):
            gains[g] = -1.0
        gains[cut], best = kept, max(best, kept)
    return best


@inline
def _level_weight(table: Table, layout: Layout, stats: np.ndarray) -> float:
    if not layout.n_classes:
        return value_of(layout, stats, signed(0))
    weight = 0.0
    for m in range(FIRST, table.n_measures):
        weight += value_of(layout, stats, table.quantities[m])
    return weight


@subroutine
def _rank_levels(table: Table, layout: Layout, stats: np.ndarray, n: int, attempt: int) -> None:
    """Key the levels by their share of a class or, at attempt 0, by their principal component."""
    weights, scores, axis = table.spare[4], table.spare[5], table.spare[0]
    for g in range(n):
        level = stats[table.levels[g]]
        weights[g] = _level_weight(table, layout, level)
        quantity = table.quantities[FIRST + max(attempt - 1, 0)]
        scores[g] = value_of(layout, level, quantity) / weights[g]
    # Power iteration on the weighted covariance of the levels' class shares.
    for _ in range(8 if attempt == 0 else 0):
        mean, total, norm = 0.0, 0.0, 1e-300
        for g in range(n):
            mean, total = mean + weights[g] * scores[g], total + weights[g]
        for m in range(FIRST, table.n_measures):
            axis[m] = 0.0
            for g in range(n):
                own = value_of(layout, stats[table.levels[g]], table.quantities[m])
                axis[m] += own * (scores[g] - mean / total)
            norm += abs(axis[m])
        for g in range(n):
            scores[g] = 0.0
            for m in range(FIRST, table.n_measures):
                scores[g] += axis[m] * value_of(layout, stats[table.levels[g]], table.quantities[m])
            scores[g] /= norm * weights[g]
    for g in range(n):
        table.keys[g] = float_key(scores[g])


@subroutine
def _all_subsets(
    table: Table, layout: Layout, settings: Settings, stats: np.ndarray, n: int
) -> tuple[float, int]:
    """Score the subsets in Gray-code order, as if each were a cut, and last of all the full set."""
    last, running, below = 1 << (n - 1), table.stats, table.below
    zero(running)
    members = 0
    for cut in range(1, last + 1):
        changed = 1 << lowest_bit(cut) if cut < last else members ^ (2 * last - 1)
        members ^= changed
        while changed:
            g = lowest_bit(changed)
            changed &= changed - 1
            level, sign = stats[table.levels[g]], 2 * ((members >> g) & 1) - 1
            for stat in range(len(level)):
                running[stat] += sign * level[stat]
        below[ROWS, cut], below[WEIGHT, cut] = 0.0, 0.0
        for m in range(FIRST, table.n_measures):
            below[m, cut] = value_of(layout, running, table.quantities[m])
            below[WEIGHT, cut] += below[m, cut]
            below[ROWS, cut] += running[table.quantities[m] * layout.words] & layout.count_mask
    best, side = score_cuts(table, settings, signed(1), last), 0
    if best >= 0:
        cut, side = first_tie(table, best)
        members = cut ^ (cut >> 1) if cut < last else 2 * last - 1
        for g in range(n):
            table.sides[g] = 1 - ((members >> g) & 1)
    return best, side


@subroutine
def _follow_majorities(table: Table, layout: Layout, stats: np.ndarray, n: int) -> float:
    """A surrogate sends each level where most of its weight went, or with the most of all."""
    usual, agreeing = table.whole[FIRST + 1] >= table.whole[FIRST], 0.0
    for g in range(n):
        level = stats[table.levels[g]]
        left, right = value_of(layout, level, signed(0)), value_of(layout, level, signed(1))
        table.sides[g] = usual if left == right else right > left
        agreeing += max(left, right)
    gain = agreeing - max(table.node[FIRST], table.node[FIRST + 1])
    return gain if gain > 1000 * table.negligible else -1.0
