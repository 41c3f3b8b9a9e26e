"""Restates cuts in a category's ranks as the sets of levels that they part."""

from dataclasses import replace
from functools import cache

import numpy as np

from dtree.tree.recipes import Lookup
from dtree.tree.tree import COMPETITOR, Tree, offsets

_MOST_RIVAL_LEVELS = 4096  # A competitor on a category with more would outweigh the tree.


def with_level_sets(tree: Tree) -> Tree:
    """The tree with no `Lookup` among its features. It routes every row as before."""
    lookups = {i: f.recipe for i, f in enumerate(tree.features) if isinstance(f.recipe, Lookup)}
    if not lookups:
        return tree
    kept = [i for i in range(len(tree.features)) if i not in lookups]
    places = {i: place for place, i in enumerate(kept)}
    places |= {i: recipe.sources[0] for i, recipe in lookups.items()}

    @cache
    def reaching(node: int, source: int) -> np.ndarray:
        """The levels that the splits above a node let through."""
        while node and not (
            (feature := int(tree.split_feature[tree.parent[node]])) in lookups
            and places[feature] == source
        ):
            node = int(tree.parent[node])
        if node == 0:
            return np.arange(len(tree.features[source].levels), dtype=np.int32)
        levels, split = (
            reaching(int(tree.parent[node]), source),
            tree.splits_of(tree.parent[node])[0],
        )
        return levels[branches(split, levels) == tree.branch[node]]

    def branches(split: np.void, levels: np.ndarray) -> np.ndarray:
        ranks = lookups[int(split["feature"])].table[levels]
        passed = np.searchsorted(tree.parts_of(split)[0], ranks, side="right")
        return 1 - passed if split["reverse"] else passed

    splits, counts = tree.splits.copy(), np.zeros(tree.n_nodes, np.int64)
    chosen, keys, tags = [], [tree.keys[:0]], [tree.tags[:0]]
    for node in np.flatnonzero(~tree.is_leaf).tolist():
        listed: set[int] = set()
        for i in range(tree.split_start[node], tree.split_start[node + 1]):
            split, feature = tree.splits[i], int(tree.splits["feature"][i])
            own = tree.parts_of(split)
            if feature in lookups:
                many = len(lookups[feature].table) > _MOST_RIVAL_LEVELS
                if split["role"] == COMPETITOR and (many or places[feature] in listed):
                    continue
                levels = reaching(node, places[feature])
                own = levels, branches(split, levels).astype(np.int16)
                splits["size"][i], splits["reverse"][i] = len(levels), False
            splits["feature"][i] = places[feature]
            listed.add(places[feature])
            chosen.append(i)
            keys.append(own[0])
            tags.append(own[1])
            counts[node] += 1
    splits = splits[chosen]
    splits["first"] = offsets(splits["size"])[:-1]
    return replace(
        tree,
        features=tuple(tree.features[i] for i in kept),
        split_start=offsets(counts),
        splits=splits,
        keys=np.concatenate(keys),
        tags=np.concatenate(tags),
    )
