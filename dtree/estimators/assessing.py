"""What a tree's nodes cost on training, validation or other rows, for pruning and explaining."""

from typing import Any, Self

import numpy as np

from dtree.estimators.base import StorageOptions
from dtree.estimators.single import SingleTree
from dtree.predict.classes import factors_to
from dtree.pruning.measures import Assessor
from dtree.pruning.statistics import Statistics, read_tally, tally_labelled
from dtree.pruning.sums import merge_sums
from dtree.tree.checking import require
from dtree.tree.tree import Tree

# State that was measured on one tree, and does not hold for another.
_ABOUT_THE_TREE = ("cp_table_", "validation_", "validation_squares_")


def validation_state(rows: Statistics | None) -> dict[str, Any]:
    """The fitted state that holds a tree's sums of its validation rows."""
    parts = {"validation_": rows, "validation_squares_": rows and rows.squares}
    return {
        name: {"reached": own.reached, "stayed": own.stayed} for name, own in parts.items() if own
    }


class Assessing(SingleTree):
    validation_: dict[str, np.ndarray]
    validation_squares_: dict[str, np.ndarray]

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
        if not hasattr(self, "validation_"):
            return None
        rows = Statistics(self.validation_["reached"], self.validation_["stayed"])
        if squares := getattr(self, "validation_squares_", None):
            return rows._replace(squares=Statistics(squares["reached"], squares["stayed"]))
        # With no record of how the weights vary, each is taken to be the training rows' mean.
        mean = self.tree_.weight[0] / max(self.tree_.rows[0], 1)
        return rows._replace(squares=None if mean == 1 else rows.map(lambda sums: sums * mean))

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
        if hasattr(self, "prior_factors_"):
            # Those factors lead from the training rows' class shares to the priors. These rows
            # may have any shares, such as the priors themselves, so they take the former first.
            return rows.reweighted(factors_to(self.tree_.value[0], rows.reached[0]))
        return rows

    def _check_state(self) -> None:
        super()._check_state()
        n_classes = self.tree_.value.shape[1]
        for name in ("prior_factors_", "class_weights_"):
            require(getattr(self, name, np.ones(n_classes)).shape == (n_classes,), "priors")
        for part in validation_state(self._validation_rows()).values():
            shape = self._assessor.training.reached.shape
            require([sums.shape == shape for sums in part.values()], "validation")
