"""Settings for trees that have more than two branches, or that rank splits by more than gain."""

import math
from dataclasses import replace

import numpy as np

from dtree.criteria.base import GAIN, GAIN_RATIO, LOGWORTH
from dtree.data.schema import Schema
from dtree.splits.per_feature.multiway import MultiwaySearch
from dtree.splits.per_feature.search import most_values
from dtree.splits.per_feature.significance import log_stirling
from dtree.splits.settings import Settings
from dtree.tree.tree import SURROGATE, Tree


def with_multiway_search(
    settings: Settings,
    schema: Schema,
    *,
    max_branches: int,
    exhaustive_limit: int,
    min_logworth: float,
    kass_adjustment: bool,
    depth_adjustment: bool,
) -> Settings:
    ranking, bins = settings.criterion.ranking, schema.bins
    most_levels = int((np.diff(bins.start) * bins.nominal).max())
    tested = ranking == LOGWORTH
    return settings.replace(
        search=MultiwaySearch,
        search_options={
            "ranking": ranking,
            "max_branches": max_branches,
            "most_values": most_values(schema),
            "averaged": np.ones(len(schema.features) * (ranking == GAIN_RATIO)),
            "kass": kass_adjustment,
            "min_logworth": min_logworth,
            "log_limit": math.log10(exhaustive_limit + 0.5),
            "log_stirling": log_stirling(most_levels, max_branches),
        },
        min_path_worth=min_logworth if tested and depth_adjustment else -np.inf,
        needs_gain=settings.needs_gain or ranking != GAIN,
    )


def adjust_for_depth(tree: Tree) -> Tree:
    """Lower each logworth by log10 of the product of its node's ancestors' branch counts."""
    inner, splits = np.flatnonzero(~tree.is_leaf), tree.splits.copy()
    own, length = np.log10(splits["n_branches"][tree.primaries], dtype=float), tree.n_nodes + 1
    steps = np.bincount(inner + 1, own, length) - np.bincount(inner + tree.size[inner], own, length)
    penalties = np.repeat(steps.cumsum()[:-1], np.diff(tree.split_start))
    splits["worth"] -= np.where(splits["role"] == SURROGATE, 0, penalties)
    return replace(tree, splits=splits)
