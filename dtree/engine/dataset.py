"""Encoded data where it lies: shards, and the threads that work through them."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dtree.data.blocks import Block, Encoded, join_blocks
from dtree.data.cutting import even_runs
from dtree.data.schema import Schema
from dtree.engine.memory import Budget
from dtree.engine.runner import BRIEF_VALUES, Handle, Runner, identity
from dtree.engine.spreading import spread


class Shard(NamedTuple):
    """The rows of a block that one task works on."""

    block: Block
    start: int
    stop: int

    @property
    def encoded(self) -> Encoded:
        return self.block.encoded.part(self.start, self.stop)

    def runs(self) -> Iterator[tuple[int, Encoded, list[np.ndarray]]]:
        """Runs of its rows: the first one's position, their encoding, and each feature's values.

        Raw values are kept if the fit is exact or the request says `keep_raw`.
        """
        encoded, first = self.block.encoded, 0
        for columns in self.block.raw_runs():
            start, stop = max(self.start, first), min(self.stop, first + len(columns[0]))
            if start < stop:
                own = [column[start - first : stop - first] for column in columns]
                yield self.block.start + start, encoded.part(start, stop), own
            first += len(columns[0])

    def __sizeof__(self) -> int:
        return self.block.__sizeof__() * (self.stop - self.start) // max(self.block.n_rows, 1)


class Lanes:
    """Cuts a worker's rows into even runs, each for one of its threads to work through."""

    def __init__(self, sizes: np.ndarray, n_lanes: int) -> None:
        ends, self.parts = np.cumsum(sizes), []
        for start, stop in even_runs(int(ends[-1]), n_lanes):
            first, last = np.searchsorted(ends, [start, stop - 1], side="right")
            before = {i: int(ends[i] - sizes[i]) for i in range(first, last + 1) if sizes[i]}
            self.parts.append(
                [(i, max(start - at, 0), min(stop, int(ends[i])) - at) for i, at in before.items()]
            )

    def __len__(self) -> int:
        return len(self.parts)

    def cut(self, shards: list[Shard]) -> list[list[Shard]]:
        return [[_part_of(shards[i], *run) for i, *run in lane] for lane in self.parts]


class Team(NamedTuple):
    """The shards of one worker. On threads, the process is the only worker."""

    worker: str | None
    shards: list[Handle]
    lanes: Lanes


