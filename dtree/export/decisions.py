"""A classifier's choice as an argmax that does not depend on the order of a sum."""

import numpy as np

from dtree.export import ExportError
from dtree.predict.links import logistic, softmax
from dtree.predict.predictor import TIE_MARGIN, Predictor


def base_scores(predictor: Predictor) -> np.ndarray:
    width = predictor.values[0].shape[1]
    return np.zeros(width) if predictor.base is None else np.asarray(predictor.base, float)


def first_outputs(predictor: Predictor) -> list[int]:
    given = predictor.first_output
    return [0] * len(predictor.trees) if given is None else [int(first) for first in given]


def check_link(predictor: Predictor) -> None:
    if predictor.link not in (None, logistic, softmax):
        raise ExportError("This model's link function has no export.")


def class_merits(predictor: Predictor) -> tuple[np.ndarray, np.ndarray]:
    """(matrix, handicaps): the class with the most `sums @ matrix - handicaps` is predicted.

    The sums are the scores before the link, which keeps their order.
    """
    assert predictor.classes is not None
    n_classes = len(predictor.classes)
    if predictor.losses is not None and predictor.link:
        raise ExportError("A loss matrix on top of a link function has no export.")
    matrix = np.eye(n_classes) if predictor.losses is None else -predictor.losses
    if predictor.link is logistic:
        matrix = np.array([[0.0, 1.0]])
    return matrix, np.arange(n_classes) * TIE_MARGIN * np.abs(matrix).max()
