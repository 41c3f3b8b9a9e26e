"""Boosting's criterion, where a weight is a curvature and a sum is of gradients."""

from dtree.criteria.base import Criterion
from dtree.criteria.quadratic import count_terms
from dtree.criteria.squared_error import SquaredError
from dtree.criteria.terms import term_gains
from dtree.native.jit import inline


class Newton(Criterion):
    needs_gain, needs_squares = True, False
    impurity = staticmethod(SquaredError.impurity)
    count_terms = staticmethod(count_terms)
    cut_gains = staticmethod(term_gains)

    @staticmethod
    @inline
    def term(
        newton: "Newton", own: float, left: float, total: float, whole: float, _: bool
    ) -> float:
        l2, rest = newton.l2, total - own
        left, right = left + l2, whole - left + l2
        children = (own * own * right + rest * rest * left) / (left * right)
        return children - total * total / (whole + l2)
