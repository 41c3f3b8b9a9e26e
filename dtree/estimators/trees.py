"""Single decision trees."""

from dataclasses import replace
from typing import Any

import numpy as np

from dtree.engine.dataset import Dataset
from dtree.estimators.by_class import class_losses, class_priors
from dtree.estimators.growth import ClassificationGrowth, RegressionGrowth
from dtree.estimators.parameters import BY_CLASS, NONE, one_of, param
from dtree.estimators.readable import ReadableTree
from dtree.estimators.validating import Validating
from dtree.grow.plan import Sample
from dtree.grow.settings import Settings, weigh
from dtree.predict.predictor import Predictor
from dtree.pruning.measures import regrets
from dtree.tree.labels import plain_labels


class DecisionTree(Validating, ReadableTree):
    def _settings(self, dataset: Dataset) -> Settings:
        return replace(super()._settings(dataset), max_competitors=self.max_competitors)


class DecisionTreeClassifier(ClassificationGrowth, DecisionTree):
    """A classification tree whose splits are the exact best, on data of any size.

    {parameters}

    Examples
    --------
    >>> table = {"age": [4, 9, 30, 41], "saved": ["yes", "yes", "no", "no"]}
    >>> DecisionTreeClassifier().fit(table, "saved").predict({"age": [7, 50]}).tolist()
    ['yes', 'no']
    """

    priors: Any = param(
        None,
        BY_CLASS | one_of("equal") | NONE,
        "Each class's share of the population, if that is not its share of the rows.",
    )
    loss_matrix: Any = param(
        None,
        BY_CLASS | NONE,
        "The cost of each decision, as loss_matrix[true][predicted]; a profit is a negative loss. "
        "It steers splits, predictions and pruning.",
    )

    def _priors(self) -> np.ndarray | None:
        return (
            None
            if self.priors is None
            else class_priors(self.priors, plain_labels(self.classes_).tolist())
        )

    def _weighing(
        self, dataset: Dataset, settings: Settings, sample: Sample
    ) -> tuple[Settings, dict[str, Any]]:
        settings, state = super()._weighing(dataset, settings, sample)
        if self.priors is None and self.loss_matrix is None:
            return settings, state
        totals = weigh(dataset, sample) * state.get("class_weights_", 1)
        labels = plain_labels(self.classes_).tolist()
        shares, altered = totals / (totals.sum() or 1), np.ones(len(totals))
        if (priors := self._priors()) is not None:
            altered = state["prior_factors_"] = priors / np.where(shares > 0, shares, 1)
        if self.loss_matrix is not None:
            state["losses_"] = class_losses(self.loss_matrix, labels)
            # Breiman's altered priors: a class counts by the total cost of mistaking it.
            altered = altered * (regrets(state["losses_"]).sum(axis=1) if len(totals) > 1 else 1)
        return replace(settings, split_weights=altered / (altered @ shares or 1)), state

    def _make_predictor(self) -> Predictor:
        return replace(super()._make_predictor(), losses=getattr(self, "losses_", None))


class DecisionTreeRegressor(RegressionGrowth, DecisionTree):
    """A regression tree whose splits are the exact best, on data of any size.

    {parameters}

    Examples
    --------
    >>> table = {"rooms": [1, 2, 5, 6], "rent": [500, 700, 1500, 1700]}
    >>> DecisionTreeRegressor(max_depth=1).fit(table, "rent").predict({"rooms": [3]}).tolist()
    [600.0]
    """
