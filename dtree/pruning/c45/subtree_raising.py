"""The pass that tries some branches of a tree with all their parents' rows."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from dtree.engine.dataset import Shard
from dtree.grow.plan import Sample
from dtree.grow.sampled import sampled_runs
from dtree.native.jit import inline, kernel, subroutine
from dtree.native.machine import choose, signed, unsigned
from dtree.native.struct import Bytes, Floats, Indices, Ints, Ints2D, Struct
from dtree.tree.keys import MISSING, Columns, read_key

OPEN, ON_TRIAL, SETTLED, GONE = range(4)
# A trial's sums for a node. KNOWN is the weight that came with a value for its parent's feature.
ROWS, KNOWN, CLASSES = range(3)
_TILE = 512
_STEP = np.dtype([("cut", np.int64), ("first", np.uint32), ("feature", np.int32)])


class Shape(Struct):
    """A tree whose nodes keep their numbers while it changes: all that a pass needs."""

    # By node.
    state: Bytes
    source: Ints  # The node whose split and children it has; -1 if it is a leaf.
    heaviest: Ints  # Its child that is on trial.
    fraction: Floats  # Its share of its parent's rows that have no value.
    # By source: [feature, cut, whether nominal, first child, children].
    splits: Ints2D
    children: Ints
    scale: float  # From weights to integers.
    n_classes: int


class _Pass(Struct):
    shape: Shape
    # By node. A step's feature is -1 where rows go no further, and its cut MISSING if nominal.
    steps: Annotated[np.ndarray, _STEP, 1]
    tried: Bytes
    arrived: Ints2D  # Sums of the rows that came this far, and no further, in one piece.
    sums: Ints2D
    targets: Indices  # As `children`, but a node on trial gives way to its heaviest child.
    # Scratch.
    at: Indices
    moving: Indices
    pending: Indices
    portions: Floats


def run_trials(
    shard: Shard, trials: Sequence[tuple[Shape, Sample]], class_weights: np.ndarray | None
) -> list[np.ndarray]:
    """For each tree, the sums (nodes, CLASSES + classes) of the branches on trial."""
    found = []
    for shape, sample in trials:
        n = len(shape.state)
        state = _Pass(shape=shape)
        state.allocate(np.zeros, n, "steps", "tried")
        state.allocate(np.zeros, (n, CLASSES + shape.n_classes), "arrived", "sums")
        state.allocate(np.empty, len(shape.children), "targets")
        state.allocate(np.empty, _TILE + 1, "at", "moving")
        state.allocate(np.empty, n + 1, "pending", "portions")
        _lay_out(state)
        for encoded, columns, weights in sampled_runs(shard, sample, class_weights):
            _send_rows(state, Columns([columns]), encoded.labels.copy(), weights)
        _sum_upward(state)
        found.append(state.sums)
    return found


@inline
def _target(shape: Shape, node: int) -> int:
    return shape.heaviest[node] if shape.state[node] == ON_TRIAL else node


@kernel
def _lay_out(state: _Pass) -> None:
    shape = state.shape
    for node in range(len(shape.state)):
        step, source = state.steps[node], shape.source[node]
        step.feature = -1
        if shape.state[node] == ON_TRIAL:
            state.tried[shape.heaviest[node]] = True
        elif source >= 0 and (shape.state[node] == OPEN or state.tried[node]):
            split = shape.splits[source]
            step.feature, step.cut, step.first = (
                split[0],
                MISSING if split[2] else split[1],
                split[3],
            )
            for i in range(split[3], split[3] + split[4]):
                state.targets[i] = _target(shape, shape.children[i])
                state.tried[shape.children[i]] = state.tried[node]


@inline
def _key(state: _Pass, layout: np.ndarray, node: int, row: int) -> int:
    feature = unsigned(state.steps[node].feature)
    return read_key(layout[feature, 0] + row * layout[feature, 1], layout[feature, 2])


@inline
def _follow(state: _Pass, node: int, key: int) -> int:
    step = state.steps[node]
    return state.targets[
        unsigned(step.first + choose(step.cut == MISSING, key, signed(key >= step.cut)))
    ]


@inline
def _add(sums: np.ndarray, node: int, label: int, weight: float, known: bool) -> None:
    amount = signed(np.rint(weight))
    sums[node, ROWS] += 1
    sums[node, KNOWN] += amount * known
    sums[node, unsigned(CLASSES + label)] += amount


@subroutine
def _spread(
    state: _Pass, layout: np.ndarray, node: int, row: int, label: int, weight: float
) -> None:
    """Add a row that has no value for this node's split to all that it reaches below."""
    shape, pending, portions, n = state.shape, state.pending, state.portions, 1
    pending[0], portions[0] = node, weight
    while n:
        n -= 1
        split, whole = shape.splits[shape.source[pending[n]]], portions[n]
        for i in range(split[3], split[3] + split[4]):
            at, portion = state.targets[i], whole * shape.fraction[shape.children[i]]
            known = False
            while portion > 0:
                if state.tried[at]:
                    _add(state.sums, at, label, portion, known)
                if state.steps[at].feature < 0:
                    break
                key = _key(state, layout, at, row)
                if key == MISSING:
                    pending[n], portions[n], n = at, portion, n + 1
                    break
                at, known = _follow(state, at, key), True


@kernel
def _send_rows(state: _Pass, columns: Columns, labels: np.ndarray, weights: np.ndarray) -> None:
    """A tile's rows take a step each in turn, so that the processor overlaps their loads."""
    layout, steps, at, moving = columns.layout[0], state.steps, state.at, state.moving
    root, scale = _target(state.shape, signed(0)), state.shape.scale
    for start in range(0, len(weights), _TILE):
        own, n = weights[start : start + _TILE], unsigned(0)
        for i in range(len(own)):
            at[i], moving[n] = root, i
            n += unsigned(own[i] > 0)
        while n:
            still = unsigned(0)
            for i in moving[:n]:
                key = _key(state, layout, at[i], start + i)
                if key != MISSING:
                    at[i] = node = _follow(state, at[i], key)
                    moving[still] = i
                    still += unsigned(steps[node].feature >= 0)
            n = still
        for i in range(len(own)):
            label, weight = labels[start + i], own[i] * scale
            if weight > 0 and state.tried[at[i]]:
                _add(state.arrived, at[i], label, weight, weight > 0)
            if weight > 0 and steps[at[i]].feature >= 0:
                _spread(state, layout, at[i], start + i, label, weight)


@kernel
def _sum_upward(state: _Pass) -> None:
    shape, arrived = state.shape, state.arrived
    for node in range(len(shape.state) - 1, -1, -1):
        if state.tried[node]:
            source = shape.source[node]
            first, n = shape.splits[source, 3], shape.splits[source, 4] * (source >= 0)
            for stat in range(arrived.shape[1]):
                for child in shape.children[first : first + n]:
                    arrived[node, stat] += arrived[child, stat]
                state.sums[node, stat] += arrived[node, stat]
