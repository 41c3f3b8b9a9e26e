"""A node's primary split, competitors and surrogates, side by side."""

from typing import Any

import numpy as np

from dtree.predict.predictor import Predictor
from dtree.report.conditions import branch_texts, node_conditions
from dtree.report.rates import rate_columns
from dtree.tree.tree import SURROGATE, Tree

_ROLES = np.array(["primary", "competitor", "surrogate"], object)


def split_summary(tree: Tree, node: int, unit: float) -> dict[str, Any]:
    """Columns with a row for each of the node's splits. `improvement` is the gain times `unit`."""
    splits = tree.splits[tree.split_start[node] : tree.split_start[node + 1]]
    imitates = splits["role"] == SURROGATE
    branches = [branch_texts(tree, split, node=node) for split in splits]
    return {
        "role": _ROLES[splits["role"]],
        "feature": np.array([tree.features[i].name for i in splits["feature"]], object),
        "condition": np.array([own[0] for own in branches], object),
        "otherwise": np.array([" | ".join(own[1:]) for own in branches], object),
        "improvement": np.where(imitates, np.nan, splits["gain"] * unit),
        "worth": np.where(imitates, np.nan, splits["worth"]),
        "rows": splits["rows"],
        "missing": np.where(imitates, np.nan, tree.rows[node] - splits["rows"]),
        "agreement": np.where(imitates, splits["gain"], np.nan),
        "adjusted": np.where(imitates, splits["worth"], np.nan),
    }


def node_columns(predictor: Predictor) -> dict[str, Any]:
    tree = predictor.trees[0]
    names = np.array([*(feature.name for feature in tree.features), None], object)
    columns = {
        "id": np.arange(tree.n_nodes),
        "parent": tree.parent,
        "depth": tree.depth,
        "is_leaf": tree.is_leaf,
        "condition": node_conditions(tree),
        "feature": names[tree.split_feature],
        "rows": tree.rows,
        "weight": tree.weight,
        "impurity": tree.impurity,
        "prediction": predictor.node_predictions,
    }
    if predictor.classes is not None:
        labels = [f"p_{label}" for label in predictor.classes]
        columns.update(zip(labels, predictor.values[0].T, strict=True))
    return columns | rate_columns(predictor)
