"""Encoded data where it lies: shards, and the threads that work through them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dtree.data.blocks import Block, Encoded, join_blocks
from dtree.data.cutting import even_runs
from dtree.data.schema import Schema
from dtree.engine.memory import Budget
from dtree.engine.runner import Handle, Runner, identity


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


class ThreadShards(NamedTuple):
    """The shards that one thread works through in a pass. A pass is one task for each thread."""

    worker: str | None
    shards: list[Handle]
    numbers: list[int]


@dataclass
class Dataset:
    schema: Schema
    runner: Runner
    shards: list[Handle]
    sizes: np.ndarray  # Rows in each shard.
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

    def assign_shards(self) -> list[ThreadShards]:
        """Share the shards out evenly over the threads present, moving as few as that allows."""
        self.runner.wait(self.shards)
        workers = self.runner.threads()
        members: list[list[int]] = [[] for _ in workers]
        loads = np.zeros(len(workers))
        full = 1.1 * self.sizes.sum() / len(workers)
        threads_of: dict[str | None, list[int]] = {}
        for thread, worker in enumerate(workers):
            threads_of.setdefault(worker, []).append(thread)
        to_move = []
        holders = self.runner.holders(self.shards)
        for shard, holder in enumerate(holders):
            thread = min(threads_of.get(holder, []), key=loads.__getitem__, default=-1)
            if thread < 0 or (loads[thread] and loads[thread] + self.sizes[shard] / 2 > full):
                to_move.append(shard)
            else:
                members[thread].append(shard)
                loads[thread] += self.sizes[shard]
        for shard in to_move:
            thread = int(loads.argmin())
            members[thread].append(shard)
            loads[thread] += self.sizes[shard]
            if self.is_spilled and workers[thread] != holders[shard]:
                # One at a time, since a shard is in memory while it travels.
                self.shards[shard] = self.runner.submit(
                    identity, self.shards[shard], worker=workers[thread]
                )
                self.runner.wait([self.shards[shard]])
        return [
            ThreadShards(worker, [self.shards[i] for i in sorted(numbers)], sorted(numbers))
            for worker, numbers in zip(workers, members, strict=True)
            if numbers
        ]

    def reduce(
        self, function: Callable[..., Any], merge: Callable[[list[Any]], Any], *args: Any
    ) -> Any:
        """One pass: `merge` the results of `function(shard, *args)`, in no particular order."""
        shared = self.runner.share(args)

        def one_pass() -> Any:
            tasks = [
                self.runner.submit(
                    _reduce_shards, thread.shards, function, merge, shared, worker=thread.worker
                )
                for thread in self.assign_shards()
            ]
            return self.runner.merged(merge, tasks)

        return self.with_recovery(one_pass)

    def joined(self) -> Handle:
        """All the rows as one block. What does not fit in memory is mapped from disk."""
        return self.whole or self.runner.submit(_join_shards, self.shards, self.runner.budget)


def _part_of(shard: Shard, start: int, stop: int) -> Shard:
    return Shard(shard.block, shard.start + start, shard.start + stop)


def _reduce_shards(shards: list[Shard], function: Any, merge: Any, args: tuple[Any, ...]) -> Any:
    total = function(shards[0], *args)
    for shard in shards[1:]:
        total = merge([total, function(shard, *args)])
    return total


def _join_shards(shards: list[Shard], budget: Budget) -> Block:
    # Beside what is resident, it may take half of what the tasks work in.
    blocks = [shard.block for shard in shards if shard.start == 0]
    return join_blocks(blocks, 1.5 * budget.resident)
