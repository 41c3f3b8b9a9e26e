"""What new rows are compared with: the shares of a few bins, each of many rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from dtree.data.columns.column import Column, is_missing
from dtree.data.columns.conforming import conform
from dtree.data.columns.text_values import as_values
from dtree.evaluation.intervals import effective_rows
from dtree.monitoring.binning import DECILES, FEWEST_ROWS, Sketch, first_cells
from dtree.monitoring.outcomes import Outcome
from dtree.tree.checking import check_feature, require
from dtree.tree.features import Feature
from dtree.tree.keys import float_keys, key_floats, midpoints, significant_digits
from dtree.tree.tree import offsets

MISSING_BIN, UNSEEN_BIN, FIRST_VALUE_BIN = range(3)
# Up to this many values, or levels, each have a bin.
_MOST_VALUES, _MOST_LEVELS = 20, 50
_FEWEST_APART = FEWEST_ROWS // 2  # Fewer missing or unseen values than this count as none.
_LARGEST_WHOLE = np.nextafter(2.0**63, 0)


def value_keys(column: Column, feature: Feature) -> tuple[np.ndarray, np.ndarray]:
    """Each row's MISSING_BIN, UNSEEN_BIN or FIRST_VALUE_BIN, and the keys of the last kind."""
    column = as_values(column, feature)
    values = column.values
    if feature.kind == "empty" or (feature.is_category and not feature.levels):
        return np.where(is_missing(values), MISSING_BIN, UNSEEN_BIN), np.empty(0, np.int64)
    whole = feature.kind in ("integer", "boolean") and not feature.unit
    if not (column.feature.kind == "float" and (whole or feature.kind == "float")):
        values = conform(column, feature, lossless=False)
    known = ~is_missing(values)
    kinds = np.where(known, FIRST_VALUE_BIN, ~is_missing(column.values))
    if feature.kind == "float":
        return kinds, float_keys(values[known])
    if values.dtype.kind == "f":  # Integers arrive so if one is missing.
        values = np.floor(values.astype(float)).clip(-_LARGEST_WHOLE, _LARGEST_WHOLE)
    return kinds, values[known].astype(np.int64)


class Cells(NamedTuple):
    """The fine counts of all features, end to end. Feature f has cells start[f] to start[f + 1]."""

    start: np.ndarray
    low: np.ndarray  # Keys.
    high: np.ndarray
    sums: np.ndarray  # (cells, [rows, weight])
    apart: np.ndarray  # (features, [missing, unseen], [rows, weight])


