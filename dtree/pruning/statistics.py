"""What a pruner needs to know about some rows: a few sums for each node."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dtree.data.objective import Objective
from dtree.histogram.deviance import deviance, deviances
from dtree.native.jit import kernel
from dtree.predict.labelled import Labelled
from dtree.predict.predictor import Predictor
from dtree.pruning.sums import add_to_sum, new_sums, read_sums
from dtree.tree.tree import Tree

# For regression, the weighted sums of these powers of the distance from the node's prediction.
# For a quantile the distance is the pinball loss, and for counts and costs its square is the
# deviance.
WEIGHT, ABSOLUTE, SQUARED, FOURTH = range(4)
_ABOVE = 4  # While tallying: the part of ABSOLUTE from rows above the prediction.
_ENDED, _PASSED = range(2)


class Statistics(NamedTuple):
    """Each array is (nodes, classes) of weights or, for regression, (nodes, 4) of powers."""

    reached: np.ndarray  # Of all the rows that came to the node.
    stayed: np.ndarray  # Of those that an inner node did not send on.
    # The same two with each row's weight squared, for standard errors. None if every weight is 1.
    squares: "Statistics | None" = None
    # For regression, (2, nodes): the signed distances of the rows reached, and that stayed.
    excess: np.ndarray | None = None

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "Statistics":
        squares = self.squares and self.squares.map(change)
        return Statistics(change(self.reached), change(self.stayed), squares)

    def about(self, old: Tree, new: Tree, power: float) -> "Statistics":
        """For the same nodes with other predictions. Only the column SQUARED follows exactly."""
        if self.excess is None:
            return self
        moved, shift = np.stack([self.reached, self.stayed]), new.value[:, 0] - old.value[:, 0]
        for sums, excess in zip(moved, self.excess, strict=True):
            weight = sums[:, WEIGHT]
            if power:
                means = np.maximum(
                    old.value[:, 0] + excess / np.where(weight > 0, weight, 1),
                    1e-16 * old.value[:, 0],
                )
                before, after = (deviances(power, means, own.value[:, 0]) for own in (old, new))
                sums[:, SQUARED] += weight * (after - before)
            else:
                sums[:, SQUARED] += shift * (shift * weight - 2 * excess)
        return Statistics(moved[0], moved[1], self.squares and self.squares.about(old, new, power))

    def reweighted(self, factors: np.ndarray) -> "Statistics":
        """With the weights of each class's rows multiplied by its factor."""
        squares = (self.squares or self).map(lambda sums: sums * factors**2)
        return Statistics(self.reached * factors, self.stayed * factors, squares)


def training_statistics(tree: Tree, classify: bool, objective: Objective) -> Statistics:
    """Those that the tree itself records. Powers that it does not record are NaN."""
    keeps_rows = (tree.ending(tree.rows) > 0)[:, None] & ~tree.is_leaf[:, None]
    if classify:
        return Statistics(tree.value, tree.ending(tree.value) * keeps_rows)
    reached, stayed = np.full((2, tree.n_nodes, 4), np.nan)
    error, absolute = tree.impurity * tree.weight, objective.uses_medians
    reached[:, WEIGHT], reached[:, ABSOLUTE if absolute else SQUARED] = tree.weight, error
    stayed[:, WEIGHT] = tree.ending(tree.weight)
    if absolute:  # Not a function of the children's sums, so take the rows that stay as typical.
        stayed[:, ABSOLUTE] = stayed[:, WEIGHT] * tree.impurity
    else:
        shifts = deviances(objective.power, tree.value[:, 0], tree.value[tree.parent, 0])
        stayed[:, SQUARED] = error - tree.sum_of_children(error + tree.weight * shifts)
    return Statistics(reached, np.maximum(stayed, 0) * keeps_rows)


def new_tally(tree: Tree, classify: bool, weighted: bool = False) -> np.ndarray:
    """Sums that rows can be added to, in any order and in any number of parts.

    They are by weight and, if rows have weights, again by its square.
    """
    return new_sums(1 + weighted, tree.n_nodes, *((1, tree.value.shape[1]) if classify else (2, 5)))


