"""Searches the bin edges of eight features abreast, one in each lane of a vector.

Most nodes of a deep tree have a handful of rows, where the table of `search` costs more to set up
than to read. This finds the same cuts with the same arithmetic, so the same gains to the last bit.
"""

import numpy as np

from dtree.native.jit import inline, subroutine
from dtree.native.machine import address_of, choose, peek, prefetch, signed, unsigned
from dtree.native.numerics import mix, uniform
from dtree.native.struct import Codes2D, Floats, Floats2D, Ints, Ints2D, Struct
from dtree.native.vectors import (
    WIDTH,
    aligned,
    any_of,
    convert,
    count_of,
    gather,
    load,
    pick_pairs,
    spread,
    store,
    view,
    where,
)
from dtree.splits.criteria import count_terms, mean_gap
from dtree.splits.search import Search
from dtree.splits.subsets import TIE
from dtree.splits.table import FIRST, ROWS, WEIGHT
from dtree.tree.keys import key_floats

# A row's record is a head, [row, first lane] as two uint32s, and then the words that it adds.
LANE, WORDS = 4, 8
VECTOR, CODES = 8 * WIDTH, 2 * WIDTH  # The bytes of eight sums, and of eight codes.
AHEAD = 48
_CACHED_BYTES = 2**12
# Of the features at hand: their codes' masks and bytes, and their range without missing values.
_MASK, _PAIRS, _LOWEST, _HIGHEST = range(4)
_TURNS = 8  # Places that the rows of a large node take turns to add to.


def bin_middles(search: Search) -> np.ndarray:
    bins = search.bins
    is_float = np.repeat(bins.is_float, np.diff(bins.start)) > 0
    with np.errstate(invalid="ignore"):
        low, high = (
            np.where(is_float, key_floats(keys), keys) / 2 for keys in (bins.low, bins.high)
        )
        middles = low + high
    middles[bins.start[:-1]] = 0
    return middles


def most_numeric_bins(search: Search) -> int:
    return int(np.diff(search.bins.start)[search.bins.nominal == 0].max(initial=1))


