"""Keeps the rates of a tree's rows apart from the probabilities that weights and priors make."""

import numpy as np

from dtree.predict.predictor import Predictor
from dtree.predict.single import Reweighted, has_priors, own_weights


def reweighting(predictor: Predictor) -> str:
    """The word for a tree's probabilities, or nothing if they are the rates of its rows."""
    if has_priors(predictor):
        return "by priors"
    weights = predictor.class_weights if isinstance(predictor, Reweighted) else None
    return "weighted" if weights is not None and np.ptp(weights) else ""


def own_rates(predictor: Predictor, nodes: int | slice = slice(None)) -> np.ndarray:
    """The classes' shares of these nodes' training rows, before `class_weight` and priors."""
    if not reweighting(predictor):
        return predictor.values[0][nodes]
    weights = own_weights(predictor, nodes)
    totals = weights.sum(axis=-1, keepdims=True)
    return weights / np.where(totals > 0, totals, 1)


def rate_columns(predictor: Predictor) -> dict[str, np.ndarray]:
    """For a table of nodes that has probabilities: the rows' own rates, where those differ."""
    if predictor.classes is None or not reweighting(predictor):
        return {}
    labels = [f"rate_{label}" for label in predictor.classes]
    return dict(zip(labels, own_rates(predictor).T, strict=True))


def has_row_weights(predictor: Predictor) -> bool:
    tree = predictor.trees[0]
    weights = tree.weight if predictor.classes is None else own_weights(predictor).sum(axis=1)
    # Below the root, a row that is shared among branches counts in part.
    nodes = slice(1 if tree.spreads else None)
    return not np.allclose(weights[nodes], tree.rows[nodes], rtol=1e-6)


def weighting_notes(predictor: Predictor) -> list[str]:
    notes = []
    if (exposure := predictor.objective.exposure) is not None:
        notes.append(f"Values are rates. A row's prediction is its rate times its {exposure!r}.")
    elif has_row_weights(predictor):
        figures = "Predictions" if predictor.classes is None else "Rates"
        notes.append(f"{figures} are weighted by the rows' weights. Counts of rows are not.")
    if word := reweighting(predictor):
        cause = "priors" if has_priors(predictor) else "class_weight"
        notes.append(
            f"Rates marked '{word}' follow {cause}, and are the model's probabilities. "
            "The others are those of the training rows."
        )
    return notes
