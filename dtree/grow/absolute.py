"""Grows trees by absolute error, and gives their nodes exact medians."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dtree.engine.dataset import Dataset, Shard
from dtree.engine.progress import Progress
from dtree.grow.medians import Runs, exact_medians, mean_deviations
from dtree.grow.plan import Sample
from dtree.grow.sampled import sampled_runs
from dtree.grow.settings import Settings, make_plan
from dtree.grow.trees import grow_trees
from dtree.splits.absolute import MedianSearch
from dtree.tree.routing import build_router, find_nodes, used_features
from dtree.tree.tree import Tree, offsets

MOST_SORTED_ROWS = 100_000  # A node with more is searched on grids, in passes.
_TREES_IN_A_PASS = 12


def grow_by_absolute_error(
    dataset: Dataset, settings: Settings, samples: Sequence[Sample], progress: Progress
) -> list[Tree]:
    plan = make_plan(dataset.schema, absolute_search(dataset, settings)[1])
    trees = grow_trees(dataset, plan, samples, progress)
    progress.stage("Finding medians")
    batches = (slice(i, i + _TREES_IN_A_PASS) for i in range(0, len(trees), _TREES_IN_A_PASS))
    return [tree for some in batches for tree in with_medians(dataset, trees[some], samples[some])]


def absolute_search(dataset: Dataset, settings: Settings) -> tuple[Dataset, Settings]:
    return dataset, replace(
        settings,
        search=MedianSearch,
        search_options={
            "max_branches": 2,
            "min_relative_gain": settings.min_relative_decrease,
            "most_values": min(dataset.schema.n_used, MOST_SORTED_ROWS),
        },
        min_relative_decrease=0.0,
        min_risk=0.0,
    )


def with_medians(dataset: Dataset, trees: Sequence[Tree], samples: Sequence[Sample]) -> list[Tree]:
    """Give nodes their medians and mean deviations. The trees share the passes."""
    starts = offsets(np.array([tree.n_nodes for tree in trees]))
    parent = np.concatenate([t.parent + at for t, at in zip(trees, starts, strict=False)])
    parent[starts[:-1]] = -1

    def one_pass(summarise: Callable[[Runs], Any], merge: Callable[[list[Any]], Any]) -> Any:
        return dataset.reduce(_summarise_targets, merge, summarise, tuple(trees), tuple(samples))

    medians = exact_medians(parent, np.concatenate([tree.weight for tree in trees]), one_pass)
    values = np.split(medians.median[:, None], starts[1:-1])
    deviations = np.split(mean_deviations(parent, medians, one_pass), starts[1:-1])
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
