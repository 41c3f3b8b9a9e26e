"""Instructions that numba has no name for, as portable LLVM. Addresses are int64."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic as numba_intrinsic

intrinsic: Any = numba_intrinsic
# Casts. An unsigned index spares numba's check for a negative one, and a cast constant spares
# the compiling of a subroutine for that literal.
signed: Any = np.int64
unsigned: Any = np.uint64

_BYTE, _INT, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def _load(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def call_llvm(builder: Any, name: str, result: Any, args: list[Any]) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


@intrinsic
def address_of(typing: Any, array: Any) -> Any:
    """Where an array's first element is."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, args[0]).data, _WORD)

    return types.int64(array), build


@intrinsic
def peek(typing: Any, address: Any, dtype: Any) -> Any:
    """Read a number of this dtype from an address, aligned or not."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load(builder, args[0], context.get_value_type(signature.return_type))

    return dtype.instance_type(types.int64, dtype), build


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Start moving an address into the cache. It need not be valid."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.inttoptr(args[0], _BYTE.as_pointer())
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, _INT(0), _INT(3), _INT(1)])

    return types.void(types.int64), build


@intrinsic
def add_words(typing: Any, targets: Any, source: Any, width: Any) -> Any:
    """Add `width` int64s at `source` to those at an address, or at each of a tuple."""
    several = isinstance(targets, types.BaseTuple)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def add(kind: Any, offset: Any) -> None:
            amounts = _load(builder, builder.add(args[1], offset), kind)
            for first in cgutils.unpack_tuple(builder, args[0]) if several else args[:1]:
                target = builder.add(first, offset)
                total = builder.add(_load(builder, target, kind), amounts)
                builder.store(total, builder.inttoptr(target, kind.as_pointer()), align=8)

        def add_any(sizes: tuple[int, ...]) -> None:
            if not sizes:
                with cgutils.for_range(builder, args[2]) as loop:
                    return add(_WORD, builder.mul(loop.index, _WORD(8)))
            with builder.if_else(builder.icmp_signed("==", args[2], _WORD(sizes[0]))) as (yes, no):
                with yes:
                    add(ir.VectorType(_WORD, sizes[0]) if sizes[0] > 1 else _WORD, _WORD(0))
                with no:
                    add_any(sizes[1:])

        add_any((1, 2, 4, 8))  # These take one instruction.

    return types.void(targets if several else types.int64, types.int64, types.int64), build


@intrinsic
def nonzero_bits(typing: Any, address: Any) -> Any:
    """Bit i says whether byte i of the 64 at this address is not zero."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(_BYTE, 64)
        flags = builder.icmp_unsigned("!=", _load(builder, args[0], kind), kind(None))
        return builder.bitcast(flags, _WORD)

    return types.int64(types.int64), build


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest set bit."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), build


@intrinsic
def bits_of(typing: Any, value: Any) -> Any:
    """A float64's bits as an int64."""
    return types.int64(types.float64), lambda _c, builder, _s, args: builder.bitcast(args[0], _WORD)


@intrinsic
def float_of(typing: Any, bits: Any) -> Any:
    """The float64 with these bits."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.DoubleType())

    return types.float64(types.int64), build


@intrinsic
def choose(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """A conditional expression that does not branch."""
    kind = typing.unify_types(types.unliteral(if_true), types.unliteral(if_false))
    return kind(types.boolean, kind, kind), lambda _c, builder, _s, args: builder.select(*args)
