"""Grows deep trees on bin edges, as `grower` would, at a fraction of the cost for each node.

Each row's row_stats are rounded once, into a record. A split moves its node's records from one of
two buffers to the other. A node is packed as soon as it is met, so only those beside the path to it
are held, and they stay in the cache.
"""

from collections.abc import Iterable

import numpy as np

from dtree.criteria.quadratic import Quadratic
from dtree.data.blocks import Rows
from dtree.engine.memory import working_array
from dtree.grow.nodes import Nodes, add_child, can_split, gains_enough
from dtree.grow.packing import Packer, has_room, note_child, pack_node
from dtree.grow.plan import Plan
from dtree.histogram.layout import Layout, weight_of
from dtree.histogram.row_stats import TILE, RowStats, load_row_stats, target_range
from dtree.histogram.table import ROWS, set_node
from dtree.native.jit import inline, kernel, subroutine
from dtree.native.machine import add_words, address_of, choose, peek, signed, unsigned
from dtree.native.struct import Bytes, Ints, Ints2D, Ints3D, Struct
from dtree.native.vectors import WIDTH, aligned, copy_words
from dtree.splits.categories import best_subset
from dtree.splits.rules import feature_seed, ties
from dtree.splits.search import Search, can_draw, draw_features, load_feature, start_node
from dtree.splits.threshold.simd import (
    CODES,
    LEFT_LEVELS,
    STAT,
    WORDS,
    SimdSearch,
    bin_middles,
    draw_levels,
    gather_codes,
    most_numeric_bins,
    search_simd,
)
from dtree.tree.packed import Packed, join_packed
from dtree.tree.tree import PRIMARY

_MOST_BINS = 1024
_FAR = 2**32
_SPARE_NODES = 256


def _row_words(layout: Layout) -> int:
    return layout.words * (1 if layout.n_classes else 3)


def _record_words(layout: Layout) -> int:
    return 1 << _row_words(layout).bit_length()


def suits(plan: Plan, max_rows: int, n_bytes: int) -> bool:
    """Whether these trees can be grown here, in this much memory, and are the quicker for it."""
    schema, settings, layout = plan.schema, plan.settings, plan.primary.layout
    if (
        schema.is_exact
        or schema.request.missing not in ("learn", "impute", "drop")
        or plan.primary.kind is not Search
        or settings.criterion.cut_gains is not Quadratic.cut_gains
        or layout.words > 2
        or settings.n_ranked > 1
        or settings.max_leaf_nodes
        or settings.needs_gain
        or len(settings.directions)
    ):
        return False
    search = plan.primary.describe(schema)
    # With few nodes and all features, subtracting histograms saves more.
    n_leaves = min(2 ** min(settings.max_depth, 62), schema.n_used / settings.min_samples_leaf)
    return (
        (settings.max_features < len(schema.features) or 500 * n_leaves > schema.n_used)
        and max_rows * (16 * _record_words(layout) + CODES) <= n_bytes
        and most_numeric_bins(search) <= _MOST_BINS
        and search.most_bins <= LEFT_LEVELS
        and not (settings.random_cuts and not (np.abs(bin_middles(search)) < 1e300).all())
    )


class _State(Struct):
    simd: SimdSearch
    nodes: Nodes  # The root, and then pairs of siblings.
    packer: Packer
    rows: Rows
    row_stats: RowStats
    records: Ints3D  # (2, rows, words)
    row_words: int
    is_unweighted: bool
    stack: Ints2D  # [node, first record, stop, buffer]
    n_stacked: int
    place: Ints  # By feature: where it is among those of `simd`.
    gathered: int  # The place of the first feature whose codes are at hand.
    # For nominal features, by bin. That of missing values has how many there are, and their side.
    levels: Ints
    n_levels: Ints  # By feature.
    sides: Bytes
    above: int  # The empty bins between the last cut and the next value; _FAR if there is none.


