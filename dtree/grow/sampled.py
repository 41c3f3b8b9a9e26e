"""A sample's rows, with their raw values, for passes that follow growth."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dtree.data.blocks import Encoded
from dtree.engine.dataset import Shard
from dtree.grow.plan import Sample


class SampledRun(NamedTuple):
    encoded: Encoded
    columns: list[np.ndarray]
    weights: np.ndarray  # 0 for a row that is not in the sample.


def sampled_runs(
    shard: Shard, sample: Sample, class_weights: np.ndarray | None = None
) -> Iterator[SampledRun]:
    for start, encoded, columns in shard.runs():
        weights = encoded.row_weights()
        if (factors := sample.factors(encoded, start)) is not None:
            weights *= factors
        if class_weights is not None:
            weights *= class_weights[encoded.labels]
        yield SampledRun(encoded, columns, weights)
