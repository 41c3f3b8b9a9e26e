"""Quinlan's trees, which give a category a branch for every level."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dtree.criteria import Entropy
from dtree.data.levels import MAX_LEVELS
from dtree.data.sources.roles import Roles
from dtree.engine.dataset import Dataset
from dtree.engine.progress import Progress
from dtree.estimators.arguments.parameters import (
    BOOLEAN,
    NONE,
    Rule,
    fixed,
    integer,
    number,
    one_of,
    param,
)
from dtree.estimators.single import SingleTree
from dtree.estimators.tasks import Classifier
from dtree.grow.kinds.quinlan import collapse_useless, lower_thresholds
from dtree.grow.plan import Sample
from dtree.grow.planning import warn_unless_frequencies
from dtree.grow.trees import grow
from dtree.pruning.c45.error_based import prune_by_error
from dtree.splits.per_feature.quinlan import TOLERANCE, QuinlanSearch
from dtree.splits.per_feature.search import most_values
from dtree.splits.settings import UNLIMITED, Settings
from dtree.tree.tree import Tree

# A category with this many levels for each row gains much by chance, and would skew the average.
_MANY_LEVELS = 0.3
_CONFIDENCE = Rule(lambda v: number(0, 0.5).accepts(v) and v > 0, "a number above 0, up to 0.5")


class QuinlanTree(Classifier, SingleTree):
    max_depth: int | None = param(
        None, integer(1) | NONE, "The most splits from the root to a leaf."
    )
    criterion: str = fixed("entropy")  # The unit of the tree's gains and impurities.
    max_bins: int | None = fixed(None)
    max_exact_levels: int | None = fixed(None)
    date_parts: bool = fixed(False)
    monotonic_cst: Any = fixed(None)

    def _request_options(self, roles: Roles) -> dict[str, Any]:
        return super()._request_options(roles) | {"keep_unused_levels": True}

    def _settings_for(self, dataset: Dataset, by_level: np.ndarray, **options: Any) -> Settings:
        schema = dataset.schema
        return Settings(
            criterion=Entropy(),
            search=QuinlanSearch,
            search_options={
                "by_level": by_level,
                "max_branches": (np.diff(schema.bins.start) - 1)[by_level].max(initial=2),
                "most_values": most_values(schema),
                "margin": TOLERANCE,
                **options,
            },
            max_depth=min(self.max_depth or UNLIMITED, UNLIMITED),
            n_ranked=1 + self.max_competitors,
            class_weights=self._class_weights(dataset),
        )

    def _grow(
        self, dataset: Dataset, samples: Sequence[Sample], progress: Progress
    ) -> list[dict[str, Any]]:
        settings, state = self._weighing(dataset, self._settings(dataset), Sample())
        trees = self._grow_trees(dataset, settings, samples, progress)
        return [{"tree_": tree, **state} for tree in trees]

    def _grow_trees(
        self, dataset: Dataset, settings: Settings, samples: Sequence[Sample], progress: Progress
    ) -> list[Tree]:
        return grow(dataset, settings, samples, progress)


class C45Classifier(QuinlanTree):
    """C4.5, release 8: gain ratio, fractional missing values and error-based pruning.

    {parameters}

    Examples
    --------
    >>> table = {"sky": ["sun", "rain", "cloud"] * 4, "play": ["yes", "no", "yes"] * 4}
    >>> C45Classifier().fit(table, "play").get_n_leaves()
    3
    """

    confidence: float | None = param(
        0.25, _CONFIDENCE | NONE, "The lower it is, the more is pruned. None prunes nothing."
    )
    min_samples_leaf: float = param(
        2, number(0), "The weight that at least two branches of a split must have."
    )
    subtree_raising: bool = param(
        True, BOOLEAN, "Whether pruning may put a node's heaviest branch in its place."
    )
    missing: str = fixed("fractional")
    fill_value: Any = fixed(None)

    def _settings(self, dataset: Dataset) -> Settings:
        warn_unless_frequencies(dataset, "C4.5")
        schema = dataset.schema
        by_level = np.array([feature.kind in ("nominal", "boolean") for feature in schema.features])
        many = by_level & (np.diff(schema.bins.start) - 1 >= _MANY_LEVELS * schema.n_used)
        options = {"least_weight": self.min_samples_leaf, "averaged": ~many | many.all()}
        return self._settings_for(dataset, by_level, **options)

    def _grow_trees(
        self, dataset: Dataset, settings: Settings, samples: Sequence[Sample], progress: Progress
    ) -> list[Tree]:
        trees = super()._grow_trees(dataset, settings, samples, progress)
        weights = settings.class_weights
        trees = lower_thresholds(dataset, list(map(collapse_useless, trees)), samples, weights)
        if self.confidence is not None:
            progress.stage("Pruning")
            trees = prune_by_error(
                dataset, trees, samples, weights, self.confidence, self.subtree_raising
            )
        return trees


class ID3Classifier(QuinlanTree):
    """ID3: information gain on categories, a branch for every level, and no pruning.

    {parameters}

    Examples
    --------
    >>> table = {"sky": ["sun", "rain", "cloud"], "play": ["yes", "no", "yes"]}
    >>> ID3Classifier().fit(table, "play").predict({"sky": ["rain"]}).tolist()
    ['no']
    """

    missing: str = param(
        "majority",
        one_of("majority", "fractional", "stop", "impute", "drop"),
        "What a split does with a row that has no value: send it to the heaviest branch; share it "
        "among the branches; keep it in the node; fill in the mode; or leave it out of fitting.",
    )

    def _settings(self, dataset: Dataset) -> Settings:
        features = dataset.schema.features
        for feature in features:
            if not (feature.is_category or feature.kind in ("boolean", "empty")):
                raise ValueError(
                    f"ID3 splits only on categories, but column {feature.name!r} is numeric "
                    f"({feature.kind}). List it in categorical_features, leave it out of features, "
                    "or use C45Classifier."
                )
            if feature.kind == "ordered" and len(feature.levels) > MAX_LEVELS:
                raise ValueError(
                    f"Column {feature.name!r} has {len(feature.levels):,} levels, and ID3 makes at "
                    f"most {MAX_LEVELS:,} branches. Use C45Classifier, which cuts it in two."
                )
        return self._settings_for(dataset, np.ones(len(features), bool))
