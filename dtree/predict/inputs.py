"""Matches the columns of any input to a model's features."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from dtree.data.sources.collections import CollectionSource
from dtree.data.sources.source import Source
from dtree.data.sources.tables import TableSource, position_names
from dtree.predict.predictor import Predictor
from dtree.tree.features import Feature


def input_state(inputs: list[str], features: tuple[str, ...], named: bool) -> dict[str, Any]:
    """A model's attributes that describe X, whose columns may be more than the features."""
    state: dict[str, Any] = {"n_features_in_": len(inputs)}
    if named:
        state["feature_names_in_"] = np.array(inputs, object)
    if tuple(inputs) != features:
        places = {name: place for place, name in enumerate(inputs)}
        state["feature_positions_"] = np.array([places[name] for name in features])
    return state


def input_names(model: Any) -> list[str]:
    """The columns that a model expects of an array, in order."""
    if hasattr(model, "feature_names_in_"):
        return list(model.feature_names_in_)
    if not hasattr(model, "feature_positions_"):
        return [feature.name for feature in model._predictor.features]
    names = [f"<column {place}>" for place in range(model.n_features_in_)]
    for place, feature in zip(feature_positions(model), model._predictor.features, strict=True):
        names[place] = feature.name
    return names


def feature_positions(model: Any) -> np.ndarray:
    return getattr(model, "feature_positions_", np.arange(model.n_features_in_))


def by_input(model: Any, values: np.ndarray) -> np.ndarray:
    """A value for each feature as one for each column of X, with 0 for the others."""
    spread = np.zeros(model.n_features_in_)
    spread[feature_positions(model)] = values
    return spread


def match_columns(source: Source, model: Any, every_feature: bool = False) -> Predictor:
    """Find the features that the model uses: by name, or by position if either lacks names.

    Returns the predictor for this source.
    """
    predictor, by_name = model._predictor, hasattr(model, "feature_names_in_")
    needed = predictor.features if every_feature else predictor.used
    names = [feature.name for feature in needed]
    labels = [str(label) for label in source.labels or ()]
    # A frame's labels 0, 1, ... are names if the model has such names.
    narrow = bool(labels) and len(labels) != model.n_features_in_
    if source.named and (by_name or (set(names) <= set(source.names) and (names or not labels))):
        source.require(names, "feature")
    elif by_name and set(labels).issuperset(names if narrow and names else model.feature_names_in_):
        source.rename(labels)
    elif not by_name and source.named and _are_some_positions(labels, model.n_features_in_):
        source.rename([f"x{label}" for label in labels])
        source.require(names, "feature")
    else:
        _match_by_position(source, model)
    if not needed and source.names and predictor.features[0].name not in source.names:
        # With no split, any column will do to count the rows.
        features = (Feature(source.names[0], "empty"), *predictor.features[1:])
        trees = [replace(tree, features=features) for tree in predictor.trees]
        predictor = replace(predictor, trees=trees)
    source.expect(needed or predictor.read)
    return predictor


def _are_some_positions(labels: list[str], n_columns: int) -> bool:
    return bool(labels) and {f"x{label}" for label in labels} <= set(position_names(n_columns))


def _match_by_position(source: Source, model: Any) -> None:
    names, kind = input_names(model), type(model).__name__
    if isinstance(source, TableSource | CollectionSource) and len(source.names) != len(names):
        raise ValueError(
            f"X has {len(source.names)} features, but {kind} is expecting {len(names)} features "
            "as input."
        )
    source.rename(names)
    if source.named:
        message = f"X has feature names, but {kind} was fitted without feature names."
    elif hasattr(model, "feature_names_in_"):
        message = f"X does not have valid feature names, but {kind} was fitted with feature names."
    else:
        return
    shown = ", ".join(map(repr, names[:12])) + ", ..." * (len(names) > 12)
    warnings.warn(f"{message} Its columns are read by position, as {shown}.", stacklevel=5)
