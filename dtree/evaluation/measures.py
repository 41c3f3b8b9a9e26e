"""Turns the sums of a pass into a model's figures, and the null model's."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dtree.evaluation import adding
from dtree.evaluation.ranking import Ranking, aucs, ratio
from dtree.evaluation.results import ClassificationAssessment, RegressionAssessment
from dtree.evaluation.tally import ClassTally, Scores, null_scores, row_losses
from dtree.predict.classes import factors_to
from dtree.predict.predictor import Predictor
from dtree.predict.single import has_priors, own_weights
from dtree.tree.tree import Tree


class _Outcome(NamedTuple):
    confusion: np.ndarray  # (predicted, true)
    losses: np.ndarray  # The sums of `row_losses`.
    rank: Callable[[int], Ranking]  # By one class's probability.
    aucs: np.ndarray  # Of each class against the rest.


def assess_classes(
    predictor: Predictor,
    tally: ClassTally,
    target: str,
    positive: int,
    priors: np.ndarray | None,
    baseline: np.ndarray,
) -> ClassificationAssessment:
    """The tally was reweighted to any `priors`. `baseline` is the null model's probabilities."""
    assert predictor.classes is not None
    totals, labels = tally.node_weights.sum(axis=0), predictor.classes.tolist()
    common = {
        "target": target,
        "rows": int(tally.node_rows.sum()),
        "weight": float(totals.sum()),
        "priors": None if priors is None else dict(zip(labels, priors.tolist(), strict=True)),
    }
    if tally.scores is None:
        outcome = _of_groups(predictor, predictor.values[0], tally.node_weights)
    else:
        outcome = _of_rows(tally)
    null = _of_groups(predictor, baseline[None], totals[None])
    return replace(
        _class_figures(predictor, outcome, positive, common),
        null=_class_figures(predictor, null, positive, common),
        leaves=None if predictor.is_ensemble else _class_leaves(predictor, tally, positive, priors),
    )


def assess_training(predictor: Predictor, target: str, positive: int) -> ClassificationAssessment:
    """From a tree's own counts, which tell all if each row ends in one node."""
    tree = predictor.trees[0]
    priors = predictor.values[0][0] if has_priors(predictor) else None
    tally = ClassTally(tree.ending(tree.rows)[:, None], _training_weights(predictor, priors))
    totals = tally.node_weights.sum(axis=0)
    return assess_classes(predictor, tally, target, positive, priors, totals / totals.sum())


def _training_weights(predictor: Predictor, priors: np.ndarray | None) -> np.ndarray:
    """Of the rows that end in each node, weighted as `evaluate` would: without `class_weight`."""
    weights = own_weights(predictor)
    factors = 1 if priors is None else factors_to(priors, weights[0])
    return predictor.trees[0].ending(weights * factors)


def _of_groups(predictor: Predictor, scores: np.ndarray, weights: np.ndarray) -> _Outcome:
    """For groups of rows that share their scores. Both arrays are (groups, classes)."""
    seen = weights.any(axis=1)
    scores, weights, n_classes = scores[seen], weights[seen], weights.shape[1]
    confusion, totals = np.zeros((n_classes, n_classes)), weights.sum(axis=1)
    np.add.at(confusion, predictor.decide(scores), weights)
    losses = row_losses(scores, (scores**2).sum(axis=1, keepdims=True)) * weights

    def rank(k: int) -> Ranking:
        return Ranking.exact(scores[:, k], weights[:, k], totals - weights[:, k])

    areas = aucs(scores.T.copy(), weights.T.copy(), totals - weights.T.copy())
    return _Outcome(confusion, losses.sum(axis=(1, 2)), rank, areas)


def _of_rows(tally: ClassTally) -> _Outcome:
    kept = tally.scores
    assert tally.confusion is not None and tally.losses is not None and kept is not None

    @cache
    def rank(k: int) -> Ranking:
        if not isinstance(kept, Scores):
            return Ranking.binned(kept[k])
        positive = kept.weights * (kept.target == k)
        return Ranking.exact(kept.scores[:, k], positive, kept.weights - positive)

    areas = np.array([rank(k).auc() for k in range(len(tally.confusion))])
    return _Outcome(tally.confusion, tally.losses, rank, areas)


