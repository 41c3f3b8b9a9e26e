"""How much each feature matters to a tree, as rpart and as SAS Enterprise Miner measure it."""

import numpy as np

from dtree.pruning.measures import Assessor
from dtree.pruning.statistics import Statistics
from dtree.tree.tree import PRIMARY, SURROGATE, Tree


def credited_gains(tree: Tree) -> np.ndarray:
    """By feature: the gains of its splits, and of those it imitates by adjusted agreement."""
    splits = tree.splits
    gains = np.repeat(tree.gains, np.diff(tree.split_start))
    credit = np.where(splits["role"] == SURROGATE, splits["worth"], splits["role"] == PRIMARY)
    return tree.credit(
        np.bincount(splits["feature"], gains * credit, len(tree.features)).astype(float)
    )


def relative_importance(assessor: Assessor, rows: Statistics) -> np.ndarray:
    """By feature: the root of the squared error that its splits remove, over the largest."""
    tree = assessor.tree
    gains = assessor.costs(rows, assessor.smooth_measure).gains(tree)
    roots = np.sqrt(np.maximum(tree.sum_by_feature(gains), 0))
    return roots / (roots.max() or 1)
