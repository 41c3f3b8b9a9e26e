"""The deviance of counts and costs, for a power p from 1 to 2. A score is the log of a mean m.

With actual = y m^(1-p) and expected = m^(2-p), the negative gradient of half the deviance is
actual - expected, and its curvature is (p - 1) actual + (2 - p) expected.
"""

import numpy as np

from dtree.histogram.deviance import deviance
from dtree.losses.base import Loss, Pairs
from dtree.native.jit import inline, kernel
from dtree.native.machine import choose
from dtree.native.numerics import exp
from dtree.native.struct import Floats, Floats2D
from dtree.predict.links import exponential


class TweedieLoss(Loss):
    most: float  # A row's weighted actual and expected stop here, so that no sum overflows.
    degree = 1  # Gains are left in the scaled target's units.
    link = staticmethod(exponential)

    def steps(self, newton: np.ndarray) -> np.ndarray:
        """The shorter of Newton's and log(actual / expected), which is the best on these rows.

        The first would overshoot a large rise, and the second makes too much of a few zeros.
        """
        actual, expected = 1 + (2 - self.power) * newton, 1 - (self.power - 1) * newton
        steps = np.log(np.maximum(actual, 1e-9)) - np.log(np.maximum(expected, 1e-9))
        return np.where(abs(newton) < abs(steps), newton, steps)

    @staticmethod
    @inline
    def value(loss: Loss, target: float, score: float) -> float:
        return max(deviance(loss.power, target, np.exp(score)), 0.0)

    @staticmethod
    @kernel
    def find_gradients(
        loss: "TweedieLoss",
        scores: Floats2D,
        start: int,
        targets: Floats,
        weights: Floats,
        spare: Floats2D,
        out: Pairs,
    ) -> None:
        own, pairs, means, factors = scores[0][start:], out[0], spare[0], spare[1]
        power, most = loss.power, loss.most
        for i in range(len(targets)):
            means[i], factors[i] = exp(own[i]), abs(weights[i])
        for i in range(len(targets) if power > 1 else 0):
            factors[i] *= exp((1 - power) * own[i])
        for i in range(len(targets)):
            actual, expected = factors[i] * targets[i], factors[i] * means[i]
            # Shrinking the two alike only gives the row less say.
            larger = choose(actual > expected, actual, expected)
            say = choose(larger > most, most / larger, 1.0)
            pairs[2 * i] = say * ((power - 1) * actual + (2 - power) * expected)
            pairs[2 * i + 1] = say * (actual - expected)
