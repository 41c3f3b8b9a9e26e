"""Boosting's passes over a thread's shards: one to begin a round, and one for each further level.

A model takes hundreds of passes, so each applies splits and counts in one task. On a cluster or
from disk a task copies what it changes, so that Dask can run it again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dtree.data.blocks import Rows
from dtree.data.store import Stored
from dtree.engine.dataset import Shard
from dtree.engine.merging import add_integers
from dtree.engine.travelling import Sums
from dtree.ensemble.boosting.rows import (
    BoostedRows,
    Steps,
    add_trees,
    count_roots,
    divide_nodes,
    find_leaves,
    transpose,
)
from dtree.grow.plan import Plan
from dtree.histogram.counting import Counter
from dtree.histogram.row_stats import TILE
from dtree.losses.base import Loss
from dtree.pruning.folds import Fold
from dtree.pruning.sums import merge_sums, new_sums


@dataclass(frozen=True)
class Job:
    """What does not change from pass to pass."""

    plan: Plan
    loss: Loss
    base: np.ndarray  # (outputs,) The scores before any tree.
    centre: float
    scale: float  # Targets are (y - centre) * scale.
    unit_weight: float  # Weights are divided by it.
    subsample: float
    validation: Fold | None
    most_nodes: int
    budget: float
    in_place: bool


_GROUPS = (
    ("weights", "targets", "by_column"),
    ("scores", "gradients", "left_out"),
    ("indices", "spans"),
)
_BY_ROUND, _BY_LEVEL = 1, 2  # The first group that changes with each.


class _ShardState(NamedTuple):
    stores: tuple[Stored, ...]  # One for each of _GROUPS.
    opened: BoostedRows | None = None  # If it is changed in place.

    def __sizeof__(self) -> int:
        return sum(store.__sizeof__() for store in self.stores)


class Counted(NamedTuple):
    histograms: np.ndarray
    validation: np.ndarray  # Sums of the held-out rows' weighted losses, and of their weights.


ThreadState = tuple[list[_ShardState], Counted]
_Sent = tuple[Sums, np.ndarray]  # `Counted`, as it travels.


def counted_in(lanes: list[ThreadState]) -> _Sent:
    return merge_counted([(Sums(own.histograms), own.validation) for _, own in lanes])


def merge_counted(parts: list[_Sent]) -> _Sent:
    histograms = add_integers([sums.open() for sums, _ in parts])
    return Sums(histograms), merge_sums([validation for _, validation in parts])


def start_thread(
    shards: list[Shard], _: None, job: Job, history: Sequence[Steps]
) -> tuple[list[_ShardState]]:
    """The rows' scores after these rounds."""
    states: list[_ShardState] = []
    n_outputs, plan = len(job.base), job.plan
    for shard in shards:
        encoded, n_rows = shard.encoded, shard.stop - shard.start
        weights = encoded.row_weights()
        if plan.class_weights is not None:
            weights *= plan.class_weights[encoded.labels]
        weights /= job.unit_weight
        if job.validation is not None:
            weights[job.validation.tested(encoded, shard.block.start + shard.start)] *= -1
        targets = (
            encoded.labels if len(encoded.labels) else (encoded.targets - job.centre) * job.scale
        )
        by_column = np.empty((encoded.codes.size + 1) * job.in_place, np.uint8)
        arrays: list[list[np.ndarray]] = [
            [weights, np.where(encoded.used, targets, 0.0), by_column],
            [
                np.repeat(job.base[:, None], n_rows, axis=1),
                np.empty((n_outputs, n_rows), np.int64),
                np.append(n_rows, np.arange(shard.start, shard.stop)).astype(np.uint32),
            ],
            [np.empty(n_outputs * n_rows + 1, np.uint32), np.zeros((job.most_nodes, 3), np.int64)],
        ]
        state = _open(shard, job, arrays, not states)
        if job.in_place:
            transpose(state)
        for steps in history:
            add_trees(state, steps)
        stores = tuple(Stored(group, None if job.in_place else job.budget) for group in arrays)
        states.append(_ShardState(stores, state if job.in_place else None))
    return (states,)


