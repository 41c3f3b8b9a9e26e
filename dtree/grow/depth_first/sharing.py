"""Shares a few trees among the threads of a process: their top nodes, and then their subtrees."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dtree.data.blocks import Rows
from dtree.data.cutting import full_runs
from dtree.engine.spreading import spread
from dtree.grow.depth_first.grower import GeneralGrower, subtree_grower
from dtree.grow.nodes import Grown, Nodes
from dtree.grow.plan import Plan
from dtree.tree.packed import Packed

_PART_VALUES = 20_000  # Growing a subtree on this many takes about as long as starting a part.
_CLASSES_FOR_A_VALUE = 20  # Scoring this many takes about as long as the rest of its work.
_PARTS_PER_THREAD = 2
_UNEVEN_LEVELS = 3  # Beyond those that would halve the rows enough.


class _Open(NamedTuple):
    node: int
    indices: np.ndarray
    shares: np.ndarray


def count_values(plan: Plan, n_rows: float) -> int:
    """The work of a level on so many rows, in values of a table with two classes."""
    cost = 1 + plan.layout.n_classes // _CLASSES_FOR_A_VALUE
    return int(n_rows * plan.settings.max_features) * cost


def count_parts(plan: Plan, n_rows: float, n_threads: int) -> int:
    """The parts that are quickest: as for a pass's lanes, the root of the work."""
    n_values = count_values(plan, n_rows)
    return max(min(math.isqrt(n_values // _PART_VALUES), _PARTS_PER_THREAD * n_threads), 1)


def grow_shared(
    plan: Plan,
    rows: Rows,
    nodes: Nodes,
    members: Sequence[tuple[np.ndarray, np.ndarray]],
    n_parts: int,
    histogram_bytes: int,
) -> None:
    """Grow below the roots, which are all of `nodes`, given each one's indices and shares."""
    waiting = [_Open(root, *own) for root, own in enumerate(members)]
    most = sum(len(own.indices) for own in waiting) // n_parts
    idle: list[GeneralGrower] = []  # A new one would have to touch fresh pages.
    largest = max(len(own.indices) for own in waiting)

    def divide(own: _Open) -> tuple[Grown, list[tuple[np.ndarray, np.ndarray]]]:
        try:
            grower = idle.pop()
        except IndexError:
            grower = GeneralGrower(plan, rows, largest, 0)
        depth = int(nodes.items["depth"][own.node])
        settings = plan.settings.replace(max_depth=min(depth + 1, plan.settings.max_depth))
        family = Nodes(settings, nodes.layout, nodes.plain)
        family.append(nodes.items[[own.node]], nodes.totals[[own.node]])
        grower.grow_below(family, 0, own.indices, own.shares)
        branches = grower.last_branches(family.n - 1)
        idle.append(grower)
        return family.grown(), branches

    for _ in range(n_parts.bit_length() + _UNEVEN_LEVELS):
        large = [own for own in waiting if len(own.indices) > most]
        waiting = [own for own in waiting if len(own.indices) <= most]
        divided = spread(partial(divide, own) for own in large)
        for own, (family, branches) in zip(large, divided, strict=True):
            waiting += [_Open(nodes.n + i, *b) for i, b in enumerate(branches) if len(b[0]) > 1]
            _adopt(nodes, own.node, family)
    idle.clear()
    finishers: list[tuple[int, Any]] = []  # Idle ones, each with the rows that it has room for.

    def finish(bucket: list[_Open]) -> list[Packed]:
        roots = [own.node for own in bucket]
        try:
            room, grower = finishers.pop()
        except IndexError:
            room = 0
        if room < len(bucket[0].indices):  # Seldom twice in a thread, as the largest start first.
            room = len(bucket[0].indices)
            grower = subtree_grower(plan, rows, room, histogram_bytes)
        grown = grower.grow(nodes.items[roots], nodes.totals[roots], (own[1:] for own in bucket))
        finishers.append((room, grower))
        return grown

    waiting.sort(key=lambda own: -len(own.indices))
    buckets = [waiting[run] for run in full_runs((len(own.indices) for own in waiting), most)]
    for bucket, grown in zip(buckets, spread(partial(finish, b) for b in buckets), strict=True):
        nodes.graft(np.array([own.node for own in bucket]), grown)


def _adopt(nodes: Nodes, parent: int, family: Grown) -> None:
    """Take the splits and children of a copy of the parent."""
    nodes.items[parent], children = family.nodes[0], family.nodes[1:]
    nodes.items["first_split"][parent] += nodes.append_splits(family.splits, family.parts)
    children["parent"] = parent
    nodes.append(children, family.totals[1:])
