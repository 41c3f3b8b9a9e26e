"""C4.5's error-based pruning, with subtree raising.

Nodes are settled from the leaves up. To judge whether a node's heaviest branch should take its
place, that branch is tried with all the node's rows. Every trial that is due shares one pass, and
a trial is repeated until the shares in which it spreads missing values are its own.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist

import numpy as np
from scipy.special import entr

from dtree.engine.dataset import Dataset, Shard
from dtree.grow.plan import Sample
from dtree.grow.sampled import sampled_runs
from dtree.native.jit import inline, kernel, subroutine
from dtree.native.machine import signed, unsigned
from dtree.native.struct import Bytes, Floats, Floats2D, Ints, Ints2D, Struct
from dtree.tree.keys import MISSING, Columns, count_at_most, read_key
from dtree.tree.tree import Tree, offsets

_OPEN, _ON_TRIAL, _SETTLED, _GONE = range(4)
# A trial's sums for a node. Those that follow are the classes' weights.
_ROWS, _KNOWN, _CLASSES = range(3)
_LEEWAY, _TOLERANCE, _SAME_WEIGHT = 0.1, 1e-6, 1e-9


class _Shape(Struct):
    """A tree whose nodes keep their numbers while it changes: all that a pass needs."""

    # By node.
    state: Bytes
    source: Ints  # The node whose split and children it has; -1 if it is a leaf.
    heaviest: Ints  # Its child that is on trial.
    fraction: Floats  # Its share of its parent's rows that have no value.
    # By source: [feature, first key, keys or -1 if nominal, first child, children].
    splits: Ints2D
    keys: Ints
    children: Ints
    scale: float  # From weights to integers.
    n_classes: int


class _Pruner(Struct):
    shape: _Shape
    confidence: float
    z: float
    raises: bool
    rows: Ints
    value: Floats2D
    errors: Floats  # The estimate for each settled node's subtree.
    listed: Ints


def prune_by_error(
    dataset: Dataset,
    trees: Sequence[Tree],
    samples: Sequence[Sample],
    class_weights: np.ndarray | None,
    confidence: float,
    raises: bool,
) -> list[Tree]:
    pruners = [_start(tree, confidence, raises) for tree in trees]
    while due := [i for i, pruner in enumerate(pruners) if _settle(pruner)]:
        trials = tuple((pruners[i].shape, samples[i]) for i in due)
        found = dataset.reduce(_run_trials, _add_up, trials, class_weights)
        for i, sums in zip(due, found, strict=True):
            _judge_trials(pruners[i], sums)
    return [_finish(tree, pruner) for tree, pruner in zip(trees, pruners, strict=True)]


def _start(tree: Tree, confidence: float, raises: bool) -> _Pruner:
    inner, n = np.flatnonzero(~tree.is_leaf), tree.n_nodes
    primaries, splits = tree.splits[tree.split_start[inner]], np.zeros((n, 5), np.int64)
    nominal = np.array([feature.kind == "nominal" for feature in tree.features])
    splits[inner] = np.column_stack(
        [
            primaries["feature"],
            primaries["first"],
            np.where(nominal[primaries["feature"]], -1, primaries["size"]),
            offsets(primaries["n_branches"])[:-1],
            primaries["n_branches"],
        ]
    )
    shape = _Shape(
        state=np.full(n, _OPEN),
        source=np.where(tree.is_leaf, -1, np.arange(n)),
        heaviest=np.zeros(n),
        fraction=np.append(1, tree.weight[1:] / tree.weight[tree.parent[1:]]),
        splits=splits,
        keys=tree.keys,
        children=1 + np.argsort(tree.parent[1:], kind="stable"),
        scale=2.0 ** min(61 - math.frexp(tree.weight[0])[1], 1000),
        n_classes=tree.value.shape[1],
    )
    return _Pruner(
        shape=shape,
        confidence=confidence,
        z=-NormalDist().inv_cdf(confidence),
        raises=raises,
        rows=tree.rows.copy(),
        value=tree.value.copy(),
        errors=np.zeros(n),
        listed=np.empty(n, np.int64),
    )


def _finish(tree: Tree, pruner: _Pruner) -> Tree:
    shape, value, weight = pruner.shape, pruner.value, pruner.value.sum(axis=1)
    kept = np.flatnonzero(shape.state != _GONE)
    sources = shape.source[kept]
    heir = np.full(tree.n_nodes, -1, np.int32)
    heir[sources[sources >= 0]] = kept[sources >= 0]
    bits = entr(value / np.where(weight > 0, weight, 1)[:, None]).sum(axis=1) / math.log(2)
    parent = np.where(tree.parent >= 0, heir[tree.parent], -1)
    tree = replace(tree, parent=parent, rows=pruner.rows, weight=weight, value=value, impurity=bits)
    counts = np.where(sources >= 0, np.diff(tree.split_start)[sources], 0)
    return tree.select(kept, tree.split_start[sources], counts)


@subroutine
def _upper_errors(pruner: _Pruner, n: float, errors: float) -> float:
    """The upper confidence limit of the errors among n, by Wilson's score interval."""
    if n < _TOLERANCE:
        return 0.0
    z, counted = pruner.z, max(errors, 1.0)
    limit, f = max(n, counted), (counted + 0.5) / n
    if f < 1:
        spread = z * math.sqrt(f * (1 - f) / n + z * z / (4 * n * n))
        limit = n * (f + z * z / (2 * n) + spread) / (1 + z * z / n)
    if errors >= 1:
        return limit
    flawless = n * (1 - pruner.confidence ** (1 / n))
    return flawless + errors * (limit - flawless)


