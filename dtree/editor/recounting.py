"""Sends a node's rows down a given subtree, a level at a time, and renews its figures."""

import copy
from dataclasses import replace

import numpy as np

from dtree.editor import surgery
from dtree.editor.scoring import best_host, score_splits
from dtree.editor.searching import find_surrogates
from dtree.editor.surgery import BEST
from dtree.grow.assembly import assemble
from dtree.grow.frontier import Frontier
from dtree.grow.nodes import Grown, new_roots
from dtree.grow.passes import Moves, Outcome, plan_moves
from dtree.grow.plan import Plan
from dtree.splits.search import Splits
from dtree.splits.statistics import decode
from dtree.tree.tree import COMPETITOR, HEAVIEST, SPLIT, STAY, Tree, offsets, runs


def add_surrogates(frontier: Frontier, plan: Plan, tree: Tree) -> Tree:
    """Give a root that has none the surrogates of its split, if the model uses any."""
    if plan.surrogate is None or tree.splits["n_branches"][0] != 2:
        return tree
    primary, _ = _moves(plan, tree, np.zeros(1, np.int64), known_only=True)
    rules = surgery.rules_of(tree, 0) + find_surrogates(frontier, plan, primary)
    return surgery.join(surgery.leaf(tree, 0), rules, surgery.branches_of(tree, 0))


def recount(frontier: Frontier, plan: Plan, tree: Tree) -> Tree:
    """The tree with the counts of the rows in the frontier's only node.

    Competitors are dropped from nodes whose rows have changed.
    """
    before, tree = tree, replace(tree, splits=tree.splits.copy())
    whole, scores = Outcome(plan.layout, tree.n_nodes), np.zeros((2, tree.n_nodes))
    level, outcome = np.zeros(1, np.int64), frontier.outcome()
    while True:
        whole.totals[level], whole.ranges[level] = outcome.totals, outcome.ranges
        if tree.is_leaf[level].all():
            break
        frontier, outcome, found = _descend(frontier, plan, tree, level, outcome.totals)
        scores[:, level[~tree.is_leaf[level]]] = found
        level = np.flatnonzero(tree.depth == tree.depth[level[0]] + 1)

    nodes = new_roots(plan.layout, [0] * tree.n_nodes, whole.totals, whole.ranges)
    nodes["parent"] = tree.parent
    bare = Grown(nodes, whole.totals, np.zeros(0, SPLIT), np.zeros((0, 2), np.int64))
    (counted,) = assemble(plan, bare, 1)
    tree = replace(
        counted, split_start=tree.split_start, splits=tree.splits, keys=tree.keys, tags=tree.tags
    )
    changed = (tree.rows != before.rows) | ~np.isclose(tree.value, before.value, 1e-9, 0).all(1)
    inner = np.flatnonzero(~tree.is_leaf)
    primaries = tree.split_start[inner]
    stale = (changed + tree.sum_of_children(changed))[inner] > 0
    stale |= np.isnan(tree.splits["gain"][primaries])
    for name, own in zip(("gain", "worth"), scores, strict=True):
        tree.splits[name][primaries[stale]] = own[inner[stale]]
    outdated = np.repeat(changed, np.diff(tree.split_start)) & (tree.splits["role"] == COMPETITOR)
    return surgery.without_splits(tree, outdated)


def _descend(
    frontier: Frontier, plan: Plan, tree: Tree, level: np.ndarray, totals: np.ndarray
) -> tuple[Frontier, Outcome, tuple[np.ndarray, np.ndarray]]:
    """Apply a level's splits, settle their open choices in `tree`, and score them."""
    trial, primaries = _moves(plan, tree, level, known_only=True)
    below, known = _moved(frontier, trial)
    inner, splits = trial.first_split >= 0, tree.splits
    starts = trial.first_child[:-1][inner]
    known_totals = np.add.reduceat(known.totals, starts)
    unknown = totals[inner] - known_totals
    splits["rows"][primaries] = decode(plan.layout, known_totals)[0]
    n_unknown, values = decode(plan.layout, unknown)[0], decode(plan.layout, known.totals)[1]
    weights = values[:, : max(plan.layout.n_classes, 1)].sum(axis=1)
    for i in np.flatnonzero(splits["missing"][primaries] <= HEAVIEST):
        split = splits[primaries[i]]
        own = slice(starts[i], starts[i] + split["n_branches"])
        if split["missing"] == BEST and n_unknown[i]:
            split["missing"] = best_host(plan, known.totals[own], unknown[i])
        else:
            split["missing"] = weights[own].argmax()

    moves, numbers = _moves(plan, tree, level, known_only=False)
    outcome, routed = known, np.zeros(len(numbers), np.int64)
    if n_unknown.any():
        sums = np.repeat(np.add.reduceat(weights, starts), splits["n_branches"][primaries])
        moves.fractions = weights / np.where(sums > 0, sums, 1)
        below, outcome = _moved(frontier, moves)
        routed = outcome.routed
    surrogates = splits["role"][numbers] > COMPETITOR
    splits["rows"][numbers[surrogates]] = routed[surrogates]
    scored = outcome.totals if plan.rules.learn_missing else known.totals
    return below, outcome, score_splits(plan, scored, starts, totals[inner])


def _moved(frontier: Frontier, moves: Moves) -> tuple[Frontier, Outcome]:
    """The frontier after the moves. The one given stays as it is."""
    below = copy.copy(frontier)
    below.history = list(frontier.history)
    return below, below.move(moves)


def _moves(plan: Plan, tree: Tree, level: np.ndarray, known_only: bool) -> tuple[Moves, np.ndarray]:
    """The level's splits as the engine takes them, and their numbers in the tree."""
    counts = np.diff(tree.split_start)[level]
    counts = np.minimum(counts, 1) if known_only else counts
    numbers, splits = runs(tree.split_start[level], counts), Splits(0, 0)
    items = splits.items = tree.splits[numbers]
    parts = runs(items["first"], items["size"])
    keys, nominal = tree.keys[parts], plan.schema.bins.nominal[items["feature"]] > 0
    second = np.where(np.repeat(nominal, items["size"]), tree.tags[parts], keys - 1)
    splits.parts = np.stack([keys, second], axis=1)
    splits.items["first"] = offsets(items["size"])[:-1]
    if known_only:
        splits.items["missing"] = STAY
    defers = bool((items["role"] > COMPETITOR).any())
    moves = plan_moves(splits, counts, np.zeros(len(counts), bool), defers)
    return moves, numbers
