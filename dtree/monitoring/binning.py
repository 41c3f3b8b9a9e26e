"""Gathers fine cells of values into the few bins that drift is measured over."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from dtree.native.jit import kernel

FEWEST_ROWS = 10  # In a bin, so that neither its edges nor its share tell of any one row.
DECILES = 10


def first_cells(
    start: ArrayLike, rows: np.ndarray, weights: np.ndarray, most: ArrayLike, n_bins: ArrayLike
) -> np.ndarray:
    """A mask of the cells that begin a bin, other than each variable's first.

    Variable v has the cells from start[v] to start[v + 1], in order. If at most most[v] of them
    have rows, each is a bin. Otherwise it gets up to n_bins[v] bins of about equal weight.
    """
    first = np.zeros(len(rows), bool)
    whole = (np.array(own, np.int64) for own in (start, most, n_bins))
    _mark_bins(*whole, np.array(rows, float), np.array(weights, float), first)
    return first


@kernel
def _mark_bins(
    start: np.ndarray,
    most: np.ndarray,
    n_bins: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    first: np.ndarray,
) -> None:
    for variable in range(len(most)):
        rows_left, weight_left, n_filled = 0.0, 0.0, 0
        for cell in range(start[variable], start[variable + 1]):
            rows_left, weight_left = rows_left + rows[cell], weight_left + weights[cell]
            n_filled += rows[cell] > 0
        bins_left, held_rows, held = n_bins[variable], 0.0, 0.0
        for cell in range(start[variable], start[variable + 1]):
            # A cell begins a bin if most of it would overfill the last one's even share.
            full = bins_left > 1 and (held + weights[cell] / 2) * bins_left > held + weight_left
            enough = rows[cell] > 0 and min(held_rows, rows_left) >= FEWEST_ROWS
            if enough and (full or n_filled <= most[variable]):
                first[cell], held_rows, held, bins_left = True, 0.0, 0.0, bins_left - 1
            held_rows, held = held_rows + rows[cell], held + weights[cell]
            rows_left, weight_left = rows_left - rows[cell], weight_left - weights[cell]


class Sketch(NamedTuple):
    """Sums over the rows in ranges of keys, of a bounded size and whatever the rows' order.

    A cell holds the keys that agree but for their last `shift` bits, the fewest that will do.
    """

    low: np.ndarray  # Each cell's smallest key,
    high: np.ndarray  # and its largest.
    sums: np.ndarray  # (cells, k)
    shift: int
    capacity: int

    @classmethod
    def of(cls, keys: np.ndarray, sums: np.ndarray, capacity: int) -> Self:
        """`sums` has a line for each key."""
        return cls.merge([cls(keys, keys, sums, 0, capacity)])

    @classmethod
    def merge(cls, parts: list["Sketch"]) -> Self:
        low, high, sums = (np.concatenate([part[i] for part in parts]) for i in range(3))
        shift, capacity = max(part.shift for part in parts), parts[0].capacity
        if not len(low):
            return cls(low, high, sums, shift, capacity)
        order = np.argsort(low, kind="stable")
        low, high, sums = low[order], high[order], sums[order]
        # Neighbours fall in one cell once the highest bit that they differ in is dropped.
        differences = (low[1:] ^ low[:-1]).view(np.uint64)
        if len(differences) >= capacity:
            shift = max(shift, int(np.partition(differences, -capacity)[-capacity]).bit_length())
        starts = np.append(0, np.flatnonzero(differences >> np.uint64(shift)) + 1)
        tops = np.maximum.reduceat(high, starts)
        return cls(low[starts], tops, np.add.reduceat(sums, starts), shift, capacity)
