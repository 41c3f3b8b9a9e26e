"""Which class a figure is about."""

from typing import Any

import numpy as np


def class_index(classes: np.ndarray, given: Any, name: str = "pos_label") -> int:
    """Find a class by its label or, as the command line gives it, by its spelling."""
    labels = classes.tolist()
    if given in labels:
        return labels.index(given)
    spellings = [str(label) if isinstance(label, str) else str(label).lower() for label in labels]
    for spelled in (given, str(given).lower()):
        if spelled in spellings:
            return spellings.index(spelled)
    raise ValueError(f"{name} {given!r} is not one of the classes {labels}.")


def rarest_class(weights: np.ndarray) -> int:
    """The lightest class that has any weight. Of equals it is the last, so 1 rather than 0."""
    return len(weights) - 1 - int(np.where(weights > 0, weights, np.inf)[::-1].argmin())
