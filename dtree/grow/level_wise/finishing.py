"""Brings each small node's rows to one task, which grows all that lies below it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from dtree.data.blocks import Block
from dtree.data.cutting import full_runs
from dtree.data.store import Stored
from dtree.engine.dataset import Dataset, Shard
from dtree.engine.progress import Progress
from dtree.engine.spreading import spread
from dtree.grow.depth_first.grower import subtree_grower
from dtree.grow.level_wise.exchange import (
    PIECE_BYTES,
    Regrouped,
    Source,
    Target,
    count_hops,
    exchange,
    join_pieces,
)
from dtree.grow.level_wise.frontier import Frontier
from dtree.grow.level_wise.moving import Members, PassState
from dtree.grow.nodes import Nodes
from dtree.grow.plan import Plan
from dtree.histogram.layout import decode
from dtree.tree.packed import Packed
from dtree.tree.tree import offsets, runs

_NODES_PER_THREAD, _TASKS_PER_THREAD = 2, 8
_ROUND_TRIPS = 2**28  # A level's on a cluster, as the bytes that could be copied meanwhile.
_LEVELS_IN_A_PASS = 3  # A level in passes costs a row about as much as so many in one task.
_FEW_LEVELS = 3  # Too few to repay moving any rows.
_MANY_LEVELS = 16
_ALWAYS_SMALL = 2000  # Rows.
_FEW_THREADS, _ROWS_IN_A_LEAF = 4, 1000  # For each tree; and on average, to repay its histograms.
_SMALLEST_BUCKET = 3  # In a dataset's `lane_rows`. Fewer rows do not repay a grower's buffers.
_MOST_INDICES = 2**32 - 1


def task_rows(dataset: Dataset, plan: Plan) -> int:
    """The most rows that one task can grow a subtree on."""
    copies = 0 if dataset.whole else 2 * dataset.row_bytes
    buffers = 16 + 24 * plan.with_shares + 16 * (plan.surrogate is not None)
    return dataset.runner.budget.working // (2 * (copies + buffers))


def worth_finishing(
    frontier: Frontier, plan: Plan, rows: np.ndarray, depth: np.ndarray, n_indices: int
) -> np.ndarray:
    """Which nodes to finish in one task. The tree is the same either way; only the time differs."""
    dataset, n_threads, n_workers = frontier.dataset, len(frontier.workers), len(frontier.teams)
    n_lanes = sum(len(team.lanes) for team in frontier.teams)
    levels = np.minimum(plan.settings.max_depth - depth, 60)
    # With more threads than lanes, a node is halved for them if it would outlast the passes.
    outlasting = _LEVELS_IN_A_PASS / (n_lanes * np.minimum(levels, np.log2(rows + 1)).clip(1))
    share = outlasting.clip(*(1 / (_NODES_PER_THREAD * n) for n in (n_threads, n_lanes)))
    balanced = n_indices if n_threads == 1 else n_indices * share
    if _passes_prune_better(frontier, plan):
        balanced = 0
    # Evening out a deep tree's nodes takes many levels, and each costs every worker some tasks.
    always = _ALWAYS_SMALL * np.where(levels > _MANY_LEVELS, n_workers, 1)
    small = rows <= np.minimum(task_rows(dataset, plan), np.maximum(balanced, always))
    if dataset.whole:
        return small
    # Moving rows costs their bytes a few times; each node grown in passes costs a histogram in
    # every worker, or with rows on disk in every lane.
    n_below = np.minimum(2.0**levels, rows / plan.settings.min_samples_leaf)
    histogram = 8 * plan.primary.layout.bin_stats * len(plan.schema.bins.low)
    in_passes = n_below * histogram * (n_lanes if dataset.is_spilled else n_workers)
    if not dataset.runner.is_local:
        in_passes = in_passes + _ROUND_TRIPS * (levels * (rows / max(n_indices, 1)))
    saving = in_passes - 6 * rows * dataset.row_bytes
    small &= (levels > _FEW_LEVELS) & (saving > 0)
    # However few rows move, every worker cuts some pieces for others.
    n_hops, n_pieces = count_hops(n_workers)
    return small & (saving[small].sum() > PIECE_BYTES * n_workers * n_hops * (n_pieces - 1))


def _passes_prune_better(frontier: Frontier, plan: Plan) -> bool:
    """Under a limit on leaves, passes drop nodes by the whole tree's gains. A task knows only its
    own, so each of many tasks would grow about as many leaves as the tree may have."""
    settings = plan.settings
    return (
        0 < settings.max_leaf_nodes < 2 ** min(settings.max_depth, 60)
        and plan.schema.n_used > _ROWS_IN_A_LEAF * settings.max_leaf_nodes
        and len(frontier.workers) > _FEW_THREADS * len(frontier.samples)
    )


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
    even = rows.sum() // (_TASKS_PER_THREAD * len(frontier.workers))
    most = min(task_rows(dataset, plan), max(even, int(_SMALLEST_BUCKET * dataset.lane_rows)))
    buckets = [places[some] for some in full_runs(rows, most)]
    sizes = np.array([rows[some].sum() for some in full_runs(rows, most)])
    progress.stage("Growing subtrees", len(buckets))
    spare = runner.budget.working // 4

    def graft(done: Sequence[np.ndarray], subtrees: Sequence[list[Packed]]) -> None:
        for bucket, grown in zip(done, subtrees, strict=True):
            nodes.graft(ids[bucket], grown)

    def roots(bucket: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return nodes.items[ids[bucket]], nodes.totals[ids[bucket]]

    order = np.argsort(-sizes, kind="stable")
    buckets, sizes = [buckets[i] for i in order], sizes[order]
    if dataset.whole:
        (lanes,) = runner.gather(frontier.states)
        members = tuple(state.open() for planted in lanes for state in planted[0])
        tasks = [
            runner.submit(
                _finish_in_place, dataset.whole, members, plan, bucket, *roots(bucket), spare
            )
            for bucket in buckets
        ]
        runner.wait(tasks, progress.advance)
        return graft(buckets, runner.gather(tasks))

    # A round copies at most one data set's worth of rows, to disk if need be. Each wave of it
    # then brings to every worker what its threads can hold.
    for some in full_runs(sizes, plan.schema.n_rows):
        frontier.follow_workers()
        dealt = _deal(sizes[some], frontier.workers, task_rows(dataset, plan))
        waves = [
            {worker: [buckets[some][i] for i in numbers] for worker, numbers in wave.items()}
            for wave in dealt
        ]
        chosen = [bucket for wave in waves for own in wave.values() for bucket in own]
        copies = frontier.each_lane(_regroup, np.concatenate(chosen), runner.budget.resident)
        sources = list(map(Source, (team.worker for team in frontier.teams), copies))
        stop = 0
        for wave, numbers in zip(waves, dealt, strict=True):
            targets = []
            for worker, own in wave.items():
                targets.append(Target(worker, stop, stop := stop + sum(map(len, own))))
            n_bytes = dataset.row_bytes * sum(sizes[some][own].sum() for own in numbers.values())
            tasks = [
                runner.submit(
                    _finish_copies, pieces, frontier.shared, tuple(map(roots, own)), spare,
                    worker=worker,
                )
                for (worker, own), pieces in zip(
                    wave.items(), exchange(runner, sources, targets, n_bytes), strict=True
                )
            ]  # fmt: skip
            for own, subtrees in zip(wave.values(), runner.gather(tasks), strict=True):
                graft(own, subtrees)
                for _ in own:
                    progress.advance()


def _deal(
    sizes: np.ndarray, threads: list[str | None], most: int
) -> list[dict[str | None, list[int]]]:
    """Waves in which each worker has some of the items, of at most `most` rows for each thread."""
    n_threads = Counter(threads)
    waves: list[dict[str | None, list[int]]] = []
    loads: dict[str | None, int] = {}
    for i, size in enumerate(sizes.tolist()):
        worker = min(n_threads, key=lambda own: loads.get(own, 0) / n_threads[own])
        room = min(most * n_threads[worker], _MOST_INDICES)
        if not waves or (worker in loads and loads[worker] + size > room):
            waves.append({})
            loads.clear()
        waves[-1].setdefault(worker, []).append(i)
        loads[worker] = loads.get(worker, 0) + size
    return waves


def _finish_in_place(
    block: Block,
    opened: Sequence[Members],
    plan: Plan,
    places: np.ndarray,
    roots: np.ndarray,
    totals: np.ndarray,
    spare: int,
) -> list[Packed]:
    def members() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for place in places:
            spans = [(own, slice(*own.bounds[place : place + 2])) for own in opened]
            yield (
                np.concatenate([own.indices[span] for own, span in spans]),
                np.concatenate([own.shares[span] for own, span in spans]),
            )

    largest = int(decode(plan.layout, totals)[0].max())
    return subtree_grower(plan, block.open(), largest, spare).grow(roots, totals, members())


def _regroup(
    shards: list[Shard],
    planted: PassState,
    plan: Plan,
    places: np.ndarray,
    budget: int,
) -> list[Regrouped]:
    copies = []
    for shard, state in zip(shards, planted[0], strict=True):
        members, sizes = state.open(), np.diff(state.bounds)[places]
        picked = runs(state.bounds[places], sizes)
        shares = members.shares[picked] if plan.with_shares else members.shares.copy()
        block = shard.block.take(members.indices[picked], budget, with_raw=plan.schema.is_exact)
        copies.append(Regrouped(block, Stored([shares], budget), offsets(sizes)))
    return copies


def _finish_copies(
    workers: list[list[Regrouped]],
    plan: Plan,
    buckets: Sequence[tuple[np.ndarray, np.ndarray]],
    spare: int,
) -> list[list[Packed]]:
    """Grow below each bucket's roots, given with their totals."""
    block, shares, bounds = join_pieces(workers)
    rows = block.open()

    def members(own: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for begins, ends in pairwise(own):
            indices = runs(begins, ends - begins)
            yield indices.astype(np.uint32), shares[indices] if plan.with_shares else shares

    def grow(first: int, roots: np.ndarray, totals: np.ndarray) -> list[Packed]:
        own = bounds[first : first + len(roots) + 1]
        largest = int(np.diff(own, axis=0).sum(axis=1).max())
        return subtree_grower(plan, rows, largest, spare).grow(roots, totals, members(own))

    firsts = offsets(np.array([len(roots) for roots, _ in buckets]))
    return spread(partial(grow, first, *own) for first, own in zip(firsts, buckets, strict=False))