def _middles_by_feature(search: Search) -> np.ndarray:
    """Ascending rows, in whole vectors of vectors. Only random cuts need them."""
    start, width = search.bins.start, -(-most_numeric_bins(search) // WIDTH**2) * WIDTH**2
    table = np.full(((len(start) - 1) * search.rules.random_cuts, width), np.inf)
    table[:, 0], middles = -1e308, bin_middles(search)
    for feature in np.flatnonzero(search.bins.nominal[: len(table)] == 0):
        own = middles[start[feature] + 1 : start[feature + 1]]
        table[feature, 1 : 1 + len(own)] = own
    return table


class Abreast(Struct):
    """A candidate is a code for each lane, and has the rows with that code or less on its left.

    Candidate 0 is the code of missing values.
    """

    search: Search
    rows: int  # The address of the rows' codes,
    row_bytes: int
    records: int  # and of the node's records.
    n: int
    record_bytes: int
    codes: Codes2D  # (rows, WIDTH) Those of the features at hand.
    # By candidate.
    sums: Ints2D  # (bin_lanes, candidates x WIDTH) Zero between searches.
    counts: Ints
    values: Floats2D  # (measures from WEIGHT on, candidates x WIDTH)
    gains: Floats2D  # (sides, candidates x WIDTH)
    tried: Ints
    every_code: Ints
    # By feature, in the order of `features`.
    features: Ints
    best: Floats
    gain: Floats  # Of the first cut that ties with the best,
    cut: Ints  # which is twice its code, plus 1 if missing values go left.
    n_missing: Ints
    middles: Floats2D  # (features, codes) The value in the middle of each bin,
    eighths: Floats2D  # and of every eighth.
    # Scratch.
    offsets: Ints
    short: Codes2D
    any_missing: bool

    def __init__(self, search: Search, max_rows: int) -> None:
        # An odd number of cache lines, so that the classes' sums do not evict each other.
        n_candidates = (max(most_numeric_bins(search), _TURNS) + 2) | 1
        size, n_features = n_candidates * WIDTH, len(search.bins.mask) + WIDTH
        middles = _middles_by_feature(search)
        super().__init__(
            search=search,
            codes=aligned((max_rows, WIDTH), np.uint16),
            sums=aligned((search.layout.bin_lanes, size), np.int64),
            counts=aligned((size,), np.int64),
            values=aligned((len(search.table.node) - WEIGHT, size), np.float64),
            gains=aligned((2, size), np.float64),
            tried=aligned((size,), np.int64),
            every_code=np.add(np.arange(size) // WIDTH, 0, out=aligned((size,), np.int64)),
            features=np.zeros(n_features, np.int64),
            best=np.zeros(n_features),
            gain=np.zeros(n_features),
            cut=np.zeros(n_features, np.int64),
            n_missing=np.zeros(n_features, np.int64),
            middles=middles,
            eighths=middles[:, ::WIDTH],
            offsets=np.zeros(WIDTH, np.int64),
            short=np.zeros((4, WIDTH), np.uint16),
        )


@inline
def _gather(abreast: Abreast, is_narrow: bool) -> None:
    offsets, short, out = address_of(abreast.offsets), address_of(abreast.short), abreast.codes
    places, masks, pairs = load(offsets, np.int64), load(short, np.uint16), short + _PAIRS * CODES
    rows, row_bytes, target = abreast.rows, abreast.row_bytes, address_of(out)
    record, size, n = abreast.records, abreast.record_bytes, abreast.n
    least, low, high = spread(np.uint16(0xFFFF)), spread(np.uint16(0xFFFF)), spread(np.uint16(0))
    n_uncached = n - AHEAD if n * row_bytes > _CACHED_BYTES or not is_narrow else 0
    for i in range(n):
        if i < n_uncached:
            later = rows + row_bytes * peek(record + AHEAD * size, np.uint32)
            for lane in range(2 if is_narrow else WIDTH):
                byte = lane * (row_bytes - 1) if is_narrow else peek(offsets + 8 * lane, np.int64)
                prefetch(later + byte)
        row = rows + row_bytes * peek(record, np.uint32)
        if is_narrow:
            codes = pick_pairs(row, row + row_bytes - 16, pairs) & masks
        else:
            codes = gather(row, places, np.uint16) & masks
        store(target + i * CODES, codes)
        least, high = where(codes < least, codes, least), where(codes > high, codes, high)
        low, record = where(codes - 1 < low, codes - 1, low), record + size
    store(short + _LOWEST * CODES, low + 1)
    store(short + _HIGHEST * CODES, high)
    abreast.any_missing = any_of((least < 1) & (masks > 0))


@subroutine
def gather_codes(abreast: Abreast, first: int, n_features: int) -> None:
    """Fill `codes` for some of `features`, and note their ranges in `short`."""
    bins, short, last_half = abreast.search.bins, abreast.short, abreast.row_bytes - 16
    for lane in range(WIDTH):
        feature = unsigned(abreast.features[unsigned(first + min(lane, n_features - 1))])
        byte = abreast.offsets[lane] = bins.byte[feature]
        short[_MASK, lane] = bins.mask[feature] * (lane < n_features)
        short[_PAIRS, lane] = choose(byte < 15, byte, byte + 16 - last_half) * 0x101 + 0x100
        if byte == 15:
            short[_PAIRS, lane] = 15 + 0x100 * (32 - last_half)
    if 16 <= abreast.row_bytes <= 32:
        _gather(abreast, np.bool_(True))
    else:
        _gather(abreast, np.bool_(False))


@inline
def _codes_of(codes: int, row: int) -> np.ndarray:
    return convert(load(codes + row * CODES, np.uint16), np.int64)


@inline
def _sum_candidates(abreast: Abreast, n_candidates: int) -> None:
    """Add every row to each of the candidates in `tried` that has it on the left."""
    sums, stride, tried = (
        address_of(abreast.sums),
        abreast.sums.strides[0],
        address_of(abreast.tried),
    )
    codes, size, n = address_of(abreast.codes), abreast.record_bytes, abreast.n
    for word in range(abreast.search.layout.bin_width):
        record = abreast.records
        for row in range(n):
            own = sums + stride * (word + peek(record + LANE, np.uint32))
            code, amount = _codes_of(codes, row), peek(record + WORDS + 8 * word, np.int64)
            at = 0
            while at < n_candidates * VECTOR:
                total = load(own + at, np.int64)
                store(own + at, where(code <= load(tried + at, np.int64), total + amount, total))
                at += VECTOR
            record += size


@inline
def _sum_candidate(abreast: Abreast, candidate: int) -> None:
    """As `_sum_candidates`, for candidate 0 or 1 alone."""
    layout, stride, n = abreast.search.layout, abreast.sums.strides[0], abreast.n
    sums, codes = address_of(abreast.sums) + candidate * VECTOR, address_of(abreast.codes)
    cut, size = load(address_of(abreast.tried) + candidate * VECTOR, np.int64), abreast.record_bytes
    # Many rows take turns among the next places, so that none waits for the last one's sum.
    turns = (_TURNS - 1) * (n > 4 * _TURNS)
    for word in range(layout.bin_width):
        record = abreast.records
        for row in range(n):
            at = sums + stride * (word + peek(record + LANE, np.uint32)) + (row & turns) * VECTOR
            total, amount = load(at, np.int64), peek(record + WORDS + 8 * word, np.int64)
            store(at, where(_codes_of(codes, row) <= cut, total + amount, total))
            record += size
    for lane in range(layout.bin_lanes if turns else 0):
        at, total = sums + stride * lane, spread(0)
        for turn in range(_TURNS):
            total += load(at + turn * VECTOR, np.int64)
            store(at + turn * VECTOR, spread(0))
        store(at, total)


@inline
def _sum_bins(abreast: Abreast, n_features: int) -> None:
    """Add every row to its bins."""
    sums, stride, layout = address_of(abreast.sums), abreast.sums.strides[0], abreast.search.layout
    size, n = abreast.record_bytes, abreast.n
    for word in range(layout.bin_width):
        record, codes = abreast.records, address_of(abreast.codes)
        for _ in range(n):
            own = sums + stride * (word + peek(record + LANE, np.uint32))
            amount = peek(record + WORDS + 8 * word, np.int64)
            for lane in range(WIDTH):
                if lane < n_features:
                    at = own + 8 * lane + VECTOR * peek(codes + 2 * lane, np.uint16)
                    store(at, peek(at, np.int64) + amount)
            record, codes = record + size, codes + CODES


@inline
def _draw_cuts(abreast: Abreast, first: int, n_features: int) -> None:
    """Make candidate 1 the cut at a uniform draw from each feature's range in the node."""
    short, seed = abreast.short, abreast.search.seeds[0]
    for lane in range(n_features):
        feature = abreast.features[unsigned(first + lane)]
        middles, eighths = abreast.middles[unsigned(feature)], abreast.eighths[unsigned(feature)]
        low, high = short[_LOWEST, lane], short[_HIGHEST, lane]
        draw = uniform(mix(seed, -1 - feature), signed(0))
        threshold, cut = middles[low] * (1 - draw) + middles[high] * draw, 0
        for block in range(len(eighths) // WIDTH):
            cut += count_of(load(address_of(eighths) + block * VECTOR, np.float64) <= threshold)
        cut = WIDTH * max(cut - 1, 0)
        cut += count_of(load(address_of(middles) + 8 * cut, np.float64) <= threshold) - 1
        abreast.tried[WIDTH + lane] = max(min(cut, signed(high) - 1), signed(low))


@inline
def _measure(abreast: Abreast, n_candidates: int, by_bin: bool, words: int) -> None:
    """Turn `sums` into `values` and `counts`, as `accumulate` would, and clear them.

    Candidate 0 gets the rows that lack a value, and the others leave them out. Sums `by_bin` are
    of one code each; otherwise they are of all up to the candidate's.
    """
    table, layout, stride = abreast.search.table, abreast.search.layout, abreast.sums.strides[0]
    counts, weights, mask = (
        address_of(abreast.counts),
        address_of(abreast.values),
        layout.count_mask,
    )
    first = FIRST if layout.n_classes else WEIGHT
    for m in range(first, table.n_measures):
        quantity = unsigned(table.quantities[unsigned(m)])
        shift, unit = layout.shift[quantity], layout.unit[quantity]
        place = layout.places[quantity, words - 1] * unit
        sums = address_of(abreast.sums) + stride * words * signed(quantity)
        values, is_weight = weights + stride * (m - WEIGHT), m == WEIGHT or layout.n_classes > 0
        low = high = missing_low = missing_high = spread(0)
        at = 0
        while at < n_candidates * VECTOR:
            low = load(sums + at, np.int64) + (low if by_bin else missing_low)
            store(sums + at, spread(0))
            value = convert(low >> shift, np.float64) * unit
            if words == 2:
                high = load(sums + stride + at, np.int64) + (high if by_bin else missing_high)
                store(sums + stride + at, spread(0))
                value += convert(high, np.float64) * place
            store(values + at, value)
            if m == first:
                store(counts + at, low & mask)
                store(weights + at, value)
            elif is_weight:
                store(counts + at, load(counts + at, np.int64) + (low & mask))
                store(weights + at, load(weights + at, np.float64) + value)
            if at == 0:
                low, high, missing_low, missing_high = spread(0), spread(0), 0 - low, 0 - high
            at += VECTOR


@inline
def _score(abreast: Abreast, n_candidates: int, side: int, n_terms: int) -> np.ndarray:
    """Fill one side's gains, as `score_cuts` would, and return the best."""
    table, rules, stride = abreast.search.table, abreast.search.rules, abreast.sums.strides[0]
    counts, weights = address_of(abreast.counts), address_of(abreast.values)
    gains, totals = address_of(abreast.gains[side]), table.node[FIRST:]
    whole, negligible = table.node[WEIGHT], table.negligible
    factor = (2 if abreast.search.layout.n_classes and n_terms == 1 else 1) / whole
    more_rows, more = load(counts, np.int64) * side, load(weights, np.float64) * float(side)
    fewest = rules.min_rows_leaf - more_rows
    most = signed(table.node[ROWS]) - rules.min_rows_leaf - more_rows
    fewest, most = where(fewest > 1, fewest, 1), where(more_rows >= side, most, 0)
    least = rules.min_weight_leaf if rules.min_weight_leaf else -np.inf
    lightest, heaviest, best, at = least - more, whole - least - more, spread(-1.0), VECTOR
    while at < n_candidates * VECTOR:
        rows, weight = load(counts + at, np.int64), load(weights + at, np.float64)
        left = weight + more
        right, squares, values = whole - left, spread(0.0), weights
        for term in range(n_terms):
            values += stride
            own = load(values + at, np.float64)
            gap = mean_gap(
                own + load(values, np.float64) if side else own, totals[term], left, right
            )
            squares += gap * gap
        gain = factor * squares / (left * right)
        allowed = (rows >= fewest) & (rows <= most) & (weight >= lightest) & (weight <= heaviest)
        gain = where(allowed, where((left * right > 0) & (gain > negligible), gain, 0.0), -1.0)
        store(gains + at, gain)
        best, at = where(gain > best, gain, best), at + VECTOR
    return best


@inline
def _coarse(gains: np.ndarray) -> np.ndarray:
    return view((view(gains, np.int64) + 2**15) & -(2**16), np.float64)


@subroutine
def search_abreast(abreast: Abreast, first: int, n_features: int) -> None:
    """Find the best cuts of up to WIDTH of `features`. The search's table has the node."""
    search, tried, n_candidates = abreast.search, address_of(abreast.tried), signed(2)
    gather_codes(abreast, first, n_features)
    n_terms, n_sides = count_terms(search.table, search.rules.criterion), 1 + abreast.any_missing
    n_codes = 0
    for lane in range(n_features):
        n_codes = max(n_codes, abreast.short[_HIGHEST, lane] + 1)
    # Few rows are their own candidates. That takes a step for each pair of rows, but spares the
    # steps of scoring every code.
    steps = 3 * (search.table.n_measures - FIRST + 2 * n_sides) - 4
    by_bin = not search.rules.random_cuts and abreast.n * (abreast.n + steps) > n_codes * steps
    if search.rules.random_cuts:
        _draw_cuts(abreast, first, n_features)
        for candidate in range(0 if abreast.any_missing else 1, 2):
            _sum_candidate(abreast, candidate)
    elif not by_bin:
        n_candidates = abreast.n + 1
        for row in range(abreast.n):
            store(tried + (row + 1) * VECTOR, _codes_of(address_of(abreast.codes), row))
        _sum_candidates(abreast, n_candidates)
    else:
        tried, n_candidates = address_of(abreast.every_code), max(n_candidates, n_codes)
        _sum_bins(abreast, n_features)

    # With constants, the usual cases have no inner loops or branches.
    if search.layout.words == 2:
        _measure(abreast, n_candidates, by_bin, signed(2))
    elif by_bin:
        _measure(abreast, n_candidates, np.bool_(True), signed(1))
    else:
        _measure(abreast, n_candidates, np.bool_(False), signed(1))
    best = spread(-1.0)
    for side in range(n_sides):
        if n_terms == 1:
            own = _score(abreast, n_candidates, side, signed(1))
        elif side == 0:
            own = _score(abreast, n_candidates, signed(0), n_terms)
        else:
            own = _score(abreast, n_candidates, signed(1), n_terms)
        best = where(own > best, own, best)
    # As `first_tie`: the lowest cut, and then the side, whose gain ties with the best.
    bar, cut, gain = _coarse(best) * (1 - TIE), spread(2**62), best
    for side in range(n_sides):
        gains = address_of(abreast.gains[side])
        for candidate in range(1, n_candidates):
            own = load(gains + candidate * VECTOR, np.float64)
            place = load(tried + candidate * VECTOR, np.int64) * 2 + side
            place = where(_coarse(own) >= bar, place, 2**62)
            gain, cut = where(place < cut, own, gain), where(place < cut, place, cut)
    store(address_of(abreast.best) + 8 * first, best)
    store(address_of(abreast.gain) + 8 * first, gain)
    store(address_of(abreast.cut) + 8 * first, cut)
    store(address_of(abreast.n_missing) + 8 * first, load(address_of(abreast.counts), np.int64))
