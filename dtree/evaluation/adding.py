"""Kernels that add rows to the sums of an evaluation. Empty `weights` give each row 1."""

import numpy as np

from dtree.native.jit import kernel
from dtree.native.machine import bits_of, unsigned

# The columns of a regression's sums. A deviation is from the null model's prediction.
ROWS, WEIGHT, SQUARED_ERROR, ABSOLUTE_ERROR, DEVIATION, SQUARED_DEVIATION, ABSOLUTE_DEVIATION = (
    range(7)
)
SQUARED_WEIGHT = 7
N_SUMS = 8
# Intervals need the sums of products of a row's weight times each of these.
N_TERMS = 5  # 1, the squared and absolute errors, the deviation and its square.

# The columns of a score histogram.
NEGATIVE, POSITIVE, LOWEST, HIGHEST = range(4)
OCTAVES = 32  # Probabilities within 2**-33 of 0, or of 1, share a bin.


@kernel
def add_classes(
    groups: np.ndarray, target: np.ndarray, weights: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    """Count in `rows`, and weigh in `out` if there are weights. Both are (groups, classes)."""
    for i in range(len(groups)):
        rows[unsigned(groups[i]), unsigned(target[i])] += 1
    for i in range(len(weights)):
        out[unsigned(groups[i]), unsigned(target[i])] += weights[i]


@kernel
def add_errors(
    groups: np.ndarray,
    predicted: np.ndarray,
    by_group: bool,
    target: np.ndarray,
    weights: np.ndarray,
    null: float,
    out: np.ndarray,
    products: np.ndarray,
) -> None:
    """Add to `out` (groups, N_SUMS), and to the lower triangle of `products` (N_TERMS, N_TERMS).

    `predicted` has a value for each group, or for each row.
    """
    for i in range(len(groups)):
        group, weight = unsigned(groups[i]), weights[i] if len(weights) else 1.0
        error = target[i] - predicted[group if by_group else unsigned(i)]
        deviation = target[i] - null
        out[group, ROWS] += 1
        out[group, WEIGHT] += weight
        out[group, SQUARED_ERROR] += weight * error * error
        out[group, ABSOLUTE_ERROR] += weight * abs(error)
        out[group, DEVIATION] += weight * deviation
        out[group, SQUARED_DEVIATION] += weight * deviation * deviation
        out[group, ABSOLUTE_DEVIATION] += weight * abs(deviation)
        out[group, SQUARED_WEIGHT] += weight * weight
        terms = (1.0, error * error, abs(error), deviation, deviation * deviation)
        for j in range(N_TERMS):
            for k in range(j + 1):
                products[j, k] += weight * weight * terms[j] * terms[k]


@kernel
def add_scores(
    scores: np.ndarray, target: np.ndarray, weights: np.ndarray, bits: int, out: np.ndarray
) -> None:
    """Add probabilities (rows, classes) to `out` (classes, 2 * OCTAVES << bits, 4).

    A bin is the exponent and the first `bits` bits of the distance to 0 or 1, whichever is nearer,
    so the bins are finest where the scores of a rare class crowd together.
    """
    half = OCTAVES << bits
    first = (bits_of(0.5) >> (52 - bits)) - half
    for i in range(len(scores)):
        weight = weights[i] if len(weights) else 1.0
        for k in range(scores.shape[1]):
            score = scores[i, k]
            step = (bits_of(min(score, 1 - score)) >> (52 - bits)) - first
            step = min(max(step, 0), half - 1)
            at = unsigned(step if score < 0.5 else 2 * half - 1 - step)
            out[k, at, unsigned(target[i] == k)] += weight
            out[k, at, LOWEST] = min(out[k, at, LOWEST], score)
            out[k, at, HIGHEST] = max(out[k, at, HIGHEST], score)
