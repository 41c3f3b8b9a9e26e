"""A split's branches in words, exactly as rows are routed."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from dtree.tree.branches import (
    UNKNOWN,
    Cut,
    Range,
    branch_ranges,
    level_branches,
    levels_of,
    routing_splits,
)
from dtree.tree.features import Feature
from dtree.tree.keys import key_floats
from dtree.tree.terms import Distance, Term
from dtree.tree.tree import HALF, INCLUSIVE, SPREAD, STAY, Tree

_PLAIN = re.compile(r"[\w.+/&%$#@:'-]+( [\w.+/&%$#@:'-]+)*")
_LONG_SET = 24  # Of ranked levels, more than this many are counted.


def quoted(text: Any) -> str:
    """A name or level, in quotes if it could be misread, and with no control characters."""
    if not isinstance(text, str):
        return str(text)
    reserved = re.search(r"\b(and|or|missing)\b", text)
    return text if _PLAIN.fullmatch(text) and not reserved else repr(text)


def name_text(feature: Feature) -> str:
    """A term's name has its columns' quoted already."""
    return feature.name if isinstance(feature.recipe, Term) else quoted(feature.name)


def threshold_text(feature: Feature, key: int, half: bool) -> str:
    """A cut in the feature's own terms, with every digit that routing uses."""
    if feature.kind == "float":
        return repr(float(key_floats(np.array([key]))[0])).removesuffix(".0")
    if feature.kind in ("integer", "boolean"):
        whole = feature.whole_of(key)
        return str(Decimal(whole) - Decimal("0.5") if half else whole)
    if feature.kind == "date":
        return str(np.datetime64(key, "D"))
    unit: Any = feature.unit
    if feature.kind == "duration":
        return f"{Decimal(key).scaleb(-9 if unit == 'ns' else -6).normalize():f} s"
    day, clock = np.datetime_as_string(np.datetime64(key, unit)).split("T")
    clock = clock.rstrip("0").rstrip(".")
    return clock if feature.kind == "time" else f"{day} {clock}" + " UTC" * feature.zoned


def reaching_levels(tree: Tree, node: int, feature: int) -> np.ndarray:
    """A mask of a feature's levels that the splits above a node let through."""
    reaching = np.ones(len(levels_of(tree.features[feature])), bool)
    while node:
        branch, node = tree.branch[node], int(tree.parent[node])
        if tree.split_feature[node] == feature:
            split, *surrogates = routing_splits(tree, node)
            branches = level_branches(tree, split)
            takes_unknown = bool(surrogates) or split["missing"] in (branch, SPREAD)
            reaching &= (branches == branch) | ((branches == UNKNOWN) & takes_unknown)
    return reaching


def branch_levels(tree: Tree, split: np.void, node: int = 0) -> list[list[Any]]:
    """For a node's split on a category or a boolean, the values that go down each branch.

    Levels that cannot reach the node are left out, unless a branch has no others.
    """
    levels, branches = levels_of(tree.features[split["feature"]]), level_branches(tree, split)
    reaching, found = reaching_levels(tree, node, split["feature"]), []
    for branch in range(split["n_branches"]):
        own = branches == branch
        shown = own & reaching if (own & reaching).any() else own
        found.append([levels[level] for level in np.flatnonzero(shown)])
    return found


def levels_text(
    feature: Feature, levels: Sequence[Any], negated: bool = False, most: int | None = None
) -> str:
    """That a category has one of these levels, or none. Those past `most` are only counted."""
    name = name_text(feature)
    if len(levels) == 1:
        return f"{name} {'!=' if negated else '='} {quoted(levels[0])}"
    if feature.commonest and len(levels) > _LONG_SET:
        members = set(levels)
        first = dict.fromkeys([*(own for own in feature.commonest if own in members), *levels[:5]])
        listed = ", ".join(map(quoted, list(first)[: min(most or 5, 5)]))
        return f"{name} {'not in' if negated else 'in'} {len(levels):,} levels {{{listed}, …}}"
    shown = levels if most is None or len(levels) <= most + 1 else levels[:most]
    rest = [f"… {len(levels) - len(shown):,} more"] * (len(shown) < len(levels))
    return f"{name} {'not in' if negated else 'in'} {{{', '.join([*map(quoted, shown), *rest])}}}"


