"""Reconciles a fitted tree's features with new rows, whose types and levels may differ."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from dtree.data.columns.column import Column
from dtree.data.columns.conforming import common_feature, conform
from dtree.tree.features import Feature
from dtree.tree.keys import float_keys
from dtree.tree.tree import INCLUSIVE, WHOLE, Tree


def widen(fitted: Mapping[str, Feature], scanned: Feature) -> Feature:
    """The feature that holds both the new rows' values and those that the tree's splits name.

    An ordered category gains no levels: `predict` routes an unseen one as missing.
    """
    known = fitted[scanned.name]
    if "empty" in (known.kind, scanned.kind):
        return scanned if known.kind == "empty" else known
    if known.is_category and scanned.is_category:
        return _with_levels(known, scanned)
    return common_feature(_example(known, "the model"), _example(scanned, "these rows"))


def _with_levels(known: Feature, scanned: Feature) -> Feature:
    """A new level joins the others only if it can be spelled as they are."""
    places = conform(_example(scanned, "these rows", len(scanned.levels)), known)
    if known.kind == "ordered":
        return known
    new = [level for level, place in zip(scanned.levels, places, strict=True) if place < 0]
    kind = type(next(iter(known.levels + scanned.levels), ""))
    new = [
        kind(level)
        for level in new
        if isinstance(level, str) == (kind is str)
        and (kind in (str, float) or kind(level) == level)
    ]
    levels = tuple(sorted({*known.levels, *new}))
    # A scan lists only the commonest levels, and a category that was ranked has the others too.
    pooled = known.pooled_rows if known.commonest else scanned.pooled_rows
    return replace(known, levels=levels, pooled_rows=pooled)


def _example(feature: Feature, origin: str, n_rows: int = 0) -> Column:
    # A category whose levels were all pooled can only have been a long list, most likely of text.
    dictionary = pa.array(feature.levels or [""]) if feature.is_category else None
    return Column(np.arange(n_rows, dtype=feature.dtype), feature, origin, dictionary)


def as_model_holds(tree: Tree, fitted: tuple[Feature, ...]) -> Tree:
    """Without ranks, or the levels of an id that no split names, which tell of single rows."""
    used = set(tree.splits["feature"].tolist())
    features = tuple(
        old if old.kind == "nominal" and not old.levels and i not in used else tree.features[i]
        for i, old in enumerate(fitted)
    )
    return replace(tree, features=features)


def retype(tree: Tree, features: tuple[Feature, ...]) -> Tree:
    """The same tree, with its keys in terms of widened features, which may be more."""
    keys, tags = tree.keys.copy(), tree.tags.copy()
    owner = np.repeat(tree.splits["feature"], tree.splits["size"])
    for i, (old, new) in enumerate(zip(tree.features, features, strict=False)):
        if old == new or old.kind in ("float", "ordered") or not (own := owner == i).any():
            continue
        if old.kind == "nominal":
            places = {level: place for place, level in enumerate(new.levels)}
            keys[own] = np.array([places[level] for level in old.levels])[keys[own]]
        elif new.kind == "float":
            splits = tree.splits[tree.splits["feature"] == i]
            keys[own] = float_keys(np.concatenate([tree.thresholds_of(split) for split in splits]))
            tags[own] = np.where(tags[own] == INCLUSIVE, INCLUSIVE, WHOLE)
        else:
            column = Column(keys[own].astype(old.dtype), old, "the model")
            keys[own] = conform(column, new, lossless=False)
            tags[own] = tags[own] if new.kind == "integer" else WHOLE
    return replace(tree, features=features, keys=keys, tags=tags)
