"""The quantile of each node's residuals, as `exact_medians` finds it, for rows in memory.

One visit weighs each leaf's rows in cells of the residuals' range, which tells the cell that holds
each node's quantile. A second picks out the rows in those cells, and only they are sorted.
"""

import numpy as np

from dtree.ensemble.boosting.rows import BoostedRows, Steps, find_leaves
from dtree.grow.kinds.medians import as_ratio, share_of, weight_scale, whole_weight
from dtree.grow.nodes import Nodes
from dtree.native.jit import inline, subroutine
from dtree.native.machine import bits_of, choose, float_of, signed, unsigned
from dtree.native.numerics import copy_to, sort_spread, zero
from dtree.native.struct import Bytes, Floats, Indices, Ints, Ints2D, Struct
from dtree.tree.keys import float_key, key_number

ROW_BYTES = 80  # At the most, which is when nearly all the residuals are equal.
_MOST_CELLS, _SAMPLED = 1024, 64
_FLOOR, _CEILING, _REACHED, _LOWER, _UPPER = range(5)


class Quantiles(Struct):
    numerator: int
    denominator: int
    scale: float  # Of the weights.
    usual: float  # A residual's size, which spaces the cells.
    cell_bits: int
    # By run, and by node << cell_bits | cell. The node after the last stands for rows left out.
    weights: Ints2D
    is_wanted: Bytes
    places: Indices  # Each row's, among those.
    picked: Indices  # At the start of each run, the rows in wanted cells,
    n_picked: Ints  # and how many they are.
    # By node: the ranks that are sought, the weight below, and the cells that hold those ranks.
    sought: Ints2D
    found: Floats  # By node.
    # Scratch.
    values: Ints
    keys: Ints
    order: Ints

    def __init__(
        self, quantile: float, most_weight: float, n_rows: int, n_runs: int, most_nodes: int
    ) -> None:
        """With no rows, it stands in where a loss needs no quantiles."""
        numerator, denominator = as_ratio(quantile)
        most_nodes, n_runs = (most_nodes + 1, n_runs) if n_rows else (1, 1)
        n_cells = min(max(2 * n_rows // (n_runs * most_nodes), 1), _MOST_CELLS, 2**31 // most_nodes)
        super().__init__(numerator=numerator, denominator=denominator)
        self.scale, self.cell_bits = weight_scale(most_weight), n_cells.bit_length() - 1
        self.weights = np.empty((n_runs, most_nodes << self.cell_bits), np.int64)
        self.is_wanted = np.empty(most_nodes << self.cell_bits, np.uint8)
        self.sought, self.found = np.empty((most_nodes, 5), np.int64), np.empty(most_nodes)
        self.n_picked = np.empty(n_runs, np.int64)
        self.allocate(np.empty, n_rows, "places", "picked", "values")
        self.allocate(np.empty, 2 * n_rows, "keys", "order")


@inline
def _residual(state: BoostedRows, row: int) -> float:
    return state.targets[unsigned(row)] - state.scores[0, unsigned(row)]


@subroutine
def space_cells(quantiles: Quantiles, state: BoostedRows) -> None:
    """By the geometric mean of some residuals. Only speed depends on it."""
    total, n, n_rows = 0, 0, len(state.weights)
    for row in range(0, n_rows, 1 + n_rows // _SAMPLED):
        if state.weights[row] > 0 and _residual(state, row) != 0:
            total, n = total + (bits_of(abs(_residual(state, row))) >> 32), n + 1
    quantiles.usual = max(float_of(total // n << 32), 1e-300) if n else 1.0


@subroutine
def weigh_cells(
    quantiles: Quantiles, state: BoostedRows, run: int, steps: Steps, n_nodes: int
) -> None:
    find_leaves(state, run, steps, signed(0))
    start, stop, bits = state.cuts[run], state.cuts[run + 1], quantiles.cell_bits
    leaves, places = state.spare_indices, quantiles.places[start:stop]
    for index in state.left_out[start:][: state.n_left_out[run]]:
        leaves[index - state.first_row - start] = n_nodes
    targets, scores, weights = state.targets[start:], state.scores[0][start:], state.weights[start:]
    usual, half, last = quantiles.usual, (1 << bits) / 2, (1 << bits) - 1
    for i in range(len(places)):
        # Rounding keeps the order at each step, so no larger residual is in an earlier cell.
        residual = targets[i] - scores[i]
        away = 1 - usual / (abs(residual) + usual)
        cell = np.int32(half + half * choose(residual < 0, -away, away))
        places[i] = leaves[i] << bits | max(min(cell, last), 0)
    cells, scale = quantiles.weights[run][: n_nodes + 1 << bits], quantiles.scale
    zero(cells)
    for i in range(len(places)):
        cells[places[i]] += whole_weight(abs(weights[i]), scale)


@inline
def _add_to(total: np.ndarray, part: np.ndarray) -> None:
    for i in range(len(part)):
        total[i] += part[i]


@subroutine
def choose_cells(quantiles: Quantiles, nodes: Nodes) -> None:
    """Mark in each node the cells that hold its quantile, or that of one of its ancestors."""
    cells, wanted, bits = quantiles.weights[0], quantiles.is_wanted, quantiles.cell_bits
    for run in range(1, len(quantiles.weights)):
        _add_to(cells, quantiles.weights[run][: nodes.n << bits])
    for node in range(nodes.n - 1, 0, -1):
        _add_to(cells[nodes.items[node].parent << bits :], cells[node << bits : node + 1 << bits])
    zero(wanted[: nodes.n + 1 << bits])
    for node in range(nodes.n):
        own, sought, total = cells[node << bits : node + 1 << bits], quantiles.sought[node], 0
        for cell in range(len(own)):
            total += own[cell]
        floor, ceiling = share_of(total, quantiles.numerator, quantiles.denominator)
        lower = below = 0
        while lower + 1 < len(own) and below + own[lower] < max(ceiling, 1):
            lower, below = lower + 1, below + own[lower]
        upper, reached = lower, below + own[lower]
        while upper + 1 < len(own) and reached <= floor:
            upper, reached = upper + 1, reached + own[upper + 1]
        sought[_FLOOR], sought[_CEILING], sought[_REACHED] = floor, max(ceiling, 1), below
        sought[_LOWER], sought[_UPPER], quantiles.found[node] = lower, upper, 0.0
        if node:
            copy_to(wanted[node << bits :], wanted[nodes.items[node].parent << bits :][: len(own)])
        wanted[node << bits | lower] = wanted[node << bits | upper] = 1


@subroutine
def pick_rows(quantiles: Quantiles, state: BoostedRows, run: int) -> None:
    start, wanted, n = state.cuts[run], quantiles.is_wanted, unsigned(0)
    places, picked = quantiles.places[start : state.cuts[run + 1]], quantiles.picked[start:]
    for i in range(len(places)):
        picked[n] = start + i
        n += unsigned(wanted[places[i]])
    quantiles.n_picked[run] = n


@subroutine
def find_quantiles(quantiles: Quantiles, state: BoostedRows, nodes: Nodes) -> None:
    """Take the picked rows in order, and see where each node's weight passes its ranks."""
    picked, bits, found, n = quantiles.picked, quantiles.cell_bits, quantiles.found, 0
    for run in range(len(quantiles.n_picked)):
        for row in picked[state.cuts[run] :][: quantiles.n_picked[run]]:
            picked[n], quantiles.values[n], n = row, float_key(_residual(state, row)), n + 1
    sort_spread(quantiles.values[:n], quantiles.keys, quantiles.order)
    for i in range(n):
        row, value = picked[quantiles.order[i]], key_number(quantiles.keys[i], np.bool_(True))
        weight, place = whole_weight(state.weights[row], quantiles.scale), quantiles.places[row]
        node, cell = signed(place) >> bits, signed(place) & ((1 << bits) - 1)
        while node >= 0:
            sought = quantiles.sought[node]
            if cell == sought[_LOWER] or cell == sought[_UPPER]:
                before = sought[_REACHED]
                sought[_REACHED] = reached = before + weight
                if before < sought[_CEILING] <= reached:
                    found[node] = value
                if before <= sought[_FLOOR] < reached and found[node] != value:
                    found[node] = found[node] / 2 + value / 2
            node = signed(nodes.items[node].parent)
