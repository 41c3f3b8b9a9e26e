"""Counts a tree that shares rows among its branches, in one pass.

A node's shares depend on all the rows that reach it, but where a row goes does not: it takes every
branch of a split that cannot route it. Its route to a node is the set of depths at which that
happened, and all the rows of one route have the same share there. So the pass sums whole rows by
node and route, and the shares are worked out from those few sums afterwards, from the root down.
"""

from dataclasses import replace

import numpy as np

from dtree.data.blocks import Rows
from dtree.editor.rows.node_counts import CodeMap, Counts, Sums, Tile, descend, map_of, new_buffers
from dtree.editor.surgery import without_splits
from dtree.engine.dataset import Shard
from dtree.grow.level_wise.frontier import Frontier
from dtree.grow.level_wise.moving import Members, PassState
from dtree.grow.plan import Plan
from dtree.histogram.layout import Layout, decode, plan_layout
from dtree.histogram.row_stats import TILE
from dtree.native.jit import inline, kernel, subroutine
from dtree.native.machine import add_words, address_of, prefetch, signed, unsigned
from dtree.native.numerics import copy_to, zero
from dtree.native.struct import Floats, Indices, Ints, Ints2D, Struct
from dtree.tree.keys import merge_ranges
from dtree.tree.tree import COMPETITOR, SPREAD, STAY, Tree

# Neither follows the memory limit, which must not choose between two ways of rounding.
_SLOT_BITS = 19
_MOST_WORDS = 2**21
_STACK = 2**15  # Rows. Above this they are taken one at a time, so depth first.
_GOLDEN = 0x1E37_79B9_7F4A_7C15  # For Fibonacci hashing.

_Found = tuple[np.ndarray, np.ndarray, np.ndarray]  # Keys, their totals, and each node's range.


class _Routes(Struct):
    """A key is a node's number, with a bit above it for each depth that could not route the row."""

    missing: Ints  # By node: where such a row goes,
    bit: Ints  # and the bit that it gets.
    node_mask: int
    whole_rows: bool


class _Cells(Struct):
    """Totals by key, of the rows that go no further or that the key's node cannot route."""

    slots: Indices  # A hash table of the cells' numbers, from 1.
    keys: Ints
    totals: Ints2D
    n: int
    # A stack of the rows that have yet to go on, each from its key's node.
    indices: Indices
    shares: Floats
    starts: Ints
    # The same of the tile under way.
    tile_indices: Indices
    tile_shares: Floats
    tile_starts: Ints


def count_by_route(
    frontier: Frontier, plan: Plan, tree: Tree, whole_rows: bool, shares: np.ndarray | None
) -> Counts | None:
    """As `count_rows`. None if the rows take too many routes to keep apart."""
    node_bits = tree.n_nodes.bit_length()
    if node_bits + tree.depth.max() > 61:
        return None
    n_splits, tree = len(tree.splits), without_splits(tree, tree.splits["role"] == COMPETITOR)
    missing, splits = np.full(tree.n_nodes, STAY), tree.splits.copy()
    missing[~tree.is_leaf], splits["missing"] = tree.splits["missing"][tree.primaries], STAY
    bits = 1 << (node_bits + tree.depth.astype(np.int64))
    routes = _Routes(missing=missing, bit=bits, node_mask=2**node_bits - 1, whole_rows=whole_rows)
    layout = plan.layout
    if whole_rows:  # They need fewer words.
        layout = plan_layout(plan.schema)
        layout = layout if plan.class_weights is None else layout.reweighted(plan.class_weights)
    laid = map_of(replace(tree, splits=splits), plan.schema.bins)
    # Alone, a row puts no more on the stack than the branches along one path.
    room = _STACK + (TILE + int(tree.depth.max())) * int(tree.n_children.max())
    given = frontier.runner.share((laid, layout, routes, room))
    found = frontier.reduce(_merge, _count_shards, given)
    if found is None:
        return None
    keys, totals, ranges = found
    words = totals[:, :: layout.words][:, : max(layout.n_classes, 1)]
    sums = _share_out(
        tree, keys & routes.node_mask, keys >> node_bits, words & layout.count_mask,
        decode(layout, totals)[1], missing == SPREAD, shares,
    )  # fmt: skip
    reached, known = (_encode(plan.layout, own) for own in sums)
    ranges = np.column_stack(list(map(tree.over_subtrees, (np.minimum, np.maximum), ranges.T)))
    ranges[~reached.any(axis=1)] = np.inf, -np.inf
    return Counts(reached, known, ranges, np.zeros(n_splits, np.int64))