@inline
def _leaf_errors(pruner: _Pruner, weights: np.ndarray, scale: float) -> float:
    total, most = 0.0, 0.0
    for weight in weights:
        total, most = total + weight / scale, max(most, weight / scale)
    return _upper_errors(pruner, total, total - most)


@subroutine
def _list_subtree(pruner: _Pruner, top: int) -> int:
    """Put a node and its descendants in `listed`, parents first; returns how many."""
    shape, listed, done, n = pruner.shape, pruner.listed, 0, 1
    listed[0] = top
    while done < n:
        source, done = shape.source[listed[done]], done + 1
        for i in range(shape.splits[source, 4] if source >= 0 else 0):
            listed[n], n = shape.children[shape.splits[source, 3] + i], n + 1
    return n


@subroutine
def _decide(pruner: _Pruner, node: int, as_branch: float) -> bool:
    """Settle a node as a leaf or as it is, unless its heaviest branch is better than both."""
    shape, as_leaf = pruner.shape, _leaf_errors(pruner, pruner.value[node], 1.0)
    split, as_tree = shape.splits[shape.source[node]], 0.0
    for child in shape.children[split[3] : split[3] + split[4]]:
        as_tree += pruner.errors[child]
    if as_leaf < min(as_tree, as_branch) + _LEEWAY + _TOLERANCE:
        for gone in pruner.listed[: _list_subtree(pruner, node)]:
            shape.state[gone] = _GONE
        shape.source[node], as_tree = -1, as_leaf
    elif as_branch < as_tree + _LEEWAY + _TOLERANCE:
        return False
    shape.state[node], pruner.errors[node] = _SETTLED, as_tree
    return True


@kernel
def _settle(pruner: _Pruner) -> bool:
    """Settle every node that needs no rows, and say whether any is on trial."""
    shape, waiting = pruner.shape, False
    for node in range(len(shape.state) - 1, -1, -1):
        if shape.state[node] == _OPEN and shape.source[node] < 0:
            shape.state[node] = _SETTLED
            pruner.errors[node] = _leaf_errors(pruner, pruner.value[node], 1.0)
        elif shape.state[node] == _OPEN:
            split, ready, most = shape.splits[shape.source[node]], True, 0.0
            for child in shape.children[split[3] : split[3] + split[4]]:
                ready &= shape.state[child] == _SETTLED
                weight = 0.0
                for own in pruner.value[child]:
                    weight += own
                if weight > most - _TOLERANCE:
                    shape.heaviest[node], most = child, weight
            # A leaf that is raised is the node as a leaf.
            if ready and pruner.raises and shape.source[shape.heaviest[node]] >= 0:
                shape.state[node] = _ON_TRIAL
            elif ready:
                _decide(pruner, node, np.inf)
        waiting |= shape.state[node] == _ON_TRIAL
    return waiting


