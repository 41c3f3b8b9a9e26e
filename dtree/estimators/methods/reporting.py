"""The work behind `to_html`: gathers what a report shows, by the model's own methods."""

from collections.abc import Mapping
from typing import Any

from dtree.estimators.methods.deciding import training_leaves
from dtree.evaluation.measures import assess_training
from dtree.report.document.findings import HELD_OUT, TRAINING, Findings


def named_rows(model: Any, X: Any, y: Any, sample_weight: Any, holdouts: Any) -> dict[str, Any]:
    """Each holdout's X, y and weights. Columns that were named for X are those of them all."""
    if not isinstance(holdouts, Mapping | None):
        raise TypeError("holdouts must be a dict of tables or paths by name.")
    named_only = all(isinstance(own, str | bool | None) for own in (y, sample_weight))
    is_given = y is not None or sample_weight is not None
    if (X is not None and y is None) or (X is None and is_given and not (holdouts and named_only)):
        raise ValueError("Give both X and y, or no rows at all. A file to write goes in path=.")
    target = y if isinstance(y, str) else model.target_name_
    weight = sample_weight if isinstance(sample_weight, str | bool) else None
    found: dict[str, Any] = {} if X is None else {HELD_OUT: (X, y, sample_weight)}
    for name, rows in (holdouts or {}).items():
        if str(name) in (TRAINING, "null model", "", *found):
            raise ValueError(f"A holdout cannot be called {str(name)!r}, which is taken.")
        parts = rows if isinstance(rows, tuple) else (rows,)
        if not 1 <= len(parts) <= 3:
            raise ValueError(f"The holdout {name!r} must be X, (X, y) or (X, y, sample_weight).")
        found[str(name)] = (*parts, *(None, target, weight)[len(parts) :])
    return found


def gather(
    model: Any,
    holdouts: dict[str, Any],
    pos_label: Any,
    max_leaves: int | None,
    storage_options: Any,
) -> Findings:
    predictor, positive = model._predictor, model._positive_class(pos_label)
    findings = Findings(
        predictor,
        type(model).__name__,
        model.target_name_,
        {name: getattr(model, name) for name in type(model)._parameters},
        {name: parameter.default for name, parameter in type(model)._parameters.items()},
        model.importance(),
        positive,
        labels=getattr(model, "leaf_labels_", {}),
        edits=getattr(model, "edits_", []),
        set_aside=getattr(model, "set_aside_", []),
        weight_name=getattr(model, "weight_name_", None),
    )
    for name, rows in holdouts.items():
        try:
            findings.holdouts[name] = model.evaluate(
                *rows, pos_label=pos_label, storage_options=storage_options
            )
        except Exception as error:
            error.add_note(f"This is about the holdout {name!r}.")
            raise
        try:
            findings.drift[name] = model.monitor(*rows, storage_options=storage_options)
        except (ValueError, TypeError) as error:  # No totals, or a fault in an unused column.
            findings.drift[name] = str(error)
    if positive is not None and predictor.ends_in_one_node:
        findings.training = assess_training(predictor, model.target_name_, positive)
    first, threshold = next(iter(holdouts.values()), ()), predictor.threshold
    if threshold is not None and threshold.positive == positive and findings.samples:
        findings.at_threshold = model.cutoffs(
            *first, thresholds=[threshold.probability], storage_options=storage_options
        )
    if not predictor.is_ensemble:
        findings.training_leaves = training_leaves(model, positive)
        findings.cp_table = model.cp_table()
        findings.subtrees = model.subtrees(
            *first, max_leaves=max_leaves, storage_options=storage_options
        )
    return findings
