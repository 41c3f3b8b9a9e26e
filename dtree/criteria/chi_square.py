"""Pearson's chi-square statistic, ranked by its logworth. Nodes report Gini's impurity."""

from dtree.criteria.base import LOGWORTH
from dtree.criteria.gini import Gini
from dtree.criteria.quadratic import gap_term
from dtree.criteria.terms import term_gains
from dtree.histogram.table import FIRST, Table
from dtree.native.jit import inline


class ChiSquare(Gini):
    ranking = LOGWORTH
    cut_gains = staticmethod(term_gains)

    @staticmethod
    @inline
    def factor(table: Table, m: int) -> float:
        mean = table.means[m]
        variance = mean * (1 - mean) if table.n_measures == FIRST + 2 else mean
        return 1 / variance if variance > 0 else 0.0

    @staticmethod
    @inline
    def term(_: Gini, own: float, left: float, total: float, whole: float, pair: bool) -> float:
        spread = total * (whole - total) / whole if pair else total
        return gap_term(1 / spread if spread > 0 else 0.0, own, left, total, whole)
