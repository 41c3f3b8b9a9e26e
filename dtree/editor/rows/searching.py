"""Points the engine's split search at one node, and at chosen features."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dtree.data.levels import MAX_LEVELS
from dtree.editor import surgery
from dtree.editor.rows.node_counts import without_codes
from dtree.editor.scoring import score_splits
from dtree.editor.surgery import Split
from dtree.grow.level_wise.frontier import Frontier
from dtree.grow.level_wise.guided import Restricted
from dtree.grow.level_wise.moving import Moves, plan_moves
from dtree.grow.level_wise.search import LevelSearch
from dtree.grow.plan import Plan, Searcher
from dtree.histogram.layout import decode
from dtree.splits.search import Splits
from dtree.splits.surrogates import keep_surrogates
from dtree.tree.features import Feature
from dtree.tree.keys import midpoints, significant_digits
from dtree.tree.level_sets import with_level_sets
from dtree.tree.recipes import Lookup
from dtree.tree.tree import STAY, Tree, offsets, runs


def restricted(plan: Plan, features: Sequence[int] | None) -> Plan:
    """The plan whose primary splits are on these features only; by default, on any.

    A category of many levels is searched by its ranks. If it has none, because its levels differ
    no more than noise, it is searched only when it is asked for.
    """
    schema = plan.schema
    if features is None and not schema.ranked:
        return plan
    ranks = ranked_sources(schema.features)
    usual = [i for i in range(len(schema.features)) if i not in schema.ranked]
    chosen = usual
    if features is not None:
        searchable = {i for i in features if len(schema.features[i].levels) <= MAX_LEVELS}
        chosen = [i for i in usual if ranks.get(i, i) in features]
        chosen += searchable - {*ranks.values(), *chosen}

    def only(searcher: Searcher, features: list[int]) -> Searcher:
        # A draw of some features would be from the first ones, not from these.
        settings = searcher.settings.replace(max_features=len(schema.features))
        return Restricted(searcher.layout, settings, features=sorted(features))

    surrogate = plan.surrogate and only(plan.surrogate, usual)
    return replace(plan, primary=only(plan.primary, chosen), surrogate=surrogate)


def ranked_sources(features: Sequence[Feature]) -> dict[int, int]:
    """For each feature that holds ranks, its category."""
    recipes = (feature.recipe for feature in features)
    return {i: own.sources[0] for i, own in enumerate(recipes) if isinstance(own, Lookup)}


def as_level_sets(tree: Tree) -> Tree:
    """The tree with sets of levels for its cuts in ranks. Ranks come last among the features."""
    return replace(with_level_sets(tree), features=tree.features)


def primary_moves(plan: Plan, tree: Tree, nodes: np.ndarray, missing: int | None = None) -> Moves:
    """These nodes' primary splits as the engine takes them, perhaps with one way for missing."""
    is_inner, splits = ~tree.is_leaf[nodes], Splits(0, 0)
    items = splits.items = tree.splits[tree.split_start[nodes[is_inner]]]
    parts = runs(items["first"], items["size"])
    keys, nominal = tree.keys[parts], plan.schema.bins.nominal[items["feature"]] > 0
    second = np.where(np.repeat(nominal, items["size"]), tree.tags[parts], keys - 1)
    splits.parts = np.stack([keys, second], axis=1)
    splits.items["first"] = offsets(items["size"])[:-1]
    if missing is not None:
        splits.items["missing"] = missing
    return plan_moves(splits, is_inner.astype(np.int64), np.zeros(len(nodes), bool), False)


def add_surrogates(frontier: Frontier, plan: Plan, tree: Tree) -> Tree:
    """Give a root that has none the surrogates of its split, if the model uses any."""
    if plan.surrogate is None or tree.splits["n_branches"][0] != 2:
        return tree
    if without_codes(plan.schema.bins)[tree.split_feature[0]]:
        return tree
    primary = primary_moves(plan, tree, np.zeros(1, np.int64), missing=STAY)
    splits = surgery.loose_splits(tree, 0) + _find_surrogates(frontier, plan, primary)
    return as_level_sets(surgery.join(surgery.leaf(tree, 0), splits, surgery.branches_of(tree, 0)))


def _find_surrogates(frontier: Frontier, plan: Plan, primary: Moves) -> list[Split]:
    """The surrogates, among bin edges, of a two-way split of the frontier's only node."""
    assert plan.surrogate is not None
    ((_, answer),) = LevelSearch(frontier, plan).surrogates(primary)
    splits, feature = answer.splits.copy(), int(primary.splits.items["feature"][0])
    limit, found = plan.surrogate.settings.n_ranked - 1, []
    for i in range(
        keep_surrogates(plan.surrogate.layout, answer.totals[0].copy(), splits, feature, limit)
    ):
        first, size, own = (splits[name][i] for name in ("first", "size", "feature"))
        keys, tags = answer.parts[first : first + size].T
        if not plan.schema.bins.nominal[own]:
            keys, tags = midpoints(tags, keys, significant_digits(plan.schema.features)[own])
        found.append(Split(splits[i : i + 1], keys, tags.astype(np.int16)))
    return found


def with_edge_surrogates(plan: Plan) -> Plan:
    """Passes over the shards can look inside bins for primary splits only."""
    if plan.surrogate is None:
        return plan
    settings = plan.surrogate.settings.replace(exact=False)
    return replace(plan, surrogate=replace(plan.surrogate, settings=settings))


def score_edges(histogram: np.ndarray, plan: Plan, feature: int) -> dict[str, np.ndarray]:
    """Each cut between a feature's bins in a node's histogram.

    Where missing values are learnt, they go to the side where they gain more.
    """
    bins = plan.schema.bins
    first, stop = bins.start[feature : feature + 2]
    groups = first + 1 + np.flatnonzero(decode(plan.layout, histogram[first + 1 : stop])[0])
    known, unknown = histogram[groups].sum(axis=0), histogram[first]
    below = histogram[groups[:-1]].cumsum(axis=0)
    nodes, starts = np.tile(known + unknown, (len(below), 1)), 2 * np.arange(len(below))
    sides = []
    for joins in [[0, 1], [1, 0]] if plan.settings.learn_missing else [[0, 0]]:
        pairs = np.stack([below, known - below], axis=1) + np.outer(joins, unknown)
        sides.append(score_splits(plan, pairs.reshape(-1, len(known)), starts, nodes))
    gain, worth = np.where(sides[-1][0] > sides[0][0], sides[-1], sides[0])
    digits = significant_digits(plan.schema.features)[feature]
    keys, tags = midpoints(bins.high[groups[:-1]], bins.low[groups[1:]], digits)
    rows = decode(plan.layout, below)[0]
    return {"keys": keys, "tags": tags, "worth": worth, "gain": gain, "rows_below": rows}
