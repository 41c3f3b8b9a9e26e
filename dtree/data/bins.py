"""Each feature's bins, and the coding of rows into them."""

from collections.abc import Sequence

import numpy as np

from dtree.native.jit import inline, kernel, subroutine
from dtree.native.machine import bits_of, choose, signed, unsigned
from dtree.native.struct import Codes2D, Floats2D, Ints, Ints2D, Struct
from dtree.tree.features import Feature
from dtree.tree.keys import (
    LARGEST,
    MISSING,
    Columns,
    count_at_most,
    float_keys,
    key_number,
    midpoints,
    read_keys,
    significant_digits,
)
from dtree.tree.tree import offsets

_CELLS = 4096
_TILE = 1024


class Bins(Struct):
    """Where a feature's code is in a row of bytes, and what values each code stands for.

    Code 0 is missing. Feature f's bins are start[f] + code, in histograms as in `low` and `high`.
    """

    start: Ints  # (features + 1,)
    byte: Ints  # (features + 1,) A code takes one byte, or two if it needs them.
    mask: Ints  # 0xFF or 0xFFFF
    nominal: Ints
    is_float: Ints
    lossy: Ints  # Whether a bin can hold several values.
    low: Ints  # (bins,) The smallest key in the bin.
    high: Ints  # (bins,) The largest.
    row_bytes: int


def keys_of(values: np.ndarray) -> np.ndarray:
    """The keys of an array with nothing missing."""
    return float_keys(values) if values.dtype.kind == "f" else values.astype(np.int64)


def quantile_bins(ordered: np.ndarray, n_bins: int, feature: Feature) -> np.ndarray:
    """The lowest key of each of at most `n_bins` bins that share a sorted sample evenly.

    A value that would fill a bin gets one of its own, and the others share the rest.
    """
    if len(ordered) == 0:
        return np.zeros(1, np.int64)
    starts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    if len(starts) >= n_bins:
        counts = np.diff(starts, prepend=0, append=len(ordered))
        heavy = counts > 2 * len(ordered) / n_bins
        beside_heavy = heavy[1:] | heavy[:-1]
        spare = n_bins - int(beside_heavy.sum())
        light = np.cumsum(np.where(heavy, 0, counts))
        quantiles = np.searchsorted(light, light[-1] * np.arange(1, spare) / spare)
        beside_heavy[np.minimum(quantiles, len(starts) - 1)] = True
        starts = starts[beside_heavy]
    below, above = keys_of(ordered[starts - 1]), keys_of(ordered[starts])
    edges, _ = midpoints(below, above, significant_digits([feature])[0])
    return np.concatenate([keys_of(ordered[:1]), edges])


