"""A node's primary split, competitors and surrogates, side by side."""

from typing import Any

import numpy as np

from dtree.report.conditions import branch_texts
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
