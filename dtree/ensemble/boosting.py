"""Gradient boosting: each round grows a tree for each output, by Newton steps on the loss."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from dask.utils import format_bytes

from dtree.engine.dataset import Dataset
from dtree.engine.memory import MEGABYTE
from dtree.engine.progress import Progress
from dtree.engine.runner import Handle, Runner, ThreadRunner
from dtree.ensemble.boosting_passes import (
    Counted,
    Job,
    begin_round,
    merge_counted,
    split_level,
    start_lane,
    summarise_residuals,
)
from dtree.ensemble.boosting_rows import STEP, Steps
from dtree.ensemble.boosting_search import RoundSearch
from dtree.ensemble.losses import ABSOLUTE, LOGISTIC, SOFTMAX, largest_gradient
from dtree.grow.assembly import assemble
from dtree.grow.medians import exact_medians
from dtree.grow.plan import Plan, Sample
from dtree.grow.settings import Settings, make_plan, weigh
from dtree.native.numerics import hashes
from dtree.pruning.folds import Fold, Training
from dtree.pruning.sums import merge_sums, read_sums
from dtree.splits.criteria import SQUARED_ERROR
from dtree.splits.statistics import SUM, WEIGHT, decode, gradient_layout, target_scale
from dtree.tree.tree import Tree

_MOST_MEAN_WEIGHT = 10  # In rows.
_RAREST = 1e-12  # The least prior probability of a class.


@dataclass(frozen=True)
class Boosting:
    loss: int
    n_rounds: int
    learning_rate: float
    l2: float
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
        loss, grown = booster.dataset.in_lanes(one_round)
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


class _Booster:
    def __init__(self, dataset: Dataset, settings: Settings, options: Boosting) -> None:
        self.dataset, self.runner, self.options = dataset, dataset.runner, options
        schema, classify = dataset.schema, options.loss in (LOGISTIC, SOFTMAX)
        unit_weight, largest_weight = _weight_scale(dataset, settings.class_weights)
        plan = self.plan = _gradient_plan(dataset, settings, options, largest_weight / unit_weight)
        self.centre, self.scale = schema.target_centre, target_scale(schema)[0]
        self.reported = _reported_plan(plan, 1.0 if options.loss == ABSOLUTE else self.scale)
        base = self._log_priors(settings) if classify else np.zeros(1)

        most_nodes, most_slots = _round_sizes(plan, len(base), self.runner)
        budget = self.runner.budget
        here = self.runner if self.runner.is_local else ThreadRunner()
        self.search = RoundSearch(plan, most_nodes, most_slots, here)
        row_bytes = 2 * schema.bins.row_bytes + 40 + 20 * len(base)
        in_place = dataset.whole is not None and schema.n_rows * row_bytes <= budget.resident
        if not in_place:
            self.dataset = dataset.for_rows_of(40 + 20 * len(base))
        self.job = Job(
            plan,
            options.loss,
            base,
            self.centre,
            self.scale,
            unit_weight,
            options.subsample,
            options.validation,
            most_nodes,
            budget.resident,
            in_place,
        )
        self.shared = self.runner.share(self.job)
        self.history: list[Steps] = []
        self.workers: list[str | None] = []
        self.base = base if classify else self.dataset.in_lanes(self._best_constant)

    def _log_priors(self, settings: Settings) -> np.ndarray:
        fold = self.options.validation
        weights = weigh(self.dataset, Sample() if fold is None else Training(fold=fold))
        weights = weights if settings.class_weights is None else weights * settings.class_weights
        _require_rows(weights.sum(), "fit")
        logs = np.log(np.maximum(weights / weights.sum(), _RAREST))
        return logs if self.options.loss == SOFTMAX else logs[1:] - logs[0]

    def _best_constant(self) -> np.ndarray:
        """Take one whole step with a tree that is only a root, on all the rows."""
        self.shared = self.runner.share(replace(self.job, subsample=1.0))
        self.search.begin([part.histograms for part in self.begin(0)], np.zeros(1, np.int64))
        totals = decode(self.plan.layout, self.search.nodes.totals[:1])[1][0]
        _require_rows(totals[WEIGHT], "fit")
        stump = Steps(nodes=np.zeros(1, STEP), branches=[0], values=[totals[SUM] / totals[WEIGHT]])
        if self.options.loss == ABSOLUTE:
            stump.values = self._medians(stump, np.array([-1]))
        self.history, self.shared = [stump], self.runner.share(self.job)
        return stump.values / self.scale + self.centre

    def _each_lane(self, function: Callable[..., Any], *args: Any) -> list[Handle]:
        return [
            self.runner.submit(function, lane.shards, state, self.shared, *args, worker=lane.worker)
            for lane, state in zip(self.lanes, self.states, strict=True)
        ]

    def _pass(self, function: Callable[..., Any], *args: Any) -> list[Counted]:
        runner = self.runner
        self.states: list[Handle] = self._each_lane(function, *args)
        if runner.is_local:
            return [state[1] for state in runner.gather(self.states)]
        found = [
            runner.submit(getitem, s, 1, worker=lane.worker)
            for lane, s in zip(self.lanes, self.states, strict=True)
        ]
        return runner.gather(runner.reduce(merge_counted, found))

    def round(self, seed: int, grow: bool) -> tuple[float, list[Tree]]:
        """The held-out loss of the rounds so far, and the trees of one more."""
        counted = self.begin(seed)
        loss = np.nan if self.options.validation is None else self.held_out_loss(counted)
        return loss, self.grow(counted, seed) if grow else []

    def begin(self, seed: int) -> list[Counted]:
        if (workers := self.runner.lanes()) != self.workers:
            self.states = []  # Or Dask would compute them again while the lanes are laid.
            self.lanes, self.workers = self.dataset.plan_lanes(), workers
            earlier = tuple(self.history[:-1])
            self.states = [
                self.runner.submit(
                    start_lane, lane.shards, self.shared, earlier, worker=lane.worker
                )
                for lane in self.lanes
            ]
        return self._pass(begin_round, self.history[-1] if self.history else None, seed)

    def held_out_loss(self, counted: list[Counted]) -> float:
        total, weight = read_sums(merge_sums([part.validation for part in counted]))
        _require_rows(weight, "validate")
        return total / weight / self.scale / (1 if self.options.loss == ABSOLUTE else self.scale)

    def grow(self, counted: list[Counted], seed: int) -> list[Tree]:
        search, options, n_outputs = self.search, self.options, len(self.base)
        moves = search.begin(
            [part.histograms for part in counted], hashes(seed, -1 - np.arange(n_outputs))
        )
        while len(moves):
            counted = self._pass(split_level, search.round.steps, moves)
            moves = search.go_on([part.histograms for part in counted])
        grown = search.nodes.grown()
        totals, steps = decode(self.plan.layout, grown.totals)[1], copy.copy(search.round.steps)
        if options.loss == ABSOLUTE:
            values = self._medians(steps, grown.nodes["parent"])
        else:
            curvature = totals[:, WEIGHT] + options.l2
            values = np.divide(
                totals[:, SUM], curvature, np.zeros(len(totals)), where=curvature > 0
            )
        steps.values = options.learning_rate * values
        self.history.append(steps)
        # Assembly gives each node its constant as its value.
        grown.nodes["constant"] = steps.values / self.scale
        return assemble(self.reported, grown, n_outputs)

    def _medians(self, steps: Steps, parents: np.ndarray) -> np.ndarray:
        """The median residual of each node's rows."""

        def one_pass(summarise: Any, merge: Any) -> Any:
            parts = self._each_lane(summarise_residuals, steps, summarise)
            return merge(self.runner.gather(self.runner.reduce(merge, parts)))

        most_weight = 2.0 * _MOST_MEAN_WEIGHT * self.dataset.schema.n_used
        return exact_medians(parents, most_weight, one_pass).median


