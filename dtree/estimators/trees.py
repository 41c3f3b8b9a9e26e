"""Single decision trees."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dtree.engine.dataset import Dataset
from dtree.engine.progress import Progress
from dtree.estimators.growth import ClassificationGrowth, RegressionGrowth
from dtree.estimators.parameters import LIST, NONE, instance, integer, one_of, param
from dtree.estimators.readable import ReadableTree
from dtree.estimators.single import class_shares
from dtree.estimators.sizing import Sizing
from dtree.grow.plan import Sample
from dtree.grow.settings import Settings, weigh
from dtree.predict.predictor import Predictor
from dtree.pruning.measures import regrets

_BY_CLASS = instance(dict, "a dict by label") | LIST


class DecisionTree(Sizing, ReadableTree):
    max_competitors: int = param(4, integer(0, 100), "The runner-up splits recorded at each node.")

    def _grow(
        self, dataset: Dataset, samples: Sequence[Sample], progress: Progress
    ) -> list[dict[str, Any]]:
        settings = replace(self._settings(dataset), max_competitors=self.max_competitors)
        return self._grow_sized(dataset, settings, samples, progress)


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
        _BY_CLASS | one_of("equal") | NONE,
        "Each class's share of the population, if that is not its share of the rows.",
    )
    loss_matrix: Any = param(
        None,
        _BY_CLASS | NONE,
        "The cost of each decision, as loss_matrix[true][predicted]; a profit is a negative loss. "
        "It steers splits, predictions and pruning.",
    )

    def _weighing(
        self, dataset: Dataset, settings: Settings, sample: Sample
    ) -> tuple[Settings, dict[str, Any]]:
        state, class_weights = {}, settings.class_weights
        if class_weights is not None:
            state["class_weights_"] = class_weights
        if self.priors is None and self.loss_matrix is None:
            return settings, state
        totals = weigh(dataset, sample) * (1 if class_weights is None else class_weights)
        shares, altered = totals / (totals.sum() or 1), np.ones(len(totals))
        if self.priors is not None:
            altered = state["prior_factors_"] = self._priors() / np.where(shares > 0, shares, 1)
        if self.loss_matrix is not None:
            state["losses_"] = self._losses()
            # Breiman's altered priors: a class counts by the total cost of mistaking it.
            altered = altered * (regrets(state["losses_"]).sum(axis=1) if len(totals) > 1 else 1)
        return replace(settings, split_weights=altered / (altered @ shares or 1)), state

    def _priors(self) -> np.ndarray:
        if isinstance(self.priors, str):
            return np.full(len(self.classes_), 1 / len(self.classes_))
        priors = self._by_class("priors", self.priors)
        if (priors <= 0).any() or abs(priors.sum() - 1) > 1e-3:
            raise ValueError(f"priors must be above 0 and add up to 1, not {priors.tolist()}.")
        return priors / priors.sum()

    def _losses(self) -> np.ndarray:
        given, labels = self.loss_matrix, self.classes_.tolist()
        if hasattr(given, "columns"):  # A DataFrame, whose index is the true class.
            given = given.to_dict("index")
        if isinstance(given, dict):
            places = self._by_class("loss_matrix", {label: i for i, label in enumerate(given)})
            given = [list(given.values())[int(place)] for place in places]
        if len(given) != len(labels):
            raise ValueError(f"loss_matrix needs a row for each of the classes {labels}.")
        losses = np.array([self._by_class("A row of loss_matrix", row) for row in given])
        if len(labels) > 1 and (indifferent := ~regrets(losses).any(axis=1)).any():
            raise ValueError(
                f"loss_matrix gives every decision the same cost for the class "
                f"{labels[indifferent.argmax()]!r}. To ignore a class, give it a class_weight of 0."
            )
        return losses

    def _make_predictor(self) -> Predictor:
        shares = class_shares(self.tree_, getattr(self, "prior_factors_", None))
        return Predictor([self.tree_], [shares], self.classes_, getattr(self, "losses_", None))


class DecisionTreeRegressor(RegressionGrowth, DecisionTree):
    """A regression tree whose splits are the exact best, on data of any size.

    {parameters}

    Examples
    --------
    >>> table = {"rooms": [1, 2, 5, 6], "rent": [500, 700, 1500, 1700]}
    >>> DecisionTreeRegressor(max_depth=1).fit(table, "rent").predict({"rooms": [3]}).tolist()
    [600.0]
    """
