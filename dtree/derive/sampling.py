"""Some of a table's rows, the same whatever its partitions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dtree.engine.dataset import Dataset, Shard
from dtree.native.numerics import hashes


def sample_rows(
    dataset: Dataset, n_rows: int, features: Sequence[int] = ()
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """The codes, targets and these features' values, of at most so many rows in a random order."""
    stride = -(-dataset.schema.n_rows // n_rows)
    lots, *arrays = dataset.reduce(_sample, _join, stride, tuple(features))
    order = np.argsort(lots)
    codes, targets, *values = (array[order] for array in arrays)
    return codes, targets.astype(float), values


def _join(parts: list[list[np.ndarray]]) -> list[np.ndarray]:
    return list(map(np.concatenate, zip(*parts, strict=True)))


def _sample(shard: Shard, stride: int, features: Sequence[int]) -> list[np.ndarray]:
    """One row is drawn from each stretch of the table."""
    parts = []
    whole: Any = (shard.block.start + shard.start, shard.encoded, [])
    for start, encoded, raw in shard.runs() if features else [whole]:
        stretches = np.arange(start // stride, (start + len(encoded.used)) // stride + 1)
        lots = hashes(1, stretches)
        rows = stretches * stride + lots % stride - start
        kept = (rows >= 0) & (rows < len(encoded.used))
        kept[kept] = encoded.used[rows[kept]]
        targets = encoded.labels if len(encoded.labels) else encoded.targets
        arrays = [encoded.codes, targets, *(raw[i] for i in features)]
        parts.append([lots[kept], *(array[rows[kept]] for array in arrays)])
    return _join(parts)
