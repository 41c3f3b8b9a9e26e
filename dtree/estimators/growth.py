"""The parameters that shape one tree, whether it stands alone or in an ensemble."""

import math
from typing import Any

from dtree import criteria
from dtree.criteria.base import GAIN, LOGWORTH
from dtree.data.sources.roles import Roles
from dtree.engine.dataset import Dataset
from dtree.estimators.arguments.parameters import (
    BOOLEAN,
    FRACTION,
    NONE,
    features_to_draw,
    fixed,
    integer,
    named_in,
    number,
    one_of,
    param,
)
from dtree.estimators.arguments.sketching import SPACES, asked_for, check_sketching, named_spaces
from dtree.estimators.base import Model
from dtree.grow.kinds.absolute import with_median_search
from dtree.grow.kinds.multiway import with_multiway_search
from dtree.grow.plan import Sample
from dtree.grow.planning import warn_unless_frequencies, weigh
from dtree.splits.settings import UNLIMITED, Settings
from dtree.tree.monotonic import directions_of

CLASS_CRITERION = param(
    "gini",
    named_in(criteria.CLASSIFICATION),
    "What a split is judged by: the impurity that it removes, its gain ratio, or the logworth of "
    "Pearson's chi-square test.",
)
NUMBER_CRITERION = param(
    "squared_error",
    named_in(criteria.REGRESSION),
    "What a split is judged by: the error that it removes, or the logworth of the F test. "
    "'poisson' is for counts, 'gamma' for costs, 'tweedie' for costs with zeros, and 'quantile' "
    "is the pinball loss.",
)


class Growth(Model):
    criterion: str = fixed()
    max_depth: int | None = param(10, integer(1) | NONE, "The most splits from the root to a leaf.")
    min_samples_split: float = param(
        2, integer(2) | FRACTION, "The fewest rows in a node that is split, or their share of all."
    )
    min_samples_leaf: float = param(
        1, integer(1) | FRACTION, "The fewest rows in a leaf, or their share of all."
    )
    min_weight_fraction_leaf: float = param(
        0.0, number(0, 0.5), "The least share of all the weight that a leaf must have."
    )
    max_leaf_nodes: int | None = param(
        None, integer(2) | NONE, "The most leaves. The splits that gain most are made first."
    )
    min_impurity_decrease: float = param(
        0.0, number(0), "The least that a split must lower the whole tree's mean impurity."
    )
    min_relative_decrease: float = param(
        0.0, number(0, 1), "The least share of its own node's impurity that a split must remove."
    )
    max_features: Any = param(
        None,
        integer(1) | FRACTION | one_of("sqrt", "log2") | NONE,
        "How many features, drawn at random, each node tries; by default, all.",
    )
    max_terms: int = param(
        1, integer(1, 3), "The most numeric columns in a split such as debt - 0.27 × income < -900."
    )
    distance_features: Any = param(
        None,
        SPACES | NONE,
        "Lists of numeric columns, in each of which a split may ask whether a row is within a "
        "distance of a point. A dict gives each column's scale. A latitude and a longitude are "
        "read in kilometres.",
    )
    max_surrogates: int = param(5, integer(0, 100), "With missing='surrogate', the most per node.")
    max_branches: int = param(2, integer(2, 100), "The most branches of a split.")
    exhaustive_limit: int = param(
        5000,
        integer(0),
        "Up to this many ways to divide a feature among three or more branches are all tried. "
        "Above it, groups are merged and then moved.",
    )
    min_logworth: float = param(
        0.7, number(0), "With criterion='logworth', the least adjusted -log10(p) of a split."
    )
    kass_adjustment: bool = param(
        True, BOOLEAN, "Whether a p-value is multiplied by the number of its feature's splits."
    )
    depth_adjustment: bool = param(
        True, BOOLEAN, "Whether a p-value is multiplied by each ancestor's number of branches."
    )

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_sketching(self)
        if self.max_branches > 2 and self.missing == "surrogate":
            raise ValueError(
                "Surrogates imitate two-way splits. Use max_branches=2, or change missing."
            )
        if self._objective.uses_medians and self.max_branches > 2:
            raise ValueError(
                f"criterion={self.criterion!r} makes two-way splits. Use max_branches=2."
            )
        if self._objective.uses_medians and self.missing == "fractional":
            raise ValueError(
                f"criterion={self.criterion!r} cannot take missing='fractional': an average of "
                "medians is no median. Use another rule for missing."
            )

    def _request_options(self, roles: Roles) -> dict[str, Any]:
        raw = {"keep_raw": True} if self._objective.uses_medians or asked_for(self) else {}
        return super()._request_options(roles) | raw | {"spaces": named_spaces(self, roles)}

    def _depth(self) -> int | None:
        return self.max_depth

    def _settings(self, dataset: Dataset) -> Settings:
        n_rows, n_features = dataset.schema.n_used, len(dataset.schema.features)

        def rows(given: float) -> int:
            return (
                math.ceil(given * n_rows)
                if FRACTION.accepts(given)
                else min(int(given), n_rows + 1)
            )

        class_weights, least_weight = self._class_weights(dataset), 0.0
        if self.min_weight_fraction_leaf:
            totals = weigh(dataset, Sample())[: max(dataset.schema.n_classes, 1)]
            totals = totals if class_weights is None else totals * class_weights
            least_weight = self.min_weight_fraction_leaf * totals.sum()
        named = criteria.CLASSIFICATION if dataset.schema.n_classes else criteria.REGRESSION
        objective = self._objective
        options: dict[str, Any] = {"allows_zero": True} if objective.prior_events else {}
        criterion = named[self.criterion](
            power=objective.power, quantile=objective.quantile, **options
        )
        settings = Settings(
            criterion=criterion,
            directions=directions_of(dataset.schema.features, self._constraints),
            max_depth=min(self._depth() or UNLIMITED, UNLIMITED),
            min_samples_split=rows(self.min_samples_split),
            min_samples_leaf=rows(self.min_samples_leaf),
            min_weight_leaf=least_weight,
            max_leaf_nodes=min(self.max_leaf_nodes or 0, UNLIMITED),
            min_impurity_decrease=self.min_impurity_decrease,
            min_relative_decrease=self.min_relative_decrease,
            max_features=features_to_draw(self.max_features, n_features),
            max_surrogates=self.max_surrogates,
            class_weights=class_weights,
        )
        if criterion.uses_medians:
            return with_median_search(settings, dataset.schema)
        if self.max_branches == 2 and criterion.ranking == GAIN:
            return settings
        if criterion.ranking == LOGWORTH:
            warn_unless_frequencies(dataset, "criterion='logworth'")
        return with_multiway_search(
            settings,
            dataset.schema,
            max_branches=self.max_branches,
            exhaustive_limit=self.exhaustive_limit,
            min_logworth=self.min_logworth,
            kass_adjustment=self.kass_adjustment,
            depth_adjustment=self.depth_adjustment,
        )
