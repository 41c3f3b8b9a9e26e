"""What each row adds to the stats of a `Layout`, a tile of rows at a time."""

import numpy as np

from dtree.data.blocks import Rows
from dtree.histogram.deviance import deviance
from dtree.histogram.layout import SQUARES, SUM, WEIGHT, Layout
from dtree.native.jit import inline, subroutine
from dtree.native.machine import add_words, address_of, peek, signed, unsigned
from dtree.native.struct import Floats, Ints, Struct

TILE = 512


class RowStats(Struct):
    """What each row of a tile adds: `width` words, from stat `stat[i]` on."""

    stat: Ints
    words: Ints
    gradients: Ints
    weights: Floats
    targets: Floats
    rest: Floats

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.allocate(np.zeros, TILE, "stat", "gradients", "weights", "targets", "rest")
        self.allocate(np.zeros, max(layout.width, 4) * TILE, "words")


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
def _load_gradients(layout: Layout, rows: Rows, indices: np.ndarray, row_stats: RowStats) -> int:
    n, words, gathered = len(indices), row_stats.words, row_stats.gradients
    first, pairs = stats_source(rows)[0], address_of(gathered)
    for i in range(n):
        gathered[i] = peek(first + 8 * indices[i], np.int64)
    if layout.words == 1:
        shift, scale = layout.shift[WEIGHT], 1 / layout.step[WEIGHT]
        sum_scale = 1 / layout.step[SUM]
        for i in range(n):
            words[2 * i] = (signed(np.rint(peek(pairs + 8 * i, np.float32) * scale)) << shift) + 1
            words[2 * i + 1] = signed(np.rint(peek(pairs + 8 * i + 4, np.float32) * sum_scale))
        return 16
    weights, sums = row_stats.weights[:n], row_stats.targets[:n]
    for i in range(n):
        weights[i], sums[i] = peek(pairs + 8 * i, np.float32), peek(pairs + 8 * i + 4, np.float32)
    _round_weights(layout, weights)
    _store(layout, signed(WEIGHT), weights, words, row_stats.rest)
    _store(layout, signed(SUM), sums, words[layout.words :], row_stats.rest)
    return 8 * layout.width


@subroutine
def _weigh_deviances(layout: Layout, weights: np.ndarray, targets: np.ndarray) -> None:
    """Replace the weights by the weighted targets, and the targets by their weighted deviances."""
    power, reference = layout.power, layout.reference
    for i in range(len(weights)):
        weight, target = weights[i], targets[i]
        weights[i], targets[i] = weight * target, weight * deviance(power, target, reference)


@inline
def stats_source(rows: Rows) -> tuple[int, int]:
    """The address of row 0's label, target or gradients, and the bytes from row to row."""
    if len(rows.gradients):
        return address_of(rows.gradients) + 8 * rows.first_gradient, 8
    if len(rows.labels):
        return address_of(rows.labels), 2
    return address_of(rows.targets), 8


@subroutine
def load_row_stats(
    layout: Layout, rows: Rows, indices: np.ndarray, shares: np.ndarray, row_stats: RowStats
) -> int:
    """Fill `row_stats` for at most TILE rows; returns the bytes from one row's words to the next's.

    `shares` multiplies the rows' weights, unless it is empty.
    """
    n, words, stat = len(indices), row_stats.words, row_stats.stat
    if layout.n_classes:
        labels, step = rows.labels, layout.words
        for i in range(n):
            stat[i] = labels[indices[i]] * step
        if layout.counts_only:
            words[0] = 1
            return 0
    if len(rows.gradients):
        return _load_gradients(layout, rows, indices, row_stats)
    weights, given = row_stats.weights[:n], rows.weights
    for i in range(n):
        weights[i] = given[indices[i]] if len(given) else 1.0
    for i in range(len(shares)):
        weights[i] *= shares[i]
    if layout.words > 1:
        _round_weights(layout, weights)
    targets = row_stats.targets[:n]
    if not layout.n_classes:
        raw, centre, scale = rows.targets, layout.centre, layout.target_scale
        for i in range(n):
            targets[i], stat[i] = (raw[indices[i]] - centre) * scale, 0
    for quantity in range(1 if layout.n_classes else 3):
        if quantity == SUM and layout.power:
            _weigh_deviances(layout, weights, targets)
        elif quantity == SQUARES and layout.power:
            weights = targets
        elif quantity:
            for i in range(n):
                weights[i] *= targets[i]
        _store(layout, quantity, weights, words[quantity * layout.words :], row_stats.rest)
    return 8 * layout.width


@subroutine
def tally(
    layout: Layout,
    rows: Rows,
    indices: np.ndarray,
    shares: np.ndarray,
    row_stats: RowStats,
    totals: np.ndarray,
) -> None:
    """Add the rows to `totals` (n_stats,)."""
    # Rows that add to one word in memory wait for each other, so common cases add in registers.
    if layout.counts_only and layout.n_classes == 2:
        labels, n_second = rows.labels, 0
        for index in indices:
            n_second += labels[index]
        totals[0], totals[1] = totals[0] + len(indices) - n_second, totals[1] + n_second
        return
    target, stat, source = address_of(totals), row_stats.stat, address_of(row_stats.words)
    for start in range(0, len(indices), TILE):
        tile = indices[start : start + TILE]
        stride = load_row_stats(layout, rows, tile, shares[start : start + TILE], row_stats)
        width = layout.width
        for word in range(0 if layout.n_classes else width):
            total = 0
            for i in range(len(tile)):
                total += peek(source + i * stride + 8 * word, np.int64)
            totals[word] += total
        for i in range(len(tile) if layout.n_classes else 0):
            add_words(target + 8 * stat[i], source + i * stride, width)


@inline
def target_range(rows: Rows, indices: np.ndarray) -> tuple[float, float]:
    """Two of the rows' targets, ascending, that differ unless all are the same.

    Only the low 32 bits of an index count.
    """
    if len(indices) == 0 or len(rows.targets) == 0:
        return np.inf, -np.inf
    first = rows.targets[np.uint32(indices[0])]
    for i in range(len(indices)):
        other = rows.targets[np.uint32(indices[i])]
        if other != first:
            return min(first, other), max(first, other)
    return first, first
