"""Writes finished nodes in preorder, in real units and with their thresholds placed."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np

from dtree.grow.nodes import NODE, Grown, require_rows
from dtree.grow.plan import Plan
from dtree.histogram.layout import SUM, WEIGHT, Layout, rows_of, scaled_error, value_of, weight_of
from dtree.native.jit import inline, kernel, subroutine
from dtree.native.machine import address_of, signed, unsigned
from dtree.native.struct import Bytes, Floats, Ints, Ints2D, Shorts, Struct
from dtree.splits.settings import Settings
from dtree.tree.keys import place_midpoints, significant_digits
from dtree.tree.packed import (
    Chunk,
    Packed,
    as_number,
    join_packed,
    most_bytes,
    put_node,
    put_part,
    put_split,
)
from dtree.tree.tree import COMPETITOR, HEAVIEST, SPLIT, SPREAD, STAY, SURROGATE

_CHUNK_BYTES = 100_000  # The buffer stays in the cache, and its copies need no pages of their own.


class Packer(Struct):
    layout: Layout
    settings: Settings
    worth_is_gain: bool
    nominal: Ints
    digits: Ints
    buffer: Bytes
    # What the buffer holds.
    n_bytes: int
    n_nodes: int
    n_leaves: int
    n_splits: int
    n_parts: int
    routed: Bytes
    is_faulty: bool  # Whether a node's rows were not its children's.
    # Of the next node's children.
    n_children: int
    rows_below: int
    heaviest: int
    most_weight: float
    # Scratch.
    values: Floats
    key: Ints
    tag: Shorts

    def __init__(self, plan: Plan) -> None:
        super().__init__(
            layout=plan.layout,
            settings=plan.settings,
            worth_is_gain=plan.primary.kind.worth_is_gain(),
            nominal=plan.schema.bins.nominal,
            digits=significant_digits(plan.schema.features),
            buffer=np.empty(_CHUNK_BYTES, np.uint8),
            routed=np.zeros(len(plan.schema.features), np.uint8),
            values=np.empty(len(plan.layout.unit)),
        )
        self.allocate(np.empty, 1, "key", "tag")

    def take(self) -> Packed:
        """Empty the buffer. If it is empty already, the next node must have been too large."""
        require_rows(not self.is_faulty)
        if not self.n_bytes:
            self.buffer = np.empty(2 * len(self.buffer), np.uint8)
        data = self.buffer[: self.n_bytes].tobytes()
        chunk = Chunk(data, self.n_nodes, self.n_splits, self.n_parts)
        taken = Packed((chunk,), self.n_leaves, as_number(self.routed))
        self.n_bytes = self.n_nodes = self.n_leaves = self.n_splits = self.n_parts = 0
        self.routed[:] = 0
        return taken

    def pack(self, grown: Grown, n_roots: int) -> list[Packed]:
        """The subtrees whose roots are the first nodes."""
        nodes, totals, splits, parts, grafts = grown
        source = _Source(nodes=nodes, totals=totals, splits=splits, parts=parts)
        source.allocate(np.zeros, len(nodes), "child", "after", "is_grafted")
        source.is_grafted[list(grafts or ())] = True
        _link(source)

        def pieces(node: int) -> Iterator[Packed]:
            while node >= 0:
                if grafts and node in grafts:
                    yield grafts[node]
                    node = int(source.after[node])
                else:
                    node = _pack_from(self, source, node)
                    yield self.take()

        return [join_packed(list(pieces(root))) for root in range(n_roots)]


class _Source(Struct):
    nodes: Annotated[np.ndarray, NODE, 1]
    totals: Ints2D
    splits: Annotated[np.ndarray, SPLIT, 1]
    parts: Ints2D
    # By node.
    child: Ints  # Its first, or 0.
    after: Ints  # The node that follows its subtree in preorder, or -1.
    is_grafted: Bytes


@inline
def has_room(packer: Packer, n_splits: int, n_parts: int) -> bool:
    n_bytes = most_bytes(signed(1), len(packer.values), n_splits, n_parts)
    return packer.n_bytes + n_bytes <= len(packer.buffer)


@inline
def note_child(packer: Packer, rows: int, weight: float) -> None:
    """Before a node is packed, give each of its children in turn."""
    is_heaviest = (packer.n_children == 0) | (weight > packer.most_weight)
    packer.heaviest += (packer.n_children - packer.heaviest) * is_heaviest
    packer.most_weight = max(packer.most_weight, weight)
    packer.rows_below += rows
    packer.n_children += 1


@inline
def _measure(packer: Packer, totals: np.ndarray, constant: float) -> tuple[float, float]:
    """A node's weight and impurity. Its value is left in `values`."""
    layout, criterion, values = packer.layout, packer.settings.criterion, packer.values
    if layout.counts_only:  # As `value_of`, in a loop that reads no more of the layout.
        units = layout.unit
        for quantity in range(len(values)):
            values[quantity] = totals[quantity] * units[quantity]
    else:
        for quantity in range(len(values)):
            values[quantity] = value_of(layout, totals, quantity)
    weight, spread = 0.0, criterion.impurity(criterion, values)
    for quantity in range(layout.n_classes):
        weight += values[quantity]
    if not layout.n_classes:
        weight, scale, pure = values[WEIGHT], 1 / layout.target_scale, constant == constant
        mean = values[SUM] / weight if weight > 0 else 0.0
        values[0] = constant if pure else mean * scale + layout.centre
        spread = 0.0 if pure else scaled_error(spread, scale, layout.power)
    return weight, spread / weight if weight > 0 else 0.0


