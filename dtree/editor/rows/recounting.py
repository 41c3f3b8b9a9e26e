"""Renews a subtree's figures from the rows that reach it."""

import copy
from dataclasses import replace

import numpy as np

from dtree.editor import surgery
from dtree.editor.rows.node_counts import Counts, sweep, without_codes
from dtree.editor.rows.searching import primary_moves
from dtree.editor.rows.spreading import count_by_route
from dtree.editor.scoring import best_missing_branch, score_splits, weights_of
from dtree.editor.surgery import BEST
from dtree.grow.assembly import assemble
from dtree.grow.level_wise.frontier import Frontier
from dtree.grow.nodes import Grown, new_roots, settle_missing
from dtree.grow.plan import Plan
from dtree.histogram.layout import decode
from dtree.tree.tree import COMPETITOR, HEAVIEST, SPLIT, STAY, SURROGATE, Tree


def recount(frontier: Frontier, plan: Plan, tree: Tree, whole_rows: bool) -> Tree:
    """The tree with the counts of the rows in the frontier's only node, all `whole_rows` or not.

    Competitors are dropped from nodes whose rows have changed.
    """
    if tree.spreads and not plan.spreads:
        raise ValueError("This tree shares rows among branches, so it needs missing='fractional'.")
    before, tree = tree, _settle_root(frontier, plan, tree)
    counts, inner = count_rows(frontier, plan, tree, whole_rows), np.flatnonzero(~tree.is_leaf)
    tree = _with_counts(plan, tree, counts)
    if tree.n_nodes == 1:
        return tree

    changed = (tree.rows != before.rows) | ~np.isclose(tree.value, before.value, 1e-9, 0).all(1)
    stale = (changed + tree.sum_of_children(changed))[inner] > 0
    stale |= np.isnan(tree.splits["gain"][tree.primaries])
    child_start, children = tree.child_runs
    scored = counts.totals if plan.settings.learn_missing else counts.known
    scores = score_splits(plan, scored[children], child_start[inner], counts.totals[inner])
    for name, own in zip(("gain", "worth"), scores, strict=True):
        tree.splits[name][tree.primaries[stale]] = own[stale]
    outdated = np.repeat(changed, np.diff(tree.split_start)) & (tree.splits["role"] == COMPETITOR)
    return surgery.without_splits(tree, outdated)


def count_rows(
    frontier: Frontier, plan: Plan, tree: Tree, whole_rows: bool, shares: np.ndarray | None = None
) -> Counts:
    """`shares` are each node's part of a row that its parent spreads; by default, the rows' own."""
    if not tree.spreads:
        return sweep(frontier, plan, tree)
    # Passes over a small table cost little, and round each row's share just as a fit does.
    uncoded = without_codes(plan.schema.bins)[tree.splits["feature"][tree.primaries]].any()
    if uncoded or not plan.schema.is_small:
        if (counts := count_by_route(frontier, plan, tree, whole_rows, shares)) is not None:
            return counts
    if uncoded:
        raise ValueError(
            "This tree shares rows out in too many ways to be counted with a split on over 65,535 "
            "levels. Prune it, or use another rule for missing."
        )
    return count_by_level(frontier, plan, tree, shares)


def _settle_root(frontier: Frontier, plan: Plan, tree: Tree) -> Tree:
    """The tree with a branch for missing values at its root, if that was left to the rows."""
    if tree.n_nodes == 1 or (way := tree.splits["missing"][0]) not in (BEST, HEAVIEST):
        return tree
    counts = sweep(frontier, plan, tree.collapse(tree.depth == 1))
    known, splits = counts.known[1:], tree.splits.copy()
    unknown = counts.totals[0] - known.sum(axis=0)
    if way == BEST and unknown.any():
        splits["missing"][0] = best_missing_branch(plan, known, unknown)
    else:
        splits["missing"][0] = settle_missing(plan.layout, known, np.empty(len(known)))
    return replace(tree, splits=splits)


def count_by_level(
    frontier: Frontier, plan: Plan, tree: Tree, shares: np.ndarray | None = None
) -> Counts:
    """Counts for a tree that shares rows out, and so has no surrogates.

    A node's shares follow from all the rows that reach it, so each level takes two passes.
    """
    totals, known = np.zeros((2, tree.n_nodes, plan.layout.n_stats), np.int64)
    ranges, root = np.empty((tree.n_nodes, 2)), frontier.outcome()
    totals[0], ranges[0] = root.totals[0], root.ranges[0]
    frontier = copy.copy(frontier)
    frontier.history = list(frontier.history)
    for depth in range(tree.depth.max()):
        level, below = np.flatnonzero(tree.depth == depth), np.flatnonzero(tree.depth == depth + 1)
        known[below] = frontier.try_moves(primary_moves(plan, tree, level, missing=STAY)).totals
        weights, moves = weights_of(plan.layout, known[below]), primary_moves(plan, tree, level)
        starts = moves.first_child[:-1][moves.first_split >= 0]
        sums = np.repeat(np.add.reduceat(weights, starts), np.diff(starts, append=len(below)))
        own = weights / np.where(sums > 0, sums, 1)
        moves.fractions = own if shares is None else shares[below]
        outcome = frontier.move(moves)
        totals[below], ranges[below] = outcome.totals, outcome.ranges
    return Counts(totals, known, ranges, np.zeros(len(tree.splits), np.int64))


def _with_counts(plan: Plan, tree: Tree, counts: Counts) -> Tree:
    nodes = new_roots(plan.layout, [0] * tree.n_nodes, counts.totals, counts.ranges)
    nodes["parent"] = tree.parent
    bare = Grown(nodes, counts.totals, np.zeros(0, SPLIT), np.zeros((0, 2), np.int64))
    (counted,) = assemble(plan, bare, 1)
    splits, known_rows = tree.splits.copy(), decode(plan.layout, counts.known)[0]
    splits["rows"] = np.where(splits["role"] == SURROGATE, counts.routed, splits["rows"])
    splits["rows"][tree.primaries] = tree.sum_of_children(known_rows)[~tree.is_leaf]
    return replace(
        counted, split_start=tree.split_start, splits=splits, keys=tree.keys, tags=tree.tags
    )
