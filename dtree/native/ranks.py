"""A binary search of many numbers at once, among edges that lie in vector registers.

It needs AVX-512, which picks each lane from any of two registers' in one instruction.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types

from dtree.native.machine import call_llvm, intrinsic, load_at, store_at

_DEPTH, _REGISTER = 8, 64
_WORD = ir.IntType(64)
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


def _has_permutes(context: Any) -> bool:
    return "+avx512f" in context.codegen().magic_tuple()[2].split(",")


@intrinsic
def can_rank(typing: Any) -> Any:
    """Whether the processor that is compiled for has what `rank_batch` needs."""
    return types.boolean(), lambda context, *_: ir.IntType(1)(_has_permutes(context))


@intrinsic
def rank_batch(typing: Any, tree: Any, numbers: Any, out: Any, dtype: Any) -> Any:
    """Count the edges that are at most each of a batch of numbers, and write the counts as int32s.

    The first three are addresses. Numbers and edges have this dtype, of four bytes or eight.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if _has_permutes(context):
            own = dtype.instance_type
            _emit_search(builder, args, context.get_value_type(own), own.bitwidth)

    return types.void(types.int64, types.int64, types.int64, dtype), build


def _emit_search(builder: Any, addresses: Any, number: Any, bits: int) -> None:
    (tree, numbers, out, _), lanes = addresses, 8 * _REGISTER // bits
    whole, values = ir.VectorType(ir.IntType(bits), lanes), ir.VectorType(number, lanes)
    permute = f"llvm.x86.avx512.vpermi2var.{'d' if bits == 32 else 'q'}.512"
    compare = builder.icmp_signed if isinstance(number, ir.IntType) else builder.fcmp_ordered

    def read(address: Any, place: int, kind: Any = whole) -> Any:
        return load_at(builder, builder.add(address, _WORD(place * bits // 8)), kind)

    def pick(paths: Any, turns: list[Any], first: int) -> Any:
        """The edges that these turns lead to, among those from `first` on."""
        if 2 ** len(turns) <= 2 * lanes:
            operands = [read(tree, first), paths, read(tree, first + lanes)]
            return call_llvm(builder, permute, whole, operands)
        halves = [pick(paths, turns[:-1], first + at) for at in (2 ** len(turns) // 2, 0)]
        return builder.select(turns[-1], *halves)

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
                paths[i] = builder.select(turns[i][-1], builder.or_(paths[i], turn), paths[i])
        for first, path in zip(firsts, paths, strict=True):
            counts = builder.lshr(path, whole([_DEPTH] * lanes))
            counts = builder.trunc(counts, ir.VectorType(ir.IntType(32), lanes))
            store_at(builder, builder.add(out, _WORD(4 * first)), counts)
