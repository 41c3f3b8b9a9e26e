"""Prunes a fitted tree, and explains its splits."""

import math
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dtree.estimators.base import StorageOptions
from dtree.estimators.parameters import NONE, Rule, integer, number, one_of
from dtree.estimators.single import SingleTree
from dtree.pruning import explaining
from dtree.pruning.cp_table import (
    CpTable,
    choose_row,
    cut_by_cost,
    cut_by_impurity,
    make_cp_table,
    training_gains,
)
from dtree.pruning.measures import RANKINGS, RISK, Assessor
from dtree.pruning.statistics import Statistics, read_tally, tally_labelled
from dtree.pruning.subtrees import SubtreeSequence, same_decision_below
from dtree.pruning.sums import merge_sums
from dtree.pruning.weakest_link import count_leaves
from dtree.tree.checking import require
from dtree.tree.tree import Tree

# State that describes one tree's nodes. A model has it only if its fit held rows out.
_ABOUT_THE_TREE = ("cp_table_", "validation_")
_TOP = Rule(lambda top: number(0, 1).accepts(top) and top > 0, "a fraction above 0")


class Pruning(SingleTree):
    cp_table_: dict[str, Any]
    validation_: dict[str, np.ndarray]

    def cp_table(self) -> Any:
        """A DataFrame with a row for each subtree that some `cp` gives, from the root alone.

        `cp` is the least value that gives the row's `nsplit` splits. `rel_error` is their risk on
        the training rows, and `xerror` with its standard error `xstd` that on held-out rows, all
        relative to the root's. The last two are NaN unless the fit had `cv` or `validation`.
        After `pruning="auto"`, the risk is the squared error of the probabilities.
        """
        import pandas as pd

        table = self._cp_table()
        names = ("cp", "nsplit", "rel_error", "xerror", "xstd")
        frame = pd.DataFrame({name: getattr(table, name) for name in names})
        frame.attrs["measure"] = self._default_measure()
        return frame

    def subtrees(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        measure: str | None = None,
        pos_label: Any = None,
        top: float = 0.1,
        storage_options: StorageOptions = None,
    ) -> Any:
        """A DataFrame with the best subtree of each size: `n_leaves`, `train` and `validation`.

        The subtrees are the best on the rows given, or else on the fit's `validation` rows, or
        else on the training rows. They need not be nested. `attrs` names the measure and class.

        Parameters
        ----------
        measure
            For classes "misclassification", "squared_error", "loss", "profit", "lift" (in the
            `top` fraction of the rows) or "concordance"; the last two rank by `pos_label`, by
            default the rarest class. For numbers, "squared_error" or "absolute_error".
        """
        import pandas as pd

        measure = self._checked_measure(measure, top)
        positive = self._positive_class(pos_label)
        rows = self._held_out(X, y, sample_weight, storage_options)
        sizes, trained, scores = self._sequence(rows, measure, positive, top).table()
        frame = pd.DataFrame({"n_leaves": sizes, "train": trained})
        frame["validation"] = np.nan if rows is None else scores
        frame.attrs["measure"] = measure
        if measure in RANKINGS:
            frame.attrs["pos_label"] = self.classes_.tolist()[positive]
        return frame

    def prune(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        cp: float | None = None,
        ccp_alpha: float | None = None,
        n_leaves: int | None = None,
        rule: str | None = None,
        measure: str | None = None,
        pos_label: Any = None,
        top: float = 0.1,
        merge_leaves: bool = False,
        storage_options: StorageOptions = None,
    ) -> Self:
        """A new model whose tree is a subtree of this one's.

        Parameters
        ----------
        X, y, sample_weight, measure, pos_label, top
            Choose among the `subtrees` that these give.
        cp, ccp_alpha
            The price of a leaf: in risk relative to the root's, or in impurity.
        n_leaves
            The most leaves.
        rule
            "min" takes the smallest subtree with the best held-out score, "1se" the smallest
            within a standard error of that, and "largest" the largest. After a fit with `cv`,
            and with no rows or measure given, the first two choose from `cp_table`.
        merge_leaves
            Also remove the splits whose leaves all predict the same.
        """
        check_is_fitted(self)
        _check("cp", cp, number(0) | NONE)
        _check("ccp_alpha", ccp_alpha, number(0) | NONE)
        _check("n_leaves", n_leaves, integer(1) | NONE)
        _check("rule", rule, one_of("min", "1se", "largest", None))
        chooses = any(given is not None for given in (X, y, n_leaves, rule, measure))
        if (cp is not None) + (ccp_alpha is not None) + chooses > 1:
            raise ValueError(
                "Prune in one way: by cp, by ccp_alpha, or by rows, rule and n_leaves."
            )
        if cp is not None:
            model = self._at_cp(cp)
        elif ccp_alpha is not None:
            model = self._collapse(cut_by_impurity(self.tree_, ccp_alpha))
        elif merge_leaves and not chooses:
            model = self
        else:
            checked, positive = self._checked_measure(measure, top), self._positive_class(pos_label)
            rows = self._held_out(X, y, sample_weight, storage_options)
            by_size = rule == "largest" or (rule is None and n_leaves is not None)
            if rows is None and not by_size:
                model = self._by_cross_validation(rule or "min", n_leaves or math.inf, checked)
            else:
                sequence = self._sequence(rows, checked, positive, top)
                model = self._collapse(sequence.choose(rule or "min", n_leaves))
        if merge_leaves:
            decisions = model._predictor.node_predictions
            model = model._collapse(same_decision_below(model.tree_, decisions))
        return model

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
        _check("node", node, integer(0, tree.n_nodes - 1))
        if not self._assessor.classify:
            unit /= tree.impurity[node] * tree.weight[node] or 1
        return pd.DataFrame(explaining.split_summary(tree, node, unit))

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
            "importance": explaining.credited_gains(tree) * self._gain_unit(),
            "splits": np.bincount(tree.split_feature[~tree.is_leaf], minlength=len(tree.features)),
            "sas": explaining.relative_importance(assessor, assessor.training),
        }
        if (rows := self._held_out(X, y, sample_weight, storage_options)) is not None:
            columns["sas_validation"] = explaining.relative_importance(assessor, rows)
        names = pd.Index([feature.name for feature in tree.features], name="feature")
        return pd.DataFrame(columns, names).sort_values(
            "importance", ascending=False, kind="stable"
        )

    @property
    def _assessor(self) -> Assessor:
        absolute = getattr(self, "criterion", None) == "absolute_error"
        return Assessor(self._predictor, getattr(self, "prior_factors_", None), absolute)

    def _gain_unit(self) -> float:
        return math.log(2) if getattr(self, "criterion", None) == "entropy" else 1.0

    def _with_state(self, **changes: Any) -> Self:
        model = super()._with_state(**changes)
        for name in _ABOUT_THE_TREE if "tree_" in changes else ():
            if changes.get(name) is None and hasattr(model, name):
                delattr(model, name)
        return model

    def _with_tree(self, tree: Tree) -> Self:
        """A new model with another tree, and without what was measured on this one."""
        return self._with_state(tree_=tree)

    def _collapse(self, collapsed: np.ndarray, table: CpTable | None = None) -> Self:
        rows = self._validation_rows()
        kept = self.tree_.nodes_left_by(collapsed)
        return self._with_state(
            tree_=self.tree_.collapse(collapsed),
            cp_table_=table and table._asdict(),
            validation_=rows and Statistics(*(sums[kept] for sums in rows))._asdict(),
        )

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

    def _cp_table(self) -> CpTable:
        if hasattr(self, "cp_table_"):
            return CpTable(**self.cp_table_)
        assessor, rows = self._assessor, self._validation_rows()
        tests = [] if rows is None else [(assessor, rows)]
        return make_cp_table(assessor, RISK, getattr(self, "cp", None) or 0.0, tests)

    def _at_cp(self, cp: float) -> Self:
        assessor, table = self._assessor, self._cp_table()
        price = cp * training_gains(assessor, table.measure)[1]
        collapsed = cut_by_cost(assessor, price, table.measure)
        return self._collapse(collapsed, table.down_to(cp, count_leaves(self.tree_, collapsed)))

    def _by_cross_validation(self, rule: str, max_leaves: float, measure: str) -> Self:
        table = self._cp_table()
        if np.isnan(table.xerror).all():
            raise ValueError(
                "Choosing a subtree needs rows that the tree did not see. Give X and y, or fit "
                "with cv or validation; or else prune by cp, ccp_alpha or n_leaves."
            )
        if measure != self._default_measure():
            raise ValueError(
                f"The fit cross-validated {self._default_measure()}. For {measure}, give X and y."
            )
        return self._at_cp(table.cp[choose_row(table, rule, max_leaves)])

    def _sequence(
        self, rows: Statistics | None, measure: str, positive: int, top: float
    ) -> SubtreeSequence:
        assessor = self._assessor
        return SubtreeSequence(assessor, rows or assessor.training, measure, positive, top)

    def _default_measure(self) -> str:
        measure = getattr(self, "cp_table_", {}).get("measure", RISK)
        return self._assessor.default_measure if measure == RISK else measure

    def _checked_measure(self, measure: str | None, top: float) -> str:
        _check("top", top, _TOP)
        measure = self._default_measure() if measure is None else measure
        self._assessor.check_measure(measure)
        return measure

    def _positive_class(self, pos_label: Any) -> int:
        if not self._assessor.classify:
            return 0
        if pos_label is not None:
            from dtree.evaluation.measures import class_index

            return class_index(self.classes_, pos_label)
        weights = self.tree_.value[0]
        factors, rarity = getattr(self, "class_weights_", 1), np.full(len(weights), np.inf)
        np.divide(weights, factors, out=rarity, where=weights > 0)
        return len(weights) - 1 - int(rarity[::-1].argmin())

    def _check_state(self) -> None:
        super()._check_state()
        assessor, n_classes = self._assessor, self.tree_.value.shape[1]
        for name in ("prior_factors_", "class_weights_"):
            require(getattr(self, name, np.ones(n_classes)).shape == (n_classes,), "priors")
        if (losses := self._predictor.losses) is not None:
            require(losses.shape == (n_classes, n_classes), "losses")
        shape = self.tree_.n_nodes, n_classes if assessor.classify else 4
        require([sums.shape == shape for sums in self._validation_rows() or ()], "validation")
        if hasattr(self, "cp_table_"):
            table = self._cp_table()
            require(table.measure in (RISK, assessor.smooth_measure), "cp table")
            require([column.shape == (len(table.cp),) for column in table[1:]], "cp table")
            require(table.n_leaves[0] == 1, "cp table")


def _check(name: str, value: Any, rule: Rule) -> None:
    if not rule.accepts(value):
        raise ValueError(f"{name} must be {rule.text}, not {value!r}.")
