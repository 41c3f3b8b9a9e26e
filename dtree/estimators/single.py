"""A model that is one tree: reading, explaining, pruning and editing it, however it was grown."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dtree.engine.dataset import Dataset
from dtree.engine.progress import Progress
from dtree.estimators.arguments.parameters import NONE, Rule, fixed, integer, number, one_of, param
from dtree.estimators.base import Model, StorageOptions
from dtree.extras import require_extra
from dtree.grow.plan import Sample
from dtree.predict.classes import factors_to
from dtree.predict.inputs import by_input
from dtree.predict.predictor import Predictor
from dtree.predict.single import class_predictor, regression_predictor
from dtree.pruning.cp_table import cut_by_impurity
from dtree.pruning.importance import credited_gains, relative_importance
from dtree.pruning.measures import RANKINGS, RISK, Assessor
from dtree.pruning.prunable import Prunable
from dtree.pruning.statistics import Statistics, read_tally, tally_labelled
from dtree.pruning.subtrees import same_decision_below
from dtree.pruning.sums import merge_sums
from dtree.report.pictures.cards import Deck, visible_nodes
from dtree.report.pictures.dot import tree_dot
from dtree.report.pictures.drawing import draw_tree
from dtree.report.rules import Rules, tree_rules
from dtree.report.summary import node_columns, split_summary
from dtree.report.text import tree_text
from dtree.splits.settings import Settings
from dtree.tree.checking import require
from dtree.tree.labels import plain_labels
from dtree.tree.leaf_labels import LeafLabels, check_labels, labels_after_pruning, with_label
from dtree.tree.tree import Tree

_PICTURED_LEAVES = 16
_TOP = Rule(lambda top: number(0, 1).accepts(top) and top > 0, "a fraction above 0")


class SingleTree(Model):
    max_competitors: int = param(4, integer(0, 100), "The runner-up splits recorded at each node.")

    criterion: str = fixed()
    tree_: Tree = fixed()
    leaf_labels_: LeafLabels = fixed()
    edits_: list[str] = fixed()  # The editor's steps, if it took any.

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

    def to_text(self, max_depth: int | None = None) -> str:
        """The tree as indented text, down to `max_depth`."""
        return tree_text(self._predictor, self.target_name_, max_depth)

    def rules(self) -> Rules:
        """A rule for each node where rows end, with one merged condition on each feature.

        The list prints as text, and has `to_frame()`.

        Examples
        --------
        >>> from dtree import DecisionTreeClassifier
        >>> table = {"age": [4, 9, 30, 41, 70], "works": ["no", "no", "yes", "yes", "no"]}
        >>> print(DecisionTreeClassifier().fit(table, "works").rules()[1].condition)
        19.5 <= age < 55.5 or missing
        """
        return tree_rules(self._predictor)

    def plot(
        self,
        ax: Any = None,
        *,
        node: int = 0,
        max_depth: int | None = None,
        max_leaves: int | None = _PICTURED_LEAVES,
    ) -> Any:
        """Draw the tree with matplotlib, on a new figure of the right size or on `ax`.

        The picture starts at `node`, and goes `max_depth` below it. Past `max_leaves`, the
        subtrees with the weakest splits are drawn as stacked boxes. Returns the axes.
        """
        require_extra("matplotlib", "plot")
        from dtree.report.pictures.figure import plot

        return plot(draw_tree(*self._pictured(node, max_depth, max_leaves)), ax)

    def to_svg(
        self,
        *,
        node: int = 0,
        max_depth: int | None = None,
        max_leaves: int | None = _PICTURED_LEAVES,
    ) -> str:
        """The picture of `plot` as an SVG document. It needs no extra."""
        from dtree.report.rendering import tree_svg

        return tree_svg(draw_tree(*self._pictured(node, max_depth, max_leaves)))

    def to_dot(
        self, *, node: int = 0, max_depth: int | None = None, max_leaves: int | None = None
    ) -> str:
        """The tree in Graphviz's DOT language, with its surrogates."""
        return tree_dot(*self._pictured(node, max_depth, max_leaves))

    def nodes(self) -> Any:
        """A DataFrame with a row for each node, in preorder.

        `condition` leads to the node from its parent, and `feature` is what the node itself splits
        on. A classifier has a column `p_<class>` for each class's probability. Where
        `class_weight` or `priors` shape those, `rate_<class>` is the training rows' own rate.
        """
        import pandas as pd

        return pd.DataFrame(node_columns(self._predictor))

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
        if self._predictor.classes is None:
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

        assessor, tree = self._prunable.assessor, self.tree_
        columns = {
            "importance": credited_gains(tree) * self._gain_unit(),
            "splits": tree.sum_by_feature(),
            "sas": relative_importance(assessor, assessor.training),
        }
        if (rows := self._held_out(X, y, sample_weight, storage_options)) is not None:
            columns["sas_validation"] = relative_importance(assessor, rows)
        names = pd.Index([feature.name for feature in tree.plain_features], name="feature")
        return pd.DataFrame(columns, names).sort_values(
            "importance", ascending=False, kind="stable"
        )

    def cp_table(self) -> Any:
        """A DataFrame with a row for each subtree that some `cp` gives, from the root alone.

        `cp` is the least value that gives the row's `nsplit` splits. `rel_error` is their risk on
        the training rows, and `xerror` with its standard error `xstd` that on held-out rows, all
        relative to the root's. The last two are NaN unless the fit had `cv` or `validation`.
        The risk is the squared error of the probabilities after `pruning="auto"`, and after `cv`
        with a rare class and no `cp`. `attrs` names it.
        """
        import pandas as pd

        prunable, names = self._prunable, ("cp", "nsplit", "rel_error", "xerror", "xstd")
        frame = pd.DataFrame({name: getattr(prunable.cp_table, name) for name in names})
        frame.attrs["measure"] = prunable.table_measure()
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
            default the rarest class. For numbers, "squared_error" or "absolute_error",
            but a tree of counts, costs or quantiles has only its deviance or pinball loss. With a
            rare class and no loss matrix, the default is "squared_error".
        max_leaves
            The largest size to list. The time is in this times the tree's leaves.
        """
        import pandas as pd

        (integer(1) | NONE).check("max_leaves", max_leaves)
        _TOP.check("top", top)
        positive = self._positive_class(pos_label) or 0
        rows = self._held_out(X, y, sample_weight, storage_options)
        sequence = self._prunable.sequence(rows, measure, positive, top)
        sizes, trained, scores = sequence.table(max_leaves)
        frame = pd.DataFrame({"n_leaves": sizes, "train": trained})
        frame["validation"] = np.nan if rows is None else scores
        frame.attrs["measure"] = sequence.measure
        if sequence.measure in RANKINGS:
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
        tree, positive = self._prunable, self._positive_class(pos_label) or 0
        _TOP.check("top", top)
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
            tree = tree.at_cp(cp)
        elif ccp_alpha is not None:
            tree = tree.collapse(cut_by_impurity(self.tree_, ccp_alpha))
        elif chooses or not merge_leaves:
            rows = self._held_out(X, y, sample_weight, storage_options)
            if rows is None and not (rule == "largest" or (rule is None and n_leaves is not None)):
                tree = tree.by_cross_validation(rule or "min", n_leaves, measure)
            else:
                sequence = tree.sequence(rows, measure, positive, top)
                tree = tree.collapse(sequence.choose(rule or "min", n_leaves))
        if merge_leaves:
            decisions = self._with_state(**tree.state())._predictor.node_predictions
            tree = tree.collapse(same_decision_below(tree.tree, decisions))
        labels = labels_after_pruning(self.tree_, self.leaf_labels_, tree.tree)
        return self._with_state(**tree.state(), leaf_labels_=labels)

    def segments(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        pos_label: Any = None,
        storage_options: StorageOptions = None,
    ) -> Any:
        """A DataFrame with a row for each leaf, in the model's order from the riskiest down.

        It has each one's id (`segment`), `node`, `name`, `action`, `rule`, prediction and size; the
        `rate` of `pos_label`, or a regressor's `mean`, with its 95% interval; and `lift`,
        `cumulative_share` and `cumulative_capture`. The figures are those of the rows given, as for
        `evaluate`, or else of the training rows. With no y there are only sizes.
        """
        from dtree.estimators.methods.deciding import segments

        return segments(self, X, y, sample_weight, pos_label, storage_options)

    def predict_segment(self, X: Any, *, storage_options: StorageOptions = None) -> Any:
        """A DataFrame of each row's `segment`, `node`, `name` and `action`; lazy for a path."""
        from dtree.estimators.methods.deciding import segments_by_row

        return segments_by_row(self, X, storage_options)

    def label_leaf(
        self, node: int | str, *, name: str | None = None, action: str | None = None
    ) -> Self:
        """A new model in which a leaf has this name or action. "" removes one.

        `node` is the leaf's number, or its id in `segments`. Labels are kept in `leaf_labels_`, and
        stay with a leaf through `prune` and `save`.
        """
        check_is_fitted(self)
        labels = with_label(self.tree_, self.leaf_labels_, node, name=name, action=action)
        return self._with_state(leaf_labels_=labels)

    def stability(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        n_resamples: int = 20,
        random_state: Any = 0,
        storage_options: StorageOptions = None,
    ) -> Any:
        """How often each split recurs when the tree is grown again on resamples of these rows.

        The rows are given as for `fit`. The result has the DataFrames `splits` and `features`, and
        prints as a report.
        """
        from dtree.estimators.methods.changes import stability

        return stability(self, (X, y, sample_weight), n_resamples, random_state, storage_options)

    def edit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        validation: float | str | None = None,
        storage_options: StorageOptions = None,
    ) -> Any:
        """An `Editor` that starts from this tree, with its counts taken from these rows.

        The rows are given as for `fit`, and need not be the training rows. They are read once, and
        stay encoded for as long as the editor lives. This model is never changed. If it is not
        fitted, the tree starts as a bare root. Rows that `validation` holds out, by default as the
        model's parameter does, stay out of the counts and the searches.

        Examples
        --------
        >>> import dtree
        >>> table = {"age": [4, 9, 30, 41], "saved": ["yes", "yes", "no", "no"]}
        >>> editor = dtree.DecisionTreeClassifier().fit(table, "saved").edit(table, "saved")
        >>> editor.move_cut(0, 18).model.nodes()["condition"].tolist()
        ['all rows', 'age < 18 or missing', 'age >= 18']
        """
        from dtree.estimators.methods.editing import open_editor

        return open_editor(self, X, y, sample_weight, groups, validation, storage_options)

    def _depth(self) -> int | None:
        return getattr(self, "max_depth", None)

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

    def _set_state(self, state: dict[str, Any]) -> None:
        super()._set_state({"leaf_labels_": {}} | state if "tree_" in state else state)

    def _make_predictor(self) -> Predictor:
        predictor = self._assess(self.tree_).predictor
        predictor.leaf_labels = self.leaf_labels_
        return predictor

    def _assess(self, tree: Tree, shrinkage: float | None = None) -> Assessor:
        """How a tree would predict as this model's, and how its mistakes would count."""
        return Assessor(self._rule(shrinkage)(tree), getattr(self, "prior_factors_", None))

    def _rule(self, shrinkage: float | None = None) -> Callable[[Tree], Predictor]:
        """From a tree to its predictor. It can travel without the model."""
        state = self._state()
        shrinkage = state.get("shrinkage_", 0.0) if shrinkage is None else shrinkage
        rules: dict[str, Any] = {"shrinkage": shrinkage, "constraints": self._constraints}
        if "classes_" not in state:
            return partial(regression_predictor, objective=self._objective, **rules)
        for name in ("classes", "losses", "class_weights", "prior_factors"):
            rules[name] = state.get(f"{name}_")
        return partial(class_predictor, **rules)

    @property
    def _prunable(self) -> Prunable:
        check_is_fitted(self)
        return Prunable.from_state(self._assess, getattr(self, "cp", None), self._state())

    def _held_out(
        self, X: Any, y: Any, sample_weight: Any, storage_options: StorageOptions
    ) -> Statistics | None:
        if X is None and (y is not None or sample_weight is not None):
            raise ValueError("Give X as well: the rows that y and sample_weight belong to.")
        if X is None:
            return self._prunable.validation
        tally = self._summarise(X, y, sample_weight, storage_options, tally_labelled, merge_sums)
        rows = read_tally(tally, self.tree_, getattr(self, "class_weights_", None))
        if not self._prunable.assessor.weight(rows):
            raise ValueError("Every row given is of a class whose class_weight is 0.")
        if hasattr(self, "prior_factors_"):
            # Those factors lead from the training rows' class shares to the priors. These rows
            # may have any shares, such as the priors themselves, so they take the former first.
            return rows.reweighted(factors_to(self.tree_.value[0], rows.reached[0]))
        return rows

    def _gain_unit(self) -> float:
        """A tree records entropy in bits, and rpart reports it in nats."""
        return math.log(2) if self.criterion in ("entropy", "gain_ratio") else 1.0

    def _pictured(
        self, node: int, max_depth: int | None, max_leaves: int | None
    ) -> tuple[Deck, list[int]]:
        deck = Deck(self._predictor, self.target_name_, self._positive_class())
        return deck, visible_nodes(deck.tree, node, max_depth, max_leaves)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """In a notebook, a fitted tree is its picture."""
        if not hasattr(self, "tree_"):
            return super()._repr_mimebundle_(**options)
        svg = self.to_svg()
        # Without HTML here, IPython would add scikit-learn's diagram and prefer it.
        html = f'<div style="overflow-x: auto">{svg}</div>'
        return {"text/plain": repr(self), "image/svg+xml": svg, "text/html": html}

    def _check_state(self) -> None:
        super()._check_state()
        check_labels(self.tree_, self.leaf_labels_)
        require([isinstance(step, str) for step in getattr(self, "edits_", ())], "edits")
        require(number(0).accepts(getattr(self, "shrinkage_", 0)), "shrinkage")
        prunable, n_classes = self._prunable, self.tree_.value.shape[1]
        for name in ("prior_factors_", "class_weights_"):
            require(getattr(self, name, np.ones(n_classes)).shape == (n_classes,), "priors")
        if (rows := prunable.validation) is not None:
            shape, every = (
                prunable.assessor.training.reached.shape,
                (*rows[:2], *(rows.squares or rows)[:2]),
            )
            require([sums.shape == shape for sums in every], "validation")
        if (table := prunable.table) is not None:
            require(table.measure in (RISK, prunable.assessor.smooth_measure), "cp table")
            require([column.shape == (len(table.cp),) for column in table[1:]], "cp table")
            require(table.n_leaves[0] == 1, "cp table")
