"""Single decision trees."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dtree.engine.dataset import Dataset
from dtree.engine.progress import Progress
from dtree.estimators.growth import ClassificationGrowth, Growth, RegressionGrowth
from dtree.estimators.parameters import integer, param
from dtree.estimators.readable import ReadableTree
from dtree.grow.plan import Sample


class DecisionTree(Growth, ReadableTree):
    max_competitors: int = param(4, integer(0, 100), "The runner-up splits recorded at each node.")

    def _grow(
        self, dataset: Dataset, samples: Sequence[Sample], progress: Progress
    ) -> list[dict[str, Any]]:
        settings = replace(self._settings(dataset), max_competitors=self.max_competitors)
        return [{"tree_": tree} for tree in self._grow_trees(dataset, settings, samples, progress)]


class DecisionTreeClassifier(ClassificationGrowth, DecisionTree):
    """A classification tree whose splits are the exact best, on data of any size.

    {parameters}

    Examples
    --------
    >>> table = {"age": [4, 9, 30, 41], "saved": ["yes", "yes", "no", "no"]}
    >>> DecisionTreeClassifier().fit(table, "saved").predict({"age": [7, 50]}).tolist()
    ['yes', 'no']
    """


class DecisionTreeRegressor(RegressionGrowth, DecisionTree):
    """A regression tree whose splits are the exact best, on data of any size.

    {parameters}

    Examples
    --------
    >>> table = {"rooms": [1, 2, 5, 6], "rent": [500, 700, 1500, 1700]}
    >>> DecisionTreeRegressor(max_depth=1).fit(table, "rent").predict({"rooms": [3]}).tolist()
    [600.0]
    """
