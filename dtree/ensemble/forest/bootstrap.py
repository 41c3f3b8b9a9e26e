"""Each tree's rows, drawn one by one from a hash of the tree's seed and the row's position.

No row's draw depends on another's, so any task can make its own, and the data is never copied.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from dtree.data.blocks import Encoded
from dtree.engine.dataset import Dataset, Shard
from dtree.grow.plan import Sample
from dtree.native.jit import kernel
from dtree.native.numerics import hashes, mix, uniform

# With a mean of at most 1, a row is drawn more often than this once in 10**14 times.
_MOST_DRAWS = 15
# A sample that expects this many rows is empty once in 10**27 times.
_SURELY_NOT_EMPTY = 64
_ROW_DRAWS = -(2**48)  # Keeps these hashes apart from those of nodes and features.
_THINNING = _ROW_DRAWS - 1
# A light class gives each tree at least one row in this many, and this many rows.
_LONGEST_STRIDE, _FEWEST_THINNED = 10, 100
_ROWS_HASHED = 2**18  # At a time.


@lru_cache(maxsize=16)
def _limits_at(rate: float, with_replacement: bool) -> np.ndarray:
    chances = np.zeros(_MOST_DRAWS)  # Of more than 0, 1, 2... draws.
    chances[0] = rate
    if with_replacement:
        exactly = math.exp(-rate) * np.cumprod(rate / np.arange(1, 2 * _MOST_DRAWS))
        chances = np.cumsum(exactly[::-1])[::-1][:_MOST_DRAWS]
    return np.minimum(chances * 2.0**63, np.nextafter(2.0**63, 0)).astype(np.int64)


@dataclass(frozen=True)
class Bootstrap(Sample):
    """Each row is drawn `rate` times on average: a Poisson number of times, or at most once."""

    rate: float = 1.0
    with_replacement: bool = True
    # Replaces the limit of a first draw, which `rate` sets, to give the sample an exact size.
    first_limit: int | None = None
    # By class: one row in this many is kept, and stands for them all. Empty keeps every row.
    strides: tuple[int, ...] = ()

    @property
    def largest_factor(self) -> int:
        return (_MOST_DRAWS if self.with_replacement else 1) * max(self.strides, default=1)

    @property
    def share_drawn(self) -> float:
        """The expected share of the rows that are drawn at least once."""
        return -math.expm1(-self.rate) if self.with_replacement else self.rate

    def at_rate(self, rate: float) -> "Bootstrap":
        return replace(self, rate=rate, first_limit=None)

    def limits(self) -> np.ndarray:
        """A row is drawn once for each of these that its hash is below."""
        limits = _limits_at(self.rate, self.with_replacement).copy()
        limits[0] = limits[0] if self.first_limit is None else self.first_limit
        return limits

    def lots(self, positions: np.ndarray) -> np.ndarray:
        """The hashes of the rows at these positions."""
        return hashes(int(hashes(self.seed, np.array([_ROW_DRAWS]))[0]), positions)

    def leaves_out(self, positions: np.ndarray) -> np.ndarray:
        """Which rows it never draws. Those that thinning drops are not a fair sample."""
        return self.lots(positions) >= self.limits()[0]

    def factors(self, encoded: Encoded, start: int) -> np.ndarray | None:
        every_row = not self.with_replacement and self.rate == 1
        if every_row and not self.strides:
            return None
        counts = np.ones(len(encoded.used), np.uint8)
        if not every_row:
            _draw(self.seed, start, self.limits(), counts)
        if self.strides:
            _thin(self.seed, start, np.array(self.strides, np.uint8).take(encoded.labels), counts)
        return counts


@kernel
def _draw(seed: int, start: int, limits: np.ndarray, counts: np.ndarray) -> None:
    """Count the limits that each row's hash is below."""
    seed = mix(seed, _ROW_DRAWS)
    for i in range(len(counts)):
        lot, count = mix(seed, start + i), 0
        for draw in range(_MOST_DRAWS):
            count += lot < limits[draw]
        counts[i] = count


@kernel
def _thin(seed: int, start: int, strides: np.ndarray, counts: np.ndarray) -> None:
    seed = mix(seed, _THINNING)
    for i in range(len(counts)):
        counts[i] *= strides[i] * (uniform(seed, start + i) * strides[i] < 1)


