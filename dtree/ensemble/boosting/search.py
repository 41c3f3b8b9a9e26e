"""Chooses a boosting round's splits, from histograms summed over all rows.

Threads split nodes side by side, so nodes are numbered in no fixed order. Nothing in a tree depends
on those numbers.
"""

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
from dtree.native.atomics import add
from dtree.native.jit import inline, kernel, subroutine
from dtree.native.machine import address_of, signed
from dtree.native.numerics import copy_to, mix, subtract
from dtree.native.struct import Indices, Ints, Ints2D, Struct
from dtree.splits.search import Search, Splits
from dtree.tree.tree import HEAVIEST

_BINS_IN_A_PART = 200_000  # Fewer are searched sooner than a thread wakes.
_NODES, _PARTS, _BRANCHES, _NEXT_MOVES = range(4)


class Round(Struct):
    nodes: Nodes  # Its counts are brought up to date after each level.
    n_roots: int
    splits_roots: bool  # If not, the round only finds their totals.
    steps: Steps
    used: Ints  # Of the nodes, their splits' parts, the steps' branches and the next moves.
    slots: Ints  # Each node's histogram.
    n_slots: int  # In use. The moves are counted into the next ones.
    moves: Ints2D  # [node, the branch to count] for each split whose children may split.
    n_moves: int
    next_moves: Ints2D
    no_rows: Rows
    no_indices: Indices


class Splitter(Struct):
    """What one thread searches with. It shares the slots and the nodes, and has its own scratch."""

    round: Round
    search: Search
    nodes: Nodes
    chosen: Splits
    moves: Ints2D  # Those that it has found, and has neither made nor handed on.
    n_moves: int


