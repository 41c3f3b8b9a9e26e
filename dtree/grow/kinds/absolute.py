"""Grows trees by absolute error or pinball loss, and gives their nodes exact quantiles."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from dtree.criteria import AbsoluteError, Criterion
from dtree.data.schema import Schema
from dtree.engine.dataset import Dataset, Shard
from dtree.grow.kinds.medians import Runs, exact_medians, mean_deviations
from dtree.grow.plan import Sample
from dtree.grow.sampled import sampled_runs
from dtree.splits.per_feature.median import MedianSearch
from dtree.splits.settings import Settings
from dtree.tree.routing import build_router, find_nodes, used_features
from dtree.tree.tree import Tree, offsets

MOST_SORTED_ROWS = 100_000  # A node with more is searched on grids, in passes.


def with_median_search(settings: Settings, schema: Schema) -> Settings:
    return settings.replace(
        search=MedianSearch,
        search_options={
            "max_branches": 2,
            "unit": cast(AbsoluteError, settings.criterion).unit,
            "min_relative_gain": settings.min_relative_decrease,
            "most_values": min(schema.n_used, MOST_SORTED_ROWS),
        },
        min_relative_decrease=0.0,
        min_risk=0.0,
    )


def with_medians(
    dataset: Dataset,
    trees: Sequence[Tree],
    samples: Sequence[Sample],
    criterion: Criterion,
) -> list[Tree]:
    """Give nodes the criterion's quantiles and mean errors. The trees share the passes."""
    starts = offsets(np.array([tree.n_nodes for tree in trees]))
    parent = np.concatenate([t.parent + at for t, at in zip(trees, starts, strict=False)])
    parent[starts[:-1]] = -1

    def one_pass(summarise: Callable[[Runs], Any], merge: Callable[[list[Any]], Any]) -> Any:
        return dataset.reduce(_summarise_targets, merge, summarise, tuple(trees), tuple(samples))

    quantile, unit = criterion.quantile, cast(AbsoluteError, criterion).unit
    weights = np.concatenate([tree.weight for tree in trees])
    medians = exact_medians(parent, weights, one_pass, quantile)
    values = np.split(medians.median[:, None], starts[1:-1])
    deviations = np.split(unit * mean_deviations(parent, medians, one_pass, quantile), starts[1:-1])
    return [
        replace(tree, value=value, impurity=deviation, weight=weight)
        for tree, value, deviation, weight in zip(
            trees, values, deviations, np.split(medians.weight, starts[1:-1]), strict=True
        )
    ]


def _summarise_targets(
    shard: Shard, summarise: Callable[[Runs], Any], trees: Sequence[Tree], samples: Sequence[Sample]
) -> Any:
    def runs() -> Runs:
        start = 0
        for tree, sample in zip(trees, samples, strict=True):
            router, used = build_router([tree], [tree.weight[:, None]]), used_features([tree])
            for encoded, columns, weights in sampled_runs(shard, sample):
                ends, kept = np.empty((len(weights), 1), np.int64), weights > 0
                find_nodes(router, [columns[i] for i in used], ends)
                yield ends[:, 0][kept] + start, encoded.targets[kept], weights[kept]
            start += tree.n_nodes

    return summarise(runs())
