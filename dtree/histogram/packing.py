"""Counts many rows with both stats of each bin packed into one word, at twice the pace.

The sums are unpacked before any field can overflow, so they are those of `counting`.
"""

import numpy as np

from dtree.data.bins import Bins
from dtree.data.blocks import Rows
from dtree.histogram.layout import Layout
from dtree.histogram.row_stats import stats_source
from dtree.native.jit import inline, subroutine
from dtree.native.machine import address_of, peek, prefetch, signed
from dtree.native.numerics import zero
from dtree.native.struct import Ints, Ints2D, Struct
from dtree.native.vectors import store

_AHEAD = 96
_SWEEP = 32  # Bytes of each row that are counted in one sweep.
_CODES = 256


class Packer(Struct):
    # 256 for each byte of a sweep, and then one for each bin. Only two-byte codes use those.
    words: Ints
    long_codes: Ints2D  # For each of those in the sweep: its byte there, and its words' address.

    def __init__(self, bins: Bins, layout: Layout) -> None:
        n_words = _SWEEP * _CODES + len(bins.low) * bool(bins.mask.max() > 0xFF)
        super().__init__(
            words=np.zeros(n_words * (layout.packed_rows > 0), np.int64),
            long_codes=np.empty((_SWEEP, 2), np.int64),
        )


@inline
def _add(address: int, word: int) -> None:
    store(address, peek(address, np.int64) + word)


@inline
def _sweep(
    packer: Packer, rows: Rows, indices: np.ndarray, n: int, first: int, n_bytes: int,
    n_long: int, is_label: bool,
) -> None:  # fmt: skip
    """Add the first n indices to the words of the bytes from `first` on."""
    codes, row_bytes = address_of(rows.codes) + first, rows.codes.shape[1]
    words, source, ahead = address_of(packer.words), stats_source(rows)[0], indices[_AHEAD:]
    source_bytes, long_codes = 2 if is_label else 8, address_of(packer.long_codes)
    for index in indices[:_AHEAD]:
        prefetch(codes + index * row_bytes)
        prefetch(source + index * source_bytes)
    for i in range(n):
        if i < len(ahead):
            prefetch(codes + ahead[i] * row_bytes)
            prefetch(codes + ahead[i] * row_bytes + n_bytes - 1)
            prefetch(source + ahead[i] * source_bytes)
        row, at = codes + indices[i] * row_bytes, source + indices[i] * source_bytes
        word = 1 << 32 * signed(peek(at, np.uint16)) if is_label else peek(at, np.int64)
        # A row is whole steps long. Bytes that are no code of their own are counted and ignored.
        for step in range(0, _SWEEP, 4):
            if step >= n_bytes:
                break
            four = signed(peek(row + step, np.uint32))
            for k in range(4):
                _add(words + 8 * ((step + k) * _CODES + (four >> 8 * k & 0xFF)), word)
        at = long_codes
        while at < long_codes + 16 * n_long:
            _add(peek(at + 8, np.int64) + 8 * peek(row + peek(at, np.int64), np.uint16), word)
            at += 16


@subroutine
def _sweep_rows(
    packer: Packer, rows: Rows, indices: np.ndarray, n: int, first: int, n_bytes: int, n_long: int
) -> None:
    if len(rows.gradients):
        _sweep(packer, rows, indices, n, first, n_bytes, n_long, np.bool_(False))
    else:
        _sweep(packer, rows, indices, n, first, n_bytes, n_long, np.bool_(True))


@inline
def _unpack(layout: Layout, words: np.ndarray, stats: np.ndarray) -> None:
    count_bits, low_bits, shift = layout.packed_count_bits, layout.packed_low_bits, layout.shift[0]
    for i in range(len(words)):
        low = words[i] & ((1 << low_bits) - 1)
        stats[2 * i] += (low & ((1 << count_bits) - 1)) + (low >> count_bits << shift)
        stats[2 * i + 1] += words[i] >> low_bits
        words[i] = 0


@subroutine
def count_packed(
    packer: Packer,
    bins: Bins,
    layout: Layout,
    rows: Rows,
    indices: np.ndarray,
    histogram: np.ndarray,
) -> None:
    """Add the rows to every feature's bins in `histogram` (bins, 2)."""
    stats, n_features = histogram.reshape(histogram.size), len(bins.mask)
    long_words = address_of(packer.words) + 8 * _SWEEP * _CODES
    for start in range(0, len(indices), layout.packed_rows):
        n, stop = min(layout.packed_rows, len(indices) - start), 0
        for first_byte in range(0, bins.byte[-1], _SWEEP):
            first, n_long = stop, signed(0)
            while stop < n_features and bins.byte[stop] < first_byte + _SWEEP:
                packer.long_codes[n_long, 0] = bins.byte[stop] - first_byte
                packer.long_codes[n_long, 1] = long_words + 8 * bins.start[stop]
                n_long, stop = n_long + (bins.mask[stop] > 0xFF), stop + 1
            n_bytes = min(bins.byte[-1] - first_byte, _SWEEP)
            _sweep_rows(packer, rows, indices[start:], n, first_byte, n_bytes, n_long)
            for feature in range(first, stop):
                begin, end = bins.start[feature], bins.start[feature + 1]
                at = (bins.byte[feature] - first_byte) * _CODES
                at = at if bins.mask[feature] == 0xFF else _SWEEP * _CODES + begin
                _unpack(layout, packer.words[at : at + end - begin], stats[2 * begin :])
            # What ignored bytes left must not reach the next sweep's features.
            if bins.byte[-1] > _SWEEP and stop - first < _SWEEP:
                zero(packer.words[: _SWEEP * _CODES])
