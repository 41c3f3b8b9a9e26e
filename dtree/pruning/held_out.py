"""Counts, in the nodes of trees, the encoded rows that their folds held out."""

from collections.abc import Sequence

import numpy as np

from dtree.data.objective import Objective
from dtree.engine.dataset import Dataset, Shard
from dtree.pruning.folds import Training
from dtree.pruning.statistics import Statistics, add_rows, new_tally, read_tally
from dtree.pruning.sums import merge_sums
from dtree.tree.routing import build_router, find_nodes, used_features
from dtree.tree.tree import Tree


def held_out_statistics(
    dataset: Dataset,
    trees: Sequence[Tree],
    samples: Sequence[Training],
    class_weights: np.ndarray | None,
) -> list[Statistics]:
    """One pass that sends each tree the rows that its fold tests."""
    request = dataset.schema.request
    tallies = dataset.reduce(
        _tally_shard, _merge, trees, samples, request.classify, request.objective
    )
    return [read_tally(own, tree, class_weights) for own, tree in zip(tallies, trees, strict=True)]


def _tally_shard(
    shard: Shard,
    trees: Sequence[Tree],
    samples: Sequence[Training],
    classify: bool,
    objective: Objective,
) -> list[np.ndarray]:
    weighted = len(shard.block.encoded.weights) > 0 or samples[0].largest_factor > 1
    tallies = [new_tally(tree, classify, weighted) for tree in trees]
    routers = [build_router([tree], [np.empty((tree.n_nodes, 0))]) for tree in trees]
    for start, encoded, columns in shard.runs():
        targets = encoded.labels if classify else encoded.targets
        for tally, tree, router, sample in zip(tallies, trees, routers, samples, strict=True):
            rows = np.flatnonzero(encoded.used & sample.fold.tested(encoded, start))
            weights = encoded.weights[rows] if len(encoded.weights) else np.ones(len(rows))
            if (factors := sample.whole.factors(encoded, start)) is not None:
                weights *= factors[rows]
            ends = np.empty((len(rows), 1), np.int64)
            find_nodes(router, [columns[i].take(rows) for i in used_features([tree])], ends)
            add_rows(tally, tree, ends[:, 0], targets[rows], weights, objective)
    return tallies


def _merge(parts: list[list[np.ndarray]]) -> list[np.ndarray]:
    return [merge_sums(list(tallies)) for tallies in zip(*parts, strict=True)]
