"""Counts the rows of every node of a given subtree in one pass.

A tile of rows goes down all the levels while its codes are in the cache, and is added only to the
nodes where it ends. Most steps look a code up in the node's table. The general rule takes the
others: a missing value, a level that the split does not list, or a bin with a cut inside it.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from dtree.data.bins import Bins, bin_of
from dtree.data.blocks import Rows
from dtree.engine.dataset import Shard
from dtree.grow.level_wise.frontier import Frontier
from dtree.grow.level_wise.moving import Members, PassState
from dtree.grow.plan import Plan
from dtree.histogram.layout import Layout
from dtree.histogram.row_stats import TILE, RowStats, load_row_stats
from dtree.native.jit import inline, kernel, subroutine
from dtree.native.machine import add_words, address_of, choose, peek, prefetch, signed, unsigned
from dtree.native.struct import Bytes, Floats2D, Indices, Ints, Ints2D, Shorts, Struct
from dtree.tree.keys import locate, merge_ranges, read_key
from dtree.tree.routing import branch_of
from dtree.tree.tree import COMPETITOR, SPLIT, STAY, SURROGATE, Tree, offsets

# A code leads to table[origin + code], once it is clipped to the codes from `low` to `high`.
_STEP = np.dtype(
    [("origin", np.int64), ("byte", np.int32), *((name, np.uint16) for name in ("low", "high"))]
)
_UNSURE = STAY - 1


class Counts(NamedTuple):
    totals: np.ndarray  # (nodes, stats)
    known: np.ndarray  # The same for the rows that came by the value of the parent's feature.
    ranges: np.ndarray  # (nodes, 2) Two of the node's targets, which differ unless all are alike.
    routed: np.ndarray  # (splits,) The rows that each surrogate sent on.


class CodeMap(Struct):
    """A tree in terms of codes."""

    bins: Bins
    split_start: Ints
    splits: Annotated[np.ndarray, SPLIT, 1]
    keys: Ints
    tags: Shorts
    child_start: Ints
    children: Ints
    is_inner: Bytes
    all_stay: bool  # Whether every missing value stays in its node, and so needs no deciding.
    steps: Annotated[np.ndarray, _STEP, 1]
    masks: Indices
    table: Indices  # The child that a code leads to, or the node itself if the code cannot tell.


class Sums(Struct):
    ended: Ints2D  # By node: the rows that go no further,
    ranges: Floats2D  # the least and greatest of their targets,
    strayed: Ints2D  # and the rows that came to it although the parent's feature could not tell.
    routed: Ints


class Tile(Struct):
    row_stats: RowStats
    stride: int  # From one row's row_stats to the next's.
    codes: Ints  # Each row's address.
    at: Indices
    moving: Indices
    undecided: Indices


def sweep(frontier: Frontier, plan: Plan, tree: Tree) -> Counts:
    """Send down the rows of the frontier's only node. Any that a node would spread stay in it."""
    laid = frontier.runner.share(map_of(tree, plan.schema.bins))
    sums = frontier.reduce(_merge, _count_shards, laid)
    totals = tree.over_subtrees(np.add, sums.ended)
    least, greatest = map(tree.over_subtrees, (np.minimum, np.maximum), sums.ranges.T)
    return Counts(totals, totals - sums.strayed, np.column_stack([least, greatest]), sums.routed)


def without_codes(bins: Bins) -> np.ndarray:
    """A mask of the categories that have too many levels for a code each."""
    return (bins.nominal > 0) & (bins.lossy > 0)


def map_of(tree: Tree, bins: Bins) -> CodeMap:
    child_start, children = tree.child_runs
    laid = CodeMap(
        bins=bins,
        split_start=tree.split_start,
        splits=tree.splits,
        keys=tree.keys,
        tags=tree.tags,
        child_start=child_start,
        children=children,
        is_inner=~tree.is_leaf,
        all_stay=(tree.can_stop | tree.is_leaf).all() and SURROGATE not in tree.splits["role"],
        steps=np.zeros(tree.n_nodes, _STEP),
        masks=bins.mask[tree.split_feature],
    )
    _bracket_cuts(laid)
    starts = offsets(laid.steps["high"] - laid.steps["low"].astype(np.int64) + 1)
    laid.steps["origin"], laid.table = starts[:-1] - laid.steps["low"], np.zeros(starts[-1])
    _fill_table(laid)
    return laid


