"""Grows trees by absolute error, and gives their nodes exact medians."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dtree.data.blocks import Block
from dtree.data.store import Stored
from dtree.engine.dataset import Dataset, Shard
from dtree.engine.progress import Progress
from dtree.grow.medians import Runs, exact_medians, mean_deviations
from dtree.grow.plan import Sample
from dtree.grow.sampled import sampled_runs
from dtree.grow.settings import Settings, make_plan
from dtree.grow.trees import grow_trees
from dtree.native.numerics import hashes
from dtree.splits.absolute import MedianSearch
from dtree.splits.criteria import GINI
from dtree.tree.features import Feature
from dtree.tree.routing import build_router, find_nodes, used_features
from dtree.tree.tree import Tree, offsets

TARGET_LEVELS = 128
_SAMPLED_ROWS = 50_000
_TREES_IN_A_PASS = 12


def grow_by_absolute_error(
    dataset: Dataset, settings: Settings, samples: Sequence[Sample], progress: Progress
) -> list[Tree]:
    searched, settings = absolute_search(dataset, settings)
    trees = grow_trees(searched, make_plan(searched.schema, settings), samples, progress)
    del searched
    progress.stage("Finding medians")
    batches = (slice(i, i + _TREES_IN_A_PASS) for i in range(0, len(trees), _TREES_IN_A_PASS))
    return [tree for some in batches for tree in with_medians(dataset, trees[some], samples[some])]


def absolute_search(dataset: Dataset, settings: Settings) -> tuple[Dataset, Settings]:
    """The rows and settings to search with. A large table gets its rounded target as classes."""
    searched, schema = dataset, dataset.schema
    options: dict[str, Any] = {
        "max_branches": 2,
        "min_relative_gain": settings.min_relative_decrease,
    }
    settings = replace(
        settings,
        search=MedianSearch,
        search_options=options,
        min_relative_decrease=0.0,
        min_risk=0.0,
    )
    if schema.is_small:
        options["most_values"] = schema.n_used
    else:
        targets = dataset.reduce(_sample_targets, np.concatenate, _SAMPLED_ROWS / schema.n_used)
        edges, options["target_levels"] = target_levels(np.append(targets, schema.target_range))
        searched, settings = _with_classes(dataset, edges), replace(settings, criterion=GINI)
    return searched, settings


def target_levels(targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edges between at most TARGET_LEVELS ranges of a sample, and each range's median.

    Half the edges are quantiles. The rest are as dense as the square root of the targets' density,
    which minimises the mean rounding error and so reaches into the tails.
    """
    targets = np.sort(targets)
    lows = np.unique(targets)
    if len(lows) > TARGET_LEVELS:
        steps = np.arange(TARGET_LEVELS // 2) / (TARGET_LEVELS // 2)
        reach = np.append(0, np.sqrt(np.diff(targets)).cumsum())
        places = np.append(steps * len(targets), np.searchsorted(reach, steps * reach[-1]))
        lows = np.unique(targets[places.astype(int)])
    starts = np.append(np.searchsorted(targets, lows), len(targets))
    return lows[1:], targets[(starts[:-1] + starts[1:] - 1) // 2]


def _sample_targets(shard: Shard, share: float) -> np.ndarray:
    encoded = shard.block.encoded.part(shard.start, shard.stop)
    draws = hashes(0, shard.block.start + np.arange(shard.start, shard.stop))
    return encoded.targets[encoded.used & (draws < share * 2.0**63)]


def _with_classes(dataset: Dataset, edges: np.ndarray) -> Dataset:
    """The same rows, each with the range that its target is in as its class."""
    schema, runner = dataset.schema, dataset.runner
    target = Feature(schema.target.name, "nominal", levels=tuple(range(len(edges) + 1)))
    schema = replace(schema, target=target, request=replace(schema.request, classify=True))
    if dataset.whole:
        whole = _classify(Shard(dataset.whole, 0, dataset.whole.n_rows), edges).block
        shards = [shard._replace(block=whole) for shard in dataset.shards]
        return replace(dataset, schema=schema, shards=shards, whole=whole)
    shards = [
        runner.submit(_classify, shard, edges, worker=worker)
        for shard, worker in zip(dataset.shards, runner.holders(dataset.shards), strict=True)
    ]
    runner.wait(shards)
    return replace(dataset, schema=schema, shards=shards)


def _classify(shard: Shard, edges: np.ndarray) -> Shard:
    block, encoded = shard.block, shard.block.encoded
    labels = np.searchsorted(edges, encoded.targets, side="right").astype(np.uint16)
    stored = Stored(encoded._replace(labels=labels, targets=np.empty(0)), block.stored.budget)
    return shard._replace(block=Block(block.start, block.n_rows, stored, block.raw))


def with_medians(dataset: Dataset, trees: Sequence[Tree], samples: Sequence[Sample]) -> list[Tree]:
    """Give nodes their medians and mean deviations. The trees share the passes."""
    starts = offsets(np.array([tree.n_nodes for tree in trees]))
    parent = np.concatenate([t.parent + at for t, at in zip(trees, starts, strict=False)])
    parent[starts[:-1]] = -1

    def one_pass(summarise: Callable[[Runs], Any], merge: Callable[[list[Any]], Any]) -> Any:
        return dataset.reduce(_summarise_targets, merge, summarise, tuple(trees), tuple(samples))

    medians = exact_medians(parent, max(tree.weight[0] for tree in trees), one_pass)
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
