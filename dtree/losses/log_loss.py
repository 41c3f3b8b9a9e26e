"""The negative log-likelihood of two classes, by their log-odds, and of more, by a score each."""

import numpy as np

from dtree.losses.base import Loss, Pairs
from dtree.native.jit import inline, kernel
from dtree.native.machine import choose
from dtree.native.numerics import exp
from dtree.native.struct import Floats, Floats2D
from dtree.predict.links import logistic, softmax

_RAREST = 1e-12  # The least prior probability of a class.


class LogLoss(Loss):
    link = staticmethod(logistic)

    @classmethod
    def for_classes(cls, n_classes: int) -> type[Loss]:
        return cls if n_classes <= 2 else Softmax

    def first_scores(self, shares: np.ndarray) -> np.ndarray:
        return np.diff(np.log(np.maximum(shares, _RAREST)))

    @staticmethod
    @inline
    def value(loss: Loss, target: float, score: float) -> float:
        wrong = score * (1 - 2 * target)
        return max(wrong, 0.0) + np.log1p(np.exp(-abs(wrong)))

    @staticmethod
    @inline
    def derivatives(loss: Loss, target: float, score: float) -> tuple[float, float]:
        p = 1 / (1 + exp(-score))
        return target - p, p * (1 - p)


class Softmax(Loss):
    link = staticmethod(softmax)

    def first_scores(self, shares: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(shares, _RAREST))

    @staticmethod
    @kernel
    def find_gradients(
        loss: Loss,
        scores: Floats2D,
        start: int,
        targets: Floats,
        weights: Floats,
        spare: Floats2D,
        out: Pairs,
    ) -> None:
        n, top, total, n_classes = len(targets), spare[0], spare[1], len(scores)
        for i in range(n):
            top[i], total[i] = -np.inf, 0.0
        for k in range(n_classes):
            own = scores[k][start:]
            for i in range(n):
                top[i] = choose(own[i] > top[i], own[i], top[i])
        for k in range(n_classes):
            own, odds = scores[k][start:], spare[2 + k]
            for i in range(n):
                odds[i] = exp(own[i] - top[i])
                total[i] += odds[i]
        # The classes' steps are taken together, so each is damped by (classes - 1) / classes.
        damping = n_classes / (n_classes - 1)
        for k in range(n_classes):
            odds, pairs = spare[2 + k], out[k]
            for i in range(n):
                p = odds[i] / total[i]
                pairs[2 * i] = weights[i] * (damping * p * (1 - p))
                pairs[2 * i + 1] = weights[i] * ((targets[i] == k) - p)

    @staticmethod
    @kernel
    def of_row(loss: Loss, scores: Floats2D, row: int, target: float) -> float:
        top, total = -np.inf, 0.0
        for k in range(len(scores)):
            top = max(top, scores[k, row])
        for k in range(len(scores)):
            total += np.exp(scores[k, row] - top)
        return np.log(total) + (top - scores[int(target), row])
