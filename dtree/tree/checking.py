"""Proves that a tree from outside is well formed, before a kernel indexes by its numbers."""

import typing

import numpy as np

from dtree.tree.features import LEVEL_UNITS, READINGS, Feature, Kind
from dtree.tree.keys import MISSING, key_floats
from dtree.tree.tree import PRIMARY, SPLIT, SPREAD, SURROGATE, Tree, offsets

_UNITS = {
    "float": ("float32", "float64"),
    "integer": ("", "uint64"),
    **dict.fromkeys(["timestamp", "duration", "time"], ("us", "ns")),
    **dict.fromkeys(["nominal", "ordered"], ("", *LEVEL_UNITS)),
}
_CHECKED_FIELDS = ("feature", "n_branches", "missing", "size", "role", "reverse")
ARRAY_TYPES = {
    "parent": np.int32,
    "rows": np.int64,
    "weight": np.float64,
    "value": np.float64,
    "impurity": np.float64,
    "split_start": np.int64,
    "splits": SPLIT,
    "keys": np.int64,
    "tags": np.int16,
}


def require(condition: object, what: str) -> None:
    if condition is not True and not np.asarray(condition).all():
        raise ValueError(f"invalid {what}")


def check_feature(feature: Feature) -> None:
    require(isinstance(feature.name, str) and feature.kind in typing.get_args(Kind), "feature")
    require(feature.unit in _UNITS.get(feature.kind, ("",)), "unit")
    require(feature.reading in READINGS, "reading")
    require(isinstance(feature.zoned, bool) and isinstance(feature.pooled_rows, int), "feature")
    kinds = {type(level) for level in feature.levels}
    require(len(kinds) <= 1 and kinds <= {str, int, float, bool}, "levels")
    require(len(set(feature.levels)) == len(feature.levels), "levels")
    require(feature.is_category or not feature.levels, "levels")


def check_recipes(features: tuple[Feature, ...]) -> None:
    n_plain = sum(feature.recipe is None for feature in features)
    for feature in features[n_plain:]:
        recipe = feature.recipe
        require(recipe and recipe.sources and set(recipe.sources) <= set(range(n_plain)), "recipe")
        require(recipe and recipe.suits(feature, [features[i] for i in recipe.sources]), "recipe")


def check_tree(tree: Tree) -> None:
    n, splits, parent = tree.n_nodes, tree.splits, tree.parent
    for name, dtype in ARRAY_TYPES.items():
        array = getattr(tree, name)
        require(array.dtype == dtype and array.ndim == 1 + (name == "value"), name)
    require([len(a) == n > 0 for a in (tree.rows, tree.weight, tree.value, tree.impurity)], "sizes")
    require(
        parent[0] == -1 and ((parent[1:] >= 0) & (parent[1:] < np.arange(1, n))).all(), "parents"
    )
    # In preorder, every node's descendants lie within its parent's.
    ends = np.arange(n) + tree.size
    require(ends[1:] <= ends[parent[1:]], "order of nodes")
    require(tree.depth[1:] <= tree.depth[:-1] + 1, "order of nodes")
    require((ends == n) | (tree.depth[np.minimum(ends, n - 1)] <= tree.depth), "order of nodes")

    counts = np.diff(tree.split_start)
    require(len(counts) == n and tree.split_start[0] == 0, "splits")
    require((tree.split_start >= 0) & (tree.split_start <= len(splits)), "splits")
    require(tree.split_start[-1] == len(splits) and (counts >= 0).all(), "splits")
    require(splits["size"] >= 0, "parts")
    starts = offsets(splits["size"])
    require(starts[-1] == len(tree.keys) == len(tree.tags), "parts")
    require(splits["first"] == starts[:-1], "parts")
    check_contents(tree)


def check_contents(tree: Tree) -> None:
    """Of a tree whose nodes are in preorder, and whose splits and parts lie end to end."""
    require(np.isfinite(tree.value), "node values")
    require(np.isfinite(tree.weight) & (tree.weight >= 0) & (tree.rows >= 0), "node sizes")
    # A field that is read again is quicker on its own.
    splits = {name: tree.splits[name].copy() for name in _CHECKED_FIELDS}
    n_children, counts = tree.n_children, np.diff(tree.split_start)
    is_first = np.zeros(len(tree.splits), bool)
    is_first[tree.split_start[np.flatnonzero(counts)]] = True
    require(((n_children > 1) == (counts > 0)) & (n_children != 1), "children")
    require((splits["role"] == PRIMARY) == is_first, "roles")
    require((splits["role"] >= PRIMARY) & (splits["role"] <= SURROGATE), "roles")
    require(is_first[1:] | (np.diff(splits["role"]) >= 0), "roles")
    routes = is_first | (splits["role"] == SURROGATE)
    require(splits["n_branches"] > 1, "branches")
    require(~routes | (splits["n_branches"] == np.repeat(n_children, counts)), "branches")
    require((splits["missing"] >= SPREAD) & (splits["missing"] < splits["n_branches"]), "branches")
    require((splits["feature"] >= 0) & (splits["feature"] < len(tree.features)), "features")

    features = splits["feature"].astype(int)
    is_nominal, is_float = np.zeros((2, len(tree.features)), bool)
    n_levels = np.zeros(len(tree.features), int)
    for i in np.flatnonzero(np.bincount(features)).tolist():  # A small tree uses few of many.
        kind, n_levels[i] = tree.features[i].kind, len(tree.features[i].levels)
        is_nominal[i], is_float[i] = kind == "nominal", kind == "float"
    require(is_nominal[features] | (splits["size"] < splits["n_branches"]), "cuts")
    require(~splits["reverse"] | (~is_first & (splits["n_branches"] == 2)), "direction")
    own, keys = np.repeat(np.arange(len(features)), splits["size"]), tree.keys
    features = features[own]
    nominal = is_nominal[features]
    require((own[1:] != own[:-1]) | (keys[1:] > keys[:-1]), "order of parts")
    require((keys > MISSING) & (~nominal | ((keys >= 0) & (keys < n_levels[features]))), "keys")
    require(~(np.isnan(key_floats(keys)) & is_float[features]), "thresholds")
    require(
        (tree.tags >= 0) & (tree.tags < np.where(nominal, splits["n_branches"][own], 3)), "tags"
    )
