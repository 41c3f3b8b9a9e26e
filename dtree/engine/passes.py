"""Passes over the shards that each leave some state beside them."""

from collections.abc import Callable
from operator import getitem
from typing import Any

from dtree.engine.dataset import Dataset
from dtree.engine.runner import Handle


class Passes:
    """Each thread's state is a chain of pure tasks, which `replay` makes again on any workers."""

    def __init__(self, dataset: Dataset, shared: Any) -> None:
        self.dataset, self.runner, self.shared = (
            dataset,
            dataset.runner,
            dataset.runner.share(shared),
        )
        self.workers: list[str | None] = []

    def replay(self) -> None:
        """Bring `states` from None up to date."""
        raise NotImplementedError

    def follow_workers(self) -> None:
        """At first, and if workers have come or gone, share out the shards and replay."""
        if (workers := self.runner.threads()) != self.workers:
            self.states: list[Handle] = []  # Or Dask would compute them again meanwhile.
            self.threads, self.workers = self.dataset.assign_shards(), workers
            self.states = [None] * len(self.threads)
            self.replay()

    def each_thread(self, function: Callable[..., Any], *args: Any) -> list[Handle]:
        """Run `function(shards, state, shared, *args)` in every thread."""
        return [
            self.runner.submit(
                function, thread.shards, state, self.shared, *args, worker=thread.worker
            )
            for thread, state in zip(self.threads, self.states, strict=True)
        ]

    def pick(self, results: list[Handle], index: int) -> list[Handle]:
        """One item of each thread's result, so that the rest need not travel with it."""
        return [
            self.runner.submit(getitem, result, index, worker=thread.worker)
            for thread, result in zip(self.threads, results, strict=True)
        ]

    def reduce(self, merge: Callable[[list[Any]], Any], function: Any, *args: Any) -> Any:
        """One pass that leaves the states as they are."""
        return self.runner.merged(merge, self.each_thread(function, *args))