def class_strides(row_weights: np.ndarray, n_drawn: np.ndarray, n_leaves: float) -> tuple[int, ...]:
    """How far to thin each class, given the mean weight of its rows and how many a tree draws.

    A pure leaf predicts its class whatever the weights, so in a deep tree they count only through
    how many rows of each class there are. Thinning leaves every expected weight as it is.
    A tree of at most `n_leaves` needs none if that is too few to set the heaviest rows apart.
    """
    if n_leaves < n_drawn[row_weights.argmax()]:
        return ()
    wanted = np.rint(row_weights.max() / np.where(row_weights > 0, row_weights, np.inf))
    strides = np.minimum(wanted, n_drawn // _FEWEST_THINNED).clip(1, _LONGEST_STRIDE)
    return tuple(map(int, strides)) if strides.max() > 1 else ()


def draw_samples(
    dataset: Dataset,
    model: Bootstrap,
    n_trees: int,
    class_weights: np.ndarray | None,
    size: int | None = None,
) -> list[Bootstrap]:
    """Samples like `model`, with seeds that come from its seed. None of them is empty.

    Given a `size`, each makes exactly that many draws, before any class is thinned.
    """
    counted = None if class_weights is None else class_weights > 0
    n_rows = dataset.schema.n_used if counted is None else dataset.schema.class_rows[counted].sum()
    n_rows = int(n_rows)
    model = model.at_rate(min(max(model.rate if size is None else size / n_rows, 1 / n_rows), 1))
    size = None if size is None or (model.rate == 1 and not model.with_replacement) else size
    samples = [replace(model, seed=int(seed)) for seed in hashes(model.seed, np.arange(n_trees))]
    doubtful = np.arange(n_trees * (size is not None or model.rate * n_rows < _SURELY_NOT_EMPTY))
    while len(doubtful):
        some = tuple(samples[i] for i in doubtful)
        if size is None:
            doubtful = doubtful[dataset.reduce(_count_rows, sum, some, counted) == 0]
        else:
            limits = _exact_limits(dataset, some, counted, min(size, n_rows), n_rows)
            for i, limit in zip(doubtful, limits, strict=True):
                samples[i] = replace(samples[i], first_limit=limit)
            doubtful = doubtful[[limit is None for limit in limits]]
        for i in doubtful:
            samples[i] = replace(model, seed=int(hashes(samples[i].seed, np.zeros(1))[0]))
    return samples


def _exact_limits(
    dataset: Dataset,
    samples: Sequence[Bootstrap],
    counted: np.ndarray | None,
    size: int,
    n_rows: int,
) -> list[int | None]:
    """For each sample, the first limit at which it makes `size` draws, or None if that is far off.

    The size strays by about its root, so only the few hashes near the usual limit are gathered.
    """
    usual, reach = int(samples[0].limits()[0]), int(2**63 * (5 * math.sqrt(size) + 5) / n_rows)
    window = max(usual - reach, 0), min(usual + reach, 2**63 - 1)
    found = dataset.reduce(_hashes_within, _join_hashes, samples, counted, window)
    return [
        int(np.sort(lots)[size - n_below - 1]) + 1 if 0 < size - n_below <= len(lots) else None
        for n_below, lots in found
    ]


def _hashes_within(
    shard: Shard, samples: Sequence[Bootstrap], counted: np.ndarray | None, window: tuple[int, int]
) -> list[tuple[int, np.ndarray]]:
    """For each sample, its draws at the window's low limit, and the hashes within the window."""
    whole, parts = shard.block.encoded, [[(0, np.empty(0, np.int64))] * len(samples)]
    for first in range(shard.start, shard.stop, _ROWS_HASHED):
        encoded = whole.part(first, min(first + _ROWS_HASHED, shard.stop))
        start, used = shard.block.start + first, _counted_rows(encoded, counted)
        positions, counts = start + np.flatnonzero(used), np.empty(len(used), np.uint8)
        parts.append([])
        for sample in samples:
            _draw(sample.seed, start, replace(sample, first_limit=window[0]).limits(), counts)
            lots = sample.lots(positions)
            within = lots[(window[0] <= lots) & (lots < window[1])]
            parts[-1].append((int(counts.sum(where=used)), within))
    return _join_hashes(parts)


def _join_hashes(parts: list[list[tuple[int, np.ndarray]]]) -> list[tuple[int, np.ndarray]]:
    return [
        (sum(n for n, _ in own), np.concatenate([lots for _, lots in own]))
        for own in zip(*parts, strict=True)
    ]


def _counted_rows(encoded: Encoded, counted: np.ndarray | None) -> np.ndarray:
    return encoded.used if counted is None else encoded.used & counted[encoded.labels]


def _count_rows(shard: Shard, samples: Sequence[Sample], counted: np.ndarray | None) -> np.ndarray:
    encoded = shard.encoded
    used = _counted_rows(encoded, counted)
    drawn = (sample.factors(encoded, shard.block.start + shard.start) for sample in samples)
    return np.array([np.count_nonzero(used if own is None else own[used]) for own in drawn])
