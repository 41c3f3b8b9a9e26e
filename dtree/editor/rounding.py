"""Round values of a feature: the ones that a person would choose for a cut-off."""

import math
from decimal import Decimal
from typing import Any

import numpy as np

from dtree.tree.features import Feature
from dtree.tree.keys import float_keys, key_floats

_CALENDAR = {
    "ms": (1, 10, 100), "s": (1, 5, 15, 30), "m": (1, 5, 15, 30), "h": (1, 3, 6, 12),
    "D": (1, 2, 7, 14), "M": (1, 3, 6), "Y": (1, 2, 5, 10, 20, 50, 100, 1000),
}  # fmt: skip


def numbers_at(feature: Feature, keys: Any) -> np.ndarray:
    """Keys as finite floats that are as far apart as their values."""
    keys = np.asarray(keys, np.int64)
    return key_floats(keys).clip(-1e300, 1e300) if feature.kind == "float" else keys.astype(float)


def round_keys(feature: Feature, low: int, high: int, most: int) -> np.ndarray:
    """The keys of evenly spaced round values above `low` and up to `high`: at most about `most`."""
    if feature.kind in ("date", "timestamp", "duration", "time"):
        keys = _round_times(feature, low, high, most)
    elif feature.kind == "float":
        start, stop = map(Decimal, numbers_at(feature, [low, high]).tolist())
        keys = float_keys(np.array(_multiples(start, stop, most, 0), float))
    else:
        start, stop = (Decimal(feature.whole_of(key)) for key in (low, high))
        found = _multiples(start, stop, most, 1)
        keys = np.array(
            [key for own in found if low < (key := feature.key_of(int(own))) <= high], np.int64
        )
    return np.unique(keys[(keys > low) & (keys <= high)])


def _multiples(low: Decimal, high: Decimal, most: int, finest: int) -> list[Decimal]:
    if high <= low:
        return []
    rough = max((high - low) / most, Decimal(finest))
    unit = Decimal(1).scaleb(rough.adjusted())
    step = unit * next(m for m in (1, 2, 5, 10) if m * unit >= rough)
    return [i * step for i in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _round_times(feature: Feature, low: int, high: int, most: int) -> np.ndarray:
    is_moment = feature.kind in ("date", "timestamp")
    kind, own = "datetime64" if is_moment else "timedelta64", feature.unit or "D"
    ends = np.array([low, high]).astype(f"{kind}[{own}]")
    for unit in list(_CALENDAR)[4 * (own == "D") : None if is_moment else -2]:
        first, last = ends.astype(f"{kind}[{unit}]").astype(np.int64).tolist()
        for step in _CALENDAR[unit] + (30, 100, 365, 3650) * (unit == "D" and not is_moment):
            if last - first <= most * step:
                counts = np.arange(first - first % step, last + 1, step)
                return counts.astype(f"{kind}[{unit}]").astype(ends.dtype).astype(np.int64)
    return np.zeros(0, np.int64)
