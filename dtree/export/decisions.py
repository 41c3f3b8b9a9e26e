"""A classifier's choice as an argmax that does not depend on the order of a sum."""

import numpy as np

from dtree.predict.links import logistic
from dtree.predict.predictor import TIE_MARGIN, Predictor


def class_merits(predictor: Predictor) -> tuple[np.ndarray, np.ndarray]:
    """(matrix, handicaps): the class with the most `sums @ matrix - handicaps` is predicted.

    The sums are the scores before the link, which keeps their order.
    """
    assert predictor.classes is not None
    n_classes = len(predictor.classes)
    matrix = np.eye(n_classes) if predictor.losses is None else -predictor.losses
    if predictor.link is logistic:
        matrix = np.array([[0.0, 1.0]])
    return matrix, np.arange(n_classes) * TIE_MARGIN * np.abs(matrix).max()
