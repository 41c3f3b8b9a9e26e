"""Shannon's entropy, in bits."""

import math

from dtree.criteria.base import GAIN_RATIO, Criterion
from dtree.criteria.terms import corner_bounds, term_gains
from dtree.histogram.table import FIRST, WEIGHT, Table
from dtree.native.jit import inline, kernel
from dtree.native.machine import choose
from dtree.native.numerics import log
from dtree.native.struct import Floats

_BITS_PER_NAT = 1 / math.log(2)


@inline
def information(weight: float, whole: float) -> float:
    """What a part of some weight adds to the whole's weight x entropy."""
    return _BITS_PER_NAT * weight * log(whole / weight) if weight > 0 else 0.0


@inline
def _surprise(observed: float, expected: float) -> float:
    ratio = choose((observed > 0) & (expected > 0), observed / expected, 1.0)
    return observed * log(ratio) - (observed - expected)


class Entropy(Criterion):
    cut_gains = staticmethod(term_gains)
    bounds = staticmethod(corner_bounds)

    @staticmethod
    @kernel
    def impurity(criterion: "Entropy", values: Floats) -> float:
        weight = total = 0.0
        for value in values:
            weight += value
        for value in values:
            total += information(value, weight)
        return total

    @staticmethod
    @inline
    def count_terms(table: Table) -> int:
        return table.n_measures - FIRST

    @staticmethod
    @inline
    def term(
        _: "Entropy", own: float, left: float, total: float, whole: float, pair: bool
    ) -> float:
        share = total / whole
        nats = _surprise(own, share * left) + _surprise(total - own, share * (whole - left))
        return _BITS_PER_NAT * nats

    @staticmethod
    @kernel
    def branch_gain(criterion: "Entropy", table: Table, branch: Floats) -> float:
        total = 0.0
        for m in range(FIRST, table.n_measures):
            own, expected = branch[m], branch[WEIGHT] * table.means[m]
            if own > 0 and expected > 0:
                total += _BITS_PER_NAT * own * log(own / expected)
        return total


class GainRatio(Entropy):
    ranking = GAIN_RATIO
