"""Finds the cuts in a category's ranks that a tree's sets of levels stand for.

A set that was chosen by its rows' targets flatters those rows. A cut in the ranks sends each by its
level's mean in the other folds, and so gives the leaves the values that new rows would.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from dtree.editor.rows.searching import ranked_sources
from dtree.tree.tree import WHOLE, Tree, offsets, runs

# By feature: (levels, folds + 1) ranks, without each fold and then with all.
FoldRanks = Mapping[int, np.ndarray]


def as_rank_cuts(tree: Tree, tables: FoldRanks) -> Tree | None:
    """The tree with cuts for those of its primary splits that are such sets; None if none is."""
    sources, found = ranked_sources(tree.features), {}
    for source in set(sources.values()).intersection(tree.split_feature[~tree.is_leaf].tolist()):
        waiting = [(0, np.arange(len(tree.features[source].levels)))]
        while waiting:
            node, levels = waiting.pop()  # The levels that reach it.
            if tree.is_leaf[node] or not len(levels):
                continue
            if tree.split_feature[node] != source:
                waiting += [(child, levels) for child in tree.children(node)]
                continue
            keys, tags = tree.parts_of(split := tree.splits[tree.split_start[node]])
            branches = np.full(len(tree.features[source].levels), -1)
            branches[keys] = tags
            branches = branches[levels]
            for feature in (i for i in tables if sources[i] == source):
                if cuts := _cuts(tables[feature][levels], branches, int(tags.max(initial=0))):
                    found[int(tree.split_start[node])] = feature, cuts
                    break
            branches[branches < 0] = split["missing"]
            waiting += [(own, levels[branches == i]) for i, own in enumerate(tree.children(node))]
    return _with_cuts(tree, found) if found else None


def _cuts(ranks: np.ndarray, branches: np.ndarray, last: int) -> list[int]:
    """There are none unless the branches take rising runs of the ranks."""
    groups, cuts = [ranks[branches == i].astype(int) for i in range(last + 1)], []
    if branches.min() < 0 or not all(map(len, groups)):
        return []
    for low, high in pairwise(groups):
        if not len(gap := np.arange(low[:, -1].max(), high[:, -1].min()) + 1):
            return []
        # Of the cuts in the gap, take the one that sends fewest folds away from their level.
        below = [np.searchsorted(np.sort(own, axis=None), gap) for own in (low, high)]
        cuts.append(int(gap[(below[1] - below[0]).argmin()]))
    return cuts


def _with_cuts(tree: Tree, found: dict[int, tuple[int, list[int]]]) -> Tree:
    splits, keys = tree.splits.copy(), [tree.keys]
    end = len(tree.keys)
    for i, (feature, cuts) in found.items():
        splits["feature"][i], splits["first"][i], splits["size"][i] = feature, end, len(cuts)
        keys.append(np.array(cuts))
        end += len(cuts)
    parts = runs(splits["first"], splits["size"])
    splits["first"] = offsets(splits["size"])[:-1]
    tags = np.pad(tree.tags, (0, end - len(tree.tags)), constant_values=WHOLE)
    return replace(tree, splits=splits, keys=np.concatenate(keys)[parts], tags=tags[parts])
