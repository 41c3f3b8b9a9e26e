"""Each feature's bins."""

from collections.abc import Sequence

import numpy as np

from dtree.native.jit import inline
from dtree.native.struct import Ints, Struct
from dtree.tree.features import Feature
from dtree.tree.keys import MISSING, count_at_most, float_keys, midpoints, significant_digits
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


def narrow_heavy_bins(lows: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Leave a value with over an eighth of the sample alone in its bin.

    Were some unsampled neighbours to share it, an exact search would read all its rows again at
    every level, to part those few.
    """
    step, lows = len(ordered) // 8 + 1, lows.copy()
    for key in np.unique(keys_of(ordered[:-step][ordered[:-step] == ordered[step:]])):
        place = np.searchsorted(lows, key, "right")
        lows[place - 1] = key
        if place < len(lows):
            lows[place] = key + 1
    return lows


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
