"""Trees as one table of states, which a runtime with only array operations can step through.

A row's value of each feature is first replaced by a rank: 0 if it is missing, else 1 + its level's
index, or 1 + the number of the model's cuts at or below it. There is a state for each routing
split, and an end state, which leads to itself, for each node.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dtree.tree.branches import UNKNOWN, last_resort, level_branches, routing_splits
from dtree.tree.keys import float_keys
from dtree.tree.tree import COMPETITOR, SPREAD, Tree, integer_thresholds, offsets, runs


@dataclass(frozen=True)
class Automaton:
    """The next state is `targets[first + min(max(rank - skipped, min(rank, 1)), last)]`.

    The end states come first: the trees' nodes, end to end, then one that means "spread".
    """

    column: np.ndarray
    skipped: np.ndarray
    last: np.ndarray
    first: np.ndarray
    targets: np.ndarray
    entries: np.ndarray  # For each node, the state of its primary split, or else its end state.

    @property
    def spread(self) -> int:
        return len(self.entries)


class Ranks:
    """The cuts of the features that the trees use. Those in `as_floats` are integers as doubles."""

    def __init__(self, trees: Sequence[Tree], used: Sequence[int], as_floats: set[int]) -> None:
        self.columns = {feature: column for column, feature in enumerate(used)}
        self._as_floats = as_floats
        found: dict[int, list[np.ndarray]] = {feature: [] for feature in used}
        for tree in trees:
            splits = tree.splits[tree.splits["role"] != COMPETITOR]
            for feature, keys in found.items():
                own = splits[splits["feature"] == feature]
                parts = runs(own["first"], own["size"])
                keys.append(self.keys(feature, tree.keys[parts], tree.tags[parts]))
        self.cuts = {feature: np.unique(np.concatenate(keys)) for feature, keys in found.items()}

    def keys(self, feature: int, keys: np.ndarray, tags: np.ndarray) -> np.ndarray:
        return float_keys(integer_thresholds(keys, tags)) if feature in self._as_floats else keys

    def branches(self, tree: Tree, split: np.void) -> tuple[int, np.ndarray]:
        """(skipped, the branches of the ranks from skipped + 1 on)."""
        feature = int(split["feature"])
        if tree.features[feature].is_category:
            return 0, level_branches(tree, split)
        own = np.searchsorted(self.cuts[feature], self.keys(feature, *tree.parts_of(split)))
        skipped, end = (int(own[0]), int(own[-1]) + 2) if len(own) else (0, 1)
        passed = np.searchsorted(own, np.arange(skipped, end))
        return skipped, 1 - passed if split["reverse"] else passed


def build_automaton(trees: Sequence[Tree], ranks: Ranks, one_level: bool) -> Automaton:
    """States that lead to the node that `apply` gives or, with `one_level`, only to a child."""
    roots = offsets(np.array([tree.n_nodes for tree in trees]))
    n_ends = int(roots[-1]) + 1
    entries = np.arange(n_ends - 1)
    fields = [(0, 0, 0)] * n_ends
    tables = [np.arange(n_ends)]
    for tree, root in zip(trees, roots.tolist(), strict=False):
        # Children and later surrogates go first, so that every target is already numbered.
        for node in np.flatnonzero(~tree.is_leaf)[::-1].tolist():
            splits, children = routing_splits(tree, node), np.add(tree.children(node), root)
            otherwise = root + last_resort(tree, node)
            if not one_level:
                children, otherwise = entries[children], entries[otherwise]
            elif splits[0]["missing"] == SPREAD:
                otherwise = n_ends - 1
            for split in splits[::-1]:
                skipped, branches = ranks.branches(tree, split)
                branches = np.append(UNKNOWN, branches)
                tables.append(np.where(branches == UNKNOWN, otherwise, children[branches]))
                otherwise = len(fields)
                fields.append((ranks.columns[int(split["feature"])], skipped, len(branches) - 1))
            entries[root + node] = otherwise
    column, skipped_ranks, last = np.array(fields).T
    first = offsets(last + 1)[:-1]
    return Automaton(column, skipped_ranks, last, first, np.concatenate(tables), entries)
