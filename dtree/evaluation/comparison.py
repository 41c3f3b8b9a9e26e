"""Several models on the same rows."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd


def compare(
    models: Mapping[str, Any] | Sequence[Any],
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    pos_label: Any = None,
    priors: Any = "auto",
    storage_options: dict[str, Any] | None = None,
) -> pd.DataFrame:
    """A row of `evaluate`'s figures for each model, then one for the first model's null model.

    `models` is a dict by name, or a list, whose models are named after their classes. The other
    arguments are those of `evaluate`. The rows are read once for each model.

    All are judged alike. The positive class, the column of weights, the priors and the loss matrix
    are by default those of the first model that has one; `attrs` gives the last three.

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
    every = list(named.values())
    if (positive := every[0]._positive_class(pos_label)) is not None:
        pos_label = every[0]._predictor.classes.tolist()[positive]
    if isinstance(priors, str) and priors == "auto":
        priors = _common("priors", [_by_label(model, model._priors()) for model in every])
    losses = _common("loss matrices", [_by_label(own, own._predictor.losses) for own in every])
    weighted = [model for model in every if hasattr(model, "weight_name_")]
    if sample_weight is None:
        _common("columns of weights", [model.weight_name_ for model in weighted])
    options = {"pos_label": pos_label, "priors": priors, "storage_options": storage_options}
    # This one finds out whether the rows have its column of weights.
    leader = (weighted or every)[0]
    first = leader.evaluate(X, y, sample_weight, **options)
    if sample_weight is None:
        sample_weight = first.weight_name or False
    results = [
        first if model is leader else model.evaluate(X, y, sample_weight, **options)
        for model in every
    ]
    results.append(results[0].null)
    table = pd.DataFrame(
        [result.metrics["model"] for result in results],
        index=pd.Index([*named, "null model"], name="model"),
    )
    table.insert(0, "leaves", [*(model._predictor.n_leaves for model in every), 1])
    if pos_label is not None:
        table.insert(1, "pos_label", pos_label)
    if losses is not None:
        table["expected_loss"] = [_expected_loss(result.confusion, losses) for result in results]
    table.attrs = {
        "weight_name": first.weight_name,
        "priors": getattr(first, "priors", None),
        "loss_matrix": losses,
    }
    return table


def _by_label(model: Any, values: np.ndarray | None) -> Any:
    """A value for each class, or for each pair of them, as dicts."""
    if values is None or values.ndim == 0:
        return None if values is None else float(values)
    labels = model._predictor.classes.tolist()
    return {label: _by_label(model, own) for label, own in zip(labels, values, strict=True)}


def _common(what: str, values: list[Any]) -> Any:
    given = [value for value in values if value is not None]
    if any(value != given[0] for value in given):
        message = f"The models have different {what}. All are judged by the first, {given[0]!r}."
        warnings.warn(message, stacklevel=3)
    return next(iter(given), None)


def _expected_loss(confusion: pd.DataFrame, losses: dict[Any, dict[Any, float]]) -> float:
    """NaN if a row is of, or is given, a class that the losses do not know."""
    weights, labels = confusion.to_numpy(), confusion.index.tolist()
    costs = [[losses.get(true, {}).get(given, np.nan) for given in labels] for true in labels]
    return float((weights * costs).sum(where=weights > 0) / weights.sum())


def _name(models: Sequence[Any]) -> dict[str, Any]:
    if not isinstance(models, list | tuple):
        raise TypeError("Give the models as a list, or as a dict by name.")
    kinds = [type(model).__name__ for model in models]
    counts = Counter(kinds)
    return {
        kind + f" {i + 1}" * (counts[kind] > 1): model
        for i, (kind, model) in enumerate(zip(kinds, models, strict=True))
    }
