"""A model that is one tree."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dtree.engine.dataset import Dataset
from dtree.engine.progress import Progress
from dtree.estimators.exporting import Exporting
from dtree.estimators.parameters import integer, param
from dtree.grow.plan import Sample
from dtree.grow.settings import Settings
from dtree.predict.inputs import by_input
from dtree.predict.predictor import Predictor
from dtree.predict.reweighted import Reweighted
from dtree.tree.tree import Tree


class SingleTree(Exporting):
    max_competitors: int = param(4, integer(0, 100), "The runner-up splits recorded at each node.")
    criterion: str
    tree_: Tree

    def _settings(self, dataset: Dataset) -> Settings:
        raise NotImplementedError

    def _weighing(
        self, dataset: Dataset, settings: Settings, sample: Sample
    ) -> tuple[Settings, dict[str, Any]]:
        """The settings, and the fitted state, that say how much each class and mistake counts."""
        weights = settings.class_weights
        return settings, {} if weights is None else {"class_weights_": weights}

    def _grow(
        self, dataset: Dataset, samples: Sequence[Sample], progress: Progress
    ) -> list[dict[str, Any]]:
        """For each sample of the rows, this model's fitted state on it: `tree_` and more."""
        raise NotImplementedError

    def _fit(self, dataset: Dataset, progress: Progress) -> None:
        (state,) = self._grow(dataset, [Sample(self._seed())], progress)
        self._set_state(self._state() | state)

    def _make_predictor(self) -> Predictor:
        if not hasattr(self, "classes_"):
            return Predictor([self.tree_], [node_means(self.tree_)])
        factors = getattr(self, "prior_factors_", None)
        return Reweighted(
            [self.tree_],
            [class_shares(self.tree_, factors)],
            self.classes_,
            class_weights=getattr(self, "class_weights_", None),
            prior_factors=factors,
        )

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        check_is_fitted(self)
        return self.tree_.n_leaves

    def get_depth(self) -> int:
        """The most splits from the root to a leaf."""
        check_is_fitted(self)
        return int(self.tree_.depth.max())

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the impurity that the tree's splits remove."""
        check_is_fitted(self)
        totals = self.tree_.sum_by_feature(self.tree_.gains)
        return by_input(self, totals / (totals.sum() or 1))


def _inherit(tree: Tree, values: np.ndarray) -> np.ndarray:
    """A node that no row reached answers as its parent does."""
    for node in np.flatnonzero(tree.weight[1:] == 0) + 1:
        values[node] = values[tree.parent[node]]
    return values


def node_means(tree: Tree) -> np.ndarray:
    return _inherit(tree, tree.value.copy())


def class_shares(tree: Tree, factors: np.ndarray | None = None) -> np.ndarray:
    """Each node's probabilities, with the classes' weights times these factors."""
    weights = tree.value if factors is None else tree.value * factors
    totals = weights @ np.ones((weights.shape[1], 1))
    return _inherit(tree, weights / np.where(totals > 0, totals, 1))
