"""Chooses how some trees are grown. They come out the same whichever way it is."""

import math
from collections.abc import Sequence

import numpy as np

from dtree.data.blocks import Block, Rows
from dtree.data.cutting import even_runs
from dtree.engine.dataset import Dataset
from dtree.engine.progress import Progress
from dtree.grow.assembly import assemble
from dtree.grow.depth_first.grower import SubtreeGrower
from dtree.grow.depth_first.sharing import count_parts, grow_shared
from dtree.grow.level_wise.finishing import task_rows
from dtree.grow.level_wise.grower import grow_levels
from dtree.grow.level_wise.moving import Members, describe_roots
from dtree.grow.nodes import Nodes, new_roots
from dtree.grow.plan import Plan, Sample
from dtree.tree.tree import Tree

# Row state for this many trees at once takes about the room of a narrow table's codes.
_TREES_IN_A_PASS = 12
_TREES_IN_A_TASK = 5  # They share its buffers, whose first use is slow.
_PASS_COST = 1.5  # Of a level in passes, against one in a task that counts the same features.
_JOINING = 0.1  # Of a full tree's time: joining its subtrees, which only the calling thread does.
_WORTH_MIXING = 0.9  # The share of the time, at most, that growing trees in both ways must take.


def grow_trees(
    dataset: Dataset, plan: Plan, samples: Sequence[Sample], progress: Progress
) -> list[Tree]:
    """Grow a tree on each sample of the rows."""
    threads = _threads_with_room(dataset, plan)
    n_whole = _count_whole(dataset, plan, len(samples), len(threads))
    trees = _grow_in_tasks(dataset, plan, samples[:n_whole], threads, progress) if n_whole else []
    for start in range(n_whole, len(samples), _TREES_IN_A_PASS):
        some = samples[start : start + _TREES_IN_A_PASS]
        trees += assemble(plan, grow_levels(dataset, plan, some, progress), len(some))
    return trees


def _threads_with_room(dataset: Dataset, plan: Plan) -> list[str | None]:
    """As many as can each hold a whole tree's rows, if the others leave them their memory."""
    threads = dataset.runner.threads()
    if dataset.schema.is_small:
        return threads
    n_workers = len(set(threads))
    each = task_rows(dataset, plan) * (len(threads) // n_workers) // dataset.schema.n_rows
    return threads[: each * n_workers] if dataset.schema.n_rows < 2**32 else []


def _count_whole(dataset: Dataset, plan: Plan, n_trees: int, n_at_once: int) -> int:
    """How many trees to grow in a task each, for the least time. The rest are grown by levels."""
    schema, settings = dataset.schema, plan.settings
    if not n_at_once or 0 < plan.most_sorted_rows < schema.n_used:
        return 0
    if schema.is_small:
        return n_trees
    n_threads = len(dataset.runner.threads())
    depth = min(settings.max_depth, math.log2(schema.n_used))
    # Passes count every feature, drawn or not, until there are nodes enough for the threads.
    level_cost = _PASS_COST * len(schema.features) / settings.max_features
    joining = _JOINING * 2**depth / schema.n_used

    def by_levels(n: int) -> float:
        """The time that n trees take, if one takes 1 in a task."""
        at_once = min(max(n, 1), _TREES_IN_A_PASS)
        in_passes = min(max(math.log2(2 * n_threads / at_once), 1) / depth, 1)
        n_lanes = dataset.count_lanes(schema.n_rows, n_threads, at_once)
        return n * (in_passes * level_cost / n_lanes + (1 - in_passes) / n_threads + joining)

    n_rounds, n_left = divmod(n_trees, n_at_once)
    times = {  # Where the first mixes nothing, a later entry replaces it.
        n_trees - n_left: (n_rounds + by_levels(n_left)) / _WORTH_MIXING,
        0: by_levels(n_trees),
        n_trees: n_rounds + bool(n_left),
    }
    return min(times, key=times.__getitem__)


def _grow_in_tasks(
    dataset: Dataset, plan: Plan, samples: Sequence[Sample], threads: list[str | None],
    progress: Progress,
) -> list[Tree]:  # fmt: skip
    runner, n_workers, n_trees = dataset.runner, len(set(threads)), len(samples)
    block, shared, budget = dataset.joined(), runner.share(plan), runner.budget
    n_parts = count_parts(plan, n_trees, len(threads) // n_workers)
    if dataset.schema.is_small and n_parts > 1:
        progress.stage("Growing")
        arguments = block, shared, tuple(samples), n_parts, budget.working // 4
        return runner.gather([runner.submit(_grow_together, *arguments)])[0]
    most = max(50_000 // dataset.schema.n_rows, _TREES_IN_A_TASK)
    n_tasks = min(-(-n_trees // (most * len(threads))) * len(threads), n_trees)
    shares = [tuple(samples[start:stop]) for start, stop in even_runs(n_trees, n_tasks)]
    n_threads = len(runner.threads())
    spare = budget.working * max(n_threads // max(min(len(threads), n_tasks), n_workers), 1) // 4
    progress.stage("Growing", n_tasks)
    # Workers hold their trees until they are gathered, so on a cluster that is done in waves.
    wave = n_tasks if runner.is_local else 2 * len(threads)
    trees, wave = [], wave if len(threads) == n_threads else len(threads)
    for first in range(0, n_tasks, wave):
        tasks = [
            runner.submit(
                _grow_whole, block, shared, shares[i], spare,
                worker=threads[i % len(threads)] if len(samples) > 1 else None,
            )
            for i in range(first, min(first + wave, n_tasks))
        ]  # fmt: skip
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
    grower = SubtreeGrower(plan, rows, block.n_rows, spare)
    nodes = Nodes(plan.settings, plan.primary.layout, plan.layout)
    for sample in samples:
        root, totals, members = _plant(plan, block, rows, sample)
        trees += assemble(plan, grower.grow(root, totals, [members], nodes), 1)
    return trees


def _grow_together(
    block: Block, plan: Plan, samples: Sequence[Sample], n_parts: int, spare: int
) -> list[Tree]:
    rows, nodes = block.open(), Nodes(plan.settings, plan.primary.layout, plan.layout)
    roots, totals, members = zip(*(_plant(plan, block, rows, own) for own in samples), strict=True)
    nodes.append(np.concatenate(roots), np.concatenate(totals))
    nodes.items["tree"][: nodes.n] = np.arange(nodes.n)
    grow_shared(plan, rows, nodes, members, n_parts, spare)
    return assemble(plan, nodes.grown(), len(samples))
