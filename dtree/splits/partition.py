"""Applies a split to a node's rows: first a branch for each row, then the rows by branch."""

from typing import Any

import numpy as np

from dtree.data.bins import Bins, bin_of
from dtree.data.blocks import Rows
from dtree.histogram.row_stats import TILE
from dtree.native.jit import inline, subroutine
from dtree.native.machine import address_of, choose, peek, prefetch, signed, unsigned
from dtree.native.numerics import copy_to, zero
from dtree.native.struct import Floats, Indices, Ints, Shorts, Struct
from dtree.native.vectors import WIDTH, any_of, compress, count_of, load, store
from dtree.splits.search import Splits
from dtree.tree.keys import LARGEST, MISSING, count_at_most, gather_keys
from dtree.tree.tree import STAY, SURROGATE

_UNSURE = -9  # The cut lies inside the row's bin.
_AHEAD = 160  # Rows. So little is done with each that its code must be asked for long before.


class Partitioner(Struct):
    bins: Bins
    has_raw: bool
    branch: Shorts  # For each of the node's rows; STAY while it has none.
    # The nearest keys met on each side of the last two-way cut, in bins that hold several.
    below: int
    above: int
    starts: Ints  # (branches + 1,) Where `partition` put each branch's rows.
    # Scratch.
    by_code: Shorts
    cuts: Ints
    places: Ints
    keys: Ints
    picked: Indices
    unrouted: Indices
    unrouted_places: Ints
    unrouted_branch: Shorts
    spare_indices: Indices
    spare_shares: Floats

    def __init__(self, bins: Bins, has_raw: bool, max_rows: int, with_shares: bool) -> None:
        most_bins = int(np.diff(bins.start).max()) + 2
        super().__init__(bins=bins, has_raw=has_raw, by_code=np.full(most_bins, STAY))
        self.allocate(np.empty, max(most_bins, 2**15), "starts", "cuts")
        self.allocate(np.empty, 8 * TILE + 1, "places")
        self.allocate(np.empty, 8 * TILE, "keys", "picked")
        self.allocate(np.empty, TILE, "unrouted", "unrouted_places", "unrouted_branch")
        self.allocate(np.empty, max_rows, "branch")
        self.allocate(np.empty, max_rows + 1, "spare_indices")
        self.allocate(np.empty, (max_rows + 1) * with_shares, "spare_shares")


@inline
def _find_codes(codes: np.ndarray, low: int, high: int, places: np.ndarray) -> int:
    """List the places of two codes, which are rare, and count them. Either may be -1."""
    n, least, most = unsigned(0), low if low >= 0 else high, high if high >= 0 else low
    for start in range(0, len(codes), WIDTH):
        if start + WIDTH <= len(codes):
            some = load(address_of(codes) + 2 * start, np.uint16)
            if not any_of((some >= min(least, most)) & (some <= max(least, most))):
                continue
        for i in range(unsigned(start), unsigned(min(start + WIDTH, len(codes)))):
            places[n] = i
            n += unsigned((codes[i] == low) | (codes[i] == high))
    return n


@subroutine
def assign_branches(
    partitioner: Partitioner,
    rows: Rows,
    indices: np.ndarray,
    split: Any,
    parts: np.ndarray,
    missing: int,
    out: np.ndarray,
) -> None:
    """Put each row's branch by one split in `out`, or `missing` if the split cannot tell."""
    bins, feature = partitioner.bins, signed(split.feature)
    by_code, places = partitioner.by_code, partitioner.places
    first, mask, nominal = bins.start[feature], bins.mask[feature], bins.nominal[feature]
    codes, row_bytes = address_of(rows.codes) + bins.byte[feature], rows.codes.shape[1]
    parts, cuts = parts[split.first : split.first + split.size], partitioner.cuts[: split.size]
    for i in range(len(cuts)):
        cuts[i] = parts[i, 0]
    one_cut = len(cuts) == 1 and not nominal
    inexact = partitioner.has_raw and bins.lossy[feature]
    cut_code, unsure_above, unsure_below = 0, -1, -1
    partitioner.below, partitioner.above = MISSING, LARGEST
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
    for index in indices[:_AHEAD]:
        prefetch(codes + index * row_bytes)
    for start in range(0, len(indices), 8 * TILE):
        tile, n = indices[start : start + 8 * TILE], unsigned(0)
        branch, ahead = out[start:][: len(tile)], indices[start + _AHEAD :][: len(tile)]
        # Fetching is a loop of its own, which leaves the rest to be vectorised.
        found = branch.view(np.uint16)
        for i in range(len(ahead)):
            prefetch(codes + ahead[i] * row_bytes)
            found[i] = peek(codes + tile[i] * row_bytes, np.uint16) & mask
        for i in range(unsigned(len(ahead)), unsigned(len(tile))):
            found[i] = peek(codes + tile[i] * row_bytes, np.uint16) & mask
        if one_cut:
            if max(unsure_below, unsure_above) >= 0:
                n = _find_codes(found, unsure_below, unsure_above, places)
            for i in range(len(tile)):
                side = np.int16((np.int32(found[i]) >= np.int32(cut_code)) ^ flip)
                branch[i] = choose(found[i] == 0, np.int16(missing), side)
        else:
            for i in range(len(tile)):
                side = by_code[found[i]]
                branch[i], places[n] = choose(side == STAY, missing, side), i
                n += unsigned(side == _UNSURE)
        if n:
            _look_at_values(partitioner, rows, tile, feature, signed(n), cuts, flip, branch)
    if nominal:
        for i in range(len(parts)):
            by_code[parts[i, 0] + 1] = STAY
    elif not one_cut:
        for code in range(bins.start[feature + 1] - first):
            by_code[code] = STAY


