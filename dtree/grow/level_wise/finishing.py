"""Brings each small node's rows to one task, which grows all that lies below it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dtree.data.blocks import Block, join_blocks
from dtree.data.cutting import full_runs
from dtree.data.store import Stored
from dtree.engine.dataset import Dataset, Shard
from dtree.engine.progress import Progress
from dtree.grow.depth_first.grower import SubtreeGrower
from dtree.grow.level_wise.frontier import Frontier
from dtree.grow.level_wise.moving import PassState, RowState
from dtree.grow.nodes import Grown, Nodes
from dtree.grow.plan import Plan
from dtree.histogram.layout import decode
from dtree.tree.tree import offsets, runs

_NODES_PER_THREAD, _TASKS_PER_THREAD = 2, 8
_ROUND_TRIPS = 2**28  # A level's on a cluster, as the bytes that could be copied meanwhile.
_FEW_LEVELS = 3  # Too few to repay moving any rows.
_ALWAYS_SMALL = 2000  # Rows.


def task_rows(dataset: Dataset, plan: Plan) -> int:
    """The most rows that one task can grow a subtree on."""
    copies = 0 if dataset.whole else 2 * dataset.row_bytes
    buffers = 16 + 24 * plan.with_shares + 16 * (plan.surrogate is not None)
    return dataset.runner.budget.working // (2 * (copies + buffers))


def worth_finishing(
    frontier: Frontier, plan: Plan, rows: np.ndarray, depth: np.ndarray, n_indices: int
) -> np.ndarray:
    """Which nodes to finish in one task. The tree is the same either way; only the time differs."""
    dataset, n_threads = frontier.dataset, len(frontier.workers)
    balanced = n_indices if n_threads == 1 else n_indices // (_NODES_PER_THREAD * n_threads)
    small = rows <= min(task_rows(dataset, plan), max(balanced, _ALWAYS_SMALL))
    if dataset.whole:
        return small
    # Moving rows costs their bytes a few times; each node grown in passes costs every thread a
    # histogram.
    n_below = np.minimum(
        2.0 ** np.minimum(plan.settings.max_depth - depth, 60),
        rows / plan.settings.min_samples_leaf,
    )
    histogram = 8 * plan.primary.layout.bin_stats * len(plan.schema.bins.low)
    levels = np.minimum(plan.settings.max_depth - depth, 60)
    in_passes = n_below * histogram * n_threads
    if not dataset.runner.is_local:
        in_passes = in_passes + _ROUND_TRIPS * (levels * (rows / max(n_indices, 1)))
    return small & (levels > _FEW_LEVELS) & (in_passes > 6 * rows * dataset.row_bytes)


class _Regrouped(NamedTuple):
    """A copy of some nodes' rows, node after node."""

    block: Block
    shares: Stored
    bounds: np.ndarray

    def __sizeof__(self) -> int:
        return self.block.__sizeof__() + self.shares.__sizeof__()