def range_text(feature: Feature, span: Range) -> str:
    def bound(cut: Cut) -> str:
        return threshold_text(feature, cut.key - (cut.tag == INCLUSIVE), cut.tag == HALF)

    name, (low, high) = name_text(feature), span
    if isinstance(feature.recipe, Distance) and (low is None) != (high is None):
        unit, point = " km" * feature.recipe.in_km, name.split(" from ", 1)[1]
        if high and high.tag != INCLUSIVE:
            return f"within {bound(high)}{unit} of {point}"
        if low and low.tag != INCLUSIVE:
            return f"at least {bound(low)}{unit} from {point}"
    if high is None:
        if low is None:
            return f"{name} is not missing"
        return f"{name} {'>' if low.tag == INCLUSIVE else '>='} {bound(low)}"
    below = f"{name} {'<=' if high.tag == INCLUSIVE else '<'} {bound(high)}"
    if low is None:
        return below
    return f"{bound(low)} {'<' if low.tag == INCLUSIVE else '<='} {below}"


def value_conditions(
    tree: Tree, split: np.void, most_levels: int | None = None, node: int = 0
) -> list[str | None]:
    """What a known value satisfies in each branch; None for a branch that takes none."""
    feature = tree.features[split["feature"]]
    if feature.is_category or (feature.kind == "boolean" and split["size"]):
        return [
            levels_text(feature, levels, most=most_levels) if levels else None
            for levels in branch_levels(tree, split, node)
        ]
    return [
        None if span is None else range_text(feature, span) for span in branch_ranges(tree, split)
    ]


def branch_texts(
    tree: Tree, split: np.void, most_levels: int | None = None, node: int = 0
) -> list[str]:
    """Each branch of any split, in brief."""
    return [text or "missing" for text in value_conditions(tree, split, most_levels, node)]


def unknown_text(tree: Tree, split: np.void) -> str:
    """The values that a split cannot route."""
    feature = tree.features[split["feature"]]
    partial = split["size"] < len(feature.levels) or feature.pooled_rows
    return "missing or other" if feature.kind == "nominal" and partial else "missing"


def branch_conditions(tree: Tree, node: int, most_levels: int | None = None) -> list[str]:
    """The condition that leads to each child of an inner node."""
    split, *surrogates = routing_splits(tree, node)
    name, unknown = name_text(tree.features[split["feature"]]), unknown_text(tree, split)
    return [
        f"{name} is {unknown}"
        if condition is None
        else condition + f" or {unknown}" * (not surrogates and branch == int(split["missing"]))
        for branch, condition in enumerate(value_conditions(tree, split, most_levels, node))
    ]


def missing_rule(tree: Tree, node: int, most_levels: int | None = None) -> list[str]:
    """Where rows with no value go, in lines, if the branches' conditions do not say."""
    (split, *surrogates), children = routing_splits(tree, node), tree.children(node)
    if not surrogates and split["missing"] >= 0:
        return []
    fallback = {STAY: f"stop at [{node}]", SPREAD: "follow every branch, by its weight"}.get(
        split["missing"], f"go to [{children[max(split['missing'], 0)]}]"
    )
    steps = [
        "; ".join(
            f"{condition} → [{child}]"
            for condition, child in zip(
                value_conditions(tree, surrogate, most_levels, node), children, strict=True
            )
            if condition
        )
        for surrogate in surrogates
    ]
    first, *rest = [*steps, fallback]
    name = name_text(tree.features[split["feature"]])
    return [
        f"if {name} is {unknown_text(tree, split)}: {first}",
        *(f"  else: {step}" for step in rest),
    ]


def pooling_notes(tree: Tree) -> list[str]:
    return [
        f"{name_text(feature)}: levels too rare to learn from ({feature.pooled_rows:,} rows) "
        "are pooled, and routed as missing."
        for feature in tree.features
        if feature.pooled_rows
    ]


def node_conditions(tree: Tree, most_levels: int | None = None) -> list[str]:
    """The condition that leads to each node from its parent."""
    conditions = ["all rows"] * tree.n_nodes
    for node in np.flatnonzero(~tree.is_leaf).tolist():
        texts = branch_conditions(tree, node, most_levels)
        for child, text in zip(tree.children(node), texts, strict=True):
            conditions[child] = text
    return conditions
