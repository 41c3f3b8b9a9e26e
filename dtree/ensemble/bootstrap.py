"""Each tree's rows, drawn one by one from a hash of the tree's seed and the row's position.

No row's draw depends on another's, so any task can make its own, and the data is never copied.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dtree.data.blocks import Encoded
from dtree.engine.dataset import Dataset, Shard
from dtree.grow.plan import Sample
from dtree.native.jit import kernel
from dtree.native.numerics import hashes, mix

# With a mean of at most 1, a row is drawn more often than this once in 10**14 times.
_MOST_DRAWS = 15
# A sample that expects this many rows is empty once in 10**27 times.
_SURELY_NOT_EMPTY = 64
_ROW_DRAWS = -(2**48)  # Keeps these hashes apart from those of nodes and features.


@dataclass(frozen=True)
class Bootstrap(Sample):
    """Each row is drawn `rate` times on average: a Poisson number of times, or at most once."""

    rate: float = 1.0
    with_replacement: bool = True

    @property
    def largest_factor(self) -> int:
        return _MOST_DRAWS if self.with_replacement else 1

    @property
    def share_drawn(self) -> float:
        """The expected share of the rows that are drawn at least once."""
        return -math.expm1(-self.rate) if self.with_replacement else self.rate

    def factors(self, encoded: Encoded, start: int) -> np.ndarray | None:
        if not self.with_replacement and self.rate == 1:
            return None
        chances = np.zeros(_MOST_DRAWS)  # Of more than 0, 1, 2... draws.
        chances[0] = self.rate
        if self.with_replacement:
            exactly = math.exp(-self.rate) * np.cumprod(self.rate / np.arange(1, 2 * _MOST_DRAWS))
            chances = np.cumsum(exactly[::-1])[::-1][:_MOST_DRAWS]
        counts = np.empty(len(encoded.used), np.uint8)
        _draw(self.seed, start, (chances * 2.0**63).astype(np.int64), counts)
        return counts


@kernel
def _draw(seed: int, start: int, limits: np.ndarray, counts: np.ndarray) -> None:
    """Count the descending limits that each row's hash is below."""
    seed = mix(seed, _ROW_DRAWS)
    for i in range(len(counts)):
        lot, count = mix(seed, start + i), 0
        for draw in range(_MOST_DRAWS):
            count += lot < limits[draw]
        counts[i] = count


def draw_samples(
    dataset: Dataset, model: Bootstrap, n_trees: int, class_weights: np.ndarray | None
) -> list[Bootstrap]:
    """Samples like `model`, with seeds that come from its seed. None of them is empty."""
    counted = None if class_weights is None else class_weights > 0
    n_rows = dataset.schema.n_used if counted is None else dataset.schema.class_rows[counted].sum()
    model = replace(model, rate=max(model.rate, 1 / int(n_rows)))
    samples = [replace(model, seed=int(seed)) for seed in hashes(model.seed, np.arange(n_trees))]
    doubtful = np.arange(n_trees * (model.rate * n_rows < _SURELY_NOT_EMPTY))
    while len(doubtful):
        some = tuple(samples[i] for i in doubtful)
        doubtful = doubtful[dataset.reduce(_count_rows, sum, some, counted) == 0]
        for i in doubtful:
            samples[i] = replace(model, seed=int(hashes(samples[i].seed, np.zeros(1))[0]))
    return samples


def _count_rows(shard: Shard, samples: Sequence[Sample], counted: np.ndarray | None) -> np.ndarray:
    encoded = shard.block.encoded.part(shard.start, shard.stop)
    used = encoded.used if counted is None else encoded.used & counted[encoded.labels]
    drawn = (sample.factors(encoded, shard.block.start + shard.start) for sample in samples)
    return np.array([np.count_nonzero(used if own is None else own[used]) for own in drawn])
