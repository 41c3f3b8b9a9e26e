"""Sufficient statistics as integers, so that the order in which they are summed cannot matter.

A group of rows is described by some quantities: a weight for each class or, for regression, the
weight and the weighted sums of the centred target and of its square. Each quantity is a fixed-point
number in one int64 lane or, where the range needs it, in a low and a high lane. The lowest bits
of a weight's low lane count the rows.
"""

import math

import numpy as np

from dtree.data.schema import Schema
from dtree.native.jit import inline, kernel
from dtree.native.struct import Floats, Ints, Struct

WEIGHT, SUM, SQUARES = range(3)
# With one lane, a sum's step must be this much finer than the target's usual spread.
_RESOLUTION = 2.0**-30
_CURVATURE_BITS = 16
_FEWEST_ROUNDED = 20_000  # Rows from which gradients are rounded to be packed.
_PACKED_BITS = 12  # Of the count of the rows whose gradients are summed in one word.


class Layout(Struct):
    n_classes: int  # 0 for regression.
    words: int  # Lanes for each quantity.
    n_lanes: int  # Of a node's totals.
    bin_lanes: int  # Of a histogram's bin, which leaves out squares unless bounds need them.
    width: int  # The adjacent lanes that a row adds to, in totals.
    bin_width: int  # And in a bin.
    counts_only: bool  # Whether every row adds exactly 1 to its class.
    count_mask: int
    # If a bin's two lanes can share a word: for how many rows, and the bits that the count and
    # the whole first lane take there.
    packed_rows: int
    packed_count_bits: int
    packed_low_bits: int
    centre: float
    target_scale: float  # A power of two that brings the centred target into [-1, 1].
    # By quantity: value = ((low >> shift) + high * carry) * unit.
    shift: Ints
    carry: Floats
    unit: Floats
    step: Floats  # The unit before classes are reweighted, which is what rows are rounded to.

    def reweighted(self, factors: np.ndarray) -> "Layout":
        """The layout that reads the same lanes with each class's weight times its factor."""
        return Layout(**{**self.__getstate__(), "unit": self.unit * factors})


def plan_layout(
    schema: Schema,
    *,
    n_classes: int | None = None,
    largest_factor: float = 1,
    whole_factors: bool = True,
    with_bounds: bool | None = None,
) -> Layout:
    """The lanes for a fit whose rows' weights may be multiplied by up to `largest_factor`."""
    n_classes = schema.n_classes if n_classes is None else n_classes
    count_bits = schema.n_used.bit_length()
    word_bits = 62 - count_bits  # What a row may add to a lane without overflow.
    low_bits = max(word_bits - count_bits, 0)
    largest = schema.largest_weight * largest_factor
    weight_bits = math.frexp(largest)[1]
    whole = schema.whole_weights and whole_factors
    unweighted = whole and largest == 1
    wide = not unweighted and (not whole or weight_bits > low_bits)
    reach = 0.0
    if not n_classes:
        reach = max(abs(end - schema.target_centre) for end in schema.target_range)
        step = reach * 2.0 ** (weight_bits - word_bits)
        wide = wide or step > _RESOLUTION * (schema.target_spread or reach)
    with_bounds = schema.is_exact if with_bounds is None else with_bounds
    layout = _lanes(count_bits, n_classes, wide, unweighted, weight_bits, with_bounds)
    if layout.counts_only and n_classes == 2 and _can_pack(schema):
        layout.packed_rows, layout.packed_count_bits, layout.packed_low_bits = 2**15, 32, 32
    layout.centre = schema.target_centre
    layout.target_scale = 2.0 ** -max(math.frexp(reach)[1], -1000)
    return layout


def _can_pack(schema: Schema) -> bool:
    """Packing is slower for two-byte codes."""
    return 3 * int(np.count_nonzero(schema.bins.mask > 0xFF)) <= len(schema.features)


