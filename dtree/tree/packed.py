"""A tree as a stream of bytes, in a fifth of the room of its arrays or less.

Nodes come in preorder and none refers to another, so subtrees are joined by listing their bytes.

    node:  children, splits, rows, weight, impurity, each value, each split
    split: feature, branches, missing, size, flags, rows, gain, worth unless it is the gain, parts
    part:  key, tag

Whole numbers take seven bits a byte. So does any float that is one, as most weights are.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import numpy as np

from dtree.native.jit import inline, kernel
from dtree.native.machine import address_of, bits_of, choose, peek, signed, unsigned
from dtree.native.struct import Floats, Floats2D, Ints, Shorts, Struct
from dtree.native.vectors import store
from dtree.tree.features import Feature
from dtree.tree.tree import HEAVIEST, SPLIT, Tree

NUMBER_BYTES = 10  # The most that any takes.
NODE_NUMBERS, SPLIT_NUMBERS, PART_NUMBERS = 5, 8, 2
# A split's flags, above its role.
_REVERSE, _OWN_WORTH, _LONG_KEYS = 4, 8, 16


class Packed(NamedTuple):
    """A node and all that lies below it."""

    chunks: tuple[bytes, ...]
    n_nodes: int
    n_splits: int
    n_parts: int


def join_packed(pieces: Sequence[Packed]) -> Packed:
    chunks, *counts = zip(*pieces, strict=True)
    return Packed(tuple(chunk for own in chunks for chunk in own), *map(sum, counts))


class _Arrays(Struct):
    parent: Annotated[np.ndarray, np.int32, 1]
    rows: Ints
    weight: Floats
    value: Floats2D
    impurity: Floats
    split_start: Ints
    splits: Annotated[np.ndarray, SPLIT, 1]
    keys: Ints
    tags: Shorts


class PackedTree(Tree):
    """A tree whose arrays are made when one is first read."""

    packed: Packed
    n_outputs: int
    places: np.ndarray  # Where each of the stream's features is in `features`.

    def __new__(cls, *_: Any, **arrays: Any) -> Any:
        """Given arrays, as by `dataclasses.replace`, it is a plain tree."""
        return Tree(**arrays) if arrays else super().__new__(cls)

    def __init__(
        self, features: tuple[Feature, ...], packed: Packed, n_outputs: int, places: np.ndarray
    ) -> None:
        vars(self).update(features=features, packed=packed, n_outputs=n_outputs, places=places)

    @property
    def n_nodes(self) -> int:
        return self.packed.n_nodes

    def __getattr__(self, name: str) -> Any:
        if name not in _Arrays._names:
            raise AttributeError(name)
        vars(self).update(unpacked(self).__getstate__())
        return vars(self)[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedTree, (self.features, self.packed, self.n_outputs, self.places)


def unpacked(tree: Tree) -> Tree:
    """The tree with its arrays, which a packed one does not keep."""
    if not isinstance(tree, PackedTree):
        return tree
    chunks, n_nodes, n_splits, n_parts = tree.packed
    arrays = _Arrays(value=np.empty((n_nodes, tree.n_outputs)))
    arrays.allocate(np.empty, n_nodes, "parent", "rows", "weight", "impurity")
    arrays.allocate(np.empty, n_nodes + 1, "split_start")
    arrays.allocate(np.zeros, n_splits, "splits")
    arrays.allocate(np.empty, n_parts, "keys", "tags")
    data = np.frombuffer(b"".join(chunks), np.uint8)
    _unpack(data, tree.places, np.empty(n_nodes + 1, np.int32), arrays)
    return Tree(tree.features, **arrays.__getstate__())


def with_features(tree: Tree, features: tuple[Feature, ...], places: np.ndarray) -> Tree:
    """The same tree over other features, given where each of its own is among them."""
    if isinstance(tree, PackedTree):
        places = places[tree.places].astype(np.int64)
        return PackedTree(features, tree.packed, tree.n_outputs, places)
    splits = tree.splits.copy()
    splits["feature"] = places[splits["feature"]]
    return replace(tree, features=features, splits=splits)


# Each of these takes an address, and returns the next.


@inline
def put_whole(at: int, value: int) -> int:
    bits = unsigned(value)
    while bits > unsigned(127):
        store(at, np.uint8(bits | unsigned(128)))
        at, bits = at + 1, bits >> unsigned(7)
    store(at, np.uint8(bits))
    return at + 1


@inline
def put_float(at: int, value: float) -> int:
    """Twice a whole number, or else 1 and the float's bytes."""
    whole = signed(choose(abs(value) < 2.0**52, abs(value), 0.0))
    if bits_of(np.float64(whole)) == bits_of(value):
        return put_whole(at, 2 * whole)
    store(at, np.uint8(1))
    store(at + 1, value)
    return at + 9


