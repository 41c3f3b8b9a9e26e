"""Chooses how some trees are grown. They come out the same whichever way it is."""

from collections.abc import Sequence

from dtree.data.blocks import Block
from dtree.engine.dataset import Dataset
from dtree.engine.progress import Progress
from dtree.grow.assembly import assemble
from dtree.grow.finishing import task_rows
from dtree.grow.levels import LevelGrower
from dtree.grow.nodes import new_roots
from dtree.grow.passes import Members, Outcome, describe_nodes
from dtree.grow.plan import Plan, Sample
from dtree.grow.subtrees import SubtreeGrower
from dtree.splits.statistics import Amounts
from dtree.tree.tree import Tree

# Row state for this many trees at once takes about the room of a narrow table's codes.
_TREES_IN_A_PASS = 12


def grow_trees(
    dataset: Dataset, plan: Plan, samples: Sequence[Sample], progress: Progress
) -> list[Tree]:
    """Grow a tree on each sample of the rows."""
    runner, schema = dataset.runner, dataset.schema
    lanes = runner.lanes()
    busy = len(samples) >= 2 * len(lanes) or len(samples) % len(lanes) == 0
    if not (schema.is_small or (busy and schema.n_rows <= task_rows(dataset, plan))):
        trees = []
        for start in range(0, len(samples), _TREES_IN_A_PASS):
            some = samples[start : start + _TREES_IN_A_PASS]
            trees += assemble(plan, LevelGrower(dataset, plan, some).grow(progress), len(some))
        return trees
    block, shared, spare = dataset.joined(), runner.share(plan), runner.budget.working // 4
    size = max(min(50_000 // schema.n_rows, len(samples) // len(lanes)), 1)
    tasks = [
        runner.submit(
            _grow_whole, block, shared, tuple(samples[start : start + size]), spare,
            worker=lanes[start // size % len(lanes)] if len(samples) > 1 else None,
        )
        for start in range(0, len(samples), size)
    ]  # fmt: skip
    progress.stage("Growing", len(tasks))
    runner.wait(tasks, progress.advance)
    return [tree for trees in runner.gather(tasks) for tree in trees]


def _grow_whole(block: Block, plan: Plan, samples: Sequence[Sample], spare: int) -> list[Tree]:
    rows, trees = block.open(), []
    grower = SubtreeGrower(plan, rows, block.n_rows, spare)
    for sample in samples:
        entries, shares = sample.select(plan, block, 0, block.n_rows)
        members = Members(entries=entries, shares=shares, bounds=[0, len(entries)])
        planted = Outcome(plan.layout, 1)
        describe_nodes(plan.layout, rows, members, 0, 1, Amounts(), planted)
        root = new_roots(plan.layout, [sample.seed], planted.totals, planted.ranges)
        trees += assemble(plan, grower.grow(root, planted.totals, [(entries, shares)]), 1)
    return trees
