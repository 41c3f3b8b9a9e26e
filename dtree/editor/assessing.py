"""How a version of the tree does on the training rows and on the validation rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dtree.editor import surgery
from dtree.editor.breaches import Breach, find_breaches
from dtree.editor.history import Version
from dtree.editor.session import Session
from dtree.evaluation.ranking import Ranking, ratio
from dtree.grow.plan import Plan
from dtree.histogram.deviance import deviances
from dtree.histogram.layout import decode
from dtree.pruning.folds import Training
from dtree.pruning.held_out import held_out_statistics
from dtree.pruning.knapsack import BestSubtrees
from dtree.pruning.measures import Assessor, Costs
from dtree.pruning.statistics import SQUARED, WEIGHT, Statistics
from dtree.tree.tree import Tree


class Tally(NamedTuple):
    """Some groups of rows. Weights are the rows' own, before `class_weight`."""

    rows: np.ndarray
    weight: np.ndarray
    means: np.ndarray  # (groups, classes) of shares, or (groups, 1). NaN where there is no row.
    variances: np.ndarray  # The same.

    def rate(self, positive: int | None) -> np.ndarray:
        return self.means[:, positive or 0]


def tally_of(plan: Plan, totals: np.ndarray) -> Tally:
    layout = plan.layout
    rows, values = decode(layout, totals)
    if layout.n_classes:
        return _class_tally(plan, rows, values)
    weight, mean, square = values[:, 0], *ratio(values[:, 1:].T, values[:, 0])
    # A variance is about the mean deviance times that power of the mean.
    variance = np.maximum(square - deviances(layout.power, mean, layout.reference), 0)
    variance = variance * mean**layout.power / layout.target_scale / layout.target_scale
    mean = layout.centre + mean / layout.target_scale
    return Tally(rows, weight, mean[:, None], variance[:, None])


def _class_tally(plan: Plan, rows: np.ndarray, weights: np.ndarray) -> Tally:
    if (factors := plan.class_weights) is not None:
        weights = weights / np.where(factors > 0, factors, 1)
    shares = ratio(weights, weights.sum(axis=1, keepdims=True))
    return Tally(rows, weights.sum(axis=1), shares, shares * (1 - shares))


def rate_columns(train: Tally, held: Tally | None, positive: int | None) -> dict[str, np.ndarray]:
    """For a table: `rows`, and `rate` or `mean`; then the same for any validation rows."""
    name = "mean" if positive is None else "rate"
    columns = {"rows": train.rows, name: train.rate(positive)}
    if held is None:
        return columns
    return columns | {"validation_rows": held.rows, f"validation_{name}": held.rate(positive)}


class _Bound(Costs):
    """Costs in which some nodes cannot be leaves."""

    @property
    def margin(self) -> float:
        return 1e-14 * float(np.abs(self.leaf[np.isfinite(self.leaf)]).max())


