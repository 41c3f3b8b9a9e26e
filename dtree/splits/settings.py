"""How a tree is grown. Names and meanings are scikit-learn's where it has the same idea."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dtree.criteria.base import Criterion
from dtree.native.struct import Floats2D, Ints, Struct

UNLIMITED = 2**31 - 1


class Settings(Struct):
    criterion: Criterion
    search: Any = None  # A subclass of `Search`, if not the search for thresholds,
    search_options: Mapping[str, Any] = {}  # and the fields that it adds.
    max_depth: int = UNLIMITED
    max_leaf_nodes: int  # 0 for no limit.
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    min_weight_leaf: float
    min_impurity_decrease: float  # Per unit of the root's weight.
    min_relative_decrease: float  # Of the node's own weight x impurity.
    min_path_worth: float = -np.inf  # Of a split's worth less its node's `log_paths`.
    needs_gain: bool  # Whether a split that gains nothing is no split.
    min_risk: float  # A node that risks no more, per unit of the root's weight, stays a leaf.
    costs: Floats2D  # (true, predicted) risk for each unit of a class's weight.
    # By feature, if any is constrained: 1 where values must rise with it, -1 or 0.
    directions: Ints = np.empty(0, np.int64)
    value_limits: tuple[float, float] = (-np.inf, np.inf)  # On a root's descendants.
    max_features: int = UNLIMITED
    random_cuts: bool
    rows_to_rank_level: int  # With fewer for each level on average, levels are shuffled instead.
    n_ranked: int = 1  # Splits recorded for a node: the primary and its competitors.
    max_surrogates: int
    largest_factor: int = 1  # The most that a sample multiplies a row's weight by.
    class_weights: np.ndarray | None = None
    split_weights: np.ndarray | None = None  # Further factors for the classes, in the search only.
    # `make_plan` sets these from the data.
    lowest: float  # `value_limits`, as `monotonic` has values.
    highest: float
    exact: bool  # Whether to look inside bins.
    small: bool  # Whether the table is so small that all splits, not only primaries, are exact.
    learn_missing: bool
    fallback: int  # Otherwise, where rows with no value go: HEAVIEST, STAY or SPREAD.
    for_surrogates: bool
