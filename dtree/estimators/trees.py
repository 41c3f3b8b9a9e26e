"""Single decision trees."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import Bunch

from dtree.data.sources.roles import Roles
from dtree.engine.dataset import Dataset
from dtree.engine.progress import Progress
from dtree.estimators.arguments.by_class import class_losses, class_priors
from dtree.estimators.arguments.parameters import (
    BY_CLASS,
    COLUMN,
    HELD_OUT,
    NONE,
    Rule,
    integer,
    number,
    one_of,
    param,
)
from dtree.estimators.arguments.sketching import find_freedom
from dtree.estimators.growth import CLASS_CRITERION, NUMBER_CRITERION, Growth
from dtree.estimators.single import SingleTree
from dtree.estimators.tasks import Classifier, Regressor
from dtree.grow.plan import Sample
from dtree.grow.planning import weigh
from dtree.pruning.cp_table import impurity_path
from dtree.pruning.folds import Training, validation_fold
from dtree.pruning.measures import regrets
from dtree.pruning.validating import Validator
from dtree.splits.settings import Settings
from dtree.tree.labels import plain_labels

_SPLITTER = Rule(lambda v: hasattr(v, "split") or isinstance(v, Iterable), "a splitter")


# A tree that chooses its size is cut back from one this large. Depths are by `is_small`.
_MOST_LEAVES, _DEEPEST = 256, {True: 20, False: 14}
_GIVEN_DEPTH = 10  # Of a tree whose size is set in another way.


class DecisionTree(Growth, SingleTree):
    max_depth: Any = param(
        "auto",
        one_of("auto") | integer(1) | NONE,
        "The most splits from the root to a leaf. With 'auto', held-out rows choose the tree's "
        "size, unless max_leaf_nodes, cp, ccp_alpha, cv, validation or pruning is given: "
        "then it is 10.",
    )
    n_candidates: int = param(
        1,
        integer(1, 256),
        "The splits tried at a node, each judged by the best tree under it. 1 is greedy.",
    )
    shrinkage: Any = param(
        "auto",
        one_of("auto") | number(0),
        "Draws each node's value toward its ancestors', most where nodes have fewer rows than "
        "this. 'auto' is chosen with the size, and is 0 if the size is given.",
    )
    cp: float | None = param(
        None,
        number(0) | NONE,
        "Keep only the splits that lower the risk by more than this share of the root's, as rpart "
        "does. Even 0 removes those that lower no risk.",
    )
    ccp_alpha: float | None = param(
        None,
        number(0) | NONE,
        "Keep only the splits that lower the tree's impurity by more than this.",
    )
    cv: Any = param(
        None,
        integer(2) | COLUMN | _SPLITTER | NONE,
        "Cross-validate the cp table: with this many folds, those in a column or, in memory, "
        "those of a scikit-learn splitter or a list of index pairs. A column with over 1,000 "
        "values is taken as groups, and dealt into 10 folds.",
    )
    validation: Any = param(
        None,
        HELD_OUT,
        "Rows to hold out of growth and to prune by: a fraction, or where a column is true.",
    )
    pruning: str | None = param(
        "if_unsized",
        one_of("if_unsized", "min", "1se", "auto", None),
        "The subtree to keep: the best on the rows of cv or validation, or the smallest within a "
        "standard error of it. 'auto' holds rows out by itself, and judges by squared error. "
        "'if_unsized' prunes only a tree that chooses its own size.",
    )

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """Grow a tree, and give the `ccp_alphas` at which it shrinks and its `impurities` then."""
        cv = self.cv if isinstance(self.cv, str) else None  # A column is no feature.
        unpruned = clone(self).set_params(cp=None, ccp_alpha=0.0, pruning=None, cv=cv)
        alphas, impurities = impurity_path(unpruned.fit(X, y, sample_weight).tree_)
        return Bunch(ccp_alphas=alphas, impurities=impurities)

    @property
    def _pruning(self) -> str | None:
        if self.pruning != "if_unsized":
            return self.pruning
        sizes = self.max_leaf_nodes, self.cp, self.ccp_alpha, self.cv, self.validation
        return "size" if self.max_depth == "auto" and all(own is None for own in sizes) else None

    def _chooses_size(self) -> bool:
        return self._pruning == "size"

    def _takes_date_parts(self) -> bool:
        return self._chooses_size() if self.date_parts == "auto" else self.date_parts

    def _depth(self) -> int | None:
        return _GIVEN_DEPTH if self.max_depth == "auto" else self.max_depth

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.cv is not None and self.validation is not None:
            raise ValueError("Give cv or validation, not both.")
        if self.pruning in ("min", "1se") and self.cv is None and self.validation is None:
            raise ValueError(f"pruning={self.pruning!r} needs cv or validation, such as cv=10.")

    def _request_options(self, roles: Roles) -> dict[str, Any]:
        options = super()._request_options(roles)
        for role, given in (("fold", self.cv), ("validation", self.validation)):
            if isinstance(given, str):
                options["extras"] = options.get("extras", {}) | {role: roles.assign(role, given)}
        if not (integer(2) | COLUMN | NONE).accepts(self.cv) and not roles.source.in_memory:
            raise ValueError(
                "A splitter or index pairs need a table in memory. Give cv a number of folds, or "
                "the name of a column."
            )
        if any(given is not None for given in (self.cv, self.validation, self._pruning)):
            options["keep_raw"] = True
        return options

    def _settings(self, dataset: Dataset) -> Settings:
        return super()._settings(dataset).replace(n_ranked=1 + self.max_competitors)

    def _grow(
        self, dataset: Dataset, samples: Sequence[Sample], progress: Progress
    ) -> list[dict[str, Any]]:
        plain = len(samples) == 1 and type(samples[0]) is Sample
        validation = validation_fold(self.validation, dataset, samples[0].seed)
        weighed = Training(fold=validation) if plain and validation else Sample()
        settings, state = self._weighing(dataset, self._settings(dataset), weighed)
        if self.cp is not None:
            settings = settings.replace(needs_gain=True)
        if self.cp and plain and not self.max_leaf_nodes and not self._objective.uses_medians:
            settings = self._stop_early(dataset, settings, state, weighed)
        if sizing := self._pruning == "size":
            depth = _DEEPEST[dataset.schema.is_small]
            settings = settings.replace(max_depth=depth, max_leaf_nodes=_MOST_LEAVES)

        def settings_for(table: Dataset) -> Settings:
            own = settings if table.schema.bins is dataset.schema.bins else self._settings(table)
            return settings.replace(
                max_features=own.max_features,
                search_options=own.search_options,
                directions=own.directions,
            )

        chosen = sizing and not settings.criterion.uses_medians
        shrinkage = (None if chosen else 0.0) if self.shrinkage == "auto" else float(self.shrinkage)
        rules = self.cp, self.ccp_alpha, self.cv, self.validation, self._pruning, shrinkage
        assess = self._with_state(**state)._assess
        freedom = find_freedom(self, dataset.schema)
        fitted = Validator(dataset, settings_for, assess, progress, *rules, freedom).fit(samples)
        return [
            state
            | {name: value for name, value in own.tree.state().items() if value is not None}
            | ({"validation_seed_": sample.seed} if validation else {})
            | ({"shrinkage_": own.shrinkage} if own.shrinkage else {})
            | ({"set_aside_": list(own.set_aside)} if own.set_aside else {})
            for own, sample in zip(fitted, samples, strict=True)
        ]

    def _stop_early(
        self, dataset: Dataset, settings: Settings, state: dict[str, Any], sample: Sample
    ) -> Settings:
        """No split can pay for itself in a node whose whole risk is below the price of a leaf."""
        assert self.cp is not None
        totals, n_classes = weigh(dataset, sample, self._objective.power), dataset.schema.n_classes
        if not n_classes:
            return settings.replace(min_risk=self.cp * totals[1] / (totals[0] or 1))
        totals = totals * state.get("class_weights_", 1)
        costs = regrets(state.get("losses_", 1 - np.eye(n_classes)))
        costs = costs * state.get("prior_factors_", np.ones(n_classes))[:, None]
        risk = (totals @ costs).min() / (totals.sum() or 1)
        return settings.replace(costs=costs, min_risk=self.cp * risk)


class DecisionTreeClassifier(Classifier, DecisionTree):
    """A classification tree whose splits are the exact best, on data of any size.

    {parameters}

    Examples
    --------
    >>> table = {"age": [4, 9, 30, 41], "saved": ["yes", "yes", "no", "no"]}
    >>> DecisionTreeClassifier().fit(table, "saved").predict({"age": [7, 50]}).tolist()
    ['yes', 'no']
    """

    criterion: str = CLASS_CRITERION
    priors: Any = param(
        None,
        BY_CLASS | one_of("equal") | NONE,
        "Each class's share of the population, if that is not its share of the rows.",
    )
    loss_matrix: Any = param(
        None,
        BY_CLASS | NONE,
        "The cost of each decision, as loss_matrix[true][predicted]; a profit is a negative loss. "
        "It steers splits, predictions and pruning.",
    )

    def _priors(self) -> np.ndarray | None:
        labels = plain_labels(self.classes_).tolist()
        return None if self.priors is None else class_priors(self.priors, labels)

    def _weighing(
        self, dataset: Dataset, settings: Settings, sample: Sample
    ) -> tuple[Settings, dict[str, Any]]:
        settings, state = super()._weighing(dataset, settings, sample)
        if self.priors is None and self.loss_matrix is None:
            return settings, state
        totals = weigh(dataset, sample) * state.get("class_weights_", 1)
        labels = plain_labels(self.classes_).tolist()
        shares, altered = totals / (totals.sum() or 1), np.ones(len(totals))
        if (priors := self._priors()) is not None:
            altered = state["prior_factors_"] = priors / np.where(shares > 0, shares, 1)
        if self.loss_matrix is not None:
            state["losses_"] = class_losses(self.loss_matrix, labels)
            # Breiman's altered priors: a class counts by the total cost of mistaking it.
            altered = altered * (regrets(state["losses_"]).sum(axis=1) if len(totals) > 1 else 1)
        return settings.replace(split_weights=altered / (altered @ shares or 1)), state


class DecisionTreeRegressor(Regressor, DecisionTree):
    """A regression tree whose splits are the exact best, on data of any size.

    {parameters}

    Examples
    --------
    >>> table = {"rooms": [1, 2, 5, 6], "rent": [500, 700, 1500, 1700]}
    >>> DecisionTreeRegressor(max_depth=1).fit(table, "rent").predict({"rooms": [3]}).tolist()
    [600.0]
    """

    criterion: str = NUMBER_CRITERION
    prior_events: float = param(
        0.0,
        number(0),
        "For 'poisson': each node's rate is as if it had this many more events, at the overall "
        "rate, and a split may then leave a branch with none of its own. rpart's default is 1.",
    )
