"""A model that is one tree."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dtree.engine.dataset import Dataset
from dtree.engine.progress import Progress
from dtree.estimators.evaluation import Evaluation
from dtree.estimators.exporting import Exporting
from dtree.grow.plan import Sample
from dtree.predict.predictor import Predictor
from dtree.tree.tree import Tree


class SingleTree(Evaluation, Exporting):
    tree_: Tree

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
        return Predictor([self.tree_], [class_shares(self.tree_)], self.classes_)

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        check_is_fitted(self)
        return int(self.tree_.is_leaf.sum())

    def get_depth(self) -> int:
        """The most splits from the root to a leaf."""
        check_is_fitted(self)
        return int(self.tree_.depth.max())

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the impurity that the tree's splits remove."""
        check_is_fitted(self)
        return impurity_importances(self.tree_)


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


def impurity_importances(tree: Tree) -> np.ndarray:
    inner = ~tree.is_leaf
    gains = tree.splits["gain"][tree.split_start[:-1][inner]]
    totals = np.bincount(tree.split_feature[inner], gains, len(tree.features)).astype(float)
    return totals / (totals.sum() or 1)