@inline
def _put_split(packer: Packer, at: int, split: Any, missing: int, parts: np.ndarray) -> int:
    layout, gain, worth = packer.layout, split.gain, split.worth
    if not layout.n_classes and split.role != SURROGATE:
        gain = scaled_error(gain, 1 / layout.target_scale, layout.power)
        if packer.worth_is_gain:
            worth = scaled_error(worth, 1 / layout.target_scale, layout.power)
    is_cut = not packer.nominal[unsigned(split.feature)]
    at = put_split(at, split, missing, gain, worth, is_cut)
    for i in range(split.size):
        part = parts[unsigned(split.first + i)]
        key, tag = part[0], part[1]
        if is_cut:
            place_midpoints(part[1:], part, packer.digits[split.feature :], packer.key, packer.tag)
            key, tag = packer.key[0], signed(packer.tag[0])
        at = put_part(at, key, tag, is_cut)
    packer.n_parts += split.size
    packer.routed[unsigned(split.feature)] |= split.role != COMPETITOR
    return at


@subroutine
def pack_node(
    packer: Packer, totals: np.ndarray, constant: float, splits: np.ndarray, parts: np.ndarray
) -> None:
    """Where no missing value was met in training, they are sent down the heaviest branch.

    A node's rows must be its children's, but for those that it keeps or spreads.
    """
    start, rows = address_of(packer.buffer), rows_of(packer.layout, totals)
    weight, impurity = _measure(packer, totals, constant)
    at, value = start + packer.n_bytes, packer.values[: max(packer.layout.n_classes, 1)]
    at = put_node(at, packer.n_children, len(splits), rows, weight, value, impurity)
    packer.is_faulty |= rows < 0 or not weight >= 0
    for rank in range(len(splits)):
        missing = signed(splits[rank].missing)
        if missing == HEAVIEST:
            missing = STAY if rank else packer.heaviest
        if rank == 0 and packer.rows_below != rows:
            packer.is_faulty |= missing != (STAY if packer.rows_below < rows else SPREAD)
        at = _put_split(packer, at, splits[rank], missing, parts)
    packer.n_bytes, packer.n_nodes = at - start, packer.n_nodes + 1
    packer.n_leaves += len(splits) == 0
    packer.n_splits += len(splits)
    packer.n_children, packer.rows_below, packer.most_weight = 0, 0, 0.0


@kernel
def _link(source: _Source) -> None:
    nodes, child, after = source.nodes, source.child, source.after
    for node in range(len(nodes) - 1, -1, -1):
        parent = nodes[node].parent
        if parent >= 0:
            after[node], child[parent] = child[parent], node
    for node in range(len(nodes)):
        if not after[node]:
            after[node] = after[nodes[node].parent] if nodes[node].parent >= 0 else -1


@kernel
def _pack_from(packer: Packer, source: _Source, node: int) -> int:
    """Go on until the end, a grafted node or a full buffer. Returns the next node."""
    while node >= 0 and not source.is_grafted[node]:
        item, n_parts = source.nodes[node], 0
        splits = source.splits[item.first_split :][: item.n_splits]
        for split in splits:
            n_parts += split.size
        if not has_room(packer, len(splits), n_parts):
            break
        following = child = source.child[node] or source.after[node]
        while child != source.after[node]:
            totals = source.totals[child]
            note_child(packer, rows_of(packer.layout, totals), weight_of(packer.layout, totals))
            child = source.after[child]
        pack_node(packer, source.totals[node], item.constant, splits, source.parts)
        node = following
    return node
