"""The exact best split by absolute error, for a node whose rows are too many to sort.

The rows are counted on a grid: groups of one feature's values by cells of the target. The grid
brackets the gain of each cut between groups, and bounds that of the cuts inside a group. Groups
that might hold the best cut are divided, as are the cells that hold their children's medians,
until one cut is left with its exact gain. No grid grows with the number of rows.

Other quantiles than the median are as in `median`.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dtree.data.bins import Bins
from dtree.data.blocks import Rows
from dtree.histogram.layout import SUM, WEIGHT, Layout, decode
from dtree.histogram.row_stats import TILE, RowStats, load_row_stats
from dtree.native.jit import inline, kernel
from dtree.native.machine import add_words, address_of, peek, signed, unsigned
from dtree.native.numerics import zero
from dtree.native.struct import Ints2D, Ints3D, Struct
from dtree.splits.per_feature.median import ALL_SUBSETS_UP_TO
from dtree.splits.rules import TIE, large_enough, leaf_limits
from dtree.splits.settings import Settings
from dtree.tree.keys import (
    LARGEST,
    MISSING,
    float_key,
    float_keys,
    gather_keys,
    key_floats,
    merge_ranges,
)

FIRST_GROUPS, MOST_GROUPS, MOST_CELLS = 64, 512, 128
# Some cuts that may yet be the best: those above the keys `low` to `high` or, of a nominal feature,
# its division number `low`. `medians` has the ranges of the target that their gains depend on.
_WINDOW = np.dtype([("low", "i8"), ("high", "i8"), ("bound", "f8"), ("medians", "i8", (5, 2))])


class Grid(NamedTuple):
    """The lowest key of each group and cell. Before them come missing values, and low targets."""

    feature: int
    groups: np.ndarray
    cells: np.ndarray


class Counted(Struct):
    totals: Ints3D  # (groups, cells, n_stats)
    group_keys: Ints2D  # The smallest and largest key in each group,
    cell_keys: Ints2D  # and in each cell.
    scratch: Ints2D  # For a tile: its keys, targets, groups and cells.

    def __init__(self, grid: Grid, layout: Layout) -> None:
        n_groups, n_cells = len(grid.groups) + 1, len(grid.cells) + 1
        super().__init__(
            totals=np.zeros((n_groups, n_cells, layout.n_stats), np.int64),
            group_keys=np.tile([LARGEST, MISSING], (n_groups, 1)),
            cell_keys=np.tile([LARGEST, MISSING], (n_cells, 1)),
            scratch=np.empty((4, TILE), np.int64),
        )


def merge_counted(parts: Sequence[Counted]) -> Counted:
    return parts[0].replace(
        totals=sum(part.totals for part in parts),
        group_keys=merge_ranges([part.group_keys for part in parts]),
        cell_keys=merge_ranges([part.cell_keys for part in parts]),
    )


@inline
def _count_each_at_most(ascending: np.ndarray, keys: np.ndarray, out: np.ndarray) -> None:
    """`count_at_most` a step at a time for all the keys, so that no search waits for its last."""
    zero(out)
    n = len(ascending)
    while n:
        half = max(n >> 1, 1)
        for i in range(len(out)):
            out[i] += half & -signed(ascending[unsigned(out[i] + half - 1)] <= keys[i])
        n -= half


@kernel
def count_grid(
    bins: Bins, layout: Layout, rows: Rows, indices: np.ndarray, shares: np.ndarray,
    row_stats: RowStats, feature: int, by_value: bool, groups: np.ndarray, cells: np.ndarray,
    out: Counted,
) -> None:  # fmt: skip
    """Unless `by_value`, a row's key is the lowest of its bin."""
    keys, targets = out.scratch[0], out.scratch[1]
    totals, n_cells = address_of(out.totals), out.totals.shape[1]
    codes, lows = address_of(rows.codes) + bins.byte[feature], bins.low[bins.start[feature] :]
    for start in range(0, len(indices), TILE):
        tile = indices[start : start + TILE]
        stride = load_row_stats(layout, rows, tile, shares[start : start + TILE], row_stats)
        if by_value:
            gather_keys(rows.raw, feature, tile, keys)
        for i in range(0 if by_value else len(tile)):
            code = peek(codes + tile[i] * rows.codes.shape[1], np.uint16) & bins.mask[feature]
            keys[i] = lows[code] if code else MISSING
        for i in range(len(tile)):
            targets[i] = float_key(rows.targets[tile[i]])
        row_group, row_cell = out.scratch[2][: len(tile)], out.scratch[3][: len(tile)]
        _count_each_at_most(groups, keys, row_group)
        _count_each_at_most(cells, targets, row_cell)
        for i in range(len(tile)):
            target, group, cell = targets[i], row_group[i], row_cell[i]
            seen = out.group_keys[unsigned(group)]
            seen[0], seen[1] = min(seen[0], keys[i]), max(seen[1], keys[i])
            seen = out.cell_keys[unsigned(cell)]
            seen[0], seen[1] = min(seen[0], target), max(seen[1], target)
            at = totals + 8 * layout.n_stats * (group * n_cells + cell)
            add_words(at, address_of(row_stats.words) + i * stride, layout.width)


