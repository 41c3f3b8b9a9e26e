"""A model's Shapley values for any rows, by the columns that the user gave it."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dtree.data.sources.source import Chunk
from dtree.explain.game import expected_scores, node_covers, shapley_game
from dtree.explain.quadrature import TILE, integrate
from dtree.predict.predictor import Predictor
from dtree.tree.routing import used_features

_SLAB_VALUES = 2**17  # Held at once, beside the results.
_SLAB_VISITS = 2**27  # Of a row to a node between two chances for Ctrl-C: about a second.
_ROUNDING = 1e-11  # Of the range of a model's scores.


class Shapley:
    """What is worked out once for a model. It does not refer to its predictor."""

    def __init__(self, predictor: Predictor) -> None:
        trees = predictor.trees
        recipes = {i: trees[0].features[i].recipe for i in used_features(trees).tolist()}
        sources = {
            i: tuple(sorted(set(own.sources))) if own else (i,) for i, own in recipes.items()
        }
        # Each of these columns is a player, with all that is derived from it alone. So is each
        # set of columns that features are derived from together.
        columns = sorted({column for own in sources.values() for column in own})
        joint = sorted({own for own in sources.values() if len(own) > 1})
        places = {own: i for i, own in enumerate([*zip(columns), *joint])}
        players = np.full(len(trees[0].features), -1)
        players[list(sources)] = [places[own] for own in sources.values()]
        self.columns = np.array(columns, int)
        self._joint = [np.searchsorted(columns, own) for own in joint]
        self.game, endings = shapley_game(trees, node_covers(predictor), players)
        self.expected = expected_scores(predictor, endings)
        # Smaller values are the rounding of 0.
        self.noise = _ROUNDING * sum(float(np.ptp(values)) for values in predictor.values)

    def by_column(self, credit: np.ndarray) -> np.ndarray:
        """From (rows, players) to (rows, columns). Those that play jointly get equal parts."""
        values = credit[:, : len(self.columns)]
        for player, columns in enumerate(self._joint, len(self.columns)):
            values[:, columns] += credit[:, [player]] / len(columns)
        return values


_PREPARED: "weakref.WeakKeyDictionary[Predictor, Shapley]" = weakref.WeakKeyDictionary()


def output_of(predictor: Predictor, label: int | None) -> tuple[int, int]:
    """The score that stands for a class, and its sign: two classes may share one log odds."""
    if label is None or len(predictor.base_scores) > 1 or predictor.link is None:
        return label or 0, 1
    return 0, 1 if label else -1


@dataclass(eq=False, kw_only=True)
class Explainer(Predictor):
    """A predictor with the method `shap_values`."""

    model: Predictor
    names: list[str]  # Of the features.
    label: int | None  # The class to explain. None is each row's predicted one.

    @property
    def shapley(self) -> Shapley:
        if self.model not in _PREPARED:
            _PREPARED[self.model] = Shapley(self.model)
        return _PREPARED[self.model]

    @cached_property
    def row_work(self) -> int:
        return sum(tree.n_nodes for tree in self.trees) // 4 + 1

    @cached_property
    def _table(self) -> np.dtype:
        base = "base_value"
        while base in self.names:
            base += "_"
        return fields([*self.names, base], [np.float64] * (len(self.names) + 1))

    def empty(self, method: str) -> np.ndarray:
        return np.empty(0, self._table) if method == "shap_values" else super().empty(method)

    def shap_values(
        self, chunk: Chunk, n_rows: int, exposures: np.ndarray | None = None
    ) -> np.ndarray:
        out = np.zeros((n_rows, len(self.names) + 1))
        for rows, _, values, base in self.slabs(chunk, n_rows):
            out[rows, self.shapley.columns], out[rows, -1] = values, base
        if exposures is not None and self.link is None:
            out *= exposures[:, None]
        elif exposures is not None:  # The scores are logs.
            with np.errstate(divide="ignore"):
                out[:, -1] += np.log(exposures)
        return out.view(self._table)[:, 0]

    def slabs(self, chunk: Chunk, n_rows: int) -> Iterator[tuple[slice, Chunk, np.ndarray, Any]]:
        """Runs of the rows, with the values of the `shapley.columns` and the base values."""
        shapley, model = self.shapley, self.model
        columns, as_floats = model.columns(chunk)
        router = model.router(as_floats)
        step = min(_SLAB_VALUES // (len(columns) + 1), _SLAB_VISITS // len(router.nodes))
        step = max(step // TILE, 1) * TILE
        for start in range(0, n_rows, step):
            rows, n = slice(start, start + step), min(step, n_rows - start)
            slab = {name: own._replace(values=own.values[rows]) for name, own in chunk.items()}
            groups: list[tuple[int | None, Any]] = [(self.label, slice(None))]
            if self.label is None and model.classes is not None:
                decided = model.decide(model.scores(slab, n))
                groups = [(label, decided == label) for label in np.unique(decided).tolist()]
            values, base = np.empty((n, len(shapley.columns))), np.empty(n)
            for label, own in groups:
                output, sign = output_of(model, label)
                base[own] = sign * shapley.expected[output]
                given = [column[rows][own] for column in columns]
                credit = integrate(shapley.game, router, given, output, len(base[own]))
                values[own] = sign * shapley.by_column(credit)
            values[np.abs(values) <= shapley.noise] = 0
            yield rows, slab, values, base


def fields(names: list[str], types: list[Any]) -> np.dtype:
    """The type of a row of a table. Unlike a list of pairs, this keeps an empty name."""
    return np.dtype({"names": names, "formats": types})
