"""Codes rows into their features' bins, a tile of rows at a time."""

from collections.abc import Sequence

import numpy as np

from dtree.data.bins import Bins, bin_of
from dtree.native.jit import inline, kernel, subroutine
from dtree.native.machine import (
    address_of,
    bits_of,
    choose,
    peek,
    prefetch,
    signed,
    unsigned,
)
from dtree.native.numerics import zero
from dtree.native.ranks import BATCH, N_EDGES, PLACES, TREE_SIZE, rank_batch, ranks_quickly
from dtree.native.struct import Codes2D, Floats2D, Indices, Ints, Ints2D, Struct
from dtree.native.vectors import aligned, store, view
from dtree.tree.keys import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    LARGEST,
    MISSING,
    MISSING_32,
    Columns,
    item_size,
    key_number,
    read_keys,
)

_CELLS = 4096
_TILE = 1024


class _Coder(Struct):
    """A plain search of the edges would mispredict. Where it can, this searches in registers.

    Otherwise it finds a value's code, or nearly, in a table. A value's cell is the logarithm, read
    off the float's bits, of its distance from where the edges are densest. That spreads the edges
    of even and of skewed features alike.
    """

    in_registers: bool
    trees: Ints2D  # (features, TREE_SIZE) Edges for `rank_batch`, in the column's own type.
    last_code: Ints  # (features,) The highest that the column's type can reach.
    scale: Floats2D  # (features, [centre, nearest distance told apart, bits dropped])
    guess: Codes2D  # (features, cells) The code of the lowest value in the cell.
    above: Ints  # (bins,) The largest key of the bin.
    # For each row of a tile.
    keys: Ints
    codes: Indices
    words: Indices  # Four of its bytes,
    word: int  # which start at four times this,
    gathered: int  # and of which these bits are known so far.
    seen: Ints2D  # (bins, [smallest, largest] key met); no rows if not wanted.


def encode_rows(
    bins: Bins,
    columns: Sequence[np.ndarray],
    codes: np.ndarray,
    find_ranges: bool,
    in_registers: bool = True,
) -> np.ndarray:
    """Fill `codes` (rows, row_bytes). Returns (bins, 2): each bin's range of keys.

    That has no rows unless it is asked for, and some bin holds several values.
    """
    find_ranges = find_ranges and bool(bins.lossy.any())
    keys, own, words = aligned((3, _TILE), np.int64)
    coder = _Coder(
        in_registers=in_registers,
        trees=aligned((len(columns), TREE_SIZE), np.int64),
        last_code=np.empty(len(columns), np.int64),
        scale=np.empty((len(columns), 3)),
        guess=np.empty((len(columns), _CELLS + 1), np.uint16),
        above=np.empty(len(bins.low), np.int64),
        keys=keys,
        codes=own.view(np.uint32),
        words=words.view(np.uint32),
        seen=np.empty((len(bins.low) * find_ranges, 2), np.int64),
    )
    coder.seen[:, 0], coder.seen[:, 1] = LARGEST, MISSING
    _encode(bins, coder, Columns([columns]), codes)
    return coder.seen


@subroutine
def _plant_tree(bins: Bins, coder: _Coder, feature: int, storage: int) -> None:
    """A code's edge is the least number of the column's type that has it, or a higher one.

    What is missing passes no edge: it is NaN, or the lowest integer.
    """
    lows = bins.low[bins.start[feature] + 1 : bins.start[feature + 1]]
    least, most = (MISSING_32, -1 - MISSING_32) if storage == INT32 else (MISSING, LARGEST)
    for i in range(N_EDGES):
        at = address_of(coder.trees[feature]) + item_size(storage) * PLACES[i]
        low = lows[i] if i < len(lows) else most
        value = -np.inf if i == 0 else key_number(low, np.bool_(True)) if i < len(lows) else np.nan
        edge = least + 1 if i == 0 else min(max(low, least + 1), most)
        if storage == FLOAT32:
            near = np.float32(value)
            store(at, np.int32(view(near, np.int32) + (near < value) * (1 if value > 0 else -1)))
        elif storage == FLOAT64:
            store(at, value)
        elif storage == INT32:
            store(at, np.int32(edge))
        else:
            store(at, edge)
        if i < len(lows) and (storage != INT32 or i == 0 or low <= most):
            coder.last_code[feature] = i + 1


