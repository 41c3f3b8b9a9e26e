"""From a boosted model's sums (rows, outputs) to probabilities (rows, classes), or to means."""

import numpy as np


def logistic(sums: np.ndarray) -> np.ndarray:
    """One output: the log odds of the second class."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(sums * [1, -1]))


def exponential(sums: np.ndarray) -> np.ndarray:
    """One output: the log of a mean."""
    return np.exp(sums)


def softmax(sums: np.ndarray) -> np.ndarray:
    powers = np.exp(sums - sums.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)
