"""Sends copies of nodes' rows from all workers, each node's to the worker that will finish it.

A piece for each pair of workers would be quadratic in them. So among many, small pieces go in
hops: first to a group of workers, and then within it. A hop costs each worker a few tasks.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dtree.data.blocks import Block, join_blocks
from dtree.data.cutting import even_runs
from dtree.data.store import Stored
from dtree.engine.runner import Handle, Runner
from dtree.engine.spreading import spread
from dtree.tree.tree import offsets, runs

PIECE_BYTES = 2**24  # Copying so many takes as long as cutting and sending a piece, however small.
_MOST_PIECES = 8  # That a worker cuts in one hop, unless they are as large as that.


class Regrouped(NamedTuple):
    """A copy of some nodes' rows, node after node."""

    block: Block
    shares: Stored
    bounds: np.ndarray

    def __sizeof__(self) -> int:
        return self.block.__sizeof__() + self.shares.__sizeof__()


class Source(NamedTuple):
    worker: str | None
    copies: Handle  # Lists of `Regrouped`, all of the same nodes.


class Target(NamedTuple):
    """A worker, and the run of the nodes that it gets."""

    worker: str | None
    first: int
    stop: int


def count_hops(n_workers: int) -> tuple[int, int]:
    """The hops that small pieces take, and the most that a worker cuts in each."""
    n_hops = 1
    while _MOST_PIECES**n_hops < n_workers:
        n_hops += 1
    return n_hops, math.ceil(n_workers ** (1 / n_hops))


def exchange(
    runner: Runner, sources: Sequence[Source], targets: Sequence[Target], n_bytes: float
) -> list[list[Handle]]:
    """For each target, the handles of its pieces. The targets' runs are consecutive."""

    def cut(some: Sequence[Source], first: int, stop: int) -> list[Handle]:
        return [runner.submit(_cut_out, own.copies, first, stop, worker=own.worker) for own in some]

    n_hops, n_groups = count_hops(len(targets))
    if n_hops == 1 or n_bytes >= PIECE_BYTES * len(sources) * len(targets):
        return [cut(sources, first, stop) for _, first, stop in targets]
    pieces = []
    for group in (targets[slice(*run)] for run in even_runs(len(targets), n_groups)):
        first, stop = group[0].first, group[-1].stop
        senders = even_runs(len(sources), min(len(group), len(sources)))
        relays = [
            Source(at, runner.submit(_relay, cut(sources[slice(*run)], first, stop), worker=at))
            for (at, *_), run in zip(group, senders, strict=False)
        ]
        within = [Target(own.worker, own.first - first, own.stop - first) for own in group]
        pieces += exchange(runner, relays, within, n_bytes / n_groups)
    return pieces


def join_pieces(found: list[list[Regrouped]]) -> tuple[Block, np.ndarray, np.ndarray]:
    """Their rows and shares, and the bounds (nodes + 1, pieces) of the nodes among those."""
    pieces = [piece for own in found for piece in own]
    shares = np.concatenate([piece.shares.arrays()[0] for piece in pieces])
    starts = offsets(np.array([piece.block.n_rows for piece in pieces]))[:-1]
    bounds = np.stack([piece.bounds for piece in pieces], axis=1) + starts
    return join_blocks([piece.block for piece in pieces]), shares, bounds


def _cut_out(lanes: list[list[Regrouped]], first: int, stop: int) -> list[Regrouped]:
    def cut(block: Block, shares: Stored, bounds: np.ndarray) -> Regrouped:
        begin, end = bounds[first], bounds[stop]
        own = Stored([shares.arrays()[0][begin:end].copy()], None)
        piece = block.take(np.arange(begin, end), None)
        return Regrouped(piece, own, bounds[first : stop + 1] - begin)

    copies = [own for lane in lanes for own in lane if own.bounds[first] < own.bounds[stop]]
    return spread(partial(cut, *own) for own in copies)


def _relay(found: list[list[Regrouped]]) -> list[list[Regrouped]]:
    """One copy in place of many, or the next hop would cut each of them."""
    if not any(found):
        return []
    block, shares, bounds = join_pieces(found)
    sizes = np.diff(bounds, axis=0)
    order = runs(bounds[:-1].ravel(), sizes.ravel())
    own = Stored([shares[order] if len(shares) else shares], None)
    return [[Regrouped(block.take(order, None), own, offsets(sizes.sum(axis=1)))]]
