"""Applies a split to a node's rows: first a branch for each row, then the rows by branch."""

from typing import Any

import numpy as np

from dtree.data.bins import Bins, bin_of
from dtree.data.blocks import Rows
from dtree.native.jit import inline, subroutine
from dtree.native.machine import address_of, choose, peek, prefetch, signed, unsigned
from dtree.native.struct import Floats, Indices, Ints, Shorts, Struct
from dtree.splits.amounts import TILE
from dtree.splits.counting import AHEAD
from dtree.splits.search import Splits
from dtree.tree.keys import LARGEST, MISSING, count_at_most, gather_keys
from dtree.tree.tree import STAY, SURROGATE

_UNSURE = -9  # The cut lies inside the row's bin.


class Brancher(Struct):
    bins: Bins
    has_raw: bool
    branch: Shorts  # For each of the node's rows; STAY while it has none.
    # The nearest keys met on each side of the last two-way cut, in bins that hold several.
    below: int
    above: int
    starts: Ints  # (branches + 1,) Where `distribute` put each branch's rows.
    # Scratch.
    by_code: Shorts
    cuts: Ints
    places: Ints
    keys: Ints
    picked: Indices
    unrouted: Indices
    unrouted_places: Ints
    unrouted_branch: Shorts
    spare_entries: Indices
    spare_shares: Floats

    def __init__(self, bins: Bins, has_raw: bool, max_rows: int, with_shares: bool) -> None:
        most_bins = int(np.diff(bins.start).max()) + 2
        super().__init__(
            bins=bins,
            has_raw=has_raw,
            branch=np.empty(max_rows, np.int16),
            starts=np.empty(max(most_bins, 2**15), np.int64),
            by_code=np.full(most_bins, STAY, np.int16),
            cuts=np.empty(max(most_bins, 2**15), np.int64),
            places=np.empty(8 * TILE + 1, np.int64),
            keys=np.empty(8 * TILE, np.int64),
            picked=np.empty(8 * TILE, np.uint32),
            unrouted=np.empty(TILE, np.uint32),
            unrouted_places=np.empty(TILE, np.int64),
            unrouted_branch=np.empty(TILE, np.int16),
            spare_entries=np.empty(max_rows + 1, np.uint32),
            spare_shares=np.empty((max_rows + 1) * with_shares),
        )


@subroutine
def assign_branches(
    brancher: Brancher,
    rows: Rows,
    entries: np.ndarray,
    split: Any,
    parts: np.ndarray,
    missing: int,
    out: np.ndarray,
) -> None:
    """Put each row's branch by one split in `out`, or `missing` if the split cannot tell."""
    bins, feature, by_code, places = (
        brancher.bins,
        signed(split.feature),
        brancher.by_code,
        brancher.places,
    )
    first, mask, nominal = bins.start[feature], bins.mask[feature], bins.nominal[feature]
    codes, row_bytes = address_of(rows.codes) + bins.byte[feature], rows.codes.shape[1]
    parts, cuts = parts[split.first : split.first + split.size], brancher.cuts[: split.size]
    for i in range(len(cuts)):
        cuts[i] = parts[i, 0]
    one_cut = len(cuts) == 1 and not nominal
    inexact = brancher.has_raw and bins.lossy[feature]
    cut_code, unsure_above, unsure_below = 0, -1, -1
    brancher.below, brancher.above = MISSING, LARGEST
    if one_cut:
        upper = bin_of(bins, feature, parts[0, 0])
        cut_code = upper - first + (bins.high[upper] < parts[0, 0])
        if inexact:
            unsure_above = upper - first if bins.low[upper] < bins.high[upper] else -1
            lower = bin_of(bins, feature, parts[0, 1])
            unsure_below = lower - first if bins.low[lower] < bins.high[lower] else -1
    elif nominal:
        for i in range(len(parts)):
            by_code[parts[i, 0] + 1] = parts[i, 1]
    else:
        for code in range(1, bins.start[feature + 1] - first):
            by_code[code] = count_at_most(cuts, bins.low[first + code])
            if inexact and count_at_most(cuts, bins.high[first + code]) != by_code[code]:
                by_code[code] = _UNSURE
    flip = signed(split.reverse)
    for start in range(0, len(entries), 8 * TILE):
        tile, branch, n = entries[start : start + 8 * TILE], out[start:], unsigned(0)
        ahead = entries[start + 2 * AHEAD :]
        if one_cut:
            for i in range(len(tile)):
                if i < len(ahead):
                    prefetch(codes + ahead[i] * row_bytes)
                code = peek(codes + tile[i] * row_bytes, np.uint16) & mask
                branch[i], places[n] = choose(code == 0, missing, (code >= cut_code) ^ flip), i
                n += unsigned((code == unsure_above) | (code == unsure_below))
        else:
            for i in range(len(tile)):
                if i < len(ahead):
                    prefetch(codes + ahead[i] * row_bytes)
                found = by_code[unsigned(peek(codes + tile[i] * row_bytes, np.uint16) & mask)]
                branch[i], places[n] = choose(found == STAY, missing, found), i
                n += unsigned(found == _UNSURE)
        if n:
            _look_at_values(brancher, rows, tile, feature, signed(n), cuts, flip, branch)
    if nominal:
        for i in range(len(parts)):
            by_code[parts[i, 0] + 1] = STAY
    elif not one_cut:
        for code in range(bins.start[feature + 1] - first):
            by_code[code] = STAY


