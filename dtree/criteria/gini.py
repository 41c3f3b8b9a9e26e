"""Gini's impurity: the chance that two of a node's rows differ in class."""

from dtree.criteria.quadratic import Quadratic, gap_term
from dtree.native.jit import inline, kernel
from dtree.native.struct import Floats


class Gini(Quadratic):
    @staticmethod
    @kernel
    def impurity(criterion: "Gini", values: Floats) -> float:
        weight = total = 0.0
        for value in values:
            weight += value
        for value in values:
            total += value * (weight - value) / weight
        return total if weight > 0 else 0.0

    @staticmethod
    @inline
    def term(_: "Gini", own: float, left: float, total: float, whole: float, pair: bool) -> float:
        return gap_term((1 + pair) / whole, own, left, total, whole)
