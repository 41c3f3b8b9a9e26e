"""Gives the editor's table the derived columns that its tree and its searches need.

A fit puts ranks in the place of a category with many levels. The editor needs both: the levels, to
route and count rows by a tree's sets, and the ranks, so that a search cannot fit noise in them.
"""

from dataclasses import replace

import numpy as np

from dtree.data.bins import keys_of, quantile_bins
from dtree.data.columns.column import is_missing
from dtree.data.schema import MAX_ORDERED_LEVELS
from dtree.derive.sampling import sample_rows
from dtree.derive.stage import Derivation, DerivedColumn, derive
from dtree.derive.target_means import fold_ranks, rank_levels
from dtree.editor.rows.rank_cuts import FoldRanks
from dtree.engine.dataset import Dataset
from dtree.grow.plan import Sample
from dtree.tree.features import Feature

_SAMPLED_ROWS, _N_BINS = 100_000, 255


def with_derived(
    dataset: Dataset, fitted: tuple[Feature, ...], counted: Sample, most: int | None
) -> tuple[Dataset, FoldRanks]:
    """Its features are the plain ones, then the tree's derived ones, then the ranks of the
    categories with over `most` levels."""
    schema = dataset.schema
    ranked = tuple(
        i
        for i, own in enumerate(schema.features)
        if own.kind == "nominal"
        and (len(own.levels) > MAX_ORDERED_LEVELS or most)
        and (len(own.levels) > (most or 0) or own.pooled_rows)
    )
    ranks = rank_levels(replace(dataset, schema=replace(schema, ranked=ranked)), counted, False)
    own = Derivation([_column_of(dataset, feature) for feature in fitted if feature.recipe])
    table = derive(dataset, [own, ranks])
    schema = replace(table.dataset.schema, features=table.features, ranked=ranked)
    first = len(table.features) - len(ranks.columns)
    return replace(table.dataset, schema=schema), dict(enumerate(fold_ranks(ranks), first))


def _column_of(dataset: Dataset, feature: Feature) -> DerivedColumn:
    assert feature.recipe is not None
    sources = [dataset.schema.features[i] for i in feature.recipe.sources]
    if not feature.recipe.suits(feature, sources):
        names = ", ".join(repr(source.name) for source in sources)
        raise ValueError(
            f"{feature.name!r} needs {names} in the type that the model was fitted on."
        )
    if feature.is_category:
        return DerivedColumn(feature, np.arange(len(feature.levels)))
    values = feature.recipe.values(sample_rows(dataset, _SAMPLED_ROWS, feature.recipe.sources)[2])
    ordered = np.sort(values[~is_missing(values)])
    top = int(keys_of(ordered).max(initial=0))
    return DerivedColumn(feature, quantile_bins(ordered, _N_BINS, feature), top)