def make_bins(
    features: Sequence[Feature], lows: Sequence[np.ndarray], tops: Sequence[int | None]
) -> Bins:
    """Bins that start at these keys. A feature with no top has one value in each bin."""
    sizes = np.array([len(low) + 1 for low in lows])
    start, widths = offsets(sizes), np.where(sizes > 256, 2, 1)
    low, high = np.full((2, start[-1]), MISSING)
    for first, stop, keys, top in zip(start[:-1] + 1, start[1:], lows, tops, strict=True):
        low[first:stop] = keys
        high[first:stop] = keys if top is None else np.append(keys[1:] - 1, max(top, keys[-1]))
    return Bins(
        start=start,
        byte=offsets(widths),
        mask=256**widths - 1,
        nominal=[feature.kind == "nominal" for feature in features],
        is_float=[feature.kind == "float" for feature in features],
        lossy=[top is not None for top in tops],
        low=low,
        high=high,
        # Codes are read two bytes at a time, so a row needs one to spare.
        row_bytes=-(-(int(widths.sum()) + 1) // 4) * 4,
    )


@inline
def bin_of(bins: Bins, feature: int, key: int) -> int:
    """The bin that holds a key, or the first if it is below them all."""
    first = bins.start[feature] + 1
    return first + count_at_most(bins.low[first + 1 : bins.start[feature + 1]], key)


class _Coder(Struct):
    """A search of the edges would mispredict; this finds a value's code, or nearly, in a table.

    A value's cell is the logarithm, read off the float's bits, of its distance from where the
    edges are densest. That spreads the edges of even and of skewed features alike.
    """

    scale: Floats2D  # (features, [centre, nearest distance told apart, bits dropped])
    guess: Codes2D  # (features, cells) The code of the lowest value in the cell.
    above: Ints  # (bins,) The largest key of the bin.
    keys: Ints
    cells: Ints
    seen: Ints2D  # (bins, [smallest, largest] key met); no rows if not wanted.


def encode_rows(
    bins: Bins, columns: Sequence[np.ndarray], codes: np.ndarray, find_ranges: bool
) -> np.ndarray:
    """Fill `codes` (rows, row_bytes). Returns (bins, 2): each bin's range of keys, if asked."""
    coder = _Coder(
        scale=np.empty((len(columns), 3)),
        guess=np.empty((len(columns), _CELLS + 1), np.uint16),
        above=np.empty(len(bins.low), np.int64),
        keys=np.empty(_TILE, np.int64),
        cells=np.empty(_TILE, np.int64),
        seen=np.tile([LARGEST, MISSING], (len(bins.low) * find_ranges, 1)),
    )
    _encode(bins, coder, Columns([columns]), codes)
    return coder.seen


@inline
def _cell(value: float, centre: float, nearest: float, dropped: int) -> int:
    steps = (bits_of(abs(value - centre) + nearest) - bits_of(nearest)) >> dropped
    steps = min(steps, _CELLS // 2 - 1)
    return choose(value < centre, _CELLS // 2 - 1 - steps, _CELLS // 2 + steps)


@subroutine
def _prepare(bins: Bins, coder: _Coder, feature: int) -> None:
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


@inline
def _guess_codes(bins: Bins, coder: _Coder, feature: int, tile: np.ndarray) -> None:
    """Put the codes of `keys` in `cells`, and their low bytes in the tile."""
    keys, cells = coder.keys[: len(tile)], coder.cells
    centre, nearest = coder.scale[feature, 0], coder.scale[feature, 1]
    dropped, is_float = signed(coder.scale[feature, 2]), bins.is_float[feature] > 0
    for i in range(len(keys)):
        cell = _cell(key_number(keys[i], is_float), centre, nearest, dropped)
        cells[i] = choose(keys[i] == MISSING, _CELLS, cell)
    first, byte = bins.start[feature], unsigned(bins.byte[feature])
    guess, above = coder.guess[feature], coder.above[first:]
    for i in range(len(keys)):
        code = unsigned(guess[unsigned(cells[i])])
        code += unsigned(keys[i] > above[code])
        if keys[i] > above[code]:
            code = unsigned(bin_of(bins, feature, keys[i]) - first)
        tile[i, byte], cells[i] = code, code


@kernel
def _encode(bins: Bins, coder: _Coder, columns: Columns, codes: np.ndarray) -> None:
    guessing = len(codes) > _TILE  # Fewer rows would not repay the table.
    for feature in range(len(bins.mask) * guessing):
        _prepare(bins, coder, feature)
    for start in range(0, len(codes), _TILE):
        tile = codes[start : start + _TILE]
        keys, cells = coder.keys[: len(tile)], coder.cells
        for feature in range(len(bins.mask)):
            first, byte = bins.start[feature], unsigned(bins.byte[feature])
            if bins.start[feature + 1] == first + 1:  # With no bins, every value goes as missing.
                for i in range(len(keys)):
                    tile[i, byte] = 0
                continue
            read_keys(columns, signed(0), feature, start, keys)
            if guessing:
                _guess_codes(bins, coder, feature, tile)
            for i in range(0 if guessing else len(keys)):
                code = (bin_of(bins, feature, keys[i]) - first) * (keys[i] != MISSING)
                tile[i, byte] = cells[i] = code
            if bins.mask[feature] > 0xFF:
                for i in range(len(keys)):
                    tile[i, byte + unsigned(1)] = cells[i] >> 8
            if len(coder.seen) and bins.lossy[feature]:
                seen = coder.seen[first:]
                for i in range(len(keys)):
                    code = unsigned(cells[i])
                    if (keys[i] < seen[code, 0]) | (keys[i] > seen[code, 1]):
                        seen[code, 0] = min(seen[code, 0], keys[i])
                        seen[code, 1] = max(seen[code, 1], keys[i])
