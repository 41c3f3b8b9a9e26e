"""Boosting's passes over a lane's shards: one to begin a round, and one for each further level.

A round has hundreds of passes, so each applies splits and counts in one task, and works on codes
alone. On a cluster or from disk a task copies what it changes, so that Dask can run it again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from dtree.data.blocks import Rows
from dtree.data.store import Stored
from dtree.engine.dataset import Shard
from dtree.ensemble.losses import find_gradients, loss_of
from dtree.grow.plan import Plan
from dtree.native.jit import inline, kernel, subroutine
from dtree.native.machine import address_of, peek, signed, unsigned
from dtree.native.numerics import uniform
from dtree.native.struct import Bytes, Floats, Floats2D, Indices, Ints, Ints2D, Struct
from dtree.pruning.folds import Fold
from dtree.pruning.sums import add_to_sum, merge_sums, new_sums
from dtree.splits.counting import Counter, count
from dtree.splits.statistics import TILE

# A row goes on to node `child + branches[table + its code]`. A leaf leads to itself.
STEP = np.dtype([(name, np.uint32) for name in ("byte", "mask", "table", "child")])


class Steps(Struct):
    """A round's trees, one for each output, as they route codes. Their roots come first."""

    nodes: Annotated[np.ndarray, STEP, 1]
    branches: Bytes
    values: Floats  # What each node adds to its output's score.
    depth: int


@dataclass(frozen=True)
class Job:
    """What does not change from pass to pass."""

    plan: Plan
    loss: int
    base: np.ndarray  # (outputs,) The scores before any tree.
    centre: float
    scale: float  # Targets are (y - centre) * scale.
    subsample: float
    validation: Fold | None
    most_nodes: int
    budget: float
    in_place: bool


class _Boosted(Struct):
    """A shard's rows as boosting sees them. Entries number the rows of its whole block."""

    rows: Rows
    counter: Counter
    first_row: int
    position: int  # Of its first row in the whole table.
    weights: Floats  # 0 for a row that does not count, and negative for a held-out one.
    targets: Floats
    by_column: Bytes  # The codes again, a feature at a time, if there is room for them.
    scores: Floats2D  # (outputs, rows)
    gradients: Annotated[np.ndarray, np.float32, 2]
    entries: Indices
    spans: Ints2D  # By node: its first entry, its last plus one, and its output.
    # Scratch.
    features: Ints
    at: Indices
    spare: Floats2D
    spare_entries: Indices


_GROUPS = (("weights", "targets", "by_column"), ("scores", "gradients"), ("entries", "spans"))
_FIXED, _BY_ROUND, _BY_LEVEL = range(3)


class _ShardState(NamedTuple):
    stores: tuple[Stored, ...]  # One for each of _GROUPS.
    opened: _Boosted | None = None  # If it is changed in place.

    def __sizeof__(self) -> int:
        return sum(store.__sizeof__() for store in self.stores)


class Counted(NamedTuple):
    histograms: np.ndarray
    validation: np.ndarray  # Sums of the held-out rows' weighted losses, and of their weights.


def merge_counted(parts: list[Counted]) -> Counted:
    histograms = sum((part.histograms for part in parts[1:]), parts[0].histograms)
    return Counted(histograms, merge_sums([part.validation for part in parts]))


LaneState = tuple[list[_ShardState], Counted]


def start_lane(shards: list[Shard], job: Job, history: Sequence[Steps]) -> tuple[list[_ShardState]]:
    """The rows' scores after these rounds."""
    states, n_outputs, plan = [], len(job.base), job.plan
    for shard in shards:
        encoded, n_rows = (
            shard.block.encoded.part(shard.start, shard.stop),
            shard.stop - shard.start,
        )
        weights = np.where(encoded.used, encoded.weights if len(encoded.weights) else 1.0, 0.0)
        if plan.class_weights is not None:
            weights *= plan.class_weights[encoded.labels]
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
                np.empty((n_outputs, 2 * n_rows), np.float32),
            ],
            [np.empty(n_outputs * n_rows + 1, np.uint32), np.zeros((job.most_nodes, 3), np.int64)],
        ]
        state = _open(shard, job, arrays)
        if job.in_place:
            _transpose(state)
        for steps in history:
            _add_trees(state, steps)
        stores = tuple(Stored(group, None if job.in_place else job.budget) for group in arrays)
        states.append(_ShardState(stores, state if job.in_place else None))
    return (states,)


