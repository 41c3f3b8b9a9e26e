"""The table that every split search reads: groups of a feature's values, with running totals."""

import numpy as np

from dtree.histogram.layout import Layout, rows_of, value_of
from dtree.native.jit import inline, subroutine
from dtree.native.machine import signed, unsigned
from dtree.native.struct import Bytes, Floats, Floats2D, Ints, Struct

# The measures of some rows. From FIRST on come the classes that are in the node or, for
# regression, the sum and the squares.
ROWS, WEIGHT, FIRST = range(3)
MAX_WINDOW_GROUPS = 8192
_LIGHT = 2.0**-20  # Of a node's weight. A lighter child loses too many digits as a difference.


@inline
def has_light_cuts(layout: Layout) -> bool:
    """Whether a row of little weight may decide an exact search, as a far target can."""
    return layout.words > 1 and layout.n_classes == 0 and layout.bin_stats == layout.n_stats


class Table(Struct):
    """Cut g lies just below group g, so n groups have the cuts 0 to n."""

    classifies: bool
    step: float  # What a row's sum and square are rounded to, at most.
    # Of the node.
    quantities: Ints  # For each measure from FIRST on, its quantity in the layout.
    n_measures: int
    node: Floats
    negligible: float  # A gain below this is rounding error.
    lowest: float  # The limits that monotonic constraints put on its children's values.
    highest: float
    # Of the feature.
    direction: int  # 1 if the values must rise with it, and -1 if they must fall.
    missing: Floats
    whole: Floats  # What the two children share: the node, or only its rows with a value.
    means: Floats  # `whole` for each unit of its weight, once a multiway search has begun.
    valued: Ints  # The stats of the rows with a value, if `above` may be needed.
    n_sides: int  # 2 if each cut is scored twice: with missing values on the right, and left.
    groups: Ints  # Each group's row in the stats that it was read from.
    below: Floats2D  # (measures, cuts)
    n_light: int  # How many of the last cuts have little weight above them,
    first_light: int  # the first of those,
    above: Floats2D  # (measures, cuts) and the weight and sum that they have there.
    gains: Floats2D  # (sides, cuts); negative if the cut is not allowed.
    bounds: Floats  # (groups,) No cut inside the group gains more.
    sides: Bytes  # (groups,) Each level's branch in the best subset.
    # Scratch.
    spare: Floats2D
    branch: Floats  # The measures of some rows,
    values: Floats  # and their quantities.
    keys: Ints
    order: Ints
    levels: Ints
    stats: Ints
    zeros: Ints

    def __init__(self, layout: Layout, max_groups: int) -> None:
        n_measures = FIRST + max(layout.n_classes, 2)
        size = max(max_groups, MAX_WINDOW_GROUPS) + 40
        super().__init__(step=layout.unit[1:].max(initial=0), classifies=layout.n_classes > 0)
        self.allocate(
            np.zeros, n_measures, "quantities", "node", "missing", "whole", "means", "branch"
        )
        self.allocate(np.zeros, size, "groups", "bounds", "sides", "levels")
        self.allocate(np.empty, 2 * size, "keys", "order")
        self.allocate(np.zeros, layout.n_stats, "stats", "zeros", "valued")
        self.below, self.values = np.zeros((n_measures, size)), np.zeros(len(layout.unit))
        self.above = np.zeros((FIRST + 1, size * has_light_cuts.py_func(layout)))
        self.gains, self.spare = np.zeros((2, size)), np.zeros((6, size))


@subroutine
def measure(table: Table, layout: Layout, stats: np.ndarray, out: np.ndarray) -> None:
    """Put the measures of one group's stats in `out`."""
    weight = 0.0
    for m in range(FIRST, table.n_measures):
        out[m] = value_of(layout, stats, table.quantities[m])
        weight += out[m]
    out[ROWS] = rows_of(layout, stats)
    out[WEIGHT] = weight if layout.n_classes else value_of(layout, stats, signed(0))


@subroutine
def set_node(table: Table, layout: Layout, totals: np.ndarray) -> None:
    """Begin a node. Classes that it lacks cost nothing from here on."""
    m = FIRST
    for quantity in range(layout.n_classes):
        table.quantities[m] = quantity
        m += (totals[quantity * layout.words] & layout.count_mask) > 0
    if not layout.n_classes:
        table.quantities[FIRST], table.quantities[FIRST + 1] = 1, 2
        m += 1 + (layout.bin_stats == layout.n_stats)
    table.n_measures = m
    measure(table, layout, totals, table.node)
    weight = table.node[WEIGHT]
    if layout.n_classes:
        table.negligible = 1e-15 * weight
    else:
        # Packed gradients are rounded at random, so their errors mostly cancel.
        n_errors = np.sqrt(table.node[ROWS]) if layout.packed_rows else table.node[ROWS]
        error = 2 * n_errors * layout.unit[1] + 2e-15 * abs(table.node[FIRST])
        table.negligible = error * error / weight


