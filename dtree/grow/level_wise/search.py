"""Searches a level's nodes across the shards, in batches that fit the memory budget.

Histograms stay on the workers. Only windows and splits pass through the driver.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dtree.engine.memory import MEGABYTE
from dtree.engine.merging import add_up
from dtree.engine.runner import Handle
from dtree.grow.level_wise.batches import (
    Answer,
    Batch,
    merge_groups,
    open_batch,
    refine_batch,
    report_of,
)
from dtree.grow.level_wise.counting import count_nodes, look_inside
from dtree.grow.level_wise.frontier import Frontier
from dtree.grow.level_wise.moving import Moves
from dtree.grow.nodes import NODE
from dtree.grow.plan import Plan
from dtree.splits.threshold.refinement import found_capacity

_MOST_BATCHES_AT_ONCE = 8
# Fewer bytes of histograms than this are not worth a task of their own, on threads and a cluster.
_SMALLEST_BATCH = {True: MEGABYTE, False: 8 * MEGABYTE}


class Kept(NamedTuple):
    """A searched batch, whose histograms its nodes' children can subtract from."""

    handle: Handle
    worker: str | None
    nodes: np.ndarray


class Families(NamedTuple):
    """For each node of the frontier."""

    parent: np.ndarray  # Its parent's place in the frontier before.
    smaller_sibling: np.ndarray  # The node that it is the rest of its parent to, or -1.