@dataclass
class Dataset:
    schema: Schema
    runner: Runner
    shards: list[Handle]
    sizes: np.ndarray  # Rows in each shard.
    lane_rows: float  # A pass over this many takes about as long as starting a thread on it.
    is_spilled: bool = False
    whole: Block | None = None  # The block that all shards are parts of, if they are.
    groups: Any = None  # Each row's group as it was given, if the table is in memory.

    @property
    def row_bytes(self) -> int:
        """The memory that a row takes, with its raw values if they are kept."""
        schema = self.schema
        raw = sum(feature.dtype.itemsize for feature in schema.features)
        return schema.bins.row_bytes + 24 + raw * (schema.is_exact or schema.request.keep_raw)

    def for_rows_of(self, row_bytes: int) -> "Dataset":
        """The same rows, in shards small enough for a task that builds this much for each."""
        most = max(self.runner.budget.working // (2 * row_bytes), 1)
        if self.sizes.max() <= most:
            return self
        shards, sizes = [], []
        holders = self.runner.holders(self.shards)
        for shard, n_rows, holder in zip(self.shards, self.sizes.tolist(), holders, strict=True):
            for start, stop in even_runs(n_rows, max(-(-n_rows // most), 1)):
                shards.append(self.runner.submit(_part_of, shard, start, stop, worker=holder))
                sizes.append(stop - start)
        return replace(self, shards=shards, sizes=np.array(sizes))

    def with_recovery(self, work: Callable[[], Any]) -> Any:
        """Run work that begins with `assign_shards`.

        Left alone, Dask would recover from a lost worker by fetching a thread's shards all at once.
        That is fine for shards that fit in memory; for others the threads must be laid again.
        """
        return self.runner.restarting(work, self.shards) if self.is_spilled else work()

    def assign_shards(self, visits: int = 1) -> list[Team]:
        """Share the shards among the workers present, by their threads, moving as few as can be.

        The teams' lanes suit passes that visit each row about `visits` times.
        """
        self.runner.wait(self.shards)
        threads = Counter(self.runner.threads())
        members: dict[str | None, list[int]] = {worker: [] for worker in threads}
        loads = dict.fromkeys(threads, 0.0)  # Rows for each thread.
        full = 1.1 * self.sizes.sum() / threads.total()

        def give(shard: int, worker: str | None) -> None:
            members[worker].append(shard)
            loads[worker] += self.sizes[shard] / threads[worker]

        to_move, holders = [], self.runner.holders(self.shards)
        for shard, holder in enumerate(holders):
            if holder not in threads or (
                loads[holder] and loads[holder] + self.sizes[shard] / threads[holder] / 2 > full
            ):
                to_move.append(shard)
            else:
                give(shard, holder)
        for shard in to_move:
            give(shard, worker := min(loads, key=loads.__getitem__))
            if self.is_spilled and worker != holders[shard]:
                # One at a time, since a shard is in memory while it travels.
                self.shards[shard] = self.runner.submit(identity, self.shards[shard], worker=worker)
                self.runner.wait([self.shards[shard]])
        return [
            self._team(worker, sorted(numbers), threads[worker], visits)
            for worker, numbers in members.items()
            if loads[worker]
        ]

    def _team(self, worker: str | None, numbers: list[int], n_threads: int, visits: int) -> Team:
        sizes = self.sizes[numbers]
        lanes = Lanes(sizes, self.count_lanes(int(sizes.sum()), n_threads, visits))
        return Team(worker, [self.shards[i] for i in numbers], lanes)

    def count_lanes(self, n_rows: int, n_threads: int, visits: int) -> int:
        """Lanes start one after another, so n of them take n + rows / (n lane_rows) times as long
        as a start. That is least at the square root."""
        return min(math.ceil(math.sqrt(visits * n_rows / self.lane_rows)), n_threads, n_rows)

    def reduce(
        self, function: Callable[..., Any], merge: Callable[[list[Any]], Any], *args: Any
    ) -> Any:
        """One pass: `merge` the results of `function(shard, *args)`, in no particular order."""
        if self.whole and self.schema.n_rows * len(self.schema.features) <= BRIEF_VALUES:
            return merge([_reduce_lane(self.runner.gather(self.shards), function, merge, args)])
        shared = self.runner.share(args)

        def one_pass() -> Any:
            tasks = [
                self.runner.submit(
                    _reduce_shards, shards, lanes, function, merge, shared, worker=worker
                )
                for worker, shards, lanes in self.assign_shards()
            ]
            return self.runner.merged(merge, tasks)

        return self.with_recovery(one_pass)

    def joined(self) -> Handle:
        """All the rows as one block. What does not fit in memory is mapped from disk."""
        return self.whole or self.runner.submit(_join_shards, self.shards, self.runner.budget)


def _part_of(shard: Shard, start: int, stop: int) -> Shard:
    return Shard(shard.block, shard.start + start, shard.start + stop)


def _reduce_shards(
    shards: list[Shard], lanes: Lanes, function: Any, merge: Any, args: tuple[Any, ...]
) -> Any:
    totals = spread(partial(_reduce_lane, own, function, merge, args) for own in lanes.cut(shards))
    return merge(totals) if totals[1:] else totals[0]


def _reduce_lane(shards: list[Shard], function: Any, merge: Any, args: tuple[Any, ...]) -> Any:
    total = function(shards[0], *args)
    for shard in shards[1:]:
        total = merge([total, function(shard, *args)])
    return total


def _join_shards(shards: list[Shard], budget: Budget) -> Block:
    # Beside what is resident, it may take half of what the tasks work in.
    blocks = [shard.block for shard in shards if shard.start == 0]
    return join_blocks(blocks, 1.5 * budget.resident)
