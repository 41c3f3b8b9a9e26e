"""Tables that explain a tree's splits: a node's rivals and stand-ins, and features' importance."""

from typing import Any

import numpy as np

from dtree.pruning.measures import Assessor
from dtree.pruning.statistics import Statistics
from dtree.report.conditions import value_conditions
from dtree.tree.tree import PRIMARY, SURROGATE, Tree

_ROLES = np.array(["primary", "competitor", "surrogate"], object)


def split_summary(tree: Tree, node: int, unit: float) -> dict[str, Any]:
    """Columns with a row for each of the node's splits. `improvement` is the gain times `unit`."""
    splits = tree.splits[tree.split_start[node] : tree.split_start[node + 1]]
    imitates = splits["role"] == SURROGATE
    branches = [[text or "missing" for text in value_conditions(tree, split)] for split in splits]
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


def credited_gains(tree: Tree) -> np.ndarray:
    """By feature: the gains of its splits, and of those it imitates by adjusted agreement."""
    splits = tree.splits
    gains = splits["gain"][np.repeat(tree.split_start[:-1], np.diff(tree.split_start))]
    credit = np.where(splits["role"] == SURROGATE, splits["worth"], splits["role"] == PRIMARY)
    return np.bincount(splits["feature"], gains * credit, len(tree.features)).astype(float)


def relative_importance(assessor: Assessor, rows: Statistics) -> np.ndarray:
    """By feature: the root of the squared error that its splits remove, over the largest."""
    tree = assessor.tree
    gains = assessor.costs(rows, assessor.smooth_measure).gains(tree)[~tree.is_leaf]
    totals = np.bincount(tree.split_feature[~tree.is_leaf], gains, len(tree.features))
    roots = np.sqrt(np.maximum(totals, 0))
    return roots / (roots.max() or 1)
