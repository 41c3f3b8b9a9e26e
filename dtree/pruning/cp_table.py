"""The nested sequence of subtrees that cost-complexity pruning gives, and its held-out error."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from dtree.pruning.measures import RISK, Assessor, impurity_costs
from dtree.pruning.statistics import Statistics
from dtree.pruning.weakest_link import TIE, complexities, pruned_at, sums_above
from dtree.tree.tree import Tree


class CpTable(NamedTuple):
    """A row for each subtree, from the root alone. Errors are over the root's in training."""

    measure: str
    cp: np.ndarray  # The least value that gives this subtree.
    nsplit: np.ndarray
    n_leaves: np.ndarray
    rel_error: np.ndarray
    xerror: np.ndarray
    xstd: np.ndarray

    def down_to(self, cp: float, n_leaves: int) -> "CpTable":
        """The table of the tree that was left with this many leaves by pruning at `cp`."""
        columns: Any = [column[self.n_leaves <= n_leaves] for column in self[1:]]
        columns[0][-1] = max(columns[0][-1], cp)
        return CpTable(self.measure, *columns)


def training_gains(assessor: Assessor, measure: str) -> tuple[np.ndarray, float]:
    """What each split lowers the training cost by, and the root's cost."""
    costs = assessor.costs(assessor.training, measure)
    if measure == RISK:  # As in rpart, a tree's risk is that of its leaves alone.
        costs = costs._replace(inner=np.zeros(len(costs.inner)))
    return costs.gains(assessor.tree), float(costs.leaf[0])


def cut_by_cost(assessor: Assessor, price: float, measure: str = RISK) -> np.ndarray:
    """A mask of the nodes that are leaves when each leaf has this price."""
    return pruned_at(complexities(assessor.tree, training_gains(assessor, measure)[0]), price)


def cut_by_impurity(tree: Tree, ccp_alpha: float) -> np.ndarray:
    if ccp_alpha == 0:
        return tree.is_leaf
    return pruned_at(complexities(tree, impurity_costs(tree).gains(tree)), ccp_alpha)


def impurity_path(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    """Each `ccp_alpha` at which the tree shrinks, ascending from 0, and the impurity it leaves."""
    costs = impurity_costs(tree)
    prices = complexities(tree, gains := costs.gains(tree))
    alphas = np.unique(prices)
    return alphas, np.maximum(costs.leaf[0] - sums_above(prices, gains, alphas), 0)


def make_cp_table(
    assessor: Assessor, measure: str, least_cp: float, tests: Iterable[tuple[Assessor, Statistics]]
) -> CpTable:
    """`tests` are trees grown on part of the rows, each with rows that it did not see."""
    tree = assessor.tree
    gains, root = training_gains(assessor, measure)
    prices, root = complexities(tree, gains), root or 1.0
    levels = np.append(
        np.unique(prices[~pruned_at(prices, least_cp * root)])[::-1], least_cp * root
    )
    # Each subtree is tested in the middle of the range of prices that give it.
    tested = np.append(10 * levels[0], np.sqrt(levels[1:]) * np.sqrt(levels[:-1]))
    tested[0] = tested[0] if len(levels) > 1 else np.inf
    sums, weights = np.zeros((3, len(levels))), np.zeros(2)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        for other, rows in tests:
            own = complexities(other.tree, training_gains(other, measure)[0])
            scaled = tested * max(other.tree.weight[0] / tree.weight[0], TIE)
            for total, costs in zip(sums, other.moments(rows, measure), strict=True):
                total += costs.leaf[0] - sums_above(own, costs.gains(other.tree), scaled)
            weights += other.weights(rows)
        scale = tree.weight[0] / weights[0] / root
        xerror, xstd = np.maximum(sums[0], 0) * scale, deviation(sums, weights) * scale
    return CpTable(
        measure,
        levels / root,
        sums_above(prices, ~tree.is_leaf, levels),
        1 + sums_above(prices, tree.n_children - 1, levels),
        np.maximum(1 - sums_above(prices, gains, levels) / root, 0),
        xerror,
        xstd,
    )


def deviation(moments: Any, weights: np.ndarray) -> Any:
    """The standard error of a weighted sum of errors, from `Assessor.moments` and `weights`.

    It is the root of the sum of w² (e - mean)². Each row is one observation, however heavy, so
    the error of the mean does not depend on the weights' scale.
    """
    mean = moments[0] / weights[0]
    return np.sqrt(np.maximum(moments[2] - mean * (2 * moments[1] - mean * weights[1]), 0))


def first_within(errors: np.ndarray, margin: float = 0.0) -> int:
    """The first whose error is within the margin of the least."""
    if not np.isfinite(margin):
        raise ValueError("The errors are too large to have a standard error. Rescale the target.")
    least = errors.min()
    return int((errors <= least + margin + 1e-12 * abs(least)).argmax())


def choose_row(table: CpTable, rule: str, max_leaves: float = np.inf) -> int:
    errors = table.xerror[table.n_leaves <= max_leaves]
    best = first_within(errors)
    return first_within(errors, table.xstd[best]) if rule == "1se" else best