@subroutine
def _search_codes(coder: _Coder, columns: Columns, feature: int, start: int, n: int) -> None:
    """Fill `codes`, and meanwhile fetch the values that come next."""
    layout, following = columns.layout[0], (feature + 1) % len(coder.trees)
    stride, storage = layout[feature, 1], layout[feature, 2]
    values, size, codes = layout[feature, 0] + start * stride, item_size(storage), coder.codes
    if stride != size or n % BATCH:
        given, values = values, address_of(coder.keys)
        for i in range(n if size == 4 else 0):
            store(values + 4 * i, peek(given + i * stride, np.int32))
        for i in range(n if size == 8 else 0):
            store(values + 8 * i, peek(given + i * stride, np.int64))
    step = layout[following, 1]
    ahead = layout[following, 0] + (start + _TILE * (following == 0)) * step
    for i in range(0, n, BATCH):
        for line in range(0, BATCH * step if step <= 8 else 0, 64):
            prefetch(ahead + i * step + line)
        batch = address_of(coder.trees[feature]), values + size * i, address_of(codes) + 4 * i
        if storage == FLOAT32:
            rank_batch(*batch, np.float32)
        elif storage == FLOAT64:
            rank_batch(*batch, np.float64)
        elif storage == INT32:
            rank_batch(*batch, np.int32)
        else:
            rank_batch(*batch, np.int64)
    last = np.uint32(coder.last_code[feature])
    for i in range(n if storage in (INT32, INT64) else 0):  # The highest passes unused edges too.
        codes[i] = min(codes[i], last)