def new_buffers(laid: CodeMap, layout: Layout) -> tuple[Tile, Sums]:
    ended, strayed = np.zeros((2, len(laid.steps), layout.n_stats), np.int64)
    ranges = np.tile([np.inf, -np.inf], (len(laid.steps), 1))
    sums = Sums(ended=ended, ranges=ranges, strayed=strayed, routed=np.zeros(len(laid.splits)))
    scratch = {name: np.zeros(TILE + 1) for name in ("codes", "at", "moving", "undecided")}
    return Tile(row_stats=RowStats(layout), **scratch), sums


def _count_shards(shards: list[Shard], planted: PassState, plan: Plan, laid: CodeMap) -> Sums:
    tile, sums = new_buffers(laid, plan.layout)
    for shard, state in zip(shards, planted[0], strict=True):
        _sweep(laid, plan.layout, shard.block.open(), state.open(), tile, sums)
    return sums


def _merge(parts: list[Sums]) -> Sums:
    return Sums(
        ended=sum(part.ended for part in parts),
        ranges=merge_ranges([part.ranges for part in parts]),
        strayed=sum(part.strayed for part in parts),
        routed=sum(part.routed for part in parts),
    )


@kernel
def _bracket_cuts(laid: CodeMap) -> None:
    """Codes beyond the bins next to a node's cuts go as those do, so its table leaves them out."""
    bins = laid.bins
    for node in range(len(laid.steps)):
        if laid.is_inner[node]:
            step, split = laid.steps[node], laid.splits[laid.split_start[node]]
            feature = signed(split.feature)
            first = bins.start[feature]
            low, high = first + 1, bins.start[feature + 1] - 1
            if split.size and not bins.nominal[feature]:
                low = max(low, bin_of(bins, feature, laid.keys[split.first]) - 1)
                high = min(high, bin_of(bins, feature, laid.keys[split.first + split.size - 1]) + 1)
            step.byte = bins.byte[feature]
            step.low, step.high = min(low, high) - first, high - first


@inline
def _branch_of_bin(laid: CodeMap, split: Any, code: int) -> int:
    """The branch of all the values in a bin; STAY if they have none, and _UNSURE if they differ."""
    bins = laid.bins
    at, nominal = bins.start[split.feature] + code, bins.nominal[split.feature]
    branch = branch_of(split, laid.keys, laid.tags, nominal, bins.low[at])
    if bins.low[at] < bins.high[at]:
        highest = branch_of(split, laid.keys, laid.tags, nominal, bins.high[at])
        return choose((branch == highest) & (nominal == 0), branch, _UNSURE)
    return branch


@kernel
def _fill_table(laid: CodeMap) -> None:
    for node in range(len(laid.steps)):
        step = laid.steps[node]
        for code in range(step.low, step.high + 1 if laid.is_inner[node] else 0):
            branch = _branch_of_bin(laid, laid.splits[laid.split_start[node]], code)
            child = laid.children[laid.child_start[node] + branch] if branch >= 0 else node
            laid.table[step.origin + code] = child


@inline
def _add_row(layout: Layout, tile: Tile, row: int, totals: np.ndarray, node: int) -> None:
    target = address_of(totals) + 8 * (node * layout.n_stats + tile.row_stats.stat[row])
    add_words(target, address_of(tile.row_stats.words) + row * tile.stride, layout.width)


@inline
def _branch_of_row(laid: CodeMap, rows: Rows, split: Any, codes: int, position: int) -> int:
    bins, feature = laid.bins, signed(split.feature)
    code = peek(codes + bins.byte[feature], np.uint16) & bins.mask[feature]
    branch = _branch_of_bin(laid, split, code) if code else STAY
    if branch != _UNSURE:
        return branch
    address, storage = locate(rows.raw, feature, position)
    nominal = signed(bins.nominal[feature])
    return branch_of(split, laid.keys, laid.tags, nominal, read_key(address, storage))