@subroutine
def _share_out(shape: _Shape, node: int, sums: np.ndarray) -> bool:
    """Set the children's fractions from a trial, and say whether the trial had used the same."""
    split, known, spread, same = shape.splits[shape.source[node]], 0, 0, True
    children = shape.children[split[3] : split[3] + split[4]]
    for child in children:
        known += sums[child, _KNOWN]
    for weight in sums[node, _CLASSES:]:
        spread += weight
    for child in children:
        fraction = sums[child, _KNOWN] / known if known else 1 / len(children)
        error = abs(fraction - shape.fraction[child]) * (spread - known)
        same &= error <= _SAME_WEIGHT * max(shape.scale, spread)
        shape.fraction[child] = fraction
    return same


@kernel
def _judge_trials(pruner: _Pruner, sums: np.ndarray) -> None:
    shape = pruner.shape
    for node in range(len(shape.state)):
        if shape.state[node] != _ON_TRIAL:
            continue
        branch, as_branch, same = shape.heaviest[node], 0.0, True
        for tried in pruner.listed[: _list_subtree(pruner, branch)]:
            if shape.source[tried] >= 0:
                same &= _share_out(shape, tried, sums)
            else:
                as_branch += _leaf_errors(pruner, sums[tried, _CLASSES:], shape.scale)
        if not same or _decide(pruner, node, as_branch):
            continue
        for gone in pruner.listed[: _list_subtree(pruner, node)]:
            shape.state[gone] = _GONE
        shape.state[node], shape.source[node] = _OPEN, shape.source[branch]
        for raised in pruner.listed[1 : _list_subtree(pruner, node)]:
            shape.state[raised], pruner.rows[raised] = _OPEN, sums[raised, _ROWS]
            for label in range(shape.n_classes):
                pruner.value[raised, label] = sums[raised, _CLASSES + label] / shape.scale


def _run_trials(
    shard: Shard, trials: Sequence[tuple[_Shape, Sample]], class_weights: np.ndarray | None
) -> list[np.ndarray]:
    found = []
    for shape, sample in trials:
        n_nodes = len(shape.state)
        sums = np.zeros((n_nodes, _CLASSES + shape.n_classes), np.int64)
        stack = np.empty((n_nodes + 1, 2), np.int64), np.empty(n_nodes + 1)
        for encoded, columns, weights in sampled_runs(shard, sample, class_weights):
            _send_rows(shape, Columns([columns]), encoded.labels.copy(), weights, *stack, sums)
        found.append(sums)
    return found


def _add_up(parts: list[list[np.ndarray]]) -> list[np.ndarray]:
    return [sum(same[1:], same[0]) for same in zip(*parts, strict=True)]


@kernel
def _send_rows(
    shape: _Shape,
    columns: Columns,
    labels: np.ndarray,
    weights: np.ndarray,
    pending: np.ndarray,
    portions: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Send each row to the nodes on trial that it reaches, and add it up below their branches."""
    state, layout, children = shape.state, columns.layout[0], shape.children
    for row in range(len(weights)):
        pending[0, 0], pending[0, 1], portions[0] = 0, 0, weights[row] * shape.scale
        n, lane = signed(weights[row] > 0), unsigned(_CLASSES + labels[row])
        while n:
            n -= 1
            node, tried, weight = unsigned(pending[n, 0]), pending[n, 1] > 0, portions[n]
            amount, known = signed(np.rint(weight)), 0
            while tried or state[node] != _SETTLED:
                if state[node] == _ON_TRIAL:
                    node, tried = unsigned(shape.heaviest[node]), True
                if tried:
                    sums[node, _ROWS] += 1
                    sums[node, _KNOWN] += known
                    sums[node, lane] += amount
                if shape.source[node] < 0:
                    break
                split = shape.splits[unsigned(shape.source[node])]
                column = layout[unsigned(split[0])]
                key = read_key(column[0] + row * column[1], column[2])
                if key == MISSING:
                    for child in children[split[3] : split[3] + split[4]]:
                        pending[n, 0], pending[n, 1] = child, tried
                        portions[n] = weight * shape.fraction[child]
                        n += shape.fraction[child] > 0
                    break
                if split[2] == 1:
                    key = signed(key >= shape.keys[unsigned(split[1])])
                elif split[2] > 1:
                    key = count_at_most(shape.keys[split[1] : split[1] + split[2]], key)
                node, known = unsigned(children[unsigned(split[3] + key)]), amount
