"""The deviance of counts and costs from a node's mean, for a power from 1 to 2.

A branch gains its weight times the deviance of its mean from the whole's. That is convex in its
weight and sum, so over any polygon of those it peaks at a corner.
"""

import numpy as np

from dtree.criteria.base import Criterion
from dtree.histogram.deviance import deviance
from dtree.histogram.table import FIRST, ROWS, WEIGHT, Table
from dtree.native.jit import inline, kernel, subroutine
from dtree.native.machine import choose
from dtree.native.struct import Floats

_NOTHING = 1e-15  # A branch with less than this share of the sum may owe it all to rounding.


@inline
def _branch(power: float, own: float, weight: float, mean: float) -> float:
    gain = weight * deviance(power, max(own / weight, _NOTHING * mean * (power == 2)), mean)
    return choose(weight > 0, gain, choose(own > 0, np.inf, 0.0))


@inline
def _cut(power: float, own: float, left: float, total: float, whole: float) -> float:
    mean = total / whole
    return _branch(power, own, left, mean) + _branch(power, total - own, whole - left, mean)


@subroutine
def scatter_of(criterion: Criterion, table: Table, g: int) -> float:
    """At least the deviance of a group from its mean. No scaled target is over 1, so that is also
    at least its squared error, whatever the power."""
    below, power, reference = table.below, criterion.power, criterion.reference
    weight, own = below[WEIGHT, g + 1] - below[WEIGHT, g], below[FIRST, g + 1] - below[FIRST, g]
    if power and own <= 0:
        return np.inf if power == 2 else 0.0
    slope = 2 / min(own / weight, reference) if power else 0.0
    slack = table.step * (below[ROWS, g + 1] - below[ROWS, g]) + 1e-15 * abs(below[FIRST, g + 1])
    scatter = below[FIRST + 1, g + 1] - below[FIRST + 1, g]
    scatter -= weight * deviance(power, own / weight, reference)
    return max(scatter, 0.0) + (4 + slope) * slack + 1e-14 * below[FIRST + 1, g + 1]


class Tweedie(Criterion):
    allows_zero: bool  # Whether a cut may leave a child nothing but zeros.
    needs_gain, needs_squares = True, False

    @staticmethod
    @kernel
    def impurity(criterion: "Tweedie", values: Floats) -> float:
        if values[0] <= 0 or values[1] <= 0:
            return 0.0
        of_mean = deviance(criterion.power, values[1] / values[0], criterion.reference)
        return max(values[2] - values[0] * of_mean, 0.0)

    @staticmethod
    @kernel
    def cut_gains(criterion: "Tweedie", table: Table, side: int, first: int, out: Floats) -> None:
        sums, weight = table.below[FIRST][first:], table.below[WEIGHT][first:]
        total, whole, power = table.whole[FIRST], table.whole[WEIGHT], criterion.power
        more_sum, more = (table.missing[FIRST], table.missing[WEIGHT]) if side else (0.0, 0.0)
        least = -np.inf if criterion.allows_zero else _NOTHING * total
        for g in range(len(out)):
            own = sums[g] + more_sum
            gain = _cut(power, own, weight[g] + more, total, whole)
            out[g] = choose((own > least) & (total - own > least) & (gain < np.inf), gain, 0.0)

    @staticmethod
    @kernel
    def bounds(criterion: "Tweedie", table: Table, side: int, out: Floats) -> None:
        """The tighter of two bounds, as for the squared error.

        Inside a group the left child's sum stays in a band about a straight line and, since no
        target is negative, in a rectangle. The narrower of those gives the corners.
        """
        rows, sums, weight = table.below[ROWS], table.below[FIRST], table.below[WEIGHT]
        total, whole, power = table.whole[FIRST], table.whole[WEIGHT], criterion.power
        more_sum, more = (table.missing[FIRST], table.missing[WEIGHT]) if side else (0.0, 0.0)
        mean = total / whole
        for g in range(len(out)):
            out[g] = 0.0
            if rows[g + 1] - rows[g] < 2 or total <= 0:
                continue
            own, size = sums[g + 1] - sums[g], weight[g + 1] - weight[g]
            before, after = sums[g] + more_sum, sums[g + 1] + more_sum
            left, reach = weight[g] + more, weight[g + 1] + more
            scatter = scatter_of(criterion, table, g)
            inward = outward = np.sqrt(size * scatter) / 2
            if outward > min(own / 2, before, total - after):
                inward, outward = own, 0.0
            peak = max(
                _cut(power, before + inward, left, total, whole),
                _cut(power, before - outward, left, total, whole),
                _cut(power, after - inward, reach, total, whole),
                _cut(power, after + outward, reach, total, whole),
            )
            apart = scatter + _branch(power, own, size, mean) + _branch(power, before, left, mean)
            apart += _branch(power, total - after, whole - reach, mean)
            out[g] = min(peak, apart) if size > 0 else np.inf

    @staticmethod
    @kernel
    def branch_gain(criterion: "Tweedie", table: Table, branch: Floats) -> float:
        if branch[WEIGHT] <= 0 or table.means[FIRST] <= 0:
            return 0.0
        return _branch(criterion.power, branch[FIRST], branch[WEIGHT], table.means[FIRST])