class _Sides:
    """What a grid says of some sets of rows, given as their totals (sets, cells, n_stats)."""

    def __init__(
        self, layout: Layout, quantile: float, totals: np.ndarray, cell_keys: np.ndarray
    ) -> None:
        rows, values = decode(layout, totals.reshape(-1, totals.shape[-1]))
        values = values.reshape(*totals.shape[:2], -1)
        weights, sums = values[..., WEIGHT], values[..., SUM]
        self.rows, self.up_to = rows.reshape(len(totals), -1).sum(axis=1), weights.cumsum(axis=1)
        self.weight, each = self.up_to[:, -1], np.arange(len(totals))
        self.cell = cell = (self.up_to >= quantile * self.weight[:, None]).argmax(axis=1)
        own, own_sum, summed = weights[each, cell], sums[each, cell], sums.cumsum(axis=1)
        # For m in the median's cell, the error of the rows outside it is m x slope + rest.
        slope = 2 * self.up_to[each, cell] - own - self.weight
        rest = summed[:, -1] - 2 * summed[each, cell] + own_sum
        slope -= (2 * quantile - 1) * self.weight
        rest += (2 * quantile - 1) * summed[:, -1]
        low, high = ((key_floats(cell_keys[cell]) - layout.centre) * layout.target_scale).T
        self.most_error = rest + np.minimum(
            low * (slope - own) + own_sum, high * (slope + own) - own_sum
        )
        # By Jensen's inequality, gathering the cell's rows at their mean raises no error.
        self.mean = own_sum / np.where(own > 0, own, 1)
        self.least_error = np.where(low == high, self.most_error, rest + self.mean * slope)


def _median_cells(quantile: float, smaller: np.ndarray, larger: np.ndarray) -> np.ndarray:
    """The first and last cell where the median can be, of any set of rows between two nested ones.

    Each is given as its weight up to each cell. The extremes add only low rows, or only high ones.
    """
    lead, more = smaller - quantile * smaller[:, -1:], larger - smaller
    first, last = lead + (1 - quantile) * more >= 0, lead - quantile * (more[:, -1:] - more) >= 0
    return np.stack([first.argmax(axis=1), last.argmax(axis=1)], axis=1)