def _class_figures(
    predictor: Predictor, outcome: _Outcome, positive: int, common: dict[str, Any]
) -> ClassificationAssessment:
    assert predictor.classes is not None
    confusion, labels = outcome.confusion.T, predictor.classes.tolist()
    hits, actual, called = np.diag(confusion), confusion.sum(axis=1), confusion.sum(axis=0)
    weight, mistakes = actual.sum(), confusion - np.diag(hits)
    by_class = {
        "class": labels,
        "weight": actual,
        "precision": ratio(hits, called),
        "recall": ratio(hits, actual),
        "f1": ratio(2 * hits, actual + called),
        "auc": outcome.aucs,
    }
    losses = 1 - np.eye(len(labels)) if predictor.losses is None else predictor.losses
    ranking = outcome.rank(positive)
    figures = {
        "accuracy": hits.sum() / weight,
        "error": mistakes.sum() / weight,
        "true_positive_rate": by_class["recall"][positive],
        "false_positive_rate": ratio(
            mistakes[:, positive].sum(), np.delete(actual, positive).sum()
        ),
        "precision": by_class["precision"][positive],
        "f1": by_class["f1"][positive],
        "auc": by_class["auc"][positive],
        "auc_error": ranking.auc_error(),
        "ks": ranking.ks(),
        "average_squared_error": outcome.losses[0] / weight / len(labels),
        "log_loss": outcome.losses[1] / weight,
        "expected_loss": (confusion * losses).sum() / weight,
    }
    numbers: dict[str, Any] = common | {name: float(value) for name, value in figures.items()}
    return ClassificationAssessment(
        pos_label=labels[positive],
        confusion=pd.DataFrame(
            confusion, pd.Index(labels, name="true"), pd.Index(labels, name="predicted")
        ),
        by_class=pd.DataFrame(by_class),
        roc=pd.DataFrame(ranking.roc()),
        lift=pd.DataFrame(ranking.lift()),
        **numbers,
    )


def _ends(tree: Tree, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The leaves and the inner nodes where rows stopped, and the training rows that end in each."""
    trained = tree.ending(tree.rows)
    nodes = np.flatnonzero(tree.is_leaf | (tree.can_stop & (rows + trained > 0)))
    return nodes, trained[nodes]


def _class_leaves(
    predictor: Predictor, tally: ClassTally, positive: int, priors: np.ndarray | None
) -> pd.DataFrame:
    tree, rows = predictor.trees[0], tally.node_rows.sum(axis=1)
    nodes, train_rows = _ends(tree, rows)
    trained = _training_weights(predictor, priors)[nodes]
    weights, decided = tally.node_weights[nodes], predictor.decide(predictor.values[0][nodes])
    train_weight, weight, each = trained.sum(axis=1), weights.sum(axis=1), np.arange(len(nodes))
    return pd.DataFrame(
        {
            "node": nodes,
            "prediction": predictor.node_predictions[nodes],
            "train_rows": train_rows,
            "rows": rows[nodes],
            "train_weight": train_weight,
            "weight": weight,
            "train_rate": ratio(trained[:, positive], train_weight),
            "rate": ratio(weights[:, positive], weight),
            "train_error": 1 - ratio(trained[each, decided], train_weight),
            "error": 1 - ratio(weights[each, decided], weight),
        }
    )


def assess_errors(predictor: Predictor, sums: np.ndarray, target: str) -> RegressionAssessment:
    total = sums.sum(axis=0)
    weight, around_null = total[adding.WEIGHT], total[adding.SQUARED_DEVIATION]
    if not np.isfinite(total[adding.ABSOLUTE_DEVIATION]):
        raise ValueError(f"The target {target!r} contains infinity. Drop those rows first.")
    around_mean = around_null - total[adding.DEVIATION] ** 2 / weight
    constant = around_mean <= 1e-13 * around_null

    def figures(squared: float, absolute: float, **tables: Any) -> RegressionAssessment:
        return RegressionAssessment(
            target=target,
            rows=int(total[adding.ROWS]),
            weight=float(weight),
            rmse=float(np.sqrt(squared / weight)),
            mae=float(absolute / weight),
            r2=float(squared == 0 if constant else 1 - squared / around_mean),
            average_squared_error=float(squared / weight),
            **tables,
        )

    return figures(
        total[adding.SQUARED_ERROR],
        total[adding.ABSOLUTE_ERROR],
        null=figures(around_null, total[adding.ABSOLUTE_DEVIATION]),
        leaves=None if predictor.is_ensemble else _regression_leaves(predictor, sums),
    )


def _regression_leaves(predictor: Predictor, sums: np.ndarray) -> pd.DataFrame:
    tree = predictor.trees[0]
    nodes, train_rows = _ends(tree, sums[:, adding.ROWS])
    own = sums[nodes].T
    weight = own[adding.WEIGHT]
    return pd.DataFrame(
        {
            "node": nodes,
            "train_rows": train_rows,
            "rows": own[adding.ROWS].astype(np.int64),
            "train_weight": tree.ending(tree.weight)[nodes],
            "weight": weight,
            "prediction": predictor.node_predictions[nodes],
            "mean": null_scores(predictor)[0] + ratio(own[adding.DEVIATION], weight),
            "rmse": np.sqrt(ratio(own[adding.SQUARED_ERROR], weight)),
            "mae": ratio(own[adding.ABSOLUTE_ERROR], weight),
        }
    )
