"""Numbers for the groups of rows that must be held out together, however many there are."""

import numpy as np
import pyarrow as pa

from dtree.data.columns.column import Column, look_up
from dtree.data.columns.conforming import conform
from dtree.tree.features import Feature

MOST_LISTED_GROUPS = 1000
# More groups than can be listed are hashed into this many sets, which then stay together.
_BUCKETS = 2**16


def is_listed(feature: Feature) -> bool:
    return len(feature.levels) <= MOST_LISTED_GROUPS and not feature.pooled_rows


def count_codes(feature: Feature) -> int:
    return len(feature.levels) if is_listed(feature) else _BUCKETS


def group_codes(column: Column, feature: Feature) -> np.ndarray:
    """Each row's number below `count_codes`, which follows from its value; negative for a null."""
    if is_listed(feature) or column.dictionary is None:
        return conform(column, feature)
    from pandas.util import hash_array

    levels = column.dictionary
    if pa.types.is_integer(levels.type):  # A partition with nulls may hold the same as floats.
        levels = levels.cast(pa.float64(), safe=False)
    hashes = hash_array(levels.to_numpy(zero_copy_only=False), categorize=False)
    return look_up((hashes % _BUCKETS).astype(np.int32), column.values)
