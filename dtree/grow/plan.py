"""Everything that a task needs to know in order to grow trees, and which rows each tree gets."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dtree.data.blocks import Block, Encoded
from dtree.data.schema import Schema
from dtree.splits.absolute import MedianSearch
from dtree.splits.branching import Brancher
from dtree.splits.criteria import Rules
from dtree.splits.search import Search
from dtree.splits.statistics import Layout
from dtree.tree.tree import SPREAD


@dataclass(frozen=True)
class Searcher:
    """Makes the searches of one kind: for primary splits, or for surrogates."""

    layout: Layout
    rules: Rules
    kind: type[Search] = Search
    options: dict[str, Any] = field(default_factory=dict)  # The fields that `kind` adds.

    def describe(self, schema: Schema) -> Search:
        """A search with no slots yet, which can tell its sizes."""
        return self.kind(bins=schema.bins, layout=self.layout, rules=self.rules, **self.options)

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
    class_weights: np.ndarray | None
    resampled: bool = False  # Whether samples multiply their rows' weights.

    @property
    def rules(self) -> Rules:
        return self.primary.rules

    @property
    def spreads(self) -> bool:
        return self.rules.fallback == SPREAD

    @property
    def with_shares(self) -> bool:
        return self.resampled or self.spreads

    @property
    def most_sorted_rows(self) -> int:
        """If not 0, nodes up to this size are searched in one task and only they, since the search
        in passes may choose another of several equal splits."""
        return self.primary.options["most_values"] if self.primary.kind is MedianSearch else 0

    def brancher(self, max_rows: int) -> Brancher:
        return Brancher(self.schema.bins, self.schema.is_exact, max_rows, self.with_shares)


@dataclass(frozen=True)
class Sample:
    """The rows of one tree: by default, all that count."""

    seed: int = 0  # Of the tree's random choices.

    @property
    def largest_factor(self) -> int:
        """The most that `factors` multiplies a weight by. Factors are whole numbers."""
        return 1

    def factors(self, encoded: Encoded, start: int) -> np.ndarray | None:
        """A mask of the rows from position `start` on, or a factor for each row's weight."""
        return None

    def select(
        self, plan: Plan, block: Block, start: int, stop: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The entries and shares of the root, among a block's rows `start` to `stop`."""
        encoded = block.encoded.part(start, stop)
        chosen, factors = encoded.used, self.factors(encoded, block.start + start)
        if factors is not None:
            chosen = chosen & (factors > 0)
        if plan.class_weights is not None and not plan.class_weights.all():
            chosen = chosen & (plan.class_weights > 0)[encoded.labels]
        if chosen.all():
            entries, places = np.arange(start, stop, dtype=np.uint32), slice(None)
        else:
            places = np.flatnonzero(chosen)  # type: ignore[assignment]
            entries = np.add(places, start, dtype=np.uint32, casting="unsafe")  # type: ignore[call-overload]
        if not plan.with_shares:
            return entries, np.empty(0)
        return entries, np.ones(len(entries)) if factors is None else factors[places].astype(float)
