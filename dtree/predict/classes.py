"""Which class a figure is about."""

import json
from contextlib import suppress
from typing import Any

import numpy as np

from dtree.data.columns.column import to_column
from dtree.data.columns.conforming import conform
from dtree.tree.features import Feature


def as_feature(classes: np.ndarray, name: str) -> Feature:
    """A category whose levels are the classes, in order, to match a target's values with."""
    column = to_column(name, classes, "the model", as_category=True)
    assert column.dictionary is not None
    return Feature(
        name, "nominal", column.feature.unit, levels=tuple(column.dictionary.to_pylist())
    )


def class_index(classes: np.ndarray, given: Any, name: str = "pos_label") -> int:
    """Find a class by its label or, as the command line gives it, by its spelling."""
    labels = classes.tolist()
    if given in labels:
        return labels.index(given)
    spellings = [str(label) if isinstance(label, str) else str(label).lower() for label in labels]
    for spelled in (given, str(given).lower()):
        if spelled in spellings:
            return spellings.index(spelled)
    with suppress(TypeError, ValueError):  # "1" for 1.0, or for True.
        return labels.index(json.loads(given))
    with suppress(TypeError, ValueError):
        if (
            found := conform(to_column(name, [given], "", True), as_feature(classes, name))[0]
        ) >= 0:
            return int(found)
    raise ValueError(f"{name} {given!r} is not one of the classes {labels}.")


def rarest_class(weights: np.ndarray) -> int:
    """The lightest class that has any weight. Of equals it is the last, so 1 rather than 0."""
    return len(weights) - 1 - int(np.where(weights > 0, weights, np.inf)[::-1].argmin())


def has_rare_class(weights: np.ndarray) -> bool:
    """Whether some class is so light that counting mistakes says little of how well it is found.

    That is under two fifths of an equal share: 20% for two classes.
    """
    present = weights[weights > 0]
    return len(present) > 1 and bool(present.min() < 0.4 * present.mean() * (1 - 1e-9))


def factors_to(shares: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """What to multiply each class's weight by, for it to have its share of the same total."""
    factors = shares / np.where(weights > 0, weights, np.inf)
    return factors * (weights.sum() / (factors @ weights or 1))
