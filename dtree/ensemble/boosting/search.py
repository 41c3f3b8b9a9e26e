"""Chooses a boosting round's splits, a level at a time, from histograms summed over all rows."""

import copy
from functools import partial

import numpy as np

from dtree.data.bins import bin_of
from dtree.data.blocks import Rows
from dtree.engine.spreading import spread
from dtree.ensemble.boosting.rows import ROOT, STEP, Steps
from dtree.ensemble.boosting.screening import SPARE_WORDS, open_screened
from dtree.grow.nodes import (
    Grown,
    Nodes,
    add_child,
    can_split,
    limit_children,
    new_roots,
    settle_missing,
)
from dtree.grow.plan import Plan
from dtree.histogram.layout import rows_of
from dtree.native.jit import inline, kernel, subroutine
from dtree.native.machine import signed
from dtree.native.numerics import mix, subtract
from dtree.native.struct import Indices, Ints, Ints2D, Struct
from dtree.splits.search import Search
from dtree.tree.tree import HEAVIEST

_BINS_IN_A_PART = 200_000  # Fewer are searched sooner than a thread wakes.


class Round(Struct):
    nodes: Nodes
    n_roots: int
    splits_roots: bool  # If not, the round only finds their totals.
    steps: Steps
    n_branches: int  # Used of steps.branches.
    slots: Ints  # Each node's histogram.
    n_slots: int  # In use. The moves are counted into the next ones.
    n_searched: int
    moves: Ints2D  # [node, the branch to count] for each split whose children may split.
    n_moves: int
    no_rows: Rows
    no_indices: Indices


