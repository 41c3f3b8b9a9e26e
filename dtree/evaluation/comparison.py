"""Several models on the same rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd


def compare(
    models: Mapping[str, Any] | Sequence[Any],
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    pos_label: Any = None,
    storage_options: dict[str, Any] | None = None,
) -> pd.DataFrame:
    """A row of `evaluate`'s figures for each model, then one for the first model's null model.

    `models` is a dict by name, or a list, whose models are named after their classes. The other
    arguments are those of `evaluate`. The rows are read once for each model.

    Examples
    --------
    >>> import dtree
    >>> table = {"x": [1, 2, 3, 4], "y": ["a", "b", "b", "a"]}
    >>> trees = [dtree.DecisionTreeClassifier(max_depth=d).fit(table, "y") for d in (1, 2)]
    >>> compare({"stump": trees[0], "tree": trees[1]}, table, "y")["accuracy"].to_dict()
    {'stump': 0.75, 'tree': 1.0, 'null model': 0.5}
    """
    named = dict(models) if isinstance(models, Mapping) else _name(models)
    if not named:
        raise ValueError("Give at least one model to compare.")
    for name, model in named.items():
        if not hasattr(model, "evaluate"):
            raise TypeError(f"{name!r} is a {type(model).__name__}, not a dtree model.")
    if len({model._predictor.classes is None for model in named.values()}) > 1:
        raise ValueError("Classifiers and regressors cannot be compared with each other.")
    results, sizes = [], []
    for model in named.values():
        results.append(
            model.evaluate(
                X, y, sample_weight, pos_label=pos_label, storage_options=storage_options
            )
        )
        pos_label = getattr(results[0], "pos_label", None)
        sizes.append(model._predictor.n_leaves)
    table = pd.DataFrame(
        [result.metrics["model"] for result in [*results, results[0].null]],
        index=pd.Index([*named, "null model"], name="model"),
    )
    table.insert(0, "leaves", [*sizes, 1])
    if pos_label is not None:
        table.insert(1, "pos_label", pos_label)
    return table


def _name(models: Sequence[Any]) -> dict[str, Any]:
    if not isinstance(models, list | tuple):
        raise TypeError("Give the models as a list, or as a dict by name.")
    kinds = [type(model).__name__ for model in models]
    counts = Counter(kinds)
    return {
        kind + f" {i + 1}" * (counts[kind] > 1): model
        for i, (kind, model) in enumerate(zip(kinds, models, strict=True))
    }