@subroutine
def _decide(
    laid: CodeMap, layout: Layout, rows: Rows, indices: np.ndarray, tile: Tile, sums: Sums,
    n_undecided: int, n_moving: int,
) -> int:  # fmt: skip
    """Take the undecided rows one step by the general rule, and return how many are now moving."""
    for row in tile.undecided[:n_undecided]:
        node = tile.at[row]
        if peek(tile.codes[row] + laid.steps[node].byte, np.uint16) & laid.masks[node]:
            feature = signed(laid.splits[laid.split_start[node]].feature)
            prefetch(locate(rows.raw, feature, signed(indices[row]))[0])
    for row in tile.undecided[:n_undecided]:
        node, codes, position = tile.at[row], tile.codes[row], signed(indices[row])
        primary = laid.split_start[node]
        branch = _branch_of_row(laid, rows, laid.splits[primary], codes, position)
        is_stray = branch == STAY
        for index in range(primary + 1, laid.split_start[node + 1]):
            if branch == STAY and laid.splits[index].role != COMPETITOR:
                branch = _branch_of_row(laid, rows, laid.splits[index], codes, position)
                sums.routed[index] += branch != STAY
        branch = laid.splits[primary].missing if branch == STAY else branch
        if branch >= 0:
            child = tile.at[row] = laid.children[laid.child_start[node] + branch]
            tile.moving[n_moving] = row
            n_moving += laid.is_inner[child]
            if is_stray:
                _add_row(layout, tile, signed(row), sums.strayed, child)
    return n_moving


@subroutine
def _step(laid: CodeMap, tile: Tile, n: int) -> tuple[int, int]:
    """Take n rows one step by their codes. Returns how many are undecided, and how many go on."""
    steps, masks, table, is_inner = laid.steps, laid.masks, laid.table, laid.is_inner
    codes, at, moving, undecided = tile.codes, tile.at, tile.moving, tile.undecided
    n_undecided = n_moving = unsigned(0)
    least_undecided = signed(laid.all_stay)
    for i in range(n):
        row = moving[unsigned(i)]
        node = at[row]
        step = steps[node]
        code = signed(peek(codes[row] + step.byte, np.uint16) & masks[node])
        child = table[unsigned(step.origin + min(max(code, step.low), step.high))]
        stuck = (code == 0) | (child == node)
        at[row], moving[n_moving], undecided[n_undecided] = choose(stuck, node, child), row, row
        n_moving += unsigned(is_inner[child] & ~stuck)
        n_undecided += unsigned(stuck & (code >= least_undecided))
    return signed(n_undecided), signed(n_moving)


@subroutine
def descend(
    laid: CodeMap, layout: Layout, rows: Rows, indices: np.ndarray, shares: np.ndarray, tile: Tile,
    sums: Sums,
) -> None:  # fmt: skip
    """Take a tile's rows from the nodes in `tile.at` as far as they go, and load their stats."""
    origin, row_bytes, n_moving = address_of(rows.codes), rows.codes.shape[1], signed(0)
    for row in range(len(indices)):
        tile.codes[row], tile.moving[n_moving] = origin + indices[row] * row_bytes, row
        n_moving += laid.is_inner[tile.at[row]]
        prefetch(tile.codes[row])
    tile.stride = load_row_stats(layout, rows, indices, shares, tile.row_stats)
    while n_moving:
        n_undecided, n_moving = _step(laid, tile, n_moving)
        n_moving = _decide(laid, layout, rows, indices, tile, sums, n_undecided, n_moving)
    for row in range(0 if layout.n_classes else len(indices)):
        seen, target = sums.ranges[tile.at[row]], rows.targets[indices[row]]
        seen[0], seen[1] = min(seen[0], target), max(seen[1], target)


@kernel
def _sweep(
    laid: CodeMap, layout: Layout, rows: Rows, members: Members, tile: Tile, sums: Sums
) -> None:
    for start in range(0, len(members.indices), TILE):
        indices = members.indices[start : start + TILE]
        for row in range(len(indices)):
            tile.at[row] = 0
        descend(laid, layout, rows, indices, members.shares[start : start + TILE], tile, sums)
        for row in range(len(indices)):
            _add_row(layout, tile, row, sums.ended, signed(tile.at[row]))
