"""The rows that a sketch is drawn on. They are chosen by position, so partitions do not matter."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dtree.data.columns.column import is_missing
from dtree.data.schema import Schema
from dtree.engine.dataset import Dataset, Shard
from dtree.grow.plan import Sample
from dtree.grow.sampled import sampled_runs
from dtree.native.numerics import hashes

_MOST_ROWS, _FEWEST_ROWS, _MOST_CELLS = 40_000, 2000, 2**21
_SALT = 0x5CE7C4


class Drawn(NamedTuple):
    lots: np.ndarray  # Each row's hash, which they are sorted by.
    codes: np.ndarray
    targets: np.ndarray  # Labels or numbers.
    weights: np.ndarray
    shares: np.ndarray  # The rows that each stands for.
    numbers: np.ndarray  # (rows, columns asked for), NaN where missing.


def class_rates(class_rows: np.ndarray, n_rows: int) -> np.ndarray:
    """The share of each class to keep. Rare classes keep more, by the square root of their rows."""
    if class_rows.sum() <= n_rows:
        return np.ones(len(class_rows))
    roots = np.sqrt(class_rows)
    return np.minimum(n_rows / roots.sum() / roots.clip(1), 1)


def strides_of(schema: Schema) -> np.ndarray:
    """By class, or for all of a regression: one row in this many is drawn."""
    n_rows = min(max(_MOST_CELLS // len(schema.features), _FEWEST_ROWS), _MOST_ROWS)
    rows = schema.class_rows if schema.n_classes else np.array([schema.n_used])
    return np.rint(1 / class_rates(rows, n_rows)).astype(np.int64)


def draw(
    dataset: Dataset, sample: Sample, class_weights: np.ndarray | None, columns: Sequence[int]
) -> Drawn:
    strides = strides_of(dataset.schema)
    drawn = dataset.reduce(_draw_shard, _join, sample, class_weights, strides, tuple(columns))
    order = np.argsort(drawn.lots)
    return Drawn(*(array[order] for array in drawn))


def _join(parts: list[Drawn]) -> Drawn:
    return Drawn(*map(np.concatenate, zip(*parts, strict=True)))


def _draw_shard(
    shard: Shard,
    sample: Sample,
    class_weights: np.ndarray | None,
    strides: np.ndarray,
    columns: Sequence[int],
) -> Drawn:
    parts, start = [], shard.block.start + shard.start
    for encoded, raw, weights in sampled_runs(shard, sample, class_weights):
        lots = hashes(sample.seed ^ _SALT, start + np.arange(len(weights)))
        own = strides[encoded.labels] if len(encoded.labels) else strides.repeat(len(lots))
        rows = np.flatnonzero((weights > 0) & ((lots & 0xFFFFFFFF) * own < 2**32))
        factors, start = sample.factors(encoded, start), start + len(lots)
        numbers = np.empty((len(rows), len(columns)))
        for i, values in enumerate(raw[column][rows] for column in columns):
            numbers[:, i] = np.where(is_missing(values), np.nan, values)
        parts.append(
            Drawn(
                lots[rows],
                encoded.codes[rows],
                (encoded.labels if len(encoded.labels) else encoded.targets)[rows],
                encoded.weights[rows] if len(encoded.weights) else np.ones(len(rows)),
                own[rows] * (1.0 if factors is None else factors[rows].astype(float)),
                numbers,
            )
        )
    return _join(parts)
