"""Makes any tree's values monotonic in some features, and leaves them alone if they plainly are.

Under a split on a constrained feature, every value below one branch must be on one side of every
value below the next. Then the tree is monotonic for every input, and so is a sum of such trees.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from dtree.native.jit import kernel, subroutine
from dtree.native.struct import Floats, Floats2D, Ints, Struct
from dtree.tree.features import Feature
from dtree.tree.tree import Tree, offsets


def directions_of(features: Sequence[Feature], constraints: Mapping[str, int]) -> np.ndarray:
    """1, -1 or 0 for each feature; empty if there are no constraints."""
    return np.array([constraints.get(own.name, 0) for own in features if constraints], np.int64)


class _Nodes(Struct):
    parent: Ints
    child_start: Ints
    children: Ints
    direction: Ints  # Of the node's split,
    n_ordered: Ints  # and its branches, but for one that only missing values take.
    weight: Floats
    values: Floats
    reach: Floats2D  # The least and the greatest value in the node's subtree.
    limits: Floats2D
    # Scratch: runs of pooled branches.
    means: Floats
    masses: Floats
    stops: Ints


def value_limits(
    parent: np.ndarray,
    splits: np.ndarray,
    inner: np.ndarray,
    directions: np.ndarray,
    weight: np.ndarray,
    values: np.ndarray,
) -> np.ndarray:
    """(2, nodes) The range to clip each node's value to. `splits` are those of the nodes `inner`.

    A node follows its parent and its earlier siblings. A root's parent is -1.
    """
    direction, n_ordered = np.zeros((2, len(parent)), np.int64)
    direction[inner], n_ordered[inner] = directions[splits["feature"]], splits["size"] + 1
    most = int(n_ordered.max())
    nodes = _Nodes(
        parent=parent,
        child_start=offsets(np.bincount(parent + 1, minlength=len(parent) + 1))[1:],
        children=np.argsort(parent, kind="stable"),
        direction=direction,
        n_ordered=n_ordered,
        weight=weight,
        values=values,
        reach=np.stack([values, values], axis=1),
        limits=np.tile([-np.inf, np.inf], (len(parent), 1)),
        means=np.empty(most),
        masses=np.empty(most),
        stops=np.empty(most, np.int64),
    )
    _find_limits(nodes)
    return nodes.limits.T


def tree_limits(tree: Tree, values: np.ndarray, constraints: Mapping[str, int]) -> np.ndarray:
    """`value_limits` for (nodes, 1) predictions, or for the second of two classes' shares."""
    splits, directions = tree.splits[tree.primaries], directions_of(tree.features, constraints)
    return value_limits(tree.parent, splits, ~tree.is_leaf, directions, tree.weight, values[:, -1])


def made_monotonic(tree: Tree, values: np.ndarray, constraints: Mapping[str, int]) -> np.ndarray:
    if not constraints:
        return values
    kept = values[:, -1].clip(*tree_limits(tree, values, constraints))
    moved, values = kept != values[:, -1], values.copy()
    values[moved, 0] = 1 - kept[moved]
    values[:, -1] = kept
    return values


@subroutine
def _pool(nodes: _Nodes, branches: np.ndarray, sign: int) -> None:
    """Put in `means` the rising values closest to sign x the branches', by pooling neighbours."""
    means, masses, stops, n = nodes.means, nodes.masses, nodes.stops, 0
    for i in range(len(branches)):
        limits, mass = nodes.limits[branches[i]], nodes.weight[branches[i]]
        mean = sign * min(max(nodes.values[branches[i]], limits[0]), limits[1])
        while n and means[n - 1] > mean:
            n, mass = n - 1, mass + masses[n - 1]
            mean += (means[n] - mean) * (masses[n] / mass if mass > 0 else 0.5)
        means[n], masses[n], stops[n], n = mean, mass, i + 1, n + 1
    for i in range(len(branches) - 1, -1, -1):
        n -= n > 1 and stops[n - 2] > i
        means[i] = means[n - 1]


@subroutine
def _part_branches(nodes: _Nodes, node: int, branches: np.ndarray) -> None:
    """A wall goes midway between two branches, or as near as will spare both their subtrees."""
    sign = nodes.direction[node]
    top, bottom = np.int64(sign > 0), np.int64(sign < 0)
    _pool(nodes, branches, sign)
    wall, highest_before = sign * nodes.limits[node, bottom], -np.inf
    for i in range(len(branches) - 1):
        highest_before = max(highest_before, sign * nodes.reach[branches[i], top])
        lowest_after = np.inf
        for later in branches[i + 1 :]:
            lowest_after = min(lowest_after, sign * nodes.reach[later, bottom])
        middle = nodes.means[i] / 2 + nodes.means[i + 1] / 2
        middle = max(middle, min(highest_before, lowest_after))
        middle = min(middle, max(highest_before, lowest_after))
        wall = min(max(middle, wall), sign * nodes.limits[node, top])
        nodes.limits[branches[i], top] = nodes.limits[branches[i + 1], bottom] = sign * wall


@kernel
def _find_limits(nodes: _Nodes) -> None:
    parent, reach, limits = nodes.parent, nodes.reach, nodes.limits
    for node in range(len(parent) - 1, -1, -1):
        if parent[node] >= 0:
            reach[parent[node], 0] = min(reach[parent[node], 0], reach[node, 0])
            reach[parent[node], 1] = max(reach[parent[node], 1], reach[node, 1])
    for node in range(len(parent)):
        children = nodes.children[nodes.child_start[node] : nodes.child_start[node + 1]]
        for child in children:
            limits[child, 0], limits[child, 1] = limits[node, 0], limits[node, 1]
        if nodes.direction[node]:
            _part_branches(nodes, node, children[: nodes.n_ordered[node]])
