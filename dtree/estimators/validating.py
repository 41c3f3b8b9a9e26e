"""Grows a tree together with the folds that test it, and keeps the subtree that was asked for."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils import Bunch

from dtree.data.roles import Roles
from dtree.engine.dataset import Dataset
from dtree.engine.progress import Progress
from dtree.estimators.assessing import validation_state
from dtree.estimators.growth import Growth
from dtree.estimators.parameters import (
    COLUMN,
    HELD_OUT,
    NONE,
    Rule,
    integer,
    number,
    one_of,
    param,
)
from dtree.estimators.pruning import Pruning
from dtree.grow.plan import Sample
from dtree.grow.settings import Settings, weigh
from dtree.pruning.cp_table import (
    choose_row,
    cut_by_cost,
    cut_by_impurity,
    impurity_path,
    make_cp_table,
    training_gains,
)
from dtree.pruning.folds import (
    Training,
    make_folds,
    validation_fold,
)
from dtree.pruning.held_out import held_out_statistics
from dtree.pruning.measures import RISK, regrets
from dtree.pruning.statistics import Statistics
from dtree.tree.tree import Tree

_SPLITTER = Rule(lambda v: hasattr(v, "split") or isinstance(v, Iterable), "a splitter")


class Validating(Growth, Pruning):
    cp: float | None = param(
        None,
        number(0) | NONE,
        "Keep only the splits that lower the risk by more than this share of the root's, as rpart "
        "does. Even 0 removes those that lower no risk.",
    )
    ccp_alpha: float = param(
        0.0, number(0), "Keep only the splits that lower the tree's impurity by more than this."
    )
    cv: Any = param(
        None,
        integer(2) | COLUMN | _SPLITTER | NONE,
        "Cross-validate the cp table: with this many folds, those in a column or, in memory, "
        "those of a scikit-learn splitter or a list of index pairs. A column with over 1,000 "
        "values is taken as groups, and dealt into 10 folds.",
    )
    validation: Any = param(
        None,
        HELD_OUT,
        "Rows to hold out of growth and to prune by: a fraction, or where a column is true.",
    )
    pruning: str | None = param(
        None,
        one_of("min", "1se", "auto", None),
        "The subtree to keep: the best on the rows of cv or validation, or the smallest within a "
        "standard error of it. 'auto' holds rows out by itself, and judges by squared error.",
    )

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """Grow a tree, and give the `ccp_alphas` at which it shrinks and its `impurities` then."""
        unpruned = self.get_params(deep=False) | {"cp": None, "ccp_alpha": 0.0, "pruning": None}
        unpruned["cv"] = self.cv if isinstance(self.cv, str) else None  # A column is no feature.
        alphas, impurities = impurity_path(type(self)(**unpruned).fit(X, y, sample_weight).tree_)
        return Bunch(ccp_alphas=alphas, impurities=impurities)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.cv is not None and self.validation is not None:
            raise ValueError("Give cv or validation, not both.")
        if self.pruning in ("min", "1se") and self.cv is None and self.validation is None:
            raise ValueError(f"pruning={self.pruning!r} needs cv or validation, such as cv=10.")

    def _request_options(self, roles: Roles) -> dict[str, Any]:
        options = super()._request_options(roles)
        for role, given in (("fold", self.cv), ("validation", self.validation)):
            if isinstance(given, str):
                options["extras"] = options.get("extras", {}) | {role: roles.assign(role, given)}
        if not (integer(2) | COLUMN | NONE).accepts(self.cv) and not roles.source.in_memory:
            raise ValueError(
                "A splitter or index pairs need a table in memory. Give cv a number of folds, or "
                "the name of a column."
            )
        if any(given is not None for given in (self.cv, self.validation, self.pruning)):
            options["keep_raw"] = True
        return options

    def _grow(
        self, dataset: Dataset, samples: Sequence[Sample], progress: Progress
    ) -> list[dict[str, Any]]:
        plain = len(samples) == 1 and type(samples[0]) is Sample
        validation = validation_fold(self.validation, dataset, samples[0].seed)
        weighed = Training(fold=validation) if plain and validation else Sample()
        settings, state = self._weighing(dataset, self._settings(dataset), weighed)
        if self.cp is not None:
            settings = replace(settings, needs_gain=True)
        if self.cp and plain and not self.max_leaf_nodes and self.criterion != "absolute_error":
            settings = self._stop_early(dataset, settings, state, weighed)
        blank = self._with_state(**state)
        if validation is not None:
            models = blank._grow_validated(dataset, settings, samples, progress)
        elif self.cv is None and self.pruning is None:
            trees = self._grow_trees(dataset, settings, samples, progress)
            models = [blank._cut_back([tree])[0] for tree in trees]
        else:
            models = [blank._grow_with_folds(dataset, settings, own, progress) for own in samples]
        known = self._state().keys() - {"tree_", "cp_table_", "validation_", *state}
        return [{k: v for k, v in model._state().items() if k not in known} for model in models]

    def _stop_early(
        self, dataset: Dataset, settings: Settings, state: dict[str, Any], sample: Sample
    ) -> Settings:
        """No split can pay for itself in a node whose whole risk is below the price of a leaf."""
        assert self.cp is not None
        totals, n_classes = weigh(dataset, sample), dataset.schema.n_classes
        if not n_classes:
            return replace(settings, min_risk=self.cp * totals[1] / (totals[0] or 1))
        totals = totals * state.get("class_weights_", 1)
        costs = regrets(state.get("losses_", 1 - np.eye(n_classes)))
        costs = costs * state.get("prior_factors_", np.ones(n_classes))[:, None]
        risk = (totals @ costs).min() / (totals.sum() or 1)
        return replace(settings, costs=costs, min_risk=self.cp * risk)

    def _cut_back(self, trees: Sequence[Tree]) -> list[Self]:
        """Apply `cp` and `ccp_alpha`. The first tree sets the price of a leaf for its folds."""
        models = [self._with_tree(tree) for tree in trees]
        if self.cp is not None:
            price = (
                self.cp * training_gains(models[0]._assessor, RISK)[1] / (trees[0].weight[0] or 1)
            )
            models = [
                model._collapse(cut_by_cost(model._assessor, price * model.tree_.weight[0]))
                for model in models
            ]
        if self.ccp_alpha:
            models = [own._collapse(cut_by_impurity(own.tree_, self.ccp_alpha)) for own in models]
        return models

    def _grow_validated(
        self, dataset: Dataset, settings: Settings, samples: Sequence[Sample], progress: Progress
    ) -> list[Self]:
        folds = [validation_fold(self.validation, dataset, sample.seed) for sample in samples]
        parts = [
            Training(own.seed, own, fold) for own, fold in zip(samples, folds, strict=True) if fold
        ]
        grown = self._grow_trees(dataset, settings, parts, progress)
        models = [self._cut_back([tree])[0] for tree in grown]
        trees = [model.tree_ for model in models]
        tested = held_out_statistics(dataset, trees, parts, settings.class_weights)
        return [
            model._with_state(validation_seed_=sample.seed)._validated(rows)
            for model, sample, rows in zip(models, samples, tested, strict=True)
        ]

    def _validated(self, rows: Statistics) -> Self:
        if not (self.tree_.weight[0] and self._assessor.weight(rows)):
            part = "validate" if self.tree_.weight[0] else "train"
            raise ValueError(f"validation={self.validation!r} leaves no rows to {part} on.")
        model = self._with_state(**validation_state(rows))
        if self.pruning == "auto":
            return model._tested_by([model], [rows])
        return model.prune(rule=self.pruning) if self.pruning else model

    def _grow_with_folds(
        self, dataset: Dataset, settings: Settings, sample: Sample, progress: Progress
    ) -> Self:
        parts = [
            Training(sample.seed, sample, fold)
            for fold in make_folds(self.cv, dataset, sample.seed)
        ]
        if dataset.schema.is_small and settings.max_competitors:
            # Here competitors are exact, which is dear, and there are no passes to share.
            trees = self._grow_trees(dataset, settings, [sample], progress)
            trees += self._grow_trees(
                dataset, replace(settings, max_competitors=0), parts, progress
            )
        else:
            trees = self._grow_trees(dataset, settings, [sample, *parts], progress)
        model, *others = self._cut_back(trees)
        trees = [other.tree_ for other in others]
        tested = held_out_statistics(dataset, trees, parts, settings.class_weights)
        return model._tested_by(others, tested)

    def _tested_by(self, others: Sequence[Self], tested: Sequence[Statistics]) -> Self:
        """This model with its cp table, pruned by the rule. The table keeps all its rows."""
        assessor = self._assessor
        # `cp` is a price in risk, so a fit that gives one keeps to the risk, as rpart does.
        rare = self.cp is None and assessor.default_measure != assessor.risk_measure
        measure = assessor.smooth_measure if self.pruning == "auto" or rare else RISK
        least_cp = (self.cp or 0.0) if measure == RISK or not assessor.classify else 0.0
        tests = [
            (other._assessor, rows)
            for other, rows in zip(others, tested, strict=True)
            if other.tree_.weight[0]
        ]
        table = make_cp_table(assessor, measure, least_cp, tests)
        model = self._with_state(cp_table_=table._asdict())
        if np.isnan(table.xerror).all() and self.cv is not None:
            raise ValueError("No fold of cv has both rows to train on and rows to test.")
        if self.pruning:
            model = model._at_cp(table.cp[choose_row(table, self.pruning)])
        return model._with_state(cp_table_=table._asdict())
