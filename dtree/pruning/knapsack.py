"""For each number of leaves, the cheapest of all the subtrees with that many."""

import numpy as np

from dtree.native.jit import inline, kernel
from dtree.native.struct import Floats2D, Ints, Struct
from dtree.pruning.measures import Costs
from dtree.tree.tree import Tree, offsets


class _Tables(Struct):
    """Node i's table is for the forest of i and its later siblings, by its number of leaves."""

    sibling: Ints  # The next one, or -1.
    n_leaves: Ints  # Under the node itself.
    start: Ints
    leaf: Floats2D  # (nodes, 2) The cost, and the one that breaks ties.
    inner: Floats2D
    best: Floats2D  # (entries, 2)
    share: Ints  # How many of the entry's leaves are the node's own.
    margin: float


class BestSubtrees:
    """Takes time in the leaves times `max_leaves`. Where `first` ties, `second` decides."""

    def __init__(self, tree: Tree, first: Costs, second: Costs, max_leaves: int) -> None:
        nodes, before = np.arange(tree.n_nodes), offsets(tree.is_leaf)
        ends = nodes + tree.size
        last = ends[np.maximum(tree.parent, 0)]
        start = offsets(np.minimum(before[last] - before[nodes], max_leaves) + 1)
        self._tables = _Tables(
            sibling=np.where(ends < last, ends, -1),
            n_leaves=np.minimum(before[ends] - before[nodes], max_leaves),
            start=start,
            leaf=np.column_stack([first.leaf, second.leaf]),
            inner=np.column_stack([first.inner, second.inner]),
            best=np.full((start[-1], 2), np.inf),
            share=np.zeros(start[-1], np.int64),
            margin=first.margin,
        )
        _fill_tables(self._tables)
        whole = self._tables.best[: start[1]]
        # Multiway splits leave some sizes out.
        self.sizes = np.flatnonzero(whole[:, 0] < np.inf)
        self.first, self.second = whole[self.sizes].T

    def leaves_given(self, n_leaves: int) -> np.ndarray:
        """Each node's leaves in the best subtree of that size: 1 for a leaf, 0 if cut off."""
        given = np.zeros(len(self._tables.sibling), np.int64)
        given[0] = n_leaves
        _share_out(self._tables, given)
        return given


@inline
def _offer(tables: _Tables, entry: int, first: float, second: float, share: int) -> None:
    held = tables.best[entry]
    if first <= held[0] + tables.margin and (first < held[0] - tables.margin or second < held[1]):
        held[0], held[1], tables.share[entry] = first, second, share


@kernel
def _fill_tables(tables: _Tables) -> None:
    best, start = tables.best, tables.start
    for node in range(len(tables.sibling) - 1, -1, -1):
        sibling = tables.sibling[node]
        for own in range(1, tables.n_leaves[node] + 1):
            first, second = tables.leaf[node, 0], tables.leaf[node, 1]
            if own > 1:
                first = tables.inner[node, 0] + best[start[node + 1] + own, 0]
                second = tables.inner[node, 1] + best[start[node + 1] + own, 1]
            if first == np.inf:
                continue
            if sibling < 0:
                _offer(tables, start[node] + own, first, second, own)
                continue
            room = start[node + 1] - start[node] - own
            for rest in range(1, min(start[sibling + 1] - start[sibling], room)):
                other = best[start[sibling] + rest]
                if other[0] < np.inf:
                    entry = start[node] + own + rest
                    _offer(tables, entry, first + other[0], second + other[1], own)


@kernel
def _share_out(tables: _Tables, given: np.ndarray) -> None:
    """A node arrives holding the leaves of its forest, and leaves holding its own."""
    for node in range(len(given)):
        if given[node]:
            own = tables.share[tables.start[node] + given[node]]
            if tables.sibling[node] >= 0:
                given[tables.sibling[node]] = given[node] - own
            if own > 1:
                given[node + 1] = own
            given[node] = own
