"""Turns grown nodes into trees: preorder, real units and placed thresholds."""

import heapq
from typing import Annotated, Any

import numpy as np

from dtree.data.bins import keys_of
from dtree.grow.nodes import NODE, Grown, require_rows
from dtree.grow.plan import Plan
from dtree.histogram.layout import SUM, WEIGHT, Layout, rows_of, scaled_error, value_of
from dtree.native.jit import inline, kernel
from dtree.native.machine import unsigned
from dtree.native.struct import Floats, Floats2D, Indices, Ints, Ints2D, Shorts, Struct
from dtree.splits.settings import Settings
from dtree.tree.keys import place_midpoints, significant_digits
from dtree.tree.tree import HEAVIEST, SPLIT, SPREAD, STAY, SURROGATE, Tree, heaviest, runs


class _Source(Struct):
    nodes: Annotated[np.ndarray, NODE, 1]
    totals: Ints2D
    splits: Annotated[np.ndarray, SPLIT, 1]
    parts: Ints2D
    layout: Layout
    settings: Settings
    worth_is_gain: bool
    nominal: Ints
    digits: Ints
    sizes: Indices  # By node: it and its descendants,
    position: Indices  # and its place in preorder, tree after tree.
    order: Indices  # The inverse of `position`.
    # Scratch.
    values: Floats
    branch_weights: Floats


class _Arrays(Struct):
    """Those of a `Tree`. Each is written once, in place: fresh memory costs more than the work."""

    parent: Annotated[np.ndarray, np.int32, 1]
    rows: Ints
    weight: Floats
    value: Floats2D
    impurity: Floats
    split_start: Ints
    splits: Annotated[np.ndarray, SPLIT, 1]
    keys: Ints
    tags: Shorts


def assemble(plan: Plan, grown: Grown, n_trees: int) -> list[Tree]:
    """The trees whose roots are the first nodes."""
    source = _Source(
        **grown._asdict(),
        layout=plan.layout,
        settings=plan.settings,
        worth_is_gain=plan.primary.kind.worth_is_gain(),
        nominal=plan.schema.bins.nominal,
        digits=significant_digits(plan.schema.features),
        values=np.empty(len(plan.layout.unit)),
        branch_weights=np.empty(2**15),
    )
    source.allocate(np.empty, len(grown.nodes), "sizes", "position", "order")
    _preorder(source)
    return [_tree(plan, source, root) for root in range(n_trees)]


def _tree(plan: Plan, source: _Source, root: int) -> Tree:
    n_nodes, (n_splits, n_parts) = int(source.sizes[root]), _count_splits(source, root)
    arrays = _Arrays(value=np.empty((n_nodes, max(plan.layout.n_classes, 1))))
    arrays.allocate(np.empty, n_nodes, "parent", "rows", "weight", "impurity")
    arrays.allocate(np.empty, n_nodes + 1, "split_start")
    arrays.allocate(np.empty, n_splits, "splits")
    arrays.allocate(np.empty, n_parts, "keys", "tags")
    require_rows(_write(source, root, arrays))
    tree = Tree(plan.schema.features, **arrays.__getstate__())
    _follow_fills(tree, plan.schema.fills)
    return _best_first(tree, plan.settings.max_leaf_nodes) if plan.settings.max_leaf_nodes else tree


def _follow_fills(tree: Tree, fills: dict[int, Any]) -> None:
    """Send missing values where the value that stood in for them went."""
    for feature, fill in fills.items():
        numbers = np.flatnonzero(tree.splits["feature"] == feature)
        parts = runs(tree.splits["first"][numbers], tree.splits["size"][numbers])
        owners, key = np.repeat(numbers, tree.splits["size"][numbers]), keys_of(np.array([fill]))
        if tree.features[feature].kind == "nominal":
            listed = tree.keys[parts] == key
            tree.splits["missing"][owners[listed]] = tree.tags[parts][listed]
        else:
            passed = np.bincount(owners[tree.keys[parts] <= key], minlength=len(tree.splits))
            tree.splits["missing"][numbers] = passed[numbers]


def _best_first(tree: Tree, max_leaves: int) -> Tree:
    """Replay growth that always splits the leaf with the highest gain."""
    collapsed, n_leaves = ~tree.is_leaf, 1

    def entry(node: int) -> tuple[float, int]:
        return -tree.splits["gain"][tree.split_start[node]], node

    waiting = [entry(0)] if collapsed[0] else []
    while waiting:
        node = heapq.heappop(waiting)[1]
        children = tree.children(node)
        n_leaves += len(children) - 1
        if n_leaves > max_leaves:
            break
        collapsed[node] = False
        for child in children:
            if collapsed[child]:
                heapq.heappush(waiting, entry(child))
    return tree.collapse(collapsed)


