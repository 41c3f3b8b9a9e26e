"""Chooses a forest's size, and refuses one that would outgrow memory before it is grown."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from dask.utils import format_bytes

from dtree.data.objective import Objective
from dtree.data.schema import Schema
from dtree.engine.memory import MEGABYTE, Budget, process_limit
from dtree.ensemble.forest.bootstrap import Bootstrap
from dtree.tree.tree import Tree

_LEAST_ALLOWED = 32 * MEGABYTE
_TRIAL_ROWS = 50_000
# No leaf, with the split above it, takes more than this many times its share of a plain tree,
# whatever levels, competitors and surrogates come with it, in any ordinary forest.
_SURELY_FITS = 4
_MOST_LEAVES = 50_000  # Of a tree that is given no size.
_ROWS_BEYOND_QUANTILE = 5


def fewest_in_leaf(objective: Objective) -> int:
    """Every quantile of one row is that row, so a forest of such leaves would predict the mean."""
    if objective.name != "quantile":
        return 1
    return round(_ROWS_BEYOND_QUANTILE / min(objective.quantile, 1 - objective.quantile))


def usual_parameters(schema: Schema, is_sized: bool) -> dict[str, Any]:
    """What "auto" stands for. A forest whose size is given has Breiman's settings."""
    fewest = fewest_in_leaf(schema.request.objective)
    if is_sized:
        drawn = "sqrt" if schema.n_classes else None
        return {"criterion": "gini", "max_features": drawn, "min_samples_leaf": fewest}
    n_features = len(schema.features)
    most_drawn = 3 * math.sqrt(n_features) if schema.n_classes else n_features
    return {
        # Entropy gives slightly better probabilities, and Gini has the faster search.
        "criterion": "entropy" if schema.is_small else "gini",
        "max_features": math.ceil(min(n_features / 2, most_drawn)),
        "min_samples_leaf": max(math.ceil(schema.n_used / _MOST_LEAVES), fewest),
    }


class TreeLimits(NamedTuple):
    min_samples_leaf: float
    max_depth: int | None
    max_leaves: int | None

    def most_leaves(self, n_rows: float) -> float:
        by_depth = 2 ** min(self.max_depth or 62, 62)
        return max(min(n_rows / self.min_samples_leaf, by_depth, self.max_leaves or math.inf), 1)


def check_size(
    schema: Schema,
    sample: Bootstrap,
    n_trees: int,
    limits: TreeLimits,
    grow: Callable[[Bootstrap], Tree],
) -> None:
    """Raise unless the trees would fit in this process, with as much again left for predicting.

    Where the largest possible trees might not, one is grown on a few rows to see how they grow.
    """
    budget = Budget(process_limit(), 1)
    allowed, n_rows = max(budget.resident, _LEAST_ALLOWED), sample.share_drawn * schema.n_used
    leaf_bytes, n_leaves = 130.0 + 16 * max(schema.n_classes, 1), limits.most_leaves(n_rows)
    if _SURELY_FITS * n_trees * n_leaves * leaf_bytes <= allowed:
        return
    trial = replace(sample, rate=min(sample.rate, max(_TRIAL_ROWS, n_rows / 1000) / schema.n_used))
    tree = grow(trial)
    trial_leaves = int(tree.is_leaf.sum())
    arrays = [value for value in tree.__getstate__().values() if hasattr(value, "nbytes")]
    leaf_bytes = max(sum(array.nbytes for array in arrays) / trial_leaves, leaf_bytes)
    n_leaves = min(trial_leaves * sample.share_drawn / trial.share_drawn, n_leaves)
    tree_bytes = n_leaves * leaf_bytes
    if n_trees * tree_bytes <= allowed:
        return
    remedies = [f"n_estimators={int(allowed // tree_bytes)}"] * (tree_bytes <= allowed)
    if (leaves_allowed := allowed / (n_trees * leaf_bytes)) >= 2:
        remedies.insert(0, f"min_samples_leaf={math.ceil(n_rows / int(leaves_allowed))}")
        remedies.insert(1, f"max_depth={int(math.log2(leaves_allowed))}")
    raise ValueError(
        f"{n_trees:,} trees of about {n_leaves:,.0f} leaves would take "
        f"{format_bytes(int(n_trees * tree_bytes))}, and the memory limit of {budget} leaves "
        f"{format_bytes(allowed)} for the model. It would fit with "
        f"{', '.join(remedies)}{' or ' * bool(remedies)}a higher limit."
    )
