"""The work behind `diff` and `stability`."""

from functools import partial
from typing import Any

from sklearn.base import is_classifier

from dtree.engine.dataset import Dataset
from dtree.engine.progress import Progress
from dtree.ensemble.forest.bootstrap import Bootstrap, draw_samples
from dtree.estimators.arguments.parameters import integer
from dtree.estimators.methods.deciding import open_rows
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
    trees = [model.tree_]

    class Resampled(type(model)):  # type: ignore[misc]
        """Reads the rows once, as the model would, and grows a tree on each resample of them."""

        def _fit(self, dataset: Dataset, progress: Progress) -> None:
            resample, weights = Bootstrap(self._seed()), self._class_weights(dataset)
            states = self._grow(
                dataset, draw_samples(dataset, resample, n_resamples, weights), progress
            )
            trees[1:] = [state["tree_"] for state in states]
            self._set_state(self._state() | states[0])

    parameters = model.get_params(deep=False) | {"random_state": random_state}
    if source.named and hasattr(model, "feature_names_in_"):
        # The table may have gained columns since the fit, and those are no candidates.
        parameters |= {"features": [own.name for own in predictor.features], "exclude": None}
    weights = weight if weight in source.names or weight is None else rows[2]
    Resampled(**parameters).fit(X, y, weights, storage_options=storage_options)
    stumps = list(map(Stumps, trees))
    trial = Trial(stumps, int(trees[1].rows[0]) * 3 // 2 + 1)  # A resample has two rows in three.
    used = [feature for own in stumps if own.predictor for feature in own.predictor.used]
    others = {feature.name: feature.is_category for feature in used}
    steps = trial.route, trial.merge
    return trial.conclude(
        summarise_rows(predictor, source, target, weight, runner, *steps, True, others)
    )
