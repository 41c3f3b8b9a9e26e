"""From a tree's parameters to the plan that grows it."""

import warnings

import numpy as np

from dtree.criteria import Criterion, Gini, SquaredError
from dtree.criteria.majority import Agreement
from dtree.criteria.tweedie import Tweedie
from dtree.data.schema import Schema
from dtree.engine.dataset import Dataset
from dtree.grow.level_wise.frontier import Frontier
from dtree.grow.plan import Plan, Sample, Searcher
from dtree.histogram.deviance import deviances
from dtree.histogram.layout import SQUARES, SUM, WEIGHT, decode, plan_layout, scaled_error
from dtree.splits.settings import UNLIMITED, Settings
from dtree.tree.tree import HEAVIEST, SPREAD, STAY

_FALLBACKS = {"fractional": SPREAD, "stop": STAY}


def make_plan(schema: Schema, settings: Settings) -> Plan:
    missing, n_features, criterion = (
        schema.request.missing,
        len(schema.features),
        settings.criterion,
    )
    layout = plan_layout(
        schema,
        factors=(1, settings.largest_factor),
        spreads=missing == "fractional",
        with_bounds=schema.is_exact or criterion.needs_squares,
        power=criterion.power,
    )
    if settings.class_weights is not None:
        layout = layout.reweighted(settings.class_weights)
    scale, max_leaves = layout.target_scale, min(settings.max_leaf_nodes, schema.n_used)
    lowest, highest = ((limit - layout.centre) * scale for limit in settings.value_limits)
    if layout.n_classes:  # A search follows the share of the first class, and not the second.
        lowest, highest = 1 - highest, 1 - lowest
    scaled = settings.replace(
        criterion=criterion.replace(reference=layout.reference) if layout.power else criterion,
        directions=-settings.directions if layout.n_classes else settings.directions,
        lowest=lowest,
        highest=highest,
        exact=schema.is_exact and not settings.random_cuts,
        small=schema.is_small,
        learn_missing=missing == "learn",
        fallback=_FALLBACKS.get(missing, HEAVIEST),
        n_ranked=min(settings.n_ranked, n_features),
        max_features=min(settings.max_features, n_features),
        needs_gain=settings.needs_gain or criterion.needs_gain,
        max_depth=min(settings.max_depth, (max_leaves or UNLIMITED) - 1),
        max_leaf_nodes=max_leaves,
        min_impurity_decrease=scaled_error.py_func(
            settings.min_impurity_decrease, scale, layout.power
        ),
        min_risk=scaled_error.py_func(settings.min_risk, scale, layout.power),
    )
    scored = layout if settings.split_weights is None else layout.reweighted(settings.split_weights)
    wants_surrogates = missing == "surrogate" and settings.max_surrogates
    surrogate = _surrogate_searcher(schema, settings) if wants_surrogates else None
    return Plan(schema, Searcher(scored, scaled), surrogate, layout)


def _surrogate_searcher(schema: Schema, primary: Settings) -> Searcher:
    weights = np.ones(1) if primary.class_weights is None else primary.class_weights
    layout = plan_layout(schema, n_classes=2, factors=(*weights, *weights * primary.largest_factor))
    settings = Settings(
        criterion=Agreement(),
        for_surrogates=True,
        directions=primary.directions,
        exact=schema.is_exact and schema.is_small,
        small=schema.is_small,
        fallback=STAY,
        n_ranked=1 + primary.max_surrogates,  # The primary's own feature ranks too.
        needs_gain=True,
        min_samples_leaf=2,
    )
    return Searcher(layout, settings)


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


def weigh(dataset: Dataset, sample: Sample, power: float = 0.0) -> np.ndarray:
    """A sample's weight of each class or, for regression, its weight, its sum of squares or
    deviance of this power, and its mean."""
    regression: Criterion = Tweedie(power=power) if power else SquaredError()
    criterion = Gini() if dataset.schema.n_classes else regression
    plan = make_plan(dataset.schema, Settings(criterion=criterion))
    planted = dataset.with_recovery(lambda: Frontier(dataset, plan, [sample]).outcome())
    values = decode(plan.layout, planted.totals)[1][0]
    if dataset.schema.n_classes:
        return values
    layout, weight, mean = plan.layout, values[WEIGHT], values[SUM] / (values[WEIGHT] or 1)
    scatter = values[SQUARES] - weight * deviances(power, mean, layout.reference)[0]
    scatter = scaled_error.py_func(scatter, 1 / layout.target_scale, power)
    return np.array([weight, scatter, mean / layout.target_scale + layout.centre])
