"""Searches a level's nodes across the shards, in batches that fit the memory budget.

Histograms stay on the workers. Only windows and splits pass through the driver.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from dtree.data.cutting import even_runs
from dtree.engine.memory import MEGABYTE
from dtree.engine.passes import Summing
from dtree.engine.runner import FAN_IN, Handle
from dtree.grow.level_wise.batches import (
    Answer,
    Batch,
    merge_counts,
    merge_groups,
    open_batches,
    refine_batches,
    reports_of,
)
from dtree.grow.level_wise.counting import Groups, Question, count_batches, look_inside
from dtree.grow.level_wise.frontier import Frontier
from dtree.grow.level_wise.moving import Moves
from dtree.grow.nodes import NODE
from dtree.grow.plan import Plan
from dtree.histogram.layout import decode
from dtree.splits.threshold.collecting import found_capacity
from dtree.tree.tree import offsets

_SMALLEST_BATCH = MEGABYTE  # Of histograms. Fewer are not worth a thread of their own.
_REFINED_ROWS = 100_000  # So many are, however few their nodes, if it must look inside bins.
# Each worker that searches takes a piece of every worker's counts, at the cost of a task. So one
# more searches only if each of its threads then has this many bytes for each piece.
_BYTES_FOR_A_PIECE = 2 * MEGABYTE
_MOST_SEARCHERS = 8
_MOST_FOUND = 32 * MEGABYTE


class Kept(NamedTuple):
    """A searched batch, whose histograms its nodes' children can subtract from."""

    handle: Handle  # Of a list of batches,
    place: int  # among which it has this place.
    worker: str | None
    nodes: np.ndarray


@dataclass
class _Searcher:
    """The batches that one worker searches, in a task for each round."""

    worker: str | None
    batches: tuple[Batch, ...]
    handle: Handle
    asking: list[int]  # The places of those that have yet to answer.


class Families(NamedTuple):
    """For each node of the frontier."""

    parent: np.ndarray  # Its parent's place in the frontier before.
    smaller_sibling: np.ndarray  # The node that it is the rest of its parent to, or -1.


def _cut(nodes: np.ndarray, n_parts: int) -> list[np.ndarray]:
    return [nodes[start:stop] for start, stop in even_runs(len(nodes), n_parts)]


def _joined(answers: Sequence[Answer]) -> Answer:
    fields = zip(*answers, strict=True)
    joined = Answer(*(np.concatenate(own, dtype=own[0].dtype) for own in fields))
    firsts = offsets(np.array([len(answer.parts) for answer in answers]))[:-1]
    joined.splits["first"] += np.repeat(firsts, [len(answer.splits) for answer in answers])
    return joined


