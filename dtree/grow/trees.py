"""Grows trees of the kind that their settings say, with the steps that follow growth."""

from collections.abc import Sequence

import numpy as np

from dtree.engine.dataset import Dataset
from dtree.engine.progress import Progress
from dtree.engine.runner import ThreadRunner
from dtree.grow.kinds.absolute import with_medians
from dtree.grow.kinds.multiway import adjust_for_depth
from dtree.grow.plan import Sample
from dtree.grow.planning import make_plan
from dtree.grow.scheduling import grow_trees
from dtree.splits.settings import Settings
from dtree.tree.packed import unpacked
from dtree.tree.tree import Tree

_TREES_IN_A_PASS = 12
_WORTH_THREADS = 50_000  # Nodes to unpack.


def grow(
    dataset: Dataset, settings: Settings, samples: Sequence[Sample], progress: Progress
) -> list[Tree]:
    here = dataset.runner if dataset.runner.is_local else ThreadRunner()
    trees = grow_packed(dataset, settings, samples, progress)
    return [unpacked(tree, here.map if tree.n_nodes > _WORTH_THREADS else map) for tree in trees]


def grow_packed(
    dataset: Dataset, settings: Settings, samples: Sequence[Sample], progress: Progress
) -> list[Tree]:
    """For trees that are too many to be read at once."""
    settings = settings.replace(largest_factor=max(sample.largest_factor for sample in samples))
    trees = grow_trees(dataset, make_plan(dataset.schema, settings), samples, progress)
    if settings.criterion.uses_medians:
        progress.stage("Finding quantiles")
        runs = (slice(i, i + _TREES_IN_A_PASS) for i in range(0, len(trees), _TREES_IN_A_PASS))
        return [
            tree
            for some in runs
            for tree in with_medians(dataset, trees[some], samples[some], settings.criterion)
        ]
    return list(map(adjust_for_depth, trees)) if settings.min_path_worth > -np.inf else trees