@subroutine
def _look_at_values(
    brancher: Brancher,
    rows: Rows,
    tile: np.ndarray,
    feature: int,
    n: int,
    cuts: np.ndarray,
    flip: int,
    branch: np.ndarray,
) -> None:
    picked, places, keys = brancher.picked[:n], brancher.places, brancher.keys
    for j in range(n):
        picked[j] = tile[places[j]]
    gather_keys(rows.raw, feature, picked, keys)
    below, above = brancher.below, brancher.above
    for j in range(n):
        passed = signed(keys[j] >= cuts[0]) if len(cuts) == 1 else count_at_most(cuts, keys[j])
        branch[places[j]] = passed ^ flip
        below = max(below, choose(passed == 0, keys[j], MISSING))
        above = min(above, choose(passed == 0, LARGEST, keys[j]))
    brancher.below, brancher.above = below, above


@inline
def tighten(bins: Bins, split: Any, parts: np.ndarray, below: int, above: int) -> None:
    """Move a cut found at a bin's edge in to the node's own neighbouring values."""
    if split.size == 1 and bins.lossy[split.feature]:
        if above != LARGEST:
            parts[split.first, 0] = above
        if below != MISSING:
            parts[split.first, 1] = below


@subroutine
def follow_surrogates(
    brancher: Brancher, rows: Rows, entries: np.ndarray, splits: Splits, first: int, stop: int
) -> None:
    """Route the rows that have no branch yet by each surrogate among splits[first:stop].

    Each surrogate's `rows` goes up by the number that it routes.
    """
    branch, places, found = brancher.branch, brancher.unrouted_places, brancher.unrouted_branch
    for split in splits.items[first:stop]:
        n = 0
        for i in range(len(entries) if split.role == SURROGATE else 0):
            brancher.unrouted[n], places[n] = entries[i], i
            n += branch[i] == STAY
            if n == TILE or (n and i == len(entries) - 1):
                unrouted = brancher.unrouted[:n]
                assign_branches(brancher, rows, unrouted, split, splits.parts, signed(STAY), found)
                for j in range(n):
                    branch[places[j]] = found[j]
                    split.rows += found[j] != STAY
                n = 0


@inline
def send_rest(brancher: Brancher, n: int, fallback: int) -> None:
    """Give this branch to those of the n rows that still have none."""
    branch = brancher.branch[:n]
    for i in range(n):
        branch[i] = choose(branch[i] == STAY, fallback, branch[i])


@inline
def _distribute_pair(brancher: Brancher, entries: np.ndarray, shares: np.ndarray) -> None:
    """Two branches, in place, writing each row to both sides so as not to branch."""
    branch, spare, spare_shares = brancher.branch, brancher.spare_entries, brancher.spare_shares
    left = right = unsigned(0)
    for i in range(len(entries)):
        entries[left] = spare[right] = entries[i]
        if len(shares):
            shares[left] = spare_shares[right] = shares[i]
        left, right = left + unsigned(branch[i] == 0), right + unsigned(branch[i] == 1)
    rest, rest_shares = entries[left:][:right], shares[left:][:right]
    for i in range(len(rest)):
        rest[i] = spare[i]
    for i in range(len(rest_shares)):
        rest_shares[i] = spare_shares[i]
    brancher.starts[0], brancher.starts[1], brancher.starts[2] = 0, left, left + right


@subroutine
def distribute(
    brancher: Brancher,
    entries: np.ndarray,
    shares: np.ndarray,
    n: int,
    n_branches: int,
    fractions: np.ndarray,
) -> None:
    """Group the first n entries by branch, keeping their order, and fill `brancher.starts`.

    Rows with no branch are dropped or, given `fractions`, copied to every branch with that part of
    their share; the arrays must then have room for the copies.
    """
    if n_branches == 2 and len(fractions) == 0:
        _distribute_pair(brancher, entries[:n], shares[:n])
        return
    branch, starts, cursor, n_unrouted = brancher.branch, brancher.starts, brancher.cuts, 0
    for b in range(n_branches):
        cursor[b] = 0
    for i in range(n):
        brancher.spare_entries[i] = entries[i]
        if len(shares):
            brancher.spare_shares[i] = shares[i]
        if branch[i] >= 0:
            cursor[branch[i]] += 1
        else:
            n_unrouted += 1
    starts[0] = 0
    for b in range(n_branches):
        copies = n_unrouted if len(fractions) and fractions[b] > 0 else 0
        starts[b + 1], cursor[b] = starts[b] + cursor[b] + copies, starts[b]
    for i in range(n):
        routed = branch[i] >= 0
        for b in range(branch[i], branch[i] + 1) if routed else range(len(fractions)):
            if routed or fractions[b] > 0:
                entries[cursor[b]] = brancher.spare_entries[i]
                if len(shares):
                    shares[cursor[b]] = brancher.spare_shares[i] * (1.0 if routed else fractions[b])
                cursor[b] += 1
