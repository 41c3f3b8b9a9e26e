"""Passes over the shards that each leave some state beside them.

A pass is one task for each worker. The task shares the work among the worker's threads, and merges
what they find before any of it travels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from dask.sizeof import sizeof

from dtree.data.cutting import even_runs
from dtree.engine.dataset import Dataset, Lanes, Shard, Team
from dtree.engine.runner import Handle
from dtree.engine.spreading import spread
from dtree.engine.travelling import Sums

_WORTH_SHARING = 2**19  # Bytes that the client would otherwise send in one pass.


class Passes:
    """Each worker's states, one for each of its lanes, are a chain of pure tasks, which `replay`
    makes again on any workers. A state is a tuple that begins with an entry for each shard."""

    def __init__(self, dataset: Dataset, shared: Any, visits: int = 1) -> None:
        """A pass visits each row about `visits` times."""
        self.dataset, self.runner, self.visits = dataset, dataset.runner, visits
        self.shared = dataset.runner.share(shared)
        self.workers: list[str | None] = []  # For each thread.

    def replay(self) -> None:
        """Bring `states` from None up to date."""
        raise NotImplementedError

    def follow_workers(self) -> None:
        """At first, and if workers have come or gone, share out the shards and replay."""
        if (workers := self.runner.threads()) != self.workers:
            self.states: list[Handle] = []  # Or Dask would compute them again meanwhile.
            self.teams, self.workers = self.dataset.assign_shards(self.visits), workers
            self.states = [None] * len(self.teams)
            self.replay()

    @property
    def n_lanes(self) -> int:
        """The most that a worker has."""
        return max(len(team.lanes) for team in self.teams)

    def _each_team(self, task: Callable[..., Any], *args: Any) -> list[Handle]:
        def submit(team: Team, states: Handle) -> Handle:
            given = team.shards, team.lanes, states, self.shared
            return self.runner.submit(task, *given, *args, worker=team.worker)

        return list(map(submit, self.teams, self.states))

    def each_lane(self, function: Callable[..., Any], *args: Any) -> list[Handle]:
        """For each worker, the list of `function(shards, state, shared, *args)` in its lanes."""
        return self._each_team(_EachLane(function), *args)

    def reduce(self, merge: Callable[[list[Any]], Any], function: Any, *args: Any) -> Any:
        """One pass that leaves the states as they are."""
        return self.runner.merged(merge, self._each_team(_EachLane(function, merge), *args))

    def on_workers(self, function: Any, results: list[Handle], *args: Any) -> list[Handle]:
        """`function(result, *args)` beside each worker's result, of which less need travel."""
        return [
            self.runner.submit(function, result, *args, worker=team.worker)
            for team, result in zip(self.teams, results, strict=True)
        ]

    def sum_items(
        self, summing: "Summing", items: Sequence[Any], rows: np.ndarray, groups: list[slice]
    ) -> list[list[Handle]]:
        """One pass that finds an int64 array for each item, which concerns so many `rows`.

        Returns a few handles for each group of the items, whose values `open_sums` takes.
        """
        runner, items = self.runner, tuple(items)
        # A shard on disk is mapped by one thread, once.
        shares = None if self.dataset.is_spilled else tuple(rows / max(rows.sum(), 1))
        is_large = len(self.teams) > 2 and len(self.teams) * sizeof(items) > _WORTH_SHARING
        task = _EachItem(summing.function, None if runner.is_local else summing.merge)
        found = self._each_team(
            task, runner.share(items) if is_large else items, shares, summing.kind, *summing.args
        )
        return [
            runner.reduce(
                _merge_workers,
                found if len(groups) == 1 else self.on_workers(_items_of, found, group),
                summing.merge,
                self.shared,
                items[group],
            )
            for group in groups
        ]


class Summing(NamedTuple):
    function: Callable[..., list[np.ndarray]]  # (shards, state, shared, items, *args)
    merge: Callable[[list[np.ndarray], Any, Any], np.ndarray]  # (arrays, shared, item)
    args: tuple[Any, ...] = ()
    kind: type[Sums] = Sums


ItemSums = list[list[Sums]]  # For each item, some parts that are yet to be merged.


def open_sums(found: list[ItemSums], item: int) -> list[np.ndarray]:
    return [part.open() for own in found for part in own[item]]


def _items_of(found: ItemSums, group: slice) -> ItemSums:
    return found[group]


def _merge_workers(found: list[ItemSums], merge: Any, shared: Any, items: Any) -> ItemSums:
    def merged(i: int) -> list[Sums]:
        parts, kind = open_sums(found, i), type(found[0][i][0])
        return [kind(merge(parts, shared, items[i]) if parts[1:] else parts[0])]

    return spread(partial(merged, i) for i in range(len(items)))


@dataclass(frozen=True)
class _TeamTask:
    """One worker's part of a pass, named after the function that it spreads."""

    function: Callable[..., Any]
    merge: Callable[..., Any] | None = None

    @property
    def __name__(self) -> str:
        return self.function.__name__


class _EachLane(_TeamTask):
    def __call__(self, shards: list[Shard], lanes: Lanes, states: Any, *args: Any) -> Any:
        pairs = zip(lanes.cut(shards), states or [None] * len(lanes), strict=True)
        results = spread(partial(self.function, own, state, *args) for own, state in pairs)
        return self.merge(results) if self.merge else results


class _EachItem(_TeamTask):
    """Every thread that works on an item clears and fills an array of its own. So the more items
    there are, the fewer threads each gets, until a thread has whole items to itself."""

    def __call__(
        self, shards: list[Shard], lanes: Lanes, states: Any, shared: Any, items: Any,
        shares: Sequence[float] | None, kind: type[Sums], *args: Any,
    ) -> ItemSums:  # fmt: skip
        cut, n_lanes = lanes.cut(shards), len(lanes)
        if shares is None:
            cells = [(slice(None), slice(lane, lane + 1)) for lane in range(n_lanes)]
        else:
            cells = [
                (slice(i, i + 1), slice(*run))
                for i in np.argsort(shares)[::-1]
                for run in even_runs(n_lanes, min(int(shares[i] * n_lanes) + 1, n_lanes))
            ]

        def count(some: slice, run: slice) -> list[np.ndarray]:
            state = ([entry for own in states[run] for entry in own[0]],)
            return self.function(list(chain(*cut[run])), state, shared, items[some], *args)

        found: ItemSums = [[] for _ in items]
        results = spread(partial(count, *cell) for cell in cells)
        for (some, _), arrays in zip(cells, results, strict=True):
            for parts, array in zip(found[some], arrays, strict=True):
                parts.append(kind(array))
        return _merge_workers([found], self.merge, shared, items) if self.merge else found
