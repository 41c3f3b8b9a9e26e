"""Gradient boosting: each round grows a tree for each output, by Newton steps on the loss."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dask.utils import format_bytes

from dtree.engine.dataset import Dataset, Shard
from dtree.engine.memory import MEGABYTE
from dtree.engine.passes import Passes
from dtree.engine.progress import Progress
from dtree.engine.runner import Runner, ThreadRunner
from dtree.ensemble.boosting.passes import (
    Counted,
    Job,
    begin_round,
    counted_in,
    merge_counted,
    split_level,
    start_thread,
    summarise_residuals,
)
from dtree.ensemble.boosting.rows import STEP, Steps
from dtree.ensemble.boosting.search import RoundSearch
from dtree.ensemble.boosting.units import MOST_MEAN_WEIGHT, choose_units
from dtree.grow.assembly import assemble
from dtree.grow.kinds.medians import exact_medians
from dtree.grow.plan import Plan, Sample, Searcher
from dtree.grow.planning import Settings, make_plan, weigh
from dtree.histogram.layout import SUM, WEIGHT, decode, scaled_error
from dtree.losses.base import Loss
from dtree.native.numerics import hashes
from dtree.pruning.folds import Fold, Training
from dtree.pruning.sums import merge_sums, read_sums
from dtree.tree.monotonic import value_limits
from dtree.tree.tree import Tree


class NoRowsError(ValueError):
    """A fold has nothing to fit, or nothing to validate on."""


@dataclass(frozen=True)
class Boosting:
    loss: Loss
    n_rounds: int
    learning_rate: float
    subsample: float
    validation: Fold | None
    patience: int | None  # Rounds without improvement on the held-out rows, before stopping.
    tolerance: float
    seed: int


class Boosted(NamedTuple):
    base: np.ndarray
    trees: list[Tree]  # Round by round, and within a round by output.
    validation_loss: np.ndarray  # Before the first round and after each, if rows are held out.


def boost(dataset: Dataset, settings: Settings, options: Boosting, progress: Progress) -> Boosted:
    booster = _Booster(dataset, settings, options)
    trees: list[Tree] = []
    losses, best = [], 0
    progress.stage("Boosting", options.n_rounds)
    for number, seed in enumerate(hashes(options.seed, np.arange(options.n_rounds + 1)).tolist()):
        if number == options.n_rounds and options.validation is None:
            break
        one_round = partial(booster.round, seed, number < options.n_rounds)
        loss, grown = booster.dataset.with_recovery(one_round)
        if options.validation is not None:
            losses.append(loss)
            best = number if loss < losses[best] * (1 - options.tolerance) else best
            if number - best == options.patience:
                break
        trees += grown
        progress.advance()
    if options.validation is not None and options.patience is not None:
        del trees[max(best, 1) * len(booster.base) :]
    return Boosted(booster.base, trees, np.array(losses))


class _Booster(Passes):
    def __init__(self, dataset: Dataset, settings: Settings, options: Boosting) -> None:
        self.dataset, self.runner, self.options = dataset, dataset.runner, options
        schema = dataset.schema
        units = choose_units(dataset, options.loss, settings.class_weights)
        loss, layout, unit_weight, self.centre, self.scale = units
        plan = make_plan(schema, settings)
        # A step is no class's share, so its directions are as they were given.
        searched = plan.settings.replace(directions=settings.directions)
        plan = self.plan = replace(plan, layout=layout, primary=Searcher(layout, searched))
        self.step_scale = 1.0 if loss.link else self.scale
        # Trees are read with gains in the unit of the gradients, which is the target's or none.
        layout = plan.layout.replace(target_scale=self.scale ** (options.loss.degree - 1))
        self.reported = replace(plan, layout=layout)
        base = self._first_scores(settings) if loss.link else np.zeros(1)

        most_nodes, most_slots = _round_sizes(plan, len(base), self.runner)
        budget = self.runner.budget
        here = self.runner if self.runner.is_local else ThreadRunner()
        row_bytes = 2 * schema.bins.row_bytes + 40 + 20 * len(base)
        in_place = dataset.whole is not None and schema.n_rows * row_bytes <= budget.resident
        self.search = RoundSearch(plan, most_nodes, most_slots, here, in_place)
        if not in_place:
            self.dataset = dataset.for_rows_of(40 + 20 * len(base))
        self.job = Job(
            plan,
            loss,
            base + np.log(self.scale) * bool(loss.link),
            self.centre,
            self.scale,
            unit_weight,
            options.subsample,
            options.validation,
            most_nodes,
            budget.resident,
            in_place,
        )
        super().__init__(self.dataset, self.job)
        self.history: list[Steps] = []
        self.base = base if loss.link else self.dataset.with_recovery(self._best_constant)

    def _first_scores(self, settings: Settings) -> np.ndarray:
        """The log of the classes' odds or shares, or of the mean."""
        fold, power = self.options.validation, self.options.loss.power
        weights = weigh(self.dataset, Sample() if fold is None else Training(fold=fold), power)
        if power:
            _require_rows(weights[2], "fit", " with a target above 0")
            return np.log(weights[2:])
        weights = weights if settings.class_weights is None else weights * settings.class_weights
        _require_rows(weights.sum(), "fit")
        return self.options.loss.first_scores(weights / weights.sum())

    def _best_constant(self) -> np.ndarray:
        """Take one whole step with a tree that is only a root, on all the rows."""
        self.shared = self.runner.share(replace(self.job, subsample=1.0))
        self.search.begin([part.histograms for part in self.begin(0)], np.zeros(1, np.int64))
        totals = decode(self.plan.layout, self.search.nodes.totals[:1])[1][0]
        _require_rows(totals[WEIGHT], "fit")
        stump = Steps(nodes=np.zeros(1, STEP), branches=[0], values=[totals[SUM] / totals[WEIGHT]])
        if self.options.loss.uses_medians:
            stump.values = self._medians(stump, np.array([-1]))
        self.history, self.shared = [stump], self.runner.share(self.job)
        return stump.values / self.scale + self.centre

    def replay(self) -> None:
        self.states = self.each_lane(start_thread, tuple(self.history[:-1]))
        self.lane: list[Shard] | None = None
        if self.job.in_place and self.dataset.schema.is_small and self.n_lanes == 1:
            (team,), self.states = self.teams, self.runner.gather(self.states)
            (self.lane,) = team.lanes.cut(self.runner.gather(team.shards))

    def _pass(self, function: Callable[..., Any], *args: Any) -> list[Counted]:
        if self.lane is not None:  # Such a pass takes less time than the making of a task.
            self.states = [[function(self.lane, self.states[0][0], self.shared, *args)]]
            return [self.states[0][0][1]]
        runner, self.states = self.runner, self.each_lane(function, *args)
        if runner.is_local:
            return [state[1] for state in runner.gather(self.states)[0]]
        parts = runner.reduce(merge_counted, self.on_workers(counted_in, self.states))
        if len(parts) > 2:  # However many workers there are, the client takes in little.
            parts = [runner.submit(merge_counted, parts)]
        return [Counted(sums.open(), validation) for sums, validation in runner.gather(parts)]

    def round(self, seed: int, grow: bool) -> tuple[float, list[Tree]]:
        """The held-out loss of the rounds so far, and the trees of one more."""
        counted = self.begin(seed)
        loss = np.nan if self.options.validation is None else self.held_out_loss(counted)
        return loss, self.grow(counted, seed) if grow else []

    def begin(self, seed: int) -> list[Counted]:
        self.follow_workers()
        return self._pass(begin_round, self.history[-1] if self.history else None, seed)

    def held_out_loss(self, counted: list[Counted]) -> float:
        total, weight = read_sums(merge_sums([part.validation for part in counted]))
        _require_rows(weight, "validate")
        if power := self.options.loss.power:
            return scaled_error.py_func(total / weight, 1 / self.scale, power)
        return total / weight / self.scale / self.scale ** (self.options.loss.degree - 1)

    def grow(self, counted: list[Counted], seed: int) -> list[Tree]:
        search, options, n_outputs = self.search, self.options, len(self.base)
        moves = search.begin(
            [part.histograms for part in counted], hashes(seed, -1 - np.arange(n_outputs))
        )
        while len(moves):
            counted = self._pass(split_level, search.round.steps, moves)
            moves = search.go_on([part.histograms for part in counted])
        grown = search.nodes.grown()
        totals, steps = decode(self.plan.layout, grown.totals)[1], search.final_steps()
        if options.loss.uses_medians:
            values = self._medians(steps, grown.nodes["parent"])
        else:
            curvature = totals[:, WEIGHT] + self.plan.settings.criterion.l2
            values = np.divide(
                totals[:, SUM], curvature, np.zeros(len(totals)), where=curvature > 0
            )
        if len(directions := self.plan.settings.directions):
            inner = grown.nodes["n_splits"] > 0
            splits = grown.splits[grown.nodes["first_split"][inner]]
            shape = grown.nodes["parent"], splits, inner, directions, totals[:, WEIGHT]
            values = values.clip(*value_limits(*shape, values))
        steps.values = options.learning_rate * options.loss.steps(values)
        self.history.append(steps)
        # Assembly gives each node its constant as its value.
        grown.nodes["constant"] = steps.values / self.step_scale
        return assemble(self.reported, grown, n_outputs)

    def _medians(self, steps: Steps, parents: np.ndarray) -> np.ndarray:
        """The median residual, or the loss's quantile, of each node's rows."""

        def one_pass(summarise: Any, merge: Any) -> Any:
            return self.reduce(merge, summarise_residuals, steps, summarise)

        most_weight = 2.0 * MOST_MEAN_WEIGHT * self.dataset.schema.n_used
        return exact_medians(parents, most_weight, one_pass, self.options.loss.quantile).median


def _round_sizes(plan: Plan, n_outputs: int, runner: Runner) -> tuple[int, int]:
    """The most nodes and histograms that a round can have, if they fit in memory."""
    depth, schema = plan.settings.max_depth, plan.schema
    n_leaves = min(2**depth, max(schema.n_used // plan.settings.min_samples_leaf, 2))
    n_slots = n_outputs * min(n_leaves, 2 ** (depth - 1))
    each = 8 * plan.layout.bin_stats * len(schema.bins.low)
    runner.make_room(2 * n_slots * each)
    room = max(runner.budget.working // 2, 4 * MEGABYTE) // each
    if n_slots > room:
        deepest = (room // n_outputs).bit_length()
        advice = f"max_depth to {deepest}" if deepest else "max_bins"
        raise MemoryError(
            f"A round's histograms take {format_bytes(n_slots * each)}, too much for the memory "
            f"limit. Raise it, or lower {advice}."
        )
    return 2 * n_outputs * n_leaves, n_slots


def _require_rows(weight: float, purpose: str, kind: str = "") -> None:
    if not weight > 0:
        raise NoRowsError(f"The validation setting leaves no rows{kind} to {purpose} on.")
