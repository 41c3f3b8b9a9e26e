"""Logworths, -log10 of a p-value, without ever forming the p-value, which soon underflows."""

import math

import numpy as np

from dtree.native.jit import inline, kernel, subroutine

LOG_10 = math.log(10)
_TINY, _CONVERGED, _MOST_TERMS = 1e-300, 1e-15, 100_000


@inline
def _lentz(numerator: float, denominator: float, c: float, d: float) -> tuple[float, float]:
    """Take one more term of a continued fraction, whose value is then multiplied by c x d."""
    c, d = denominator + numerator / c, denominator + numerator * d
    return (c if abs(c) > _TINY else _TINY), 1 / (d if abs(d) > _TINY else _TINY)


@kernel
def chi_square_logworth(statistic: float, df: float) -> float:
    """The p-value is the regularised upper incomplete gamma function Q(df / 2, statistic / 2)."""
    a, x = df / 2, statistic / 2
    if not 0 < x < np.inf:
        return max(x, 0.0)
    front = a * math.log(x) - x - math.lgamma(a)
    if x < a + 1:
        term = total = 1 / a
        while term > total * _CONVERGED:
            a += 1
            term *= x / a
            total += term
        return -math.log1p(-math.exp(front) * total) / LOG_10
    c, d = 1 / _TINY, 1 / (x + 1 - a)
    fraction = d
    for i in range(1, _MOST_TERMS):
        c, d = _lentz(i * (a - i), x + 1 - a + 2 * i, c, d)
        fraction *= c * d
        if abs(c * d - 1) < _CONVERGED:
            break
    return -(front + math.log(fraction)) / LOG_10


@subroutine
def _beta_fraction(a: float, b: float, x: float) -> float:
    c, d = _lentz(-(a + b) * x / (a + 1), 1.0, 1 / _TINY, 1.0)
    fraction = d
    for i in range(1, _MOST_TERMS):
        c, d = _lentz(i * (b - i) * x / ((a + 2 * i - 1) * (a + 2 * i)), 1.0, c, d)
        fraction *= c * d
        c, d = _lentz(-(a + i) * (a + b + i) * x / ((a + 2 * i) * (a + 2 * i + 1)), 1.0, c, d)
        fraction *= c * d
        if abs(c * d - 1) < _CONVERGED:
            break
    return fraction / a


@inline
def _log_rising(a: float, b: float) -> float:
    """log(gamma(a + b) / gamma(a)). For large a, Stirling's series avoids the cancellation."""
    if a < 1000:
        return math.lgamma(a + b) - math.lgamma(a)
    return (a - 0.5) * math.log1p(b / a) + b * (math.log(a + b) - 1) - b / (12 * a * (a + b))


@kernel
def f_logworth(explained: float, df_between: float, df_within: float) -> float:
    """For a split that explains this share of the sum of squares.

    The p-value is the incomplete beta function I(1 - explained; df_within / 2, df_between / 2).
    """
    if explained <= 0 or df_within <= 0:
        return 0.0
    a, b, explained = df_within / 2, df_between / 2, min(explained, 1 - 1e-15)
    front = a * math.log1p(-explained) + b * math.log(explained)
    front += _log_rising(a, b) - math.lgamma(b)
    if explained > (b + 1) / (a + b + 2):
        return -(front + math.log(_beta_fraction(a, b, 1 - explained))) / LOG_10
    return -math.log1p(-math.exp(front) * _beta_fraction(b, a, explained)) / LOG_10


@inline
def log_choose(n: float, k: int) -> float:
    """log10 of the binomial coefficient."""
    total = 0.0
    for i in range(k):
        total += math.log10((n - i) / (i + 1))
    return total


def log_stirling(most_items: int, most_groups: int) -> np.ndarray:
    """[n, k] is log10 of the number of ways to divide n items into k groups."""
    logs = np.full((most_items + 1, most_groups + 1), -np.inf)
    logs[0, 0], sizes = 0, np.log(np.arange(1, most_groups + 1))
    for n in range(1, most_items + 1):
        logs[n, 1:] = np.logaddexp(sizes + logs[n - 1, 1:], logs[n - 1, :-1])
    return logs / LOG_10
