"""Adds a node's rows to the groups inside its windows.

One test of all a row's codes says which features may have it in a window. Only for those is its
value fetched.
"""

from typing import Annotated, Any

import numpy as np

from dtree.data.blocks import Rows
from dtree.histogram.counting import Counter
from dtree.histogram.row_stats import TILE, load_row_stats
from dtree.histogram.table import MAX_WINDOW_GROUPS
from dtree.native.jit import inline, kernel, subroutine
from dtree.native.machine import (
    add_words,
    address_of,
    choose,
    lowest_bit,
    peek,
    prefetch,
    signed,
    unsigned,
)
from dtree.native.numerics import copy_to, zero
from dtree.native.ranges import SPAN, bytes_within, widen
from dtree.native.struct import Bytes, Floats, Indices, Ints, Ints2D, Struct
from dtree.native.vectors import WIDTH, compress, count_of, load, store
from dtree.splits.search import Windows
from dtree.tree.keys import LARGEST, MISSING, gather_keys, key_number

_RUN = 8192  # Rows whose codes stay in the cache from one feature to the next.
_AHEAD = 160  # Rows between asking for a row's codes and testing them.
_ANY = 2**32 - 1
LOW, HIGH = -2, -1  # The columns of a group's keys, after its stats.
# A bin's windows. If the first has finer bins that are even in key, it takes a row from this alone.
_OPEN_BIN = np.dtype(
    [
        ("low", np.uint64),
        ("n_keys", np.uint64),  # 0 if it has not.
        ("scale", np.float64),
        ("start", np.uint32),
        ("first", np.uint32),  # One past the index of the first window; 0 if there is none.
    ]
)


