"""The tasks that count a thread's rows for the search, into bins and inside windows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dtree.data.blocks import Rows
from dtree.engine.dataset import Shard
from dtree.engine.memory import working_array
from dtree.engine.travelling import Sums
from dtree.grow.level_wise.moving import Members, Moves, PassState
from dtree.grow.plan import Plan
from dtree.histogram.counting import Counter, count
from dtree.native.jit import kernel
from dtree.native.machine import signed
from dtree.splits.partition import (
    Partitioner,
    assign_branches,
)
from dtree.splits.search import Windows
from dtree.splits.surrogates import SurrogateRows, relabel
from dtree.splits.threshold.collecting import Collector, Found, clear, collect, pack
from dtree.tree.tree import STAY

_LOW, _HIGH = 1, 2  # Columns of packed groups, after the window's.


def count_nodes(*arguments: Any) -> np.ndarray:
    """As `count_batches`, in one array."""
    return np.concatenate(count_batches(*arguments))


def count_batches(
    shards: list[Shard],
    planted: PassState,
    plan: Plan,
    batches: Sequence[np.ndarray],
    primaries: Moves | None,
) -> list[np.ndarray]:
    """For each batch of frontier nodes, their histograms over the thread's rows."""
    searcher = plan.primary if primaries is None else plan.surrogate
    assert searcher is not None
    counter = Counter(plan.schema.bins, searcher.layout)
    shape = len(plan.schema.bins.low), searcher.layout.bin_stats
    histograms = [working_array(np.zeros, (len(nodes), *shape)) for nodes in batches]
    features = np.arange(len(plan.schema.features))
    for shard, state in zip(shards, planted[0], strict=True):
        rows, members = shard.block.open(raw=primaries is not None), state.open()
        if primaries is None:
            for nodes, out in zip(batches, histograms, strict=True):
                _count_nodes(counter, rows, members, np.array(nodes), features, out)
        else:
            largest = int(np.diff(state.bounds).max())
            relabelled = SurrogateRows(rows, plan.class_weights, largest, plan.with_shares)
            tools = counter, plan.partitioner(largest), relabelled
            for nodes, out in zip(batches, histograms, strict=True):
                _count_relabelled(*tools, rows, members, primaries, np.array(nodes), features, out)
            del relabelled, tools
        del rows, members
    return histograms


@kernel
def _count_nodes(
    counter: Counter,
    rows: Rows,
    members: Members,
    nodes: np.ndarray,
    features: np.ndarray,
    out: np.ndarray,
) -> None:
    for slot in range(len(nodes)):
        begin, end = members.bounds[nodes[slot]], members.bounds[nodes[slot] + 1]
        indices, shares = members.indices[begin:end], members.shares[begin:end]
        count(counter, rows, indices, shares, features, out[slot])


@kernel
def _count_relabelled(
    counter: Counter,
    partitioner: Partitioner,
    relabelled: SurrogateRows,
    rows: Rows,
    members: Members,
    primaries: Moves,
    nodes: np.ndarray,
    features: np.ndarray,
    out: np.ndarray,
) -> None:
    """A row has one label but a node in every tree, so each node is counted once relabelled."""
    splits, branch = primaries.splits, partitioner.branch
    for slot in range(len(nodes)):
        begin, end = members.bounds[nodes[slot]], members.bounds[nodes[slot] + 1]
        indices = members.indices[begin:end]
        split = splits.items[primaries.first_split[nodes[slot]]]
        assign_branches(partitioner, rows, indices, split, splits.parts, signed(STAY), branch)
        n = relabel(relabelled, signed(0), branch, indices, members.shares[begin:end])
        indices, shares = relabelled.indices[:n], relabelled.shares[:n]
        count(counter, relabelled.rows, indices, shares, features, out[slot])


class Question(NamedTuple):
    """The windows that a batch's search wants to see inside."""

    nodes: np.ndarray  # For each slot, the place in the frontier of the node whose rows fill it.
    windows: np.ndarray
    n_groups: int

    def open(self, plan: Plan) -> tuple[Windows, Found]:
        asked = Windows(0, 0)
        asked.items, asked.n = self.windows, len(self.windows)
        found = Found(self.n_groups, asked.n, plan.primary.layout.bin_stats)
        clear(asked, found)
        return asked, found


def packed(asked: Windows, found: Found) -> np.ndarray:
    n_groups = int(asked.items["n_bins"].sum() + found.filled.sum())
    out = np.empty((n_groups, 1 + found.groups.shape[1]), np.int64)
    return out[: pack(asked, found, out)]


class Groups(Sums):
    """Packed groups travel as differences, which may wrap round and then wrap back."""

    def _shrink(self, values: np.ndarray) -> np.ndarray:
        differences = values.copy()
        differences[:, _HIGH] -= values[:, _LOW]
        differences[1:, :_HIGH] -= values[:-1, :_HIGH]
        return differences

    def _restore(self, values: np.ndarray) -> np.ndarray:
        values[:, :_HIGH] = values[:, :_HIGH].cumsum(axis=0)
        values[:, _HIGH] += values[:, _LOW]
        return values


def look_inside(
    shards: list[Shard],
    planted: PassState,
    plan: Plan,
    questions: Sequence[Question],
) -> list[np.ndarray]:
    """For each question, the groups that the thread's rows make inside its windows."""
    collector = Collector(Counter(plan.schema.bins, plan.primary.layout))
    opened = [question.open(plan) for question in questions]
    for shard, state in zip(shards, planted[0], strict=True):
        rows, members = shard.block.open(), state.open()
        for question, (asked, found) in zip(questions, opened, strict=True):
            _collect_nodes(collector, rows, members, np.array(question.nodes), asked, found)
        del rows, members
    return [packed(asked, found) for asked, found in opened]


@kernel
def _collect_nodes(
    collector: Collector,
    rows: Rows,
    members: Members,
    nodes: np.ndarray,
    asked: Windows,
    found: Found,
) -> None:
    first = signed(0)
    for stop in range(1, asked.n + 1):
        slot = asked.items[first].slot
        if stop == asked.n or asked.items[stop].slot != slot:
            begin, end = members.bounds[nodes[slot]], members.bounds[nodes[slot] + 1]
            indices, shares = members.indices[begin:end], members.shares[begin:end]
            collect(collector, rows, indices, shares, asked, first, stop, found)
            first = stop
