"""Grows large nodes a level at a time. Rows stay in their shards; only statistics travel."""

from collections.abc import Sequence

import numpy as np

from dtree.data.bins import Bins
from dtree.engine.dataset import Dataset
from dtree.engine.progress import Progress
from dtree.grow.level_wise.finishing import finish, worth_finishing
from dtree.grow.level_wise.frontier import Frontier
from dtree.grow.level_wise.median_search import MedianLevelSearch
from dtree.grow.level_wise.moving import DROP, KEEP, Moves, Outcome, plan_moves
from dtree.grow.level_wise.search import Families, LevelSearch
from dtree.grow.nodes import (
    Grown,
    Nodes,
    add_child,
    can_split,
    gains_enough,
    limit_children,
    new_roots,
    settle_missing,
)
from dtree.grow.plan import Plan, Sample
from dtree.histogram.layout import decode
from dtree.native.jit import kernel
from dtree.native.numerics import copy_to
from dtree.splits.partition import tighten
from dtree.splits.search import Splits
from dtree.splits.surrogates import keep_surrogates
from dtree.tree.tree import HEAVIEST, SPREAD, STAY, offsets, runs


def grow_levels(
    dataset: Dataset, plan: Plan, samples: Sequence[Sample], progress: Progress
) -> Grown:
    return dataset.with_recovery(lambda: LevelGrower(dataset, plan, samples).grow(progress))


