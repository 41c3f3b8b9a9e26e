"""Opens an editor on a fitted tree and some rows."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

import dtree
from dtree.data.columns.column import to_column
from dtree.data.columns.conforming import conform
from dtree.data.request import Request
from dtree.data.sources.roles import Roles
from dtree.data.sources.source import Source
from dtree.editor.editor import Editor
from dtree.editor.features import as_model_holds, retype, widen
from dtree.editor.rows.deriving import with_derived
from dtree.editor.session import Session
from dtree.editor.values import as_list
from dtree.engine.dataset import Dataset, Shard
from dtree.engine.loading import load
from dtree.engine.progress import reporting
from dtree.estimators.arguments.constraints import check_constraints
from dtree.estimators.arguments.labels import as_column
from dtree.estimators.arguments.parameters import HELD_OUT
from dtree.estimators.arguments.sketching import GREEDY
from dtree.grow.plan import Sample
from dtree.predict.classes import as_feature
from dtree.pruning.folds import Fold, Training, validation_fold
from dtree.pruning.held_out import held_out_statistics
from dtree.pruning.prunable import Prunable
from dtree.splits.settings import Settings
from dtree.tree.labels import plain_labels
from dtree.tree.leaf_labels import LeafLabels
from dtree.tree.tree import Tree

# The parameters that one step may replace. Others would change what the nodes' counts mean.
_LIMITS = (
    "max_depth", "max_leaf_nodes", "max_branches", "max_features", "min_samples_split",
    "min_samples_leaf", "min_weight_fraction_leaf", "min_impurity_decrease",
    "min_relative_decrease", "min_logworth",
)  # fmt: skip


def _check_classes(found: Any, known: np.ndarray, origin: str) -> None:
    places = conform(to_column("y", found, origin, as_category=True), as_feature(known, "y"))
    if np.array_equal(places, np.arange(len(known))):
        return
    if places.min() < 0:
        cause = f"has the new class {plain_labels(found).tolist()[places.argmin()]!r}"
    elif len(absent := np.delete(known, places)):
        cause = f"has no row of the class {absent.tolist()[0]!r}"
    else:
        cause = "has the classes in another type"
    raise ValueError(
        f"The target in {origin} {cause}. "
        "A tree is edited on rows that have the same classes as it has."
    )


def open_editor(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    groups: Any,
    validation: Any,
    storage_options: Any,
) -> Editor:
    HELD_OUT.check("validation", validation)
    model = model._with_state()
    if validation is not None and hasattr(model, "validation"):
        model.set_params(validation=validation, cv=None)
    chosen = validation is not None
    validation = validation if chosen else getattr(model, "validation", None)
    if not hasattr(model, "tree_"):
        model = _bare_root(model, X, y, sample_weight, groups, validation, storage_options)
    dataset = _load_for_editing(model, X, y, sample_weight, groups, validation, storage_options)
    sample = _training_rows(model, dataset, validation)
    if chosen and not isinstance(sample, Training):
        raise ValueError(f"validation={validation!r} must be a column that marks some rows.")
    dataset, ranks = with_derived(dataset, model.tree_.features, sample, model.max_exact_levels)
    settings, weighing = _editing_rules(model, dataset, sample)
    edited = model._with_state(**weighing, **{"validation_seed_": sample.seed} if chosen else {})

    def make_model(tree: Tree, labels: LeafLabels, validated: bool) -> Any:
        rows, tree = None, as_model_holds(tree, model.tree_.features)
        if validated and isinstance(sample, Training):
            shrunk = edited._assess(tree).tree
            (rows,) = held_out_statistics(dataset, [shrunk], [sample], settings.class_weights)
        rows = rows if rows and rows.reached.any() else None
        state = Prunable(edited._assess, tree, validation=rows).state()
        return edited._with_state(**state, leaf_labels_=labels)

    session = Session(
        dataset,
        lambda logworth, own: _editing_rules(edited, dataset, sample, logworth, **own)[0],
        sample,
        ranks,
    )
    tree = retype(model.tree_, dataset.schema.features)
    return Editor(session, tree, model.leaf_labels_, make_model, model.verbose)


def _bare_root(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    groups: Any,
    validation: Any,
    storage_options: Any,
) -> Any:
    """The model as if its fit had made no split."""
    brief: dict[str, Any] = {"max_depth": 1, "cp": None, "pruning": None, **GREEDY}
    if model.date_parts == "auto" and model.max_depth == "auto":
        brief["date_parts"] = True
    if isinstance(validation, str) and not hasattr(model, "validation"):
        brief["exclude"] = [validation, *as_list([] if model.exclude is None else model.exclude)]
    stump = model._with_state().set_params(**_known_to(model, brief))
    stump.fit(X, y, sample_weight, groups=groups, storage_options=storage_options)
    return model._with_state(**stump.prune(n_leaves=1, rule="largest")._state())


def _known_to(model: Any, parameters: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in parameters.items() if name in model._parameters}


def _training_rows(model: Any, dataset: Dataset, validation: Any) -> Sample:
    """A table with no row marked for validation is taken to be training rows alone."""
    seed = getattr(model, "validation_seed_", model._seed())
    marks = dataset.schema.extras.get("validation")
    if isinstance(validation, str) and (marks is None or set(marks.levels) <= {False}):
        return Sample(seed)
    if (fold := validation_fold(validation, dataset, seed)) is None:
        return Sample(seed)
    sample = Training(seed, Sample(seed), fold)
    if not dataset.reduce(_count_trained, sum, fold):
        raise ValueError(f"validation={validation!r} leaves no rows to train on.")
    return sample


def _holding_columns(model: Any, source: Source, groups: Any, validation: Any) -> dict[str, str]:
    """The columns that tell which rows are held out, by role."""
    if isinstance(validation, str):
        return {"validation": validation} if validation in source.names else {}
    if validation is None or (groups is None and not hasattr(model, "group_name_")):
        return {}
    group = Roles(source).assign(
        "group", as_column(model.group_name_ if groups is None else groups)
    )
    if group is None:
        raise ValueError("The fit held out whole groups. Give groups, to hold out the same.")
    return {"group": group}


def _load_for_editing(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    groups: Any,
    validation: Any,
    storage_options: Any,
) -> Dataset:
    predictor = model._predictor
    source, target, weight, runner = model._open_labelled(
        X, y, sample_weight, storage_options, every_feature=True
    )
    fitted = {feature.name: feature for feature in predictor.features}
    for name, role in ((target, "target"), (weight, "weight"), (validation, "validation")):
        if name in fitted:
            raise ValueError(f"Column {name!r} is a feature, and cannot be the {role}.")
    source.require(list(filter(None, [predictor.objective.exposure])), "exposure")
    request = Request(
        tuple(fitted),
        target,
        predictor.classes is not None,
        weight,
        predictor.objective,
        monotonic=frozenset(model._constraints),
        extras=_holding_columns(model, source, groups, validation),
        categorical=frozenset(name for name in fitted if fitted[name].is_category),
        # Filling in values would hide the rows that the tree's splits route as missing.
        missing="learn" if model.missing == "impute" else model.missing,
        recurring=frozenset(name for name in fitted if fitted[name].commonest),
        widen=partial(widen, fitted),
        read_as={
            name: own for name, own in fitted.items() if not own.is_category and own.kind != "empty"
        },
    )
    with reporting(model.verbose) as progress:
        dataset = load(source, request, runner, progress)
    check_constraints(dataset.schema)
    if predictor.classes is not None:
        _check_classes(dataset.schema.classes, predictor.classes, source.origin)
    return dataset


def _editing_rules(
    model: Any, dataset: Dataset, sample: Sample, by_logworth: bool = False, /, **limits: Any
) -> tuple[Settings, dict[str, Any]]:
    """How this model would grow on the data, and the state that weighs its classes there."""
    if by_logworth:
        model = _judging_by_logworth(model)
    allowed = [name for name in _LIMITS if name in model.get_params(deep=False)]
    if unknown := [name for name in limits if name not in allowed]:
        raise TypeError(f"A step cannot set {unknown[0]}. It can set {', '.join(allowed)}.")
    # A step grows greedily, on the columns and on the terms that the tree has.
    model = model._with_state().set_params(**limits, **_known_to(model, GREEDY))
    model._check_parameters()
    return model._weighing(dataset, model._settings(dataset), sample)


def _judging_by_logworth(model: Any) -> Any:
    """A model that would grow as this one does, but by tests of significance."""
    kind: Any = (
        dtree.DecisionTreeClassifier if is_classifier(model) else dtree.DecisionTreeRegressor
    )
    own = model.get_params(deep=False)
    own = own if isinstance(model, kind) else {"class_weight": own.get("class_weight")}
    for name in ("exposure", "prior_events"):  # The rows are already weighted rates.
        own.pop(name, None)
    return kind(**own | {"criterion": "logworth"})._with_state(**model._state())


def _count_trained(shard: Shard, fold: Fold) -> int:
    encoded = shard.encoded
    return int((encoded.used & fold.trained(encoded, shard.block.start + shard.start)).sum())
