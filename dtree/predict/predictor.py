"""What a worker needs in order to predict: trees and their values, without scikit-learn."""

import uuid
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dtree.data.columns.column import Column
from dtree.data.columns.conforming import conform
from dtree.data.columns.text_values import as_values
from dtree.data.objective import Objective
from dtree.data.sources.source import Chunk
from dtree.predict.thresholds import Threshold
from dtree.tree.features import Feature
from dtree.tree.labels import plain_labels, typed_array
from dtree.tree.leaf_labels import LeafLabels, segment_records
from dtree.tree.level_sets import with_level_sets
from dtree.tree.routing import Router, add_predictions, build_router, find_nodes, used_features
from dtree.tree.tree import Tree

# Classes whose scores are this close are tied. Exported models use the same margin.
TIE_MARGIN = 1e-12
_FEWEST_UNSEEN = 20  # Fewer rows with unseen levels are no sign of a respelled column.
_ROUTERS_KEPT = 4  # One serves each set of integer features that arrive as floats.


@dataclass(eq=False)
class Predictor:
    """A row's scores are `link(base + the values of the nodes where it ends)`.

    For a classifier they are the probabilities of its classes; for a regressor, one number. The
    methods that take a chunk also take its number of rows, since it may need no column.
    """

    trees: Sequence[Tree]
    values: Sequence[np.ndarray]  # For each tree, (nodes, outputs).
    classes: np.ndarray | None = None
    losses: np.ndarray | None = None  # (true, predicted); by default, the likeliest class wins.
    base: np.ndarray | None = None
    first_output: Sequence[int] | None = None  # The score that each tree's first output adds to.
    link: Callable[[np.ndarray], np.ndarray] | None = None
    is_ensemble: bool = False
    objective: Objective = field(default_factory=Objective)  # With an exposure, scores are rates.
    threshold: Threshold | None = None
    leaf_labels: LeafLabels = field(default_factory=dict)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __post_init__(self) -> None:
        if self.classes is not None:
            self.classes = plain_labels(self.classes)

    @cached_property
    def typed_classes(self) -> np.ndarray:
        """The classes as `predict` gives them."""
        assert self.classes is not None
        return typed_array(self.classes.tolist()) if self.classes.dtype == object else self.classes

    @property
    def features(self) -> tuple[Feature, ...]:
        """The table's own columns. Those derived from them follow in the trees' features."""
        return self.trees[0].plain_features

    @cached_property
    def plain(self) -> "Predictor":
        """As `numbered`, but with sets of levels in place of cuts in their ranks."""
        trees = list(map(with_level_sets, self.trees))
        return self.numbered if trees[0] is self.trees[0] else replace(self, trees=trees).numbered

    @cached_property
    def numbered(self) -> "Predictor":
        """The same model for exports: each derived feature is a number."""
        if len(self.features) == len(self.trees[0].features):
            return self
        trees = self.trees
        features = tuple(
            replace(own, kind="integer", levels=()) if own.recipe and own.is_category else own
            for own in trees[0].features
        )
        return replace(self, trees=[replace(tree, features=features) for tree in trees])

    @cached_property
    def used_places(self) -> list[int]:
        """Those of the features that a chunk must have."""
        recipes = ((i, self.trees[0].features[i].recipe) for i in self._used)
        return sorted({own for i, recipe in recipes for own in (recipe.sources if recipe else [i])})

    @cached_property
    def used(self) -> list[Feature]:
        return [self.features[i] for i in self.used_places]

    @property
    def read(self) -> list[Feature]:
        """Those to read from a source: at least one, which tells the number of rows."""
        return self.used or [self.features[0]]

    @property
    def n_leaves(self) -> int:
        return sum(tree.n_leaves for tree in self.trees)

    @property
    def row_work(self) -> int:
        """About how long a row takes, in walks from a root to a leaf."""
        return len(self.trees)

    @property
    def held_bytes(self) -> int:
        """The memory that a row's result takes outside its array, as text does."""
        return 0

    @property
    def base_scores(self) -> np.ndarray:
        return np.zeros(self.values[0].shape[1]) if self.base is None else self.base

    @property
    def first_outputs(self) -> Sequence[int]:
        return [0] * len(self.trees) if self.first_output is None else self.first_output

    @cached_property
    def categories(self) -> frozenset[str]:
        return frozenset(feature.name for feature in self.used if feature.is_category)

    @cached_property
    def _used(self) -> list[int]:
        return used_features(self.trees).tolist()

    @cached_property
    def _routers(self) -> dict[tuple[int, ...], Router]:
        return {}

    @property
    def ends_in_one_node(self) -> bool:
        return not self.is_ensemble and not self.trees[0].spreads

    def _prepare(self, chunk: Chunk) -> tuple[Router, list[np.ndarray]]:
        columns, as_floats, features = [], [], self.trees[0].features

        conformed: dict[int, np.ndarray] = {}

        def held(i: int) -> np.ndarray:
            if i not in conformed:
                conformed[i] = _conformed(chunk[features[i].name], features[i])
            return conformed[i]

        def number(i: int) -> np.ndarray:
            """Floats keep all their digits, whatever type the feature was fitted on."""
            column = as_values(chunk[features[i].name], features[i])
            if column.feature.kind == "float":
                return column.values
            return conform(column, features[i], lossless=False)

        for i in self._used:
            feature = features[i]
            whole = feature.kind in ("integer", "boolean") and not feature.unit
            if recipe := feature.recipe:
                sources = map(number if recipe.is_float else held, recipe.sources)
                columns.append(recipe.values(list(sources)))
            elif not (whole or feature.kind == "float"):
                columns.append(held(i))
            else:
                columns.append(values := number(i))
                as_floats += [i] * (whole and values.dtype.kind == "f")
        if (router := self._routers.get(key := tuple(as_floats))) is None:
            if len(self._routers) >= _ROUTERS_KEPT:
                self._routers.clear()
            router = build_router(self.trees, self.values, self.first_outputs, key)
            self._routers[key] = router
        return router, columns

    def apply(self, chunk: Chunk, n_rows: int) -> np.ndarray:
        """The node where each row ends; for an ensemble, in each tree."""
        ends = np.empty((n_rows, len(self.trees)), np.int64)
        find_nodes(*self._prepare(chunk), ends)
        return ends if self.is_ensemble else ends[:, 0]

    def scores(self, chunk: Chunk, n_rows: int) -> np.ndarray:
        sums = np.empty((n_rows, len(self.base_scores)))
        sums[:] = self.base_scores
        add_predictions(*self._prepare(chunk), sums)
        return self.link(sums) if self.link else sums

    def decide(self, scores: np.ndarray) -> np.ndarray:
        """For each row of scores, the index of the class to predict. The first wins a tie."""
        # Without a margin, the order of a sum would decide between tied classes.
        merits, margin = scores, 0 if self.link else TIE_MARGIN
        if self.losses is not None:
            merits, margin = scores @ -self.losses, TIE_MARGIN * np.abs(self.losses).max()
        if self.threshold is not None:
            positive, merits = self.threshold.positive, merits.copy()
            merits[:, positive] = np.where(
                scores[:, positive] >= self.threshold.least, np.inf, -np.inf
            )
        if not margin:
            return merits.argmax(axis=1)
        return (merits >= merits.max(axis=1, keepdims=True) - margin).argmax(axis=1)

    @cached_property
    def _segments(self) -> np.ndarray:
        return segment_records(self.trees[0], self.leaf_labels)

    def segment(self, chunk: Chunk, n_rows: int) -> np.ndarray:
        """The id, name and action of each row's leaf, in a single tree."""
        return self._segments[self.apply(chunk, n_rows)]

    @cached_property
    def node_predictions(self) -> np.ndarray:
        """What each node of a single tree predicts."""
        values = self.values[0]
        return values[:, 0] if self.classes is None else self.classes[self.decide(values)]

    @cached_property
    def _node_results(self) -> np.ndarray:
        values = self.values[0]
        return values[:, 0] if self.classes is None else self.typed_classes[self.decide(values)]

    def predict(self, chunk: Chunk, n_rows: int) -> np.ndarray:
        if self.ends_in_one_node:
            return self._node_results.take(self.apply(chunk, n_rows))
        scores = self.scores(chunk, n_rows)
        return scores[:, 0] if self.classes is None else self.typed_classes[self.decide(scores)]

    def empty(self, method: str) -> np.ndarray:
        """A method's result for no rows."""
        if method == "apply":
            return np.empty((0, len(self.trees)) if self.is_ensemble else 0, np.int64)
        if method == "segment":
            return self._segments[:0]
        if method == "scores":
            return np.empty((0, 1 if self.classes is None else len(self.classes)))
        return np.empty(0) if self.classes is None else self.typed_classes[:0]

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def __dask_tokenize__(self) -> str:
        return self.token


def _conformed(column: Column, feature: Feature) -> np.ndarray:
    column = as_values(column, feature)
    values = conform(column, feature, lossless=False)
    if column.dictionary is not None and not feature.pooled_rows:
        _warn_of_unseen(column, values)
    return values


def _warn_of_unseen(column: Column, levels: np.ndarray) -> None:
    n_known = np.count_nonzero(levels >= 0)
    if 2 * n_known < len(levels):
        n_unseen = np.count_nonzero(column.values >= 0) - n_known
        if n_unseen > n_known and n_unseen >= _FEWEST_UNSEEN:
            warnings.warn(
                f"Most values of column {column.feature.name!r} are levels that the model never "
                "saw, and go as missing. Check that they are spelled as when it was fitted.",
                stacklevel=2,
            )
