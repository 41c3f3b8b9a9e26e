"""What a single tree's nodes predict."""

from dataclasses import dataclass

import numpy as np

from dtree.predict.predictor import Predictor
from dtree.tree.tree import Tree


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


def class_shares(tree: Tree, factors: np.ndarray | None = None) -> np.ndarray:
    """Each node's probabilities, with the classes' weights times these factors."""
    weights = tree.value if factors is None else tree.value * factors
    totals = weights @ np.ones((weights.shape[1], 1))
    return _inherit(tree, weights / np.where(totals > 0, totals, 1))
