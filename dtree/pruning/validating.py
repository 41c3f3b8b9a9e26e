"""Grows a tree together with the folds that test it, and keeps the subtree that was asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dtree.engine.dataset import Dataset
from dtree.grow.plan import Sample
from dtree.pruning.cp_table import (
    choose_row,
    cut_by_cost,
    cut_by_impurity,
    make_cp_table,
    training_gains,
)
from dtree.pruning.folds import Training, make_folds, validation_fold
from dtree.pruning.held_out import held_out_statistics
from dtree.pruning.measures import RISK, Assessor
from dtree.pruning.prunable import Prunable
from dtree.pruning.statistics import Statistics
from dtree.splits.settings import Settings
from dtree.tree.tree import Tree


@dataclass(frozen=True)
class Validator:
    dataset: Dataset
    settings: Settings
    grow: Callable[[Settings, Sequence[Sample]], list[Tree]]
    assess: Callable[[Tree], Assessor]
    # As a decision tree's parameters.
    cp: float | None
    ccp_alpha: float
    cv: Any
    validation: Any
    pruning: str | None

    def fit(self, samples: Sequence[Sample]) -> list[Prunable]:
        if self.validation is not None:
            return self._with_validation(samples)
        if self.cv is None and self.pruning is None:
            return [self._cut_back([tree])[0] for tree in self.grow(self.settings, samples)]
        return [self._with_folds(sample) for sample in samples]

    def _cut_back(self, trees: Sequence[Tree]) -> list[Prunable]:
        """Apply `cp` and `ccp_alpha`. The first tree sets the price of a leaf for its folds."""
        cut = [Prunable(self.assess, tree, self.cp) for tree in trees]
        if self.cp is not None:
            price = self.cp * training_gains(cut[0].assessor, RISK)[1] / (trees[0].weight[0] or 1)
            cut = [
                own.collapse(cut_by_cost(own.assessor, price * own.tree.weight[0])) for own in cut
            ]
        if self.ccp_alpha:
            cut = [own.collapse(cut_by_impurity(own.tree, self.ccp_alpha)) for own in cut]
        return cut

    def _test(self, grown: Sequence[Prunable], parts: Sequence[Training]) -> list[Statistics]:
        trees = [own.tree for own in grown]
        return held_out_statistics(self.dataset, trees, parts, self.settings.class_weights)

    def _with_validation(self, samples: Sequence[Sample]) -> list[Prunable]:
        folds = [validation_fold(self.validation, self.dataset, own.seed) for own in samples]
        parts = [
            Training(own.seed, own, fold) for own, fold in zip(samples, folds, strict=True) if fold
        ]
        grown = [self._cut_back([tree])[0] for tree in self.grow(self.settings, parts)]
        return list(map(self._validated, grown, self._test(grown, parts)))

    def _validated(self, grown: Prunable, rows: Statistics) -> Prunable:
        if not (grown.tree.weight[0] and grown.assessor.weight(rows)):
            part = "validate" if grown.tree.weight[0] else "train"
            raise ValueError(f"validation={self.validation!r} leaves no rows to {part} on.")
        grown = replace(grown, validation=rows)
        if self.pruning == "auto":
            return self._by_table(grown, [grown], [rows])
        if self.pruning:
            return grown.collapse(grown.sequence(rows, None).choose(self.pruning, None))
        return grown

    def _with_folds(self, sample: Sample) -> Prunable:
        folds, settings = make_folds(self.cv, self.dataset, sample.seed), self.settings
        parts = [Training(sample.seed, sample, fold) for fold in folds]
        if self.dataset.schema.is_small and settings.n_ranked > 1:
            # Here competitors are exact, which is dear, and there are no passes to share.
            trees = self.grow(settings, [sample]) + self.grow(settings.replace(n_ranked=1), parts)
        else:
            trees = self.grow(settings, [sample, *parts])
        grown, *others = self._cut_back(trees)
        return self._by_table(grown, others, self._test(others, parts))

    def _by_table(
        self, grown: Prunable, others: Sequence[Prunable], tested: Sequence[Statistics]
    ) -> Prunable:
        """The tree with its cp table, pruned by the rule. The table keeps all its rows."""
        assessor = grown.assessor
        # `cp` is a price in risk, so a fit that gives one keeps to the risk, as rpart does.
        rare = self.cp is None and assessor.default_measure != assessor.risk_measure
        measure = assessor.smooth_measure if self.pruning == "auto" or rare else RISK
        least_cp = (self.cp or 0.0) if measure == RISK or not assessor.classify else 0.0
        pairs = zip(others, tested, strict=True)
        tests = [(other.assessor, rows) for other, rows in pairs if other.tree.weight[0]]
        table = make_cp_table(assessor, measure, least_cp, tests)
        if np.isnan(table.xerror).all() and self.cv is not None:
            raise ValueError("No fold of cv has both rows to train on and rows to test.")
        if self.pruning:
            grown = replace(grown, table=table).at_cp(table.cp[choose_row(table, self.pruning)])
        return replace(grown, table=table)
