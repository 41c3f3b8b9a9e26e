"""Shapley values of trees, as an integral that a few Gauss-Legendre points give exactly.

Of the branches on the way to a leaf that belong to player j, let k_j be the product of the parts
that the row takes when j is known, and u_j the product of their covers, which it takes when j is
not. A coalition gets the leaf's value times the product of its members' k and the others' u.
Shapley's weight s! (n - s - 1)! / n! is the integral of t^s (1 - t)^(n - s - 1) over [0, 1], so
with a_j(t) = u_j + (k_j - u_j) t, the leaf gives player i the integral of

    value * (the product of all a_j) * (k_i - u_i) / a_i,

a polynomial of lower degree than the path has players. The first two factors add up over a
subtree. The last changes only at i's own branches, so each branch credits its player with its
subtree's sum times that change, and one walk over the tree serves all leaves and players.

Every row visits every node, so the walk takes a tile of rows along, in vectors.
"""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from dtree.native.jit import inline, kernel, subroutine
from dtree.native.machine import address_of, choose, signed, unsigned
from dtree.native.struct import Floats, Floats2D, Ints, Ints2D, Struct
from dtree.native.vectors import WIDTH, aligned, load, spread, store, where
from dtree.tree.keys import MISSING, Columns, read_keys
from dtree.tree.routing import _IS_SUBSET, Router, branch_of
from dtree.tree.tree import COMPETITOR, SPREAD, STAY

TILE = 64
_NEGLIGIBLE = 1e-290  # A smaller part of a row counts as none, so that its inverse is finite.

_Floats3D = Annotated[np.ndarray, np.float64, 3]
_LEVEL = np.dtype([("at", np.int64), ("next_branch", np.int64), ("frame", np.int64)])
_FRAME = np.dtype([("player", np.int64), ("previous", np.int64)])


class Game(Struct):
    """What the walk needs beside a router. Nodes are in preorder, tree after tree."""

    players: Ints  # By the router's column.
    n_players: int
    covers: Floats  # Each node's part of its parent's cover.
    stops: Floats  # The part of a node's own cover that goes no further.
    n_points: Ints  # By tree.
    points: Floats2D  # Row n is a rule of n points on [0, 1],
    weights: Floats2D  # with these weights.
    most_splits: int  # That route at any one node.


class _Walk(Struct):
    """A level is a node on the path. A frame is a branch on it, as one of its splits sees it.

    A row belongs to the frame of the split that routed it, and passes the node's other frames
    unchanged. Frame 0 is above the root. The last axis of an array is the tile's rows.
    """

    n_rows: int  # Rounded up to whole vectors.
    points: Floats
    n_points: int
    keys: Ints2D  # By column.
    credit: Floats2D  # By player.
    latest: Ints  # By player, its deepest frame.
    levels: Annotated[np.ndarray, _LEVEL, 1]
    branches: Ints2D  # By level: a branch, STAY or SPREAD,
    deciders: Ints2D  # and the split that chose it.
    frames: Annotated[np.ndarray, _FRAME, 1]
    known: Floats2D  # By frame, its player's k,
    unknown: Floats2D  # and u.
    inverses: _Floats3D  # By frame and point: 1 / a;
    products: _Floats3D  # the point's weight times the product of all a;
    sums: _Floats3D  # and the sum of value * product over the leaves walked so far.


def integrate(
    game: Game, router: Router, columns: Sequence[np.ndarray], output: int, n_rows: int
) -> np.ndarray:
    """Each player's credit for one of the router's outputs, as (rows, players)."""
    out = np.empty((n_rows, game.n_players))
    if not columns:
        return out
    n_levels, n_points = int(router.depths.max()) + 1, game.points.shape[1]
    n_frames = n_levels * game.most_splits + 1
    by_point = n_frames, n_points, TILE
    walk = _Walk(
        points=np.empty(n_points),
        keys=aligned((len(columns), TILE), np.int64),
        credit=aligned((game.n_players, TILE), np.float64),
        latest=np.zeros(game.n_players, np.int64),
        levels=np.empty(n_levels, _LEVEL),
        branches=aligned((n_levels, TILE), np.int64),
        deciders=aligned((n_levels, TILE), np.int64),
        frames=np.empty(n_frames, _FRAME),
        known=aligned((n_frames, TILE), np.float64),
        unknown=aligned((n_frames, TILE), np.float64),
        inverses=aligned(by_point, np.float64),
        products=aligned(by_point, np.float64),
        sums=aligned(by_point, np.float64),
    )
    walk.known[0] = walk.unknown[0] = walk.inverses[0] = 1
    _integrate(game, router, Columns([columns]), walk, output, out)
    return out


