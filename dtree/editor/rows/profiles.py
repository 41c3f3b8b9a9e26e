"""A node's rows and target by the values of one feature."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dtree.editor import surgery
from dtree.editor.assessing import Tally, tally_of
from dtree.editor.rounding import numbers_at, round_keys
from dtree.editor.rows.node_counts import without_codes
from dtree.editor.session import Session
from dtree.editor.surgery import Split
from dtree.histogram.layout import decode
from dtree.tree.tree import Tree

_MOST_BINS = 24
_TAIL = 0.02  # Of the rows, at each end, that need not be told apart.


class Profile(NamedTuple):
    """A group for each level, or each range of values; then one for the missing values."""

    keys: np.ndarray  # The levels that the node's rows have, or the cuts between the ranges.
    train: Tally
    held: Tally | None
    span: tuple[int, int] = (0, 0)  # The keys between which nearly all the values lie.


def profile(session: Session, tree: Tree, node: int, feature: int) -> Profile:
    plan, bins, own = session.plan, session.plan.schema.bins, tree.features[feature]
    first, stop = bins.start[feature : feature + 2]
    sides = [False, True] if session.held_out else [False]

    def by_branch(split: Split, n: int) -> list[np.ndarray]:
        leaf = surgery.leaf(tree, node)
        stump = surgery.join(leaf, [split.changed(n_branches=n)], [leaf] * n)
        return [session.totals(tree, node, stump, held)[1:] for held in sides]

    if without_codes(bins)[feature]:  # Only its commonest levels are listed.
        common = set(own.commonest)
        keys, span = np.flatnonzero([level in common for level in own.levels]), (0, 0)
        tags = np.full(len(own.levels), len(keys))
        tags[keys] = np.arange(len(keys))
        split = Split.new(feature, np.arange(len(tags)), tags, len(keys) + 1)
        totals = [np.delete(side, -2, axis=0) for side in by_branch(split, len(keys) + 2)]
    elif own.kind == "nominal":
        counted = [session.histogram(tree, node, held)[first:stop] for held in sides]
        keys = np.flatnonzero(sum(decode(plan.layout, side[1:])[0] for side in counted))
        totals, span = [side[np.r_[keys + 1, 0]] for side in counted], (0, 0)
    else:
        rows = decode(plan.layout, session.histogram(tree, node)[first + 1 : stop])[0]
        filled = first + 1 + np.flatnonzero(rows)
        keys, span = _edges(tree, feature, bins.low[filled], bins.high[filled], rows[rows > 0])
        split = Split.new(feature, keys, np.zeros(len(keys)), len(keys) + 1)
        totals = by_branch(split, len(keys) + 2)
    train, *held = (tally_of(plan, side) for side in totals)
    return Profile(keys, train, held[0] if held else None, span)


def _edges(
    tree: Tree, index: int, low: np.ndarray, high: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, tuple[int, int]]:
    """Round cuts for bins with these bounds: evenly spaced, unless most rows would share a few."""
    feature = tree.features[index]
    if not len(rows):
        return np.zeros(0, np.int64), (0, 0)
    if len(rows) <= _MOST_BINS and (feature.kind != "float" or (low == high).all()):
        return low[1:], (int(low[0]), int(high[-1]))
    below = np.cumsum(rows) / rows.sum()
    first, last = np.searchsorted(below, [_TAIL, 1 - _TAIL])
    if len(rows) > _MOST_BINS:  # The outer bins reach to the extremes.
        first, last = np.clip([first, last], 1, len(rows) - 2)
    span = int(low[first]), int(high[last])
    even = round_keys(feature, *span, _MOST_BINS)
    shares = np.diff(np.r_[0, np.r_[0, below][np.searchsorted(low, even)], 1])
    if np.sort(shares)[-3:].sum() < 0.6 or len(rows) <= _MOST_BINS:
        return even, span
    marks = np.unique(np.r_[span, low[np.searchsorted(below, np.linspace(0, 1, 17)[1:-1])]])
    cuts: list[int] = []
    for start, stop in pairwise(marks.tolist()):
        found = (round_keys(feature, start, stop, most) for most in (1, 2, 4, 10))
        cuts += next((own[:1].tolist() for own in found if len(own)), [])
    return np.unique(np.array(cuts, np.int64)), span


def positions(tree: Tree, feature: int, found: Profile, keys: np.ndarray) -> np.ndarray:
    """Where keys lie among a profile's ranges: range i runs from i to i + 1."""
    edges = numbers_at(tree.features[feature], found.keys)
    low, high = numbers_at(tree.features[feature], found.span)
    if len(edges):
        gaps = np.diff(edges) if len(edges) > 1 else [max(high - low, 1e-300)]
        low, high = min(low, edges[0] - gaps[0]), max(high, edges[-1] + gaps[-1])
    places = numbers_at(tree.features[feature], keys)
    return np.interp(places, np.r_[low, edges, high], np.arange(len(edges) + 2))