@subroutine
def _look_at_values(
    partitioner: Partitioner,
    rows: Rows,
    tile: np.ndarray,
    feature: int,
    n: int,
    cuts: np.ndarray,
    flip: int,
    branch: np.ndarray,
) -> None:
    picked, places, keys = partitioner.picked[:n], partitioner.places, partitioner.keys
    for j in range(n):
        picked[j] = tile[places[j]]
    gather_keys(rows.raw, feature, picked, keys)
    below, above = partitioner.below, partitioner.above
    for j in range(n):
        passed = signed(keys[j] >= cuts[0]) if len(cuts) == 1 else count_at_most(cuts, keys[j])
        branch[places[j]] = passed ^ flip
        below = max(below, choose(passed == 0, keys[j], MISSING))
        above = min(above, choose(passed == 0, LARGEST, keys[j]))
    partitioner.below, partitioner.above = below, above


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
    partitioner: Partitioner, rows: Rows, indices: np.ndarray, splits: Splits, first: int, stop: int
) -> None:
    """Route the rows that have no branch yet by each surrogate among splits[first:stop].

    Each surrogate's `rows` goes up by the number that it routes.
    """
    branch, places, found = (
        partitioner.branch,
        partitioner.unrouted_places,
        partitioner.unrouted_branch,
    )
    for split in splits.items[first:stop]:
        n = 0
        for i in range(len(indices) if split.role == SURROGATE else 0):
            partitioner.unrouted[n], places[n] = indices[i], i
            n += branch[i] == STAY
            if n == TILE or (n and i == len(indices) - 1):
                unrouted = partitioner.unrouted[:n]
                assign_branches(
                    partitioner, rows, unrouted, split, splits.parts, signed(STAY), found
                )
                for j in range(n):
                    branch[places[j]] = found[j]
                    split.rows += found[j] != STAY
                n = 0


@inline
def send_rest(partitioner: Partitioner, n: int, fallback: int) -> None:
    """Give this branch to those of the n rows that still have none."""
    branch = partitioner.branch[:n]
    for i in range(n):
        branch[i] = choose(branch[i] == STAY, fallback, branch[i])


@inline
def _partition_pair(partitioner: Partitioner, indices: np.ndarray, shares: np.ndarray) -> None:
    """Two branches, in place, writing each row to both sides so as not to branch."""
    branch, spare, spare_shares = (
        partitioner.branch,
        partitioner.spare_indices,
        partitioner.spare_shares,
    )
    left = right = unsigned(0)
    n_in_vectors = 0 if len(shares) else len(indices) // WIDTH * WIDTH
    for i in range(0, n_in_vectors, WIDTH):
        own = load(address_of(indices) + 4 * i, np.uint32)
        sides = load(address_of(branch) + 2 * i, np.uint16)  # Unsigned, so STAY is neither.
        goes_left, goes_right = sides < 1, (sides > 0) & (sides < 2)
        store(address_of(indices) + 4 * signed(left), compress(own, goes_left))
        store(address_of(spare) + 4 * signed(right), compress(own, goes_right))
        left, right = left + unsigned(count_of(goes_left)), right + unsigned(count_of(goes_right))
    for i in range(n_in_vectors, len(indices)):
        indices[left] = spare[right] = indices[i]
        if len(shares):
            shares[left] = spare_shares[right] = shares[i]
        left, right = left + unsigned(branch[i] == 0), right + unsigned(branch[i] == 1)
    copy_to(indices[left:], spare[:right])
    copy_to(shares[left:], spare_shares[: right if len(shares) else unsigned(0)])
    partitioner.starts[0], partitioner.starts[1], partitioner.starts[2] = 0, left, left + right


@subroutine
def partition(
    partitioner: Partitioner,
    indices: np.ndarray,
    shares: np.ndarray,
    n: int,
    n_branches: int,
    fractions: np.ndarray,
) -> None:
    """Group the first n indices by branch, keeping their order, and fill `partitioner.starts`.

    Rows with no branch are dropped or, given `fractions`, copied to every branch with that part of
    their share; the arrays must then have room for the copies.
    """
    if n_branches == 2 and len(fractions) == 0:
        _partition_pair(partitioner, indices[:n], shares[:n])
        return
    branch, starts, cursor, n_unrouted = partitioner.branch, partitioner.starts, partitioner.cuts, 0
    zero(cursor[:n_branches])
    for i in range(n):
        partitioner.spare_indices[i] = indices[i]
        if len(shares):
            partitioner.spare_shares[i] = shares[i]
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
                indices[cursor[b]] = partitioner.spare_indices[i]
                if len(shares):
                    shares[cursor[b]] = partitioner.spare_shares[i] * (
                        1.0 if routed else fractions[b]
                    )
                cursor[b] += 1
