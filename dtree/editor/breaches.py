"""Where a tree's rows go against its monotonic constraints, which its predictions never do."""

from typing import NamedTuple

import numpy as np

from dtree.predict.single import class_shares, node_means
from dtree.splits.settings import Settings
from dtree.tree.monotonic import value_limits
from dtree.tree.tree import Tree


class Breach(NamedTuple):
    node: int
    feature: str  # The constrained one.
    problem: str


def _values_and_limits(tree: Tree, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """As a search has them: the rows' own values, with the classes weighed as for splitting."""
    classifies = tree.value.shape[1] > 1
    values = (class_shares(tree, settings.split_weights) if classifies else node_means(tree))[:, -1]
    splits = tree.splits[tree.primaries]
    shape = tree.parent, splits, ~tree.is_leaf, settings.directions, tree.weight
    return values, value_limits(*shape, values)


def within_limits(tree: Tree, node: int, settings: Settings) -> Settings:
    """For growing from a node, whose ancestors limit the values below it."""
    if len(settings.directions) == 0:
        return settings
    lowest, highest = _values_and_limits(tree, settings)[1][:, node].tolist()
    return settings.replace(value_limits=(lowest, highest))


def find_breaches(tree: Tree, settings: Settings) -> list[Breach]:
    """The splits whose branches are out of order, and the other leaves that pass a limit."""
    if len(directions := settings.directions) == 0:
        return []
    (values, limits), found = _values_and_limits(tree, settings), []
    slack, explained = 1e-12 * np.abs(values).max(), np.zeros(tree.n_nodes, bool)
    for node in np.flatnonzero(~tree.is_leaf & (directions[tree.split_feature] != 0)).tolist():
        split = tree.splits_of(node)[0]
        name, direction = tree.features[split["feature"]].name, directions[split["feature"]]
        ordered = [own for own in tree.children(node)[: split["size"] + 1] if tree.weight[own]]
        if (direction * np.diff(values[ordered]) < -slack).any():
            way = "fall" if direction > 0 else "rise"
            found.append(Breach(node, name, f"its branches {way} with {name!r}"))
            explained[node : node + tree.size[node]] = True
    beyond = np.abs(values - values.clip(*limits)) > slack
    for node in np.flatnonzero(beyond & tree.is_leaf & (tree.weight > 0) & ~explained).tolist():
        side, above = int(values[node] > limits[1, node]), int(tree.parent[node])
        while limits[side, above] == limits[side, node]:  # Up to the split that set the limit.
            above = int(tree.parent[above])
        name = tree.features[tree.split_feature[above]].name
        problem = (
            f"it is too {('low', 'high')[side]} for its side of node {above}'s cut in {name!r}"
        )
        found.append(Breach(node, name, problem))
    return sorted(found)


def breach_text(breach: Breach) -> str:
    return f"Node {breach.node} breaks a constraint: {breach.problem}."