class RoundSearch:
    """Reused from round to round. Pages of its arrays that no round reaches take no memory."""

    def __init__(
        self, plan: Plan, n_outputs: int, most_nodes: int, most_slots: int, n_threads: int
    ) -> None:
        shape = most_slots, *plan.primary.describe(plan.schema).histogram_shape
        words = np.empty(np.prod(shape) + SPARE_WORDS, np.int64)
        search = plan.primary.start(plan.schema, words[:-SPARE_WORDS].reshape(shape))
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
            used=np.zeros(4, np.int64),
            slots=np.empty(most_nodes, np.int64),
            no_rows=Rows(),
        )
        self.round.allocate(np.empty, (most_nodes, 2), "moves", "next_moves")
        self.splitters = [
            Splitter(
                round=self.round,
                search=_with_own_scratch(search) if thread else search,
                nodes=nodes.replace(values=nodes.values.copy()),
                chosen=Splits(1, search.most_bins),
                moves=np.empty((plan.settings.max_depth + 2, 2), np.int64),
            )
            for thread in range(n_threads)
        ]

    def go_on(self, counted: np.ndarray) -> None:
        """Split the nodes that the moves made, given the histograms of the counted ones."""
        splitters, (n_moves, n_bins, _) = self.splitters, counted.shape
        splitters[0].search.histograms[self.round.n_slots :][:n_moves] = counted
        n_parts = min(len(splitters), n_moves, 1 + n_moves * n_bins // _BINS_IN_A_PART)
        spread(partial(_follow_moves, splitters[i], i, n_parts) for i in range(n_parts))
        end_level(self.round)

    def moves(self) -> np.ndarray:
        return self.round.moves[: self.round.n_moves].copy()

    def steps(self) -> Steps:
        state, steps = self.round, self.round.steps
        nodes, branches = steps.nodes[: state.nodes.n], steps.branches[: state.used[_BRANCHES]]
        depth = min(steps.depth, state.nodes.settings.max_depth)  # A level may take many turns.
        return Steps(nodes=_copied(nodes), branches=branches.copy(), depth=depth)

    def grown(self) -> Grown:
        found = self.round.nodes.grown()
        nodes, splits = _copied(found.nodes), _copied(found.splits)
        return Grown(nodes, found.totals.copy(), splits, found.parts.copy())


def _with_own_scratch(search: Search) -> Search:
    search = copy.copy(search)
    search.add_scratch()
    return search


def _copied(records: np.ndarray) -> np.ndarray:
    """As bytes, since NumPy copies records a field at a time."""
    return records.view(np.uint8).copy().view(records.dtype)


@inline
def _take(state: Round, kind: int, n: int) -> int:
    """The first of n places that no other thread gets."""
    return add(address_of(state.used) + 8 * kind, n) - n


@inline
def _make_leaf(state: Round, node: int) -> None:
    step = state.steps.nodes[node]
    step.byte, step.mask, step.table, step.child = 0, 0, 0, node


@kernel
def begin_roots(state: Round, seed: int, splits_roots: bool) -> None:
    nodes, state.splits_roots = state.nodes, splits_roots
    nodes.n = state.n_moves = state.used[_NODES] = state.n_roots
    state.n_slots = state.steps.depth = state.used[_PARTS] = state.used[_NEXT_MOVES] = 0
    state.used[_BRANCHES] = 1
    for root in range(state.n_roots):
        nodes.items[root].seed, nodes.items[root].n_splits = mix(seed, -1 - root), 0
        state.moves[root, 0], state.moves[root, 1] = root, ROOT
        _make_leaf(state, root)


@subroutine
def _add_split(splitter: Splitter, node: int) -> None:
    """Make the children of a node, and the table that sends each code to one of them."""
    state, search, nodes, chosen = splitter.round, splitter.search, splitter.nodes, splitter.chosen
    bins, item, nodes.n = search.bins, nodes.items[node], _take(state, _NODES, signed(2))
    item.first_split = (nodes.n - state.n_roots) // 2
    nodes.splits.items[item.first_split] = chosen.items[0]
    split, step = nodes.splits.items[item.first_split], state.steps.nodes[node]
    split.first = _take(state, _PARTS, signed(split.size))
    parts, feature = nodes.splits.parts[split.first :][: split.size], signed(split.feature)
    for i in range(len(parts)):
        copy_to(parts[i], chosen.parts[i])
    first, stop = bins.start[feature], bins.start[feature + 1]
    table = _take(state, _BRANCHES, stop - first)
    branches = state.steps.branches[table : table + stop - first]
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
    step.table, step.child = table, left
    if can_split(nodes, left) or can_split(nodes, right):
        smaller = rows_of(layout, nodes.totals[right]) < rows_of(layout, nodes.totals[left])
        splitter.moves[splitter.n_moves, 0], splitter.moves[splitter.n_moves, 1] = node, smaller
        splitter.n_moves += 1


@subroutine
def _split_node(splitter: Splitter, node: int, slot: int) -> None:
    state, search, nodes, chosen = splitter.round, splitter.search, splitter.nodes, splitter.chosen
    item, state.slots[node], chosen.n, chosen.n_parts = nodes.items[node], slot, 0, 0
    if state.splits_roots and can_split(nodes, node):
        search.limits[slot, 0], search.limits[slot, 1] = item.lowest, item.highest
        open_screened(search, slot, nodes.totals[node], item.seed)
        item.n_splits = search.commit(
            search, slot, state.no_rows, state.no_indices, search.bars[:0], chosen
        )
        if item.n_splits:
            _add_split(splitter, node)


@subroutine
def follow_move(splitter: Splitter, node: int, counted: int, slot: int) -> None:
    """Once a move is counted into a slot, split the node that was counted, and its sibling."""
    state, search, nodes = splitter.round, splitter.search, splitter.nodes
    histogram = search.histograms[slot]
    if counted == ROOT:
        for stat in range(histogram.shape[1]):
            total = 0
            for code in range(search.bins.start[1]):
                total += histogram[code, stat]
            nodes.totals[node, stat] = total
        _split_node(splitter, node, slot)
        return
    child = signed(state.steps.nodes[node].child)
    if can_split(nodes, child + 1 - counted):
        subtract(search.histograms[state.slots[node]], histogram)
        _split_node(splitter, child + 1 - counted, state.slots[node])
    _split_node(splitter, child + counted, slot)


@subroutine
def hand_on(splitter: Splitter) -> None:
    """Leave the moves that it has found to the next level."""
    first = _take(splitter.round, _NEXT_MOVES, splitter.n_moves)
    for i in range(splitter.n_moves):
        copy_to(splitter.round.next_moves[first + i], splitter.moves[i])
    splitter.n_moves = 0


@kernel
def _follow_moves(splitter: Splitter, part: int, n_parts: int) -> None:
    state = splitter.round
    for move in range(part, state.n_moves, n_parts):
        follow_move(splitter, state.moves[move, 0], state.moves[move, 1], state.n_slots + move)
        hand_on(splitter)


@kernel
def end_level(state: Round) -> None:
    nodes, steps, used = state.nodes, state.steps, state.used
    state.n_slots, state.n_moves = state.n_slots + state.n_moves, used[_NEXT_MOVES]
    for move in range(state.n_moves):
        copy_to(state.moves[move], state.next_moves[move])
    steps.depth, used[_NEXT_MOVES] = steps.depth + 1, 0
    for node in range(nodes.n, used[_NODES]):
        steps.depth = max(steps.depth, nodes.items[node].depth)
    nodes.n, nodes.splits.n_parts = used[_NODES], used[_PARTS]
    nodes.splits.n = (nodes.n - state.n_roots) // 2
