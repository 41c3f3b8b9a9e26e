"""Chooses the derived columns of a fit."""

from dtree.derive.dates import date_parts
from dtree.derive.stage import Derived, derive
from dtree.derive.target_means import rank_levels
from dtree.engine.dataset import Dataset
from dtree.grow.plan import Sample


def prepare(dataset: Dataset, counted: Sample, *, for_ensemble: bool = False) -> Derived:
    """Only the targets of the rows `counted` shape the columns."""
    ranks = rank_levels(dataset, counted, with_counts=for_ensemble)
    return derive(dataset, [ranks, date_parts(dataset.schema)])
