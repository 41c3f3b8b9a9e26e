"""A split's branches in words, exactly as rows are routed."""

import re
from decimal import Decimal
from itertools import pairwise
from typing import Any

import numpy as np

from dtree.tree.features import UNSIGNED_OFFSET, Feature
from dtree.tree.keys import key_floats
from dtree.tree.tree import HALF, INCLUSIVE, SURROGATE, Tree

_PLAIN = re.compile(r"[\w.+/&%$#@:'-]+( [\w.+/&%$#@:'-]+)*")


def quoted(text: Any) -> str:
    """A name or level, in quotes if it could be misread, and with no control characters."""
    if not isinstance(text, str):
        return str(text)
    reserved = re.search(r"\b(or|missing)\b", text)
    return text if _PLAIN.fullmatch(text) and not reserved else repr(text)


def threshold_text(feature: Feature, key: int, half: bool) -> str:
    """A cut in the feature's own terms, with every digit that routing uses."""
    if feature.kind == "float":
        return repr(float(key_floats(np.array([key]))[0])).removesuffix(".0")
    if feature.kind in ("integer", "boolean"):
        whole = key + UNSIGNED_OFFSET * (feature.unit == "uint64")
        return str(Decimal(whole) - Decimal("0.5") if half else whole)
    if feature.kind == "date":
        return str(np.datetime64(key, "D"))
    unit: Any = feature.unit
    if feature.kind == "duration":
        return f"{Decimal(key).scaleb(-9 if unit == 'ns' else -6).normalize():f} s"
    day, clock = np.datetime_as_string(np.datetime64(key, unit)).split("T")
    clock = clock.rstrip("0").rstrip(".")
    return clock if feature.kind == "time" else f"{day} {clock}" + " UTC" * feature.zoned


def branch_levels(tree: Tree, split: np.void) -> list[list[Any]]:
    """For a split on a category or a boolean, the values that go down each branch."""
    feature = tree.features[split["feature"]]
    keys, tags = tree.parts_of(split)
    levels = feature.levels if feature.is_category else (False, True)
    if feature.kind != "nominal":
        keys, tags = np.arange(len(levels)), np.searchsorted(keys, range(len(levels)), "right")
        tags = 1 - tags if split["reverse"] else tags
    return [[levels[key] for key in keys[tags == branch]] for branch in range(split["n_branches"])]


def value_conditions(tree: Tree, split: np.void) -> list[str | None]:
    """What a known value satisfies in each branch; None for a branch that takes none."""
    feature, n_branches = tree.features[split["feature"]], int(split["n_branches"])
    name = quoted(feature.name)
    keys, tags = tree.parts_of(split)
    if feature.is_category or (feature.kind == "boolean" and len(keys)):
        lists = [[quoted(level) for level in levels] for levels in branch_levels(tree, split)]
        return [
            f"{name} in {{{', '.join(shown)}}}"
            if shown[1:]
            else f"{name} = {shown[0]}"
            if shown
            else None
            for shown in lists
        ]
    cuts = [
        (threshold_text(feature, key - 1, False), "<=", "<", ">")
        if tag == INCLUSIVE
        else (threshold_text(feature, key, tag == HALF), "<", "<=", ">=")
        for key, tag in zip(keys.tolist(), tags.tolist(), strict=True)
    ]
    found: list[str | None] = [f"{name} is not missing"]
    if cuts:
        between = [f"{a[0]} {a[2]} {name} {b[1]} {b[0]}" for a, b in pairwise(cuts)]
        found = [
            f"{name} {cuts[0][1]} {cuts[0][0]}",
            *between,
            f"{name} {cuts[-1][3]} {cuts[-1][0]}",
        ]
    found += [None] * (n_branches - len(found))
    return found[::-1] if split["reverse"] else found


def branch_conditions(tree: Tree, node: int) -> list[str]:
    """The condition that leads to each child of an inner node."""
    split = tree.splits[tree.split_start[node]]
    feature = tree.features[split["feature"]]
    unknown = "missing"
    if feature.kind == "nominal" and (split["size"] < len(feature.levels) or feature.pooled_rows):
        unknown = "missing or other"
    direct = not len(tree.splits_of(node, SURROGATE))
    return [
        f"{quoted(feature.name)} is {unknown}"
        if condition is None
        else condition + f" or {unknown}" * (direct and branch == int(split["missing"]))
        for branch, condition in enumerate(value_conditions(tree, split))
    ]


def node_conditions(tree: Tree) -> list[str]:
    """The condition that leads to each node from its parent."""
    conditions = ["all rows"] * tree.n_nodes
    for node in np.flatnonzero(~tree.is_leaf).tolist():
        for child, text in zip(tree.children(node), branch_conditions(tree, node), strict=True):
            conditions[child] = text
    return conditions
