"""Tweedie's deviance: the squared error at power 0, Poisson's at 1 and the Gamma's at 2.

It is a Bregman divergence. So rows with a mean m deviate from any number c by their deviance from
m, plus their weight times the deviance of m from c.
"""

import numpy as np

from dtree.native.jit import inline, kernel
from dtree.native.machine import choose
from dtree.native.numerics import log


@inline
def deviance(power: float, value: float, mean: float) -> float:
    """Of one value from a mean, in forms that keep their digits when the two are close."""
    if power == 0:
        return (value - mean) * (value - mean)
    ratio = value / mean
    if power == 1:
        return 2 * mean * (ratio * log(choose(ratio > 0, ratio, 1.0)) - (ratio - 1))
    if power == 2:
        return choose(ratio > 0, 2 * (ratio - 1 - log(ratio)), np.inf)
    if power == 1.5:
        gap = np.sqrt(ratio) - 1
        return 4 * np.sqrt(mean) * gap * gap
    rest = 2 - power
    return 2 * mean**rest / (power - 1) * (ratio - 1 - np.expm1(rest * np.log(ratio)) / rest)


@kernel
def _fill(power: float, values: np.ndarray, means: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = choose(values[i] == means[i], 0.0, max(deviance(power, values[i], means[i]), 0.0))


def deviances(power: float, values: np.ndarray | float, means: np.ndarray | float) -> np.ndarray:
    """`deviance` for vectors."""
    pair = [np.array(own, float, ndmin=1) for own in np.broadcast_arrays(values, means)]
    out = np.empty(len(pair[0]))
    _fill(float(power), *pair, out)
    return out
