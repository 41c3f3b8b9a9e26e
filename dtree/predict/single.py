"""What a single tree's nodes predict."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from dtree.data.objective import Objective
from dtree.histogram.deviance import deviances
from dtree.native.jit import kernel
from dtree.predict.predictor import Predictor
from dtree.tree.monotonic import made_monotonic
from dtree.tree.shrinkage import shrunk
from dtree.tree.tree import Tree

_LEAST_RATE = 1e-100  # Of a tree whose sample of the rows has no event.


@dataclass(eq=False)
class Reweighted(Predictor):
    """A tree whose probabilities need not be its rows' rates."""

    class_weights: np.ndarray | None = None  # The tree's node values include these,
    prior_factors: np.ndarray | None = None  # and its probabilities these as well.


def own_weights(predictor: Predictor, nodes: int | slice = slice(None)) -> np.ndarray:
    """Each class's training weight in these nodes, before `class_weight` and priors."""
    factors = predictor.class_weights if isinstance(predictor, Reweighted) else None
    weights = predictor.trees[0].value[nodes]
    return weights if factors is None else weights / np.where(factors > 0, factors, 1)


def has_priors(predictor: Predictor) -> bool:
    return isinstance(predictor, Reweighted) and predictor.prior_factors is not None


def _inherit(tree: Tree, values: np.ndarray) -> np.ndarray:
    """A node that no row reached answers as its parent does."""
    for node in np.flatnonzero(tree.weight[1:] == 0) + 1:
        values[node] = values[tree.parent[node]]
    return values


def node_means(tree: Tree) -> np.ndarray:
    return _inherit(tree, tree.value.copy())


def regression_predictor(
    tree: Tree, objective: Objective, shrinkage: float, constraints: Mapping[str, int]
) -> Predictor:
    """In its tree, a node's value is what it predicts, and its impurity is the error about that."""
    values = node_means(tree)
    if not (shrinkage or constraints or objective.power):
        return Predictor([tree], [values], objective=objective)
    if events := objective.prior_events:
        weights, overall = tree.weight[:, None], max(values[0, 0], _LEAST_RATE)
        values = _inherit(tree, (values * weights + events) / (weights + events / overall))
    values = shrunk(tree, values, shrinkage)
    values = _above_zero(tree, values, objective.power) if objective.power else values
    values, impurity = made_monotonic(tree, values, constraints), tree.impurity
    if not objective.uses_medians:
        bias = deviances(objective.power, tree.value[:, 0], values[:, 0])
        impurity = impurity + np.where(tree.weight > 0, bias, 0)
    return Predictor(
        [replace(tree, value=values, impurity=impurity)], [values], objective=objective
    )


def class_predictor(
    tree: Tree, classes: np.ndarray, losses: np.ndarray | None, class_weights: np.ndarray | None,
    prior_factors: np.ndarray | None, shrinkage: float, constraints: Mapping[str, int],
) -> Predictor:  # fmt: skip
    shares = shrunk(tree, class_shares(tree, prior_factors), shrinkage)
    given = [tree], [made_monotonic(tree, shares, constraints)], classes, losses
    return Reweighted(*given, class_weights=class_weights, prior_factors=prior_factors)


def _above_zero(tree: Tree, rates: np.ndarray, power: float) -> np.ndarray:
    """A node of zeros gets its parent's rate over 1 + the events that this rate would have led
    one to expect there. A row's share of an event is about rate^(2 - power) / its deviance."""
    for node in np.flatnonzero(rates[:, 0] <= 0):
        above = tree.parent[node]
        rate = rates[above, 0] if node else _LEAST_RATE
        spread = tree.impurity[above] if node else 0.0
        rates[node] = rate / (1 + tree.rows[node] * rate ** (2 - power) / (spread or np.inf))
    return rates


def class_shares(tree: Tree, factors: np.ndarray | None = None) -> np.ndarray:
    """Each node's probabilities, with the classes' weights times these factors."""
    weights = tree.value if factors is None else tree.value * factors
    shares = np.array(weights, order="C")
    _divide_by_totals(shares)
    return _inherit(tree, shares)


@kernel
def _divide_by_totals(weights: np.ndarray) -> None:
    for own in weights:
        total = 0.0
        for weight in own:
            total += weight
        for i in range(len(own) * (total > 0)):
            own[i] /= total
