"""Each feature's bins."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from dtree.native.jit import inline, kernel
from dtree.native.machine import signed, unsigned
from dtree.native.struct import Ints, Struct
from dtree.tree.features import Feature
from dtree.tree.keys import (
    MISSING,
    count_at_most,
    digits_of,
    float_keys,
    layout_of,
    midpoint,
    read_key,
)
from dtree.tree.tree import offsets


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


def distinct_keys(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The keys of a sorted array's values, missing ones aside, and how many have each."""
    keys, counts = np.empty(len(ordered), np.int64), np.empty(len(ordered), np.int64)
    n = _count_runs(*layout_of(ordered), keys, counts)
    return keys[:n], counts[:n]


@kernel
def _count_runs(address: int, stride: int, storage: int, keys: np.ndarray, ends: np.ndarray) -> int:
    n, n_known, last = 0, 0, MISSING
    for i in range(len(keys)):
        key = read_key(address + i * stride, storage)
        if key != MISSING:
            n, n_known, last = n + (key != last), n_known + 1, key
            keys[unsigned(n - 1)], ends[unsigned(n - 1)] = key, n_known
    for i in range(n - 1, 0, -1):
        ends[i] -= ends[i - 1]
    return n


def quantile_bins(ordered: np.ndarray, n_bins: int, feature: Feature) -> np.ndarray:
    """The lowest key of each of at most `n_bins` bins that share a sorted sample evenly."""
    return share_out(*distinct_keys(ordered), n_bins, feature)


def share_out(keys: np.ndarray, counts: np.ndarray, n_bins: int, feature: Feature) -> np.ndarray:
    """`quantile_bins`, from `distinct_keys`.

    A value that would fill a bin gets one of its own, and the others share the rest.
    """
    if len(keys) == 0:
        return np.zeros(1, np.int64)
    lows = np.empty(min(len(keys), 2 * n_bins + 1), np.int64)
    return lows[: _place_edges(keys, counts, n_bins, digits_of(feature), lows)]


@kernel
def _place_edges(
    keys: np.ndarray, counts: np.ndarray, n_bins: int, digits: int, lows: np.ndarray
) -> int:
    n_rows, n_light, n_spare = 0, 0, n_bins
    for count in counts:
        n_rows += count
    heavy = signed(2 * n_rows / n_bins) if len(keys) > n_bins else 0  # Counts above this are.
    for i in range(len(keys)):
        n_light += counts[i] * (counts[i] <= heavy)
        n_spare -= i > 0 and max(counts[i - 1], counts[i]) > heavy
    lows[0], n, passed, quantile = keys[0], 1, 0, 1
    reach = n_light / max(n_spare, 1)
    for i in range(1, len(keys)):
        passed += counts[i - 1] * (counts[i - 1] <= heavy)
        is_edge = max(counts[i - 1], counts[i]) > heavy
        while quantile < n_spare and (reach <= passed or i == len(keys) - 1):
            is_edge, quantile = True, quantile + 1
            reach = n_light * quantile / n_spare
        if is_edge:
            lows[n], n = midpoint(keys[i - 1], keys[i], digits), n + 1
    return n


def narrow_heavy_bins(lows: np.ndarray, keys: np.ndarray, counts: np.ndarray) -> None:
    """Leave a value with over an eighth of the sample alone in its bin.

    Were some unsampled neighbours to share it, an exact search would read all its rows again at
    every level, to part those few.
    """
    for key in keys[8 * counts > counts.sum()].tolist():
        place = np.searchsorted(lows, key, "right")
        lows[place - 1] = key
        if place < len(lows):
            lows[place] = key + 1


def make_bins(
    features: Sequence[Feature], lows: Sequence[np.ndarray], tops: Sequence[int | None]
) -> Bins:
    """Bins that start at these keys. A feature with no top has one value in each bin."""
    sizes = np.array([len(low) + 1 for low in lows])
    start, widths = offsets(sizes), np.where(sizes > 256, 2, 1)
    low, high = np.full((2, start[-1]), MISSING)
    for (missing, stop), keys, top in zip(pairwise(start.tolist()), lows, tops, strict=True):
        low[missing + 1 : stop] = high[missing + 1 : stop] = keys
        if top is not None:
            high[missing + 1 : stop - 1], high[stop - 1] = keys[1:] - 1, max(top, keys[-1])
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
