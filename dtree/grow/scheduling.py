"""Chooses how some trees are grown. They come out the same whichever way it is."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dtree.data.blocks import Block, Rows
from dtree.data.cutting import even_runs
from dtree.engine.dataset import Dataset
from dtree.engine.progress import Progress
from dtree.engine.runner import BRIEF_VALUES, Handle
from dtree.engine.spreading import spread
from dtree.grow.assembly import as_tree
from dtree.grow.depth_first.grower import subtree_grower
from dtree.grow.depth_first.sharing import count_parts, count_values, grow_shared
from dtree.grow.level_wise.finishing import task_rows
from dtree.grow.level_wise.grower import grow_levels
from dtree.grow.level_wise.moving import Members, describe_roots
from dtree.grow.nodes import Grown, Nodes, new_roots
from dtree.grow.packing import Packer
from dtree.grow.plan import Plan, Sample
from dtree.tree.tree import Tree

# Row state for this many trees at once takes about the room of a narrow table's codes.
_TREES_IN_A_PASS = 12
_TREES_IN_A_TASK = 5  # They share its buffers, whose first use is slow.
_PASS_COST = 1.5  # Of a level in passes, against one in a task that counts the same features.
_SHARED_TOP = 2.5  # The levels' time that passes before a shared tree has work for all threads.
_WORTH_MIXING = 0.9  # The share of the time, at most, that growing trees in two ways must take.


class _Schedule(NamedTuple):
    n_whole: int  # The first trees, which each grow in one thread.
    is_shared: bool  # Whether the threads of a worker share each other tree, or it grows by levels.


def grow_trees(
    dataset: Dataset, plan: Plan, samples: Sequence[Sample], progress: Progress
) -> list[Tree]:
    """Grow a tree on each sample of the rows. Most come packed."""
    threads = _threads_with_room(dataset, plan)
    n_whole, is_shared = _choose_schedule(dataset, plan, samples, threads)
    trees: list[Tree] = []
    if n_whole or is_shared:
        held = dataset.joined(), dataset.runner.share(plan)
        if n_whole:
            trees += _grow_in_tasks(dataset, plan, held, samples[:n_whole], threads, progress)
        if is_shared:
            trees += _grow_on_workers(dataset, held, samples[n_whole:], threads, progress)
        del held
    for start in range(len(trees), len(samples), _TREES_IN_A_PASS):
        some = samples[start : start + _TREES_IN_A_PASS]
        trees += _trees_of(plan, grow_levels(dataset, plan, some, progress), len(some))
    return trees


def _trees_of(plan: Plan, grown: Grown, n_trees: int) -> list[Tree]:
    return [as_tree(plan, own) for own in Packer(plan).pack(grown, n_trees)]


def _threads_with_room(dataset: Dataset, plan: Plan) -> list[str | None]:
    """As many as can each hold a whole tree's rows, if the others leave them their memory."""
    threads = dataset.runner.threads()
    if dataset.schema.is_small:
        return threads
    n_workers = len(set(threads))
    each = task_rows(dataset, plan) * (len(threads) // n_workers) // dataset.schema.n_rows
    return threads[: each * n_workers] if dataset.schema.n_rows < 2**32 else []


def _choose_schedule(
    dataset: Dataset, plan: Plan, samples: Sequence[Sample], threads: list[str | None]
) -> _Schedule:
    """The quickest. Times are in units of one thread's for a tree on all the rows."""
    schema, settings, n_trees = dataset.schema, plan.settings, len(samples)
    if not threads or 0 < plan.most_sorted_rows < schema.n_used:
        return _Schedule(0, False)
    n_threads, n_workers = len(dataset.runner.threads()), len(set(threads))
    shares = [sample.share_drawn for sample in samples]
    depth = max(min(settings.max_depth, math.log2(max(schema.n_used * max(shares), 1))), 1)

    def whole(some: list[float]) -> float:
        return max(max(some), math.ceil(len(some) / len(threads)) * sum(some) / len(some))

    def shared(some: list[float]) -> float:
        own, top = some[: math.ceil(len(some) / n_workers)], min(_SHARED_TOP / depth, 1)
        n_parts = count_parts(plan, sum(own) * schema.n_used, n_threads // n_workers)
        n_busy = max(min(n_parts / 2, n_threads // n_workers), 1)
        return top * max(own) + (1 - top) * sum(own) / n_busy

    def by_levels(some: list[float]) -> float:
        # Passes count every feature, drawn or not, until there are nodes enough for the threads.
        level_cost = _PASS_COST * len(schema.features) / settings.max_features
        at_once = min(len(some), _TREES_IN_A_PASS)
        in_passes = min(max(math.log2(2 * n_threads / at_once), 1) / depth, 1)
        n_rows = math.ceil(schema.n_rows * sum(some) / len(some))
        n_lanes = dataset.count_lanes(n_rows, n_threads, at_once)
        return sum(some) * (in_passes * level_cost / n_lanes + (1 - in_passes) / n_threads)

    n_first = n_trees - n_trees % len(threads)
    times = {_Schedule(n_trees, False): whole(shares)}
    for is_shared, way in [(True, shared), (False, by_levels)][: 2 - schema.is_small]:
        if n_first < n_trees:
            before = whole(shares[:n_first]) if n_first else 0.0
            times[_Schedule(n_first, is_shared)] = (before + way(shares[n_first:])) / _WORTH_MIXING
    if not schema.is_small:
        times[_Schedule(0, False)] = by_levels(shares)
    return min(times, key=times.__getitem__)


def _grow_on_workers(
    dataset: Dataset, held: tuple[Handle, Handle], samples: Sequence[Sample],
    threads: list[str | None], progress: Progress,
) -> list[Tree]:  # fmt: skip
    runner, workers = dataset.runner, list(dict.fromkeys(threads))
    n_threads, spare = len(runner.threads()) // len(workers), runner.budget.working // 4
    progress.stage("Growing")
    runs = even_runs(len(samples), len(workers))
    tasks = [
        runner.submit(
            _grow_together, *held, tuple(samples[start:stop]), n_threads, spare,
            worker=worker if len(samples) > 1 else None,
        )
        for worker, (start, stop) in zip(workers, runs, strict=True)
        if start < stop
    ]  # fmt: skip
    return [tree for some in runner.gather(tasks) for tree in some]


def _grow_in_tasks(
    dataset: Dataset, plan: Plan, held: tuple[Handle, Handle], samples: Sequence[Sample],
    threads: list[str | None], progress: Progress,
) -> list[Tree]:  # fmt: skip
    """`held` is the block of all rows, and the plan."""
    runner, n_workers, n_trees = dataset.runner, len(set(threads)), len(samples)
    most = max(50_000 // dataset.schema.n_rows, _TREES_IN_A_TASK)
    n_tasks = min(-(-n_trees // (most * len(threads))) * len(threads), n_trees)
    # Another search may take far longer over each value.
    n_values = (
        math.inf if plan.settings.search else count_values(plan, n_trees * dataset.schema.n_rows)
    )
    n_tasks = 1 if runner.is_local and n_values <= BRIEF_VALUES else n_tasks
    shares = [tuple(samples[start:stop]) for start, stop in even_runs(n_trees, n_tasks)]
    n_threads = len(runner.threads())
    spare = (
        runner.budget.working * max(n_threads // max(min(len(threads), n_tasks), n_workers), 1) // 4
    )
    progress.stage("Growing", n_tasks)
    # Workers hold their trees until they are gathered, so on a cluster that is done in waves.
    wave = n_tasks if runner.is_local else 2 * len(threads)
    trees, wave = [], wave if len(threads) == n_threads else len(threads)
    for first in range(0, n_tasks, wave):
        tasks = [
            runner.submit(
                _grow_whole, *held, shares[i], spare,
                worker=threads[i % len(threads)] if len(samples) > 1 else None,
            )
            for i in range(first, min(first + wave, n_tasks))
        ]  # fmt: skip
        runner.run_if_brief(tasks, n_values)
        runner.wait(tasks, progress.advance)
        trees += [tree for some in runner.gather(tasks) for tree in some]
    return trees


def _plant(
    plan: Plan, block: Block, rows: Rows, sample: Sample
) -> tuple[np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """A tree's root, its totals, and its indices and shares."""
    indices, shares = sample.select(plan, block, 0, block.n_rows)
    members = Members(indices=indices, shares=shares, bounds=[0, len(indices)])
    planted = describe_roots(plan.layout, rows, members)
    root = new_roots(plan.layout, [sample.seed], planted.totals, planted.ranges)
    return root, planted.totals, (indices, shares)


def _grow_whole(block: Block, plan: Plan, samples: Sequence[Sample], spare: int) -> list[Tree]:
    rows, trees = block.open(), []
    grower = subtree_grower(plan, rows, block.n_rows, spare)
    for sample in samples:
        root, totals, members = _plant(plan, block, rows, sample)
        trees += [as_tree(plan, own) for own in grower.grow(root, totals, [members])]
    return trees


def _grow_together(
    block: Block, plan: Plan, samples: Sequence[Sample], n_threads: int, spare: int
) -> list[Tree]:
    rows, nodes = block.open(), Nodes(plan.settings, plan.primary.layout, plan.layout)
    planted = spread(partial(_plant, plan, block, rows, own) for own in samples)
    roots, totals, members = zip(*planted, strict=True)
    nodes.append(np.concatenate(roots), np.concatenate(totals))
    nodes.items["tree"][: nodes.n] = np.arange(nodes.n)
    n_parts = count_parts(plan, sum(len(indices) for indices, _ in members), n_threads)
    grow_shared(plan, rows, nodes, members, n_parts, spare)
    return _trees_of(plan, nodes.grown(), len(samples))
