"""A target or weights given apart from the table: which row, and which column, they belong to."""

import warnings
from typing import Any, Literal

import numpy as np

from dtree.data.columns.column import is_missing, to_column

# Values that change direction less often than this along a column are a function of it.
_MOST_TURNS = 0.05


def aligned(series: Any, index: Any, role: str) -> Any:
    """A Series in the order of a table's index, if it has the same labels."""
    own = series.index
    if len(own) != len(index) or own.equals(index):
        return series
    numbered = _is_numbered(own) or _is_numbered(index)
    if own.nlevels != index.nlevels or not (own.isin(index).all() and index.isin(own).all()):
        if not numbered:
            warnings.warn(
                f"X and the {role} have different labels in their indexes, so their rows are "
                f"paired by position. If that is right, pass the {role} as an array.",
                stacklevel=2,
            )
        return series
    if not own.is_unique:
        raise ValueError(
            f"The index of the {role} has the labels of X's in another order, and some repeat, so "
            "their rows cannot be paired. Put both in one order; an array is paired by position."
        )
    if numbered:  # It may have been reset, and then says nothing.
        warnings.warn(
            f"The index of the {role} is in another order than that of X, and rows are paired by "
            f"it. To pair them by position, pass the {role} as an array.",
            stacklevel=2,
        )
    return series.reindex(index)


def _is_numbered(index: Any) -> bool:
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def kinship(column: Any, values: Any) -> Literal["same", "derived", "other"]:
    """Whether values are a column's own, made from it row by row (a log, a band), or not."""
    try:
        own, given = (to_column("", array, "") for array in (column, values))
    except TypeError:
        return "other"
    known = ~is_missing(own.values)
    if np.array_equal(known, ~is_missing(given.values)):
        x, y = (
            c.values[known] if c.dictionary is None else np.asarray(c.dictionary)[c.values[known]]
            for c in (own, given)
        )
        if np.array_equal(x, y):
            return "same"
    known &= ~is_missing(given.values)
    order = np.argsort(own.values[known], kind="stable")
    x, y = own.values[known][order], given.values[known][order]
    rises, changes = x[1:] != x[:-1], y[1:] != y[:-1]
    if (changes & ~rises).any():
        return "other"
    upward = (y[1:] > y[:-1])[changes]
    n_turns, n_steps = np.count_nonzero(upward[1:] != upward[:-1]), np.count_nonzero(rises)
    return "derived" if 2 * n_steps < len(x) or n_turns <= _MOST_TURNS * n_steps else "other"
