"""95% intervals, for rows that were drawn independently.

Weights say how much each row stands for, and not how sure it is, so their scale never matters.
Each function takes sums of weights and, as `squares`, the same sums of their squares.
"""

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from dtree.evaluation.ranking import Ranking, ratio

Bounds = tuple[np.ndarray, np.ndarray]
Z = float(ndtri(0.975))


def effective_rows(weight: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Kish's count: the unweighted rows whose mean would vary as much."""
    return weight * ratio(weight, squares)


def wilson(rate: np.ndarray, rows: np.ndarray, z: float = Z) -> Bounds:
    spread = z * z / rows
    centre, reach = rate + spread / 2, np.sqrt(spread * (rate * (1 - rate) + spread / 4))
    low, high = (centre - reach) / (1 + spread), (centre + reach) / (1 + spread)
    return np.minimum(np.maximum(low, 0), rate), np.minimum(np.maximum(high, rate), 1)


def rate_interval(
    hits: np.ndarray,
    misses: np.ndarray,
    hit_squares: np.ndarray,
    miss_squares: np.ndarray,
    z: float = Z,
) -> Bounds:
    """Wilson's, for the number of unweighted rows that gives the weighted rate's variance."""
    weight = hits + misses
    rate = ratio(hits, weight)
    variance = ratio((1 - rate) ** 2 * hit_squares + rate**2 * miss_squares, weight**2)
    rows = ratio(rate * (1 - rate), variance)
    kish = effective_rows(weight, hit_squares + miss_squares)
    return wilson(rate, np.where(rows > 0, rows, kish), z)


def share_interval(weights: np.ndarray, squares: np.ndarray, chosen: np.ndarray) -> Bounds:
    """For the share that the columns in a mask have of each row of a table."""
    sides = (chosen, ~chosen)
    return rate_interval(*(sums.sum(-1, where=own) for sums in (weights, squares) for own in sides))


def mean_interval(mean: np.ndarray, variance: np.ndarray, rows: np.ndarray, z: float = Z) -> Bounds:
    """Student's. The variance is that of the rows themselves, with `rows` as its divisor."""
    freedom = np.where(rows > 1 + 1e-9, rows - 1, np.nan)
    reach = stdtrit(freedom, ndtr(z)) * np.sqrt(np.maximum(variance, 0) / freedom)
    return mean - reach, mean + reach


def loss_interval(moments: np.ndarray, weight: float, squares: float) -> np.ndarray:
    """(2, losses) for mean losses, from the sums of w x loss, w² x loss and (w x loss)²."""
    mean = moments[0] / weight
    scatter = moments[2] - 2 * mean * moments[1] + mean * mean * squares
    rows = effective_rows(np.asarray(weight), np.asarray(squares))
    return np.maximum(mean_interval(mean, scatter / squares, rows), 0)


def auc_interval(ranking: Ranking, positive_rows: float, negative_rows: float) -> Bounds:
    """DeLong's variance, on the logit scale, which keeps the interval between 0 and 1."""
    false, true = ranking.rates
    auc = np.array(ranking.auc())
    if not min(positive_rows, negative_rows) > 1 + 1e-9:
        return auc * np.nan, auc * np.nan
    # The share of the other class that each group's rows are rightly ordered against.
    beaten, beating = 1 - (false[1:] + false[:-1]) / 2, (true[1:] + true[:-1]) / 2
    variance = np.diff(true) @ (beaten - auc) ** 2 / (positive_rows - 1)
    variance += np.diff(false) @ (beating - auc) ** 2 / (negative_rows - 1)
    if not 1e-12 < auc < 1 - 1e-12:
        # With no pair out of order there is no variance, but the smaller class is still a sample.
        return wilson(auc.round(), np.asarray(min(positive_rows, negative_rows)))
    factor = np.exp(Z * np.sqrt(variance) / (auc * (1 - auc)))
    return auc / (auc + (1 - auc) * factor), auc / (auc + (1 - auc) / factor)