def _open(shard: Shard, job: Job, arrays: list[list[np.ndarray]]) -> _Boosted:
    named = {
        n: a
        for names, own in zip(_GROUPS, arrays, strict=True)
        for n, a in zip(names, own, strict=True)
    }
    rows = Rows(codes=shard.block.encoded.codes, gradients=named["gradients"].reshape(-1))
    return _Boosted(
        rows=rows,
        counter=Counter(job.plan.schema.bins, job.plan.layout),
        first_row=shard.start,
        position=shard.block.start + shard.start,
        features=np.arange(len(job.plan.schema.features)),
        at=np.empty(TILE, np.uint32),
        spare=np.empty((3, TILE)),
        spare_entries=np.empty(shard.stop - shard.start + 1, np.uint32),
        **named,
    )


def _each_shard(
    shards: list[Shard],
    states: list[_ShardState],
    job: Job,
    changing: int,
    changed: list[_ShardState],
) -> Iterator[_Boosted]:
    """Open each shard so that the groups from `changing` on may be changed, and keep the result."""
    for shard, state in zip(shards, states, strict=True):
        if state.opened is not None:
            yield state.opened
            changed.append(state)
            continue
        arrays = [store.arrays() for store in state.stores]
        arrays[changing:] = [[array.copy() for array in group] for group in arrays[changing:]]
        yield _open(shard, job, arrays)
        fresh = [Stored(group, job.budget) for group in arrays[changing:]]
        changed.append(_ShardState((*state.stores[:changing], *fresh)))


def _nothing_counted(job: Job, n_nodes: int) -> Counted:
    shape = n_nodes, len(job.plan.schema.bins.low), job.plan.layout.bin_lanes
    return Counted(np.zeros(shape, np.int64), new_sums(2))


def begin_round(
    shards: list[Shard], before: Any, job: Job, last: Steps | None, seed: int
) -> LaneState:
    """Add the last round's trees to the scores, and count the roots of the next."""
    states: list[_ShardState] = []
    counted = _nothing_counted(job, len(job.base))
    for state in _each_shard(shards, before[0], job, _BY_ROUND, states):
        if last is not None:
            _add_trees(state, last)
        _begin_round(state, job.loss, job.subsample, seed, *counted)
    return states, counted


def split_level(
    shards: list[Shard], before: Any, job: Job, steps: Steps, moves: np.ndarray
) -> LaneState:
    """For each [node, branch] in `moves`, divide the node's rows and count those of the branch."""
    states: list[_ShardState] = []
    counted = _nothing_counted(job, len(moves))
    for state in _each_shard(shards, before[0], job, _BY_LEVEL, states):
        _split_level(state, steps, np.array(moves), counted.histograms)
    return states, counted


def summarise_residuals(
    shards: list[Shard], before: Any, job: Job, steps: Steps, seed: int, summarise: Any
) -> Any:
    """Summarise the leaf, residual and weight of each row that a round's one tree was grown on."""

    def runs() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for state in _each_shard(shards, before[0], job, len(_GROUPS), []):
            ends = np.empty(len(state.weights), np.int64)
            _find_leaves(state, steps, job.subsample, seed, ends)
            yield ends, state.targets - state.scores[0], state.weights

    return summarise(runs())


@kernel
def _transpose(state: _Boosted) -> None:
    bins, n_rows = state.counter.bins, len(state.weights)
    for start in range(0, n_rows, TILE):
        tile = state.rows.codes[state.first_row + start :][: min(TILE, n_rows - start)]
        for feature in range(len(bins.mask)):
            byte, width = bins.byte[feature], bins.byte[feature + 1] - bins.byte[feature]
            for part in range(width):
                out = state.by_column[byte * n_rows + start * width + part :]
                for i in range(len(tile)):
                    out[unsigned(i * width)] = tile[i, unsigned(byte + part)]


@subroutine
def _descend(state: _Boosted, steps: Steps, root: int, start: int, n: int) -> None:
    """Put in `state.at` the leaves of n <= TILE rows."""
    at, nodes, branches, codes = state.at[:n], steps.nodes, steps.branches, state.rows.codes
    first, row_bytes = address_of(codes[state.first_row + start]), codes.shape[1]
    for i in range(n):
        at[i] = root
    for _ in range(steps.depth):
        for i in range(n):
            step = nodes[at[i]]
            code = peek(first + i * row_bytes + step.byte, np.uint16) & step.mask
            at[i] = step.child + branches[step.table + code]


