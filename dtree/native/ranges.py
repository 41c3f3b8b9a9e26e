"""Tests and widens ranges of integers, in a few instructions of portable LLVM."""

from typing import Any

from llvmlite import ir
from numba.core import types

from dtree.native.machine import instruction, load_at, store_at

SPAN = 32


@instruction(lambda *_: types.uint32(types.int64, types.int64, types.int64))
def bytes_within(builder: Any, address: Any, firsts: Any, widths: Any) -> Any:
    """Bit i says whether byte i at `address` is at most widths[i] past firsts[i], modulo 256."""
    kind = ir.VectorType(ir.IntType(8), SPAN)
    steps = builder.sub(load_at(builder, address, kind), load_at(builder, firsts, kind))
    inside = builder.icmp_unsigned("<=", steps, load_at(builder, widths, kind))
    return builder.bitcast(inside, ir.IntType(SPAN))


@instruction(lambda *_: types.void(types.int64, types.int64))
def widen(builder: Any, address: Any, value: Any) -> None:
    """Make the two int64s at an address, a lowest and a highest, cover a value."""
    kind, lanes = ir.VectorType(value.type, 2), ir.VectorType(ir.IntType(32), 2)
    first = builder.insert_element(kind(None), value, value.type(0))
    held, both = load_at(builder, address, kind), builder.shuffle_vector(first, first, lanes(None))
    low, high = (builder.select(builder.icmp_signed(op, held, both), held, both) for op in "<>")
    store_at(builder, address, builder.shuffle_vector(low, high, lanes([0, 3])))