class SimdGrower:
    """Reusable for any nodes with at most `max_rows` of these rows."""

    def __init__(self, plan: Plan, rows: Rows, max_rows: int) -> None:
        layout, bins = plan.primary.layout, plan.schema.bins
        histograms = working_array(np.zeros, (1, len(bins.low), layout.bin_stats))
        search = plan.primary.start(plan.schema, histograms)
        search.marked = True
        simd = SimdSearch(search, max_rows)
        simd.rows, simd.row_bytes = rows.codes.ctypes.data, rows.codes.shape[1]
        simd.record_bytes = 8 * _record_words(layout)
        nodes = Nodes(plan.settings, layout, plan.layout)
        nodes.reserve(0, 1, search.most_bins)
        self.state = _State(
            simd=simd,
            nodes=nodes,
            packer=Packer(plan),
            rows=rows,
            row_stats=RowStats(layout),
            records=aligned((2, max_rows, _record_words(layout)), np.int64),
            is_unweighted=layout.counts_only and plan.class_weights is None,
            row_words=_row_words(layout),
            stack=np.empty((max_rows + 2, 4), np.int64),
            place=np.zeros(len(bins.mask), np.int64),
            n_levels=np.zeros(len(bins.mask), np.int64),
            levels=np.zeros(len(bins.low), np.int64),
            sides=np.zeros(len(bins.low), np.uint8),
        )

    def grow(
        self,
        roots: np.ndarray,
        totals: np.ndarray,
        members: Iterable[tuple[np.ndarray, np.ndarray]],
    ) -> list[Packed]:
        """`members` gives each root's indices and shares."""
        state, nodes, grown = self.state, self.state.nodes, []
        for root, (indices, shares) in enumerate(members):
            nodes.n, pieces = 0, []
            nodes.append(roots[root : root + 1], totals[root : root + 1])
            _plant(state, indices, shares)
            while state.n_stacked:
                nodes.reserve(_SPARE_NODES)
                _grow(state)
                pieces.append(state.packer.take())
            grown.append(join_packed(pieces))
        return grown


@kernel
def _plant(state: _State, indices: np.ndarray, shares: np.ndarray) -> None:
    row_stats, layout = state.row_stats, state.nodes.layout
    for start in range(0, len(indices), TILE):
        tile, records = indices[start : start + TILE], state.records[0][start:]
        stride = (
            load_row_stats(layout, state.rows, tile, shares[start : start + TILE], row_stats) // 8
        )
        for i in range(len(tile)):
            records[i, 0] = signed(tile[i]) | (row_stats.stat[i] << 32)
        for word in range(state.row_words):
            for i in range(len(tile)):
                records[i, 1 + word] = row_stats.words[unsigned(i * stride + word)]
    state.n_stacked = 0
    _push(state, signed(0), signed(0), len(indices), signed(0))


@inline
def _push(state: _State, node: int, start: int, stop: int, buffer: int) -> None:
    top = state.stack[unsigned(state.n_stacked)]
    top[0], top[1], top[2], top[3] = node, start, stop, buffer
    state.n_stacked += 1


@subroutine
def _search_levels(state: _State, lane: int, feature: int) -> float:
    """The gain of a nominal feature's best division, which is kept in `levels` and `sides`."""
    simd, search = state.simd, state.simd.search
    bins, table, histogram, marks = search.bins, search.table, search.histograms[0], search.marks
    first, codes = bins.start[feature], address_of(simd.codes) + 2 * lane
    target, bin_bytes, width = address_of(histogram), histogram.strides[0], search.layout.bin_width
    record, size = simd.records, simd.record_bytes
    for i in range(simd.n):
        at = first + peek(codes + i * CODES, np.uint16)
        stat = peek(record + STAT, np.uint32)
        add_words(target + at * bin_bytes + 8 * stat, record + WORDS, width)
        marks[unsigned(at)], record = 1, record + size
    n, gain, side = load_feature(search, signed(0), feature), -1.0, 0
    levels, sides = state.levels[first:], state.sides
    levels[0], state.n_levels[feature] = table.missing[ROWS], n
    for g in range(n):
        levels[1 + g] = table.groups[g]
    if n + table.n_sides > 2 and n:
        seed = feature_seed(search.seeds[0], feature)
        gain, side = best_subset(table, search.layout, search.settings, histogram, n, seed)
    for g in range(n + 1):
        at = unsigned(levels[g] if g else first)
        sides[at], marks[at] = table.sides[unsigned(g - 1)] if g else 1 - side, 0
        histogram[at, 0] = histogram[at, histogram.shape[1] - 1] = 0
        for stat in range(1, histogram.shape[1] - 1):
            histogram[at, stat] = 0
    return gain


