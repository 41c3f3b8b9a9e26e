"""Grows a tree whose first splits have been chosen. Thresholds and totals come from all rows."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dtree.data.bins import Bins
from dtree.data.schema import Schema
from dtree.engine.dataset import Dataset
from dtree.engine.progress import Progress
from dtree.grow.assembly import assemble
from dtree.grow.level_wise.batches import Answer
from dtree.grow.level_wise.grower import LevelGrower, drop_weak_splits
from dtree.grow.level_wise.search import LevelSearch
from dtree.grow.nodes import Grown
from dtree.grow.plan import Plan, Sample, Searcher
from dtree.histogram.layout import decode
from dtree.native.numerics import hashes
from dtree.splits.search import Search
from dtree.tree.keys import float_keys, key_floats
from dtree.tree.terms import shortest_between
from dtree.tree.tree import COMPETITOR, Tree


class Guide(NamedTuple):
    """A node's split, and those below it. A node with no guide takes its best split."""

    feature: int
    edge: int  # The first code above the cut, or 0 for the feature's best cut.
    children: tuple["Guide | None", ...] = ()


def keep_only_edge(histogram: np.ndarray, bins: Bins, feature: int, edge: int) -> None:
    """Move a feature's stats into the occupied bins nearest an edge, which leaves it one cut."""
    own = histogram[bins.start[feature] : bins.start[feature + 1]]
    for side in (own[1:edge][::-1], own[edge:]):
        if len(occupied := np.flatnonzero(side.any(axis=1))):
            total = side.sum(axis=0)
            side[:] = 0
            side[occupied[0]] = total


@dataclass(frozen=True, kw_only=True)
class Restricted(Searcher):
    """Searches only these features and, given an edge, only that cut of the first."""

    features: Sequence[int]
    edge: int = 0

    def start(self, schema: Schema, histograms: np.ndarray) -> Search:
        for histogram in histograms if self.edge else ():
            keep_only_edge(histogram, schema.bins, self.features[0], self.edge)
        search = super().start(schema, histograms)
        search.order = np.tile(self.features, (len(histograms), 1))
        return search


def grow_guided(
    dataset: Dataset, plan: Plan, sample: Sample, guide: Guide, n_terms: int, progress: Progress
) -> Tree:
    """The last `n_terms` features were fitted for single nodes, and no other node may use them."""
    columns = range(len(dataset.schema.features) - n_terms)
    surrogate = plan.surrogate
    if surrogate is not None:  # Passes can look inside bins for primary splits only.
        edges = surrogate.settings.replace(exact=False)
        surrogate = Restricted(surrogate.layout, edges, features=columns)
    primary = Restricted(**vars(plan.primary), features=columns)
    plan = replace(plan, primary=primary, surrogate=surrogate)
    grown = dataset.with_recovery(
        lambda: _GuidedGrower(dataset, plan, [sample]).follow(guide, progress)
    )
    for split in grown.splits[
        (grown.splits["feature"] >= len(columns)) & (grown.splits["size"] > 0)
    ]:
        _shorten(grown.parts[split["first"]])
    (tree,) = assemble(plan, grown, 1)
    guided = np.isinf(tree.splits["gain"])
    tree.splits["gain"][guided] = tree.splits["worth"][guided]
    return tree


def _shorten(part: np.ndarray) -> None:
    """A term's values have every digit, so its threshold is the shortest number in the gap."""
    above, below = key_floats(part).tolist()
    part[:] = float_keys(np.array([shortest_between(below, above)])) - [0, 1]


class _GuidedGrower(LevelGrower):
    def follow(self, guide: Guide, progress: Progress) -> Grown:
        nodes = self.nodes
        guides = {int(nodes.items["seed"][0]): guide}  # A node's seed names its path.
        while True:
            items, totals, alive = nodes.items[self.ids], nodes.totals[self.ids], self._alive()
            guided = alive & np.isin(items["seed"], list(guides))
            if not guided.any():
                return self.grow(progress)
            progress.stage(f"Growing level {items['depth'][guided].max() + 1}")
            self.frontier.follow_workers()
            self._find_splits(guided, totals, items)
            for place in np.flatnonzero(guided).tolist():
                own = guides[seed := int(items["seed"][place])]
                if self._impose(self.ids[place], own, self._search(place, own, totals, items)):
                    below = zip(hashes(seed, np.arange(2)).tolist(), own.children, strict=False)
                    guides |= {child: next_guide for child, next_guide in below if next_guide}
            self._split(alive & ~guided, decode(self.plan.layout, totals)[0])

    def _search(self, place: int, guide: Guide, totals: np.ndarray, items: np.ndarray) -> Answer:
        settings, leads_on = self.plan.settings, any(guide.children)
        settings = settings.replace(
            n_ranked=1,
            exact=settings.exact and not guide.edge,
            needs_gain=settings.needs_gain and not leads_on,
        )
        layout = self.plan.primary.layout
        primary = Restricted(layout, settings, features=[guide.feature], edge=guide.edge)
        plan, frontier = replace(self.plan, primary=primary), copy.copy(self.frontier)
        frontier.shared = frontier.runner.share(plan)
        wanted = np.arange(len(totals)) == place
        ((_, answer),) = LevelSearch(frontier, plan).primaries(wanted, self.families, totals, items)
        return answer

    def _impose(self, node: int, guide: Guide, answer: Answer) -> bool:
        """Put the guide's split before the node's best, unless all the rows rule it out."""
        nodes, item = self.nodes, self.nodes.items[node]
        best = int(item["first_split"]), int(item["n_splits"])
        rivals = nodes.splits.items[best[0] :][: best[1]].copy()
        if not answer.n_splits[0]:
            return False
        if not any(guide.children) and (rivals["gain"] >= answer.splits["gain"][0]).any():
            return False
        rivals = rivals[rivals["feature"] != guide.feature][: self.plan.settings.n_ranked - 1]
        rivals["role"], rivals["first"] = COMPETITOR, rivals["first"] - nodes.splits.n_parts
        ranked = np.concatenate([answer.splits, rivals], dtype=rivals.dtype)
        item["first_split"], item["n_splits"] = (
            nodes.append_splits(ranked, answer.parts),
            len(ranked),
        )
        drop_weak_splits(nodes, np.array([node]))
        if not item["n_splits"]:
            item["first_split"], item["n_splits"] = best
            return False
        # Until the tree is assembled, so that a limit on leaves keeps this split before any other.
        nodes.splits.items["gain"][item["first_split"]] = np.inf
        return True
