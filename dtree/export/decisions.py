"""A classifier's choice as an argmax that does not depend on the order of a sum."""

import numpy as np

from dtree.predict.links import logistic
from dtree.predict.predictor import TIE_MARGIN, Predictor

_RULED_OUT = 1e100  # Not every language has an infinity.


def class_merits(predictor: Predictor) -> tuple[np.ndarray, np.ndarray]:
    """(matrix, handicaps): the class with the most `sums @ matrix - handicaps` is predicted.

    The sums are the scores before the link, which keeps their order. A class with a threshold never
    has the most: a writer must first test its probability, as `Threshold` says.
    """
    assert predictor.classes is not None
    n_classes = len(predictor.classes)
    matrix = np.eye(n_classes) if predictor.losses is None else -predictor.losses
    if predictor.link is logistic:
        matrix = np.array([[0.0, 1.0]])
    handicaps = np.arange(n_classes) * TIE_MARGIN * np.abs(matrix).max()
    if predictor.threshold is not None:
        handicaps[predictor.threshold.positive] = _RULED_OUT
    return matrix, handicaps


def always_decides_alike(predictor: Predictor) -> bool:
    """Whether one class wins even if a row ends, in every tree, where it does worst."""
    if predictor.threshold is not None:
        return False  # Its user has already looked past the likeliest class.
    matrix, handicaps = class_merits(predictor)
    trees = list(zip(predictor.values, predictor.first_outputs, strict=True))
    base = predictor.base_scores @ matrix - handicaps

    def merits(values: np.ndarray, first: int) -> np.ndarray:
        return values @ matrix[first : first + values.shape[1]]

    winner = (base + sum(merits(values[:1], first)[0] for values, first in trees)).argmax()
    leads = base[winner] - base
    for values, first in trees:
        own = merits(values, first)
        leads += (own[:, [winner]] - own).min(axis=0)
    return bool((leads >= 0).all())