def gradient_layout(schema: Schema, largest_factor: float, largest_gradient: float) -> Layout:
    """The lanes for boosting, where a weight is a curvature and a sum is of gradients.

    A curvature needs few digits, so one lane does unless rows are many or their weights differ.
    On a large table, rounding to fewer still adds far less noise than the rows have, and lets a
    row's count, curvature and gradient share one word.
    """
    count_bits = schema.n_used.bit_length()
    wide = plan_layout(schema).words == 2 or schema.largest_weight * largest_factor != 1
    # A classifier's curvatures are below 1/2, and a regressor's are 1.
    bits, largest_curvature = (_PACKED_BITS, 0.5) if schema.n_classes else (0, 1.0)
    packed = schema.n_used >= _FEWEST_ROUNDED and 2 * count_bits + bits <= 62
    packed = packed and not wide and _can_pack(schema)
    wide = wide or (not packed and 62 - 2 * count_bits < _CURVATURE_BITS)
    weight_bits = math.frexp(schema.largest_weight * largest_factor)[1]
    layout = _lanes(count_bits, 0, wide, False, weight_bits, False)
    if not wide:
        layout.step[WEIGHT] = 2.0 ** (weight_bits + 2 * count_bits - 62)
    layout.step[SUM] *= largest_gradient
    if packed:
        layout.packed_rows, layout.packed_count_bits = 2**_PACKED_BITS - 1, _PACKED_BITS
        layout.packed_low_bits = 2 * _PACKED_BITS + bits
        layout.step[WEIGHT] = largest_curvature * 2.0**-bits
        layout.step[SUM] = largest_gradient * 2.0 ** (layout.packed_low_bits + _PACKED_BITS - 63)
    layout.unit, layout.target_scale = layout.step, 1.0
    return layout


def _lanes(
    count_bits: int, n_classes: int, wide: bool, unweighted: bool, weight_bits: int, squares: bool
) -> Layout:
    words, word_bits = 1 + wide, 62 - count_bits
    shift, low_bits = 0 if unweighted else count_bits, max(word_bits - count_bits, 0)
    quantities = [(shift, low_bits, weight_bits - word_bits - low_bits if wide else 0)]
    quantities *= max(n_classes, 1)
    if not n_classes:
        quantities += [(0, word_bits, weight_bits - word_bits * words)] * 2
    shifts, carries, units = np.array(quantities).T
    width = words * (1 if n_classes else 4)
    bin_width = width if n_classes or squares else width // 2
    return Layout(
        n_classes=n_classes,
        words=words,
        n_lanes=width * max(n_classes, 1),
        bin_lanes=bin_width * max(n_classes, 1),
        width=width,
        bin_width=bin_width,
        counts_only=unweighted and n_classes > 0,
        count_mask=2**shift - 1 if shift else -1,
        shift=shifts,
        carry=2.0**carries,
        unit=2.0**units,
        step=2.0**units,
    )


@inline
def value_of(layout: Layout, lanes: np.ndarray, quantity: int) -> float:
    low = np.float64(lanes[quantity * layout.words] >> layout.shift[quantity])
    if layout.words == 2:
        low += lanes[2 * quantity + 1] * layout.carry[quantity]
    return low * layout.unit[quantity]


@inline
def rows_of(layout: Layout, lanes: np.ndarray) -> int:
    total = 0
    for quantity in range(max(layout.n_classes, 1)):
        total += lanes[quantity * layout.words] & layout.count_mask
    return total


@inline
def weight_of(layout: Layout, lanes: np.ndarray) -> float:
    total = 0.0
    for quantity in range(max(layout.n_classes, 1)):
        total += value_of(layout, lanes, quantity)
    return total


@kernel
def _decode(layout: Layout, totals: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    for node in range(len(totals)):
        rows[node] = rows_of(layout, totals[node])
        for quantity in range(values.shape[1]):
            values[node, quantity] = value_of(layout, totals[node], quantity)


def decode(layout: Layout, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows (nodes,) and quantities (nodes, quantities) of totals (nodes, n_lanes)."""
    rows, values = np.empty(len(totals), np.int64), np.empty((len(totals), len(layout.unit)))
    _decode(layout, np.require(totals, requirements=["C", "W"]), rows, values)
    return rows, values
