"""Takes trees apart and puts them together. Nothing here looks at rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from dtree.tree.tree import COMPETITOR, PRIMARY, SPLIT, SPREAD, STAY, SURROGATE, Tree, offsets

# Besides a branch, STAY, SPREAD and HEAVIEST, until a recount decides: the branch that gains most.
BEST = -4
NEW = -1  # In place of a node's number, for one that the tree did not have.


class Split(NamedTuple):
    """One split, apart from any tree."""

    record: np.ndarray  # One SPLIT.
    keys: np.ndarray
    tags: np.ndarray

    @classmethod
    def new(cls, feature: int, keys: Any, tags: Any, missing: int) -> Self:
        split = cls(np.zeros(1, SPLIT), np.array(keys, np.int64), np.array(tags, np.int16))
        return split.changed(feature=feature, missing=missing)

    def changed(self, **fields: Any) -> Self:
        record = self.record.copy()
        for name, value in fields.items():
            record[name] = value
        return self._replace(record=record)

    def get(self, field: str) -> Any:
        return self.record[field].item()


def loose_splits(tree: Tree, node: int) -> list[Split]:
    """A node's primary split, competitors and surrogates."""
    numbers = range(*tree.split_start[node : node + 2])
    return [Split(tree.splits[i : i + 1], *tree.parts_of(tree.splits[i])) for i in numbers]


def with_rivals(splits: Sequence[Split], former: Sequence[Split]) -> list[Split]:
    """A node's new splits, with those that it had before, on other features, as competitors."""
    ranked = [split for split in splits if split.get("role") != SURROGATE]
    taken = {split.get("feature") for split in ranked}
    rivals = [
        split.changed(role=COMPETITOR)
        for split in former
        if split.get("role") != SURROGATE and split.get("feature") not in taken
    ]
    rivals = sorted([*ranked[1:], *rivals], key=lambda split: -split.get("worth"))
    return [splits[0].changed(role=PRIMARY), *rivals, *splits[len(ranked) :]]


def subtree(tree: Tree, node: int) -> Tree:
    nodes = np.arange(node, node + tree.size[node])
    return tree.select(nodes, tree.split_start[nodes], np.diff(tree.split_start)[nodes])


def leaf(tree: Tree, node: int) -> Tree:
    return tree.select(np.array([node]), np.zeros(1, np.int64), np.zeros(1, np.int64))


def branches_of(tree: Tree, node: int) -> list[Tree]:
    return [subtree(tree, child) for child in tree.children(node)]


def join(root: Tree, splits: Sequence[Split], branches: Sequence[Tree]) -> Tree:
    """The tree whose root, a leaf so far, leads by these splits to these subtrees."""
    records = np.concatenate([split.record for split in splits], dtype=SPLIT)
    records["size"] = [len(split.keys) for split in splits]
    head = replace(
        root,
        split_start=np.array([0, len(splits)]),
        splits=records,
        keys=np.concatenate([split.keys for split in splits]),
        tags=np.concatenate([split.tags for split in splits]),
    )
    return _end_to_end([head, *branches], [-1] + [0] * len(branches))


def graft(tree: Tree, node: int, branch: Tree) -> Tree:
    """The tree with another subtree in a node's place."""
    both = _end_to_end([tree, branch], [-1, int(tree.parent[node])])
    order = np.r_[:node, tree.n_nodes : both.n_nodes, node + tree.size[node] : tree.n_nodes]
    return both.select(order, both.split_start[order], np.diff(both.split_start)[order])


def _end_to_end(trees: Sequence[Tree], parents: Sequence[int]) -> Tree:
    """The trees' nodes one after another, each root with its given parent."""
    starts = offsets(np.array([tree.n_nodes for tree in trees]))[:-1]
    arrays: dict[str, Any] = {
        name: np.concatenate(
            [getattr(tree, name) for tree in trees], dtype=getattr(trees[0], name).dtype
        )
        for name in ("rows", "weight", "value", "impurity", "splits", "keys", "tags")
    }
    arrays["splits"]["first"] = offsets(arrays["splits"]["size"])[:-1]
    parent = np.concatenate([t.parent + start for t, start in zip(trees, starts, strict=True)])
    parent[starts] = parents
    split_start = offsets(np.concatenate([np.diff(tree.split_start) for tree in trees]))
    return replace(trees[0], parent=parent.astype(np.int32), split_start=split_start, **arrays)


def without_splits(tree: Tree, dropped: np.ndarray) -> Tree:
    """The tree without the competitors or surrogates in a mask of its splits."""
    split_start = offsets(~dropped)[tree.split_start]
    kept = replace(tree, split_start=split_start, splits=tree.splits[~dropped])
    return subtree(kept, 0)


def path_to(tree: Tree, node: int) -> tuple[Tree, int]:
    """The tree with only the splits above a node, and the node's number there."""
    ids = np.arange(tree.n_nodes)
    collapsed = ~((ids < node) & (ids + tree.size > node))
    place = int(np.searchsorted(tree.nodes_left_by(collapsed), node))
    return tree.collapse(collapsed), place


def routable(tree: Tree) -> Tree:
    """Rows cannot be shared among branches that have no weight, so there they stop."""
    empty = np.repeat(tree.sum_of_children(tree.weight) == 0, np.diff(tree.split_start))
    splits = tree.splits.copy()
    splits["missing"][empty & (splits["missing"] == SPREAD)] = STAY
    return replace(tree, splits=splits)