@inline
def set_feature(
    table: Table, layout: Layout, totals: np.ndarray, missing: np.ndarray, learn: bool
) -> None:
    """Begin a feature, given the stats of the node and of its rows that lack a value."""
    table.n_sides, table.missing[ROWS] = 1, 0
    for stat in range(len(missing) * has_light_cuts(layout)):
        table.valued[stat] = totals[stat] - missing[stat]
    if rows_of(layout, missing):
        measure(table, layout, missing, table.missing)
        if not learn:
            for stat in range(len(missing)):
                table.stats[stat] = totals[stat] - missing[stat]
            measure(table, layout, table.stats, table.whole)
            return
        table.n_sides = 2
    for m in range(table.n_measures):
        table.whole[m] = table.node[m]


@subroutine
def _measure_above(
    table: Table, layout: Layout, stats: np.ndarray, prefix: np.ndarray, n: int
) -> None:
    """Fill `above` from integers, for the cuts that have some rows but little weight there."""
    rows, weight, rest = table.below[ROWS], table.below[WEIGHT], table.stats
    heavy = value_of(layout, table.valued, signed(0)) - _LIGHT * table.whole[WEIGHT]
    first, stop, all_rows = n + 1, n + 1, rows_of(layout, table.valued)
    while first and weight[first - 1] > heavy:
        first -= 1
        stop -= rows[first] == all_rows
    table.first_light, table.n_light = first, stop - first
    for stat in range(2 * layout.words * (stop > first)):
        rest[stat] = table.valued[stat] - prefix[stat]
    for g in range(stop * (stop > first)):
        if g >= first:
            for m in range(WEIGHT, FIRST + 1):
                table.above[m, g] = value_of(layout, rest, m - WEIGHT)
        for stat in range(2 * layout.words):
            rest[stat] -= stats[table.groups[g], stat]


@subroutine
def accumulate(table: Table, layout: Layout, stats: np.ndarray, prefix: np.ndarray, n: int) -> None:
    """Fill `below` for the first n groups, which follow rows whose stats add up to `prefix`.

    The running totals are integers until they are stored, so a cut's measures are the same
    however its rows were grouped.
    """
    groups, rows, weight = table.groups, table.below[ROWS], table.below[WEIGHT]
    groups[n] = groups[0]
    flat, width, mask = stats.reshape(stats.size), stats.shape[1], layout.count_mask
    for m in range(FIRST if layout.n_classes else WEIGHT, table.n_measures):
        quantity, out = table.quantities[m], table.below[m]
        shift, unit, stat = layout.shift[quantity], layout.unit[quantity], quantity * layout.words
        is_class, is_weight = layout.n_classes > 0, m == WEIGHT
        low, first = prefix[stat], is_weight or m == FIRST
        if layout.words > 1:
            for g in range(n + 1):
                out[g] = (low >> shift) * unit
                if is_class or is_weight:
                    rows[g] = (low & mask) + (0.0 if first else rows[g])
                low += flat[unsigned(groups[g] * width + stat)]
            for word in range(1, layout.words):
                high, place = prefix[stat + word], layout.places[quantity, word] * unit
                for g in range(n + 1):
                    out[g] += high * place
                    high += flat[unsigned(groups[g] * width + stat + word)]
            for g in range(n + 1 if is_class else 0):
                weight[g] = out[g] + (0.0 if first else weight[g])
        elif not (is_class or is_weight):
            for g in range(n + 1):
                out[g] = low * unit
                low += flat[unsigned(groups[g] * width + stat)]
        elif first:
            for g in range(n + 1):
                out[g] = weight[g] = (low >> shift) * unit
                rows[g] = low & mask
                low += flat[unsigned(groups[g] * width + stat)]
        else:
            for g in range(n + 1):
                out[g] = value = (low >> shift) * unit
                weight[g] += value
                rows[g] += low & mask
                low += flat[unsigned(groups[g] * width + stat)]
    table.n_light = 0
    if has_light_cuts(layout):
        _measure_above(table, layout, stats, prefix, n)


@inline
def set_means(table: Table) -> None:
    for m in range(FIRST, table.n_measures):
        table.means[m] = table.whole[m] / table.whole[WEIGHT]