class Found(Struct):
    """The groups inside some windows. An empty one has low > high."""

    groups: Ints2D  # [stats..., low, high] together, so that a row changes one line of the cache.
    filled: Ints  # By window: the rows met so far, if it takes a group per row.

    def __init__(self, capacity: int, n_windows: int, n_stats: int) -> None:
        width = n_stats + 2
        words = np.empty(capacity * width + 8, np.int64)
        groups = words[-words.ctypes.data % 64 // 8 :][: capacity * width].reshape(-1, width)
        super().__init__(groups=groups, filled=np.empty(n_windows, np.int64))


class Collector(Struct):
    counter: Counter
    # `collect` adds the rows that may be in the windows, while there is room.
    met: Indices
    met_shares: Floats
    n_met: int
    # Scratch.
    nowhere: Ints  # The group of the rows that no window holds.
    open_bins: Annotated[np.ndarray, _OPEN_BIN, 1]
    stop_window: Indices
    # By byte of a row: its feature, the range of its codes that has all the windows, and whether
    # many codes in that range have none.
    features: Ints
    firsts: Bytes
    widths: Bytes
    is_sparse: Bytes
    wanted: Indices  # For each span of bytes, a bit for those that have windows.
    # By row of a run: the bits of its codes in range, in one span and in any.
    bits: Indices
    any_bits: Indices
    every_place: Indices
    places: Indices
    picked: Indices
    has_window: Indices
    shares: Floats
    # By row of a tile.
    keys: Ints
    addresses: Ints

    def __init__(self, counter: Counter) -> None:
        n_bins, n_bytes = len(counter.bins.low), counter.bins.row_bytes
        super().__init__(counter=counter, every_place=np.arange(_RUN, dtype=np.uint32))
        self.allocate(np.empty, counter.layout.bin_stats + 2, "nowhere")
        self.allocate(np.zeros, n_bins, "open_bins", "stop_window")
        self.allocate(np.empty, n_bytes + SPAN, "features", "firsts", "widths", "is_sparse")
        self.allocate(np.zeros, n_bytes // SPAN + 1, "wanted")
        self.allocate(
            np.empty, _RUN, "bits", "any_bits", "places", "picked", "has_window", "shares"
        )
        self.allocate(np.empty, TILE, "keys", "addresses")


def found_capacity(n_bytes: int, n_stats: int) -> int:
    return max(n_bytes // (16 + 8 * n_stats), MAX_WINDOW_GROUPS)


@inline
def distance(window: Any, key: int) -> float:
    """From a window's lowest key, in what its finer bins are even in."""
    if window.by_value:
        return key_number(key, window.by_value) - key_number(window.low, window.by_value)
    return np.float64(unsigned(key) - unsigned(window.low))


@kernel
def clear(asked: Windows, found: Found) -> None:
    n_groups = 0
    for i in range(asked.n):
        window, found.filled[i] = asked.items[i], 0
        n_groups = max(n_groups, window.start + (window.n_bins or window.rows))
    groups = found.groups[:n_groups]
    zero(groups)
    for group in range(len(groups)):
        groups[group, LOW], groups[group, HIGH] = LARGEST, MISSING


@inline
def _place(window: Any, filled: np.ndarray, i: int, key: int) -> int:
    """The group of window i that takes a key."""
    if window.n_bins:
        return window.start + signed(distance(window, key) * window.scale)
    filled[i] += 1
    return window.start + filled[i] - 1


@subroutine
def _search(collector: Collector, asked: Windows, found: Found, at: int, key: int) -> int:
    """The address of the group that takes a key of a bin."""
    windows, i = asked.items, signed(collector.open_bins[unsigned(at)].first) - 1
    if i < 0:
        return address_of(collector.nowhere)
    n = signed(collector.stop_window[unsigned(at)]) - i
    while n > 1:  # A mask, since LLVM would turn a choice back into a branch.
        is_below = windows[unsigned(i + (n >> 1) - 1)].high < key
        i, n = i + (n >> 1 & -signed(is_below)), n - (n >> 1)
    window = windows[unsigned(i)]
    if (key < window.low) | (window.high < key):
        return address_of(collector.nowhere)
    return address_of(found.groups[unsigned(_place(window, found.filled, unsigned(i), key))])


@subroutine
def _find_groups(
    collector: Collector,
    rows: Rows,
    indices: np.ndarray,
    feature: int,
    asked: Windows,
    found: Found,
) -> None:
    """Fill the `addresses` of the groups that take the `keys`, and send for those groups."""
    bins = collector.counter.bins
    codes, row_bytes = address_of(rows.codes) + bins.byte[feature], rows.codes.shape[1]
    first, mask, keys, addresses = (
        bins.start[feature],
        bins.mask[feature],
        collector.keys,
        collector.addresses,
    )
    groups, size, own = (
        address_of(found.groups),
        8 * found.groups.shape[1],
        collector.open_bins[first:],
    )
    j = 0
    while True:
        code = 0
        while j < len(indices):
            code = peek(codes + indices[unsigned(j)] * row_bytes, np.uint16) & mask
            window = own[unsigned(code)]
            steps = unsigned(keys[unsigned(j)]) - window.low
            if steps >= window.n_keys:
                break
            at = groups + size * (window.start + signed(signed(steps) * window.scale))
            prefetch(at)
            addresses[unsigned(j)], j = at, j + 1
        if j == len(indices):
            return
        at = _search(collector, asked, found, first + code, keys[unsigned(j)])
        prefetch(at)
        addresses[unsigned(j)], j = at, j + 1


@inline
def _add_to_groups(collector: Collector, found: Found, n: int, stride: int, width: int) -> None:
    keys, addresses, to_low = (
        collector.keys[:n],
        collector.addresses,
        8 * (found.groups.shape[1] + LOW),
    )
    row_stats = collector.counter.row_stats
    stat, words = row_stats.stat, address_of(row_stats.words)
    for j in range(len(keys)):
        at, key = addresses[j], keys[j]
        add_words(at + 8 * stat[j], words + j * stride, width)
        widen(at + to_low, key)


@subroutine
def _deposit(
    collector: Collector, rows: Rows, indices: np.ndarray, shares: np.ndarray, feature: int,
    asked: Windows, found: Found,
) -> None:  # fmt: skip
    """Add rows, at most TILE, to the groups of the windows that hold them.

    Each step has a loop of its own, since a load waits for any earlier store whose address is late.
    """
    counter = collector.counter
    gather_keys(rows.raw, feature, indices, collector.keys)
    _find_groups(collector, rows, indices, feature, asked, found)
    stride = load_row_stats(counter.layout, rows, indices, shares, counter.row_stats)
    # A constant width makes each addition one instruction.
    if counter.layout.bin_width == 1:
        _add_to_groups(collector, found, len(indices), stride, signed(1))
    else:
        _add_to_groups(collector, found, len(indices), stride, counter.layout.bin_width)


@subroutine
def _select(source: np.ndarray, flags: np.ndarray, mask: int, out: np.ndarray) -> int:
    """Copy the uint32s whose flags have a bit of the mask; returns how many."""
    items, tested, target, kept = address_of(source), address_of(flags), address_of(out), 0
    whole = len(source) - len(source) % WIDTH
    for i in range(0, whole, WIDTH):
        chosen = (load(tested + 4 * i, np.uint32) & np.uint32(mask)) > 0
        store(target + 4 * kept, compress(load(items + 4 * i, np.uint32), chosen))
        kept += count_of(chosen)
    for i in range(whole, len(source)):
        out[unsigned(kept)] = source[unsigned(i)]
        kept += flags[unsigned(i)] & mask != 0
    return kept


@subroutine
def _select_rows(
    indices: np.ndarray, shares: np.ndarray, flags: np.ndarray, mask: int, collector: Collector,
    out: np.ndarray, out_shares: np.ndarray,
) -> int:  # fmt: skip
    """As `_select`, for rows and any shares of theirs. It may be done in place."""
    n_shares, places = 0, collector.places
    if len(shares):
        n_shares = _select(collector.every_place[: len(indices)], flags, mask, places)
    for j in range(n_shares):
        out_shares[j] = shares[places[j]]
    return _select(indices, flags, mask, out)


@inline
def _open_bins(collector: Collector, windows: np.ndarray, first: int, stop: int) -> None:
    """Note one feature's windows, and the shortest range of codes that has them all.

    It may wrap round, since a feature that tells little has windows at both ends.
    """
    bins = collector.counter.bins
    feature, begin, n_bins = windows[first].feature, windows[first].bin, 0
    gap, byte = 256 - (windows[stop - 1].bin - begin), bins.byte[feature]
    for i in range(first, stop):
        window, step = windows[i], windows[i].bin - windows[max(i - 1, first)].bin
        if step > gap:
            begin, gap = window.bin, step
        collector.stop_window[window.bin] = i + 1
        if step or i == first:
            own, reach = (
                collector.open_bins[window.bin],
                unsigned(window.high) - unsigned(window.low),
            )
            own.first, own.low, own.scale, own.start = i + 1, window.low, window.scale, window.start
            is_even = window.n_bins > 0 and not window.by_value and reach < unsigned(LARGEST)
            own.n_keys, n_bins = choose(is_even, signed(reach) + 1, 0), n_bins + 1
    width = 256 - gap if bins.mask[feature] == 0xFF else 0xFF
    collector.features[byte], collector.firsts[byte] = feature, (begin - bins.start[feature]) & 0xFF
    collector.widths[byte] = width
    collector.is_sparse[byte] = n_bins < 0.9 * (width + 1) or bins.mask[feature] > 0xFF
    collector.wanted[byte // SPAN] |= 1 << byte % SPAN


@subroutine
def _test_codes(rows: Rows, indices: np.ndarray, n: int, span: int, collector: Collector) -> None:
    """Fill the `bits` of the first n indices, for one span of their bytes."""
    codes, row_bytes, byte = address_of(rows.codes), rows.codes.shape[1], span * SPAN
    firsts, widths = address_of(collector.firsts) + byte, address_of(collector.widths) + byte
    bits, wanted, ahead = collector.bits, collector.wanted[span], indices[_AHEAD:]
    start, last = codes + byte, codes + rows.codes.size - SPAN
    for i in range(n):
        if i < len(ahead):
            prefetch(start + ahead[i] * row_bytes)
            prefetch(start + ahead[i] * row_bytes + SPAN - 1)
        at = start + indices[i] * row_bytes
        # The table's last rows have no whole span to read, so they always pass.
        bits[i] = bytes_within(choose(at > last, firsts, at), firsts, widths) & wanted


@subroutine
def _collect_feature(
    collector: Collector, rows: Rows, run: np.ndarray, shares: np.ndarray, byte: int,
    asked: Windows, found: Found,
) -> None:  # fmt: skip
    """Deposit the rows of a run that have this byte's bit."""
    bins, feature, picked = collector.counter.bins, collector.features[byte], collector.picked
    portions = collector.shares[: len(shares)]
    n = _select_rows(run, shares, collector.bits, 1 << byte % SPAN, collector, picked, portions)
    if collector.is_sparse[byte]:
        codes, row_bytes = address_of(rows.codes) + byte, rows.codes.shape[1]
        own, mask, flags = (
            collector.open_bins[bins.start[feature] :],
            bins.mask[feature],
            collector.has_window,
        )
        for j in range(n):
            flags[j] = own[unsigned(peek(codes + picked[j] * row_bytes, np.uint16) & mask)].first
        n = _select_rows(picked[:n], portions, flags, signed(_ANY), collector, picked, portions)
    for start in range(0, n, TILE):
        stop = min(start + TILE, n)
        _deposit(collector, rows, picked[start:stop], portions[start:stop], feature, asked, found)


@inline
def _note_met(collector: Collector, run: np.ndarray, shares: np.ndarray) -> None:
    if collector.n_met + len(run) >= len(collector.met):
        collector.n_met = len(collector.met)
        return
    met, portions = collector.met[collector.n_met :], collector.met_shares[collector.n_met :]
    collector.n_met += _select_rows(
        run, shares, collector.any_bits, signed(_ANY), collector, met, portions
    )


@subroutine
def collect(
    collector: Collector,
    rows: Rows,
    indices: np.ndarray,
    shares: np.ndarray,
    asked: Windows,
    first: int,
    stop: int,
    found: Found,
) -> None:
    """Add a node's rows to the groups of its windows, which are asked[first:stop]."""
    windows, begin = asked.items, first
    for i in range(first, stop):
        if i + 1 == stop or windows[i + 1].feature != windows[i].feature:
            _open_bins(collector, windows, begin, i + 1)
            begin = i + 1
    wanted, bits, any_bits = collector.wanted, collector.bits, collector.any_bits
    for index in indices[:_AHEAD]:
        prefetch(address_of(rows.codes) + index * rows.codes.shape[1])
    for start in range(0, len(indices), _RUN):
        run, portions = indices[start : start + _RUN], shares[start:]
        zero(any_bits[: len(run)])
        for span in range(len(wanted)):
            left = signed(wanted[span])
            if left:
                _test_codes(rows, indices[start:], len(run), span, collector)
                for i in range(len(run)):
                    any_bits[i] |= bits[i]
            while left:
                byte, left = span * SPAN + lowest_bit(left), left & (left - 1)
                _collect_feature(collector, rows, run, portions, byte, asked, found)
        _note_met(collector, run, portions)
    zero(wanted)
    for i in range(first, stop):
        own = collector.open_bins[windows[i].bin]
        own.first = own.n_keys = 0


@kernel
def pack(asked: Windows, found: Found, out: np.ndarray) -> int:
    """Write the occupied groups as rows [window, low, high, stats...]; returns how many."""
    n, groups = 0, found.groups
    for i in range(asked.n):
        window = asked.items[i]
        for group in groups[window.start : window.start + window.n_bins + found.filled[i]]:
            if group[LOW] <= group[HIGH]:
                out[n, 0], out[n, 1], out[n, 2] = i, group[LOW], group[HIGH]
                copy_to(out[n][3:], group[:LOW])
                n += 1
    return n


@kernel
def unpack(asked: Windows, packed: np.ndarray, found: Found) -> None:
    """Add what `pack` wrote elsewhere."""
    groups, filled = found.groups, found.filled
    for row in packed:
        i = unsigned(row[0])
        group = groups[unsigned(_place(asked.items[i], filled, i, row[1]))]
        group[LOW], group[HIGH] = min(group[LOW], row[1]), max(group[HIGH], row[2])
        for stat in range(len(group) + LOW):
            group[stat] += row[3 + stat]
