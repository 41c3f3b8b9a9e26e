"""The whole search for one node whose rows are all at hand."""

import numpy as np

from dtree.data.blocks import Rows
from dtree.histogram.counting import Counter, count, mark_bins
from dtree.histogram.row_stats import TILE
from dtree.native.jit import inline, subroutine
from dtree.native.machine import address_of, lowest_bit, nonzero_bits, signed, unsigned
from dtree.native.numerics import zero
from dtree.native.struct import Struct
from dtree.splits.search import Search, Splits, Windows, can_draw, draw_features, start_node
from dtree.splits.threshold.collecting import Collector, Found, clear, collect, found_capacity
from dtree.splits.threshold.refinement import RESERVE, ask, resolve
from dtree.splits.threshold.screening import Screen, screen_features, worth_screening

SCRATCH_SLOT = 0  # Its histogram is counted as features are drawn, and left empty again.
_FOUND_BYTES = 4 * 2**20
_FEWEST_GROUPS, _MOST_MET = 2**15, 2**19
_FEW_ROWS = 2048  # Whose values cost about as much as a round on the rows met.


class NodeWorkspace(Struct):
    """What a search needs in order to look at rows."""

    counter: Counter
    collector: Collector
    asked: Windows
    found: Found
    screen: Screen

    def __init__(self, search: Search, max_rows: int) -> None:
        """Its buffers follow the rows, since the first use of a large one costs more than a small
        node does."""
        n_bins, n_stats = search.histogram_shape
        exact, counter = search.settings.exact, Counter(search.bins, search.layout)
        capacity = min(found_capacity(_FOUND_BYTES, n_stats), max(max_rows // 2, _FEWEST_GROUPS))
        n_asked = (n_bins + capacity // 8) * exact
        search.windows = Windows((n_bins + capacity + 2 * RESERVE) * exact, n_stats)
        super().__init__(
            counter=counter,
            collector=Collector(counter),
            asked=Windows(n_asked, n_stats),
            found=Found(capacity * exact, n_asked, n_stats),
            screen=Screen(search),
        )
        n_met = min(max_rows + 1, _MOST_MET) * exact
        self.collector.allocate(np.empty, n_met, "met", "met_shares")


@subroutine
def _empty_scratch(search: Search) -> None:
    histogram, marks, start = search.histograms[SCRATCH_SLOT], search.marks, search.bins.start
    flat, width = histogram.reshape(histogram.size), histogram.shape[1]
    for feature in search.order[SCRATCH_SLOT][: search.n_drawn[SCRATCH_SLOT]]:
        first, stop = start[feature], start[feature + 1]
        if not search.marked or search.table.node[0] * 4 > stop - first:
            zero(flat[first * width : stop * width])
            zero(marks[first:stop])
            continue
        for block in range(first, stop, 64):
            bits = nonzero_bits(address_of(marks) + block)
            while bits:
                at = unsigned(block + lowest_bit(bits))
                marks[at], bits = 0, bits & (bits - 1)
                stat = signed(at) * width
                flat[unsigned(stat)] = flat[unsigned(stat + width - 1)] = 0
                if width > 2:
                    zero(flat[stat : stat + width])


@inline
def _refine(
    search: Search, workspace: NodeWorkspace, rows: Rows, indices: np.ndarray, shares: np.ndarray
) -> None:
    asked, found, collector = workspace.asked, workspace.found, workspace.collector
    while search.windows.n:
        if ask(search, asked, len(found.groups), len(search.windows.items), signed(_FEW_ROWS)):
            clear(asked, found)
            # If no window is left waiting, any later one lies within these, and so do its rows.
            collector.n_met = len(collector.met) if search.windows.n else 0
            collect(collector, rows, indices, shares, asked, signed(0), asked.n, found)
            if collector.n_met < len(collector.met):
                indices = collector.met[: collector.n_met]
                shares = collector.met_shares[: collector.n_met if len(shares) else 0]
            resolve(search, asked, found)


@subroutine
def search_node(
    search: Search,
    workspace: NodeWorkspace,
    rows: Rows,
    indices: np.ndarray,
    shares: np.ndarray,
    slot: int,
    totals: np.ndarray,
    seed: int,
    out: Splits,
) -> int:
    """Write the node's splits to `out`, and return how many."""
    search.marked = slot == SCRATCH_SLOT and len(indices) <= TILE
    start_node(search, slot, totals, seed)
    found = False
    while not found and can_draw(search, slot):
        first = draw_features(search, slot)
        features = search.order[slot][first : search.n_drawn[slot]]
        if slot == SCRATCH_SLOT:
            count(workspace.counter, rows, indices, shares, features, search.histograms[slot])
        if search.marked:
            mark_bins(search.bins, rows, indices, features, search.marks)
        search.screened = worth_screening(
            workspace.screen, search, slot, len(indices), len(features)
        )
        if search.screened:
            row_stats = workspace.counter.row_stats
            screen_features(workspace.screen, search, rows, indices, shares, row_stats, features)
        found = search.open(search, slot, first)
    _refine(search, workspace, rows, indices, shares)
    n_splits = search.commit(search, slot, rows, indices, shares, out)
    if slot == SCRATCH_SLOT:
        _empty_scratch(search)
    return n_splits
