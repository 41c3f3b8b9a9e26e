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
from dtree.native.numerics import mix, uniform
from dtree.native.struct import Bytes, Floats, Floats2D, Indices, Ints, Ints2D, Struct
from dtree.native.vectors import WIDTH, compress, count_of, load, store
from dtree.pruning.folds import Fold
from dtree.pruning.sums import add_to_sum, merge_sums, new_sums
from dtree.splits.counting import Counter, count
from dtree.splits.node import zero
from dtree.splits.statistics import SUM, TILE, WEIGHT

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
    is_first: bool  # In its lane, and so the one to zero the histograms.
    first_row: int
    position: int  # Of its first row in the whole table.
    weights: Floats  # 0 for a row that does not count, and negative for a held-out one.
    targets: Floats
    by_column: Bytes  # The codes again, a feature at a time, if there is room for them.
    scores: Floats2D  # (outputs, rows)
    gradients: Ints2D
    left_out: Indices  # How many rows the round's trees are not grown on, and then their entries.
    entries: Indices
    spans: Ints2D  # By node not yet divided: its first entry, its last plus one, and its output.
    # Scratch.
    features: Ints
    at: Indices
    spare: Floats2D
    pairs: Annotated[np.ndarray, np.float32, 2]
    spare_entries: Indices
    leaves: Indices


_GROUPS = (
    ("weights", "targets", "by_column"),
    ("scores", "gradients", "left_out"),
    ("entries", "spans"),
)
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
    states: list[_ShardState] = []
    n_outputs, plan = len(job.base), job.plan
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
                np.empty((n_outputs, n_rows), np.int64),
                np.append(n_rows, np.arange(shard.start, shard.stop)).astype(np.uint32),
            ],
            [np.empty(n_outputs * n_rows + 1, np.uint32), np.zeros((job.most_nodes, 3), np.int64)],
        ]
        state = _open(shard, job, arrays, not states)
        if job.in_place:
            _transpose(state)
        for steps in history:
            _add_trees(state, steps)
        stores = tuple(Stored(group, None if job.in_place else job.budget) for group in arrays)
        states.append(_ShardState(stores, state if job.in_place else None))
    return (states,)


