"""Adds rows to a histogram: the statistics of each bin of each feature."""

import numpy as np

from dtree.data.bins import Bins
from dtree.data.blocks import Rows
from dtree.native.jit import inline, subroutine
from dtree.native.machine import add_words, address_of, peek, prefetch, signed, unsigned
from dtree.native.struct import Ints, Struct
from dtree.splits.statistics import TILE, Amounts, Layout, load_amounts

AHEAD = 24  # Rows between asking for a row's codes and needing them.
_RUN = 64  # Rows counted between prefetches.


class Counter(Struct):
    bins: Bins
    layout: Layout
    amounts: Amounts
    addresses: Ints  # Of the codes of a tile's rows, and of the next tile's.

    def __init__(self, bins: Bins, layout: Layout) -> None:
        addresses = np.zeros(2 * TILE + 1, np.int64)
        super().__init__(bins=bins, layout=layout, amounts=Amounts(), addresses=addresses)


@inline
def _add_four(
    counter: Counter,
    start: int,
    stop: int,
    stride: int,
    features: np.ndarray,
    histogram: int,
    width: int,
) -> None:
    """Four one-byte features at a time, so that their bins stay in the L1 cache."""
    bins, addresses, lane = counter.bins, counter.addresses, counter.amounts.lane
    size, source = counter.layout.bin_lanes, address_of(counter.amounts.words)
    a, b, c, d = features[0], features[1], features[2], features[3]
    first_a, first_b, first_c, first_d = bins.start[a], bins.start[b], bins.start[c], bins.start[d]
    byte_a, byte_b, byte_c, byte_d = bins.byte[a], bins.byte[b], bins.byte[c], bins.byte[d]
    adjacent = byte_b == byte_a + 1 and byte_c == byte_a + 2 and byte_d == byte_a + 3
    for i in range(start, stop):
        row, own = addresses[unsigned(i)], histogram + 8 * lane[unsigned(i)]
        if adjacent:
            codes = signed(peek(row + byte_a, np.uint32))
            code_a, code_b, code_c, code_d = (
                codes & 255,
                codes >> 8 & 255,
                codes >> 16 & 255,
                codes >> 24,
            )
        else:
            code_a, code_b = peek(row + byte_a, np.uint8), peek(row + byte_b, np.uint8)
            code_c, code_d = peek(row + byte_c, np.uint8), peek(row + byte_d, np.uint8)
        targets = (
            own + 8 * size * (first_a + code_a),
            own + 8 * size * (first_b + code_b),
            own + 8 * size * (first_c + code_c),
            own + 8 * size * (first_d + code_d),
        )
        add_words(targets, source + i * stride, width)


@inline
def _add_tile(
    counter: Counter, n: int, stride: int, features: np.ndarray, histogram: int, width: int
) -> None:
    bins, addresses, lane = counter.bins, counter.addresses, counter.amounts.lane
    size, source = 8 * counter.layout.bin_lanes, address_of(counter.amounts.words)
    last_byte, done, fetched = bins.row_bytes - 1, 0, n
    while done < len(features):
        some, widest = features[done : done + 4], 0
        for feature in some:
            widest |= bins.mask[feature]
        some = some if len(some) == 4 and widest == 0xFF else some[:1]
        byte, mask, own = (
            bins.byte[some[0]],
            bins.mask[some[0]],
            histogram + size * bins.start[some[0]],
        )
        done += len(some)
        pace = _RUN * len(some) // len(features) + 1
        for start in range(0, n, _RUN):
            stop = min(start + _RUN, n)
            # Short rows of the next tile are fetched evenly over the whole of this one. A long
            # row's cache lines are each fetched just before they are needed.
            if last_byte >= 64:
                for address in addresses[stop : stop + _RUN]:
                    prefetch(address + bins.byte[some[-1]])
            elif n == TILE:
                for address in addresses[fetched : min(fetched + pace, 2 * TILE)]:
                    prefetch(address)
                    prefetch(address + last_byte)
                fetched += pace
            if len(some) == 4:
                _add_four(counter, start, stop, stride, some, histogram, width)
                continue
            for i in range(start, stop):
                code = peek(addresses[unsigned(i)] + byte, np.uint16) & mask
                add_words(own + size * code + 8 * lane[unsigned(i)], source + i * stride, width)


@subroutine
def count(
    counter: Counter,
    rows: Rows,
    entries: np.ndarray,
    shares: np.ndarray,
    features: np.ndarray,
    histogram: np.ndarray,
) -> None:
    """Add the rows to these features' bins in `histogram` (bins, bin_lanes)."""
    codes, row_bytes, addresses = address_of(rows.codes), rows.codes.shape[1], counter.addresses
    layout, target = counter.layout, address_of(histogram)
    for start in range(0, len(entries), TILE):
        ahead = entries[start : start + 2 * TILE]
        for i in range(len(ahead)):
            addresses[i] = codes + ahead[i] * row_bytes
        n = min(TILE, len(ahead))
        stride = load_amounts(layout, rows, ahead[:n], shares[start : start + n], counter.amounts)
        # A constant width makes each addition one instruction.
        if layout.bin_width == 1:
            _add_tile(counter, n, stride, features, target, signed(1))
        elif layout.bin_width == 2:
            _add_tile(counter, n, stride, features, target, signed(2))
        elif layout.bin_width == 4:
            _add_tile(counter, n, stride, features, target, signed(4))
        else:
            _add_tile(counter, n, stride, features, target, signed(8))


@subroutine
def mark_bins(counter: Counter, n: int, features: np.ndarray, marks: np.ndarray) -> None:
    """Set the byte in `marks` of each bin that the `n` <= TILE rows just counted are in."""
    bins, addresses = counter.bins, counter.addresses
    for feature in features:
        byte, mask, own = bins.byte[feature], bins.mask[feature], marks[bins.start[feature] :]
        for i in range(n):
            own[unsigned(peek(addresses[i] + byte, np.uint16) & mask)] = 1
