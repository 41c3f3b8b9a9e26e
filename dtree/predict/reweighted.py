"""A tree whose probabilities are not its rows' rates, since its classes were reweighted."""

from dataclasses import dataclass

import numpy as np

from dtree.predict.predictor import Predictor


@dataclass(eq=False)
class Reweighted(Predictor):
    class_weights: np.ndarray | None = None  # The tree's node values include these,
    prior_factors: np.ndarray | None = None  # and its probabilities these as well.


def own_weights(predictor: Predictor, nodes: int | slice = slice(None)) -> np.ndarray:
    """Each class's training weight in these nodes, before `class_weight` and priors."""
    factors = predictor.class_weights if isinstance(predictor, Reweighted) else None
    weights = predictor.trees[0].value[nodes]
    return weights if factors is None else weights / np.where(factors > 0, factors, 1)


def has_priors(predictor: Predictor) -> bool:
    return isinstance(predictor, Reweighted) and predictor.prior_factors is not None
