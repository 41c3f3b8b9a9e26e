"""What a cut gains.

Gains are in units of weight x impurity. Most criteria are sums, over the classes, of a term that
depends only on the left child's weight and its weight of that class, and is convex in the two.
"""

from typing import Any

import numpy as np

from dtree.native.jit import inline, subroutine
from dtree.native.machine import bits_of, choose, float_of, signed
from dtree.native.numerics import log
from dtree.native.struct import Floats2D, Struct
from dtree.splits.table import FIRST, ROWS, WEIGHT, Table

GINI, CHI_SQUARE, SQUARED_ERROR, NEWTON, ENTROPY, MISCLASSIFICATION, AGREEMENT = range(7)
_BITS_PER_NAT = float(1 / np.log(2))


class Rules(Struct):
    """What a split is judged by, and when growth stops."""

    criterion: int
    l2: float  # NEWTON's penalty on the square of a leaf's value.
    exact: bool  # Whether to look inside bins.
    small: bool  # Whether the table is so small that all splits, not only primaries, are exact.
    learn_missing: bool
    fallback: int  # Otherwise, where rows with no value go: HEAVIEST, STAY or SPREAD.
    n_ranked: int  # Splits recorded for a node: the primary and its competitors.
    max_features: int
    random_cuts: bool
    rows_to_rank_level: int  # With fewer for each level on average, levels are shuffled instead.
    needs_gain: bool  # Whether a split that gains nothing is no split.
    max_depth: int
    min_rows_split: int
    min_rows_leaf: int
    min_weight_leaf: float
    max_leaves: int  # 0 for no limit.
    min_path_worth: float  # Of a split's worth less its node's `log_paths`.
    # Per unit of the root's weight:
    min_gain: float
    min_risk: float  # A node that risks no more than this stays a leaf; 0 for no such rule.
    min_relative_gain: float  # Of the node's own weight x impurity.
    costs: Floats2D  # (true, predicted) risk for each unit of a class's weight.


@inline
def _surprise(observed: float, expected: float) -> float:
    ratio = choose((observed > 0) & (expected > 0), observed / expected, 1.0)
    return observed * log(ratio) - (observed - expected)


@inline
def count_terms(table: Table, criterion: int) -> int:
    """Two classes have proportional quadratic terms, so one stands for both."""
    if criterion in (SQUARED_ERROR, NEWTON) or (criterion != ENTROPY and table.n_measures == 4):
        return 1
    return table.n_measures - FIRST


@inline
def mean_gap(own: Any, total: float, left: Any, right: Any) -> Any:
    """The difference of the children's means, times both their weights."""
    return own * right - (total - own) * left


@subroutine
def _square_gains(table: Table, criterion: int, side: int, first: int, out: np.ndarray) -> None:
    """The sum of the terms of Gini or squared error, with one division for all the classes."""
    whole, weight = table.whole[WEIGHT], table.below[WEIGHT][first:]
    more = table.missing[WEIGHT] if side else 0.0
    for m in range(FIRST, FIRST + count_terms(table, criterion)):
        own, total = table.below[m][first:], table.whole[m]
        more_own = table.missing[m] if side else 0.0
        for g in range(len(out)):
            gap = mean_gap(own[g] + more_own, total, weight[g] + more, whole - (weight[g] + more))
            out[g] += gap * gap
    factor = (2 if table.n_measures == 4 and criterion == GINI else 1) / whole
    for g in range(len(out)):
        both = (weight[g] + more) * (whole - (weight[g] + more))
        out[g] = choose(both > 0, factor * out[g] / both, 0.0)


