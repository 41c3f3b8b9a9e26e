"""Checks what a user asks of an explanation, and runs it over their rows."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from dtree.data.sources.source import Source
from dtree.data.sources.tables import TableSource
from dtree.engine.runner import Runner
from dtree.estimators.arguments.parameters import BOOLEAN, NONE, instance, integer, one_of
from dtree.explain.paths import Tracer, indicator, lazy_indicator
from dtree.explain.reasons import DIRECTIONS, Reasoner
from dtree.explain.shapley import Explainer
from dtree.predict.classes import class_index
from dtree.predict.eager import run_table
from dtree.predict.exposure import with_exposure
from dtree.predict.lazy import as_pandas, run_lazily
from dtree.predict.predictor import Predictor

_MOST_REASONS = 20_000  # As many as a model can have features.


def explainer(model: Any, predictor: Predictor, label: Any) -> Explainer:
    """`predictor` is the model's, as matched to some rows."""
    return Explainer(**_explaining(model, predictor, label))


def reasoner(
    model: Any,
    predictor: Predictor,
    label: Any,
    top: int,
    direction: str | None = None,
    names: Mapping[str, str] | None = None,
    details: bool = False,
) -> Reasoner:
    integer(1, _MOST_REASONS).check("top", top)
    (one_of(*DIRECTIONS) | NONE).check("direction", direction)
    (instance(Mapping, "a dict") | NONE).check("names", names)
    BOOLEAN.check("details", details)
    given = _explaining(model, predictor, label)
    wording = {name: name for name in given["names"]}
    if unknown := [name for name in names or () if name not in wording]:
        raise ValueError(f"names has {unknown[0]!r}, which is not one of the model's features.")
    return Reasoner(
        **given,
        top=int(top),
        direction=direction or ("both" if predictor.classes is None else "raises"),
        wording=list((wording | dict(names or {})).values()),
        details=bool(details),
    )


def tabulate(
    predictor: Predictor, method: str, X: Any, source: Source, runner: Runner, n_jobs: int | None
) -> Any:
    """A method's results as a DataFrame with X's index: lazy, unless X is in memory."""
    import pandas as pd

    predictor = with_exposure(predictor, source) if method == "shap_values" else predictor
    if not isinstance(source, TableSource):
        return run_lazily(predictor, method, source, runner)
    values = run_table(predictor, method, source, n_jobs)
    return as_pandas(predictor, method, values, X.index if isinstance(X, pd.DataFrame) else None)


def decision_path(source: Source, runner: Runner, predictor: Predictor, n_jobs: int | None) -> Any:
    tracer = Tracer(**_fields(predictor))
    if isinstance(source, TableSource):
        passed = indicator(run_table(predictor, "apply", source, n_jobs), tracer)
    else:
        passed = lazy_indicator(run_lazily(tracer, "apply", source, runner), tracer)
    return (passed, tracer.roots) if predictor.is_ensemble else passed


def _explaining(model: Any, predictor: Predictor, label: Any) -> dict[str, Any]:
    if predictor.classes is None:
        if label is not None:
            raise ValueError("label needs a classifier.")
    elif label is not None:
        label = class_index(predictor.classes, label, "label")
    elif len(predictor.classes) <= 2:
        label = model._positive_class()
    names = [feature.name for feature in model._predictor.features]
    return _fields(predictor) | {"model": predictor, "names": names, "label": label}


def _fields(predictor: Predictor) -> dict[str, Any]:
    """Without the token, by which Dask would take one's results for another's."""
    return {f.name: getattr(predictor, f.name) for f in fields(Predictor) if f.name != "token"}