class LevelGrower:
    def __init__(self, dataset: Dataset, plan: Plan, samples: Sequence[Sample]) -> None:
        self.plan = plan
        self.frontier = Frontier(dataset, plan, samples)
        self.search = (MedianLevelSearch if plan.most_sorted_rows else LevelSearch)(
            self.frontier, plan
        )
        self.nodes = Nodes(plan.settings, plan.primary.layout, plan.layout)
        planted = self.frontier.outcome()
        seeds = [sample.seed for sample in samples]
        roots = new_roots(plan.layout, seeds, planted.totals, planted.ranges)
        self.n_indices = int(decode(plan.layout, planted.totals)[0].sum())
        self.ids = self.nodes.append(roots, planted.totals)  # The frontier's nodes.
        self.families = Families(*np.full((2, len(roots)), -1))

    def grow(self, progress: Progress) -> Grown:
        while True:
            items, totals = self.nodes.items[self.ids], self.nodes.totals[self.ids]
            rows, _ = decode(self.plan.layout, totals)
            alive = self._alive()
            small = worth_finishing(self.frontier, self.plan, rows, items["depth"], self.n_indices)
            small = rows <= self.plan.most_sorted_rows if self.plan.most_sorted_rows else small
            wanted = alive & ~small
            if not wanted.any():
                break
            progress.stage(f"Growing level {items['depth'][wanted].max() + 1}")
            self.frontier.follow_workers()
            self._find_splits(wanted, totals, items)
            self._split(alive & small, rows)
        self.search.kept = []
        finish(self.frontier, self.plan, self.nodes, self.ids, np.flatnonzero(alive), progress)
        return self.nodes.grown()

    def _alive(self) -> np.ndarray:
        """Which of the frontier's nodes may yet be split."""
        alive, nodes = np.empty(len(self.ids), bool), self.nodes
        _can_split_each(nodes, self.ids, alive)
        if n_kept := max(self.plan.settings.max_leaf_nodes - 1, 0):
            # Best-first growth takes the splits with the highest smallest gain on their paths.
            every = nodes.items[: nodes.n]
            inner = every[every["n_splits"] > 0]
            priorities = np.minimum(
                inner["priority"], nodes.splits.items["gain"][inner["first_split"]]
            )
            items = nodes.items[self.ids]
            for tree in np.unique(items["tree"]):
                own = np.sort(priorities[inner["tree"] == tree])
                if len(own) >= n_kept:
                    alive &= (items["tree"] != tree) | (items["priority"] >= own[-n_kept])
        return alive

    def _find_splits(self, wanted: np.ndarray, totals: np.ndarray, items: np.ndarray) -> None:
        nodes = self.nodes
        for places, answer in self.search.primaries(wanted, self.families, totals, items):
            first = nodes.append_splits(answer.splits, answer.parts)
            ids = self.ids[places]
            nodes.items["first_split"][ids] = first + offsets(answer.n_splits)[:-1]
            nodes.items["n_splits"][ids] = answer.n_splits
            drop_weak_splits(nodes, ids)

    def _moves(self, waiting: np.ndarray, primaries_only: bool = False) -> tuple[Moves, np.ndarray]:
        """The frontier's splits, to send to the threads, and their numbers here."""
        items, source = self.nodes.items[self.ids], self.nodes.splits
        counts = np.minimum(items["n_splits"], 1) if primaries_only else items["n_splits"]
        numbers = runs(items["first_split"], counts)
        splits = Splits(0, 0)
        splits.items = source.items[numbers]
        splits.parts = source.parts[runs(splits.items["first"], splits.items["size"])]
        splits.items["first"] = offsets(splits.items["size"])[:-1]
        if primaries_only:
            splits.items["missing"] = STAY
        defers = self.plan.surrogate is not None and not primaries_only
        return plan_moves(splits, counts, waiting, defers), numbers

    def _settle(self, waiting: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
        """Find surrogates, and the branches' weights that rows with no value will follow."""
        trial, numbers = self._moves(waiting, primaries_only=True)
        places, primaries = np.flatnonzero(trial.first_split >= 0), self.nodes.splits.items[numbers]
        unsettled = (primaries["rows"] < rows[places]) & np.isin(
            primaries["missing"], (HEAVIEST, SPREAD)
        )
        fractions = trial.fractions.copy()
        if unsettled.any():
            known = self.frontier.try_moves(trial).totals
            for place, number in zip(places[unsettled], numbers[unsettled], strict=True):
                children = slice(*trial.first_child[place : place + 2])
                heaviest = settle_missing(self.plan.layout, known[children], fractions[children])
                if not self.plan.spreads:
                    self.nodes.splits.items["missing"][number] = heaviest
        if self.plan.surrogate is not None and len(places):
            self._add_surrogates(trial)
        return fractions

    def _add_surrogates(self, primaries: Moves) -> None:
        assert self.plan.surrogate is not None
        nodes, layout = self.nodes, self.plan.surrogate.layout
        limit = self.plan.settings.max_surrogates
        for places, answer in self.search.surrogates(primaries):
            first = nodes.append_splits(answer.splits, answer.parts)
            candidates = nodes.splits.items[first : nodes.splits.n].copy()
            starts = offsets(answer.n_splits)
            for i, node in enumerate(nodes.items[j] for j in self.ids[places]):
                ranked = nodes.splits.items[node["first_split"] :][: node["n_splits"]]
                own, feature = candidates[starts[i] : starts[i + 1]], int(ranked["feature"][0])
                n_kept = keep_surrogates(layout, answer.totals[i].copy(), own, feature, limit)
                # A node's splits must be neighbours, so its first ones move too.
                joined = np.concatenate([ranked, own[:n_kept]], dtype=own.dtype)
                joined["first"] -= nodes.splits.n_parts
                node["first_split"] = nodes.append_splits(joined, answer.parts[:0])
                node["n_splits"] = len(joined)

    def _split(self, waiting: np.ndarray, rows: np.ndarray) -> None:
        nodes, plan = self.nodes, self.plan
        fractions = None if plan.settings.learn_missing else self._settle(waiting, rows)
        moves, numbers = self._moves(waiting)
        if fractions is not None:
            moves.fractions = fractions
        depths = nodes.items["depth"][self.ids] + 1 - waiting  # In the next frontier.
        is_last = (depths >= plan.settings.max_depth)[moves.first_split != DROP].all()
        outcome = self.frontier.try_moves(moves) if is_last else self.frontier.move(moves)
        nodes.splits.items["rows"][numbers] += outcome.routed
        children = np.empty(len(outcome.totals), np.int64)
        nodes.reserve(len(children))
        _add_children(nodes, plan.schema.bins, self.ids, moves, outcome, children)
        self.ids, n_children = children, np.diff(moves.first_child)

        child_rows, _ = decode(plan.layout, nodes.totals[children])
        left = moves.first_child[:-1][(n_children == 2) & (moves.first_split >= 0)]
        parent = np.repeat(np.arange(len(n_children)), n_children)
        left = left[child_rows[left] + child_rows[left + 1] == rows[parent[left]]]
        right_is_larger = child_rows[left] < child_rows[left + 1]
        sibling = np.full(len(children), -1)
        sibling[left + right_is_larger] = left + ~right_is_larger
        self.families = Families(parent, sibling)


@kernel
def _can_split_each(nodes: Nodes, ids: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(ids)):
        out[i] = can_split(nodes, ids[i])


@kernel
def drop_weak_splits(nodes: Nodes, ids: np.ndarray) -> None:
    for node in ids:
        item = nodes.items[node]
        if item.n_splits and not gains_enough(nodes, node, nodes.splits.items[item.first_split]):
            item.n_splits = 0


@kernel
def _add_children(
    nodes: Nodes, bins: Bins, ids: np.ndarray, moves: Moves, outcome: Outcome, children: np.ndarray
) -> None:
    for place in range(len(ids)):
        node, first, near = ids[place], moves.first_child[place], outcome.neighbours[place]
        if moves.first_split[place] == KEEP:
            children[first] = node
        elif moves.first_split[place] >= 0:
            split = nodes.splits.items[nodes.items[node].first_split]
            tighten(bins, split, nodes.splits.parts, near[0], near[1])
            for at in range(first, moves.first_child[place + 1]):
                low, high = outcome.ranges[at, 0], outcome.ranges[at, 1]
                children[at] = add_child(nodes, node, at - first, low, high)
                copy_to(nodes.totals[children[at]], outcome.totals[at])
            limit_children(nodes, node)
