"""Tells codes from quantities, among whole numbers that a table holds as text."""

import numpy as np

from dtree.data.columns.column import is_missing
from dtree.derive.sampling import sample_rows
from dtree.derive.target_means import between_levels
from dtree.engine.dataset import Dataset

_SAMPLED_CELLS, _MOST_CLASSES = 2**21, 4


def find_codes(dataset: Dataset) -> set[str]:
    """The columns whose values differ in the target, but say nothing of the next value's.

    A quantity's neighbouring values have nearly the same mean, so the covariance of neighbours'
    means is nearly their variance. For codes it is about zero.
    """
    schema, found = dataset.schema, set()
    if not (places := schema.possible_codes):
        return set()
    _, targets, columns = sample_rows(dataset, _SAMPLED_CELLS // (len(places) + 8), places)
    classes = np.argsort(-schema.class_rows, kind="stable")[:_MOST_CLASSES]
    ranks = np.searchsorted(np.sort(targets), targets) / len(targets)
    for place, column in zip(places, columns, strict=True):
        known = ~is_missing(column)
        _, levels, rows = np.unique(column[known], return_inverse=True, return_counts=True)
        if len(rows) <= (schema.request.max_exact_levels or 0):
            continue
        variance = covariance = 0.0
        for output in [targets[known] == own for own in classes] or [ranks[known]]:
            sums = [np.bincount(levels, (output - output.mean()) ** power) for power in (1, 2, 4)]
            if between := between_levels(rows, rows, sums[0], sums[1], sums[2]):
                say = 1 / np.sqrt((rows[1:] + 10) * (rows[:-1] + 10))
                covariance += say @ (sums[0][1:] * sums[0][:-1]) / (say @ (rows[1:] * rows[:-1]))
                variance += between
        found |= {schema.features[place].name} if covariance < variance / 3 else set()
    return found