@dataclass(eq=False)
class Assessment:
    session: Session
    version: Version
    model: Any

    @cached_property
    def tree(self) -> Tree:
        return surgery.routable(self.version.tree)

    @cached_property
    def assessor(self) -> Assessor:
        return self.model._prunable.assessor

    @cached_property
    def train(self) -> Tally:
        tree, plan = self.tree, self.session.plan
        if self.assessor.classify:
            return _class_tally(plan, tree.rows, tree.value)
        if self.session.medians:
            return tally_of(plan, self.session.totals(tree, 0, tree))
        means = np.where(tree.weight[:, None] > 0, tree.value, np.nan)
        variances = tree.impurity[:, None] * means**plan.layout.power
        return Tally(tree.rows, tree.weight, means, variances)

    @cached_property
    def breaches(self) -> list[Breach]:
        return find_breaches(self.version.tree, self.session.defaults)

    @cached_property
    def _held_totals(self) -> np.ndarray | None:
        if self.session.held_out is None:
            return None
        totals = self.session.totals(self.tree, 0, self.tree, held=True)
        return totals if totals.any() else None

    @cached_property
    def held(self) -> Tally | None:
        totals = self._held_totals
        return None if totals is None else tally_of(self.session.plan, totals)

    @cached_property
    def sides(self) -> dict[str, Statistics]:
        """The sums that scores come from, for "train" and any "validation"."""
        sides, session, tree = {"train": self.assessor.training}, self.session, self.tree
        if (reached := self._held_totals) is None:
            return sides
        if session.medians or session.plan.layout.power:  # These errors take a pass of their own.
            assert isinstance(session.sample, Training)
            (rows,) = held_out_statistics(
                session.dataset, [self.assessor.tree], [session.sample], None
            )
            return sides | {"validation": rows}
        stayed = reached.copy()
        np.subtract.at(stayed, tree.parent[1:], reached[1:])
        stayed[~tree.can_stop] = 0
        return sides | {"validation": Statistics(self._sums(reached), self._sums(stayed))}

    def _sums(self, totals: np.ndarray) -> np.ndarray:
        if self.assessor.classify:
            return decode(self.session.plan.layout, totals)[1]
        own, sums = tally_of(self.session.plan, totals), np.full((len(totals), 4), np.nan)
        errors = own.variances + (own.means - self.assessor.predictor.values[0]) ** 2
        sums[:, WEIGHT], sums[:, SQUARED] = own.weight, np.nan_to_num(own.weight * errors[:, 0])
        return sums

    def _mean(self, rows: Statistics, measure: str) -> float:
        costs = self.assessor.costs(rows, measure)
        total = np.where(self.tree.is_leaf, costs.leaf, costs.inner).sum()
        return float(ratio(total, self.assessor.weight(rows, priors=True)))

    def ranking(self, side: str, positive: int) -> Ranking:
        rows = self.sides[side]
        ended = np.where(self.tree.is_leaf[:, None], rows.reached, rows.stayed)
        if (factors := self.session.plan.class_weights) is not None:
            ended = ended / np.where(factors > 0, factors, 1)
        if self.assessor.prior_factors is not None:
            ended = self.assessor.with_priors(ended * (1 if factors is None else factors))
        shares, hits = self.assessor.predictor.values[0][:, positive], ended[:, positive]
        return Ranking.exact(shares, hits, np.delete(ended, positive, axis=1).sum(axis=1))

    def lift(self, side: str, positive: int | None, depths: np.ndarray) -> np.ndarray:
        """The rate or mean in these top fractions of the rows, over that in all of them."""
        if positive is not None:
            ranking = self.ranking(side, positive)
        else:
            own = self.held if side == "validation" and self.held else self.train
            sums = np.nan_to_num(own.weight * own.means[:, 0])
            weight, sums = (
                (x - self.tree.sum_of_children(x)) * (self.tree.is_leaf | self.tree.can_stop)
                for x in (own.weight, sums)
            )
            ranking = Ranking.exact(self.assessor.predictor.values[0][:, 0], sums, weight - sums)
        return ratio(ranking.positives_within(depths) / depths, ranking.positive.sum())

    def scores(self, side: str, positive: int | None) -> dict[str, float]:
        rows, risk = self.sides[side], self.assessor.risk_measure
        if positive is not None:
            return {
                "auc": self.ranking(side, positive).auc(),
                "lift": float(self.lift(side, positive, np.array([0.1]))[0]),
                risk: self._mean(rows, risk),
                "squared_error": self._mean(rows, "squared_error"),
            }
        if risk != "squared_error":
            return {"mae" if risk == "absolute_error" else risk: self._mean(rows, risk)}
        error = self._mean(rows, risk)
        own = self.held if side == "validation" and self.held else self.train
        return {"r2": float(1 - ratio(error, own.variances[0, 0])), "rmse": error**0.5}

    @cached_property
    def _best(self) -> BestSubtrees:
        trained, *held = (
            self.assessor.costs(rows, self.assessor.smooth_measure) for rows in self.sides.values()
        )
        judged = held[0] if held else trained
        bound = _Bound(np.where(self.version.protected, np.inf, judged.leaf), judged.inner)
        return BestSubtrees(self.tree, bound, trained, self.tree.n_leaves)

    def subtrees(self) -> dict[str, np.ndarray]:
        """The error of the best subtree of each size that keeps the locked splits."""
        best = self._best
        return {"n_leaves": best.sizes} | {
            side: total / self.assessor.weight(rows, priors=True)
            for (side, rows), total in zip(
                self.sides.items(), (best.second, best.first), strict=False
            )
        }

    def cut_to(self, n_leaves: int) -> np.ndarray:
        """A mask of the nodes that the largest such subtree within this size does not split."""
        sizes = self._best.sizes
        if n_leaves < sizes[0]:
            raise ValueError(f"With its locked splits, the tree has at least {sizes[0]} leaves.")
        return self._best.leaves_given(sizes[sizes <= n_leaves][-1]) < 2
