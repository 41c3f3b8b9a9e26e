"""Runs the split search on any of a sample's rows, at the edges of their bins."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dtree.data.bins import Bins, make_bins
from dtree.data.blocks import Rows
from dtree.data.schema import Schema
from dtree.engine.memory import working_array
from dtree.grow.level_wise.guided import keep_only_edge
from dtree.grow.planning import make_plan
from dtree.histogram.counting import Counter, count
from dtree.histogram.layout import rows_of, value_of
from dtree.histogram.row_stats import tally
from dtree.native.jit import kernel
from dtree.native.machine import signed
from dtree.native.numerics import zero
from dtree.native.struct import Floats, Ints, Struct
from dtree.native.vectors import aligned
from dtree.sketch.sample import Drawn
from dtree.splits.search import Search, Splits, open_counted
from dtree.splits.settings import Settings
from dtree.tree.features import Feature

N_TERM_CODES = 256
_TERM = Feature("term", "integer")


class Cut(NamedTuple):
    feature: int
    edge: int  # The first code above it; 0 if it parts levels, or only missing values.
    gain: float
    goes_right: np.ndarray  # By code.


class _State(Struct):
    counter: Counter
    rows: Rows
    shares: Floats  # By row of the sample; empty if all are 1.
    own_shares: Floats
    totals: Ints
    values: Floats
    out: Splits


class Judge:
    """Missing values always go where they gain most. The fit's own rule applies afterwards."""

    def __init__(self, schema: Schema, settings: Settings, drawn: Drawn) -> None:
        request = replace(schema.request, missing="learn", max_bins=N_TERM_CODES)
        self.plan = make_plan(replace(schema, request=request), settings.replace(n_ranked=1))
        self.bins: Bins = schema.bins
        searcher, classify = self.plan.primary, request.classify
        shape = searcher.describe(self.plan.schema).histogram_shape
        self.search = searcher.start(self.plan.schema, working_array(np.zeros, (1, *shape)))
        self.codes = aligned(drawn.codes.shape, np.uint8)
        self.codes[:] = drawn.codes
        self.state = _State(
            counter=Counter(self.bins, searcher.layout),
            rows=Rows(
                codes=self.codes,
                weights=drawn.weights if request.weight else np.empty(0),
                **{"labels" if classify else "targets": drawn.targets},
            ),
            shares=drawn.shares if self.plan.with_shares else np.empty(0),
            own_shares=np.empty(len(drawn.shares)),
            totals=np.empty(searcher.layout.n_stats, np.int64),
            values=np.empty(len(searcher.layout.unit)),
            out=Splits(1, self.search.most_bins),
        )
        self._every = self.search.order
        self._columns: dict[int, np.ndarray] = {}

    @classmethod
    def of_terms(cls, schema: Schema, settings: Settings, drawn: Drawn) -> "Judge":
        """One with a single feature, whose codes the caller writes for each term."""
        bins = make_bins([_TERM], [np.arange(N_TERM_CODES - 1)], [None])
        return cls(
            replace(schema, features=(_TERM,), bins=bins),
            settings.replace(directions=settings.directions[:1] * 0),
            drawn._replace(codes=np.zeros((len(drawn.codes), bins.row_bytes), np.uint8)),
        )

    def column(self, feature: int) -> np.ndarray:
        """Each row's code."""
        if feature not in self._columns:
            pair = self.codes[:, self.bins.byte[feature] :][:, :2].astype(np.uint16)
            self._columns[feature] = (pair[:, 0] | pair[:, 1] << 8) & int(self.bins.mask[feature])
        return self._columns[feature]

    def impurity(self, rows: np.ndarray) -> float:
        """Times the rows' weight, by the criterion."""
        return _weigh(self.state, self.search, rows)

    def best_cut(
        self, rows: np.ndarray, seed: int, feature: int | None = None, edge: int = 0
    ) -> Cut | None:
        """On any feature or this one, at any edge or this one."""
        search, state = self.search, self.state
        order = self._every if feature is None else np.array([[feature]])
        if order is not search.order:
            search.order = order
        _count(state, search, rows)
        if feature is not None and edge:
            keep_only_edge(search.histograms[0], self.bins, feature, edge)
        if not _search(state, search, rows, seed):
            return None
        split = state.out.items[0]
        feature, parts = int(split["feature"]), state.out.parts[: split["size"]]
        lows = self.bins.low[self.bins.start[feature] + 1 : self.bins.start[feature + 1]]
        goes_right, edge = np.zeros(len(lows) + 1, bool), 0
        if self.bins.nominal[feature]:
            goes_right[parts[:, 0] + 1] = parts[:, 1]
        elif len(parts):
            edge = int(lows.searchsorted(parts[0, 0])) + 1
            goes_right[edge:] = True
        goes_right[0] = split["missing"] == 1
        return Cut(feature, edge, float(split["gain"]), goes_right)

    @property
    def gains(self) -> np.ndarray:
        """Each feature's best in the last search."""
        return self.search.best[0]


@kernel
def _weigh(state: _State, search: Search, rows: np.ndarray) -> float:
    shares, criterion = (
        state.own_shares[: min(len(rows), len(state.shares))],
        search.settings.criterion,
    )
    for i in range(len(shares)):
        shares[i] = state.shares[rows[i]]
    zero(state.totals)
    tally(search.layout, state.rows, rows, shares, state.counter.row_stats, state.totals)
    for quantity in range(len(state.values)):
        state.values[quantity] = value_of(search.layout, state.totals, quantity)
    return (
        criterion.impurity(criterion, state.values) if rows_of(search.layout, state.totals) else 0.0
    )


@kernel
def _count(state: _State, search: Search, rows: np.ndarray) -> None:
    _weigh(state, search, rows)
    zero(search.histograms[0])
    shares = state.own_shares[: min(len(rows), len(state.shares))]
    count(state.counter, state.rows, rows, shares, search.order[0], search.histograms[0])


@kernel
def _search(state: _State, search: Search, rows: np.ndarray, seed: int) -> int:
    state.out.n = state.out.n_parts = 0
    open_counted(search, signed(0), state.totals, seed)
    return search.commit(search, signed(0), state.rows, rows[:0], state.shares[:0], state.out)
