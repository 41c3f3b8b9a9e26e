"""Chooses a boosting round's splits, a level at a time, from histograms summed over all rows."""

import numpy as np

from dtree.data.bins import bin_of
from dtree.data.blocks import Rows
from dtree.ensemble.boosting_rows import STEP, Steps
from dtree.grow.batches import open_slot
from dtree.grow.nodes import Nodes, add_child, can_split, new_roots
from dtree.grow.plan import Plan
from dtree.grow.subtrees import subtract
from dtree.native.jit import kernel, subroutine
from dtree.native.machine import signed
from dtree.native.struct import Indices, Ints, Ints2D, Struct
from dtree.splits.search import Search
from dtree.splits.statistics import rows_of, weight_of
from dtree.tree.tree import HEAVIEST


class _Round(Struct):
    nodes: Nodes
    steps: Steps
    n_branches: int  # Used of steps.branches.
    slots: Ints  # Each node's histogram.
    moves: Ints2D  # [node, the branch to count] for each split whose children may split.
    n_moves: int
    no_rows: Rows
    no_entries: Indices


class RoundSearch:
    """Reused from round to round."""

    def __init__(self, plan: Plan, most_nodes: int, most_slots: int) -> None:
        shape = plan.primary.describe(plan.schema).histogram_shape
        self.plan, self.most_nodes = plan, most_nodes
        self.search = plan.primary.start(plan.schema, np.empty((most_slots, *shape), np.int64))
        self.round = _Round(
            nodes=Nodes(plan.rules, plan.layout, plan.layout),
            slots=np.empty(most_nodes, np.int64),
            moves=np.empty((most_nodes, 2), np.int64),
            no_rows=Rows(),
        )
        self.round.nodes.reserve(most_nodes, most_nodes)

    @property
    def nodes(self) -> Nodes:
        return self.round.nodes

    def begin(self, counted: list[np.ndarray], seeds: np.ndarray) -> np.ndarray:
        """Split the roots, given their histograms. Returns the moves of the next pass."""
        nodes, layout = self.nodes, self.plan.layout
        nodes.n = nodes.splits.n = nodes.splits.n_parts = self.round.n_moves = self.n_slots = 0
        self.round.n_branches, self.round.slots[: len(seeds)] = 1, range(len(seeds))
        self.round.steps = Steps(nodes=np.zeros(0, STEP), branches=np.zeros(1, np.uint8))
        totals = np.zeros((len(seeds), layout.n_lanes), np.int64)
        first_feature = self._store(counted)[:, : self.plan.schema.bins.start[1]]
        totals[:, : layout.bin_lanes] = first_feature.sum(axis=1)
        nodes.append(
            new_roots(layout, seeds.tolist(), totals, np.full((len(seeds), 2), np.nan)), totals
        )
        return self._search(0)

    def go_on(self, counted: list[np.ndarray]) -> np.ndarray:
        """Split the children of the last moves, given the counted ones' histograms."""
        first = self.n_slots
        self._store(counted)
        return self._search(first)

    def _store(self, counted: list[np.ndarray]) -> np.ndarray:
        own = self.search.histograms[self.n_slots :][: len(counted[0])]
        self.n_slots += len(own)
        np.add(counted[0], counted[1] if len(counted) > 1 else 0, out=own)
        for more in counted[2:]:
            own += more
        return own

    def _search(self, first_slot: int) -> np.ndarray:
        # The steps that earlier passes were given stay as they were, in case those run again.
        state, most_bins, before = self.round, self.search.most_bins, self.round.steps
        n_open = 2 * state.n_moves or self.nodes.n
        self.nodes.reserve(0, 0, n_open * most_bins)
        steps = state.steps = Steps(
            nodes=np.zeros(self.nodes.n + 2 * n_open, STEP),
            branches=np.zeros(state.n_branches + n_open * most_bins, np.uint8),
            depth=before.depth + 1,
        )
        steps.nodes["child"] = np.arange(len(steps.nodes))
        steps.nodes[: self.nodes.n][: len(before.nodes)] = before.nodes[: self.nodes.n]
        steps.branches[: state.n_branches] = before.branches[: state.n_branches]
        _search_level(state, self.search, first_slot, np.empty(n_open, np.int64))
        return state.moves[: state.n_moves].copy()


@subroutine
def _add_split(state: _Round, search: Search, node: int) -> None:
    """Make the children of a node, and the table that sends each code to one of them."""
    nodes, bins, item = state.nodes, search.bins, state.nodes.items[node]
    split, step = nodes.splits.items[item.first_split], state.steps.nodes[node]
    parts, feature = (
        nodes.splits.parts[split.first : split.first + split.size],
        signed(split.feature),
    )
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

    left, right = (
        add_child(nodes, node, signed(0), 0.0, 1.0),
        add_child(nodes, node, signed(1), 0.0, 1.0),
    )
    histogram = search.histograms[state.slots[node]][first:stop]
    for lane in range(histogram.shape[1]):
        total = 0
        for code in range(len(branches)):
            total += histogram[code, lane] * (branches[code] == 0)
        nodes.totals[left, lane], nodes.totals[right, lane] = (
            total,
            nodes.totals[node, lane] - total,
        )
    layout = nodes.layout
    if split.missing == HEAVIEST:
        split.missing = weight_of(layout, nodes.totals[right]) > weight_of(
            layout, nodes.totals[left]
        )
    for code in range(len(branches)):
        branches[code] = split.missing if branches[code] == unknown else branches[code]
    step.byte, step.mask, step.table, step.child = (
        bins.byte[feature],
        bins.mask[feature],
        state.n_branches,
        left,
    )
    state.n_branches += len(branches)
    if can_split(nodes, left) or can_split(nodes, right):
        smaller = rows_of(layout, nodes.totals[right]) < rows_of(layout, nodes.totals[left])
        state.moves[state.n_moves, 0], state.moves[state.n_moves, 1] = node, smaller
        state.n_moves += 1


@kernel
def _search_level(state: _Round, search: Search, first_slot: int, opened: np.ndarray) -> None:
    nodes, histograms, slots = state.nodes, search.histograms, state.slots
    for root in range(0 if state.n_moves else len(opened)):
        opened[root] = root
    for move in range(state.n_moves):
        parent, counted = state.moves[move, 0], state.moves[move, 1]
        child, size = signed(state.steps.nodes[parent].child), histograms[0].size
        slots[child + counted], slots[child + 1 - counted] = first_slot + move, slots[parent]
        subtract(
            histograms[slots[parent]].reshape(size), histograms[first_slot + move].reshape(size)
        )
        opened[2 * move], opened[2 * move + 1] = child, child + 1
    state.n_moves = 0
    for node in opened:
        if can_split(nodes, node):
            item, slot = nodes.items[node], slots[node]
            for lane in range(nodes.totals.shape[1]):
                search.totals[slot, lane] = nodes.totals[node, lane]
            search.seeds[slot], item.first_split = item.seed, nodes.splits.n
            open_slot(search, slot)
            item.n_splits = search.commit(
                search, slot, state.no_rows, state.no_entries, search.bars[:0], nodes.splits
            )
            if item.n_splits:
                _add_split(state, search, node)
