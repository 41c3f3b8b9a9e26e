"""What follows from accepting the rows below a threshold, and flagging the others."""

import math
from decimal import ROUND_FLOOR, Decimal

import numpy as np
import pandas as pd

from dtree.evaluation.ranking import Ranking, ratio
from dtree.predict.labelled import Labelled
from dtree.predict.predictor import Predictor
from dtree.predict.thresholds import least_flagged

_MOST_LISTED = 50


def cutoff_table(
    ranking: Ranking, profits: np.ndarray | None, thresholds: np.ndarray | None = None
) -> pd.DataFrame:
    """`profits` is (negative or positive, accepted or flagged). Thresholds ascend."""
    sides = np.stack([ranking.negative, ranking.positive])
    # Column k has the k highest groups flagged. Each end is summed apart, so that empty is 0.
    flagged = np.pad(sides.cumsum(axis=1), [(0, 0), (1, 0)])
    accepted = np.pad(sides[:, ::-1].cumsum(axis=1), [(0, 0), (1, 0)])[:, ::-1]
    profit = None if profits is None else profits[:, 0] @ accepted + profits[:, 1] @ flagged
    if thresholds is None:
        thresholds = _telling_thresholds(ranking, flagged.sum(axis=0), profit)
    at = np.searchsorted(-ranking.scores, -least_flagged(thresholds), "right")
    flagged, accepted, totals = flagged[:, at], accepted[:, at], flagged[:, -1]
    table = {
        "threshold": thresholds,
        "accepted": accepted.sum(axis=0) / (accepted + flagged).sum(axis=0),
        "bad_rate": ratio(accepted[1], accepted.sum(axis=0)),
        "capture": ratio(flagged[1], totals[1]),
        "precision": ratio(flagged[1], flagged.sum(axis=0)),
        "false_positive_rate": ratio(flagged[0], totals[0]),
    }
    return pd.DataFrame(table | ({} if profit is None else {"profit": profit[at]}))


def _telling_thresholds(
    ranking: Ranking, flagged: np.ndarray, profit: np.ndarray | None
) -> np.ndarray:
    """One in each gap between scores or, of many, in the best and in some evenly spread."""
    above, below = np.append(math.inf, ranking.scores), np.append(ranking.tops, -math.inf)
    gaps = np.flatnonzero(least_flagged(above) > below)
    listed = gaps
    if len(gaps) > _MOST_LISTED + 1:
        evenly = np.linspace(0, flagged[-1], _MOST_LISTED + 1)
        listed = gaps[np.searchsorted(flagged[gaps], evenly).clip(max=len(gaps) - 1)]
    if profit is not None:
        listed = np.append(listed, gaps[profit[gaps].argmax()])
    return np.unique([_plainest_between(below[gap], above[gap]) for gap in np.unique(listed)])


def _plainest_between(accepted: float, flagged: float) -> float:
    """The threshold of fewest digits that parts two scores, so that it can be typed as printed."""
    if flagged == math.inf:
        return 1.0 if accepted < least_flagged(1.0) else math.inf
    for places in range(25):
        rounded = Decimal(repr(float(flagged))).quantize(Decimal(10) ** -places, ROUND_FLOOR)
        if least_flagged(float(rounded)) > accepted:
            return float(rounded)
    return flagged


def tally_between(
    thresholds: np.ndarray, positive: int, predictor: Predictor, rows: Labelled
) -> np.ndarray:
    """Each class's weight below, between and above the thresholds: (thresholds + 1, classes)."""
    scores = predictor.scores(rows.chunk, len(rows.target))
    bands = np.searchsorted(least_flagged(thresholds), scores[:, positive], "right")
    shape = len(thresholds) + 1, scores.shape[1]
    cells = bands * shape[1] + rows.target
    return np.bincount(cells, rows.weights, math.prod(shape)).reshape(shape).astype(float)


def ranking_between(thresholds: np.ndarray, positive: int, weights: np.ndarray) -> Ranking:
    """From the sums of `tally_between`."""
    others = np.delete(weights, positive, axis=1).sum(axis=1)
    return Ranking.exact(np.append(-1, thresholds), weights[:, positive], others)


def profit_matrix(
    gain: float | None, loss: float | None, losses: np.ndarray | None, positive: int
) -> np.ndarray | None:
    """For `cutoff_table`: from what accepting a row gains or loses, or else the model's losses."""
    if (gain is None) != (loss is None):
        raise ValueError("Give both gain and loss, or neither.")
    if gain is not None and loss is not None:
        return np.array([[gain, 0], [-loss, 0]], float)
    if losses is None or len(losses) != 2:
        return None
    order = [1 - positive, positive]
    return 0.0 - losses[np.ix_(order, order)]
