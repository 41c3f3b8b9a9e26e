"""Chooses how far a tree's values are drawn toward their ancestors', from held-out rows."""

from collections.abc import Callable, Sequence

import numpy as np

from dtree.data.schema import Schema
from dtree.pruning.measures import Assessor
from dtree.pruning.statistics import Statistics
from dtree.pruning.weakest_link import complexities, sums_above
from dtree.tree.tree import Tree

_STRENGTHS = (5, 12, 30, 75, 200, 500)  # In rows.
_PRICES = 2.0 ** -np.arange(0.0, 30, 0.5)  # Of a leaf, over the root's error.


def least_shrinkage(schema: Schema) -> float:
    """This much keeps a probability from 0 and 1, and still lets one row decide its leaf."""
    return 2.0 if schema.n_classes else 0.0


def best_shrinkage(
    assess: Callable[..., Assessor],
    trees: Sequence[Tree],
    tested: Sequence[Statistics],
    schema: Schema,
) -> float:
    """The strength at which the best size of tree has the least held-out error."""
    strengths = [least_shrinkage(schema), *_STRENGTHS]
    gains = np.zeros((len(strengths), len(_PRICES)))
    for tree, rows in zip(trees, tested, strict=True):
        if not tree.weight[0]:
            continue
        unshrunk = assess(tree, shrinkage=0.0).tree
        for total, strength in zip(gains, strengths, strict=True):
            own = assess(tree, shrinkage=strength)
            trained, held = (
                own.costs(sums, own.smooth_measure)
                for sums in (own.training, rows.about(unshrunk, own.tree, own.objective.power))
            )
            prices = complexities(tree, trained.gains(tree))
            total += sums_above(prices, held.gains(tree), _PRICES * trained.leaf[0])
    return float(strengths[gains.max(axis=1).argmax()])