@subroutine
def _list_levels(state: _State, lane: int, feature: int) -> None:
    """Keep in `levels` and `sides` the division that a random cut has marked in its codes."""
    simd, search, sides = state.simd, state.simd.search, state.sides
    first, codes = search.bins.start[feature], address_of(simd.codes) + 2 * lane
    for i in range(simd.n):
        code = peek(codes + i * CODES, np.uint16)
        at = unsigned(first + (code & LEFT_LEVELS))
        search.marks[at], sides[at] = 1, code > LEFT_LEVELS
    state.n_levels[feature] = n = load_feature(search, signed(0), feature)
    for g in range(n):
        state.levels[unsigned(first + 1 + g)] = at = search.table.groups[g]
        search.marks[unsigned(at)] = 0
    search.marks[first] = 0


@inline
def _choose_feature(state: _State, node: int) -> int:
    """Search the node as `search_node` does, and return the feature that wins, or -1."""
    simd, search, totals = state.simd, state.simd.search, state.nodes.totals[node]
    order, gains, nominal = search.order[0], search.best[0], search.bins.nominal
    start_node(search, signed(0), totals, state.nodes.items[node].seed)
    set_node(search.table, search.layout, totals)
    best, first = -1.0, 0
    while best < 0 and can_draw(search, signed(0)):
        first = draw_features(search, signed(0))
        # Those that are searched in vectors come first, in their order.
        n, n_drawn = signed(0), search.n_drawn[0] - first
        last = n_drawn - 1
        for i in range(first, first + n_drawn):
            feature = order[unsigned(i)]
            is_apart = (nominal[unsigned(feature)] > 0) & (not search.settings.random_cuts)
            place = choose(is_apart, last, n)
            simd.features[unsigned(place)], state.place[unsigned(feature)] = feature, place
            n, last = n + 1 - is_apart, last - is_apart
        for start in range(0, n_drawn, WIDTH):
            stop, state.gathered = min(start + WIDTH, n_drawn), start
            gather_codes(simd, start, stop - start)
            if start < n:
                search_simd(simd, start, min(n, stop) - start)
            for i in range(max(start, n), stop):
                simd.best[i] = _search_levels(state, i - start, simd.features[i])
        for i in range(n_drawn):
            gains[unsigned(simd.features[i])] = simd.best[i]
            best = max(best, simd.best[i])
    winner = -1
    for i in range(search.n_drawn[0] - 1, first - 1, -1):
        feature = order[unsigned(i)]
        winner = choose(ties(gains[unsigned(feature)], best), feature, winner)
    return winner


@inline
def _move(state: _State, codes: int, cut: int, side: int, target: int, words: int) -> int:
    """Copy the records that go left to the start of `target`, and the others to its end."""
    record, n, size = state.simd.records, state.simd.n, 8 * words
    left, right, lowest = target, target + (n - 1) * size, 1 - side
    above = unsigned(_FAR)
    for i in range(n):
        code = signed(peek(codes + i * CODES, np.uint16))
        goes_left = unsigned(code - lowest) <= unsigned(cut - lowest)
        copy_words(left, record, words)
        copy_words(right, record, words)
        step = signed(goes_left) * size
        left, right, record = left + step, right + step - size, record + size
        above = min(above, unsigned(code - cut - 1))
    state.above = above
    return (left - target) // size


