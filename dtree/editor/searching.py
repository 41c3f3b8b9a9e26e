"""Points the engine's split search at one node, and at chosen features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dtree.data.schema import Schema
from dtree.editor.surgery import Rule
from dtree.grow.batches import add_up
from dtree.grow.frontier import Frontier
from dtree.grow.level_search import LevelSearch
from dtree.grow.passes import Moves, count_nodes
from dtree.grow.plan import Plan, Searcher
from dtree.native.jit import kernel
from dtree.native.machine import signed
from dtree.splits.criteria import Rules, score_cuts
from dtree.splits.search import Search, load_feature
from dtree.splits.surrogates import keep_surrogates
from dtree.splits.table import ROWS, accumulate, set_node
from dtree.tree.keys import midpoints, significant_digits


@dataclass(frozen=True, kw_only=True)
class _Restricted(Searcher):
    features: Sequence[int]

    def start(self, schema: Schema, histograms: np.ndarray) -> Search:
        search = super().start(schema, histograms)
        search.order = np.tile(self.features, (len(histograms), 1))
        return search


def restricted(plan: Plan, features: Sequence[int]) -> Plan:
    """The plan whose primary splits are on these features only."""
    return replace(plan, primary=_Restricted(**vars(plan.primary), features=sorted(set(features))))


def find_surrogates(frontier: Frontier, plan: Plan, primary: Moves) -> list[Rule]:
    """The surrogates, among bin edges, of a two-way split of the frontier's only node."""
    assert plan.surrogate is not None
    ((_, answer),) = LevelSearch(frontier, plan).surrogates(primary)
    splits, feature = answer.splits.copy(), int(primary.splits.items["feature"][0])
    limit, rules = plan.surrogate.rules.n_ranked - 1, []
    for i in range(
        keep_surrogates(plan.surrogate.layout, answer.totals[0].copy(), splits, feature, limit)
    ):
        first, size, own = (splits[name][i] for name in ("first", "size", "feature"))
        keys, tags = answer.parts[first : first + size].T
        if not plan.schema.bins.nominal[own]:
            keys, tags = midpoints(tags, keys, significant_digits(plan.schema.features)[own])
        rules.append(Rule(splits[i : i + 1], keys, tags.astype(np.int16)))
    return rules


def with_edge_surrogates(plan: Plan) -> Plan:
    """Passes over the shards can look inside bins for primary splits only."""
    if plan.surrogate is None:
        return plan
    rules = Rules(**plan.surrogate.rules.__getstate__() | {"exact": False})
    return replace(plan, surrogate=replace(plan.surrogate, rules=rules))


def score_edges(frontier: Frontier, plan: Plan, feature: int) -> dict[str, np.ndarray]:
    """Each allowed cut between a feature's bins in the frontier's only node."""
    runner, bins = frontier.runner, plan.schema.bins
    counted = frontier.pick(frontier.each_lane(count_nodes, (np.zeros(1, np.int64),), None), 0)
    search = plan.primary.start(plan.schema, add_up(runner.gather(runner.reduce(add_up, counted))))
    search.totals = frontier.outcome().totals
    scores = np.empty((search.most_bins, 2))
    n, table = _score_edges(search, feature, scores), search.table
    cuts = np.flatnonzero(scores[1 : max(n, 1), 0] >= 0) + 1
    below, above = bins.high[table.groups[cuts - 1]], bins.low[table.groups[cuts]]
    keys, tags = midpoints(below, above, significant_digits(plan.schema.features)[feature])
    gain, worth = scores[cuts].T
    scale = gain_scale(plan)
    return {
        "keys": keys,
        "tags": tags,
        "worth": worth * scale if plan.primary.kind.worth_is_gain() else worth,
        "gain": gain * scale,
        "rows_below": table.below[ROWS, cuts].astype(np.int64),
    }


def gain_scale(plan: Plan) -> float:
    """What turns the search's gains into the target's own units."""
    return 1.0 if plan.layout.n_classes else plan.layout.target_scale**-2


@kernel
def _score_edges(search: Search, feature: int, out: np.ndarray) -> int:
    """Put each cut's gain and worth in `out`, with missing values on their better side."""
    table, slot = search.table, signed(0)
    set_node(table, search.layout, search.totals[slot])
    n = load_feature(search, slot, feature)
    if n > 1:
        accumulate(table, search.layout, search.histograms[slot], table.zeros, n)
        score_cuts(table, search.rules, signed(1), n)
    for cut in range(1, n):
        gain = out[cut, 0] = max(table.gains[0, cut], table.gains[table.n_sides - 1, cut])
        out[cut, 1] = search.worth(search, slot, feature, gain) if gain >= 0 else gain
    return n