@kernel
def _add_trees(state: _Boosted, steps: Steps) -> None:
    at, values, n_rows = state.at, steps.values, len(state.weights)
    for start in range(0, n_rows, TILE):
        for output in range(len(state.scores)):
            scores = state.scores[output][start : start + TILE]
            _descend(state, steps, output, start, len(scores))
            for i in range(len(scores)):
                scores[i] += values[at[i]]


@inline
def _is_drawn(state: _Boosted, row: int, subsample: float, seed: int) -> bool:
    return subsample == 1 or uniform(seed, state.position + row) < subsample


@kernel
def _find_leaves(
    state: _Boosted, steps: Steps, subsample: float, seed: int, ends: np.ndarray
) -> None:
    for start in range(0, len(ends), TILE):
        n = min(TILE, len(ends) - start)
        _descend(state, steps, signed(0), start, n)
        for row in range(start, start + n):
            grown_on = state.weights[row] > 0 and _is_drawn(state, row, subsample, seed)
            ends[row] = state.at[row - start] if grown_on else -1


@inline
def _count_span(state: _Boosted, node: int, histogram: np.ndarray) -> None:
    span, rows = state.spans[node], state.rows
    rows.first_gradient = span[2] * len(state.weights) - state.first_row
    entries = state.entries[span[0] : span[1]]
    count(state.counter, rows, entries, state.weights[:0], state.features, histogram)


@kernel
def _begin_round(
    state: _Boosted,
    loss: int,
    subsample: float,
    seed: int,
    histograms: np.ndarray,
    validation: np.ndarray,
) -> None:
    weights, targets, scores, entries = state.weights, state.targets, state.scores, state.entries
    n, n_held, first_row = unsigned(0), 0, state.first_row
    for start in range(0, len(weights), TILE):
        tile = targets[start : start + TILE]
        find_gradients(loss, scores, start, tile, weights[start:], state.spare, state.gradients)
    for row in range(len(weights)):
        entries[n] = first_row + row
        n += unsigned((weights[row] > 0) & _is_drawn(state, row, subsample, seed))
        n_held += weights[row] < 0
    for row in range(len(weights) if n_held else 0):
        if weights[row] < 0:
            add_to_sum(validation[0], -weights[row] * loss_of(loss, scores, row, targets[row]))
            add_to_sum(validation[1], -weights[row])
    for output in range(len(scores)):
        first, span = output * signed(n), state.spans[output]
        own = entries[first : first + signed(n)]
        for i in range(len(own) if output else 0):
            own[i] = entries[i]
        span[0], span[1], span[2] = first, first + signed(n), output
        _count_span(state, output, histograms[output])


@kernel
def _split_level(state: _Boosted, steps: Steps, moves: np.ndarray, histograms: np.ndarray) -> None:
    spans, spare, codes = state.spans, state.spare_entries, state.rows.codes
    for move in range(len(moves)):
        step, span = steps.nodes[moves[move, 0]], spans[moves[move, 0]]
        entries, branches, mask = (
            state.entries[span[0] : span[1]],
            steps.branches[step.table :],
            step.mask,
        )
        column, stride = address_of(codes) + step.byte, codes.shape[1]
        if len(state.by_column):
            stride = 1 + (mask > 0xFF)
            column = address_of(state.by_column) + step.byte * len(state.weights)
            column -= state.first_row * stride
        left = right = unsigned(0)
        for i in range(len(entries)):
            row = entries[i]
            branch = unsigned(branches[peek(column + row * stride, np.uint16) & mask])
            entries[left] = spare[right] = row
            left, right = left + unsigned(1) - branch, right + branch
        rest = entries[left:]
        for i in range(len(rest)):
            rest[i] = spare[i]
        middle, first, second = span[0] + signed(left), spans[step.child], spans[step.child + 1]
        first[0], first[1], first[2] = span[0], middle, span[2]
        second[0], second[1], second[2] = middle, span[1], span[2]
        _count_span(state, step.child + moves[move, 1], histograms[move])
