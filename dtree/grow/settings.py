"""From a tree's parameters to the plan that grows it."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dtree.data.schema import Schema
from dtree.engine.dataset import Dataset
from dtree.grow.frontier import Frontier
from dtree.grow.plan import Plan, Sample, Searcher
from dtree.splits import criteria
from dtree.splits.criteria import Rules
from dtree.splits.search import Search
from dtree.splits.statistics import SQUARES, SUM, WEIGHT, decode, plan_layout
from dtree.tree.tree import HEAVIEST, SPREAD, STAY

UNLIMITED = 2**31 - 1
_FALLBACKS = {"fractional": SPREAD, "stop": STAY}


@dataclass(frozen=True)
class Settings:
    """How to grow, in the units that users think in. Rules for missing values are the schema's."""

    criterion: int
    search: type[Search] = Search
    search_options: dict[str, Any] = field(default_factory=dict)
    max_depth: int | None = None
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    min_weight_leaf: float = 0.0
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    min_relative_decrease: float = 0.0
    min_path_worth: float = -np.inf
    needs_gain: bool = False
    needs_squares: bool = False  # Whether a regression's bins hold squares even if not exact.
    max_features: int | None = None
    random_cuts: bool = False
    rows_to_rank_level: int = 0
    max_competitors: int = 0
    max_surrogates: int = 0
    largest_factor: int = 1  # The most that a sample multiplies a row's weight by.
    class_weights: np.ndarray | None = None
    split_weights: np.ndarray | None = None  # Further factors for the classes, in the search only.
    costs: np.ndarray | None = None  # (true, predicted) risk per unit of class weight.
    min_risk: float = 0.0  # Per unit of the root's weight.


def make_plan(schema: Schema, settings: Settings) -> Plan:
    missing, n_features = schema.request.missing, len(schema.features)
    layout = plan_layout(
        schema,
        factors=(1, settings.largest_factor),
        spreads=missing == "fractional",
        with_bounds=schema.is_exact or settings.needs_squares,
    )
    if settings.class_weights is not None:
        layout = layout.reweighted(settings.class_weights)
    squared_scale = 1.0 if schema.n_classes else layout.target_scale
    max_leaves = min(settings.max_leaf_nodes or 0, schema.n_used)
    shared = {"small": schema.is_small, "max_features": n_features, "fallback": STAY}
    rules = Rules(
        **shared
        | {
            "criterion": settings.criterion,
            "exact": schema.is_exact and not settings.random_cuts,
            "learn_missing": missing == "learn",
            "fallback": _FALLBACKS.get(missing, HEAVIEST),
            "n_ranked": min(1 + settings.max_competitors, n_features),
            "max_features": min(settings.max_features or n_features, n_features),
            "random_cuts": settings.random_cuts,
            "rows_to_rank_level": settings.rows_to_rank_level,
            "needs_gain": settings.needs_gain or settings.criterion == criteria.MISCLASSIFICATION,
            "max_depth": min(settings.max_depth or UNLIMITED, (max_leaves or UNLIMITED) - 1),
            "min_rows_split": settings.min_samples_split,
            "min_rows_leaf": settings.min_samples_leaf,
            "min_weight_leaf": settings.min_weight_leaf,
            "max_leaves": max_leaves,
            "min_path_worth": settings.min_path_worth,
            "min_gain": settings.min_impurity_decrease * squared_scale * squared_scale,
            "min_risk": settings.min_risk * squared_scale * squared_scale,
            "min_relative_gain": settings.min_relative_decrease,
            "costs": np.empty((0, 0)) if settings.costs is None else settings.costs,
        }
    )
    scored = layout if settings.split_weights is None else layout.reweighted(settings.split_weights)
    surrogate = None
    if missing == "surrogate" and settings.max_surrogates:
        weights = np.ones(1) if settings.class_weights is None else settings.class_weights
        surrogate = Searcher(
            plan_layout(
                schema, n_classes=2, factors=(*weights, *weights * settings.largest_factor)
            ),
            Rules(
                **shared,
                criterion=criteria.AGREEMENT,
                exact=schema.is_exact and schema.is_small,
                n_ranked=1 + settings.max_surrogates,  # The primary's own feature ranks too.
                needs_gain=True,
                min_rows_leaf=2,
            ),
        )
    primary = Searcher(scored, rules, settings.search, settings.search_options)
    return Plan(
        schema, primary, surrogate, layout, settings.class_weights, settings.largest_factor > 1
    )


def warn_unless_frequencies(dataset: Dataset, method: str) -> None:
    """Weights that are not whole can stand for counts only if they average about 1."""
    schema = dataset.schema
    if schema.whole_weights:
        return
    mean = weigh(dataset, Sample())[: max(schema.n_classes, 1)].sum() / schema.n_used
    if not 0.5 <= mean <= 2:
        warnings.warn(
            f"{method} counts a row of weight w as w rows, but these weights are not whole and "
            f"average {mean:.3g}. Unless they are counts, divide them by their mean.",
            stacklevel=2,
        )


def weigh(dataset: Dataset, sample: Sample) -> np.ndarray:
    """A sample's weight of each class or, for regression, its weight and its sum of squares."""
    plan = make_plan(dataset.schema, Settings(criteria.GINI))
    planted = dataset.in_lanes(lambda: Frontier(dataset, plan, [sample]).outcome())
    values = decode(plan.layout, planted.totals)[1][0]
    if dataset.schema.n_classes:
        return values
    scatter = values[SQUARES] - values[SUM] ** 2 / values[WEIGHT]
    return np.array([values[WEIGHT], scatter / plan.layout.target_scale / plan.layout.target_scale])
