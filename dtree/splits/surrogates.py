"""Surrogates: splits on other features that best imitate a node's primary split.

They come from the ordinary search, run on the rows that the primary routes, with each row's
branch as its class and agreement as the criterion.
"""

from typing import Any

import numpy as np

from dtree.data.blocks import Rows
from dtree.histogram.layout import Layout, value_of
from dtree.histogram.row_stats import TILE, tally
from dtree.native.jit import kernel, subroutine
from dtree.native.machine import signed, unsigned
from dtree.native.numerics import zero
from dtree.native.struct import Floats, Indices, Struct
from dtree.splits.partition import Partitioner
from dtree.splits.search import Search, Splits
from dtree.splits.threshold.node import SCRATCH_SLOT, NodeWorkspace, search_node
from dtree.tree.keys import LARGEST, MISSING, gather_keys
from dtree.tree.tree import SURROGATE


class SurrogateRows(Struct):
    """Some rows, relabelled by the branch that a primary split sends them to."""

    rows: Rows
    indices: Indices
    shares: Floats

    def __init__(
        self, rows: Rows, class_weights: np.ndarray | None, max_rows: int, with_shares: bool
    ) -> None:
        weights = rows.weights
        if class_weights is not None:
            weights = class_weights[rows.labels] * (weights if len(weights) else 1)
        labels = np.empty(len(rows.codes), np.uint16)
        super().__init__(
            rows=Rows(codes=rows.codes, labels=labels, weights=weights, raw=rows.raw),
            indices=np.empty(max_rows + 1, np.uint32),
            shares=np.empty((max_rows + 1) * with_shares),
        )


class SurrogateSearch(Struct):
    relabelled: SurrogateRows
    search: Search
    workspace: NodeWorkspace


@subroutine
def relabel(
    relabelled: SurrogateRows,
    start: int,
    branch: np.ndarray,
    indices: np.ndarray,
    shares: np.ndarray,
) -> int:
    """Write the rows that have a branch from `start` on, and return where they stop."""
    labels, kept, n = relabelled.rows.labels, relabelled.indices, unsigned(start)
    for i in range(len(indices)):
        labels[indices[i]], kept[n] = branch[i], indices[i]
        if len(shares):
            relabelled.shares[n] = shares[i]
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
    partitioner: Partitioner,
    rows: Rows,
    routed: np.ndarray,
    indices: np.ndarray,
    split: Any,
    part: np.ndarray,
) -> None:
    """Put the cut just above its last routed row, below the next value of any of the node's."""
    below, above, keys = MISSING, LARGEST, partitioner.keys
    for second in range(2):
        looked_at = indices if second else routed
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
    surrogates: SurrogateSearch,
    partitioner: Partitioner,
    indices: np.ndarray,
    shares: np.ndarray,
    primary: int,
    out: Splits,
) -> int:
    """Append the surrogates of the split that `partitioner` has just applied; returns how many."""
    relabelled, search, first = surrogates.relabelled, surrogates.search, out.n
    n = relabel(relabelled, signed(0), partitioner.branch, indices, shares)
    rows, routed, portions = relabelled.rows, relabelled.indices[:n], relabelled.shares[:n]
    totals = search.totals[SCRATCH_SLOT]
    zero(totals)
    tally(search.layout, rows, routed, portions, surrogates.workspace.counter.row_stats, totals)
    search_node(
        search,
        surrogates.workspace,
        rows,
        routed,
        portions,
        signed(SCRATCH_SLOT),
        totals,
        signed(0),
        out,
    )
    limit = search.settings.n_ranked - 1
    kept = keep_surrogates(search.layout, totals, out.items[first : out.n], primary, limit)
    out.n = first + kept
    for split in out.items[first : out.n]:
        if search.settings.exact and not search.bins.nominal[split.feature]:
            _place_cut(partitioner, rows, routed, indices, split, out.parts[split.first])
    return kept
