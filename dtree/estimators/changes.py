"""The work behind `diff` and `stability`."""

from functools import partial
from typing import Any

from sklearn.base import clone, is_classifier

import dtree
from dtree.estimators.deciding import open_rows
from dtree.estimators.parameters import integer
from dtree.monitoring.changes import Diff, Side, compare_trees, count_moves, merge_moves
from dtree.monitoring.stability import Stability, Stumps, Trial
from dtree.predict.inputs import match_columns
from dtree.predict.labelled import summarise_rows


def diff(a: Any, b: Any, X: Any = None, *, storage_options: dict[str, Any] | None = None) -> Diff:
    """What changed from one tree to another and, given rows, how many moved between segments.

    The result has the DataFrames `changes` and `moves`, prints as a report, and has `to_json()`
    and `to_html()`.

    Examples
    --------
    >>> import dtree
    >>> table = {"age": [4, 9, 30, 41], "was": [1, 1, 0, 0], "now": [1, 0, 0, 0]}
    >>> stump = {"max_depth": 1, "features": ["age"]}
    >>> a, b = (dtree.DecisionTreeClassifier(**stump).fit(table, y) for y in ("was", "now"))
    >>> result = diff(a, b, table)
    >>> result.changes["change"].tolist(), result.rows_moved
    (['cut moved'], 1)
    """
    for model in (a, b):
        if not hasattr(model, "segments"):
            raise TypeError(f"diff compares single trees, not a {type(model).__name__}.")
    if is_classifier(a) != is_classifier(b):
        raise ValueError("A classifier and a regressor cannot be compared with each other.")
    first, second, moves = *(Side(own._predictor, own.leaf_labels_) for own in (a, b)), None
    if X is not None:
        rows = open_rows(a, X, None, False, storage_options)
        match_columns(rows[0], b)
        rows[0].expect([*first.predictor.used, *second.predictor.used])
        others = {feature.name: feature.is_category for feature in second.predictor.used}
        count = partial(count_moves, second.predictor)
        moves = summarise_rows(first.predictor, *rows, count, merge_moves, others=others)
    return compare_trees(first, second, moves)


def stability(
    model: Any,
    rows: tuple[Any, Any, Any],
    n_resamples: int,
    random_state: Any,
    storage_options: Any,
) -> Stability:
    integer(2, 1000).check("n_resamples", n_resamples)
    predictor, (X, y, _) = model._predictor, rows
    source, target, weight, runner = model._open_labelled(
        *rows, storage_options, every_feature=True
    )
    # The table may have gained columns since the fit, and those are no candidates.
    template = clone(model)
    if source.named and hasattr(model, "feature_names_in_"):
        template.set_params(features=[feature.name for feature in predictor.features], exclude=None)
    bagging = (dtree.BaggingClassifier if is_classifier(model) else dtree.BaggingRegressor)(
        estimator=template,
        n_estimators=n_resamples,
        max_bins=model.max_bins,
        random_state=random_state,
        n_jobs=model.n_jobs,
        verbose=model.verbose,
    )
    weights = weight if weight in source.names or weight is None else rows[2]
    bagging.fit(X, y, weights, storage_options=storage_options)
    trees = [model.tree_, *(member.tree_ for member in bagging.estimators_)]
    # A resample has about two thirds of the rows.
    trial = Trial(list(map(Stumps, trees)), int(trees[1].rows[0]) * 3 // 2 + 1)
    others = {feature.name: feature.is_category for feature in bagging._predictor.used}
    runs = summarise_rows(
        predictor, source, target, weight, runner, trial.route, trial.merge, True, others
    )
    return trial.conclude(runs)
