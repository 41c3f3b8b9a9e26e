"""The nodes whose rows are being tracked, and the passes that move those rows."""

from collections.abc import Sequence
from typing import Any

from dtree.engine.dataset import Dataset
from dtree.engine.passes import Passes
from dtree.engine.runner import Handle
from dtree.grow.level_wise.moving import Moves, Outcome, PassState, merge_outcomes, plant, route
from dtree.grow.plan import Plan, Sample


class Frontier(Passes):
    def __init__(self, dataset: Dataset, plan: Plan, samples: Sequence[Sample]) -> None:
        super().__init__(dataset, plan, len(samples))
        self.samples = tuple(samples)
        self.history: list[Moves] = []
        self.follow_workers()

    def replay(self) -> None:
        self.states = self.each_lane(plant, self.samples, self.runner.budget.resident)
        for moves in self.history:
            self.states = self._route(moves)

    def _route(self, moves: Moves) -> list[Handle]:
        return self.each_lane(route, moves, self.runner.budget.resident)

    def outcome(self) -> Outcome:
        """What the last pass found, over all the threads."""
        found = self.on_workers(_outcome_of, self.states)
        return self.runner.merged(merge_outcomes, found)

    def try_moves(self, moves: Moves) -> Outcome:
        """What `move` would find. The rows stay as they are."""
        return self.reduce(merge_outcomes, _try_route, moves, self.runner.budget.resident)

    def move(self, moves: Moves) -> Outcome:
        self.history.append(moves)
        self.states = self._route(moves)
        return self.outcome()


def _try_route(*arguments: Any) -> Outcome:
    return route(*arguments)[1]


def _outcome_of(lanes: list[PassState]) -> Outcome:
    return merge_outcomes([outcome for _, outcome in lanes])
