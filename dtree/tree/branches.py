"""A node's routing as plain values, for all that restates it: text, rules, SQL and ONNX."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dtree.tree.features import Feature
from dtree.tree.packed import unpacked
from dtree.tree.tree import COMPETITOR, SPREAD, Tree, heaviest, runs

UNKNOWN = -1


class Cut(NamedTuple):
    key: int
    tag: int


class Range(NamedTuple):
    """The keys from `low` up to, but not including, `high`. None is no bound."""

    low: Cut | None = None
    high: Cut | None = None

    def intersect(self, other: "Range") -> "Range | None":
        low = max(filter(None, (self.low, other.low)), default=None)
        high = min(filter(None, (self.high, other.high)), default=None)
        return None if low and high and low.key >= high.key else Range(low, high)


def routing_splits(tree: Tree, node: int) -> np.ndarray:
    """The primary, then the surrogates. The first that knows a row's value routes it."""
    splits = tree.splits[tree.split_start[node] : tree.split_start[node + 1]]
    return splits[splits["role"] != COMPETITOR]


def has_levels(feature: Feature) -> bool:
    return feature.is_category or feature.kind == "boolean"


def levels_of(feature: Feature) -> tuple[Any, ...]:
    return feature.levels if feature.is_category else (False, True)


def level_branches(tree: Tree, split: np.void) -> np.ndarray:
    """For a split on a category or a boolean, each level's branch, or UNKNOWN."""
    feature = tree.features[split["feature"]]
    keys, tags = tree.parts_of(split)
    if feature.kind == "nominal":
        branches = np.full(len(feature.levels), UNKNOWN)
        branches[keys] = tags
        return branches
    passed = np.searchsorted(keys, np.arange(len(levels_of(feature))), "right")
    return 1 - passed if split["reverse"] else passed


def branch_ranges(tree: Tree, split: np.void) -> list[Range | None]:
    """For a split by cuts, the values of each branch; None for a branch that takes none."""
    keys, tags = tree.parts_of(split)
    cuts = [None, *map(Cut, keys.tolist(), tags.tolist()), None]
    ranges: list[Range | None] = [Range(low, high) for low, high in pairwise(cuts)]
    ranges += [None] * (int(split["n_branches"]) - len(ranges))
    return ranges[::-1] if split["reverse"] else ranges


def wide_integers(trees: Sequence[Tree]) -> set[int]:
    """The integer features with a threshold that a double may not hold."""
    features, wide = trees[0].features, set()
    for tree in map(unpacked, trees):
        keys = tree.keys[runs(tree.splits["first"], tree.splits["size"])]
        owners = np.repeat(tree.splits["feature"], tree.splits["size"])
        wide.update(np.unique(owners[np.abs(keys) >= 2**52]).tolist())
    return {
        i
        for i, feature in enumerate(features)
        if feature.kind == "integer" and (i in wide or feature.unit == "uint64")
    }


def branch_shares(tree: Tree) -> np.ndarray:
    """The part of a spread row that each node gets from its parent."""
    siblings = tree.sum_of_children(tree.weight)[tree.parent]
    shares = tree.weight / np.where(siblings > 0, siblings, 1)
    shares[0] = 1
    return shares


def last_resort(tree: Tree, node: int) -> int:
    """Where `apply` leaves a row that no split of this node can route: a child, or the node."""
    missing, children = int(tree.splits["missing"][tree.split_start[node]]), tree.children(node)
    if missing == SPREAD:
        return children[heaviest.py_func(tree.weight[children])]
    return children[missing] if missing >= 0 else node