class LevelSearch:
    def __init__(self, frontier: Frontier, plan: Plan) -> None:
        self.frontier, self.runner, self.plan = frontier, frontier.runner, plan
        self.kept: list[Kept] = []

    def primaries(
        self, wanted: np.ndarray, families: Families, totals: np.ndarray, items: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Answer]]:
        """Yield frontier nodes and their splits, until all in the mask `wanted` are done."""
        above, self.kept = self.kept, []
        size = self._histogram_bytes(self.plan.primary.layout.bin_stats)
        batches = list(self._batches(wanted, families, above, size, totals, items))
        keep = size * sum(len(batch.nodes) for batch, _ in batches) <= self._wave_bytes
        del above
        for wave in self._waves(batches, size):
            for kept, batch, answer in self._search(wave, None):
                if keep:
                    self.kept.append(kept)
                yield batch.nodes[batch.wanted], answer

    def surrogates(self, primaries: Moves) -> Iterator[tuple[np.ndarray, Answer]]:
        """Yield the nodes that have a primary split, and their candidate surrogates."""
        assert self.plan.surrogate is not None
        wanted = primaries.first_split >= 0
        nobody = np.full(len(wanted), -1)
        size = self._histogram_bytes(self.plan.surrogate.layout.bin_stats)
        items = np.zeros(len(wanted), NODE)
        batches = list(self._batches(wanted, Families(nobody, nobody), [], size, None, items))
        for wave in self._waves(batches, size):
            for _, batch, answer in self._search(wave, primaries):
                yield batch.nodes, answer

    def _histogram_bytes(self, n_stats: int) -> int:
        return 8 * n_stats * len(self.plan.schema.bins.low)

    @property
    def _wave_bytes(self) -> int:
        # A task holds a wave's counts, their sum, and the level above.
        return self.runner.budget.working // 4

    def _batches(
        self,
        wanted: np.ndarray,
        families: Families,
        above: list[Kept],
        size: int,
        totals: np.ndarray | None,
        items: np.ndarray,
    ) -> Iterator[tuple[Batch, Kept | None]]:
        shares = min(len(self.frontier.threads), _MOST_BATCHES_AT_ONCE)
        most = max(-(-int(wanted.sum()) // shares), _SMALLEST_BATCH[self.runner.is_local] // size)
        most = max(min(most, self._wave_bytes // size), 2)
        left = wanted.copy()

        def batch(counted: np.ndarray, derived: np.ndarray, parent_slots: np.ndarray) -> Batch:
            nodes = np.concatenate([counted, derived])
            slots, own = np.flatnonzero(wanted[nodes]), None if totals is None else totals[nodes]
            return Batch(nodes, len(counted), parent_slots, slots, own, items[nodes])

        for kept in above:
            mine = np.isin(families.parent, kept.nodes) & wanted
            derived = np.flatnonzero(mine & (families.smaller_sibling >= 0))
            left[derived] = left[families.smaller_sibling[derived]] = False
            others = np.flatnonzero(mine & left)
            left[others] = False
            order = np.argsort(kept.nodes)
            n_parts = max(round((2 * len(derived) + len(others)) / most + 0.25), 1)
            parts = zip(
                np.array_split(derived, n_parts), np.array_split(others, n_parts), strict=True
            )
            for some, lone in parts:
                slots = order[np.searchsorted(kept.nodes, families.parent[some], sorter=order)]
                counted = np.concatenate([families.smaller_sibling[some], lone])
                if len(counted):
                    yield batch(counted, some, slots), kept
        rest = np.flatnonzero(left)
        for start in range(0, len(rest), most):
            yield batch(rest[start : start + most], rest[:0], rest[:0]), None

    def _waves(
        self, batches: list[tuple[Batch, Kept | None]], size: int
    ) -> Iterator[list[tuple[Batch, Kept | None]]]:
        """Runs of batches that one pass can count."""
        while batches:
            held = np.cumsum([size * len(batch.nodes) for batch, _ in batches])
            n = max(int(np.searchsorted(held, self._wave_bytes, side="right")), 1)
            wave, batches[:] = batches[:n], batches[n:]
            yield wave

    def _search(
        self, wave: list[tuple[Batch, Kept | None]], primaries: Moves | None
    ) -> Iterator[tuple[Kept, Batch, Answer]]:
        frontier, runner, plan = self.frontier, self.runner, self.frontier.shared
        found_bytes = min(self._wave_bytes // 2, 64 * MEGABYTE) // len(wave)
        capacity = found_capacity(found_bytes, self.plan.primary.layout.bin_stats)
        counted = tuple(batch.nodes[: batch.n_counted] for batch, _ in wave)
        counts = frontier.each_thread(count_nodes, counted, primaries)
        workers = self._place([kept for _, kept in wave])
        searching = {}
        for i, (batch, kept) in enumerate(wave):
            parts = runner.reduce(add_up, self._share_of(counts, i, len(wave)))
            above = kept.handle if kept and len(batch.parent_slots) else None
            searching[i] = runner.submit(
                open_batch, parts, above, plan, batch, capacity, worker=workers[i]
            )
        del counts, parts
        while searching:
            asking = [runner.submit(report_of, h, worker=workers[i]) for i, h in searching.items()]
            reports = dict(zip(searching, runner.gather(asking), strict=True))
            for i, report in reports.items():
                if isinstance(report, Answer):
                    yield Kept(searching.pop(i), workers[i], wave[i][0].nodes), wave[i][0], report
            if searching:
                found = frontier.each_thread(look_inside, tuple(reports[i] for i in searching))
            for place, i in enumerate(searching):
                parts = runner.reduce(
                    merge_groups, self._share_of(found, place, len(searching)), plan, reports[i]
                )
                searching[i] = runner.submit(
                    refine_batch, parts, searching[i], plan, wave[i][0], capacity, worker=workers[i]
                )

    def _share_of(self, results: list[Handle], index: int, n_batches: int) -> list[Handle]:
        return results if n_batches == 1 else self.frontier.pick(results, index)

    def _place(self, parents: list[Kept | None]) -> list[str | None]:
        """A worker for each batch: its parent's, unless that has its share already."""
        free, placed = [thread.worker for thread in self.frontier.threads], []
        for kept in parents:
            free = free or [thread.worker for thread in self.frontier.threads]
            placed.append(free.pop(free.index(kept.worker) if kept and kept.worker in free else 0))
        return placed
