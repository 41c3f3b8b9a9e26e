"""Nodes as they grow, in the order they were made, and the rules that stop them."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np

from dtree.histogram.layout import SUM, Layout, decode, rows_of, value_of, weight_of
from dtree.native.jit import inline, kernel, subroutine
from dtree.native.numerics import mix
from dtree.native.struct import Floats, Ints2D, Struct
from dtree.splits.search import Splits
from dtree.splits.settings import Settings
from dtree.tree.packed import Packed
from dtree.tree.tree import heaviest

_LOG_2 = float(np.log10(2))

NODE = np.dtype(
    [
        ("parent", np.int32),
        ("tree", np.int32),
        ("depth", np.int32),
        ("n_splits", np.int32),
        ("first_split", np.int64),
        ("seed", np.int64),  # A hash of the tree's seed and the path from the root.
        ("root_weight", np.float64),
        ("priority", np.float64),  # The smallest gain on the path from the root.
        ("log_paths", np.float64),  # log10 of the product of its ancestors' branch counts.
        ("constant", np.float64),  # The target of a regression node, if it has only one; else NaN.
        ("lowest", np.float64),  # The limits that constraints put on its descendants' values,
        ("highest", np.float64),  # as `splits.monotonic` has them.
    ]
)


class Grown(NamedTuple):
    """Nodes that follow their parents, siblings in the order of their branches."""

    nodes: np.ndarray
    totals: np.ndarray
    splits: np.ndarray
    parts: np.ndarray
    grafts: dict[int, Packed] | None = None  # Finished subtrees, which replace these nodes.


class Nodes(Struct):
    items: Annotated[np.ndarray, NODE, 1]
    totals: Ints2D
    n: int
    splits: Splits
    settings: Settings
    layout: Layout  # As the search reads it.
    plain: Layout  # Without priors.
    values: Floats
    grafts: dict[int, Packed]

    def __init__(self, settings: Settings, layout: Layout, plain: Layout) -> None:
        super().__init__(
            items=np.empty(0, NODE),
            totals=np.empty((0, layout.n_stats), np.int64),
            splits=Splits(0, 0),
            settings=settings,
            layout=layout,
            plain=plain,
            values=np.empty(len(layout.unit)),
            grafts={},
        )

    def reserve(self, n_nodes: int, n_splits: int = 0, n_parts: int = 0) -> None:
        """Make room for this many more."""
        splits = self.splits
        if self.n + n_nodes > len(self.items):
            self.items = _enlarged(self.items, self.n, n_nodes)
            self.totals = _enlarged(self.totals, self.n, n_nodes)
        if splits.n + n_splits > len(splits.items):
            splits.items = _enlarged(splits.items, splits.n, n_splits)
        if splits.n_parts + n_parts > len(splits.parts):
            splits.parts = _enlarged(splits.parts, splits.n_parts, n_parts)

    def append(self, nodes: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """Add nodes, and return their numbers."""
        self.reserve(len(nodes))
        first, self.n = self.n, self.n + len(nodes)
        self.items[first : self.n], self.totals[first : self.n] = nodes, totals
        return np.arange(first, self.n)

    def append_splits(self, items: np.ndarray, parts: np.ndarray) -> int:
        """Add splits, and return the first one's number."""
        self.reserve(0, len(items), len(parts))
        splits = self.splits
        first, first_part = splits.n, splits.n_parts
        splits.n, splits.n_parts = first + len(items), first_part + len(parts)
        splits.items[first : splits.n], splits.parts[first_part : splits.n_parts] = items, parts
        splits.items["first"][first : splits.n] += first_part
        return first

    def graft(self, roots: np.ndarray, subtrees: Sequence[Packed]) -> None:
        self.grafts.update(zip(roots.tolist(), subtrees, strict=True))

    def grown(self) -> Grown:
        splits = self.splits
        items, parts = splits.items[: splits.n], splits.parts[: splits.n_parts]
        return Grown(self.items[: self.n], self.totals[: self.n], items, parts, self.grafts)