@subroutine
def add_terms(
    table: Table,
    rules: Rules,
    m: int,
    side: int,
    own: np.ndarray,
    weight: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add measure m's term for left children with these amounts of it and these weights."""
    total, whole, criterion = table.whole[m], table.whole[WEIGHT], rules.criterion
    more_own, more = (table.missing[m], table.missing[WEIGHT]) if side else (0.0, 0.0)
    if criterion == ENTROPY:
        share = total / whole
        for g in range(len(out)):
            left, left_own = weight[g] + more, own[g] + more_own
            out[g] += _BITS_PER_NAT * (
                _surprise(left_own, share * left)
                + _surprise(total - left_own, share * (whole - left))
            )
    elif criterion == NEWTON:
        l2 = rules.l2
        for g in range(len(out)):
            left, right = weight[g] + more + l2, whole - (weight[g] + more) + l2
            a, b = own[g] + more_own, total - (own[g] + more_own)
            out[g] += (a * a * right + b * b * left) / (left * right) - total * total / (whole + l2)
    else:
        factor, pair = 1 / whole, table.n_measures == 4
        if criterion == CHI_SQUARE:
            spread = total * (whole - total) / whole if pair else total
            factor = 1 / spread if spread > 0 else 0.0
        elif pair:
            factor = 2 / whole
        for g in range(len(out)):
            left, left_own = weight[g] + more, own[g] + more_own
            right = whole - left
            gap = mean_gap(left_own, total, left, right)
            out[g] += choose(left * right > 0, factor * gap * gap / (left * right), 0.0)


@subroutine
def majority_gains(table: Table, rules: Rules, side: int, reach: int, out: np.ndarray) -> None:
    """Gains in correctly classified weight, with `reach` groups counted on both sides."""
    below, whole = table.below, table.whole
    if rules.criterion == AGREEMENT:  # The two sides are the two directions of a surrogate.
        majority = max(table.node[FIRST], table.node[FIRST + 1])
        left, right = below[FIRST + side][reach:], below[FIRST + 1 - side]
        for g in range(len(out)):
            out[g] = left[g] + (whole[FIRST + 1 - side] - right[g]) - majority
        return
    majority = 0.0
    for m in range(FIRST, table.n_measures):
        majority = max(majority, whole[m])
    for g in range(len(out)):
        # A gain needs the children to choose different classes.
        best, most_left, most_right = majority, -np.inf, -np.inf
        for m in range(FIRST, table.n_measures):
            more = table.missing[m] if side else 0.0
            on_left, on_right = below[m, g + reach] + more, whole[m] - (below[m, g] + more)
            best = max(best, on_left + most_right, on_right + most_left)
            most_left, most_right = max(most_left, on_left), max(most_right, on_right)
        out[g] = best - majority


@inline
def fill(values: np.ndarray, value: float) -> None:
    for i in range(len(values)):
        values[i] = value


@subroutine
def score_cuts(table: Table, rules: Rules, first: int, last: int) -> float:
    """Fill the gains of the cuts `first` to `last`; returns the best, or -1 if none is allowed."""
    if rules.criterion == AGREEMENT:
        table.n_sides = 2
    rows, weight = table.below[ROWS][first:], table.below[WEIGHT][first:]
    negligible, nothing = table.negligible, -1.0 if rules.needs_gain else 0.0
    # Non-negative floats sort as their bits do, and a maximum of integers vectorises.
    best = signed(-1)
    for side in range(table.n_sides):
        gains = table.gains[side][first : last + 1]
        if rules.criterion >= MISCLASSIFICATION:
            majority_gains(table, rules, side, signed(0), table.gains[side][: last + 1])
        elif rules.criterion in (GINI, SQUARED_ERROR):
            fill(gains, 0.0)
            _square_gains(table, rules.criterion, side, first, gains)
        else:
            fill(gains, 0.0)
            for m in range(FIRST, FIRST + count_terms(table, rules.criterion)):
                add_terms(table, rules, m, side, table.below[m][first:], weight, gains)
        joins = side and rules.learn_missing
        more_rows, more = (table.missing[ROWS], table.missing[WEIGHT]) if joins else (0.0, 0.0)
        fewest = rules.min_rows_leaf - more_rows
        most = table.whole[ROWS] - rules.min_rows_leaf - more_rows
        lightest, heaviest = -np.inf, np.inf
        if rules.min_weight_leaf:
            lightest = rules.min_weight_leaf - more
            heaviest = table.whole[WEIGHT] - rules.min_weight_leaf - more
        for g in range(len(gains)):
            allowed = (rows[g] >= fewest) & (rows[g] <= most)
            allowed &= (weight[g] >= lightest) & (weight[g] <= heaviest)
            gains[g] = gain = choose(
                allowed, choose(gains[g] > negligible, gains[g], nothing), -1.0
            )
            best = max(best, bits_of(gain))
    return float_of(best) if best >= 0 else -1.0


@subroutine
def impurity(criterion: int, values: np.ndarray) -> float:
    """The weight x impurity of a node with these quantities."""
    if criterion in (SQUARED_ERROR, NEWTON):
        return max(values[2] - values[1] * values[1] / values[0], 0.0) if values[0] > 0 else 0.0
    weight, largest, total = 0.0, 0.0, 0.0
    for value in values:
        weight, largest = weight + value, max(largest, value)
    if criterion >= MISCLASSIFICATION:
        return weight - largest
    if criterion != ENTROPY:
        for value in values:
            total += value * (weight - value) / weight
        return total if weight > 0 else 0.0
    for value in values:
        if value > 0:
            total += _BITS_PER_NAT * value * log(weight / value)
    return total
