"""The squared error about a node's mean, and the criteria whose nodes keep its sums."""

from typing import ClassVar

import numpy as np

from dtree.criteria.base import LOGWORTH
from dtree.criteria.quadratic import Quadratic
from dtree.histogram.table import FIRST, ROWS, WEIGHT, Table
from dtree.native.jit import kernel
from dtree.native.machine import choose
from dtree.native.struct import Floats


@kernel
def _bounds(criterion: "SquaredError", table: Table, side: int, out: Floats) -> None:
    """The tighter of two bounds on the drop in squared error.

    By Cauchy-Schwarz, a partial sum strays at most sqrt(weight x scatter) / 2 from the straight
    line across the group; the gain peaks at a corner of that band. And no cut can do better than
    separating the rows below, the rows above, and each of the group's own rows.
    """
    n, rows, weight = len(out), table.below[ROWS], table.below[WEIGHT]
    sums, squares = table.below[FIRST], table.below[FIRST + 1]
    whole, total = table.whole[WEIGHT], table.whole[FIRST]
    more_sum, more = (table.missing[FIRST], table.missing[WEIGHT]) if side else (0.0, 0.0)
    mean = total / whole
    for g in range(n):
        own, own_sum = weight[g + 1] - weight[g], sums[g + 1] - sums[g]
        slack = 4 * table.step * (rows[g + 1] - rows[g]) + 1e-15 * (abs(sums[g]) + abs(sums[g + 1]))
        scatter = squares[g + 1] - squares[g] - own_sum * own_sum / own
        scatter = choose(scatter > 0, scatter, 0.0) + slack + 1e-14 * squares[g + 1]
        stray = np.sqrt(own * scatter) / 2 + slack
        left, right = weight[g] + more, whole - (weight[g + 1] + more)
        # The left child's sum about the node's mean, at each end of the group.
        before = sums[g] + more_sum - mean * left
        after = sums[g + 1] + more_sum - mean * (left + own)
        first = (abs(before) + stray) ** 2 * whole / (left * (right + own))
        second = (abs(after) + stray) ** 2 * whole / (right * (left + own))
        band = choose((left > 0) & (right > 0), choose(first > second, first, second), np.inf)
        apart = scatter + (after - before) ** 2 / own
        apart += choose(left > 0, before * before / left, 0.0)
        apart += choose(right > 0, after * after / right, 0.0)
        out[g] = choose(own > 0, choose(band < apart, band, apart), np.inf)


class SquaredError(Quadratic):
    bounds = staticmethod(_bounds)

    @staticmethod
    @kernel
    def impurity(criterion: "SquaredError", values: Floats) -> float:
        return max(values[2] - values[1] * values[1] / values[0], 0.0) if values[0] > 0 else 0.0


class FTest(SquaredError):
    ranking = LOGWORTH
    needs_squares = True


class AbsoluteError(SquaredError):
    """Sums cannot give its gains, so it has searches of its own."""

    uses_medians = True
    unit: ClassVar[float] = 1.0  # Its error at the median, over the absolute error.


class Pinball(AbsoluteError):
    """A target above the prediction costs `quantile` for each unit, and one below 1 - that."""

    unit = 0.5
