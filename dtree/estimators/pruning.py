"""Prunes a fitted tree."""

import math
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dtree.estimators.assessing import Assessing, validation_state
from dtree.estimators.base import StorageOptions
from dtree.estimators.parameters import NONE, Rule, integer, number, one_of
from dtree.pruning.cp_table import (
    CpTable,
    choose_row,
    cut_by_cost,
    cut_by_impurity,
    make_cp_table,
    training_gains,
)
from dtree.pruning.measures import RANKINGS, RISK
from dtree.pruning.statistics import Statistics
from dtree.pruning.subtrees import SubtreeSequence, same_decision_below
from dtree.pruning.weakest_link import count_leaves
from dtree.tree.checking import require
from dtree.tree.labels import plain_labels

_TOP = Rule(lambda top: number(0, 1).accepts(top) and top > 0, "a fraction above 0")


class Pruning(Assessing):
    cp_table_: dict[str, Any]

    def cp_table(self) -> Any:
        """A DataFrame with a row for each subtree that some `cp` gives, from the root alone.

        `cp` is the least value that gives the row's `nsplit` splits. `rel_error` is their risk on
        the training rows, and `xerror` with its standard error `xstd` that on held-out rows, all
        relative to the root's. The last two are NaN unless the fit had `cv` or `validation`.
        The risk is the squared error of the probabilities after `pruning="auto"`, and after `cv`
        with a rare class and no `cp`. `attrs` names it.
        """
        import pandas as pd

        table = self._cp_table()
        names = ("cp", "nsplit", "rel_error", "xerror", "xstd")
        frame = pd.DataFrame({name: getattr(table, name) for name in names})
        frame.attrs["measure"] = self._table_measure()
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
        max_leaves: int | None = None,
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
            default the rarest class. For numbers, "squared_error" or "absolute_error". With a
            rare class and no loss matrix, the default is "squared_error".
        max_leaves
            The largest size to list. The time is in this times the tree's leaves.
        """
        import pandas as pd

        (integer(1) | NONE).check("max_leaves", max_leaves)
        measure = self._checked_measure(measure, top)
        positive = self._positive_class(pos_label) or 0
        rows = self._held_out(X, y, sample_weight, storage_options)
        sizes, trained, scores = self._sequence(rows, measure, positive, top).table(max_leaves)
        frame = pd.DataFrame({"n_leaves": sizes, "train": trained})
        frame["validation"] = np.nan if rows is None else scores
        frame.attrs["measure"] = measure
        if measure in RANKINGS:
            frame.attrs["pos_label"] = plain_labels(self.classes_).tolist()[positive]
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
        (number(0) | NONE).check("cp", cp)
        (number(0) | NONE).check("ccp_alpha", ccp_alpha)
        (integer(1) | NONE).check("n_leaves", n_leaves)
        one_of("min", "1se", "largest", None).check("rule", rule)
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
            checked, positive = (
                self._checked_measure(measure, top),
                self._positive_class(pos_label) or 0,
            )
            rows = self._held_out(X, y, sample_weight, storage_options)
            by_size = rule == "largest" or (rule is None and n_leaves is not None)
            if rows is None and not by_size:
                model = self._by_cross_validation(rule or "min", n_leaves or math.inf, measure)
            else:
                sequence = self._sequence(rows, checked, positive, top)
                model = self._collapse(sequence.choose(rule or "min", n_leaves))
        if merge_leaves:
            decisions = model._predictor.node_predictions
            model = model._collapse(same_decision_below(model.tree_, decisions))
        return model

    def _collapse(self, collapsed: np.ndarray, table: CpTable | None = None) -> Self:
        rows = self._validation_rows()
        kept = self.tree_.nodes_left_by(collapsed)
        return self._with_tree(
            self.tree_.collapse(collapsed),
            cp_table_=table and table._asdict(),
            **validation_state(rows and rows.map(lambda sums: sums[kept])),
        )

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

    def _by_cross_validation(self, rule: str, max_leaves: float, measure: str | None) -> Self:
        table = self._cp_table()
        if np.isnan(table.xerror).all():
            raise ValueError(
                "Choosing a subtree needs rows that the tree did not see. Give X and y, or fit "
                "with cv or validation; or else prune by cp, ccp_alpha or n_leaves."
            )
        if measure not in (None, self._table_measure()):
            raise ValueError(
                f"The fit cross-validated {self._table_measure()}. For {measure}, give X and y."
            )
        return self._at_cp(table.cp[choose_row(table, rule, max_leaves)])

    def _sequence(
        self, rows: Statistics | None, measure: str, positive: int, top: float
    ) -> SubtreeSequence:
        assessor = self._assessor
        return SubtreeSequence(assessor, rows or assessor.training, measure, positive, top)

    def _table_measure(self, for_risk: str | None = None) -> str:
        measure = getattr(self, "cp_table_", {}).get("measure", RISK)
        return for_risk or self._assessor.risk_measure if measure == RISK else measure

    def _checked_measure(self, measure: str | None, top: float) -> str:
        _TOP.check("top", top)
        measure = (
            self._table_measure(self._assessor.default_measure) if measure is None else measure
        )
        self._assessor.check_measure(measure)
        return measure

    def _check_state(self) -> None:
        super()._check_state()
        if hasattr(self, "cp_table_"):
            table = self._cp_table()
            require(table.measure in (RISK, self._assessor.smooth_measure), "cp table")
            require([column.shape == (len(table.cp),) for column in table[1:]], "cp table")
            require(table.n_leaves[0] == 1, "cp table")
