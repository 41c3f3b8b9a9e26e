"""A criterion needs only an impurity. Its other methods may be replaced by quicker forms.

Gains are in units of weight x impurity.
"""

from typing import ClassVar

from dtree.histogram.table import FIRST, WEIGHT, Table
from dtree.native.jit import inline, kernel, subroutine
from dtree.native.numerics import zero
from dtree.native.struct import Floats, Interface

GAIN, GAIN_RATIO, LOGWORTH = range(3)


@subroutine
def impurity_of(criterion: "Criterion", table: Table, measures: Floats) -> float:
    zero(table.values)
    for m in range(FIRST if table.classifies else WEIGHT, table.n_measures):
        table.values[table.quantities[m]] = (
            max(measures[m], 0.0) if table.classifies else measures[m]
        )
    return criterion.impurity(criterion, table.values) if measures[WEIGHT] > 0 else 0.0


@inline
def _drops(
    criterion: "Criterion", table: Table, side: int, first: int, reach: int, out: Floats
) -> None:
    """The drop in impurity at each cut, with the next `reach` groups in neither child."""
    whole, branch = impurity_of(criterion, table, table.whole), table.branch
    for g in range(len(out)):
        out[g] = whole
        for right in range(2):
            for m in range(table.n_measures):
                left = table.below[m, first + g + right * reach] + (
                    table.missing[m] if side else 0.0
                )
                branch[m] = table.whole[m] - left if right else left
            out[g] -= impurity_of(criterion, table, branch)


class Criterion(Interface):
    _virtual = "impurity", "cut_gains", "bounds", "branch_gain", "lone_factor"
    ranking: ClassVar[int] = GAIN  # What features are compared by.
    needs_gain: ClassVar[bool] = False  # Whether a split that gains nothing is no split.
    needs_squares: ClassVar[bool] = True  # Whether gains read a regression's sum of squares.
    uses_medians: ClassVar[bool] = False  # Whether a node's value is a quantile, and not a mean.
    quantile: float = 0.5
    power: float  # Of a regression's deviance, and
    reference: float  # what that is from, as the `Layout` has them.
    l2: float  # The penalty on the square of a node's value, which is its sum / (weight + l2).

    @staticmethod
    @kernel
    def impurity(criterion: "Criterion", values: Floats) -> float:
        """Weight x impurity, of rows with these weights of the classes or, for regression, this
        weight, sum and sum of squares or deviances. Adding rows must never lower it."""
        return 0.0

    @staticmethod
    @kernel
    def cut_gains(criterion: "Criterion", table: Table, side: int, first: int, out: Floats) -> None:
        """The gains of the cuts from `first` on. On side 1, missing values go left."""
        _drops(criterion, table, side, first, 0, out)

    @staticmethod
    @kernel
    def bounds(criterion: "Criterion", table: Table, side: int, out: Floats) -> None:
        """For each group, the most that a cut inside it could gain."""
        _drops(criterion, table, side, 0, 1, out)

    @staticmethod
    @kernel
    def branch_gain(criterion: "Criterion", table: Table, branch: Floats) -> float:
        """What one of any number of branches, with these measures, adds to a split's gain."""
        share = branch[WEIGHT] / table.whole[WEIGHT]
        whole = impurity_of(criterion, table, table.whole)
        return share * whole - impurity_of(criterion, table, branch)

    @staticmethod
    @kernel
    def lone_factor(criterion: "Criterion", table: Table) -> float:
        """If `branch_gain` is one `quadratic_term` of the first measure, its factor; else -1."""
        return -1.0
