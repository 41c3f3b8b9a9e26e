"""The work behind `segments`, `predict_segment` and `cutoffs`."""

import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dtree.data.sources.roles import Roles
from dtree.data.sources.source import Source
from dtree.engine.choosing import open_input
from dtree.engine.merging import add_up
from dtree.engine.runner import Runner
from dtree.estimators.arguments.labels import as_column
from dtree.estimators.arguments.parameters import NONE, PROBABILITY, Rule, number
from dtree.estimators.arguments.weights import default_weights
from dtree.evaluation import cutoffs
from dtree.evaluation.measures import assess_training, training_means
from dtree.predict.classes import factors_to
from dtree.predict.inputs import match_columns
from dtree.predict.labelled import summarise_rows
from dtree.report.segments import count_by_node, node_names, segment_table, unlabelled_leaves

_AMOUNT = Rule(number(-math.inf).accepts, "a number") | NONE


def _require_rows(X: Any, *others: Any) -> None:
    if X is None and any(given is not None for given in others):
        raise ValueError("Give X as well: the rows that y and sample_weight belong to.")


def open_rows(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    storage_options: Any,
    every_feature: bool = False,
) -> tuple[Source, str | None, str | None, Runner]:
    """As `_open_labelled`, for rows that may have no target."""
    if y is not None:
        return model._open_labelled(X, y, sample_weight, storage_options, every_feature)
    source, runner = open_input(X, model.n_jobs, storage_options)
    roles = Roles(source)
    weights = default_weights(sample_weight, getattr(model, "weight_name_", None), source)
    weight = roles.assign("weight", as_column(roles.name_of(weights)))
    match_columns(source, model, every_feature)
    return source, None, weight, runner


def training_leaves(model: Any, positive: int | None) -> pd.DataFrame:
    """A single tree's leaf table, from its own totals."""
    if positive is None:
        return training_means(model._predictor, model.tree_, model.criterion)
    return assess_training(model._predictor, model.target_name_, positive).leaves


def segments(
    model: Any, X: Any, y: Any, sample_weight: Any, pos_label: Any, storage_options: Any
) -> pd.DataFrame:
    _require_rows(X, y, sample_weight)
    predictor, positive, given = model._predictor, model._positive_class(pos_label), None
    trained = training_leaves(model, positive)
    if y is not None:
        options = {"pos_label": pos_label, "storage_options": storage_options}
        given = model.evaluate(X, y, sample_weight, **options).leaves
    elif X is not None:
        rows = open_rows(model, X, None, sample_weight, storage_options)
        given = unlabelled_leaves(trained, summarise_rows(predictor, *rows, count_by_node, add_up))
    return segment_table(predictor, model.leaf_labels_, positive, trained, given)


def segments_by_row(model: Any, X: Any, storage_options: Any) -> Any:
    nodes = model.apply(X, storage_options=storage_options)
    names = node_names(model.tree_, model.leaf_labels_)
    if isinstance(nodes, np.ndarray):
        return _look_up(names, pd.Series(nodes, X.index if isinstance(X, pd.DataFrame) else None))
    nodes = nodes if hasattr(nodes, "map_partitions") else nodes.to_dask_dataframe()
    meta = _look_up(names, nodes._meta)
    return nodes.map_partitions(partial(_look_up, names), meta=meta, enforce_metadata=False)


def _look_up(names: pd.DataFrame, nodes: pd.Series) -> pd.DataFrame:
    return names.take(nodes.to_numpy()).set_axis(nodes.index)


def cutoff_table(
    model: Any,
    rows: tuple[Any, Any, Any],
    thresholds: Any,
    gain: float | None,
    loss: float | None,
    pos_label: Any,
    storage_options: Any,
) -> pd.DataFrame:
    _require_rows(*rows)
    _AMOUNT.check("gain", gain)
    _AMOUNT.check("loss", loss)
    if thresholds is not None:
        for threshold in (listed := np.ravel(thresholds).tolist()) or [thresholds]:
            PROBABILITY.check("A threshold", threshold)
        thresholds = np.unique(np.array(listed, float))
    predictor, positive = model._predictor, model._positive_class(pos_label)
    profits = cutoffs.profit_matrix(gain, loss, predictor.losses, positive)
    if rows[0] is None:
        if not predictor.ends_in_one_node:
            raise ValueError("Give X and y: this model keeps no totals of its rows' probabilities.")
        ranking = assess_training(predictor, model.target_name_, positive)._ranking
    elif thresholds is None:
        options = {"pos_label": pos_label, "storage_options": storage_options}
        ranking = model.evaluate(*rows, **options)._ranking
    else:  # A threshold may lie inside a bin of `evaluate`'s histogram.
        tally = partial(cutoffs.tally_between, thresholds, positive)
        weights = model._summarise(*rows, storage_options, tally, add_up)
        if (priors := model._priors()) is not None:
            weights = weights * factors_to(priors, weights.sum(axis=0))
        ranking = cutoffs.ranking_between(thresholds, positive, weights)
    table = cutoffs.cutoff_table(ranking, profits, thresholds)
    table.attrs["pos_label"] = predictor.classes.tolist()[positive]
    return table
