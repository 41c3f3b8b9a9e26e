"""Adds rows to a histogram: the statistics of each bin of each feature."""

import numpy as np

from dtree.data.bins import Bins
from dtree.data.blocks import Rows
from dtree.native.jit import inline, subroutine
from dtree.native.machine import add_words, address_of, peek, prefetch, signed, unsigned
from dtree.native.struct import Ints, Struct
from dtree.splits.statistics import TILE, Amounts, Layout, load_amounts

AHEAD = 24  # Rows between asking for a row's codes and needing them.


class Counter(Struct):
    bins: Bins
    layout: Layout
    amounts: Amounts
    addresses: Ints  # Of the codes of a tile's rows, and of a few rows more.

    def __init__(self, bins: Bins, layout: Layout) -> None:
        addresses = np.zeros(2 * TILE, np.int64)
        super().__init__(bins=bins, layout=layout, amounts=Amounts(), addresses=addresses)


@inline
def _add_tile(
    counter: Counter, n: int, stride: int, features: np.ndarray, histogram: int, width: int
) -> None:
    """A few features at a time, so that their bins and the tile's codes stay in the L1 cache."""
    bins, addresses, lane = counter.bins, counter.addresses, counter.amounts.lane
    size, source = 8 * counter.layout.bin_lanes, address_of(counter.amounts.words)
    done = 0
    while done + 4 <= len(features):
        a, b, c, d = features[done], features[done + 1], features[done + 2], features[done + 3]
        if (bins.mask[a] | bins.mask[b] | bins.mask[c] | bins.mask[d]) > 0xFF:
            break
        byte_a, byte_b, byte_c, byte_d = bins.byte[a], bins.byte[b], bins.byte[c], bins.byte[d]
        bins_a, bins_b = histogram + size * bins.start[a], histogram + size * bins.start[b]
        bins_c, bins_d = histogram + size * bins.start[c], histogram + size * bins.start[d]
        for i in range(n):
            row, offset, words = addresses[i], 8 * lane[i], source + i * stride
            add_words(bins_a + size * peek(row + byte_a, np.uint8) + offset, words, width)
            add_words(bins_b + size * peek(row + byte_b, np.uint8) + offset, words, width)
            add_words(bins_c + size * peek(row + byte_c, np.uint8) + offset, words, width)
            add_words(bins_d + size * peek(row + byte_d, np.uint8) + offset, words, width)
            prefetch(addresses[i + AHEAD] + byte_d)
        done += 4
    for feature in features[done:]:
        byte, mask = bins.byte[feature], bins.mask[feature]
        own = histogram + size * bins.start[feature]
        for i in range(n):
            code = peek(addresses[i] + byte, np.uint16) & mask
            add_words(own + size * code + 8 * lane[i], source + i * stride, width)
            prefetch(addresses[i + AHEAD] + byte)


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
        ahead = entries[start : start + TILE + AHEAD]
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
