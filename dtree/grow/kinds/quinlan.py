"""The steps that follow C4.5's growth and precede its pruning."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dtree.data.bins import keys_of
from dtree.data.columns.column import is_missing
from dtree.engine.dataset import Dataset, Shard
from dtree.engine.merging import each
from dtree.grow.plan import Sample
from dtree.grow.sampled import sampled_runs
from dtree.tree.keys import MISSING, float_keys
from dtree.tree.tree import HALF, INCLUSIVE, Tree, offsets

_LEAST_SAVING = 1e-3


def collapse_useless(tree: Tree) -> Tree:
    """Make a leaf of each subtree that does not lower the training error."""
    errors = tree.weight - tree.value.max(axis=1)
    below = np.where(tree.is_leaf, errors, 0)
    by_depth = np.split(
        np.argsort(tree.depth, kind="stable"), offsets(np.bincount(tree.depth))[1:-1]
    )
    for nodes in by_depth[:0:-1]:
        np.add.at(below, tree.parent[nodes], below[nodes])
    return tree.collapse(below >= errors - _LEAST_SAVING)


def lower_thresholds(
    dataset: Dataset,
    trees: Sequence[Tree],
    samples: Sequence[Sample],
    class_weights: np.ndarray | None,
) -> list[Tree]:
    """Turn each `x < midpoint` into `x <= a`, a being the sample's largest value up to it."""
    numeric = np.array([not (f.is_category or f.kind == "boolean") for f in trees[0].features])
    owners = [np.repeat(tree.splits["feature"], tree.splits["size"]) for tree in trees]
    asked = tuple(
        (sample, np.where(numeric[owner], owner, -1), tree.keys - (tree.tags == HALF))
        for tree, sample, owner in zip(trees, samples, owners, strict=True)
    )
    lowered = []
    found = dataset.reduce(_values_up_to, each(partial(np.max, axis=0)), asked, class_weights)
    for tree, (_, owner, limit), (below, up_to) in zip(trees, asked, found, strict=True):
        # No float lies midway between two neighbours, or above -inf: the upper one stood in.
        is_float = np.array([feature.kind == "float" for feature in tree.features])[owner]
        stood_in = is_float & ((below + 1 == limit) | (below == float_keys(np.array([-np.inf]))))
        keys = np.where(owner >= 0, np.where(stood_in, below, up_to) + 1, tree.keys)
        lowered.append(replace(tree, keys=keys, tags=np.where(owner >= 0, INCLUSIVE, tree.tags)))
    return lowered


def _values_up_to(
    shard: Shard,
    asked: Sequence[tuple[Sample, np.ndarray, np.ndarray]],
    class_weights: np.ndarray | None,
) -> list[np.ndarray]:
    """For each tree (2, parts): the largest key below each limit, and the largest up to it."""
    found = []
    for sample, owner, limit in asked:
        largest = np.full((2, len(owner)), MISSING)
        for _, columns, weights in sampled_runs(shard, sample, class_weights):
            for feature in np.unique(owner[owner >= 0]):
                column, parts = columns[feature], np.flatnonzero(owner == feature)
                keys = keys_of(np.sort(column[(weights > 0) & ~is_missing(column)]))
                places = [np.searchsorted(keys, limit[parts] + inclusive) for inclusive in (0, 1)]
                largest[:, parts] = np.maximum(largest[:, parts], np.append(MISSING, keys)[places])
        found.append(largest)
    return found
