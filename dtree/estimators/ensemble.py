"""A model that is many trees."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dtree.derive.stage import Derived
from dtree.ensemble.permutation import Lottery, default_scoring, score_drops
from dtree.estimators.arguments.parameters import fixed, integer, one_of
from dtree.estimators.base import Model, StorageOptions
from dtree.predict.inputs import by_input, feature_positions
from dtree.predict.labelled import summarise_rows
from dtree.tree.packed import unpacked
from dtree.tree.tree import Tree

AUTO = one_of("auto")


class Ensemble(Model):
    trees_: list[Tree] = fixed()
    chosen_params_: dict[str, Any] = fixed()  # What the fit made of those that were "auto".

    def _choose(self, usual: dict[str, Any]) -> Self:
        """A copy of this model as fitted so far, with these parameters in place of "auto"."""
        self.chosen_params_ = {
            name: value for name, value in usual.items() if AUTO.accepts(getattr(self, name))
        }
        return self._with_state().set_params(**self.chosen_params_)

    def _restore(self, table: Derived) -> None:
        """Put trees that grew on a derived table in the model's terms."""
        self.trees_ = list(map(table.restore, self.trees_))
        if table.set_aside:
            self.set_aside_ = list(table.set_aside)

    def _tree_gains(self) -> np.ndarray:
        """The impurity that each feature's splits remove, as (trees, features)."""
        return np.array([tree.sum_by_feature(tree.gains) for tree in map(unpacked, self.trees_)])

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the impurity that the trees' splits remove."""
        check_is_fitted(self)
        totals = self._tree_gains().sum(axis=0)
        return by_input(self, totals / (totals.sum() or 1))

    def permutation_importance(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        scoring: str | None = None,
        n_repeats: int = 5,
        max_rows: int = 100_000,
        random_state: int = 0,
        storage_options: StorageOptions = None,
    ) -> Any:
        """How far the score falls on these rows when each feature is shuffled.

        `scoring` is "r2", "accuracy" or "roc_auc", which is the default where a class is rare.
        The result's `attrs` name it.

        Returns a DataFrame by feature name, with the `mean` and `std` of the repeats. Of more than
        `max_rows` rows, an even sample of that many is used.
        """
        import pandas as pd

        integer(1).check("n_repeats", n_repeats)
        integer(2).check("max_rows", max_rows)
        integer(0).check("random_state", random_state)
        predictor, lottery = self._predictor, Lottery(max_rows, random_state)
        known = ["r2"] if predictor.classes is None else ["accuracy", "roc_auc"]
        one_of(*known, None).check("scoring", scoring)
        source, target, weight, runner = self._open_labelled(X, y, sample_weight, storage_options)
        rows = summarise_rows(
            predictor, source, target, weight, runner, lottery.draw, lottery.merge,
            with_positions=True,
        )  # fmt: skip
        scoring = scoring or default_scoring(predictor, rows)
        drops = score_drops(predictor, rows, scoring, n_repeats, random_state, runner)
        names = pd.Index([feature.name for feature in predictor.features], name="feature")
        table = pd.DataFrame({"mean": drops.mean(axis=1), "std": drops.std(axis=1)}, names)
        table.attrs["scoring"] = scoring
        return table

    def importance(
        self, X: Any = None, y: Any = None, sample_weight: Any = None, **options: Any
    ) -> Any:
        """A DataFrame by feature name, the most important first.

        `importance` is `feature_importances_`, and `splits` counts the nodes that split on the
        feature. Given rows, `permutation` and `permutation_std` are from `permutation_importance`,
        which takes the options, and decide the order.
        """
        import pandas as pd

        check_is_fitted(self)
        names = pd.Index(
            [feature.name for feature in self.trees_[0].plain_features], name="feature"
        )
        splits = sum(tree.sum_by_feature() for tree in map(unpacked, self.trees_))
        shares = self.feature_importances_[feature_positions(self)]
        table = pd.DataFrame({"importance": shares, "splits": splits}, names)
        if X is not None:
            drops = self.permutation_importance(X, y, sample_weight, **options)
            table["permutation"], table["permutation_std"] = drops["mean"], drops["std"]
            table.attrs = drops.attrs
        order = "importance" if X is None else "permutation"
        return table.sort_values(order, ascending=False, kind="stable")
