"""A binary search of many numbers at once, among edges that lie in vector registers.

AVX-512 picks each lane from any of two registers' in one instruction, and AVX2 from any of one.
Other processors load an edge for each lane.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types

from dtree.native.compat import permuted_lanes
from dtree.native.machine import call_llvm, intrinsic, load_at, store_at

_DEPTH = 8
_INDEX, _WORD = ir.IntType(32), ir.IntType(64)
N_EDGES = 2**_DEPTH - 1
BATCH = 64  # Numbers. Several registers' searches hide one another's latency.

# A tree has a run of places for each level, in whole pairs of registers. In a level, an edge's
# place is the path to it, with the first turn in the lowest bit.
_STARTS = np.cumsum([0] + [max(2**level, 32) for level in range(_DEPTH)])
TREE_SIZE = int(_STARTS[-1])


def _place(number: int) -> int:
    turns = f"{number:0{_DEPTH}b}".rstrip("0")[:-1]
    return int(_STARTS[len(turns)]) + int(turns[::-1] or "0", 2)


PLACES = np.array([_place(number) for number in range(1, N_EDGES + 1)])  # Of ascending edges.


@intrinsic
def ranks_quickly(typing: Any) -> Any:
    """Whether, on the processor that is compiled for, `rank_batch` is quick for every type."""
    return types.boolean(), lambda *_: ir.IntType(1)(permuted_lanes() == 16)


@intrinsic
def rank_batch(typing: Any, tree: Any, numbers: Any, out: Any, dtype: Any) -> Any:
    """Count the edges that are at most each of a batch of numbers, and write the counts as int32s.

    The first three are addresses. Numbers and edges have this dtype, of four bytes or eight.
    Returns whether any number equals an edge.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        own = dtype.instance_type
        return _emit_search(builder, args, context.get_value_type(own), own.bitwidth)

    return types.boolean(types.int64, types.int64, types.int64, dtype), build


def _emit_search(builder: Any, addresses: Any, number: Any, bits: int) -> Any:
    (tree, numbers, out, _), permuted = addresses, permuted_lanes()
    lanes = max(permuted, 4) * 32 // bits
    whole, values = ir.VectorType(ir.IntType(bits), lanes), ir.VectorType(number, lanes)
    compare = builder.icmp_signed if isinstance(number, ir.IntType) else builder.fcmp_ordered
    reach = 2 * lanes if permuted == 16 else lanes if (permuted, bits) == (8, 32) else N_EDGES

    def read(address: Any, place: int, kind: Any = whole) -> Any:
        return load_at(builder, builder.add(address, _WORD(place * bits // 8)), kind)

    def pick(paths: Any, turns: list[Any], first: int) -> Any:
        """The edges that these turns lead to, among those from `first` on."""
        if 2 ** len(turns) > reach:
            halves = [pick(paths, turns[:-1], first + at) for at in (2 ** len(turns) // 2, 0)]
            return builder.select(turns[-1], *halves)
        if permuted == 16:
            name = f"llvm.x86.avx512.vpermi2var.{'d' if bits == 32 else 'q'}.512"
            operands = [read(tree, first), paths, read(tree, first + lanes)]
            return call_llvm(builder, name, whole, operands)
        if reach == lanes:
            return call_llvm(builder, "llvm.x86.avx2.permd", whole, [read(tree, first), paths])
        edges = whole(ir.Undefined)
        for lane in map(_INDEX, range(lanes)):
            path = builder.trunc(builder.extract_element(paths, lane), ir.IntType(_DEPTH))
            at = builder.add(tree, builder.mul(builder.zext(path, _WORD), _WORD(bits // 8)))
            edges = builder.insert_element(edges, read(at, first, whole.element), lane)
        return edges

    tied = ir.VectorType(ir.IntType(1), lanes)(None)
    # Above its path, each lane has the same turns in the other order, which are its count.
    for start in range(0, BATCH, 4 * lanes):
        firsts = range(start, start + 4 * lanes, lanes)
        batch = [read(numbers, first, values) for first in firsts]
        paths = [whole(None)] * len(batch)
        turns: list[list[Any]] = [[] for _ in batch]
        for level in range(_DEPTH):
            turn = whole([1 << level | 1 << 2 * _DEPTH - 1 - level] * lanes)
            for i, own in enumerate(batch):
                edges = builder.bitcast(pick(paths[i], turns[i], int(_STARTS[level])), values)
                turns[i].append(compare("<=", edges, own))
                tied = builder.or_(tied, compare("==", edges, own))
                paths[i] = builder.select(turns[i][-1], builder.or_(paths[i], turn), paths[i])
        for first, path in zip(firsts, paths, strict=True):
            counts = builder.lshr(path, whole([_DEPTH] * lanes))
            counts = builder.trunc(counts, ir.VectorType(_INDEX, lanes))
            store_at(builder, builder.add(out, _WORD(4 * first)), counts)
    return builder.icmp_unsigned(
        "!=", builder.bitcast(tied, ir.IntType(lanes)), ir.IntType(lanes)(0)
    )