def finish(
    frontier: Frontier,
    plan: Plan,
    nodes: Nodes,
    ids: np.ndarray,
    places: np.ndarray,
    progress: Progress,
) -> None:
    """Grow the frontier's nodes at `places`, and graft the subtrees onto `nodes`."""
    if len(places) == 0:
        return
    dataset, runner = frontier.dataset, frontier.runner
    rows, _ = decode(plan.layout, nodes.totals[ids[places]])
    most = min(task_rows(dataset, plan), rows.sum() // (_TASKS_PER_THREAD * len(frontier.workers)))
    buckets = [places[some] for some in full_runs(rows, most)]
    sizes = np.array([rows[some].sum() for some in full_runs(rows, most)])
    progress.stage("Growing subtrees", len(buckets))
    spare = runner.budget.working // 4

    def collect(tasks: list, done: Sequence[np.ndarray]) -> None:
        runner.wait(tasks, progress.advance)
        for bucket, grown in zip(done, runner.gather(tasks), strict=True):
            nodes.graft(ids[bucket], grown)

    def roots(bucket: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return nodes.items[ids[bucket]], nodes.totals[ids[bucket]]

    if dataset.whole:
        order = np.argsort([number for thread in frontier.threads for number in thread.numbers])
        states = [state for planted in runner.gather(frontier.states) for state in planted[0]]
        states = [states[i] for i in order]
        buckets = [buckets[i] for i in np.argsort(-sizes, kind="stable")]
        tasks = [
            runner.submit(
                _finish_in_place, dataset.whole, states, plan, bucket, *roots(bucket), spare
            )
            for bucket in buckets
        ]
        return collect(tasks, buckets)

    # A round copies at most one data set's worth of rows, to disk if need be. Each wave of it
    # then brings to every thread what one task can hold.
    for some in full_runs(sizes, plan.schema.n_rows):
        frontier.follow_workers()
        chosen, threads = buckets[some], frontier.workers
        copies = frontier.each_thread(_regroup, np.concatenate(chosen), runner.budget.resident)
        starts = offsets(np.array([len(bucket) for bucket in chosen]))
        for wave in full_runs(sizes[some], len(threads) * task_rows(dataset, plan)):
            tasks = []
            for i in range(wave.start, wave.stop):
                pieces = [
                    runner.submit(_cut_out, copy, starts[i], starts[i + 1], worker=thread.worker)
                    for copy, thread in zip(copies, frontier.threads, strict=True)
                ]
                arguments = pieces, frontier.shared, *roots(chosen[i]), spare
                tasks.append(
                    runner.submit(_finish_copies, *arguments, worker=threads[i % len(threads)])
                )
            del pieces, arguments
            collect(tasks, chosen[wave])


def _finish_in_place(
    block: Block,
    states: list[RowState],
    plan: Plan,
    places: np.ndarray,
    roots: np.ndarray,
    totals: np.ndarray,
    spare: int,
) -> Grown:
    opened = [state.open() for state in states]

    def members() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for place in places:
            spans = [(own, slice(*own.bounds[place : place + 2])) for own in opened]
            yield (
                np.concatenate([own.indices[span] for own, span in spans]),
                np.concatenate([own.shares[span] for own, span in spans]),
            )

    largest = int(decode(plan.layout, totals)[0].max())
    return SubtreeGrower(plan, block.open(), largest, spare).grow(roots, totals, members())


def _regroup(
    shards: list[Shard],
    planted: PassState,
    plan: Plan,
    places: np.ndarray,
    budget: int,
) -> list[_Regrouped]:
    copies = []
    for shard, state in zip(shards, planted[0], strict=True):
        members, sizes = state.open(), np.diff(state.bounds)[places]
        picked = runs(state.bounds[places], sizes)
        shares = members.shares[picked] if plan.with_shares else members.shares.copy()
        block = shard.block.take(members.indices[picked], budget, with_raw=plan.schema.is_exact)
        copies.append(_Regrouped(block, Stored([shares], budget), offsets(sizes)))
    return copies


def _cut_out(copies: list[_Regrouped], first: int, stop: int) -> list[_Regrouped]:
    pieces = []
    for block, shares, bounds in copies:
        begin, end = bounds[first], bounds[stop]
        own = Stored([shares.arrays()[0][begin:end].copy()], None)
        pieces.append(
            _Regrouped(
                block.take(np.arange(begin, end), None), own, bounds[first : stop + 1] - begin
            )
        )
    return pieces


def _finish_copies(
    threads: list[list[_Regrouped]], plan: Plan, roots: np.ndarray, totals: np.ndarray, spare: int
) -> Grown:
    pieces = [piece for thread in threads for piece in thread if piece.block.n_rows]
    rows = join_blocks([piece.block for piece in pieces]).open()
    shares = np.concatenate([piece.shares.arrays()[0] for piece in pieces])
    starts = offsets(np.array([piece.block.n_rows for piece in pieces]))[:-1]
    bounds = np.stack([piece.bounds for piece in pieces], axis=1) + starts

    def members() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for root in range(len(roots)):
            indices = runs(bounds[root], bounds[root + 1] - bounds[root])
            yield indices.astype(np.uint32), shares[indices] if plan.with_shares else shares

    largest = int(np.diff(bounds, axis=0).sum(axis=1).max())
    return SubtreeGrower(plan, rows, largest, spare).grow(roots, totals, members())