def _share_out(
    tree: Tree, nodes: np.ndarray, routes: np.ndarray, rows: np.ndarray, values: np.ndarray,
    spreads: np.ndarray, given: np.ndarray | None,
) -> np.ndarray:  # fmt: skip
    """(2, nodes, columns) For all of a node's rows, and for those that its parent could route: the
    count that goes with each weight, and then the quantities."""
    n_weights = rows.shape[1]
    cells = np.hstack([rows, values])
    sums = np.zeros((2, tree.n_nodes, cells.shape[1]))
    sums[:, 0] = cells[routes == 0].sum(axis=0)
    for depth in range(1, tree.depth.max() + 1):
        if not (deep := tree.depth[nodes] >= depth).all():
            nodes, routes, cells = nodes[deep], routes[deep], cells[deep]
        level = np.flatnonzero(tree.depth == depth)
        through = level[np.searchsorted(level, np.arange(tree.n_nodes), "right") - 1][nodes]
        # A row that a node below could not route is in one cell there, and in more further down.
        last = routes >> (depth - 1)
        np.add.at(sums[1], through[last == 0], cells[last == 0])
        weights = sums[1, :, n_weights : 2 * n_weights].sum(axis=1)
        siblings = tree.sum_of_children(weights)[tree.parent]
        shares = weights / np.where(siblings > 0, siblings, 1) if given is None else given
        unrouted = np.flatnonzero(last & 1)
        factors = np.where(spreads[tree.parent], shares, 1)[through[unrouted], None]
        cells[unrouted, :n_weights] *= factors > 0
        cells[unrouted, n_weights:] *= factors
        sums[0, level] = sums[1, level]
        np.add.at(sums[0], through[last == 1], cells[last == 1])
    return sums


