"""What a tree's nodes cost on training, validation or other rows, for pruning and explaining."""

from typing import Any, Self

import numpy as np

from dtree.estimators.base import StorageOptions
from dtree.estimators.single import SingleTree
from dtree.pruning.measures import Assessor
from dtree.pruning.statistics import Statistics, read_tally, tally_labelled
from dtree.pruning.sums import merge_sums
from dtree.tree.checking import require
from dtree.tree.tree import Tree

# State that was measured on one tree, and does not hold for another.
_ABOUT_THE_TREE = ("cp_table_", "validation_")


class Assessing(SingleTree):
    validation_: dict[str, np.ndarray]

    @property
    def _assessor(self) -> Assessor:
        absolute = self.criterion == "absolute_error"
        return Assessor(self._predictor, getattr(self, "prior_factors_", None), absolute)

    def _with_tree(self, tree: Tree, **measured: Any) -> Self:
        """A new model with another tree, and only those measurements of it that are given."""
        state = self._state() | dict.fromkeys(_ABOUT_THE_TREE) | measured | {"tree_": tree}
        model = self._with_state()
        model._set_state({name: value for name, value in state.items() if value is not None})
        return model

    def _validation_rows(self) -> Statistics | None:
        return Statistics(**self.validation_) if hasattr(self, "validation_") else None

    def _held_out(
        self, X: Any, y: Any, sample_weight: Any, storage_options: StorageOptions
    ) -> Statistics | None:
        if X is None and (y is not None or sample_weight is not None):
            raise ValueError("Give X as well: the rows that y and sample_weight belong to.")
        if X is None:
            return self._validation_rows()
        tally = self._summarise(X, y, sample_weight, storage_options, tally_labelled, merge_sums)
        rows = read_tally(tally, self.tree_, getattr(self, "class_weights_", None))
        if not self._assessor.weight(rows):
            raise ValueError("Every row given is of a class whose class_weight is 0.")
        return rows

    def _check_state(self) -> None:
        super()._check_state()
        n_classes = self.tree_.value.shape[1]
        for name in ("prior_factors_", "class_weights_"):
            require(getattr(self, name, np.ones(n_classes)).shape == (n_classes,), "priors")
        for sums in self._validation_rows() or ():
            require(sums.shape == self._assessor.training.reached.shape, "validation")