@inline
def _get(values: np.ndarray, row: int) -> Any:
    return load(address_of(values) + 8 * row, np.float64)


@inline
def _put(values: np.ndarray, row: int, vector: Any) -> None:
    store(address_of(values) + 8 * row, vector)


@inline
def _equals(values: np.ndarray, row: int, wanted: int) -> Any:
    vector = load(address_of(values) + 8 * row, np.int64)
    return (vector >= wanted) & (vector <= wanted)


@subroutine
def _decide(router: Router, walk: _Walk, level: int) -> None:
    """Route every row at one node, whether or not it gets there."""
    at, n = walk.levels[level].at, walk.n_rows
    node, step = router.nodes[at], router.steps[at]
    branches, deciders, first = walk.branches[level], walk.deciders[level], node.first_split
    primary = router.splits[first]
    keys, nominal = walk.keys[primary.feature], router.nominal[primary.feature]
    if primary.size == 1 and not nominal:
        cut = router.keys[primary.first]
        for row in range(n):
            branches[row] = choose(keys[row] == MISSING, STAY, signed(keys[row] >= cut))
    elif step.column & _IS_SUBSET:
        subsets, first_bit = router.subsets, step.cut
        for row in range(n):
            bit = first_bit + choose((keys[row] >= 0) & (keys[row] < nominal - 1), keys[row] + 1, 0)
            branches[row] = subsets[unsigned(bit >> 6)] >> (bit & 63) & 1
    else:
        for row in range(n):
            branches[row] = branch_of(primary, router.keys, router.tags, nominal, keys[row])
    for row in range(n):
        deciders[row] = first
    for index in range(first + 1, first + node.n_splits):
        split = router.splits[index]
        if split.role == COMPETITOR:  # Its feature may have no column.
            continue
        keys, nominal = walk.keys[split.feature], router.nominal[split.feature]
        for row in range(n):
            if branches[row] == STAY:
                branches[row] = branch_of(split, router.keys, router.tags, nominal, keys[row])
                deciders[row] = first if branches[row] == STAY else index
    fallback = signed(primary.missing)
    for row in range(n):
        branches[row] = choose(branches[row] == STAY, fallback, branches[row])


@inline
def _decided_any(walk: _Walk, level: int, split: int) -> bool:
    deciders, found = walk.deciders[level], False
    for row in range(walk.n_rows):
        found |= deciders[row] == split
    return found


@inline
def _enter(
    walk: _Walk, frame: int, level: int, split: int, branch: int, cover: float, share: float
) -> None:
    """Fill a frame, whose branch takes `share` of a row that is spread."""
    previous, branches, deciders = (
        walk.frames[frame].previous, walk.branches[level], walk.deciders[level],
    )  # fmt: skip
    known, unknown = walk.known[frame], walk.unknown[frame]
    for row in range(0, walk.n_rows, WIDTH):
        own = _equals(deciders, row, split)
        taken = where(_equals(branches, row, signed(SPREAD)), spread(share), 0.0)
        taken = where(_equals(branches, row, branch), 1.0, taken)
        _put(known, row, _get(walk.known[previous], row) * where(own, taken, 1.0))
        _put(unknown, row, _get(walk.unknown[previous], row) * where(own, spread(cover), 1.0))
    for point in range(walk.n_points):
        t, above = walk.points[point], walk.products[frame - 1, point]
        inverses, replaced = walk.inverses[frame, point], walk.inverses[previous, point]
        products, sums = walk.products[frame, point], walk.sums[frame, point]
        for row in range(0, walk.n_rows, WIDTH):
            factor = _get(unknown, row) + (_get(known, row) - _get(unknown, row)) * t
            _put(inverses, row, where(factor > _NEGLIGIBLE, 1.0 / factor, 0.0))
            # Exactly 1 for another split's row, whose result must not depend on its neighbours.
            change = where(_equals(deciders, row, split), factor * _get(replaced, row), 1.0)
            _put(products, row, _get(above, row) * change)
            _put(sums, row, spread(0.0))


