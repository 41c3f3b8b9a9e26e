"""Sends many rows through small trees by testing every split, on a byte for each row.

A value becomes its rank among the model's cuts. A subtree's result is a vector with each row's
leaf in it, so a split is one comparison and one blend of its children's results. Those wait on a
stack while the splits are taken in reverse preorder.
"""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from dtree.native.jit import inline, kernel, subroutine
from dtree.native.machine import address_of, choose, peek, prefetch, signed, unsigned
from dtree.native.ranks import BATCH, N_EDGES, PLACES, TREE_SIZE, rank_batch
from dtree.native.struct import Bytes2D, Floats, Floats2D, Indices, Ints, Ints2D, Struct
from dtree.native.vectors import aligned, any_of, convert, load_lanes, store, where
from dtree.tree.keys import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    MISSING,
    MISSING_32,
    Columns,
    count_at_most,
    float_keys,
    key_floats,
    read_key,
)
from dtree.tree.routing import count_bits
from dtree.tree.tree import SPLIT, SURROGATE, Tree, integer_thresholds, offsets, runs

_ROWS = 512
_LEAVES = 256
_CUTS = 254  # In one ranking. The rank 255 is kept for missing values that go right.
_FEW_CUTS = 12  # These are quicker to compare one by one than to search.
_LEVELS = 63  # A split takes a test for every eight.
_WIDEST_FETCHED = 512  # Bytes in a matrix's row.
_AT_ONCE = 4  # Trees whose values are added in one loop.
# Which of a split's children are leaves. A _GATHER only adds some levels to the tile's first row.
_NO_LEAF, _LEFT_LEAF, _RIGHT_LEAF, _BOTH_LEAVES, _GATHER = range(5)
_TEST = np.dtype(
    [("bytes", np.uint32), *((n, np.uint8) for n in ("mask", "cut", "kind", "left", "right"))],
    align=True,
)
# What a pair of the tile's rows is made of. For a nominal column, `part` counts eights of levels.
_RANKING = np.dtype(
    [(name, np.int64) for name in ("column", "part", "n_levels", "first_cut", "n_cuts")]
)
Singles2D = Annotated[np.ndarray, np.float32, 2]


class Sweeper(Struct):
    rankings: Annotated[np.ndarray, _RANKING, 1]
    cuts: Ints
    edges: Singles2D  # (rankings, TREE_SIZE) The cuts, rounded, for `rank_batch`.
    # In groups of _AT_ONCE that add to the same outputs, filled up with trees that add nothing.
    trees: Ints  # Their numbers in the model, or -1.
    tests: Annotated[np.ndarray, _TEST, 1]
    test_runs: Ints2D
    first_leaf: Ints
    first_output: Ints
    values: Floats2D  # (outputs, leaves)
    nodes: Ints  # By leaf.


class _Tile(Struct):
    numbers: Annotated[np.ndarray, np.float32, 1]
    counts: Indices
    ranks: Bytes2D  # After the first, two rows a ranking: with missing lowest, and highest.
    stack: Bytes2D
    leaves: Bytes2D
    sums: Floats2D  # (outputs, rows)


def can_sweep(trees: Sequence[Tree]) -> bool:
    """Whether the trees are small, and each split has two branches, one of them for missing."""
    for tree in trees:
        if tree.n_nodes >= 2 * _LEAVES or (tree.splits["role"] == SURROGATE).any():
            return False
    splits = np.concatenate([tree.splits[tree.primaries] for tree in trees], dtype=SPLIT)
    n_levels = _count_levels(trees[0])[splits["feature"]]
    fits = (splits["n_branches"] == 2) & (splits["missing"] >= 0) & (n_levels <= _LEVELS)
    return len(splits) > 0 and bool(fits.all())


def _count_levels(tree: Tree) -> np.ndarray:
    return np.maximum(count_bits(tree.features) - 1, 0)