def _encode(layout: Layout, sums: np.ndarray) -> np.ndarray:
    """The totals that hold these counts and quantities."""
    n_weights = max(layout.n_classes, 1)
    rest = sums[:, n_weights:] / np.where(layout.unit > 0, layout.unit, 1)
    totals = np.zeros((len(sums), layout.n_stats // layout.words, layout.words), np.int64)
    words = totals[:, : rest.shape[1]]
    for word in reversed(range(layout.words)):
        words[:, :, word] = digits = np.rint(rest / layout.places[:, word])
        rest = rest - digits * layout.places[:, word]
    words[:, :, 0] <<= layout.shift
    words[:, :n_weights, 0] += sums[:, :n_weights].astype(np.int64)
    return totals.reshape(len(sums), -1)


def _capacity(n_stats: int) -> int:
    return min(2 ** (_SLOT_BITS - 1), _MOST_WORDS // n_stats)


def _count_shards(
    shards: list[Shard], planted: PassState, plan: Plan, given: tuple[CodeMap, Layout, _Routes, int]
) -> _Found | None:
    laid, layout, routes, room = given
    (tile, sums), capacity = new_buffers(laid, layout), _capacity(layout.n_stats)
    cells = _Cells(
        slots=np.zeros(2**_SLOT_BITS, np.uint32),
        keys=np.empty(capacity + TILE, np.int64),
        totals=np.zeros((capacity + TILE, layout.n_stats), np.int64),
        indices=np.empty(room, np.uint32),
        shares=np.empty(room),
        starts=np.empty(room, np.int64),
        **{f"tile_{name}": np.zeros(TILE) for name in ("indices", "shares", "starts")},
    )
    for shard, state in zip(shards, planted[0], strict=True):
        _sweep(laid, layout, routes, shard.block.open(), state.open(), tile, sums, cells)
    if cells.n > capacity:
        return None
    return cells.keys[: cells.n].copy(), cells.totals[: cells.n].copy(), sums.ranges


def _merge(parts: list[_Found | None]) -> _Found | None:
    found = [part for part in parts if part is not None]
    if len(found) < len(parts):
        return None
    keys, totals = (np.concatenate([part[i] for part in found]) for i in (0, 1))
    order = keys.argsort()
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    if len(firsts) > _capacity(totals.shape[1]):
        return None
    totals = np.add.reduceat(totals[order], firsts)
    return keys[order[firsts]], totals, merge_ranges([part[2] for part in found])


@inline
def _slot_of(key: int) -> int:
    return (key * _GOLDEN >> (63 - _SLOT_BITS)) & (2**_SLOT_BITS - 1)


@inline
def _cell_of(cells: _Cells, key: int) -> int:
    slot = _slot_of(key)
    while cells.slots[unsigned(slot)]:
        cell = signed(cells.slots[unsigned(slot)]) - 1
        if cells.keys[unsigned(cell)] == key:
            return cell
        slot = (slot + 1) & (2**_SLOT_BITS - 1)
    cells.keys[cells.n] = key
    cells.n += 1
    cells.slots[slot] = cells.n
    return cells.n - 1


@subroutine
def _add_tile(layout: Layout, routes: _Routes, tile: Tile, cells: _Cells, n: int) -> None:
    keys, at, stat = cells.tile_starts, tile.at, tile.row_stats.stat
    slots, route_mask = address_of(cells.slots), ~routes.node_mask
    for row in range(n):
        keys[row] = keys[row] & route_mask | signed(at[row])
        prefetch(slots + 4 * _slot_of(keys[row]))
    totals, words = address_of(cells.totals), address_of(tile.row_stats.words)
    n_stats, stride, width = layout.n_stats, tile.stride, layout.width
    for row in range(n):
        cell = _cell_of(cells, keys[row])
        add_words(totals + 8 * (cell * n_stats + stat[row]), words + row * stride, width)


@subroutine
def _push(laid: CodeMap, routes: _Routes, tile: Tile, cells: _Cells, n: int, top: int) -> int:
    """Stack the rows of the tile that go on, once for each branch. Returns the new height."""
    at, going, missing, n_going = tile.at, tile.moving, routes.missing, unsigned(0)
    for row in range(n):
        going[n_going] = row
        n_going += unsigned(missing[at[row]] != STAY)
    indices, shares, starts, children = cells.indices, cells.shares, cells.starts, laid.children
    for row in going[:n_going]:
        node = signed(at[row])
        way, first, stop = missing[node], laid.child_start[node], laid.child_start[node + 1]
        if way != SPREAD:
            first, stop = first + way, first + way + 1
        route = cells.tile_starts[row] - node + routes.bit[node]
        index, share = cells.tile_indices[row], cells.tile_shares[row]
        for child in range(first, stop):
            place = unsigned(top)
            indices[place], shares[place] = index, share
            starts[place] = route + children[unsigned(child)]
            top += 1
    return top


@kernel
def _sweep(
    laid: CodeMap, layout: Layout, routes: _Routes, rows: Rows, members: Members, tile: Tile,
    sums: Sums, cells: _Cells,
) -> None:  # fmt: skip
    done, top, indices, taken = signed(0), signed(0), cells.tile_indices, cells.tile_starts
    while (top or done < len(members.indices)) and cells.n + TILE <= len(cells.keys):
        # Tiles are of new rows or of waiting ones, which stay in the cache if they are few.
        fresh = top < TILE and done < len(members.indices)
        n = min(TILE, len(members.indices) - done if fresh else top) if top <= _STACK else 1
        if fresh:
            copy_to(indices, members.indices[done : done + n])
            copy_to(cells.tile_shares, members.shares[done : done + n])
            zero(taken)
            done += n
        else:
            top -= n
            copy_to(indices, cells.indices[top : top + n])
            copy_to(cells.tile_shares, cells.shares[top : top + n])
            copy_to(taken, cells.starts[top : top + n])
        at, node_mask = tile.at, routes.node_mask
        for row in range(n):
            at[row] = taken[row] & node_mask
        shares = cells.tile_shares[: 0 if routes.whole_rows else n]
        descend(laid, layout, rows, indices[:n], shares, tile, sums)
        _add_tile(layout, routes, tile, cells, n)
        top = _push(laid, routes, tile, cells, n, top)
