"""Surrogates: splits on other features that best imitate a node's primary split.

They come from the ordinary search, run on the rows that the primary routes, with each row's
branch as its class and agreement as the criterion.
"""

from typing import Any

import numpy as np

from dtree.data.blocks import Rows
from dtree.native.jit import kernel, subroutine
from dtree.native.machine import signed, unsigned
from dtree.native.numerics import zero
from dtree.native.struct import Floats, Indices, Struct
from dtree.splits.amounts import TILE, tally
from dtree.splits.branching import Brancher
from dtree.splits.node import SCRATCH_SLOT, Lens, search_node
from dtree.splits.search import Search, Splits
from dtree.splits.statistics import Layout, value_of
from dtree.tree.keys import LARGEST, MISSING, gather_keys
from dtree.tree.tree import SURROGATE


class Imitation(Struct):
    """Some rows, relabelled by the branch that a primary split sends them to."""

    rows: Rows
    entries: Indices
    shares: Floats

    def __init__(
        self, rows: Rows, class_weights: np.ndarray | None, max_entries: int, with_shares: bool
    ) -> None:
        weights = rows.weights
        if class_weights is not None:
            weights = class_weights[rows.labels] * (weights if len(weights) else 1)
        labels = np.empty(len(rows.codes), np.uint16)
        super().__init__(
            rows=Rows(codes=rows.codes, labels=labels, weights=weights, raw=rows.raw),
            entries=np.empty(max_entries + 1, np.uint32),
            shares=np.empty((max_entries + 1) * with_shares),
        )


class Imitator(Struct):
    imitation: Imitation
    search: Search
    lens: Lens


@subroutine
def relabel(
    imitation: Imitation, start: int, branch: np.ndarray, entries: np.ndarray, shares: np.ndarray
) -> int:
    """Write the rows that have a branch from `start` on, and return where they stop."""
    labels, kept, n = imitation.rows.labels, imitation.entries, unsigned(start)
    for i in range(len(entries)):
        labels[entries[i]], kept[n] = branch[i], entries[i]
        if len(shares):
            imitation.shares[n] = shares[i]
        n += unsigned(branch[i] >= 0)
    return signed(n)


@kernel
def keep_surrogates(
    layout: Layout, totals: np.ndarray, candidates: np.ndarray, primary: int, limit: int
) -> int:
    """Move the best candidates on other features than the primary's to the front, as surrogates."""
    left, right = value_of(layout, totals, signed(0)), value_of(layout, totals, signed(1))
    n = 0
    for i in range(len(candidates)):
        adjusted = candidates[i].gain / min(left, right)
        if candidates[i].feature != primary and adjusted > 1e-10 and n < limit:
            candidates[n] = candidates[i]
            split = candidates[n]
            split.role, split.rows, split.worth = SURROGATE, 0, adjusted
            split.gain = (split.gain + max(left, right)) / (left + right)
            n += 1
    return n


@subroutine
def _place_cut(
    brancher: Brancher,
    rows: Rows,
    routed: np.ndarray,
    entries: np.ndarray,
    split: Any,
    part: np.ndarray,
) -> None:
    """Put the cut just above its last routed row, below the next value of any of the node's."""
    below, above, keys = MISSING, LARGEST, brancher.keys
    for second in range(2):
        looked_at = entries if second else routed
        for start in range(0, len(looked_at), TILE):
            tile = looked_at[start : start + TILE]
            gather_keys(rows.raw, signed(split.feature), tile, keys)
            for key in keys[: len(tile)]:
                if second:
                    above = min(above, key if key > below else LARGEST)
                else:
                    below = max(below, key if key < part[0] else MISSING)
    part[0], part[1] = above, below


@subroutine
def find_surrogates(
    imitator: Imitator,
    brancher: Brancher,
    entries: np.ndarray,
    shares: np.ndarray,
    primary: int,
    out: Splits,
) -> int:
    """Append the surrogates of the split that `brancher` has just applied; returns how many."""
    imitation, search, first = imitator.imitation, imitator.search, out.n
    n = relabel(imitation, signed(0), brancher.branch, entries, shares)
    rows, routed, portions = imitation.rows, imitation.entries[:n], imitation.shares[:n]
    totals = search.totals[SCRATCH_SLOT]
    zero(totals)
    tally(search.layout, rows, routed, portions, imitator.lens.counter.amounts, totals)
    search_node(search, imitator.lens, rows, routed, portions, signed(SCRATCH_SLOT), out)
    limit = search.rules.n_ranked - 1
    kept = keep_surrogates(search.layout, totals, out.items[first : out.n], primary, limit)
    out.n = first + kept
    for split in out.items[first : out.n]:
        if search.rules.exact and not search.bins.nominal[split.feature]:
            _place_cut(brancher, rows, routed, entries, split, out.parts[split.first])
    return kept