def build_sweeper(
    trees: Sequence[Tree],
    values: Sequence[np.ndarray],
    first_output: Sequence[int],
    as_floats: Sequence[int] = (),
) -> Sweeper:
    """As `build_router`, for trees that pass `can_sweep`."""
    is_leaf = np.concatenate([tree.is_leaf for tree in trees])
    size, before = np.concatenate([tree.size for tree in trees]), offsets(is_leaf)
    roots = offsets(np.array([tree.n_nodes for tree in trees]))
    inner = np.flatnonzero(~is_leaf)
    owner = np.searchsorted(roots, inner, "right") - 1
    splits = np.concatenate([tree.splits[tree.primaries] for tree in trees], dtype=SPLIT)
    splits["first"] += offsets(np.array([len(tree.keys) for tree in trees]))[owner]
    keys = np.concatenate([*(tree.keys for tree in trees), [0]])
    tags = np.concatenate([*(tree.tags for tree in trees), [0]])

    sweeper = Sweeper()
    tests, of_split = _make_tests(sweeper, trees[0], splits, keys, tags, as_floats)
    decides = tests["kind"] != _GATHER
    for name, child in (("right", inner + 1 + size[inner + 1]), ("left", inner + 1)):
        tests[name][decides] = (before[child] - before[roots[owner]])[of_split[decides]]
        tests["kind"][decides] = 2 * tests["kind"][decides] + is_leaf[child][of_split[decides]]
    order = np.lexsort([-of_split, owner[of_split]])
    starts = np.searchsorted(owner[of_split[order]], np.arange(len(trees) + 1))

    outputs, places = np.asarray(first_output), []
    for output in np.unique(outputs):
        alike = np.flatnonzero(outputs == output)
        places += [*alike, *[-1] * (-len(alike) % _AT_ONCE)]
    sweeper.trees, sweeper.tests = np.array(places), tests[order]
    sweeper.test_runs = np.vstack([np.column_stack([starts[:-1], starts[1:]]), [0, 0]])[places]
    sweeper.first_leaf, sweeper.first_output = before[roots][places], outputs[places]
    nothing = np.full((1, values[0].shape[1]), -0.0)
    sweeper.values = np.concatenate([np.concatenate(values)[is_leaf], nothing]).T
    sweeper.nodes = np.flatnonzero(is_leaf) - np.repeat(roots[:-1], np.diff(before[roots]))
    return sweeper


