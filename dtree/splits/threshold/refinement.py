"""Looks inside the bins that might hide a better cut: finer bins first, then the values.

A round is `ask`, `collect` on all the node's rows wherever they are, and `resolve`. What a round
holds is bounded by the capacity of `Found`, never by the number of rows.
"""

from typing import Any

import numpy as np

from dtree.data.blocks import Rows
from dtree.histogram.counting import AHEAD, Counter
from dtree.histogram.row_stats import TILE, load_row_stats
from dtree.histogram.table import MAX_WINDOW_GROUPS, accumulate, set_feature, set_node
from dtree.native.jit import inline, kernel, subroutine
from dtree.native.machine import (
    add_words,
    address_of,
    choose,
    lowest_bit,
    nonzero_bits,
    peek,
    prefetch,
    signed,
    unsigned,
)
from dtree.native.numerics import copy_to, sort_spread, zero
from dtree.native.struct import Bytes, Floats, Indices, Ints, Ints2D, Struct
from dtree.splits.gains import bound_groups, score_cuts
from dtree.splits.search import (
    Search,
    Windows,
    could_matter,
    load_constraints,
    note_groups,
    update_bar,
)
from dtree.tree.keys import LARGEST, MISSING, gather_keys, key_number

_RUN = 4096  # Rows whose codes stay in the cache from one feature to the next.
_FEWEST_BINS, _MOST_BINS = 16, 1024
_CACHED_BINS = 2**17  # Past this many finer bins in a round, each row would miss the cache.
# Room for windows that lets the last one be divided, again and again, down to single values.
RESERVE = 1024


class Found(Struct):
    """The groups inside some windows. An empty one has low > high."""

    low: Ints
    high: Ints
    stats: Ints2D
    filled: Ints  # By window: the rows met so far, if it takes a group per row.
    # `collect` adds the rows that it meets in the windows' bins, while there is room.
    met: Indices
    met_shares: Floats
    n_met: int
    # Scratch.
    first_window: Ints  # By bin: one past the index of its first window; 0 if it has none.
    stop_window: Ints
    features: Ints
    picked: Indices
    shares: Floats
    places: Ints
    keys: Ints
    hits: Ints2D
    is_met: Bytes

    def __init__(self, capacity: int, n_windows: int, histogram_shape: tuple[int, int]) -> None:
        n_bins, n_stats = histogram_shape
        super().__init__()
        self.allocate(np.empty, capacity, "low", "high")
        self.allocate(np.empty, (capacity, n_stats), "stats")
        self.allocate(np.empty, n_windows, "filled")
        self.allocate(np.zeros, n_bins, "first_window", "stop_window", "features")
        self.allocate(np.empty, TILE, "picked", "shares", "keys")
        self.allocate(np.empty, (TILE, 2), "hits")
        self.allocate(np.empty, _RUN + 1, "places")
        self.allocate(np.zeros, _RUN, "is_met")


