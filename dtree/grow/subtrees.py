"""Grows nodes to the end, depth first, in the one task that has their rows."""

from collections.abc import Iterable

import numpy as np

from dtree.data.blocks import Rows
from dtree.grow.deep import DeepGrower, suits
from dtree.grow.nodes import Grown, Nodes, add_child, can_split, gains_enough, settle_missing
from dtree.grow.plan import Plan
from dtree.native.jit import inline, kernel, subroutine
from dtree.native.machine import signed
from dtree.native.numerics import zero
from dtree.native.struct import Floats, Indices, Ints, Ints2D, Struct
from dtree.splits.amounts import TILE, Amounts, load_amounts, tally, target_range
from dtree.splits.branching import (
    Brancher,
    assign_branches,
    distribute,
    follow_surrogates,
    send_rest,
    tighten,
)
from dtree.splits.counting import count
from dtree.splits.node import SCRATCH_SLOT, Lens, search_node
from dtree.splits.search import Search
from dtree.splits.statistics import Layout
from dtree.splits.surrogates import Imitation, Imitator, find_surrogates
from dtree.tree.tree import HEAVIEST, SPREAD, STAY

_MOST_SLOTS = 24


class _Grower(Struct):
    nodes: Nodes
    rows: Rows
    lens: Lens
    brancher: Brancher
    entries: Indices
    shares: Floats
    stack: Ints2D  # [node, first entry, stop, histogram slot]
    n_stacked: int
    free_slots: Ints
    n_free: int
    leaders: Floats  # A heap of the highest priorities met, one for each split that may be kept.
    known: Ints2D  # (branches, n_lanes)
    fractions: Floats
    # The most that one node can add.
    most_splits: int
    most_parts: int


class SubtreeGrower:
    """Reusable for any nodes with at most `max_entries` of these rows."""

    def __init__(self, plan: Plan, rows: Rows, max_entries: int, histogram_bytes: int) -> None:
        self.plan = plan
        self.grower = (
            DeepGrower(plan, rows, max_entries)
            if suits(plan, max_entries, 2 * histogram_bytes)
            else _GeneralGrower(plan, rows, max_entries, histogram_bytes)
        )

    def grow(
        self,
        roots: np.ndarray,
        totals: np.ndarray,
        members: Iterable[tuple[np.ndarray, np.ndarray]],
        nodes: Nodes | None = None,
    ) -> Grown:
        """`members` gives each root's entries and shares, which may be reordered in place.

        Given `nodes`, the result is written over whatever they held.
        """
        nodes = nodes or Nodes(self.plan.rules, self.plan.primary.layout, self.plan.layout)
        nodes.n = nodes.splits.n = nodes.splits.n_parts = 0
        nodes.append(roots, totals)
        for root, (entries, shares) in enumerate(members):
            self.grower.grow_below(nodes, root, entries, shares)
        return nodes.grown()


