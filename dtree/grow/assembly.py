"""Turns grown nodes into trees: preorder, real units and placed thresholds."""

import heapq
from typing import Any

import numpy as np

from dtree.data.bins import keys_of
from dtree.grow.nodes import Grown
from dtree.grow.plan import Plan
from dtree.native.jit import kernel
from dtree.splits.criteria import NEWTON, impurity
from dtree.splits.statistics import SUM, WEIGHT, decode
from dtree.tree.keys import midpoints, significant_digits
from dtree.tree.tree import HEAVIEST, STAY, SURROGATE, Tree, offsets, runs


def assemble(plan: Plan, grown: Grown, n_trees: int) -> list[Tree]:
    """The trees whose roots are the first nodes."""
    order, sizes = np.empty((2, len(grown.nodes)), np.int64)
    position = np.empty(len(grown.nodes), np.int64)
    _preorder(np.array(grown.nodes["parent"]), sizes, position, order)
    starts = offsets(sizes[:n_trees])
    return [_tree(plan, grown, order[starts[i] : starts[i + 1]], position) for i in range(n_trees)]


def _tree(plan: Plan, grown: Grown, order: np.ndarray, position: np.ndarray) -> Tree:
    layout, features = plan.layout, plan.schema.features
    nodes = grown.nodes.take(order)
    parent = (position[nodes["parent"]] - position[order[0]]).astype(np.int32)
    parent[0] = -1
    rows, values = decode(layout, grown.totals.take(order, axis=0))
    spread = np.empty(len(nodes))
    _impurities(plan.rules.criterion, values, spread)
    splits = grown.splits.take(runs(nodes["first_split"], nodes["n_splits"]))
    if layout.n_classes:
        weight, value = values @ np.ones(layout.n_classes), values
    else:
        weight, scale, pure = (
            values[:, WEIGHT].copy(),
            1 / layout.target_scale,
            ~np.isnan(nodes["constant"]),
        )
        mean = _ratio(values[:, SUM], weight + plan.rules.l2) * scale + layout.centre
        value = np.where(pure & (plan.rules.criterion != NEWTON), nodes["constant"], mean)[:, None]
        with np.errstate(over="ignore"):
            spread = np.where(pure, 0, spread * scale * scale)
            for name in ("gain", "worth")[: 1 + plan.primary.kind.worth_is_gain()]:
                splits[name] = np.where(
                    splits["role"] == SURROGATE, splits[name], splits[name] * scale * scale
                )

    parts = grown.parts.take(runs(splits["first"], splits["size"]), axis=0)
    splits["first"] = offsets(splits["size"])[:-1]
    owner = np.repeat(splits["feature"], splits["size"])
    keys, tags = midpoints(parts[:, 1], parts[:, 0], significant_digits(features)[owner])
    if (levels := plan.schema.bins.nominal[owner] > 0).any():
        keys[levels], tags[levels] = parts[levels].T
    split_start = offsets(nodes["n_splits"])
    tree = Tree(
        features,
        parent,
        rows,
        weight,
        value,
        _ratio(spread, weight),
        split_start,
        splits,
        keys,
        tags,
    )
    _follow_fills(tree, plan.schema.fills)
    _follow_heaviest(split_start, tree.size, weight, splits)
    return _best_first(tree, plan.rules.max_leaves) if plan.rules.max_leaves else tree


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros(len(above)), where=below > 0)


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

    def entry(node: int) -> tuple[float, int]:
        return -tree.splits["gain"][tree.split_start[node]], node

    waiting = [entry(0)] if collapsed[0] else []
    while waiting:
        node = heapq.heappop(waiting)[1]
        children = tree.children(node)
        n_leaves += len(children) - 1
        if n_leaves > max_leaves:
            break
        collapsed[node] = False
        for child in children:
            if collapsed[child]:
                heapq.heappush(waiting, entry(child))
    return tree.collapse(collapsed)


@kernel
def _preorder(
    parent: np.ndarray, sizes: np.ndarray, position: np.ndarray, order: np.ndarray
) -> None:
    for node in range(len(parent)):
        sizes[node] = 1
    for node in range(len(parent) - 1, -1, -1):
        if parent[node] >= 0:
            sizes[parent[node]] += sizes[node]
    free, next_root = order, 0  # Until the end, `order` holds each node's next child's position.
    for node in range(len(parent)):
        if parent[node] < 0:
            position[node] = next_root
            next_root += sizes[node]
        else:
            position[node] = free[parent[node]]
            free[parent[node]] += sizes[node]
        free[node] = position[node] + 1
    for node in range(len(parent)):
        order[position[node]] = node


@kernel
def _impurities(criterion: int, values: np.ndarray, out: np.ndarray) -> None:
    for node in range(len(out)):
        out[node] = impurity(criterion, values[node])


@kernel
def _follow_heaviest(
    split_start: np.ndarray, size: np.ndarray, weight: np.ndarray, splits: np.ndarray
) -> None:
    """Where no missing value was met in training, send them down the heaviest branch."""
    for node in range(len(size)):
        for index in range(split_start[node], split_start[node + 1]):
            split, child, most = splits[index], node + 1, -1.0
            if split.missing == HEAVIEST and index > split_start[node]:
                split.missing = STAY
            for branch in range(split.n_branches if split.missing == HEAVIEST else 0):
                if weight[child] > most:
                    split.missing, most = branch, weight[child]
                child += size[child]
