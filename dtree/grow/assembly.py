"""Turns grown nodes into trees."""

import heapq
from typing import Any

import numpy as np

from dtree.data.bins import keys_of
from dtree.grow.nodes import Grown
from dtree.grow.packing import Packer
from dtree.grow.plan import Plan
from dtree.tree.packed import Packed, PackedTree, unpacked
from dtree.tree.tree import Tree, runs


def assemble(plan: Plan, grown: Grown, n_trees: int) -> list[Tree]:
    """The trees whose roots are the first nodes, with their arrays."""
    return [unpacked(as_tree(plan, own)) for own in Packer(plan).pack(grown, n_trees)]


def as_tree(plan: Plan, packed: Packed) -> Tree:
    """It stays packed, unless it has yet to be changed."""
    features, fills, max_leaves = (
        plan.schema.features,
        plan.schema.fills,
        plan.settings.max_leaf_nodes,
    )
    tree: Tree = PackedTree(
        features, packed, max(plan.layout.n_classes, 1), np.arange(len(features))
    )
    if fills or max_leaves:
        _follow_fills(tree := unpacked(tree), fills)
    return _best_first(tree, max_leaves) if 0 < max_leaves < tree.n_leaves else tree


def _follow_fills(tree: Tree, fills: dict[int, Any]) -> None:
    """Send missing values where the value that stood in for them went."""
    for feature, fill in fills.items():
        numbers = np.flatnonzero(tree.splits["feature"] == feature)
        parts = runs(tree.splits["first"][numbers], tree.splits["size"][numbers])
        owners, key = np.repeat(numbers, tree.splits["size"][numbers]), keys_of(np.array([fill]))
        if tree.features[feature].kind == "nominal":
            listed = tree.keys[parts] == key
            tree.splits["missing"][owners[listed]] = tree.tags[parts][listed]
        else:
            passed = np.bincount(owners[tree.keys[parts] <= key], minlength=len(tree.splits))
            tree.splits["missing"][numbers] = passed[numbers]


def _best_first(tree: Tree, max_leaves: int) -> Tree:
    """Replay growth that always splits the leaf with the highest gain."""
    collapsed, n_leaves = ~tree.is_leaf, 1
    losses, sizes = (-tree.gains).tolist(), tree.size.tolist()
    waiting = [(losses[0], 0)] if collapsed[0] else []
    while waiting:
        node = heapq.heappop(waiting)[1]
        child, n_leaves = node + 1, n_leaves - 1
        while child < node + sizes[node]:
            if sizes[child] > 1:
                heapq.heappush(waiting, (losses[child], child))
            child, n_leaves = child + sizes[child], n_leaves + 1
        if n_leaves > max_leaves:
            break
        collapsed[node] = False
    return tree.collapse(collapsed)