def _make_tests(
    sweeper: Sweeper,
    tree: Tree,
    splits: np.ndarray,
    keys: np.ndarray,
    tags: np.ndarray,
    as_floats: Sequence[int],
) -> tuple[np.ndarray, np.ndarray]:
    """Give the sweeper its rankings. Returns the tests, and the split that each is of."""
    rankings: list[tuple[int, ...]] = []
    all_cuts, rounded, tests, of_split = [keys[:0]], [np.empty(0)], [], []
    by_feature, n_levels = np.argsort(splits["feature"], kind="stable"), _count_levels(tree)
    used, starts = np.unique(splits["feature"][by_feature], return_index=True)
    n_cuts = 0
    for column, (feature, chosen) in enumerate(
        zip(used.tolist(), np.split(by_feature, starts[1:]), strict=True)
    ):
        own, first = splits[chosen], len(rankings)
        if n_levels[feature]:
            masks = _level_masks(own, keys, tags, n_levels[feature])
            rankings += [(column, part, n_levels[feature], 0, 0) for part in range(masks.shape[1])]
            found = _level_tests(masks, first).ravel()
            chosen = np.repeat(chosen, len(found) // len(own))
        else:
            has_cut = own["size"] > 0
            parts = own["first"][has_cut]
            cuts, is_float = keys[parts], tree.features[feature].kind == "float"
            if feature in as_floats:
                cuts, is_float = float_keys(integer_thresholds(cuts, tags[parts])), True
            place = np.zeros(len(own), np.int64)
            cuts, place[has_cut] = np.unique(cuts, return_inverse=True)
            for part in range(max(-(-len(cuts) // _CUTS), 1)):
                n = min(len(cuts) - part * _CUTS, _CUTS)
                rankings.append((column, part, 0, n_cuts + part * _CUTS, n))
            all_cuts.append(cuts)
            rounded.append(key_floats(cuts) if is_float else cuts - 0.5)
            n_cuts += len(cuts)
            found = np.zeros(len(own), _TEST)
            found["bytes"] = (1 + 2 * (first + place // _CUTS) + own["missing"]) * _ROWS
            found["mask"], found["cut"] = 255, np.where(has_cut, place % _CUTS, _CUTS)
        tests.append(found)
        of_split.append(chosen)
    sweeper.rankings, sweeper.cuts = np.array(rankings, _RANKING), np.concatenate(all_cuts)
    sweeper.edges = _search_trees(sweeper.rankings, np.concatenate(rounded))
    return np.concatenate(tests), np.concatenate(of_split)


def _level_masks(splits: np.ndarray, keys: np.ndarray, tags: np.ndarray, n: int) -> np.ndarray:
    """For each split, bytes whose bits are the branches of missing and then of the n levels."""
    branches = np.repeat(splits["missing"][:, None] > 0, n + 1, axis=1)
    parts = runs(splits["first"], splits["size"])
    owners = np.repeat(np.arange(len(splits)), splits["size"])
    known = (keys[parts] >= 0) & (keys[parts] < n)
    branches[owners[known], keys[parts[known]] + 1] = tags[parts[known]]
    return np.packbits(branches, axis=1, bitorder="little")


def _level_tests(masks: np.ndarray, first: int) -> np.ndarray:
    """(splits, tests). More than a byte of levels is gathered in the tile's first row."""
    n = masks.shape[1]
    tests = np.zeros((len(masks), n + (n > 1)), _TEST)
    tests["mask"] = 255
    tests["bytes"][:, :n], tests["mask"][:, :n] = (1 + 2 * (first + np.arange(n))) * _ROWS, masks
    tests["kind"][:, :-1], tests["left"][:, 1:-1] = _GATHER, 255  # `left` masks what is there.
    return tests


def _search_trees(rankings: np.ndarray, rounded: np.ndarray) -> np.ndarray:
    """Spare places hold NaN, which no value reaches."""
    rank, trees = np.arange(N_EDGES), aligned((len(rankings), TREE_SIZE), np.float32)
    at = np.where(rank < rankings["n_cuts"][:, None], rankings["first_cut"][:, None] + rank, -1)
    with np.errstate(over="ignore"):
        trees[:, PLACES] = np.append(rounded, np.nan)[at]
    return trees


def sweep(sweeper: Sweeper, columns: Sequence[np.ndarray], sums: Any, ends: Any) -> None:
    """Add the trees' predictions to `sums` or, if it has columns, put their nodes in `ends`."""
    tile = _Tile()
    tile.allocate(aligned, _ROWS, "numbers", "counts")
    tile.allocate(aligned, (1 + 2 * len(sweeper.rankings), _ROWS), "ranks")
    tile.allocate(aligned, (_LEAVES // 2 + 1, _ROWS), "stack")
    tile.allocate(aligned, (_AT_ONCE, _ROWS), "leaves")
    tile.allocate(aligned, (sums.shape[1], _ROWS), "sums")
    _sweep(sweeper, Columns([columns]), tile, sums, ends)


@inline
def _round_run(address: int, stride: int, storage: int, out: np.ndarray) -> None:
    for i in range(len(out)):
        at = address + i * stride
        if storage == FLOAT32:
            out[i] = peek(at, np.float32)
        elif storage == FLOAT64:
            out[i] = peek(at, np.float64)
        else:
            value = peek(at, np.int32) if storage == INT32 else peek(at, np.int64)
            is_missing = value == (MISSING_32 if storage == INT32 else MISSING)
            out[i] = choose(is_missing, np.nan, np.float64(value))


@subroutine
def _read_rounded(address: int, stride: int, storage: int, out: np.ndarray) -> None:
    """Values as float32, which keeps their order but for ties."""
    if stride == 4 and storage == FLOAT32:  # With constant strides these loops vectorise.
        _round_run(address, signed(4), signed(FLOAT32), out)
    elif stride == 4 and storage == INT32:
        _round_run(address, signed(4), signed(INT32), out)
    elif stride == 8 and storage == FLOAT64:
        _round_run(address, signed(8), signed(FLOAT64), out)
    elif stride == 8 and storage == INT64:
        _round_run(address, signed(8), signed(INT64), out)
    else:
        _round_run(address, stride, storage, out)


@subroutine
def _rank(sweeper: Sweeper, tile: _Tile, i: int, n: int, source: tuple[int, int, int]) -> None:
    """Fill a ranking's rows from the rounded values, and read again those that tie with a cut."""
    edges, numbers, counts = address_of(sweeper.edges[i]), tile.numbers, tile.counts
    low, high, ranking = tile.ranks[2 * i + 1], tile.ranks[2 * i + 2], sweeper.rankings[i]
    cuts = sweeper.cuts[ranking.first_cut :][: ranking.n_cuts]
    for first in range(0, n, BATCH):
        batch = address_of(numbers) + 4 * first
        values = load_lanes(batch, np.float32, BATCH)
        if len(cuts) > _FEW_CUTS:
            has_ties = rank_batch(edges, batch, address_of(counts), np.float32)
            ranks = convert(load_lanes(address_of(counts), np.int32, BATCH), np.uint8)
        else:
            ranks = ties = convert(values < values, np.uint8)
            for cut in range(len(cuts)):
                edge = sweeper.edges[i, PLACES[cut]]
                ranks, ties = where(values >= edge, cut + 1, ranks), where(values == edge, 1, ties)
            has_ties = any_of(ties > 0)
        store(address_of(low) + first, ranks)
        store(address_of(high) + first, where(values == values, ranks, 255))
        for row in range(first, min(first + BATCH, n) if has_ties else first):
            if low[row] and sweeper.edges[i, PLACES[low[row] - 1]] == numbers[row]:
                key = read_key(source[0] + row * source[1], source[2])
                low[row] = high[row] = count_at_most(cuts, key)


@subroutine
def _mark_levels(numbers: np.ndarray, n_levels: int, part: int, out: np.ndarray) -> None:
    for row in range(len(numbers)):
        is_level = (numbers[row] >= 0) & (numbers[row] < np.float32(n_levels))
        bit = np.int32(choose(is_level, numbers[row], np.float32(-1))) + 1 - 8 * part
        out[row] = choose((bit >= 0) & (bit < 8), 1 << (bit & 7), 0)


@inline
def _passes(ranks: int, test: Any) -> Any:
    return (load_lanes(ranks + test.bytes, np.uint8, _ROWS) & test.mask) > test.cut


@subroutine
def _find_leaves(sweeper: Sweeper, tile: _Tile, tree: int, out: np.ndarray) -> None:
    ranks, top = address_of(tile.ranks), address_of(tile.stack)
    found = load_lanes(top, np.uint8, _ROWS) & 0
    for i in range(sweeper.test_runs[tree, 0], sweeper.test_runs[tree, 1]):
        test = sweeper.tests[unsigned(i)]
        if test.kind == _BOTH_LEAVES:
            store(top, found)
            left = (found & 0) + test.left
            found, top = where(_passes(ranks, test), test.right, left), top + _ROWS
        elif test.kind < _LEFT_LEAF:
            top -= _ROWS
            found = where(_passes(ranks, test), load_lanes(top, np.uint8, _ROWS), found)
        elif test.kind < _RIGHT_LEAF:
            found = where(_passes(ranks, test), found, test.left)
        elif test.kind < _GATHER:
            found = where(_passes(ranks, test), test.right, found)
        else:
            kept = load_lanes(ranks, np.uint8, _ROWS) & test.left
            store(ranks, kept | (load_lanes(ranks + test.bytes, np.uint8, _ROWS) & test.mask))
    store(address_of(out), found)


@subroutine
def _add_values(leaves: np.ndarray, firsts: np.ndarray, values: Floats, out: Floats) -> None:
    """In the trees' order, so that a sum has the digits that it has by any other way."""
    a, b, c, d = values[firsts[0] :], values[firsts[1] :], values[firsts[2] :], values[firsts[3] :]
    first, total, row = address_of(leaves), address_of(out), 0
    while row < len(out):
        at, place = first + row, total + 8 * row
        own = peek(place, np.float64) + a[peek(at, np.uint8)] + b[peek(at + _ROWS, np.uint8)]
        store(place, own + c[peek(at + 2 * _ROWS, np.uint8)] + d[peek(at + 3 * _ROWS, np.uint8)])
        row += 1


@kernel
def _sweep(
    sweeper: Sweeper, columns: Columns, tile: _Tile, sums: np.ndarray, ends: np.ndarray
) -> None:
    origin, row_bytes = columns.layout[0, 0, 0], columns.layout[0, 0, 1]
    n_lines = (8 < row_bytes <= _WIDEST_FETCHED) * (
        _ROWS // 64 * row_bytes // len(sweeper.trees) + 1
    )
    for start in range(0, len(sums), _ROWS):
        n, ahead = min(_ROWS, len(sums) - start), origin + (start + _ROWS) * row_bytes
        for i in range(len(sweeper.rankings)):
            ranking = sweeper.rankings[i]
            layout = columns.layout[0, ranking.column]
            address, stride, storage = layout[0] + start * layout[1], layout[1], layout[2]
            if ranking.part == 0:
                _read_rounded(address, stride, storage, tile.numbers[:n])
                for line in range(n * stride, 2 * n * stride * (stride <= 8), 64):
                    prefetch(address + line)
            if ranking.n_levels:
                _mark_levels(
                    tile.numbers[:n], ranking.n_levels, ranking.part, tile.ranks[2 * i + 1]
                )
            else:
                _rank(sweeper, tile, i, n, (address, stride, storage))
        for output in range(sums.shape[1]):
            for row in range(n):
                tile.sums[output, row] = sums[unsigned(start + row), output]
        for first in range(0, len(sweeper.trees), _AT_ONCE):
            for k in range(_AT_ONCE):
                for _ in range(n_lines):  # Memory works while the trees are swept.
                    prefetch(ahead)
                    ahead += 64
                tree, leaves = sweeper.trees[first + k], tile.leaves[k]
                _find_leaves(sweeper, tile, first + k, leaves)
                nodes = sweeper.nodes[sweeper.first_leaf[first + k] :]
                for row in range(n if ends.shape[1] and tree >= 0 else 0):
                    ends[unsigned(start + row), unsigned(tree)] = nodes[leaves[row]]
            for output in range(len(sweeper.values) if sums.shape[1] else 0):
                out = tile.sums[sweeper.first_output[first] + output][:n]
                _add_values(tile.leaves, sweeper.first_leaf[first:], sweeper.values[output], out)
        for output in range(sums.shape[1]):
            for row in range(n):
                sums[unsigned(start + row), output] = tile.sums[output, row]
