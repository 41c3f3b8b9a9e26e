"""Chooses how some trees are grown. They come out the same whichever way it is."""

from collections.abc import Sequence

from dtree.data.blocks import Block
from dtree.data.cutting import even_runs
from dtree.engine.dataset import Dataset
from dtree.engine.progress import Progress
from dtree.grow.assembly import assemble
from dtree.grow.depth_first.grower import SubtreeGrower
from dtree.grow.level_wise.finishing import task_rows
from dtree.grow.level_wise.grower import grow_levels
from dtree.grow.level_wise.moving import Members, describe_roots
from dtree.grow.nodes import Nodes, new_roots
from dtree.grow.plan import Plan, Sample
from dtree.tree.tree import Tree

# Row state for this many trees at once takes about the room of a narrow table's codes.
_TREES_IN_A_PASS = 12
_TREES_IN_A_TASK = 5  # They share its buffers, whose first use is slow.


def grow_trees(
    dataset: Dataset, plan: Plan, samples: Sequence[Sample], progress: Progress
) -> list[Tree]:
    """Grow a tree on each sample of the rows."""
    runner, schema = dataset.runner, dataset.schema
    threads = runner.threads()
    busy = len(samples) >= 2 * len(threads) or len(samples) % len(threads) == 0
    whole = schema.is_small or (busy and schema.n_rows <= task_rows(dataset, plan))
    if not whole or 0 < plan.most_sorted_rows < schema.n_used:
        trees = []
        for start in range(0, len(samples), _TREES_IN_A_PASS):
            some = samples[start : start + _TREES_IN_A_PASS]
            trees += assemble(plan, grow_levels(dataset, plan, some, progress), len(some))
        return trees
    block, shared, spare = dataset.joined(), runner.share(plan), runner.budget.working // 4
    most = max(50_000 // schema.n_rows, _TREES_IN_A_TASK)
    n_tasks = min(-(-len(samples) // (most * len(threads))) * len(threads), len(samples))
    shares = [tuple(samples[start:stop]) for start, stop in even_runs(len(samples), n_tasks)]
    progress.stage("Growing", n_tasks)
    # Workers hold their trees until they are gathered, so on a cluster that is done in waves.
    trees, wave = [], n_tasks if runner.is_local else 2 * len(threads)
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


def _grow_whole(block: Block, plan: Plan, samples: Sequence[Sample], spare: int) -> list[Tree]:
    rows, trees = block.open(), []
    grower = SubtreeGrower(plan, rows, block.n_rows, spare)
    nodes = Nodes(plan.settings, plan.primary.layout, plan.layout)
    for sample in samples:
        indices, shares = sample.select(plan, block, 0, block.n_rows)
        members = Members(indices=indices, shares=shares, bounds=[0, len(indices)])
        planted = describe_roots(plan.layout, rows, members)
        root = new_roots(plan.layout, [sample.seed], planted.totals, planted.ranges)
        trees += assemble(plan, grower.grow(root, planted.totals, [(indices, shares)], nodes), 1)
    return trees
