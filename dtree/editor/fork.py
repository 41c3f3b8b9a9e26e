"""A node's split and the subtrees of its branches, while a step changes them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from dtree.editor import surgery, values
from dtree.editor.surgery import BEST, NEW, Split
from dtree.tree.features import Feature
from dtree.tree.keys import LARGEST, MISSING
from dtree.tree.tree import HEAVIEST, SPREAD, STAY, Tree

_MAX_BRANCHES = 2**12
_MISSING = {"best": BEST, "majority": HEAVIEST, "stop": STAY, "fractional": SPREAD}


@dataclass(frozen=True)
class Fork:
    """What is to take the place of `node` in `tree`. Its counts are out of date until a recount."""

    tree: Tree
    node: int
    split: Split
    children: list[int]  # For each branch, the node whose subtree it gets, or NEW for a leaf.

    @classmethod
    def at(cls, tree: Tree, node: int) -> Self:
        """The node as it stands."""
        if tree.is_leaf[node]:
            raise ValueError(f"Node {node} is a leaf. Split it first.")
        return cls(tree, node, surgery.loose_splits(tree, node)[0], tree.children(node))

    @classmethod
    def by_hand(
        cls,
        tree: Tree,
        node: int,
        feature: int,
        cuts: Any,
        groups: Sequence[Any] | None,
        others: str,
        missing: int,
    ) -> Self:
        """A new split, at cut-offs or into groups of levels, whose children are leaves."""
        if groups is None:
            keys, tags = values.cuts_of(tree.features[feature], cuts)
            n_branches = len(keys) + 1
        else:
            keys, tags, n_branches = values.groups_of(tree.features[feature], groups, others)
        split = Split.new(feature, keys, tags, missing)
        return cls(tree, node, split, [NEW] * n_branches)

    @property
    def feature(self) -> Feature:
        return self.tree.features[self.split.get("feature")]

    @property
    def missing(self) -> int:
        return self.split.get("missing")

    @property
    def n_known(self) -> int:
        """How many branches take known values. One for missing values alone follows them."""
        nominal = self.feature.kind == "nominal"
        return int(self.split.tags.max()) + 1 if nominal else len(self.split.keys) + 1

    def move_cut(self, to: Any, index: int | None) -> Self:
        index, keys, tags = self._cut_index(index), self.split.keys.copy(), self.split.tags.copy()
        keys[index], tags[index] = values.cut_of(self.feature, to)
        if (keys[1:] <= keys[:-1]).any():
            raise ValueError(f"A cut-off cannot move to {to!r}, onto or past its neighbour.")
        return self._with_cuts(keys, tags, self.missing, self.children)

    def add_cut(self, at: Any, usual_missing: int) -> Self:
        """If missing values took the branch that is divided, they now go the usual way."""
        self._require_cuts()
        (key, tag), (_, keys, tags) = values.cut_of(self.feature, at), self.split
        if key in keys:
            raise ValueError(f"Node {self.node} has a cut-off at {at!r} already.")
        index = int(np.searchsorted(keys, key))
        missing = usual_missing if self.missing == index else self.missing + (self.missing > index)
        keys, tags = np.insert(keys, index, key), np.insert(tags, index, tag)
        children = self.children[: index + 1] + self.children[index:]
        return self._with_cuts(keys, tags, missing, children)

    def remove_cut(self, index: int | None) -> Self:
        index, children = self._cut_index(index), list(self.children)
        pair = children[index : index + 2]
        children[index : index + 2] = [max(pair, key=self.tree.weight.__getitem__)]
        keys, tags = np.delete(self.split.keys, index), np.delete(self.split.tags, index)
        return self._with_cuts(keys, tags, self.missing - (self.missing > index), children)

    def send_missing(self, to: int | str, can_spread: bool) -> Self:
        children, n_known = self.children, self.n_known
        if to == "fractional" and not can_spread:
            raise ValueError("Only a model with missing='fractional' can share out rows.")
        if to == "own":
            missing, children = n_known, [*children, NEW]
        elif isinstance(to, str) and to in _MISSING:
            missing = _MISSING[to]
        elif isinstance(to, Integral) and 0 <= int(to) < len(children):
            missing = int(to)
        else:
            raise ValueError(
                f"Missing values can go to a branch from 0 to {len(children) - 1}, 'own', "
                f"{', '.join(map(repr, _MISSING))}; not to {to!r}."
            )
        children = children[: max(n_known, missing + 1)]
        return replace(self, split=self.split.changed(missing=missing), children=children)

    def joined(self) -> Tree:
        """The subtree, with the node's former splits on other features as competitors."""
        if len(self.children) > _MAX_BRANCHES:
            raise ValueError(f"A split can have at most {_MAX_BRANCHES:,} branches.")
        split = self.split.changed(n_branches=len(self.children), gain=np.nan)
        splits = surgery.with_rivals([split], surgery.loose_splits(self.tree, self.node))
        leaf = surgery.leaf(self.tree, self.node)
        below = [leaf if own == NEW else surgery.subtree(self.tree, own) for own in self.children]
        return surgery.join(leaf, splits, below)

    @property
    def origins(self) -> np.ndarray:
        """For each node of `joined`, the node of `tree` that it was, or NEW."""
        runs = [
            [NEW] if own == NEW else range(own, own + self.tree.size[own]) for own in self.children
        ]
        return np.concatenate([[self.node], *runs])

    def keeping_subtrees(self) -> Self:
        """With each of the node's subtrees under the new branch that is most like its own."""
        if self.tree.split_feature[self.node] != self.split.get("feature"):
            raise ValueError(f"Node {self.node} has no split on {self.feature.name!r} to keep.")
        old, children = self.at(self.tree, self.node), [NEW] * len(self.children)
        alike = np.zeros((self.n_known, old.n_known))
        if self.feature.kind == "nominal":
            _, mine, theirs = np.intersect1d(self.split.keys, old.split.keys, return_indices=True)
            np.add.at(alike, (self.split.tags[mine], old.split.tags[theirs]), 1)
        elif self.n_known == old.n_known:
            alike = np.eye(self.n_known)
        else:  # By the bounds that two ranges share, and then by whether they overlap.
            new, were = (np.r_[MISSING, own.split.keys, LARGEST] for own in (self, old))
            low, high = new[:-1, None], new[1:, None]
            alike = ((low < were[1:]) & (high > were[:-1])) / 4 + (low == were[:-1])
            alike += high == were[1:]
        for branch, former in zip(*linear_sum_assignment(alike, maximize=True), strict=True):
            children[branch] = old.children[former] if alike[branch, former] else NEW
        if len(children) > self.n_known and len(old.children) > old.n_known:
            children[-1] = old.children[-1]
        return replace(self, children=children)

    def _with_cuts(
        self, keys: np.ndarray, tags: np.ndarray, missing: int, children: list[int]
    ) -> Self:
        split = Split(self.split.record, keys, tags).changed(missing=missing)
        return replace(self, split=split, children=children)

    def _require_cuts(self) -> None:
        if self.feature.kind == "nominal":
            raise ValueError(
                f"Node {self.node} splits {self.feature.name!r} by groups of levels, and has no "
                "cut-off."
            )

    def _cut_index(self, index: int | None) -> int:
        self._require_cuts()
        n_cuts = len(self.split.keys)
        if n_cuts == 0:
            raise ValueError(f"Node {self.node} only parts off missing values, and has no cut-off.")
        if index is None and n_cuts == 1:
            return 0
        if not isinstance(index, Integral) or not 0 <= index < n_cuts:
            raise ValueError(
                f"The node has {n_cuts} cut-offs. Say which, with an index counted from 0."
            )
        return int(index)