def found_capacity(n_bytes: int, n_stats: int) -> int:
    return max(n_bytes // (16 + 8 * n_stats), MAX_WINDOW_GROUPS)


@inline
def _move_window(source: Windows, i: int, target: Windows, j: int) -> None:
    target.items[j] = source.items[i]
    copy_to(target.prefixes[j], source.prefixes[i])


@inline
def _distance(window: Any, key: int) -> float:
    if window.by_value:
        return key_number(key, window.by_value) - key_number(window.low, window.by_value)
    return np.float64(unsigned(key) - unsigned(window.low))


@inline
def _space_bins(window: Any, is_float: bool) -> None:
    """Even steps in value suit most windows. Every other round takes even steps in key, which
    narrow any window, however skewed."""
    window.by_value = is_float and window.round % 2 == 0
    window.by_value = window.by_value and 1e-290 < _distance(window, window.high) < 1e290
    window.scale = window.n_bins / _distance(window, window.high)


@kernel
def ask(search: Search, asked: Windows, capacity: int, max_windows: int) -> int:
    """Move the last windows that still matter to `asked`; returns the groups that they need.

    Those fit `capacity`, and the windows that may come of them keep the list within `max_windows`.
    """
    windows, n, n_rows = search.windows, 0, 0
    for i in range(windows.n):
        window = windows.items[i]
        if could_matter(search, signed(window.slot), signed(window.feature), window.bound):
            n_rows += min(window.rows, MAX_WINDOW_GROUPS)
            _move_window(windows, i, windows, n)
            n += 1
    spare = (max_windows - n - RESERVE) // 2
    fair = min(max(min(capacity, spare, _CACHED_BINS) // max(n, 1), _FEWEST_BINS), _MOST_BINS)
    most_values = MAX_WINDOW_GROUPS if n_rows <= capacity else 4 * _FEWEST_BINS
    first, n_groups = n, 0
    while first and n - first < len(asked.items):
        window = windows.items[first - 1]
        window.n_bins = 0 if window.rows <= most_values else min(fair, window.rows // 4)
        size = window.n_bins if window.n_bins else window.rows
        spare -= window.n_bins
        if first < n and (n_groups + size > capacity or (window.n_bins and spare < 0)):
            break
        window.start = n_groups
        _space_bins(window, search.bins.is_float[window.feature] > 0)
        first, n_groups = first - 1, n_groups + size
    for i in range(first, n):
        _move_window(windows, i, asked, i - first)
    windows.n, asked.n = first, n - first
    return n_groups


@kernel
def clear(asked: Windows, found: Found) -> None:
    for i in range(asked.n):
        window, found.filled[i] = asked.items[i], 0
        for group in range(window.start, window.start + window.n_bins):
            found.low[group], found.high[group] = LARGEST, MISSING
        zero(found.stats[window.start : window.start + (window.n_bins or window.rows)])


@inline
def _place(window: Any, found: Found, i: int, key: int) -> int:
    """The group of window i that takes a key."""
    if window.n_bins:
        return window.start + min(signed(_distance(window, key) * window.scale), window.n_bins - 1)
    group = window.start + found.filled[i]
    found.filled[i] += 1
    found.low[unsigned(group)] = found.high[unsigned(group)] = key
    return group


@subroutine
def _deposit(
    counter: Counter,
    rows: Rows,
    indices: np.ndarray,
    shares: np.ndarray,
    feature: int,
    asked: Windows,
    found: Found,
) -> None:
    """Add rows, at most TILE, from bins that have windows, to the groups of those windows."""
    bins, keys, windows = counter.bins, found.keys, asked.items
    gather_keys(rows.raw, feature, indices, keys)
    stride = load_row_stats(counter.layout, rows, indices, shares, counter.row_stats)
    codes, row_bytes = address_of(rows.codes) + bins.byte[feature], rows.codes.shape[1]
    first, mask, hits, n_hits = bins.start[feature], bins.mask[feature], found.hits, unsigned(0)
    firsts, stops = found.first_window[first:], found.stop_window[first:]
    lows, highs, stats, size = found.low, found.high, address_of(found.stats), found.stats.shape[1]
    stat, words = counter.row_stats.stat, address_of(counter.row_stats.words)
    width = counter.layout.bin_width
    for j in range(len(indices)):
        code = unsigned(peek(codes + indices[j] * row_bytes, np.uint16) & mask)
        key, i, last = keys[j], firsts[code] - 1, stops[code] - 1
        while i < last:
            middle = (i + last) >> 1
            later = windows[unsigned(middle)].high < key
            i, last = choose(later, middle + 1, i), choose(later, last, middle)
        window = windows[unsigned(i)]
        if (window.low <= key) & (key <= window.high):
            # The groups are seldom in the cache, so all are sent for before any is changed.
            group = _place(window, found, unsigned(i), key)
            hits[n_hits, 0], hits[n_hits, 1], n_hits = j, group, n_hits + unsigned(1)
            prefetch(address_of(lows) + 8 * group)
            prefetch(address_of(highs) + 8 * group)
            prefetch(stats + 8 * (group * size + stat[j]))
    for hit in range(n_hits):
        j, at = unsigned(hits[hit, 0]), unsigned(hits[hit, 1])
        lows[at], highs[at] = min(lows[at], keys[j]), max(highs[at], keys[j])
        add_words(stats + 8 * (signed(at) * size + stat[j]), words + signed(j) * stride, width)


@inline
def _note_met(found: Found, run: np.ndarray, shares: np.ndarray) -> None:
    n, is_met = found.n_met, found.is_met
    for block in range(0, len(run), 64):
        bits = nonzero_bits(address_of(is_met) + block)
        while bits and n < len(found.met):
            i, bits = unsigned(block + lowest_bit(bits)), bits & (bits - 1)
            found.met[n] = run[i]
            if len(shares):
                found.met_shares[n] = shares[i]
            n += 1
    found.n_met = n
    for i in range(len(run)):
        is_met[i] = 0


@subroutine
def collect(
    counter: Counter,
    rows: Rows,
    indices: np.ndarray,
    shares: np.ndarray,
    asked: Windows,
    first: int,
    stop: int,
    found: Found,
) -> None:
    """Add a node's rows to the groups of its windows, which are asked[first:stop]."""
    bins, n_features, places = counter.bins, 0, found.places
    for i in range(first, stop):
        window = asked.items[i]
        if found.first_window[window.bin] == 0:
            found.first_window[window.bin] = i + 1
        found.stop_window[window.bin] = i + 1
        found.features[n_features] = window.feature
        n_features += i == first or window.feature != asked.items[i - 1].feature
    row_bytes = rows.codes.shape[1]
    for start in range(0, len(indices), _RUN):
        run, ahead = indices[start : start + _RUN], indices[start + 2 * AHEAD :]
        for turn in range(n_features):
            feature = found.features[turn]
            codes, mask = address_of(rows.codes) + bins.byte[feature], bins.mask[feature]
            wanted, n = found.first_window[bins.start[feature] :], unsigned(0)
            for i in range(len(run)):
                if i < len(ahead):
                    prefetch(codes + ahead[i] * row_bytes)
                places[n] = i
                n += unsigned(
                    wanted[unsigned(peek(codes + run[i] * row_bytes, np.uint16) & mask)] != 0
                )
            ahead = ahead[: 0 if row_bytes <= 64 else len(ahead)]
            for done in range(0, signed(n), TILE):
                chosen = places[done : min(done + TILE, signed(n))]
                picked = found.picked[: len(chosen)]
                portions = found.shares[: len(chosen) * (len(shares) > 0)]
                for j in range(len(picked)):
                    picked[j], found.is_met[unsigned(chosen[j])] = run[unsigned(chosen[j])], 1
                for j in range(len(portions)):
                    portions[j] = shares[start + chosen[j]]
                _deposit(counter, rows, picked, portions, feature, asked, found)
        _note_met(found, run, shares[start:])
    for i in range(first, stop):
        found.first_window[asked.items[i].bin] = 0


@kernel
def pack(asked: Windows, found: Found, out: np.ndarray) -> int:
    """Write the occupied groups as rows [window, low, high, stats...]; returns how many."""
    n = 0
    for i in range(asked.n):
        window = asked.items[i]
        for group in range(window.start, window.start + window.n_bins + found.filled[i]):
            if found.low[group] <= found.high[group]:
                out[n, 0], out[n, 1], out[n, 2] = i, found.low[group], found.high[group]
                copy_to(out[n][3:], found.stats[group])
                n += 1
    return n


@kernel
def unpack(asked: Windows, packed: np.ndarray, found: Found) -> None:
    """Add what `pack` wrote elsewhere."""
    for row in packed:
        window, i = asked.items[row[0]], unsigned(row[0])
        group = _place(window, found, i, row[1])
        found.low[group] = min(found.low[group], row[1])
        found.high[group] = max(found.high[group], row[2])
        for stat in range(found.stats.shape[1]):
            found.stats[group, stat] += row[3 + stat]


@subroutine
def list_groups(search: Search, asked: Windows, found: Found, i: int) -> int:
    """Make window i's groups the table's, in order, joining rows of equal value."""
    table, window, n = search.table, asked.items[i], 0
    for group in range(window.start, window.start + window.n_bins):
        table.groups[n] = group
        n += found.low[group] <= found.high[group]
    keys, order, groups, n_rows = table.keys, table.order, table.groups, found.filled[i]
    sort_spread(found.low[window.start : window.start + n_rows], keys, order)
    for j in range(n_rows):
        group = window.start + order[j]
        if j and keys[j] == keys[j - 1]:
            for stat in range(found.stats.shape[1]):
                found.stats[groups[n - 1], stat] += found.stats[group, stat]
        else:
            groups[unsigned(n)] = group
            n += 1
    return n


@kernel
def resolve(search: Search, asked: Windows, found: Found) -> None:
    """Score the cuts inside the windows, and list the finer windows that still matter."""
    table, layout, settings, current = search.table, search.layout, search.settings, -1
    for i in range(asked.n):
        window = asked.items[i]
        slot, feature = signed(window.slot), signed(window.feature)
        if slot != current:
            set_node(table, layout, search.totals[slot])
            current = slot
        if not could_matter(search, slot, feature, window.bound):
            continue
        n = list_groups(search, asked, found, i)
        missing = search.histograms[slot, search.bins.start[feature]]
        set_feature(table, layout, search.totals[slot], missing, settings.learn_missing)
        load_constraints(search, slot, feature)
        accumulate(table, layout, found.stats, asked.prefixes[i], n)
        gain = score_cuts(table, settings, signed(1), n - 1)
        if gain > search.best[slot, feature]:
            search.best[slot, feature] = gain
            update_bar(search, slot)
        if window.n_bins:
            bound_groups(table, settings, n)
        if window.n_bins or gain >= search.best[slot, feature] * (1 - 1e-9):
            note_groups(
                search, window, found.low, found.high, found.stats, asked.prefixes[i], n, n - 1
            )