class _GeneralGrower:
    def __init__(self, plan: Plan, rows: Rows, max_entries: int, histogram_bytes: int) -> None:
        schema, rules = plan.schema, plan.rules
        shape = plan.primary.describe(schema).histogram_shape
        n_slots = 1
        if rules.max_features == len(schema.features) and max_entries > 2 * TILE:
            n_slots += min(histogram_bytes // (8 * shape[0] * shape[1]), _MOST_SLOTS)
        self.search = search = plan.primary.start(schema, np.zeros((n_slots, *shape), np.int64))
        self.imitator, most_splits = None, rules.n_ranked
        if plan.surrogate is not None:
            shape = plan.surrogate.describe(schema).histogram_shape
            other = plan.surrogate.start(schema, np.zeros((1, *shape), np.int64))
            imitation = Imitation(rows, plan.class_weights, max_entries, plan.with_shares)
            self.imitator = Imitator(imitation=imitation, search=other, lens=Lens(other))
            most_splits += other.rules.n_ranked
        self.state = _Grower(
            rows=rows,
            lens=Lens(search),
            brancher=plan.brancher(max_entries),
            stack=np.empty((64 + search.most_branches, 4), np.int64),
            free_slots=np.arange(n_slots, dtype=np.int64)[::-1].copy(),
            n_free=n_slots - 1,
            leaders=np.zeros(max(rules.max_leaves - 1, 0)),
            known=np.empty((search.most_branches, plan.layout.n_lanes), np.int64),
            fractions=np.empty(search.most_branches),
            most_splits=most_splits,
            most_parts=most_splits * max(search.most_bins, search.most_branches),
        )

    def grow_below(self, nodes: Nodes, root: int, entries: np.ndarray, shares: np.ndarray) -> None:
        state, rules, branches = self.state, nodes.rules, self.search.most_branches
        state.nodes, state.entries, state.shares = nodes, entries, shares
        if root == 0 or nodes.items["tree"][root] != nodes.items["tree"][root - 1]:
            state.leaders[:] = 0
        state.stack[0], state.n_stacked = (root, 0, len(entries), SCRATCH_SLOT), 1
        levels = min(rules.max_depth - int(nodes.items["depth"][root]), 30)
        guess = min(len(entries) // (3 * rules.min_rows_leaf), 2**levels)
        while state.n_stacked:
            more = guess * rules.n_ranked
            nodes.reserve(2 * guess + branches, more + state.most_splits, more + state.most_parts)
            self._make_room(_grow(state, self.search, self.imitator))

    def _make_room(self, n_entries: int) -> None:
        state = self.state
        if state.n_stacked + self.search.most_branches > len(state.stack):
            state.stack = np.concatenate([state.stack, state.stack])
        if n_entries > len(state.entries):
            state.entries = np.resize(state.entries, n_entries + n_entries // 2)
            state.shares = np.resize(state.shares, len(state.entries))


@inline
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@subroutine
def subtract(total: np.ndarray, part: np.ndarray) -> None:
    for i in range(len(total)):
        total[i] -= part[i]


@subroutine
def _admit(leaders: np.ndarray, priority: float) -> bool:
    """Whether best-first growth might reach a split of this priority; if so, it joins the heap."""
    if priority < leaders[0]:
        return False
    at = 0
    while 2 * at + 1 < len(leaders):
        child = 2 * at + 1
        child += child + 1 < len(leaders) and leaders[child + 1] < leaders[child]
        if leaders[child] >= priority:
            break
        leaders[at], at = leaders[child], child
    leaders[at] = priority
    return True


@subroutine
def _tally_branches(
    layout: Layout, rows: Rows, entries: np.ndarray, shares: np.ndarray, branch: np.ndarray,
    amounts: Amounts, out: np.ndarray,
) -> None:  # fmt: skip
    zero(out)
    for start in range(0, len(entries), TILE):
        tile = entries[start : start + TILE]
        stride = load_amounts(layout, rows, tile, shares[start : start + TILE], amounts) // 8
        for i in range(len(tile)):
            for word in range(layout.width if branch[start + i] >= 0 else 0):
                out[branch[start + i], amounts.lane[i] + word] += amounts.words[i * stride + word]


@subroutine
def _take_slot(state: _Grower, search: Search, entries: np.ndarray, shares: np.ndarray) -> int:
    """Count the rows into a histogram that can be kept."""
    state.n_free -= 1
    slot = state.free_slots[state.n_free]
    zero(search.histograms[slot])
    count(
        state.lens.counter, state.rows, entries, shares, search.order[slot], search.histograms[slot]
    )
    return slot


@inline
def _free_slot(state: _Grower, slot: int) -> None:
    if slot != SCRATCH_SLOT:
        state.free_slots[state.n_free] = slot
        state.n_free += 1


@subroutine
def _choose_split(
    state: _Grower, search: Search, node: int, entries: np.ndarray, shares: np.ndarray, slot: int
) -> bool:
    nodes, splits, item = state.nodes, state.nodes.splits, state.nodes.items[node]
    _copy(nodes.totals[node], search.totals[slot])
    search.seeds[slot], first, first_part = item.seed, splits.n, splits.n_parts
    n_splits = search_node(search, state.lens, state.rows, entries, shares, slot, splits)
    accepted = n_splits > 0 and gains_enough(nodes, node, splits.items[first])
    if accepted and len(state.leaders):
        accepted = _admit(state.leaders, min(item.priority, splits.items[first].gain))
    if accepted:
        item.first_split, item.n_splits = first, n_splits
    else:
        splits.n, splits.n_parts = first, first_part
    return accepted


@subroutine
def _apply_primary(state: _Grower, node: int, entries: np.ndarray) -> None:
    """Give the rows their branches. On a small table, place the competitors' cuts too."""
    item, splits, brancher, rules = (
        state.nodes.items[node],
        state.nodes.splits,
        state.brancher,
        state.nodes.rules,
    )
    for rank in range(item.n_splits - 1 if rules.small and rules.exact else 0, -1, -1):
        split = splits.items[item.first_split + rank]
        if rank == 0 or brancher.bins.lossy[split.feature]:
            missing = signed(max(split.missing, STAY))
            assign_branches(
                brancher, state.rows, entries, split, splits.parts, missing, brancher.branch
            )
            tighten(brancher.bins, split, splits.parts, brancher.below, brancher.above)


@subroutine
def _make_children(
    state: _Grower, search: Search, node: int, start: int, stop: int, slot: int
) -> None:
    """Add the children of a node whose rows are distributed, and stack those that may split."""
    nodes, starts, rows = state.nodes, state.brancher.starts, state.rows
    entries, shares, first = state.entries[start:], state.shares[start:], nodes.n
    n_branches = nodes.splits.items[nodes.items[node].first_split].n_branches
    # With two children that share out all the rows, the larger is the parent less the smaller.
    pair = n_branches == 2 and starts[2] == stop - start
    larger = signed(2 * starts[1] < starts[2]) if pair else -1
    for branch in range(n_branches):
        own = entries[starts[branch] : starts[branch + 1]]
        low, high = target_range(rows, own)
        totals = nodes.totals[add_child(nodes, node, branch, low, high)]
        zero(totals)
        if branch != larger:
            portions = shares[starts[branch] : starts[branch + 1]]
            tally(nodes.layout, rows, own, portions, state.lens.counter.amounts, totals)
    larger_slot = smaller_slot = SCRATCH_SLOT
    if pair:
        _copy(nodes.totals[node], nodes.totals[first + larger])
        subtract(nodes.totals[first + larger], nodes.totals[first + 1 - larger])
        if slot and state.n_free and stop - start > 2 * TILE and can_split(nodes, first + larger):
            begin, end = starts[1 - larger], starts[2 - larger]
            smaller_slot = _take_slot(state, search, entries[begin:end], shares[begin:end])
            larger_slot, size = slot, search.histograms[slot].size
            subtract(
                search.histograms[slot].reshape(size), search.histograms[smaller_slot].reshape(size)
            )
    if larger_slot == SCRATCH_SLOT:
        _free_slot(state, slot)
    # Taking the smaller child first bounds the histograms held. Copies of spread rows need the
    # last rows to be taken first instead, so that there is always room after them.
    flip = larger == 1 and nodes.rules.fallback != SPREAD
    for turn in range(n_branches):
        branch = turn ^ flip
        own_slot = larger_slot if branch == larger else smaller_slot
        if can_split(nodes, first + branch):
            top = state.stack[state.n_stacked]
            top[0], top[3] = first + branch, own_slot
            top[1], top[2] = start + starts[branch], start + starts[branch + 1]
            state.n_stacked += 1
        else:
            _free_slot(state, own_slot)


@kernel
def _grow(state: _Grower, search: Search, imitator: Imitator | None) -> int:
    """Work through the stack until it is empty or a buffer is full. Returns the entries needed."""
    nodes, splits, brancher, rules = state.nodes, state.nodes.splits, state.brancher, search.rules
    branches = len(state.fractions)
    while state.n_stacked:
        top = state.stack[state.n_stacked - 1]
        node, start, stop, slot = top[0], top[1], top[2], top[3]
        if (
            state.n_stacked + branches > len(state.stack)
            or nodes.n + branches > len(nodes.items)
            or splits.n + state.most_splits > len(splits.items)
            or splits.n_parts + state.most_parts > len(splits.parts)
        ):
            return 0
        state.n_stacked -= 1
        entries, shares, item = (
            state.entries[start:stop],
            state.shares[start:stop],
            nodes.items[node],
        )
        hopeless = len(state.leaders) > 0 and item.priority < state.leaders[0]
        if hopeless or not can_split(nodes, node):
            _free_slot(state, slot)
            continue
        if slot == SCRATCH_SLOT and state.n_free > 1 and len(entries) > 2 * TILE:
            slot = _take_slot(state, search, entries, shares)
        if not (item.n_splits or _choose_split(state, search, node, entries, shares, slot)):
            _free_slot(state, slot)
            continue
        split = splits.items[item.first_split]
        needed = stop + (len(entries) - split.rows) * (split.n_branches - 1)
        if split.missing == SPREAD and needed > len(state.entries):
            top[3] = slot  # The node keeps its split, and waits for room for the copies.
            state.n_stacked += 1
            return needed
        _apply_primary(state, node, entries)
        incomplete, fractions = split.rows < len(entries), state.fractions[:0]
        if incomplete and split.missing in (HEAVIEST, SPREAD):
            known, amounts = state.known[: split.n_branches], state.lens.counter.amounts
            _tally_branches(
                nodes.plain, state.rows, entries, shares, brancher.branch, amounts, known
            )
            heaviest = settle_missing(nodes.plain, known, state.fractions)
            if split.missing == SPREAD:
                fractions = state.fractions[: split.n_branches]
            else:
                split.missing = heaviest
        if imitator is not None:
            first = splits.n
            item.n_splits += find_surrogates(
                imitator, brancher, entries, shares, signed(split.feature), splits
            )
            if incomplete:
                follow_surrogates(brancher, state.rows, entries, splits, first, splits.n)
        if incomplete and not rules.learn_missing and split.missing >= 0:
            send_rest(brancher, len(entries), signed(split.missing))
        n_branches = signed(split.n_branches)
        distribute(
            brancher,
            state.entries[start:],
            state.shares[start:],
            len(entries),
            n_branches,
            fractions,
        )
        _make_children(state, search, node, start, stop, slot)
    return 0
