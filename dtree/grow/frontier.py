"""The nodes whose rows are being tracked, and the passes over those rows."""

from collections.abc import Callable, Sequence
from operator import getitem
from typing import Any

from dtree.engine.dataset import Dataset
from dtree.engine.runner import Handle
from dtree.grow.moving import Moves, Outcome, merge_outcomes, plant, route
from dtree.grow.plan import Plan, Sample


class Frontier:
    """Each lane's row state is a chain of pure tasks, one for each level."""

    def __init__(self, dataset: Dataset, plan: Plan, samples: Sequence[Sample]) -> None:
        self.dataset, self.runner, self.samples = dataset, dataset.runner, tuple(samples)
        self.plan = self.runner.share(plan)
        self.history: list[Moves] = []
        self._lay_lanes()

    def _lay_lanes(self) -> None:
        self.workers = self.runner.lanes()
        self.lanes = self.dataset.plan_lanes()
        budget = self.runner.budget.resident
        self.states = [
            self.runner.submit(
                plant, lane.shards, self.plan, self.samples, budget, worker=lane.worker
            )
            for lane in self.lanes
        ]
        for moves in self.history:
            self.states = self.each_lane(route, moves, budget)

    def follow_workers(self) -> None:
        """If workers have come or gone, share out the shards again and replay the splits."""
        if self.runner.lanes() != self.workers:
            self._lay_lanes()

    def each_lane(self, function: Callable[..., Any], *args: Any) -> list[Handle]:
        """Run `function(shards, row state, plan, *args)` in every lane."""
        return [
            self.runner.submit(function, lane.shards, state, self.plan, *args, worker=lane.worker)
            for lane, state in zip(self.lanes, self.states, strict=True)
        ]

    def reduce(self, merge: Callable[..., Any], function: Callable[..., Any], *args: Any) -> Any:
        """One pass: `merge` the results of `each_lane`."""
        return merge(self.runner.gather(self.runner.reduce(merge, self.each_lane(function, *args))))

    def pick(self, results: list[Handle], index: int) -> list[Handle]:
        """One item of each lane's result, so that the rest need not travel with it."""
        return [
            self.runner.submit(getitem, result, index, worker=lane.worker)
            for lane, result in zip(self.lanes, results, strict=True)
        ]

    def outcome(self, states: list[Handle] | None = None) -> Outcome:
        """What the last pass found, over all the lanes."""
        parts = self.runner.reduce(merge_outcomes, self.pick(states or self.states, 1))
        return merge_outcomes(self.runner.gather(parts))

    def try_moves(self, moves: Moves) -> Outcome:
        return self.outcome(self.each_lane(route, moves, self.runner.budget.resident))

    def move(self, moves: Moves) -> Outcome:
        self.history.append(moves)
        self.states = self.each_lane(route, moves, self.runner.budget.resident)
        return self.outcome()