def _open(shard: Shard, job: Job, arrays: list[list[np.ndarray]], is_first: bool) -> _Boosted:
    named = {
        n: a
        for names, own in zip(_GROUPS, arrays, strict=True)
        for n, a in zip(names, own, strict=True)
    }
    rows = Rows(codes=shard.block.encoded.codes, gradients=named["gradients"].reshape(-1))
    spare = np.empty(shard.stop - shard.start + 1, np.uint32)
    return _Boosted(
        rows=rows,
        is_first=is_first,
        counter=Counter(job.plan.schema.bins, job.plan.layout),
        first_row=shard.start,
        position=shard.block.start + shard.start,
        features=np.arange(len(job.plan.schema.features)),
        at=np.empty(TILE, np.uint32),
        spare=np.empty((2, TILE)),
        pairs=np.empty((len(job.base), 2 * TILE), np.float32),
        spare_entries=spare,
        leaves=spare[:-1],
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
        yield _open(shard, job, arrays, not changed)
        fresh = [Stored(group, job.budget) for group in arrays[changing:]]
        changed.append(_ShardState((*state.stores[:changing], *fresh)))


def _room_to_count(job: Job, n_nodes: int, before: Any) -> Counted:
    """Histograms that have yet to be zeroed. In place, the last pass's are used again."""
    shape = n_nodes, len(job.plan.schema.bins.low), job.plan.layout.bin_lanes
    room = before[1].histograms.base if job.in_place and len(before) > 1 else None
    if room is None or len(room) < n_nodes:
        room = np.empty(shape, np.int64)
    return Counted(room[:n_nodes], new_sums(2))


def begin_round(
    shards: list[Shard], before: Any, job: Job, last: Steps | None, seed: int
) -> LaneState:
    """Add the last round's trees to the scores, and count the roots of the next."""
    states: list[_ShardState] = []
    counted = _room_to_count(job, len(job.base), before)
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
    counted = _room_to_count(job, len(moves), before)
    for state in _each_shard(shards, before[0], job, _BY_LEVEL, states):
        _split_level(state, steps, np.array(moves), counted.histograms)
    return states, counted


def summarise_residuals(
    shards: list[Shard], before: Any, job: Job, steps: Steps, summarise: Any
) -> Any:
    """Summarise the leaf, residual and weight of each row that a round's one tree was grown on."""

    def runs() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for state in _each_shard(shards, before[0], job, len(_GROUPS), []):
            _find_leaves(state, steps, 0)
            ends = state.leaves.astype(np.int64)
            ends[state.left_out[1:][: state.left_out[0]] - state.first_row] = -1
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


@inline
def _column(state: _Boosted, step: Any) -> tuple[int, int]:
    """The address of entry 0's code for a step, and the bytes from one entry's to the next's."""
    if len(state.by_column) == 0:
        return address_of(state.rows.codes) + step.byte, state.rows.codes.shape[1]
    stride = 1 + signed(step.mask > 0xFF)
    column = address_of(state.by_column) + step.byte * len(state.weights)
    return column - state.first_row * stride, stride


@kernel
def _find_leaves(state: _Boosted, steps: Steps, output: int) -> None:
    """Put in `leaves` those of the rows that a tree was grown on. Each is at most a step away."""
    leaves, first_row = state.leaves, state.first_row
    for node in range(min(len(steps.nodes), len(state.spans))):
        step, span = steps.nodes[node], state.spans[node]
        entries = state.entries[span[0] : span[1] if span[2] == output else 0]
        (column, stride), branches = _column(state, step), steps.branches[step.table :]
        mask, child = step.mask, step.child
        for i in range(len(entries)):
            code = peek(column + entries[i] * stride, np.uint16) & mask
            leaves[unsigned(entries[i] - first_row)] = child + branches[code]


@subroutine
def _descend(state: _Boosted, steps: Steps, root: int, entries: np.ndarray) -> None:
    """Put in `leaves` those of at most TILE rows, going down from the root."""
    at, nodes, branches = state.at[: len(entries)], steps.nodes, steps.branches
    codes, row_bytes = address_of(state.rows.codes), state.rows.codes.shape[1]
    for i in range(len(at)):
        at[i] = root
    for _ in range(steps.depth):
        for i in range(len(at)):
            step = nodes[at[i]]
            code = peek(codes + entries[i] * row_bytes + step.byte, np.uint16) & step.mask
            at[i] = step.child + branches[step.table + code]
    for i in range(len(at)):
        state.leaves[unsigned(entries[i] - state.first_row)] = at[i]


@kernel
def _add_trees(state: _Boosted, steps: Steps) -> None:
    """Add a round's trees to the scores, and empty their nodes."""
    leaves, values, left_out = state.leaves, steps.values, state.left_out[1:][: state.left_out[0]]
    for output in range(len(state.scores)):
        _find_leaves(state, steps, output)
        for start in range(0, len(left_out), TILE):
            _descend(state, steps, output, left_out[start : start + TILE])
        scores = state.scores[output]
        for i in range(len(scores)):
            scores[i] += values[leaves[i]]
    zero(state.spans[: len(values)])


@inline
def _count_span(state: _Boosted, node: int, histogram: np.ndarray) -> None:
    span, rows = state.spans[node], state.rows
    rows.first_gradient = span[2] * len(state.weights) - state.first_row
    entries = state.entries[span[0] : span[1]]
    if state.is_first:
        zero(histogram)
    count(state.counter, rows, entries, state.weights[:0], state.features, histogram)


@inline
def _keep_gradients(state: _Boosted, pairs: np.ndarray, phase: int, words: np.ndarray) -> None:
    """Packing rounds up with a chance of the fraction lost, so that small amounts keep their mean.

    The chances follow the golden ratio's multiples, which spread evenly over any run of rows.
    """
    layout, phase = state.counter.layout, phase + state.position
    if not layout.packed_rows:
        for i in range(len(words)):
            words[i] = peek(address_of(pairs) + 8 * i, np.int64)
        return
    count_bits, low_bits = layout.packed_count_bits, layout.packed_low_bits
    scale, sum_scale = 1 / layout.step[WEIGHT], 1 / layout.step[SUM]
    for i in range(len(words)):
        chance = (((phase + i) * 0x9E3779B9 >> 8) & (2**24 - 1)) * 2.0**-24
        curvature = np.int32(np.floor(pairs[2 * i] * scale + chance))
        gradient = np.int32(np.floor(pairs[2 * i + 1] * sum_scale + chance))
        words[i] = 1 + (signed(curvature) << count_bits) + (signed(gradient) << low_bits)


@inline
def _draw_rows(state: _Boosted, subsample: float, seed: int) -> int:
    """Divide the rows between `entries` and `left_out`; returns how many the first has."""
    weights, entries, left_out = state.weights, state.entries, state.left_out
    first_row, position, n = state.first_row, state.position, 0
    for row in range(len(weights) if subsample == 1 else 0):
        entries[row] = first_row + row
        n += weights[row] > 0
    if n < len(weights):
        n = 0
        for row in range(len(weights)):
            entries[unsigned(n)] = left_out[unsigned(1 + row - n)] = first_row + row
            n += (weights[row] > 0) & (uniform(seed, position + row) < subsample)
    left_out[0] = len(weights) - n
    return n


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
    for start in range(0, len(weights), TILE):
        tile = targets[start : start + TILE]
        find_gradients(loss, scores, start, tile, weights[start:], state.spare, state.pairs)
        for output in range(len(scores)):
            words = state.gradients[output][start : start + TILE]
            _keep_gradients(
                state, state.pairs[output], start + (mix(seed, -1 - output) >> 31), words
            )
    n = _draw_rows(state, subsample, seed)
    for entry in state.left_out[1:][: state.left_out[0]]:
        row = entry - state.first_row
        if weights[row] < 0:
            add_to_sum(validation[0], -weights[row] * loss_of(loss, scores, row, targets[row]))
            add_to_sum(validation[1], -weights[row])
    for output in range(len(scores)):
        first, span = output * n, state.spans[output]
        own = entries[first : first + n]
        for i in range(len(own) if output else 0):
            own[i] = entries[i]
        span[0], span[1], span[2] = first, first + n, output
        _count_span(state, output, histograms[output])


@inline
def _divide(state: _Boosted, steps: Steps, step: Any, entries: np.ndarray) -> int:
    """Put the entries that go left first, keeping their order; returns how many they are."""
    (column, stride), branches, mask = _column(state, step), steps.branches[step.table :], step.mask
    sides, spare, left, right = state.at, state.spare_entries, 0, 0
    for start in range(0, len(entries), TILE):
        tile = entries[start : start + TILE]
        for i in range(len(tile)):
            sides[i] = branches[peek(column + tile[i] * stride, np.uint16) & mask]
        n_whole = len(tile) // WIDTH * WIDTH
        for i in range(0, n_whole, WIDTH):
            some = load(address_of(tile) + 4 * i, np.uint32)
            side = load(address_of(sides) + 4 * i, np.uint32)
            store(address_of(entries) + 4 * left, compress(some, side < 1))
            store(address_of(spare) + 4 * right, compress(some, side > 0))
            left, right = left + count_of(side < 1), right + count_of(side > 0)
        for i in range(n_whole, len(tile)):
            entries[left] = spare[right] = tile[i]
            left, right = left + 1 - sides[i], right + sides[i]
    rest = entries[left:]
    for i in range(len(rest)):
        rest[i] = spare[i]
    return left


@kernel
def _split_level(state: _Boosted, steps: Steps, moves: np.ndarray, histograms: np.ndarray) -> None:
    spans = state.spans
    for move in range(len(moves)):
        step, span = steps.nodes[moves[move, 0]], spans[moves[move, 0]]
        middle = span[0] + _divide(state, steps, step, state.entries[span[0] : span[1]])
        first, second = spans[step.child], spans[step.child + 1]
        first[0], first[1], first[2] = span[0], middle, span[2]
        second[0], second[1], second[2] = middle, span[1], span[2]
        span[1] = span[0]
        _count_span(state, step.child + moves[move, 1], histograms[move])