def _open(shard: Shard, job: Job, arrays: list[list[np.ndarray]], is_first: bool) -> BoostedRows:
    named = {
        n: a
        for names, own in zip(_GROUPS, arrays, strict=True)
        for n, a in zip(names, own, strict=True)
    }
    rows = Rows(codes=shard.block.encoded.codes, gradients=named["gradients"].reshape(-1))
    spare = np.empty(shard.stop - shard.start + 1, np.uint32)
    return BoostedRows(
        rows=rows,
        loss=job.loss,
        is_first=is_first,
        counter=Counter(job.plan.schema.bins, job.plan.layout),
        first_row=shard.start,
        position=shard.block.start + shard.start,
        features=np.arange(len(job.plan.schema.features)),
        at=np.empty(TILE, np.uint32),
        spare=np.empty((2, TILE)),
        pairs=np.empty((len(job.base), 2 * TILE), np.float32),
        spare_indices=spare,
        leaves=spare[:-1],
        **named,
    )


def _each_shard(
    shards: list[Shard],
    states: list[_ShardState],
    job: Job,
    changing: int,
    changed: list[_ShardState],
) -> Iterator[BoostedRows]:
    """Open each shard so that the groups from `changing` on may be changed, and keep the result."""
    for shard, state in zip(shards, states, strict=True):
        if state.opened is not None:
            yield state.opened
            changed.append(state)
            continue
        arrays = [store.arrays() for store in state.stores]
        arrays[changing:] = [[array.copy() for array in group] for group in arrays[changing:]]
        yield _open(shard, job, arrays, not changed)
        fresh = [Stored(group, job.budget) for group in arrays[changing:]]
        changed.append(_ShardState((*state.stores[:changing], *fresh)))


def _room_to_count(job: Job, n_nodes: int, before: Any) -> Counted:
    """Histograms that have yet to be zeroed. In place, the last pass's are used again."""
    shape = n_nodes, len(job.plan.schema.bins.low), job.plan.layout.bin_stats
    room = before[1].histograms.base if job.in_place and len(before) > 1 else None
    if room is None or len(room) < n_nodes:
        room = np.empty(shape, np.int64)
    return Counted(room[:n_nodes], new_sums(2))


def begin_round(
    shards: list[Shard], before: Any, job: Job, last: Steps | None, seed: int
) -> ThreadState:
    """Add the last round's trees to the scores, and count the roots of the next."""
    states: list[_ShardState] = []
    counted = _room_to_count(job, len(job.base), before)
    for state in _each_shard(shards, before[0], job, _BY_ROUND, states):
        if last is not None:
            add_trees(state, last)
        count_roots(state, job.subsample, seed, *counted)
    return states, counted


def split_level(
    shards: list[Shard], before: Any, job: Job, steps: Steps, moves: np.ndarray
) -> ThreadState:
    """For each [node, branch] in `moves`, divide the node's rows and count those of the branch."""
    states: list[_ShardState] = []
    counted = _room_to_count(job, len(moves), before)
    for state in _each_shard(shards, before[0], job, _BY_LEVEL, states):
        divide_nodes(state, steps, np.array(moves), counted.histograms)
    return states, counted


def summarise_residuals(
    shards: list[Shard], before: Any, job: Job, steps: Steps, summarise: Any
) -> Any:
    """Summarise the leaf, residual and weight of each row that a round's one tree was grown on."""

    def runs() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for state in _each_shard(shards, before[0], job, len(_GROUPS), []):
            find_leaves(state, steps, 0)
            ends = state.leaves.astype(np.int64)
            ends[state.left_out[1:][: state.left_out[0]] - state.first_row] = -1
            yield ends, state.targets - state.scores[0], state.weights

    return summarise(runs())
