"""Reads the parameters that have a value for each class: weights, priors and losses."""

from typing import Any

import numpy as np

from dtree.predict.classes import class_index
from dtree.pruning.measures import regrets


def class_weights(given: Any, labels: list[Any]) -> np.ndarray:
    weights = _by_class("class_weight", given, labels, default=1.0)
    if (weights < 0).any() or not weights.any():
        raise ValueError("class_weight cannot be negative, or zero for every class.")
    return weights


def class_priors(given: Any, labels: list[Any]) -> np.ndarray:
    if isinstance(given, str):
        return np.full(len(labels), 1 / len(labels))
    priors = _by_class("priors", given, labels)
    if (priors <= 0).any() or abs(priors.sum() - 1) > 1e-3:
        raise ValueError(f"priors must be above 0 and add up to 1, not {priors.tolist()}.")
    return priors / priors.sum()


def class_losses(given: Any, labels: list[Any]) -> np.ndarray:
    """The matrix of (true, predicted)."""
    if hasattr(given, "columns"):  # A DataFrame, whose index is the true class.
        given = given.to_dict("index")
    if isinstance(given, dict):
        places = _by_class("loss_matrix", {label: i for i, label in enumerate(given)}, labels)
        given = [list(given.values())[int(place)] for place in places]
    if len(given) != len(labels):
        raise ValueError(f"loss_matrix needs a row for each of the classes {labels}.")
    losses = np.array([_by_class("A row of loss_matrix", row, labels) for row in given])
    if len(labels) > 1 and (indifferent := ~regrets(losses).any(axis=1)).any():
        raise ValueError(
            f"loss_matrix gives every decision the same cost for the class "
            f"{labels[indifferent.argmax()]!r}. To ignore a class, give it a class_weight of 0."
        )
    return losses


def _label(key: Any, labels: list[Any]) -> Any:
    """The class that a key stands for, if any. JSON's keys are text, such as "true" or "1"."""
    try:
        return labels[class_index(np.array(labels, object), key)]
    except ValueError:
        return key


def _by_class(name: str, given: Any, labels: list[Any], default: float | None = None) -> np.ndarray:
    """A parameter's value for each class, from a list in their order or a dict by label."""
    given = given.to_dict() if hasattr(given, "to_dict") else given
    if isinstance(given, dict):
        given = {_label(key, labels): value for key, value in given.items()}
        unknown = [key for key in given if key not in labels]
        if unknown and len(given) - len(unknown) < len(labels):
            raise ValueError(
                f"{name} names {unknown[0]!r}, which is not one of the classes {labels}."
            )
        if default is None and (absent := [label for label in labels if label not in given]):
            raise ValueError(f"{name} has no value for the class {absent[0]!r}.")
        given = [given.get(label, default) for label in labels]
    values = np.asarray(given, float)
    if values.shape != (len(labels),) or not np.isfinite(values).all():
        raise ValueError(f"{name} needs a finite number for each of the classes {labels}.")
    return values
