"""Cost-complexity pruning, exactly, in O(n log n)."""

import numpy as np

from dtree.native.jit import inline, kernel
from dtree.tree.tree import Tree

TIE = 1e-10


def complexities(tree: Tree, gains: np.ndarray) -> np.ndarray:
    """For each split, the least price of a leaf at which it is pruned; 0 for a leaf.

    `gains` is what each split lowers the cost by. No node's value exceeds its parent's, and values
    that tie are made equal.
    """
    added = np.maximum(tree.n_children - 1.0, 0)
    prices = np.zeros(tree.n_nodes)
    links = np.full((3, tree.n_nodes), -1, np.int64)
    _price_splits(np.array(tree.parent), np.array(gains, float), added, prices, links)
    distinct, places = np.unique(np.maximum(prices, 0), return_inverse=True)
    tops = np.flatnonzero(np.append(distinct[1:] > distinct[:-1] * (1 + TIE), True))
    return distinct[tops[np.searchsorted(tops, places)]]


def pruned_at(prices: np.ndarray, price: float) -> np.ndarray:
    """A mask of the nodes that are not split at this price of a leaf."""
    return prices <= price * (1 + TIE)


def count_leaves(tree: Tree, collapsed: np.ndarray) -> int:
    """How many are left by a mask that holds the tree's own leaves too."""
    return int(np.count_nonzero(collapsed[tree.nodes_left_by(collapsed)]))


def sums_above(prices: np.ndarray, values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """For each level, the sum of `values` over the splits that survive it."""
    order = np.argsort(-prices, kind="stable")
    running = np.append(0, np.cumsum(values[order]))
    return running[np.searchsorted(-prices[order], -levels * (1 + TIE))]


@inline
def _meld(prices: np.ndarray, links: np.ndarray, first: int, second: int) -> int:
    """Join two skew heaps that have their highest price on top."""
    left, right = links[0], links[1]
    if first < 0 or second < 0:
        return max(first, second)
    if prices[first] < prices[second]:
        first, second = second, first
    top = first
    while second >= 0:
        below, right[first] = right[first], left[first]
        if below < 0 or prices[below] < prices[second]:
            below, second = second, below
        left[first] = below
        first = below
    return top


@kernel
def _price_splits(
    parent: np.ndarray, gains: np.ndarray, added: np.ndarray, prices: np.ndarray, links: np.ndarray
) -> None:
    """A split falls together with the groups of splits below it that gain more for each leaf.

    So, from the bottom up, each takes in the dearest group below until none is dearer than itself.
    """
    heaps = links[2]
    for node in range(len(parent) - 1, -1, -1):
        if added[node] == 0:
            continue
        top = heaps[node]
        while top >= 0 and prices[top] > gains[node] / added[node]:
            gains[node] += gains[top]
            added[node] += added[top]
            top = _meld(prices, links, links[0, top], links[1, top])
        prices[node] = gains[node] / added[node]
        if node:
            top = _meld(prices, links, top, node)
            heaps[parent[node]] = _meld(prices, links, heaps[parent[node]], top)
    for node in range(1, len(parent)):
        prices[node] = min(prices[node], prices[parent[node]])
