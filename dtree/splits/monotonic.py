"""What monotonic constraints take from a cut's gain.

A value here is the first measure over the weight: a scaled mean, a Newton step, or the share of
the first of two classes. On a constrained feature, the children's values must be in order. On any
feature they will be clipped to the node's limits, so a cut keeps only that share of its gain which
clipping leaves of its drop in squared error. No gain rises, so every bound still holds.
"""

import numpy as np

from dtree.criteria.tweedie import scatter_of
from dtree.histogram.table import FIRST, ROWS, WEIGHT, Table
from dtree.native.jit import inline, subroutine
from dtree.native.machine import choose
from dtree.splits.settings import Settings

_ROUNDING = 1e-9


@inline
def is_constrained(settings: Settings) -> bool:
    return len(settings.directions) > 0 and not settings.for_surrogates


@inline
def in_order(direction: int, left: float, right: float) -> bool:
    return (direction == 0) | (direction * (right - left) >= 0)


@inline
def clipped_drop(limits: tuple[float, float], value: float, mean: float) -> float:
    """What a unit of a branch's weight gains in squared error, with its value and the whole's
    mean both clipped. Where the limits do not bind, it is exactly (value - mean)²."""
    own, shared = min(max(value, limits[0]), limits[1]), min(max(mean, limits[0]), limits[1])
    return (own - shared) * ((value - shared) + (value - own))


@inline
def kept_gain(gain: float, clipped: float, free: float) -> float:
    """Given a split's drops in squared error with clipping and without; -1 if it has no effect."""
    return choose(clipped >= free, gain, choose(clipped > 0, gain * (clipped / free), -1.0))


@subroutine
def constrain_cuts(table: Table, settings: Settings, first: int, last: int) -> float:
    """Amend the gains of the cuts `first` to `last`, and return the best."""
    total, whole, l2, best = table.whole[FIRST], table.whole[WEIGHT], settings.criterion.l2, -1.0
    rows, sums, weight = table.below[ROWS], table.below[FIRST], table.below[WEIGHT]
    known = table.node[ROWS] - table.missing[ROWS]  # A cut after these only parts off the rest.
    limits, direction = (table.lowest, table.highest), table.direction
    mean = total / (whole + 2 * l2)
    for side in range(table.n_sides):
        gains = table.gains[side]
        more_sum, more = (table.missing[FIRST], table.missing[WEIGHT]) if side else (0.0, 0.0)
        for g in range(first, last + 1):
            own, on_left, on_right = sums[g] + more_sum, weight[g] + more, whole - weight[g] - more
            on_left, on_right = on_left + l2, on_right + l2
            left, right = own / on_left, (total - own) / on_right
            clipped = on_left * clipped_drop(limits, left, mean)
            clipped += on_right * clipped_drop(limits, right, mean)
            free = on_left * (left - mean) ** 2 + on_right * (right - mean) ** 2
            valid = (gains[g] >= 0) & (in_order(direction, left, right) | (rows[g] == known))
            gains[g] = choose(valid, kept_gain(gains[g], clipped, free), -1.0)
        for g in range(first, last + 1):
            best = max(best, gains[g])
    return best


@inline
def _value_range(
    before: float, after: float, start: float, stop: float, stray: float
) -> tuple[float, float]:
    """Of a child whose sum and weight run between two ends, with the sum straying from the line."""
    least = min((before - stray) / start, (after - stray) / stop)
    most = max((before + stray) / start, (after + stray) / stop)
    return least - _ROUNDING * abs(least), most + _ROUNDING * abs(most)


@subroutine
def _constrained_bound(table: Table, settings: Settings, side: int, g: int) -> float:
    sums, weight, bound = table.below[FIRST], table.below[WEIGHT], table.bounds[g]
    total, whole = table.whole[FIRST], table.whole[WEIGHT]
    more_sum, more = (table.missing[FIRST], table.missing[WEIGHT]) if side else (0.0, 0.0)
    before, after = sums[g] + more_sum, sums[g + 1] + more_sum
    start, stop = weight[g] + more, weight[g + 1] + more
    own, size = after - before, stop - start
    if min(size, start, whole - stop) <= 0:
        return bound
    if table.classifies:
        stray = abs(own * (size - own)) / size
    else:
        stray = np.sqrt(size * scatter_of(settings.criterion, table, g)) / 2
        stray = min(stray, own) if settings.criterion.power else stray
    stray += 1e-14 * (abs(total) + abs(after))
    left = _value_range(before, after, start, stop, stray)
    right = _value_range(total - before, total - after, whole - start, whole - stop, stray)
    if not (
        in_order(table.direction, left[0], right[1]) or in_order(table.direction, left[1], right[0])
    ):
        return -1.0
    limits, mean, clipped, free = (table.lowest, table.highest), total / whole, 0.0, 0.0
    for ends, lightest, heaviest in ((left, start, stop), (right, whole - stop, whole - start)):
        drops = clipped_drop(limits, ends[0], mean), clipped_drop(limits, ends[1], mean)
        clipped += heaviest * max(drops[0], drops[1])
        free += lightest * max(ends[0] - mean, mean - ends[1], 0.0) ** 2
    return kept_gain(bound, clipped, free)


@subroutine
def constrain_bounds(table: Table, settings: Settings, n: int) -> float:
    """Lower the bounds of n groups, and return the highest.

    A feature whose gains the constraints take away would otherwise be searched value by value.
    """
    best = -1.0
    for g in range(n):
        bound = -1.0
        for side in range(table.n_sides if table.bounds[g] >= 0 else 0):
            bound = max(bound, _constrained_bound(table, settings, side, g))
        table.bounds[g], best = bound, max(best, bound)
    return best