@inline
def _cell(value: float, centre: float, nearest: float, dropped: int) -> int:
    steps = (bits_of(abs(value - centre) + nearest) - bits_of(nearest)) >> dropped
    steps = min(steps, _CELLS // 2 - 1)
    return choose(value < centre, _CELLS // 2 - 1 - steps, _CELLS // 2 + steps)


@subroutine
def _fill_table(bins: Bins, coder: _Coder, feature: int) -> None:
    first, stop, is_float = bins.start[feature], bins.start[feature + 1], bins.is_float[feature] > 0
    centre, gap, lowest, highest = 0.0, np.inf, np.inf, -np.inf
    for at in range(first + 2, stop):
        coder.above[at - 1] = bins.low[at] - 1
        edge = key_number(bins.low[at], is_float)
        if abs(edge) < 1e300:
            if 0 < edge - highest < gap:
                centre, gap = edge, edge - highest
            lowest, highest = min(lowest, edge), edge
    coder.above[stop - 1] = LARGEST
    coder.above[first] = MISSING
    nearest, reach = (16 * gap, max(highest - centre, centre - lowest)) if gap < np.inf else (1, 1)
    dropped = signed(0)
    while (bits_of(reach + nearest) - bits_of(nearest)) >> dropped >= _CELLS // 2 - 1:
        dropped += 1
    coder.scale[feature, 0], coder.scale[feature, 1] = centre, nearest
    coder.scale[feature, 2] = dropped
    guess, cell = coder.guess[feature], 0
    for at in range(first + 2, stop + 1):
        last = _CELLS - 1
        if at < stop:
            last = _cell(key_number(bins.low[at], is_float), centre, nearest, dropped)
        while cell <= last:
            guess[cell] = at - 1 - first
            cell += 1
    guess[_CELLS] = 0


@subroutine
def _guess_codes(bins: Bins, coder: _Coder, feature: int, n: int) -> None:
    """Put the codes of `keys` in `codes`."""
    keys, codes = coder.keys, coder.codes
    centre, nearest = coder.scale[feature, 0], coder.scale[feature, 1]
    dropped, is_float = signed(coder.scale[feature, 2]), bins.is_float[feature] > 0
    for i in range(n):
        cell = _cell(key_number(keys[i], is_float), centre, nearest, dropped)
        codes[i] = choose(keys[i] == MISSING, _CELLS, cell)
    first = bins.start[feature]
    guess, above = coder.guess[feature], coder.above[first:]
    for i in range(n):
        code = unsigned(guess[codes[i]])
        code += unsigned(keys[i] > above[code])
        if keys[i] > above[code]:
            code = unsigned(bin_of(bins, feature, keys[i]) - first)
        codes[i] = code


@subroutine
def _bisect_codes(lows: np.ndarray, keys: np.ndarray, codes: np.ndarray) -> None:
    """All the keys take each step together, so that none waits for its own last one."""
    for i in range(len(keys)):
        codes[i] = 1
    n = len(lows) - 1
    while n > 1:
        half = n >> 1
        for i in range(len(keys)):
            codes[i] += half & -signed(lows[unsigned(codes[i] + half)] <= keys[i])
        n -= half
    for i in range(len(keys)):
        codes[i] *= keys[i] != MISSING


@subroutine
def _widen_ranges(seen: np.ndarray, keys: np.ndarray, codes: np.ndarray) -> None:
    first = address_of(seen)
    for i in range(len(keys)):
        key, at = keys[i], first + 16 * signed(codes[i])
        if key < peek(at, np.int64):
            store(at, key)
        if key > peek(at + 8, np.int64):
            store(at + 8, key)


@subroutine
def _write_words(coder: _Coder, tile: np.ndarray) -> None:
    """Move what has gathered in `words` to the rows. Their other bytes stay as they are."""
    words, first, stride = coder.words, address_of(tile) + 4 * coder.word, tile.strides[0]
    kept = np.uint32(~coder.gathered)
    for i in range(len(tile) if kept == 0 else 0):
        store(first + i * stride, words[i])
    for i in range(len(tile) if kept and coder.gathered else 0):
        store(first + i * stride, np.uint32(peek(first + i * stride, np.uint32) & kept | words[i]))
    coder.gathered = 0


@subroutine
def _put_byte(coder: _Coder, tile: np.ndarray, byte: int, is_high: bool) -> None:
    """Give the rows a byte of `codes`. They are written four bytes at a time."""
    if byte // 4 != coder.word:
        _write_words(coder, tile)
    words, codes, kept = coder.words, coder.codes, np.uint32(coder.gathered)
    down, up = 8 * is_high, 8 * (byte & 3)
    for i in range(len(tile)):
        words[i] = words[i] & kept | (codes[i] >> down & 0xFF) << up
    coder.word, coder.gathered = byte // 4, coder.gathered | 0xFF << up


@kernel
def _encode(bins: Bins, coder: _Coder, columns: Columns, out: np.ndarray) -> None:
    widest_searched = 0xFF if coder.in_registers and ranks_quickly() else 0
    guessing = len(out) > _TILE  # Fewer rows would not repay the table.
    for feature in range(len(bins.mask)):
        if bins.mask[feature] <= widest_searched:
            _plant_tree(bins, coder, feature, columns.layout[0, feature, 2])
        elif guessing:
            _fill_table(bins, coder, feature)
    for start in range(0, len(out), _TILE):
        tile = out[start : start + _TILE]
        n = len(tile)
        keys, codes = coder.keys[:n], coder.codes[:n]
        for feature in range(len(bins.mask)):
            first = bins.start[feature]
            with_ranges = len(coder.seen) > 0 and bins.lossy[feature] > 0
            if bins.start[feature + 1] == first + 1:  # With no bins, every value goes as missing.
                zero(codes)
                with_ranges = False
            elif bins.mask[feature] <= widest_searched:
                _search_codes(coder, columns, feature, start, n)
                if with_ranges:
                    read_keys(columns, signed(0), feature, start, keys)
            else:
                read_keys(columns, signed(0), feature, start, keys)
                if guessing:
                    _guess_codes(bins, coder, feature, n)
                else:
                    _bisect_codes(bins.low[first : bins.start[feature + 1]], keys, codes)
            if with_ranges:
                _widen_ranges(coder.seen[first:], keys, codes)
            for part in range(1 + (bins.mask[feature] > 0xFF)):
                _put_byte(coder, tile, bins.byte[feature] + part, part > 0)
        _write_words(coder, tile)
