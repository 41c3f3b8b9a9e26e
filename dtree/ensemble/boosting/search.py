"""Chooses a boosting round's splits, a level at a time, from histograms summed over all rows."""

import copy

import numpy as np

from dtree.data.bins import bin_of
from dtree.data.blocks import Rows
from dtree.engine.runner import Runner
from dtree.ensemble.boosting.rows import STEP, Steps
from dtree.grow.nodes import Nodes, add_child, can_split, limit_children, new_roots, settle_missing
from dtree.grow.plan import Plan
from dtree.histogram.layout import rows_of
from dtree.native.jit import kernel, subroutine
from dtree.native.machine import peek, signed
from dtree.native.numerics import subtract
from dtree.native.struct import Indices, Ints, Ints2D, Struct
from dtree.splits.search import Search, open_counted
from dtree.tree.tree import HEAVIEST

_BINS_IN_A_TASK = 75_000  # Fewer are searched sooner than a thread wakes.


class _Round(Struct):
    nodes: Nodes
    steps: Steps
    n_branches: int  # Used of steps.branches.
    slots: Ints  # Each node's histogram.
    moves: Ints2D  # [node, the branch to count] for each split whose children may split.
    n_moves: int
    no_rows: Rows
    no_indices: Indices


class RoundSearch:
    """Reused from round to round."""

    def __init__(
        self, plan: Plan, most_nodes: int, most_slots: int, runner: Runner, in_place: bool
    ) -> None:
        """`in_place` says that no pass will run again, so that its steps may change afterwards."""
        self.in_place, self.room = in_place, (0, 1)
        shape = plan.primary.describe(plan.schema).histogram_shape
        self.plan, self.runner = plan, runner
        self.search = plan.primary.start(plan.schema, np.empty((most_slots, *shape), np.int64))
        self.most_bins = self.search.most_bins
        # Each thread's search shares the slots, and has its own scratch.
        self.searches = [copy.copy(self.search) for _ in runner.threads()]
        for search in self.searches:
            search.add_scratch()
        self.round = _Round(
            nodes=Nodes(plan.settings, plan.layout, plan.layout),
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
        nodes.n = nodes.splits.n = nodes.splits.n_parts = self.round.n_moves = 0
        self.round.n_branches, self.n_slots, self.n_searched = 1, 0, 0
        self.round.steps = _blank_steps(*self.room)
        totals = np.zeros((len(seeds), layout.n_stats), np.int64)
        stop = self.plan.schema.bins.start[1]
        totals[:, : layout.bin_stats] = sum(part[:, :stop].sum(axis=1) for part in counted)
        nodes.append(
            new_roots(layout, seeds.tolist(), totals, np.full((len(seeds), 2), np.nan)), totals
        )
        return self.go_on(counted)

    def go_on(self, counted: list[np.ndarray]) -> np.ndarray:
        """Split the children of the last moves, given each thread's histograms of counted ones."""
        n_counted, n_bins, _ = counted[0].shape
        counted = [np.ascontiguousarray(part) for part in counted]
        addresses = np.array([part.ctypes.data for part in counted])
        n_tasks = min(len(self.searches), n_counted, 1 + n_counted * n_bins // _BINS_IN_A_TASK)
        arguments = addresses, self.n_slots, n_counted
        tasks = [(self.round, self.searches[i], *arguments, i, n_tasks) for i in range(n_tasks)]
        if n_counted * n_bins < _BINS_IN_A_TASK:
            _open_nodes(*tasks[0])
        else:
            self.runner.wait([self.runner.submit(_open_nodes, *task) for task in tasks])
        self.n_slots += n_counted
        return self._split()

    def final_steps(self) -> Steps:
        state, steps = self.round, self.round.steps
        nodes, branches = steps.nodes[: self.nodes.n], steps.branches[: state.n_branches]
        return Steps(nodes=nodes.copy(), branches=branches.copy(), depth=steps.depth)

    def _split(self) -> np.ndarray:
        state, n_nodes, before = self.round, self.nodes.n, self.round.steps
        n_open = 2 * state.n_moves or n_nodes
        self.nodes.reserve(0, 0, n_open * self.most_bins)
        room = n_nodes + 2 * n_open, state.n_branches + n_open * self.most_bins
        if not self.in_place or room[0] > self.room[0] or room[1] > self.room[1]:
            if self.in_place:
                room = self.room = max(room[0], self.room[0]), max(room[1], self.room[1])
            steps = state.steps = _blank_steps(*room)
            steps.nodes[:n_nodes][: len(before.nodes)] = before.nodes[:n_nodes]
            steps.branches[: state.n_branches] = before.branches[: state.n_branches]
        state.steps.depth = before.depth + 1
        first, self.n_searched = self.n_searched, self.nodes.n
        _split_nodes(state, self.search, first)
        return state.moves[: state.n_moves].copy()


def _blank_steps(n_nodes: int, n_branches: int) -> Steps:
    nodes = np.zeros(n_nodes, STEP)
    nodes["child"] = np.arange(n_nodes)
    return Steps(nodes=nodes, branches=np.zeros(n_branches, np.uint8))


@subroutine
def _add_split(state: _Round, search: Search, node: int) -> None:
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
def _open_node(state: _Round, search: Search, node: int) -> None:
    nodes, slot = state.nodes, state.slots[node]
    if can_split(nodes, node):
        item = nodes.items[node]
        search.limits[slot, 0], search.limits[slot, 1] = item.lowest, item.highest
        open_counted(search, slot, nodes.totals[node], item.seed)


@kernel
def _open_nodes(
    state: _Round, search: Search, addresses: np.ndarray, first_slot: int, n_counted: int,
    task: int, n_tasks: int,
) -> None:  # fmt: skip
    """For one task's share of the counted nodes, sum the histograms at `addresses`, and
    score the node's cuts and its sibling's."""
    histograms, slots, size = search.histograms, state.slots, search.histograms[0].size
    for i in range(task, n_counted, n_tasks):
        own, node = histograms[first_slot + i].reshape(size), i
        for part in range(len(addresses)):
            source = addresses[part] + 8 * size * i
            for at in range(size):
                own[at] = peek(source + 8 * at, np.int64) + (own[at] if part else 0)
        if state.n_moves:
            parent, counted = state.moves[i, 0], state.moves[i, 1]
            child = signed(state.steps.nodes[parent].child)
            node, sibling = child + counted, child + 1 - counted
            subtract(histograms[slots[parent]], own)
            slots[sibling] = slots[parent]
            _open_node(state, search, sibling)
        slots[node] = first_slot + i
        _open_node(state, search, node)


@kernel
def _split_nodes(state: _Round, search: Search, first: int) -> None:
    """Split the open nodes, which are those from `first` on that may be split."""
    nodes, state.n_moves = state.nodes, 0
    for node in range(first, nodes.n):
        if can_split(nodes, node):
            item = nodes.items[node]
            item.first_split = nodes.splits.n
            item.n_splits = search.commit(
                search, state.slots[node], state.no_rows, state.no_indices, search.bars[:0],
                nodes.splits,
            )  # fmt: skip
            if item.n_splits:
                _add_split(state, search, node)
