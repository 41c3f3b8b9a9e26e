"""The tasks that sum a batch of nodes' histograms and search them, wherever those lie."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dtree.data.blocks import Rows
from dtree.engine.memory import working_array
from dtree.engine.merging import add_integers
from dtree.engine.passes import ItemSums, open_sums
from dtree.engine.spreading import spread
from dtree.grow.level_wise.counting import Question, packed
from dtree.grow.level_wise.inheriting import (
    FinerBins,
    Heir,
    inherit,
    set_heirs_aside,
    with_heirs,
    worth_keeping,
)
from dtree.grow.plan import Plan
from dtree.native.jit import kernel
from dtree.splits.search import Search, Splits, Windows, open_counted
from dtree.splits.threshold.collecting import Found, unpack
from dtree.splits.threshold.refinement import RESERVE, ask, resolve

_FEW_ROWS = 2**15  # Whose values cost a batch about as much as a second round.


class Batch(NamedTuple):
    """Some nodes of the frontier: first those that are counted, then those that are derived."""

    nodes: np.ndarray
    n_counted: int
    parent_slots: np.ndarray  # Of derived node i, in the level above. Its sibling has slot i here.
    wanted: np.ndarray  # The slots to search. Others are counted only for a sibling's sake.
    totals: np.ndarray | None  # None when the search is for surrogates.
    items: np.ndarray  # The nodes' records.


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
    heirs: list[Heir]  # That wait for the answer to the report.
    finer: dict[int, FinerBins] | None  # By slot, once the first round is over.

    def __sizeof__(self) -> int:
        held = [*(self.finer or {}).values(), *(heir.parent for heir in self.heirs)]
        return self.search.__sizeof__() + sum(own.groups.nbytes for own in held)


def open_batches(
    counted: list[ItemSums],
    above: list[list[Searching]],
    plan: Plan,
    batches: Sequence[tuple[Batch, tuple[int, int] | None]],
    capacity: int,
) -> list[Searching]:
    """Each batch comes with the place in `above` of the one that it subtracts from, if any."""

    def one(i: int, batch: Batch, place: tuple[int, int] | None) -> Searching:
        parents = above[place[0]][place[1]] if place else None
        return _open_batch(open_sums(counted, i), parents, plan, batch, capacity)

    return spread(partial(one, i, *own) for i, own in enumerate(batches))


def merge_counts(counted: list[np.ndarray], plan: Plan, nodes: np.ndarray) -> np.ndarray:
    return add_integers(counted)


def _open_batch(
    counted: list[np.ndarray], above: Searching | None, plan: Plan, batch: Batch, capacity: int
) -> Searching:
    histograms = working_array(np.empty, (len(batch.nodes), *counted[0].shape[1:]))
    own = histograms[: batch.n_counted]
    np.add(counted[0], counted[1] if len(counted) > 1 else 0, out=own)
    for more in counted[2:]:
        own += more
    if above is not None:
        pairs = zip(batch.parent_slots, own, histograms[batch.n_counted :], strict=False)
        for parent, sibling, derived in pairs:
            np.subtract(above.search.histograms[parent], sibling, out=derived)
    searcher = plan.primary if batch.totals is not None else plan.surrogate
    assert searcher is not None
    search = searcher.start(plan.schema, histograms)
    first_feature = histograms[:, : plan.schema.bins.start[1]]
    totals = first_feature.sum(axis=1) if batch.totals is None else batch.totals.copy()
    n_bins, n_stats = search.histogram_shape
    search.windows = Windows(len(batch.wanted) * n_bins * searcher.settings.exact, n_stats)
    search.limits = np.column_stack([batch.items["lowest"], batch.items["highest"]])
    _open_slots(search, batch.wanted.copy(), totals, batch.items["seed"].copy())
    finer = above.finer if above and above.finer else {}
    families = [
        (batch.n_counted + sibling, sibling, finer[parent])
        for sibling, parent in enumerate(batch.parent_slots.tolist())
        if parent in finer
    ]
    heirs = set_heirs_aside(search, families, capacity // 2)
    return _ask_or_answer(search, batch, capacity, heirs, None)


def _unpack_all(found: list[np.ndarray], plan: Plan, question: Question) -> tuple[Windows, Found]:
    asked, merged = question.open(plan)
    for groups in found:
        unpack(asked, np.require(groups, requirements=["C", "W"]), merged)
    return asked, merged


def merge_groups(found: list[np.ndarray], plan: Plan, question: Question) -> np.ndarray:
    return packed(*_unpack_all(found, plan, question))


def refine_batches(
    found: list[ItemSums], before: list[Searching], plan: Plan, batches: Sequence[Batch],
    capacity: int,
) -> list[Searching]:  # fmt: skip
    """Go on with the batches that asked a question."""
    asking = [i for i, own in enumerate(before) if isinstance(own.report, Question)]

    def one(question: int, i: int) -> Searching:
        return _refine_batch(open_sums(found, question), before[i], plan, batches[i], capacity)

    refined = dict(
        zip(asking, spread(partial(one, *own) for own in enumerate(asking)), strict=True)
    )
    return [refined.get(i, own) for i, own in enumerate(before)]


def _refine_batch(
    found: list[np.ndarray], before: Searching, plan: Plan, batch: Batch, capacity: int
) -> Searching:
    assert isinstance(before.report, Question) and before.asked is not None
    _, merged = _unpack_all(found, plan, before.report)
    search = copy.copy(before.search)
    search.best, search.bars = search.best.copy(), search.bars.copy()
    search.contenders = search.contenders.copy()
    search.windows = search.windows.joined(room=int(before.asked.items["n_bins"].sum()))
    search.add_scratch()
    resolve(search, before.asked, merged)
    if (finer := before.finer) is None:
        finer = worth_keeping(search, before.asked, merged) | inherit(search, before.heirs, merged)
    return _ask_or_answer(search, batch, capacity, [], finer)


def _ask_or_answer(
    search: Search,
    batch: Batch,
    capacity: int,
    heirs: list[Heir],
    finer: dict[int, FinerBins] | None,
) -> Searching:
    n_bins, n_stats = search.histogram_shape
    capacity -= sum(len(heir.parent.groups) for heir in heirs)
    asked, n_groups = Windows(min(search.windows.n, capacity // 16), n_stats), 0
    if search.windows.n:
        max_windows = len(batch.wanted) * n_bins + 2 * capacity + RESERVE
        few_rows = _FEW_ROWS if finer is None else capacity
        n_groups = ask(search, asked, capacity, max_windows, few_rows)
    search.windows = search.windows.joined()
    if n_groups or heirs:
        asked = asked.joined()
        question = with_heirs(Question(batch.nodes, asked.items, n_groups), heirs)
        return Searching(search, asked, question, heirs, finer)
    most = len(batch.wanted) * search.settings.n_ranked
    out = Splits(most, most * max(search.most_bins, search.most_branches))
    n_splits = np.empty(len(batch.wanted), np.int64)
    _commit_slots(
        search, batch.wanted.copy(), Rows(), np.empty(0, np.uint32), np.empty(0), out, n_splits
    )
    parts, totals = out.parts[: out.n_parts].copy(), search.totals[batch.wanted]
    kept = type(search)(histograms=search.histograms)
    return Searching(kept, None, Answer(n_splits, out.items[: out.n], parts, totals), [], finer)


def reports_of(searching: list[Searching], places: Sequence[int]) -> list[Question | Answer]:
    return [searching[i].report for i in places]


@kernel
def _open_slots(search: Search, slots: np.ndarray, totals: np.ndarray, seeds: np.ndarray) -> None:
    for slot in slots:
        open_counted(search, slot, totals[slot], seeds[slot])


@kernel
def _commit_slots(
    search: Search,
    slots: np.ndarray,
    no_rows: Rows,
    no_indices: np.ndarray,
    no_shares: np.ndarray,
    out: Splits,
    n_splits: np.ndarray,
) -> None:
    for i in range(len(slots)):
        n_splits[i] = search.commit(search, slots[i], no_rows, no_indices, no_shares, out)