def add_rows(
    tally: np.ndarray,
    tree: Tree,
    ends: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    objective: Objective | None = None,
) -> None:
    """Add rows that end in these nodes. Targets are numbers, or indices of classes."""
    own = objective or Objective()
    slopes = (own.quantile, 1 - own.quantile) if own.name == "quantile" else (1.0, 1.0)
    for power, sums in enumerate(tally, 1):
        amounts = np.asarray(weights, float) ** power
        if sums.shape[1] == 1:
            _add_classes(sums, ends, targets.astype(np.int64), amounts)
        else:
            parent, centres = np.array(tree.parent), np.array(tree.value[:, 0])
            _add_distances(
                sums, parent, centres, ends, np.array(targets), amounts, own.power, slopes
            )


def tally_labelled(predictor: Predictor, rows: Labelled) -> np.ndarray:
    tree, n_rows = predictor.trees[0], len(rows.target)
    if not np.isfinite(rows.target).all():
        raise ValueError("The target contains infinity. Remove those rows, or make them finite.")
    tally = new_tally(tree, predictor.classes is not None, rows.weights is not None)
    weights = np.ones(n_rows) if rows.weights is None else rows.weights
    add_rows(
        tally, tree, predictor.apply(rows.chunk, n_rows), rows.target, weights, predictor.objective
    )
    return tally


def read_tally(tally: np.ndarray, tree: Tree, class_weights: np.ndarray | None) -> Statistics:
    rows, *squares = (_by_node(sums, tree) for sums in read_sums(tally))
    rows = rows._replace(squares=squares[0]) if squares else rows
    return rows if class_weights is None else rows.reweighted(class_weights)


def _by_node(sums: np.ndarray, tree: Tree) -> Statistics:
    reached, stayed = sums.sum(axis=1), np.where(tree.is_leaf[:, None], 0, sums[:, _ENDED])
    _add_to_ancestors(np.array(tree.parent), reached, reached.shape[1] if sums.shape[1] == 1 else 1)
    if sums.shape[1] == 1:
        return Statistics(reached, stayed)
    excess = np.stack([2 * own[:, _ABOVE] - own[:, ABSOLUTE] for own in (reached, stayed)])
    return Statistics(reached[:, :_ABOVE], stayed[:, :_ABOVE], None, excess)


@kernel
def _add_classes(
    tally: np.ndarray, ends: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> None:
    for row in range(len(ends)):
        add_to_sum(tally[ends[row], _ENDED, labels[row]], weights[row])


@kernel
def _add_distances(
    tally: np.ndarray,
    parent: np.ndarray,
    centres: np.ndarray,
    ends: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    power: float,
    slopes: tuple[float, float],
) -> None:
    """`slopes` multiply the distances above a centre, and below it."""
    for row in range(len(ends)):
        node, weight = ends[row], weights[row]
        add_to_sum(tally[node, _ENDED, WEIGHT], weight)
        while node >= 0:
            sums = tally[node, _ENDED if node == ends[row] else _PASSED]
            gap = targets[row] - centres[node]
            distance = abs(gap) * (slopes[0] if gap > 0 else slopes[1])
            square = distance * distance
            if power:
                square = abs(deviance(power, targets[row], centres[node]))
            add_to_sum(sums[ABSOLUTE], weight * distance)
            add_to_sum(sums[_ABOVE], weight * distance * (targets[row] > centres[node]))
            add_to_sum(sums[SQUARED], weight * square)
            add_to_sum(sums[FOURTH], weight * square * square)
            node = parent[node]


@kernel
def _add_to_ancestors(parent: np.ndarray, values: np.ndarray, n_columns: int) -> None:
    for node in range(len(parent) - 1, 0, -1):
        for column in range(n_columns):
            values[parent[node], column] += values[node, column]