@inline
def _reach_leaf(walk: _Walk, frame: int, value: float) -> None:
    for point in range(walk.n_points):
        products, sums = walk.products[frame, point], walk.sums[frame, point]
        for row in range(0, walk.n_rows, WIDTH):
            _put(sums, row, _get(products, row) * value)


@inline
def _leave(walk: _Walk, frame: int) -> None:
    player, previous = walk.frames[frame].player, walk.frames[frame].previous
    credit, walk.latest[player] = walk.credit[player], previous
    known, unknown = walk.known[frame], walk.unknown[frame]
    known_before, unknown_before = walk.known[previous], walk.unknown[previous]
    for point in range(walk.n_points):
        inverses, replaced = walk.inverses[frame, point], walk.inverses[previous, point]
        sums, above = walk.sums[frame, point], walk.sums[frame - 1, point]
        for row in range(0, walk.n_rows, WIDTH):
            now = (_get(known, row) - _get(unknown, row)) * _get(inverses, row)
            before = (_get(known_before, row) - _get(unknown_before, row)) * _get(replaced, row)
            total = _get(sums, row)
            _put(credit, row, _get(credit, row) + total * (now - before))
            _put(above, row, _get(above, row) + total)


@subroutine
def _walk_tree(game: Game, router: Router, walk: _Walk, root: int, output: int) -> None:
    levels, nodes = walk.levels, router.nodes
    # A constant earns no player anything, and would only cost digits.
    centre, level, top = router.values[root, output], signed(0), signed(0)
    levels[0].at, levels[0].next_branch, levels[0].frame = root, 0, 0
    while level >= 0:
        at, branch = levels[level].at, levels[level].next_branch
        while top > levels[level].frame:
            _leave(walk, top)
            top -= 1
        if branch == 0:
            _decide(router, walk, level)
        first = nodes[at].first_split
        primary = router.splits[first]
        levels[level].next_branch += 1
        if branch < primary.n_branches:
            end = router.steps[at].child + branch
            cover, share = game.covers[root + nodes[end].id], nodes[end].share
            share = choose(share == share, share, cover)  # No training row may have come this way.
        elif branch == primary.n_branches and primary.missing == STAY:
            # Staying is one more branch, to a leaf with the node's own value.
            end, branch, cover, share = at, signed(STAY), game.stops[root + nodes[at].id], 0.0
        else:
            level -= 1
            continue
        for index in range(first, first + nodes[at].n_splits):
            split = router.splits[index]
            if index == first or (split.role != COMPETITOR and _decided_any(walk, level, index)):
                top, player = top + 1, game.players[split.feature]
                walk.frames[top].player, walk.frames[top].previous = player, walk.latest[player]
                walk.latest[player] = top
                _enter(walk, top, level, index, branch, cover, share)
        if end == at or nodes[end].n_splits == 0:
            _reach_leaf(walk, top, router.values[end, output] - centre)
        else:
            level += 1
            levels[level].at, levels[level].next_branch, levels[level].frame = end, 0, top


@kernel
def _integrate(
    game: Game, router: Router, columns: Columns, walk: _Walk, output: int, out: np.ndarray
) -> None:
    for start in range(0, len(out), TILE):
        n = min(TILE, len(out) - start)
        walk.n_rows = -(-n // WIDTH) * WIDTH
        for column in range(len(walk.keys)):
            read_keys(columns, signed(0), column, start, walk.keys[column][:n])
        for tree in range(len(router.roots)):
            own, n_points = output - router.first_output[tree], game.n_points[tree]
            if router.depths[tree] and 0 <= own < router.values.shape[1]:
                walk.n_points = n_points
                for point in range(n_points):
                    walk.points[point] = game.points[n_points, point]
                    for row in range(walk.n_rows):
                        walk.products[0, point, row] = game.weights[n_points, point]
                _walk_tree(game, router, walk, router.roots[tree], own)
        for player in range(game.n_players):
            for row in range(n):
                out[start + row, player], walk.credit[player, row] = walk.credit[player, row], 0