class RoundSearch:
    """Reused from round to round. Pages of its arrays that no round reaches take no memory."""

    def __init__(
        self, plan: Plan, n_outputs: int, most_nodes: int, most_slots: int, n_threads: int
    ) -> None:
        shape = most_slots, *plan.primary.describe(plan.schema).histogram_shape
        words = np.empty(np.prod(shape) + SPARE_WORDS, np.int64)
        search = plan.primary.start(plan.schema, words[:-SPARE_WORDS].reshape(shape))
        # Each thread's search shares the slots, and has its own scratch.
        self.searches = [search, *(copy.copy(search) for _ in range(1, n_threads))]
        for own in self.searches[1:]:
            own.add_scratch()
        most_codes = (most_nodes // 2 + 1) * search.most_bins
        nodes = Nodes(plan.settings, plan.layout, plan.layout)
        nodes.reserve(most_nodes, most_nodes, most_codes)
        totals = np.zeros((n_outputs, plan.layout.n_stats), np.int64)
        roots = new_roots(plan.layout, [0] * n_outputs, totals, np.full((n_outputs, 2), np.nan))
        nodes.append(roots, totals)
        self.round = Round(
            nodes=nodes,
            n_roots=n_outputs,
            steps=Steps(nodes=np.zeros(most_nodes, STEP), branches=np.zeros(most_codes, np.uint8)),
            slots=np.empty(most_nodes, np.int64),
            moves=np.empty((most_nodes, 2), np.int64),
            no_rows=Rows(),
        )

    def go_on(self, counted: np.ndarray) -> None:
        """Split the nodes that the moves made, given the histograms of the counted ones."""
        state, (n_moves, n_bins, _) = self.round, counted.shape
        self.searches[0].histograms[state.n_slots :][:n_moves] = counted
        n_parts = min(len(self.searches), n_moves, 1 + n_moves * n_bins // _BINS_IN_A_PART)
        spread(partial(_open_moves, state, self.searches[i], i, n_parts) for i in range(n_parts))
        split_nodes(state, self.searches[0])

    def moves(self) -> np.ndarray:
        return self.round.moves[: self.round.n_moves].copy()

    def steps(self) -> Steps:
        state, steps = self.round, self.round.steps
        nodes, branches = steps.nodes[: state.nodes.n], steps.branches[: state.n_branches]
        return Steps(nodes=nodes.copy(), branches=branches.copy(), depth=steps.depth)

    def grown(self) -> Grown:
        # As bytes, since NumPy copies records a field at a time.
        found = self.round.nodes.grown()
        arrays = found.nodes, found.totals, found.splits, found.parts
        nodes, totals, splits, parts = (own.view(np.uint8).copy().view(own.dtype) for own in arrays)
        return Grown(nodes, totals, splits, parts)


@inline
def _make_leaf(state: Round, node: int) -> None:
    step = state.steps.nodes[node]
    step.byte, step.mask, step.table, step.child = 0, 0, 0, node


@kernel
def begin_roots(state: Round, seed: int, splits_roots: bool) -> None:
    nodes, state.splits_roots = state.nodes, splits_roots
    nodes.n = state.n_moves = state.n_roots
    nodes.splits.n = nodes.splits.n_parts = state.n_slots = state.n_searched = 0
    state.steps.depth, state.n_branches = 0, 1
    for root in range(state.n_roots):
        nodes.items[root].seed, nodes.items[root].n_splits = mix(seed, -1 - root), 0
        state.moves[root, 0], state.moves[root, 1] = root, ROOT
        _make_leaf(state, root)


@subroutine
def _add_split(state: Round, search: Search, node: int) -> None:
    """Make the children of a node, and the table that sends each code to one of them."""
    nodes, bins, item = state.nodes, search.bins, state.nodes.items[node]
    split, step = nodes.splits.items[item.first_split], state.steps.nodes[node]
    parts, feature = nodes.splits.parts[split.first :][: split.size], signed(split.feature)
    first, stop = bins.start[feature], bins.start[feature + 1]
    branches = state.steps.branches[state.n_branches : state.n_branches + stop - first]
    cut = stop
    if split.size and not bins.nominal[feature]:
        # On an edge, the cut sends a row that was not drawn the same way by code as by value.
        cut = (bin_of(bins, feature, parts[0, 0]) + bin_of(bins, feature, parts[0, 1]) + 1) >> 1
        parts[0, 0], parts[0, 1] = bins.low[cut], bins.high[cut - 1]
    unknown = 2
    for code in range(len(branches)):
        branches[code] = unknown if code == 0 or bins.nominal[feature] else first + code >= cut
    for i in range(len(parts) if bins.nominal[feature] else 0):
        branches[parts[i, 0] + 1] = parts[i, 1]
    if split.missing != HEAVIEST:
        branches[0] = split.missing

    left = add_child(nodes, node, signed(0), 0.0, 1.0)
    right = add_child(nodes, node, signed(1), 0.0, 1.0)
    _make_leaf(state, left)
    _make_leaf(state, right)
    histogram = search.histograms[state.slots[node]][first:stop]
    for stat in range(histogram.shape[1]):
        total = 0
        for code in range(len(branches)):
            total += histogram[code, stat] * (branches[code] == 0)
        nodes.totals[left, stat] = total
        nodes.totals[right, stat] = nodes.totals[node, stat] - total
    limit_children(nodes, node)
    layout = nodes.layout
    if split.missing == HEAVIEST:
        split.missing = settle_missing(layout, nodes.totals[left : right + 1], nodes.values)
    for code in range(len(branches)):
        branches[code] = split.missing if branches[code] == unknown else branches[code]
    step.byte, step.mask = bins.byte[feature], bins.mask[feature]
    step.table, step.child = state.n_branches, left
    state.n_branches += len(branches)
    if can_split(nodes, left) or can_split(nodes, right):
        smaller = rows_of(layout, nodes.totals[right]) < rows_of(layout, nodes.totals[left])
        state.moves[state.n_moves, 0], state.moves[state.n_moves, 1] = node, smaller
        state.n_moves += 1


@subroutine
def _open_node(state: Round, search: Search, node: int, slot: int) -> None:
    nodes, state.slots[node] = state.nodes, slot
    if state.splits_roots and can_split(nodes, node):
        item = nodes.items[node]
        search.limits[slot, 0], search.limits[slot, 1] = item.lowest, item.highest
        open_screened(search, slot, nodes.totals[node], item.seed)


@subroutine
def open_move(state: Round, search: Search, move: int) -> None:
    """Once a move is counted into its slot, score the cuts of that node and of its sibling."""
    node, counted, slot = state.moves[move, 0], state.moves[move, 1], state.n_slots + move
    histogram = search.histograms[slot]
    if counted == ROOT:
        for stat in range(histogram.shape[1]):
            total = 0
            for code in range(search.bins.start[1]):
                total += histogram[code, stat]
            state.nodes.totals[node, stat] = total
        _open_node(state, search, node, slot)
        return
    child = signed(state.steps.nodes[node].child)
    _open_node(state, search, child + counted, slot)
    subtract(search.histograms[state.slots[node]], histogram)
    _open_node(state, search, child + 1 - counted, state.slots[node])


@kernel
def _open_moves(state: Round, search: Search, part: int, n_parts: int) -> None:
    for move in range(part, state.n_moves, n_parts):
        open_move(state, search, move)


@kernel
def split_nodes(state: Round, search: Search) -> None:
    """Split the nodes that are open, and list the next moves."""
    nodes, first = state.nodes, state.n_searched
    state.n_slots, state.n_searched, state.n_moves = state.n_slots + state.n_moves, nodes.n, 0
    state.steps.depth += 1
    for node in range(first, nodes.n):
        if state.splits_roots and can_split(nodes, node):
            item = nodes.items[node]
            item.first_split = nodes.splits.n
            item.n_splits = search.commit(
                search, state.slots[node], state.no_rows, state.no_indices, search.bars[:0],
                nodes.splits,
            )  # fmt: skip
            if item.n_splits:
                _add_split(state, search, node)
