"""How well a score puts one class first: ROC, AUC and lift."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dtree.evaluation.adding import HIGHEST, LOWEST, NEGATIVE, POSITIVE


def ratio(top: np.ndarray | float, bottom: np.ndarray | float) -> np.ndarray:
    """A rate, which is NaN where there is nothing to take it of."""
    return np.divide(top, np.where(np.greater(bottom, 0), bottom, np.nan))


def aucs(scores: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """`Ranking.exact(...).auc()` for every class at once. The arrays are (classes, groups)."""
    order = scores.argsort(axis=1) + scores.shape[1] * np.arange(len(scores))[:, None]
    true, false = (ratio(w, w.sum(axis=1, keepdims=True)).take(order) for w in (positive, negative))
    ties = np.flatnonzero(np.diff(scores.take(order), prepend=-np.inf))
    # A positive wins against the negatives below it, and against half of those that it ties with.
    below = (false.cumsum(axis=1) - false).take(ties)
    true, false = (np.add.reduceat(shares.ravel(), ties) for shares in (true, false))
    return np.bincount(ties // scores.shape[1], true * (below + false / 2))


@dataclass(frozen=True)
class Ranking:
    """Groups of rows that tie, from the highest score down, with the weight in and out of class."""

    scores: np.ndarray  # Each group's lowest.
    positive: np.ndarray
    negative: np.ndarray
    tops: np.ndarray  # And highest, which differs only in a histogram's bin.

    @classmethod
    def exact(cls, scores: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> Self:
        seen = positive + negative > 0
        distinct, group = np.unique(scores[seen], return_inverse=True)
        sums = (np.bincount(group, weights[seen])[::-1] for weights in (positive, negative))
        return cls(distinct[::-1], next(sums), next(sums), distinct[::-1])

    @classmethod
    def binned(cls, histogram: np.ndarray) -> Self:
        bins = histogram[histogram[:, LOWEST] <= histogram[:, HIGHEST]][::-1].T
        return cls(bins[LOWEST], bins[POSITIVE], bins[NEGATIVE], bins[HIGHEST])

    @cached_property
    def rates(self) -> tuple[np.ndarray, np.ndarray]:
        """The false and true positive rates, with no group called positive and then each more."""
        false, true = (np.cumsum(np.append(0, side)) for side in (self.negative, self.positive))
        return ratio(false, false[-1]), ratio(true, true[-1])

    def auc(self) -> float:
        false, true = self.rates
        return float(np.trapezoid(true, false))

    def auc_error(self) -> float:
        """Pairs in one bin count as ties, worth a half, when each may be worth 0 or 1."""
        false, true = self.rates
        return float((np.diff(false) * np.diff(true))[self.scores < self.tops].sum() / 2)

    def ks(self) -> float:
        false, true = self.rates
        return float(np.abs(true - false).max())

    def roc(self) -> dict[str, np.ndarray]:
        false, true = self.rates
        thresholds = np.append(np.inf, self.scores)
        return {"threshold": thresholds, "false_positive_rate": false, "true_positive_rate": true}

    def positives_within(self, depths: np.ndarray) -> np.ndarray:
        """The positive weight in these top fractions. A tie across a boundary is shared evenly."""
        weight = np.cumsum(np.append(0, self.positive + self.negative))
        return np.interp(depths * weight[-1], weight, np.cumsum(np.append(0, self.positive)))

    def lift(self) -> dict[str, np.ndarray]:
        deciles = np.arange(1, 11)
        found = self.positives_within(deciles / 10)
        own, size = np.diff(found, prepend=0), (self.positive + self.negative).sum() / 10
        return {
            "decile": deciles,
            "weight": np.full(10, size),
            "positives": own,
            "rate": own / size,
            "lift": ratio(10 * own, found[-1]),
            "cumulative_rate": found / (deciles * size),
            "cumulative_lift": ratio(10 * found / deciles, found[-1]),
            "gain": ratio(found, found[-1]),
        }

    def tenths(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Up to ten bands of about equal weight, which part no tie, from the highest down.

        Returns each band's mean score, and its weight in and out of class.
        """
        weight = self.positive + self.negative
        middles = (weight.cumsum() - weight / 2) / weight.sum()
        starts = np.flatnonzero(np.diff(np.minimum(10 * middles, 9).astype(int), prepend=-1))
        scored = weight * (self.scores + self.tops) / 2
        sums = np.add.reduceat([scored, self.positive, self.negative], starts, axis=1)
        return ratio(sums[0], sums[1] + sums[2]), sums[1], sums[2]