@inline
def put_split(at: int, split: Any, missing: int, gain: float, worth: float, long_keys: bool) -> int:
    own_worth = bits_of(worth) != bits_of(gain)
    flags = split.role + _REVERSE * split.reverse + _OWN_WORTH * own_worth + _LONG_KEYS * long_keys
    at = put_whole(put_whole(at, signed(split.feature)), signed(split.n_branches))
    at = put_whole(put_whole(at, missing - HEAVIEST), signed(split.size))
    at = put_whole(put_whole(at, flags), split.rows)
    store(at, gain)
    store(at + 8, worth)
    return at + 8 + 8 * own_worth


@inline
def put_part(at: int, key: int, tag: int, long_keys: bool) -> int:
    store(at, key)
    return put_whole(at + 8 if long_keys else put_whole(at, key), tag)


@inline
def _get_whole(at: int) -> tuple[int, int]:
    byte = signed(peek(at, np.uint8))
    value, shift = byte & 127, 7
    while byte > 127:
        at += 1
        byte = signed(peek(at, np.uint8))
        value, shift = value | (byte & 127) << shift, shift + 7
    return at + 1, value


@inline
def _get_float(at: int) -> tuple[int, float]:
    at, twice = _get_whole(at)
    if twice == 1:
        return at + 8, peek(at, np.float64)
    return at, np.float64(twice >> 1)


@inline
def _get_split(at: int, places: np.ndarray, split: Any, out: _Arrays) -> int:
    at, feature = _get_whole(at)
    at, split.n_branches = _get_whole(at)
    at, missing = _get_whole(at)
    at, split.size = _get_whole(at)
    at, flags = _get_whole(at)
    at, split.rows = _get_whole(at)
    split.feature, split.missing = places[unsigned(feature)], missing + HEAVIEST
    split.role, split.reverse = flags % _REVERSE, flags & _REVERSE > 0
    split.gain, at = peek(at, np.float64), at + 8 * (flags & _OWN_WORTH > 0)
    split.worth, at = peek(at, np.float64), at + 8
    for i in range(split.size):
        part = unsigned(split.first + i)
        at, out.keys[part] = (at + 8, peek(at, np.int64)) if flags & _LONG_KEYS else _get_whole(at)
        at, out.tags[part] = _get_whole(at)
    return at


@kernel
def _unpack(data: np.ndarray, places: np.ndarray, parents: np.ndarray, out: _Arrays) -> None:
    """`parents` is scratch: a stack of the parents of the nodes to come."""
    at, n_splits, n_parts = address_of(data), 0, 0
    parents[0], top = -1, 0
    for node in range(len(out.parent)):
        at, n_children = _get_whole(at)
        out.parent[node], out.split_start[node] = parents[unsigned(top)], n_splits
        for child in range(n_children):
            parents[unsigned(top + child)] = node
        top += n_children - 1
        at, n_own = _get_whole(at)
        at, out.rows[node] = _get_whole(at)
        at, out.weight[node] = _get_float(at)
        at, out.impurity[node] = _get_float(at)
        for output in range(out.value.shape[1]):
            at, out.value[node, output] = _get_float(at)
        for _ in range(n_own):
            split = out.splits[unsigned(n_splits)]
            split.first = n_parts
            at = _get_split(at, places, split, out)
            n_splits, n_parts = n_splits + 1, n_parts + split.size
    out.split_start[len(out.parent)] = n_splits