@kernel
def _preorder(source: _Source) -> None:
    nodes, sizes, position, order = source.nodes, source.sizes, source.position, source.order
    for node in range(len(nodes)):
        sizes[node] = 1
    for node in range(len(nodes) - 1, -1, -1):
        if nodes[node].parent >= 0:
            sizes[nodes[node].parent] += sizes[node]
    free, next_root = order, 0  # Until the end, `order` holds each node's next child's position.
    for node in range(len(nodes)):
        parent = nodes[node].parent
        if parent < 0:
            position[node] = next_root
            next_root += sizes[node]
        else:
            position[node] = free[parent]
            free[parent] += sizes[node]
        free[node] = position[node] + 1
    for node in range(len(nodes)):
        order[position[node]] = node


@kernel
def _count_splits(source: _Source, root: int) -> tuple[int, int]:
    """A tree's splits, and their parts."""
    n_splits = n_parts = 0
    for node in source.order[source.position[root] :][: source.sizes[root]]:
        item = source.nodes[node]
        n_splits += item.n_splits
        for index in range(item.first_split, item.first_split + item.n_splits):
            n_parts += source.splits[index].size
    return n_splits, n_parts


@inline
def _write_statistics(source: _Source, node: int, out: _Arrays, at: int) -> None:
    layout, settings, totals, values = (
        source.layout,
        source.settings,
        source.totals[node],
        source.values,
    )
    for quantity in range(len(values)):
        values[quantity] = value_of(layout, totals, quantity)
    weight, spread = 0.0, settings.criterion.impurity(settings.criterion, values)
    for quantity in range(layout.n_classes):
        weight, out.value[at, quantity] = weight + values[quantity], values[quantity]
    if not layout.n_classes:
        weight, scale = values[WEIGHT], 1 / layout.target_scale
        constant = source.nodes[node].constant
        mean = values[SUM] / weight if weight > 0 else 0.0
        pure = constant == constant
        out.value[at, 0] = constant if pure else mean * scale + layout.centre
        spread = 0.0 if pure else scaled_error(spread, scale, layout.power)
    out.rows[at], out.weight[at] = rows_of(layout, totals), weight
    out.impurity[at] = spread / weight if weight > 0 else 0.0


@inline
def _write_split(source: _Source, index: int, out: _Arrays, at: int, first: int) -> None:
    out.splits[at] = source.splits[index]
    split, scale = out.splits[at], 1 / source.layout.target_scale
    if not source.layout.n_classes and split.role != SURROGATE:
        split.gain = scaled_error(split.gain, scale, source.layout.power)
        if source.worth_is_gain:
            split.worth = scaled_error(split.worth, scale, source.layout.power)
    for i in range(split.size):
        part, to = source.parts[unsigned(split.first + i)], unsigned(first + i)
        if source.nominal[split.feature]:
            out.keys[to], out.tags[to] = part[0], part[1]
        else:
            digits = source.digits[split.feature :]
            place_midpoints(part[1:], part, digits, out.keys[to:], out.tags[to:])
    split.first = first


@kernel
def _write(source: _Source, root: int, out: _Arrays) -> bool:
    start, n_splits, n_parts = source.position[root], 0, 0
    order, starts = source.order[start:][: len(out.parent)], out.split_start
    for at in range(len(order)):
        item = source.nodes[order[at]]
        out.parent[at] = np.int64(source.position[item.parent]) - start if at else -1
        starts[at] = n_splits
        _write_statistics(source, order[at], out, at)
        for index in range(item.first_split, item.first_split + item.n_splits):
            _write_split(source, index, out, n_splits, n_parts)
            n_splits, n_parts = n_splits + 1, n_parts + source.splits[index].size
    starts[len(order)] = n_splits
    return _settle(source, order, out)


@inline
def _settle(source: _Source, order: np.ndarray, out: _Arrays) -> bool:
    """Where no missing value was met in training, send them down the heaviest branch.

    Returns whether each node's rows are its children's, but for those that it keeps or spreads.
    """
    starts, holds = out.split_start, True
    for at in range(len(order)):
        holds &= out.rows[at] >= 0 and out.weight[at] >= 0
        if starts[at] == starts[at + 1]:
            continue
        split, child, below = out.splits[starts[at]], at + 1, 0
        for branch in range(split.n_branches):
            source.branch_weights[branch], below = out.weight[child], below + out.rows[child]
            child += source.sizes[order[child]]
        if split.missing == HEAVIEST:
            split.missing = heaviest(source.branch_weights[: split.n_branches])
        holds &= below >= out.rows[at] or split.missing == STAY
        holds &= below <= out.rows[at] or split.missing == SPREAD
        for other in out.splits[starts[at] + 1 : starts[at + 1]]:
            other.missing = STAY if other.missing == HEAVIEST else other.missing
    return holds
