"""The tasks that sum a batch of nodes' histograms and search them, wherever those lie."""

import copy
from typing import NamedTuple

import numpy as np

from dtree.data.blocks import Rows
from dtree.grow.passes import Question, packed
from dtree.grow.plan import Plan
from dtree.native.jit import kernel, subroutine
from dtree.splits.refinement import RESERVE, Found, ask, resolve, unpack
from dtree.splits.search import Search, Splits, Windows, draw_features


class Batch(NamedTuple):
    """Some nodes of the frontier: first those that are counted, then those that are derived."""

    nodes: np.ndarray
    n_counted: int
    parent_slots: np.ndarray  # For each derived node, its parent's slot in the level above,
    sibling_slots: np.ndarray  # and its sibling's slot here.
    wanted: np.ndarray  # The slots to search. Others are counted only for a sibling's sake.
    totals: np.ndarray | None  # None when the search is for surrogates.
    seeds: np.ndarray


class Answer(NamedTuple):
    """The splits of a batch's wanted slots, in order."""

    n_splits: np.ndarray
    splits: np.ndarray
    parts: np.ndarray
    totals: np.ndarray


class Searching(NamedTuple):
    search: Search
    asked: Windows | None
    report: Question | Answer

    def __sizeof__(self) -> int:
        return self.search.__sizeof__()


def add_up(histograms: list[np.ndarray]) -> np.ndarray:
    return sum(histograms[1:], histograms[0])


def open_batch(
    counted: list[np.ndarray], above: Searching | None, plan: Plan, batch: Batch, capacity: int
) -> Searching:
    histograms = np.empty((len(batch.nodes), *counted[0].shape[1:]), np.int64)
    own = histograms[: batch.n_counted]
    np.add(counted[0], counted[1] if len(counted) > 1 else 0, out=own)
    for more in counted[2:]:
        own += more
    if above is not None:
        derived = histograms[batch.n_counted :]
        _derive(
            above.search.histograms,
            batch.parent_slots.copy(),
            own,
            batch.sibling_slots.copy(),
            derived,
        )
    searcher = plan.primary if batch.totals is not None else plan.surrogate
    assert searcher is not None
    search = searcher.start(plan.schema, histograms)
    first_feature = histograms[:, : plan.schema.bins.start[1]]
    search.totals = first_feature.sum(axis=1) if batch.totals is None else batch.totals
    search.seeds = batch.seeds
    n_bins, n_lanes = search.histogram_shape
    search.windows = Windows(len(batch.wanted) * n_bins * searcher.rules.exact, n_lanes)
    _open_slots(search, batch.wanted.copy())
    return _ask_or_answer(search, batch, capacity)


def _unpack_all(found: list[np.ndarray], plan: Plan, question: Question) -> tuple[Windows, Found]:
    asked, merged = question.open(plan)
    for groups in found:
        unpack(asked, np.require(groups, requirements=["C", "W"]), merged)
    return asked, merged


def merge_groups(found: list[np.ndarray], plan: Plan, question: Question) -> np.ndarray:
    return packed(*_unpack_all(found, plan, question))


def refine_batch(
    found: list[np.ndarray], before: Searching, plan: Plan, batch: Batch, capacity: int
) -> Searching:
    assert isinstance(before.report, Question) and before.asked is not None
    asked, merged = _unpack_all(found, plan, before.report)
    search = copy.copy(before.search)
    search.best, search.bars = search.best.copy(), search.bars.copy()
    search.contenders = search.contenders.copy()
    search.windows = _resized(search.windows, int(asked.items["n_bins"].sum()))
    search.add_scratch()
    resolve(search, before.asked, merged)
    return _ask_or_answer(search, batch, capacity)


def _resized(windows: Windows, more: int = 0) -> Windows:
    n = windows.n
    resized = Windows(n + more, windows.prefixes.shape[1])
    resized.items[:n], resized.prefixes[:n], resized.n = windows.items[:n], windows.prefixes[:n], n
    return resized


def _ask_or_answer(search: Search, batch: Batch, capacity: int) -> Searching:
    n_bins, n_lanes = search.histogram_shape
    asked, n_groups = Windows(min(search.windows.n, capacity // 16), n_lanes), 0
    if search.windows.n:
        max_windows = len(batch.wanted) * n_bins + 2 * capacity + RESERVE
        n_groups = ask(search, asked, capacity, max_windows)
    search.windows = _resized(search.windows)
    if n_groups:
        asked = _resized(asked)
        return Searching(search, asked, Question(batch.nodes, asked.items, n_groups))
    most = len(batch.wanted) * search.rules.n_ranked
    out = Splits(most, most * max(search.most_bins, search.most_branches))
    n_splits = np.empty(len(batch.wanted), np.int64)
    _commit_slots(
        search, batch.wanted.copy(), Rows(), np.empty(0, np.uint32), np.empty(0), out, n_splits
    )
    parts, totals = out.parts[: out.n_parts].copy(), search.totals[batch.wanted]
    kept = type(search)(histograms=search.histograms)
    return Searching(kept, None, Answer(n_splits, out.items[: out.n], parts, totals))


def report_of(searching: Searching) -> Question | Answer:
    return searching.report


@kernel
def _derive(
    above: np.ndarray,
    parents: np.ndarray,
    counted: np.ndarray,
    siblings: np.ndarray,
    out: np.ndarray,
) -> None:
    size = out.shape[1] * out.shape[2]
    for i in range(len(out)):
        parent, sibling = above[parents[i]].reshape(size), counted[siblings[i]].reshape(size)
        own = out[i].reshape(size)
        for lane in range(size):
            own[lane] = parent[lane] - sibling[lane]


@subroutine
def open_slot(search: Search, slot: int) -> None:
    """Open a node whose histogram has every feature counted."""
    found, search.n_drawn[slot] = False, 0
    while not found and search.n_drawn[slot] < search.order.shape[1]:
        found = search.open(search, slot, draw_features(search, slot))


@kernel
def _open_slots(search: Search, slots: np.ndarray) -> None:
    for slot in slots:
        open_slot(search, slot)


@kernel
def _commit_slots(
    search: Search,
    slots: np.ndarray,
    no_rows: Rows,
    no_entries: np.ndarray,
    no_shares: np.ndarray,
    out: Splits,
    n_splits: np.ndarray,
) -> None:
    for i in range(len(slots)):
        n_splits[i] = search.commit(search, slots[i], no_rows, no_entries, no_shares, out)
