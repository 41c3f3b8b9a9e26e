"""What each row adds to the lanes of a `Layout`, a tile of rows at a time."""

import numpy as np

from dtree.data.blocks import Rows
from dtree.native.jit import inline, subroutine
from dtree.native.machine import add_words, address_of, peek, signed, unsigned
from dtree.native.struct import Floats, Ints, Struct
from dtree.splits.statistics import SUM, WEIGHT, Layout

TILE = 512


class Amounts(Struct):
    """What each row of a tile adds: `width` words, from lane `lane[i]` on."""

    lane: Ints
    words: Ints
    gradients: Ints
    weights: Floats
    targets: Floats
    rest: Floats

    def __init__(self, layout: Layout) -> None:
        super().__init__(
            lane=np.zeros(TILE, np.int64),
            words=np.zeros(max(layout.width, 4) * TILE, np.int64),
            gradients=np.empty(TILE, np.int64),
            weights=np.empty(TILE),
            targets=np.empty(TILE),
            rest=np.empty(TILE),
        )


@inline
def _round_weights(layout: Layout, weights: np.ndarray) -> None:
    """Before the target is weighted, so that a mean is true to the weights as they are stored."""
    step, scale = layout.step[WEIGHT], 1 / layout.step[WEIGHT]
    for i in range(len(weights)):
        weights[i] = max(np.rint(weights[i] * scale), 1.0) * step  # No row is weightless.


@subroutine
def _store(
    layout: Layout, quantity: int, values: np.ndarray, out: np.ndarray, rest: np.ndarray
) -> None:
    """Write values as a quantity's words, in records of `layout.width`. `rest` is scratch."""
    scale, shift, width = 1 / layout.step[quantity], layout.shift[quantity], layout.width
    for word in range(layout.words - 1, 0, -1):
        place, per_place = layout.places[quantity, word], 1 / layout.places[quantity, word]
        for i in range(len(values)):
            digit = np.rint(values[i] * scale * per_place)
            out[unsigned(i * width + word)] = signed(digit)
            rest[i] = values[i] * scale - digit * place
        values, scale = rest[: len(values)], 1.0
    counted = signed(shift > 0)
    for i in range(len(values)):
        out[unsigned(i * width)] = (signed(np.rint(values[i] * scale)) << shift) + counted


@subroutine
def _load_gradients(layout: Layout, rows: Rows, entries: np.ndarray, amounts: Amounts) -> int:
    n, words, gathered = len(entries), amounts.words, amounts.gradients
    first, pairs = amounts_source(rows)[0], address_of(gathered)
    for i in range(n):
        gathered[i] = peek(first + 8 * entries[i], np.int64)
    if layout.words == 1:
        shift, scale, sum_scale = (
            layout.shift[WEIGHT],
            1 / layout.step[WEIGHT],
            1 / layout.step[SUM],
        )
        for i in range(n):
            words[2 * i] = (signed(np.rint(peek(pairs + 8 * i, np.float32) * scale)) << shift) + 1
            words[2 * i + 1] = signed(np.rint(peek(pairs + 8 * i + 4, np.float32) * sum_scale))
        return 16
    weights, sums = amounts.weights[:n], amounts.targets[:n]
    for i in range(n):
        weights[i], sums[i] = peek(pairs + 8 * i, np.float32), peek(pairs + 8 * i + 4, np.float32)
    _round_weights(layout, weights)
    _store(layout, signed(WEIGHT), weights, words, amounts.rest)
    _store(layout, signed(SUM), sums, words[layout.words :], amounts.rest)
    return 8 * layout.width


@inline
def amounts_source(rows: Rows) -> tuple[int, int]:
    """The address of row 0's label, target or gradients, and the bytes from row to row."""
    if len(rows.gradients):
        return address_of(rows.gradients) + 8 * rows.first_gradient, 8
    if len(rows.labels):
        return address_of(rows.labels), 2
    return address_of(rows.targets), 8


@subroutine
def load_amounts(
    layout: Layout, rows: Rows, entries: np.ndarray, shares: np.ndarray, amounts: Amounts
) -> int:
    """Fill `amounts` for at most TILE rows; returns the bytes from one row's words to the next's.

    `shares` multiplies the rows' weights, unless it is empty.
    """
    n, words, lane = len(entries), amounts.words, amounts.lane
    if layout.n_classes:
        labels, step = rows.labels, layout.words
        for i in range(n):
            lane[i] = labels[entries[i]] * step
        if layout.counts_only:
            words[0] = 1
            return 0
    if len(rows.gradients):
        return _load_gradients(layout, rows, entries, amounts)
    weights, given = amounts.weights[:n], rows.weights
    for i in range(n):
        weights[i] = given[entries[i]] if len(given) else 1.0
    for i in range(len(shares)):
        weights[i] *= shares[i]
    if layout.words > 1:
        _round_weights(layout, weights)
    targets = amounts.targets[:n]
    if not layout.n_classes:
        raw, centre, scale = rows.targets, layout.centre, layout.target_scale
        for i in range(n):
            targets[i], lane[i] = (raw[entries[i]] - centre) * scale, 0
    for quantity in range(1 if layout.n_classes else 3):
        if quantity:
            for i in range(n):
                weights[i] *= targets[i]
        _store(layout, quantity, weights, words[quantity * layout.words :], amounts.rest)
    return 8 * layout.width


@subroutine
def tally(
    layout: Layout,
    rows: Rows,
    entries: np.ndarray,
    shares: np.ndarray,
    amounts: Amounts,
    totals: np.ndarray,
) -> None:
    """Add the rows to `totals` (n_lanes,)."""
    target, lane, source = address_of(totals), amounts.lane, address_of(amounts.words)
    for start in range(0, len(entries), TILE):
        tile = entries[start : start + TILE]
        stride = load_amounts(layout, rows, tile, shares[start : start + TILE], amounts)
        width = layout.width
        for i in range(len(tile)):
            add_words(target + 8 * lane[i], source + i * stride, width)


@subroutine
def target_range(rows: Rows, entries: np.ndarray) -> tuple[float, float]:
    """Two of the rows' targets, ascending, that differ unless all are the same."""
    if len(entries) == 0 or len(rows.targets) == 0:
        return np.inf, -np.inf
    first = rows.targets[entries[0]]
    for i in range(len(entries)):
        other = rows.targets[entries[i]]
        if other != first:
            return min(first, other), max(first, other)
    return first, first