@inline
def _split(state: _State, node: int, feature: int, target: int) -> int:
    """Record the feature's split and move the rows. Returns how many go left, or 0 if too weak."""
    simd, search = state.simd, state.simd.search
    nodes, splits = state.nodes, state.nodes.splits
    bins, place, split = search.bins, state.place[feature], splits.items[0]
    first, nominal = bins.start[feature], bins.nominal[feature]
    parts = splits.parts
    split.gain = split.worth = search.best[0, feature] if nominal else simd.gain[place]
    if not gains_enough(nodes, node, split):
        return 0
    lane = place - state.gathered
    if lane < 0:
        lane = signed(0)
        gather_codes(simd, place, signed(1))
        if nominal and search.settings.random_cuts:
            draw_levels(simd, lane, feature)
    if nominal and not search.settings.random_cuts:
        n_missing, missing = state.levels[first], signed(state.sides[first])
        codes, sides, cut, side = simd.codes, state.sides[first:], 0, 1
        for i in range(simd.n):
            codes[unsigned(i), unsigned(lane)] = sides[codes[unsigned(i), unsigned(lane)]]
    else:
        cut, side = simd.cut[place] >> 1, simd.cut[place] & 1
        n_missing, missing = simd.n_missing[place], 1 - side
        if nominal:
            _list_levels(state, lane, feature)
    column = address_of(simd.codes) + 2 * lane
    if simd.record_bytes == 16:
        n_left = _move(state, column, cut, side, target, signed(2))
    else:
        n_left = _move(state, column, cut, side, target, simd.record_bytes >> 3)
    if nominal:
        split.size = state.n_levels[feature]
        for g in range(split.size):
            at = unsigned(state.levels[unsigned(first + 1 + g)])
            parts[g, 0], parts[g, 1] = bins.low[at], state.sides[at]
    else:
        split.size = state.above < _FAR
        skipped = 0 if search.settings.random_cuts else state.above
        parts[0, 0] = bins.low[unsigned(first + cut + (1 + skipped) * split.size)]
        parts[0, 1] = bins.high[unsigned(first + cut)]
    split.feature, split.n_branches, split.first = feature, 2, 0
    split.role, split.reverse, split.rows = PRIMARY, False, simd.n - n_missing
    split.missing = missing if n_missing else search.settings.fallback
    nodes.items[node].first_split = 0
    return n_left


@inline
def _make_children(
    state: _State, node: int, start: int, middle: int, stop: int, buffer: int
) -> None:
    nodes, records, first = state.nodes, state.records[unsigned(buffer)], state.nodes.n
    for branch in range(2):
        own = records[middle:stop] if branch else records[start:middle]
        low, high = target_range(state.rows, own[:, 0])
        add_child(nodes, node, branch, low, high)
    smaller = signed(stop - middle < middle - start)
    begin, end = choose(smaller > 0, middle, start), choose(smaller > 0, stop, middle)
    whole, part = nodes.totals[unsigned(node)], nodes.totals[unsigned(first + smaller)]
    rest = nodes.totals[unsigned(first + 1 - smaller)]
    for stat in range(len(part)):
        part[stat] = 0
    for word in range(state.row_words):
        for i in range(begin, end):
            record = records[unsigned(i)]
            part[unsigned((record[0] >> 32) + word)] += record[1 + word]
    for stat in range(len(part)):
        rest[stat] = whole[stat] - part[stat]
    for branch in range(2):
        n, totals = stop - middle if branch else middle - start, nodes.totals[first + branch]
        note_child(state.packer, n, n if state.is_unweighted else weight_of(nodes.plain, totals))
    _push(state, first + 1, middle, stop, buffer)
    _push(state, first, start, middle, buffer)


@kernel
def _grow(state: _State) -> None:
    """Work through the stack until it is empty or a buffer is full."""
    simd, nodes, splits = state.simd, state.nodes, state.nodes.splits
    while state.n_stacked and has_room(state.packer, signed(1), len(splits.parts)):
        top = state.stack[unsigned(state.n_stacked - 1)]
        node, start, stop, buffer = top[0], top[1], top[2], top[3]
        nodes.n = node + 1 + (node & 1)
        if nodes.n + 2 > len(nodes.items):
            return
        state.n_stacked, n_left = state.n_stacked - 1, 0
        simd.records, simd.n = address_of(state.records[buffer, start]), stop - start
        feature = _choose_feature(state, node) if simd.n > 1 and can_split(nodes, node) else -1
        if feature >= 0:
            n_left = _split(state, node, feature, address_of(state.records[1 - buffer, start]))
            if n_left:
                _make_children(state, node, start, start + n_left, stop, 1 - buffer)
        totals, constant = nodes.totals[unsigned(node)], nodes.items[unsigned(node)].constant
        pack_node(state.packer, totals, constant, splits.items[: min(n_left, 1)], splits.parts)
