"""Finer bins that a node takes from its parent, less its small sibling's rows.

Where the target is nearly noise, few bins can be ruled out, and splits tend to cut off few rows.
The rest would be put into finer bins again at every level. Only those cut off need be.
"""

from typing import NamedTuple

import numpy as np

from dtree.grow.level_wise.counting import Question
from dtree.histogram.layout import decode
from dtree.splits.search import Search, Windows
from dtree.splits.threshold.collecting import LOW, Found
from dtree.splits.threshold.refinement import resolve
from dtree.tree.keys import LARGEST, MISSING
from dtree.tree.tree import offsets, runs

_LEAST_VISITS = 2  # To each of a node's rows, on average, for its finer bins to be worth keeping.
_LARGEST_SIBLING = 0.5  # Over its heir, in rows.


class FinerBins(NamedTuple):
    """Of one node. A group's keys may range wider than its rows' do."""

    windows: np.ndarray  # Each is a whole bin, in order, and starts where the last one stopped.
    groups: np.ndarray


class Heir(NamedTuple):
    slot: int
    sibling: int
    parent: FinerBins
    windows: Windows  # Its own, which wait for the sibling's groups.


def worth_keeping(search: Search, asked: Windows, found: Found) -> dict[int, FinerBins]:
    """By slot, what a first round found for the nodes that had it look at many values."""
    items = asked.items[: asked.n]
    divided = items[(items["round"] == 0) & (items["n_bins"] > 0)]
    visits = np.bincount(divided["slot"], divided["rows"], len(search.totals))
    kept = {}
    for slot in np.flatnonzero(visits > _LEAST_VISITS * decode(search.layout, search.totals)[0]):
        own = np.sort(divided[divided["slot"] == slot], order="bin")
        groups = found.groups[runs(own["start"].astype(int), own["n_bins"].astype(int))]
        own["start"] = offsets(own["n_bins"])[:-1]
        kept[int(slot)] = FinerBins(own, groups)
    return kept


def set_heirs_aside(
    search: Search, candidates: list[tuple[int, int, FinerBins]], room: int
) -> list[Heir]:
    """Take from the search the windows of those (slot, sibling, parent) that gain by inheriting.

    Their parents' groups fit the room.
    """
    heirs, node_rows = [], decode(search.layout, search.totals)[0]
    for slot, sibling, parent in candidates:
        items = search.windows.items[: search.windows.n]
        is_own = items["slot"] == slot
        own = items[is_own]
        spared = own["rows"][np.isin(own["bin"], parent.windows["bin"])].sum()
        is_small = node_rows[sibling] <= _LARGEST_SIBLING * node_rows[slot]
        if is_small and spared > _LEAST_VISITS * node_rows[slot] and len(parent.groups) <= room:
            heirs.append(Heir(slot, sibling, parent, search.windows.take(is_own)))
            search.windows, room = search.windows.take(~is_own), room - len(parent.groups)
    return heirs


def with_heirs(question: Question, heirs: list[Heir]) -> Question:
    """Also ask for the siblings' rows in the parents' finer bins, each in a slot of its own."""
    nodes, windows, n_groups = list(question.nodes), [question.windows], question.n_groups
    for heir in heirs:
        windows.append(own := heir.parent.windows.copy())
        own["slot"], own["start"] = len(nodes), own["start"] + n_groups
        nodes.append(nodes[heir.sibling])
        n_groups += len(heir.parent.groups)
    return Question(np.array(nodes), np.concatenate(windows), n_groups)


def inherit(search: Search, heirs: list[Heir], found: Found) -> dict[int, FinerBins]:
    """Resolve the heirs' windows from the answer to `with_heirs`. Returns their finer bins."""
    kept, stop = {}, len(found.groups)
    for heir in reversed(heirs):
        start = stop - len(heir.parent.groups)
        kept[heir.slot], stop = _resolve_heir(search, heir, found.groups[start:stop]), start
    if heirs:
        items = search.windows.items[: search.windows.n]
        search.windows = search.windows.take(
            np.lexsort((items["low"], items["bin"], items["slot"]))
        )
    return kept


def _resolve_heir(search: Search, heir: Heir, siblings: np.ndarray) -> FinerBins:
    """The windows that its parent lacked return to the search, out of order."""
    parent, own = heir.parent, heir.windows
    found = Found(len(siblings), own.n, search.layout.bin_stats)
    found.filled[:] = 0
    np.subtract(parent.groups, siblings, out=found.groups)
    found.groups[:, LOW:] = parent.groups[:, LOW:]
    found.groups[~found.groups[:, :LOW].any(axis=1), LOW:] = LARGEST, MISSING
    is_shared = np.isin(own.items["bin"], parent.windows["bin"])
    shared = own.take(is_shared)
    theirs = parent.windows[np.searchsorted(parent.windows["bin"], shared.items["bin"])]
    shared.items["start"], shared.items["n_bins"] = theirs["start"], theirs["n_bins"]
    search.windows = search.windows.joined(own.take(~is_shared), room=len(siblings))
    resolve(search, shared, found)
    return FinerBins(parent.windows, found.groups)