class LevelSearch:
    def __init__(self, frontier: Frontier, plan: Plan) -> None:
        self.frontier, self.runner, self.plan = frontier, frontier.runner, plan
        self.kept: list[Kept] = []
        self._node_rows = np.empty(0)  # By place in the frontier.

    def primaries(
        self, wanted: np.ndarray, families: Families, totals: np.ndarray, items: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Answer]]:
        """Yield frontier nodes and their splits, until all in the mask `wanted` are done."""
        above, self.kept = self.kept, []
        self._node_rows = decode(self.plan.layout, totals)[0]
        size = self._histogram_bytes(self.plan.primary.layout.bin_stats)
        batches = list(self._batches(wanted, families, above, size, totals, items))
        keep = size * sum(len(batch.nodes) for batch, _ in batches) <= self._pass_bytes
        del above
        for wave in self._waves(batches, size):
            kept, searched, answers = zip(*self._search(wave, size, None), strict=True)
            self.kept += kept * keep
            del kept
            yield np.concatenate([own.nodes[own.wanted] for own in searched]), _joined(answers)

    def surrogates(self, primaries: Moves) -> Iterator[tuple[np.ndarray, Answer]]:
        """Yield the nodes that have a primary split, and their candidate surrogates."""
        assert self.plan.surrogate is not None
        wanted = primaries.first_split >= 0
        nobody = np.full(len(wanted), -1)
        self._node_rows = np.ones(len(wanted))  # All are taken to be alike.
        size = self._histogram_bytes(self.plan.surrogate.layout.bin_stats)
        items = np.zeros(len(wanted), NODE)
        batches = list(self._batches(wanted, Families(nobody, nobody), [], size, None, items))
        for wave in self._waves(batches, size):
            for _, batch, answer in self._search(wave, size, primaries):
                yield batch.nodes, answer

    def _histogram_bytes(self, n_stats: int) -> int:
        return 8 * n_stats * len(self.plan.schema.bins.low)

    @property
    def _wave_bytes(self) -> int:
        # A task holds a wave's counts, their sum, and the level above.
        return self.runner.budget.working // 4

    @property
    def _pass_bytes(self) -> int:
        """The histograms of one pass. Threads share them out, unless the rows are on disk."""
        n_lanes = 1 if self.frontier.dataset.is_spilled else self.frontier.n_lanes
        return self._wave_bytes * max(n_lanes // 2, 1)

    def _n_searchers(self, n_bytes: int) -> int:
        """How many workers should search histograms of this size."""
        n_workers, budget = len(self.frontier.teams), self.runner.budget
        for_speed = n_bytes / (_BYTES_FOR_A_PIECE * max(n_workers, 4) * budget.n_threads)
        for_room = n_bytes * min(n_workers, FAN_IN) / (budget.working * budget.n_threads / 2)
        return min(int(max(for_speed, for_room)) + 1, n_workers, _MOST_SEARCHERS)

    def _batches(
        self,
        wanted: np.ndarray,
        families: Families,
        above: list[Kept],
        size: int,
        totals: np.ndarray | None,
        items: np.ndarray,
    ) -> Iterator[tuple[Batch, Kept | None]]:
        n_wanted = int(wanted.sum())
        shares = self._n_searchers(n_wanted * size) * self.frontier.n_lanes
        fewest = _SMALLEST_BATCH // size
        if self.plan.settings.exact and totals is not None and self.frontier.n_lanes > 2:
            n_rows = int(self._node_rows[wanted].sum())
            fewest = min(fewest, _REFINED_ROWS * n_wanted // max(n_rows, 1))
        most = max(-(-n_wanted // shares), fewest)
        most = max(min(most, self._wave_bytes // size), 2)

        def batch(counted: np.ndarray, derived: np.ndarray, parent_slots: np.ndarray) -> Batch:
            nodes = np.concatenate([counted, derived])
            slots, own = wanted[nodes].nonzero()[0], None if totals is None else totals[nodes]
            return Batch(nodes, len(counted), parent_slots, slots, own, items.take(nodes))

        # For each node, the batch above that has its parent, or -1, and the parent's slot there.
        parents = np.full(
            (2, max([families.parent.max(), *(k.nodes.max() for k in above)]) + 2), -1
        )
        for i, kept in enumerate(above):
            parents[0, kept.nodes], parents[1, kept.nodes] = i, np.arange(len(kept.nodes))
        owners, parent_slots = parents[:, families.parent]
        has_parent, sibling = wanted & (owners >= 0), families.smaller_sibling
        is_derived = has_parent & (sibling >= 0)
        is_lone = has_parent & ~is_derived
        is_lone[sibling[is_derived]] = False
        for i, kept in enumerate(above):
            derived, others = (((owners == i) & own).nonzero()[0] for own in (is_derived, is_lone))
            n_parts = max(round((2 * len(derived) + len(others)) / most + 0.25), 1)
            for some, lone in zip(_cut(derived, n_parts), _cut(others, n_parts), strict=True):
                counted = np.concatenate([sibling[some], lone])
                if len(counted):
                    yield batch(counted, some, parent_slots[some]), kept
        rest = np.flatnonzero(wanted & ~has_parent)
        for start in range(0, len(rest), most):
            yield batch(rest[start : start + most], rest[:0], rest[:0]), None

    def _waves(
        self, batches: list[tuple[Batch, Kept | None]], size: int
    ) -> Iterator[list[tuple[Batch, Kept | None]]]:
        """Runs of batches that one pass can count."""
        while batches:
            held = np.cumsum([size * len(batch.nodes) for batch, _ in batches])
            n = max(int(np.searchsorted(held, self._pass_bytes, side="right")), 1)
            wave, batches[:] = batches[:n], batches[n:]
            yield wave

    def _search(
        self, wave: list[tuple[Batch, Kept | None]], size: int, primaries: Moves | None
    ) -> Iterator[tuple[Kept, Batch, Answer]]:
        runner = self.runner
        # Every thread may hold one batch's groups at once, and a searcher all the batches'.
        found_bytes = min(self._wave_bytes // 2, self._pass_bytes // 2 // len(wave), _MOST_FOUND)
        capacity = found_capacity(found_bytes, self.plan.primary.layout.bin_stats)
        searchers, answers = self._open(wave, size, primaries, capacity), []
        while searchers:
            reports = runner.gather(
                [
                    runner.submit(reports_of, own.handle, tuple(own.asking), worker=own.worker)
                    for own in searchers
                ]
            )
            questions: list[Question] = []
            for own, found in zip(searchers, reports, strict=True):
                asked, own.asking = own.asking, []
                for i, report in zip(asked, found, strict=True):
                    if isinstance(report, Question):
                        own.asking.append(i)
                        questions.append(report)
                    else:
                        answers.append((own, i, report))
            if searchers := [own for own in searchers if own.asking]:
                self._refine(searchers, questions, capacity)
        # A searcher's last result has all its histograms, so the earlier ones can go.
        for own, i, answer in answers:
            yield Kept(own.handle, i, own.worker, own.batches[i].nodes), own.batches[i], answer

    def _open(
        self, wave: list[tuple[Batch, Kept | None]], size: int, primaries: Moves | None,
        capacity: int,
    ) -> list[_Searcher]:  # fmt: skip
        n_searchers = self._n_searchers(size * sum(len(batch.nodes) for batch, _ in wave))
        groups = [slice(*run) for run in even_runs(len(wave), min(n_searchers, len(wave)))]
        counted = [batch.nodes[: batch.n_counted] for batch, _ in wave]
        rows = np.array([self._node_rows[nodes].sum() for nodes in counted])
        summing = Summing(count_batches, merge_counts, (primaries,))
        counts = self.frontier.sum_items(summing, counted, rows, groups)
        searchers, workers = [], self._place([wave[group][0][1] for group in groups])
        for group, parts, worker in zip(groups, counts, workers, strict=True):
            above: list[Handle] = []
            given: list[tuple[Batch, tuple[int, int] | None]] = []
            for batch, kept in wave[group]:
                if kept is None or not len(batch.parent_slots):
                    given.append((batch, None))
                    continue
                above += [kept.handle] * (kept.handle not in above)
                given.append((batch, (above.index(kept.handle), kept.place)))
            arguments = parts, above, self.frontier.shared, tuple(given), capacity
            handle = self.runner.submit(open_batches, *arguments, worker=worker)
            batches = tuple(batch for batch, _ in given)
            searchers.append(_Searcher(worker, batches, handle, list(range(len(batches)))))
        return searchers

    def _refine(self, searchers: list[_Searcher], questions: list[Question], capacity: int) -> None:
        ends = accumulate((len(own.asking) for own in searchers), initial=0)
        found = self.frontier.sum_items(
            Summing(look_inside, merge_groups, kind=Groups),
            questions,
            np.array([self._rows_read(question) for question in questions]),
            [slice(*run) for run in pairwise(ends)],
        )
        for own, parts in zip(searchers, found, strict=True):
            arguments = parts, own.handle, self.frontier.shared, own.batches, capacity
            own.handle = self.runner.submit(refine_batches, *arguments, worker=own.worker)

    def _rows_read(self, question: Question) -> int:
        is_read = np.zeros(len(question.nodes), bool)
        is_read[question.windows["slot"]] = True
        return int(self._node_rows[question.nodes[is_read]].sum())

    def _place(self, parents: list[Kept | None]) -> list[str | None]:
        """A worker for each group of batches: its parents', unless that has a group already."""
        free, placed = [team.worker for team in self.frontier.teams], []
        for kept in parents:
            placed.append(free.pop(free.index(kept.worker) if kept and kept.worker in free else 0))
        return placed
