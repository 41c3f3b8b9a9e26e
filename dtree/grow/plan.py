"""Everything that a task needs to know in order to grow trees, and which rows each tree gets."""

from dataclasses import dataclass

import numpy as np

from dtree.data.blocks import Block, Encoded
from dtree.data.schema import Schema
from dtree.histogram.layout import Layout
from dtree.splits.partition import Partitioner
from dtree.splits.per_feature.median import MedianSearch
from dtree.splits.search import Search
from dtree.splits.settings import Settings
from dtree.tree.tree import SPREAD


@dataclass(frozen=True)
class Searcher:
    """Makes the searches of one kind: for primary splits, or for surrogates."""

    layout: Layout
    settings: Settings

    @property
    def kind(self) -> type[Search]:
        return self.settings.search or Search

    def describe(self, schema: Schema) -> Search:
        """A search with no slots yet, which can tell its sizes."""
        options = self.settings.search_options
        return self.kind(bins=schema.bins, layout=self.layout, settings=self.settings, **options)

    def start(self, schema: Schema, histograms: np.ndarray) -> Search:
        search = self.describe(schema)
        search.prepare(histograms)
        return search


@dataclass(frozen=True)
class Plan:
    schema: Schema
    primary: Searcher
    surrogate: Searcher | None
    layout: Layout  # As nodes report their weights: with class weights, but without priors.

    @property
    def settings(self) -> Settings:
        return self.primary.settings

    @property
    def class_weights(self) -> np.ndarray | None:
        return self.settings.class_weights

    @property
    def spreads(self) -> bool:
        return self.settings.fallback == SPREAD

    @property
    def with_shares(self) -> bool:
        return self.settings.largest_factor > 1 or self.spreads

    @property
    def most_sorted_rows(self) -> int:
        """If not 0, nodes up to this size are searched in one task and only they, since the search
        in passes may choose another of several equal splits."""
        return (
            self.settings.search_options["most_values"]
            if self.settings.search is MedianSearch
            else 0
        )

    def partitioner(self, max_rows: int) -> Partitioner:
        return Partitioner(self.schema.bins, self.schema.is_exact, max_rows, self.with_shares)


@dataclass(frozen=True)
class Sample:
    """The rows of one tree: by default, all that count."""

    seed: int = 0  # Of the tree's random choices.

    @property
    def largest_factor(self) -> int:
        """The most that `factors` multiplies a weight by. Factors are whole numbers."""
        return 1

    @property
    def share_drawn(self) -> float:
        """About what share of the rows it has, or 1 if that is not known."""
        return 1.0

    def factors(self, encoded: Encoded, start: int) -> np.ndarray | None:
        """A mask of the rows from position `start` on, or a factor for each row's weight."""
        return None

    def select(
        self, plan: Plan, block: Block, start: int, stop: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The indices and shares of the root, among a block's rows `start` to `stop`."""
        encoded = block.encoded.part(start, stop)
        chosen, factors = encoded.used, self.factors(encoded, block.start + start)
        if factors is not None:
            chosen = chosen & (factors > 0)
        if plan.class_weights is not None and not plan.class_weights.all():
            chosen = chosen & (plan.class_weights > 0)[encoded.labels]
        if chosen.all():
            indices, places = np.arange(start, stop, dtype=np.uint32), slice(None)
        else:
            places = np.flatnonzero(chosen)  # type: ignore[assignment]
            indices = np.add(places, start, dtype=np.uint32, casting="unsafe")  # type: ignore[call-overload]
        if not plan.with_shares:
            return indices, np.empty(0)
        return indices, np.ones(len(indices)) if factors is None else factors[places].astype(float)
