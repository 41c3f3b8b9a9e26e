"""Why a node has its split, and which features matter."""

import math
from typing import Any

from sklearn.utils.validation import check_is_fitted

from dtree.estimators.assessing import Assessing
from dtree.estimators.base import StorageOptions
from dtree.estimators.parameters import integer
from dtree.pruning.importance import credited_gains, relative_importance
from dtree.report.summary import split_summary


class Explaining(Assessing):
    def summary(self, node: int = 0) -> Any:
        """A DataFrame of a node's splits: the primary, its competitors, then its surrogates.

        `condition` leads to the first branch and `otherwise` to the rest. `improvement` is rpart's:
        the drop in weight x impurity, with entropy in nats, and for regression as a share of the
        node's error. `worth` is what the criterion ranks by. `rows` have a value for the feature
        and `missing` do not; a surrogate's `rows` are those that it routed. A leaf has no splits.
        """
        import pandas as pd

        check_is_fitted(self)
        tree, unit = self.tree_, self._gain_unit()
        integer(0, tree.n_nodes - 1).check("node", node)
        if not self._assessor.classify:
            unit /= tree.impurity[node] * tree.weight[node] or 1
        return pd.DataFrame(split_summary(tree, node, unit))

    def importance(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        storage_options: StorageOptions = None,
    ) -> Any:
        """A DataFrame by feature name, the most important first.

        `importance` is rpart's: the gains of the feature's `splits`, plus those of the splits for
        which it is a surrogate, times its adjusted agreement. `sas` is the square root of the
        squared error that its splits remove, relative to the largest. `sas_validation` is the
        same on the rows given, or on the fit's `validation` rows if it had any.
        """
        import pandas as pd

        assessor, tree = self._assessor, self.tree_
        columns = {
            "importance": credited_gains(tree) * self._gain_unit(),
            "splits": tree.sum_by_feature(),
            "sas": relative_importance(assessor, assessor.training),
        }
        if (rows := self._held_out(X, y, sample_weight, storage_options)) is not None:
            columns["sas_validation"] = relative_importance(assessor, rows)
        names = pd.Index([feature.name for feature in tree.features], name="feature")
        return pd.DataFrame(columns, names).sort_values(
            "importance", ascending=False, kind="stable"
        )

    def _gain_unit(self) -> float:
        """A tree records entropy in bits, and rpart reports it in nats."""
        return math.log(2) if self.criterion in ("entropy", "gain_ratio") else 1.0
