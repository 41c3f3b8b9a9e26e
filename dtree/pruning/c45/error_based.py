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

from dtree.engine.dataset import Dataset
from dtree.engine.merging import add_up, each
from dtree.grow.plan import Sample
from dtree.native.jit import inline, kernel, subroutine
from dtree.native.struct import Floats, Floats2D, Ints, Struct
from dtree.pruning.c45.subtree_raising import (
    CLASSES,
    GONE,
    KNOWN,
    ON_TRIAL,
    OPEN,
    ROWS,
    SETTLED,
    Shape,
    run_trials,
)
from dtree.tree.tree import Tree, offsets

_LEEWAY, _TOLERANCE, _SAME_WEIGHT = 0.1, 1e-6, 1e-9


class _Pruner(Struct):
    shape: Shape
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
    """Every split must be one cut, or have a branch for each level."""
    pruners = [_start(tree, confidence, raises) for tree in trees]
    while due := [i for i, pruner in enumerate(pruners) if _settle(pruner)]:
        trials = tuple((pruners[i].shape, samples[i]) for i in due)
        found = dataset.reduce(run_trials, each(add_up), trials, class_weights)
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
            tree.keys[primaries["first"]],
            nominal[primaries["feature"]],
            offsets(primaries["n_branches"])[:-1],
            primaries["n_branches"],
        ]
    )
    shape = Shape(
        state=np.full(n, OPEN),
        source=np.where(tree.is_leaf, -1, np.arange(n)),
        heaviest=np.zeros(n),
        fraction=np.append(1, tree.weight[1:] / tree.weight[tree.parent[1:]]),
        splits=splits,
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
    kept = np.flatnonzero(shape.state != GONE)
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
            shape.state[gone] = GONE
        shape.source[node], as_tree = -1, as_leaf
    elif as_branch < as_tree + _LEEWAY + _TOLERANCE:
        return False
    shape.state[node], pruner.errors[node] = SETTLED, as_tree
    return True


@kernel
def _settle(pruner: _Pruner) -> bool:
    """Settle every node that needs no rows, and say whether any is on trial."""
    shape, waiting = pruner.shape, False
    for node in range(len(shape.state) - 1, -1, -1):
        if shape.state[node] == OPEN and shape.source[node] < 0:
            shape.state[node] = SETTLED
            pruner.errors[node] = _leaf_errors(pruner, pruner.value[node], 1.0)
        elif shape.state[node] == OPEN:
            split, ready, most = shape.splits[shape.source[node]], True, 0.0
            for child in shape.children[split[3] : split[3] + split[4]]:
                ready &= shape.state[child] == SETTLED
                weight = 0.0
                for own in pruner.value[child]:
                    weight += own
                if weight > most - _TOLERANCE:
                    shape.heaviest[node], most = child, weight
            # A leaf that is raised is the node as a leaf.
            if ready and pruner.raises and shape.source[shape.heaviest[node]] >= 0:
                shape.state[node] = ON_TRIAL
            elif ready:
                _decide(pruner, node, np.inf)
        waiting |= shape.state[node] == ON_TRIAL
    return waiting


@subroutine
def _share_out(shape: Shape, node: int, sums: np.ndarray) -> bool:
    """Set the children's fractions from a trial, and say whether the trial had used the same."""
    split, known, spread, same = shape.splits[shape.source[node]], 0, 0, True
    children = shape.children[split[3] : split[3] + split[4]]
    for child in children:
        known += sums[child, KNOWN]
    for weight in sums[node, CLASSES:]:
        spread += weight
    for child in children:
        fraction = sums[child, KNOWN] / known if known else 1 / len(children)
        error = abs(fraction - shape.fraction[child]) * (spread - known)
        same &= error <= _SAME_WEIGHT * max(shape.scale, spread)
        shape.fraction[child] = fraction
    return same


@kernel
def _judge_trials(pruner: _Pruner, sums: np.ndarray) -> None:
    shape = pruner.shape
    for node in range(len(shape.state)):
        if shape.state[node] != ON_TRIAL:
            continue
        branch, as_branch, same = shape.heaviest[node], 0.0, True
        for tried in pruner.listed[: _list_subtree(pruner, branch)]:
            if shape.source[tried] >= 0:
                same &= _share_out(shape, tried, sums)
            else:
                as_branch += _leaf_errors(pruner, sums[tried, CLASSES:], shape.scale)
        if not same or _decide(pruner, node, as_branch):
            continue
        for gone in pruner.listed[: _list_subtree(pruner, node)]:
            shape.state[gone] = GONE
        shape.state[node], shape.source[node] = OPEN, shape.source[branch]
        for raised in pruner.listed[1 : _list_subtree(pruner, node)]:
            shape.state[raised], pruner.rows[raised] = OPEN, sums[raised, ROWS]
            for label in range(shape.n_classes):
                pruner.value[raised, label] = sums[raised, CLASSES + label] / shape.scale
