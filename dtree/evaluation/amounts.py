"""Judges a model of counts, costs or quantiles by its own loss, and by actual against expected."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from dtree.data.objective import Objective
from dtree.evaluation import intervals, measures, tally
from dtree.evaluation.ranking import ratio
from dtree.evaluation.results import RegressionAssessment
from dtree.histogram.deviance import deviances
from dtree.predict.labelled import Labelled
from dtree.predict.predictor import Predictor
from dtree.tree.keys import float_keys

# The weighted sums of some rows. The last two are of the loss times the weight, and of its square.
_WEIGHT, _ACTUAL, _EXPECTED, _COVERED, _LOSS, _NULL_LOSS, _NULL_COVERED, _BY_WEIGHT, _SQUARE = (
    range(9)
)
# Rows whose predictions are equally far from the null model's, to this many bits, share a band.
_BAND_BITS = 9


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class _ByDecile(RegressionAssessment):
    deciles: pd.DataFrame | None = None

    MEASURES: ClassVar[Any]

    def _tables(self) -> dict[str, pd.DataFrame]:
        deciles = {} if self.deciles is None else {"Deciles": self.deciles.set_index("decile")}
        return super()._tables() | deciles


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class DevianceAssessment(_ByDecile):
    """With an `exposure`, every figure is of the rates, weighted by it.

    Attributes
    ----------
    deviance
        The mean Tweedie deviance of the model's `power`: 1 is Poisson's, and 2 the Gamma's.
    d2
        The share that the model removes of the deviance about these rows' own mean.
    actual, expected
        The sums of the targets, and of the predictions.
    deciles
        Tenths of the weight, from the lowest predictions. Rows that tie stay together.
    """

    power: float
    exposure: str | None
    deviance: float
    d2: float
    actual: float
    expected: float
    actual_to_expected: float

    MEASURES = ("deviance", "d2", "actual_to_expected", "rmse", "mae", "r2")

    def _title(self) -> str:
        rates = f", as rates weighted by {self.exposure!r}" * (self.exposure is not None)
        return f"{super()._title()}{rates}; the deviance has power {self.power:g}"


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class QuantileAssessment(_ByDecile):
    """`coverage` is the share of the targets at or below the prediction, which should be near
    `quantile`. `deciles` are tenths of the weight, from the lowest predictions."""

    quantile: float
    pinball_loss: float
    coverage: float

    MEASURES = ("pinball_loss", "coverage", "rmse", "mae", "r2")

    def _title(self) -> str:
        return f"{super()._title()}; the quantile is {self.quantile:g}"


class LossTally(NamedTuple):
    errors: tally.ErrorTally
    by_node: np.ndarray  # (nodes, sums); an ensemble counts as one node.
    bands: np.ndarray  # Ascending keys,
    by_band: np.ndarray  # and their sums.


def row_losses(objective: Objective, targets: np.ndarray, predicted: Any) -> np.ndarray:
    if objective.power:
        return deviances(objective.power, targets, predicted)
    gaps = targets - predicted
    return np.maximum(objective.quantile * gaps, (objective.quantile - 1) * gaps)


def _sum_by(groups: np.ndarray, columns: Any, n_groups: int) -> np.ndarray:
    return np.stack([np.bincount(groups, own, n_groups) for own in columns], axis=1)


def tally_losses(predictor: Predictor, rows: Labelled) -> LossTally:
    targets, null = rows.target, tally.null_scores(predictor)[0]
    weights = np.ones(len(targets)) if rows.weights is None else rows.weights
    nodes, n_nodes = tally.end_nodes(predictor, rows)
    predicted = predictor.predict(rows.chunk, len(targets))
    losses, null_losses = (
        row_losses(predictor.objective, targets, own) for own in (predicted, null)
    )
    terms = 1, targets, predicted, targets <= predicted, losses, null_losses, targets <= null
    columns = [weights * own for own in (*terms, weights * losses, weights * losses**2)]
    bands, places = np.unique(
        float_keys(predicted - null) >> (52 - _BAND_BITS), return_inverse=True
    )
    errors = tally.sum_errors(predictor, rows, nodes, n_nodes, predicted)
    return LossTally(
        errors, _sum_by(nodes, columns, n_nodes), bands, _sum_by(places, columns, len(bands))
    )


def merge_losses(parts: list[LossTally]) -> LossTally:
    bands, places = np.unique(np.concatenate([own.bands for own in parts]), return_inverse=True)
    return LossTally(
        tally.merge_errors([own.errors for own in parts]),
        np.sum([own.by_node for own in parts], axis=0),
        bands,
        _sum_by(places, np.concatenate([own.by_band for own in parts]).T, len(bands)),
    )


def _figures(objective: Objective, sums: np.ndarray) -> dict[str, Any]:
    """For the sums of some rows, or for columns of such sums."""
    loss = ratio(sums[_LOSS], sums[_WEIGHT])
    if not objective.power:
        return {"coverage": ratio(sums[_COVERED], sums[_WEIGHT]), "pinball_loss": loss}
    actual, expected = sums[_ACTUAL], sums[_EXPECTED]
    balance = ratio(actual, expected)
    return {"actual": actual, "expected": expected, "actual_to_expected": balance, "deviance": loss}


def _deciles(objective: Objective, by_band: np.ndarray) -> pd.DataFrame:
    weights = by_band[:, _WEIGHT]
    tenths = (10 * (weights.cumsum() - weights / 2) / weights.sum()).astype(np.int64).clip(0, 9)
    filled = np.unique(tenths)
    sums = _sum_by(tenths, by_band.T, 10)[filled].T
    columns = {"decile": filled + 1, "weight": sums[_WEIGHT]}
    columns["prediction"] = sums[_EXPECTED] / sums[_WEIGHT]
    return pd.DataFrame(columns | _figures(objective, sums))


def assess_losses(predictor: Predictor, found: LossTally, target: str) -> RegressionAssessment:
    objective, total = predictor.objective, found.by_node.sum(axis=0)
    plain, weight = measures.assess_errors(predictor, found.errors, target), total[_WEIGHT]
    null, of_null = tally.null_scores(predictor)[0], total.copy()
    of_null[[_EXPECTED, _COVERED, _LOSS]] = null * weight, total[_NULL_COVERED], total[_NULL_LOSS]

    def extended(own: RegressionAssessment, sums: np.ndarray) -> Any:
        given = {field.name: getattr(own, field.name) for field in fields(own)}
        given |= {name: float(value) for name, value in _figures(objective, sums).items()}
        if not objective.power:
            return QuantileAssessment(**given, quantile=objective.quantile)
        about_mean = (
            total[_NULL_LOSS] - weight * row_losses(objective, total[_ACTUAL] / weight, null)[0]
        )
        varies = about_mean > 1e-13 * total[_NULL_LOSS]
        d2 = float(1 - sums[_LOSS] / about_mean if varies else sums[_LOSS] == 0)
        return DevianceAssessment(
            **given, power=objective.power, exposure=objective.exposure, d2=d2
        )

    if (leaves := plain.leaves) is not None:
        figures = _figures(objective, found.by_node[leaves["node"]].T)
        leaves = leaves.drop(columns=["rmse", "mae"]).assign(**figures)
    result = extended(plain, total)
    moments, squares = total[[_LOSS, _BY_WEIGHT, _SQUARE], None], found.errors.products[0, 0]
    bounds = {result.MEASURES[0]: intervals.loss_interval(moments, weight, squares)[:, 0]}
    return replace(
        result,
        null=extended(plain.null, of_null),
        leaves=leaves,
        deciles=_deciles(objective, found.by_band),
        _bounds=bounds | {k: own for k, own in plain._bounds.items() if k in result.MEASURES},
    )