def _round_sizes(plan: Plan, n_outputs: int, runner: Runner) -> tuple[int, int]:
    """The most nodes and histograms that a round can have, if they fit in memory."""
    depth, schema = plan.rules.max_depth, plan.schema
    n_leaves = min(2**depth, max(schema.n_used // plan.rules.min_rows_leaf, 2))
    n_slots = n_outputs * min(n_leaves, 2 ** (depth - 1))
    each = 8 * plan.layout.bin_lanes * len(schema.bins.low)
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


def _require_rows(weight: float, purpose: str) -> None:
    if not weight > 0:
        raise ValueError(f"The validation setting leaves no rows to {purpose} on.")


def _reported_plan(plan: Plan, scale: float) -> Plan:
    """The plan by which trees are read: as regression trees, with gains in the target's units."""
    rules, layout = copy.copy(plan.rules), copy.copy(plan.layout)
    rules.criterion, layout.target_scale = SQUARED_ERROR, scale
    return replace(plan, layout=layout, primary=replace(plan.primary, rules=rules))


def _weight_scale(dataset: Dataset, class_weights: np.ndarray | None) -> tuple[float, float]:
    """The weight that counts as one row, and the largest.

    One row is the lightest, unless that is far below the mean. So the weights' unit does not
    matter, and small whole weights act as repeated rows do.
    """
    schema = dataset.schema
    factors = np.ones(max(schema.n_classes, 1)) if class_weights is None else class_weights
    smallest = schema.smallest_weight * factors[factors > 0].min()
    largest = schema.largest_weight * factors.max()
    if largest <= _MOST_MEAN_WEIGHT * smallest:
        return smallest, largest
    mean = weigh(dataset, Sample())[: len(factors)] @ factors / schema.n_used
    return max(smallest, mean / _MOST_MEAN_WEIGHT), largest


def _gradient_plan(
    dataset: Dataset, settings: Settings, options: Boosting, heaviest: float
) -> Plan:
    plan = make_plan(dataset.schema, settings)
    layout = gradient_layout(dataset.schema, heaviest, largest_gradient(options.loss))
    plan.rules.l2 = options.l2
    return replace(plan, layout=layout, primary=replace(plan.primary, layout=layout))
