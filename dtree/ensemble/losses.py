"""Boosting's losses: each row's gradient and curvature, and the loss itself on held-out rows.

Regression works on the target as `Layout` normalises it, within [-1, 1].
"""

import numpy as np

from dtree.native.jit import inline, subroutine
from dtree.native.machine import choose
from dtree.native.numerics import exp

LOGISTIC, SOFTMAX, SQUARED, ABSOLUTE = range(4)
_LARGEST_RESIDUAL = 4.0


def largest_gradient(loss: int) -> float:
    """Per unit of a row's weight. It fixes the scale of their sums."""
    return _LARGEST_RESIDUAL if loss == SQUARED else 1.0


@inline
def _put(out: np.ndarray, i: int, weight: float, gradient: float, curvature: float) -> None:
    out[2 * i], out[2 * i + 1] = weight * curvature, weight * gradient


@subroutine
def find_gradients(
    loss: int,
    scores: np.ndarray,
    start: int,
    targets: np.ndarray,
    weights: np.ndarray,
    spare: np.ndarray,
    gradients: np.ndarray,
) -> None:
    """For the rows from `start` on, fill `gradients` (outputs, 2 x len(targets)) with pairs of the
    curvature and the negative gradient. `scores` is (outputs, rows) and `spare` (2, len(targets)).
    """
    n, own, out = len(targets), scores[0][start:], gradients[0]
    if loss == LOGISTIC:
        for i in range(n):
            p = 1 / (1 + exp(-own[i]))
            _put(out, i, weights[i], targets[i] - p, p * (1 - p))
    elif loss == SOFTMAX:
        top, total, n_classes = spare[0], spare[1], len(scores)
        for i in range(n):
            top[i], total[i] = own[i], 0.0
        for k in range(n_classes):
            own = scores[k][start:]
            for i in range(n):
                top[i] = choose(own[i] > top[i], own[i], top[i])
        for k in range(n_classes):
            own = scores[k][start:]
            for i in range(n):
                total[i] += exp(own[i] - top[i])
        # The classes' steps are taken together, so each is damped by (classes - 1) / classes.
        damping = n_classes / (n_classes - 1)
        for k in range(n_classes):
            own, out = scores[k][start:], gradients[k]
            for i in range(n):
                p = exp(own[i] - top[i]) / total[i]
                _put(out, i, weights[i], (targets[i] == k) - p, damping * p * (1 - p))
    else:
        for i in range(n):
            residual = min(max(targets[i] - own[i], -_LARGEST_RESIDUAL), _LARGEST_RESIDUAL)
            sign = choose(residual > 0, 1.0, 0.0) - choose(residual < 0, 1.0, 0.0)
            _put(out, i, weights[i], choose(loss == SQUARED, residual, sign), 1.0)


@subroutine
def loss_of(loss: int, scores: np.ndarray, row: int, target: float) -> float:
    if loss == SQUARED:
        return (target - scores[0, row]) ** 2
    if loss == ABSOLUTE:
        return abs(target - scores[0, row])
    if loss == LOGISTIC:
        wrong = scores[0, row] * (1 - 2 * target)
        return max(wrong, 0.0) + np.log1p(np.exp(-abs(wrong)))
    top, total = -np.inf, 0.0
    for k in range(len(scores)):
        top = max(top, scores[k, row])
    for k in range(len(scores)):
        total += np.exp(scores[k, row] - top)
    return np.log(total) + (top - scores[int(target), row])