def _divide(ranges: np.ndarray, n_parts: int, is_float: bool) -> np.ndarray:
    """Edges around and inside ranges of keys. Even steps in value suit most ranges, and even steps
    in key narrow any, however skewed."""
    low, high = ranges[:, :1], ranges[:, 1:]
    by_key = max(n_parts // 4, 2) if is_float else n_parts
    step = (high.view(np.uint64) - low.view(np.uint64)) // np.uint64(by_key)
    inside = [low + step.view(np.int64) * np.arange(by_key), high]
    if is_float:
        steps, (start, stop) = np.arange(1, n_parts) / n_parts, map(key_floats, (low, high))
        with np.errstate(invalid="ignore"):
            inside.append(float_keys(start * (1 - steps) + stop * steps).clip(low, high))
    return np.concatenate([np.hstack(inside).ravel(), high[high < LARGEST] + 1])


class Best(NamedTuple):
    gain: float = -1.0  # At least this, in units of the scaled target.
    parts: np.ndarray = np.empty((0, 2), np.int64)  # As `Splits` has them.
    missing_left: bool = False


class FeatureSearch:
    """One feature of one node. Alternate `next_grid` and `read` until there is no grid."""

    def __init__(
        self, bins: Bins, layout: Layout, settings: Settings, feature: int, cells: np.ndarray
    ) -> None:
        self.bins, self.layout, self.settings, self.feature = bins, layout, settings, feature
        self.nominal, self.best = bool(bins.nominal[feature]), Best()
        self.edges = bins.low[bins.start[feature] + 1 : bins.start[feature + 1]]
        groups = self.edges[:: 1 if self.nominal else len(self.edges) // FIRST_GROUPS + 1]
        self.grid = Grid(feature, np.append(MISSING + 1, groups[1:]), cells)
        self.waiting = np.zeros(0, _WINDOW)
        self.asked: np.ndarray | None = None
        self.order: np.ndarray | None = None
        self.n_missing, self.error = 0, 0.0
        self.quantile = settings.criterion.quantile
        self.direction = int(settings.directions[feature]) if len(settings.directions) else 0

    def next_grid(self, bar: float) -> Grid | None:
        """The grid for the most promising of the cuts that could gain more than `bar`."""
        if self.asked is None:
            return self.grid
        waiting = self.waiting[self.waiting["bound"] > bar + TIE * abs(bar) + 1e-14 * self.error]
        if len(waiting) == 0:
            return None
        waiting = waiting[np.argsort(-waiting["bound"], kind="stable")]
        ranges = waiting["medians"][: MOST_GROUPS // 4].reshape(-1, 2)
        firsts = np.sort(np.unique(ranges, axis=0, return_index=True)[1])
        n = firsts[MOST_CELLS // 4] // 5 if len(firsts) > MOST_CELLS // 4 else len(ranges) // 5
        self.asked, self.waiting, ranges = waiting[:n], waiting[n:], ranges[firsts[firsts < 5 * n]]
        cells = np.unique(_divide(ranges, MOST_CELLS // len(ranges) // 2, True))
        groups = self.grid.groups
        if not self.nominal:
            spans = np.stack([self.asked["low"], self.asked["high"]], axis=1)
            edges = _divide(spans, MOST_GROUPS // n // 2, bool(self.bins.is_float[self.feature]))
            groups = np.unique(np.append(MISSING + 1, edges))
        self.grid = Grid(self.feature, groups, cells)
        return self.grid

    def read(self, counted: Counted) -> None:
        """Note the best cut that the grid shows, and the windows that it leaves."""
        layout, settings, asked = self.layout, self.settings, self.asked
        self.asked = np.zeros(0, _WINDOW)
        filled, cells = (k[:, 0] <= k[:, 1] for k in (counted.group_keys, counted.cell_keys))
        cell_keys, missing = counted.cell_keys[cells], counted.totals[:1, cells]
        totals, keys = (
            own[1:][filled[1:]] for own in (counted.totals[:, cells], counted.group_keys)
        )
        self.n_missing = int(decode(layout, missing[0])[0].sum())
        n_sides = 1 + (settings.learn_missing and self.n_missing > 0)
        if len(totals) == 0:
            return
        whole = totals.sum(axis=0, keepdims=True) + missing * settings.learn_missing
        sides = partial(_Sides, layout, self.quantile, cell_keys=cell_keys)
        node, below = sides(whole), self._left_of_cuts(totals, cell_keys)
        windows = np.zeros(len(below) - 1, _WINDOW)
        numbers = np.arange(len(windows))
        windows["low"], windows["high"] = (numbers, numbers) if self.nominal else keys.T
        self.error, windows["bound"] = node.most_error[0], -1.0
        windows["medians"] = cell_keys[node.cell]
        values = (key_floats(cell_keys) - layout.centre) * layout.target_scale
        several = windows["low"] < windows["high"]
        gains = np.empty((len(windows), n_sides))
        for side in range(n_sides):
            on_left = below + missing * side
            left, right = sides(on_left), sides(whole - on_left)
            least = np.maximum(node.least_error - left.most_error - right.most_error, 0)
            most = np.maximum(node.most_error - left.least_error - right.least_error, 0)
            big_left, big_right = (
                large_enough.py_func(leaf_limits.py_func(settings), own.rows, own.weight)
                for own in (left, right)
            )
            allowed = (big_left & big_right)[1:]
            # Medians in one cell are in no known order until the cell has one value.
            rise = self.direction * (right.cell - left.cell)
            rise[-1] = 1  # The last cut only parts off the missing values.
            unsure = (rise == 0) & np.diff(cell_keys[left.cell]).any(axis=1) & (self.direction != 0)
            allowed &= rise[1:] >= 0
            gains[:, side] = np.where(allowed & ~unsure[1:], least[1:], -1)
            # Each child's median lies in a range of cells, wherever in the group the cut is.
            spans = np.where(
                several[:, None, None],
                np.stack([_median_cells(self.quantile, left.up_to[:-1], left.up_to[1:]),
                          _median_cells(self.quantile, right.up_to[1:], right.up_to[:-1])], axis=1),
                np.stack([left.cell[1:], right.cell[1:]], axis=1)[..., None],
            )  # fmt: skip
            windows["medians"][:, 2 * side : 2 * side + 2] = cell_keys[spans, [0, 1]]
            # A row that changes sides changes the error by at most the gap between the medians,
            # times the error's steeper slope.
            ends = values[spans, [0, 1]]
            gap = np.maximum(ends[:, 0, 1] - ends[:, 1, 0], ends[:, 1, 1] - ends[:, 0, 0])
            gap *= 2 * max(self.quantile, 1 - self.quantile)
            inside = (most[:-1] + most[1:] + np.diff(left.weight) * gap) / 2
            rises = (self.direction * (spans[:, 1, ::-1] - spans[:, 0]) >= 0).any(axis=1)
            inside = np.where(several & rises & big_left[1:] & big_right[:-1], inside, -1)
            bound = np.maximum(inside, np.where(allowed, most[1:], -1))
            windows["bound"] = np.maximum(windows["bound"], bound)
        if gains.max() > self.best.gain * (1 + TIE) or self.best.gain < 0 <= gains.max():
            cut, side = divmod(int((gains >= gains.max() * (1 - TIE)).argmax()), n_sides)
            self.best = Best(gains[cut, side], self._parts(keys, cut), side == 1)
        if asked is not None:
            lows = windows["low"][:, None]
            windows = windows[((asked["low"] <= lows) & (lows <= asked["high"])).any(axis=1)]
        self.waiting = np.concatenate([self.waiting, windows])

    def _left_of_cuts(self, totals: np.ndarray, cell_keys: np.ndarray) -> np.ndarray:
        """The totals of no group, and then of those on the left of each cut or division."""
        if self.nominal and len(totals) <= ALL_SUBSETS_UP_TO:
            below = np.tensordot(_subsets(len(totals)), totals, 1)
            return np.concatenate([np.zeros_like(totals[:1]), below])
        if self.nominal:
            if self.order is None:
                levels = _Sides(self.layout, self.quantile, totals, cell_keys)
                self.order = np.argsort(levels.mean, kind="stable")
            totals = totals[self.order]
        return np.concatenate([np.zeros_like(totals[:1]), totals.cumsum(axis=0)])

    def _parts(self, keys: np.ndarray, cut: int) -> np.ndarray:
        if self.nominal and self.order is None:
            return np.stack([keys[:, 0], 1 - _subsets(len(keys))[cut]], axis=1)
        if self.order is not None:
            return np.stack([keys[:, 0], np.argsort(self.order) > cut], axis=1)
        if cut + 1 == len(keys):
            return Best().parts
        below = keys[cut, 1]
        if not self.settings.exact:
            at = self.bins.start[self.feature] + np.searchsorted(self.edges, below, side="right")
            below = self.bins.high[at]
        return np.array([[keys[cut + 1, 0], below]])


def _subsets(n: int) -> np.ndarray:
    """For each division of n levels, whether each is on the left. The last always is."""
    return 1 - (np.arange(2 ** (n - 1))[:, None] >> np.arange(n) & 1)