def _enlarged(array: np.ndarray, used: int, more: int) -> np.ndarray:
    larger = np.zeros((max(used + more, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[:used].view(np.uint8)[:] = array[:used].view(np.uint8)
    return larger


def require_rows(holds: bool) -> None:
    if not holds:
        raise ArithmeticError(
            "A node's totals do not add up to its rows, so no model is given. This is a fault in "
            "dtree; please report it, with the ranges of the target and the weights."
        )


def new_roots(
    layout: Layout, seeds: Sequence[int], totals: np.ndarray, ranges: np.ndarray
) -> np.ndarray:
    """Roots with these totals and (roots, 2) results of `target_range`."""
    weights = decode(layout, totals)[1][:, : max(layout.n_classes, 1)].sum(axis=1)
    roots = np.zeros(len(seeds), NODE)
    roots["parent"], roots["tree"], roots["seed"] = -1, np.arange(len(seeds)), seeds
    roots["root_weight"], roots["priority"] = weights, np.inf
    roots["lowest"], roots["highest"] = -np.inf, np.inf
    roots["constant"] = np.where(ranges[:, 0] == ranges[:, 1], ranges[:, 0], np.nan)
    return roots


@inline
def _own_impurity(nodes: Nodes, node: int) -> float:
    for quantity in range(len(nodes.values)):
        nodes.values[quantity] = value_of(nodes.layout, nodes.totals[node], quantity)
    return nodes.settings.criterion.impurity(nodes.settings.criterion, nodes.values)


@subroutine
def _risk(nodes: Nodes, node: int) -> float:
    if not nodes.layout.n_classes:
        return _own_impurity(nodes, node)
    costs, least = nodes.settings.costs, np.inf
    for predicted in range(len(costs)):
        total = 0.0
        for true in range(len(costs)):
            total += value_of(nodes.plain, nodes.totals[node], true) * costs[true, predicted]
        least = min(least, total)
    return least


@subroutine
def can_split(nodes: Nodes, node: int) -> bool:
    settings, layout, totals, item = (
        nodes.settings,
        nodes.layout,
        nodes.totals[node],
        nodes.items[node],
    )
    if item.depth >= settings.max_depth or item.constant == item.constant:
        return False
    if rows_of(layout, totals) < max(settings.min_samples_split, 2 * settings.min_samples_leaf):
        return False
    present = 0
    for quantity in range(layout.n_classes):
        present += (totals[quantity * layout.words] & layout.count_mask) > 0
    if present == 1:
        return False
    return settings.min_risk == 0 or _risk(nodes, node) > settings.min_risk * item.root_weight


@subroutine
def gains_enough(nodes: Nodes, node: int, split: Any) -> bool:
    settings, gain = nodes.settings, split.gain * (1 + 1e-12)
    if split.worth - nodes.items[node].log_paths < settings.min_path_worth:
        return False
    if gain < settings.min_impurity_decrease * nodes.items[node].root_weight:
        return False
    least = settings.min_relative_decrease
    return least == 0 or gain >= least * _own_impurity(nodes, node)


@subroutine
def add_child(nodes: Nodes, parent: int, branch: int, low: float, high: float) -> int:
    """Append a child, given its `target_range`. The caller fills in its totals."""
    above, child = nodes.items[parent], nodes.items[nodes.n]
    child.parent, child.tree, child.depth = parent, above.tree, above.depth + 1
    child.n_splits, child.seed, child.root_weight = 0, mix(above.seed, branch), above.root_weight
    split = nodes.splits.items[above.first_split]
    child.priority = min(above.priority, split.gain)
    log_branches = _LOG_2 if split.n_branches == 2 else np.log10(np.float64(split.n_branches))
    child.log_paths = above.log_paths + log_branches
    child.constant = low if low == high else np.nan
    child.lowest, child.highest = above.lowest, above.highest
    nodes.n += 1
    return nodes.n - 1


@inline
def _clipped_value(nodes: Nodes, node: int) -> float:
    layout, totals = nodes.layout, nodes.totals[node]
    own = value_of(layout, totals, 0 if layout.n_classes else SUM)
    value = own / (weight_of(layout, totals) + nodes.settings.criterion.l2)
    lowest = max(nodes.items[node].lowest, nodes.settings.lowest)
    return min(max(value, lowest), nodes.items[node].highest, nodes.settings.highest)


@subroutine
def limit_children(nodes: Nodes, parent: int) -> None:
    """The last nodes are this one's children, with their totals. If its feature is constrained,
    neighbours among them may not pass the midpoint of their values."""
    split = nodes.splits.items[nodes.items[parent].first_split]
    direction = nodes.settings.directions[split.feature] if len(nodes.settings.directions) else 0
    first = nodes.n - split.n_branches
    for node in range(first, first + split.size * (direction != 0)):
        middle = (_clipped_value(nodes, node) + _clipped_value(nodes, node + 1)) / 2
        lower, upper = nodes.items[node + (direction < 0)], nodes.items[node + (direction > 0)]
        lower.highest, upper.lowest = min(lower.highest, middle), max(upper.lowest, middle)


@kernel
def settle_missing(layout: Layout, known: np.ndarray, fractions: np.ndarray) -> int:
    """From each branch's totals of rows with a value, fill in its share; returns the heaviest."""
    total = 0.0
    for branch in range(len(known)):
        fractions[branch] = weight_of(layout, known[branch])
        total += fractions[branch]
    found = heaviest(fractions[: len(known)])
    for branch in range(len(known)):
        fractions[branch] /= total
    return found