@dataclass(frozen=True)
class FeatureTotals:
    """Each feature has a bin for missing values, one for unseen ones, and then one or more."""

    features: Sequence[Feature]
    n_edges: np.ndarray
    edges: np.ndarray  # The keys at which all but each feature's first bin of values begin.
    shares: np.ndarray
    rows: float  # As effective.

    @classmethod
    def of(cls, features: Sequence[Feature], cells: Cells, rows: float) -> Self:
        by_level = np.array([feature.is_category for feature in features])
        most = np.where(by_level, _MOST_LEVELS, _MOST_VALUES)
        first = first_cells(
            cells.start, cells.sums[:, 0], cells.sums[:, 1], most, DECILES * (1 + by_level)
        )
        owner = np.repeat(np.arange(len(features)), np.diff(cells.start))
        at, digits = np.flatnonzero(first), significant_digits(features)
        # As a split's threshold does, an edge lies between two values.
        edges, _ = midpoints(cells.high[at - 1], cells.low[at], digits[owner[at]])
        n_edges = np.bincount(owner[at], minlength=len(features))
        starts = offsets(n_edges + FIRST_VALUE_BIN + 1)
        bins = first.cumsum() + (FIRST_VALUE_BIN + 1) * owner + FIRST_VALUE_BIN
        weights = np.bincount(bins, cells.sums[:, 1], starts[-1]).astype(float)
        shown = cells.apart[..., 1] * (cells.apart[..., 0] >= _FEWEST_APART)
        weights[starts[:-1, None] + [MISSING_BIN, UNSEEN_BIN]] = shown
        totals = np.add.reduceat(weights, starts[:-1])
        shares = weights / np.repeat(np.where(totals > 0, totals, 1), np.diff(starts))
        return cls(features, n_edges, edges, shares, rows)

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each feature's bins begin in `shares`."""
        return offsets(self.n_edges + FIRST_VALUE_BIN + 1)

    def edges_of(self, place: int) -> np.ndarray:
        first = self.starts[place] - (FIRST_VALUE_BIN + 1) * place
        return self.edges[first : first + self.n_edges[place]]

    def bins_of(self, place: int, column: Column) -> np.ndarray:
        """Each row's bin, among its feature's."""
        bins, keys = value_keys(column, self.features[place])
        bins[bins == FIRST_VALUE_BIN] += np.searchsorted(self.edges_of(place), keys, "right")
        return bins

    def only(self, places: Sequence[int]) -> Self:
        runs = [self.shares[self.starts[i] : self.starts[i + 1]] for i in places]
        return replace(
            self,
            features=[self.features[i] for i in places],
            n_edges=self.n_edges[list(places)],
            edges=np.concatenate([self.edges[:0], *map(self.edges_of, places)]),
            shares=np.concatenate([self.shares[:0], *runs]),
        )

    def state(self) -> dict[str, Any]:
        """Editing a tree may widen its features' types and levels, so those are named here."""
        levels = {
            place: [feature.levels[edge] for edge in self.edges_of(place).tolist()]
            for place, feature in enumerate(self.features)
            if feature.is_category
        }
        types = [f"{feature.kind} {feature.unit}" for feature in self.features]
        arrays = {name: getattr(self, name) for name in ("n_edges", "edges", "shares", "rows")}
        return arrays | {"types": types, "levels": levels}

    @classmethod
    def from_state(cls, features: Sequence[Feature], state: dict[str, Any]) -> Self:
        typed = []
        for feature, written in zip(features, state["types"], strict=True):
            kind, unit = written.split(" ")
            levels = feature.levels * (kind in ("nominal", "ordered"))
            typed.append(replace(feature, kind=kind, unit=unit, levels=levels))
        totals = cls(typed, state["n_edges"], state["edges"].copy(), state["shares"], state["rows"])
        for place, levels in state["levels"].items():
            totals.edges_of(place)[:] = list(map(typed[place].levels.index, levels))
        return totals

    def check(self) -> None:
        require(self.n_edges.shape == (len(self.features),) and (self.n_edges >= 0).all(), "totals")
        require(self.edges.shape == (self.n_edges.sum(),) and self.rows >= 0, "totals")
        require(self.shares.shape == (self.starts[-1],) and (self.shares >= 0).all(), "totals")
        for feature in self.features:
            check_feature(feature)


class Groups(NamedTuple):
    """A tree's nodes, or an ensemble's bands of scores, with the rows that they are judged by."""

    edges: np.ndarray | None  # The scores at which all bands but the first begin.
    outcomes: np.ndarray  # (groups, 4), as `Outcome` has them.
    weight: np.ndarray
    rows: float  # As effective, in all.


def score_sketch(scores: np.ndarray, weights: np.ndarray, terms: np.ndarray) -> Sketch:
    """Its sums are the rows, their weight and its squares, and then the `terms`."""
    sums = np.column_stack([np.ones(len(scores)), weights, weights**2, terms])
    return Sketch.of(float_keys(scores), sums, 4096)


def score_bands(sketch: Sketch) -> Groups:
    """Deciles, whose edges keep clear of scores that differ only by the order of a sum."""
    low, high = key_floats(sketch.low), key_floats(sketch.high)
    apart = np.flatnonzero(np.append(True, low[1:] - high[:-1] > 1e-12 * np.abs(low[1:])))
    sums = np.add.reduceat(sketch.sums, apart)
    first = first_cells([0, len(sums)], sums[:, 0], sums[:, 1], [DECILES], [DECILES])
    at = apart[first]
    edges = key_floats(midpoints(sketch.high[at - 1], sketch.low[at], 4)[0])
    sums = np.add.reduceat(sketch.sums, np.append(0, at))
    return Groups(edges, sums[:, 3:], sums[:, 1], float(effective_rows(*sums[:, 1:3].sum(axis=0))))


def check_bands(bands: Groups) -> None:
    assert bands.edges is not None
    n_bands = len(bands.edges) + 1
    require(bands.edges.ndim == 1 and bands.weight.shape == (n_bands,), "bands")
    require(bands.outcomes.shape == (n_bands, 4) and bands.rows >= 0, "bands")


def scores_of(scores: np.ndarray, outcome: Outcome) -> np.ndarray:
    """What bands are of: the positive class's probability, or the prediction."""
    return scores[:, outcome.positive or 0]
