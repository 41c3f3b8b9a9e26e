"""Instructions that numba has no name for, as portable LLVM. Addresses are int64."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic as numba_intrinsic

from dtree.native.lowering import array_part

intrinsic: Any = numba_intrinsic
# Casts. An unsigned index spares numba's check for a negative one, and a cast constant spares
# the compiling of a subroutine for that literal.
signed: Any = np.int64
unsigned: Any = np.uint64

_BYTE, _INT, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_read_pointer, _HEAD_BYTES = ctypes.c_ssize_t.from_address, object.__basicsize__


def data_address(array: np.ndarray) -> int:
    """`array.ctypes.data`, but quicker. In NumPy's C ABI it follows the object's head."""
    return _read_pointer(id(array) + _HEAD_BYTES).value


def instruction(signature_for: Callable[..., Any]) -> Any:
    """Make an intrinsic of a function that takes a builder and LLVM values, and emits code.

    `signature_for` is given the arguments' numba types. A dtype arrives as an LLVM type.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = [
                context.get_value_type(kind.dtype) if isinstance(kind, types.NumberClass) else value
                for value, kind in zip(args, signature.args, strict=True)
            ]
            return emit(builder, *values)

        return intrinsic(functools.wraps(emit)(lambda _, *given: (signature_for(*given), build)))

    return define


def load_at(builder: Any, address: Any, kind: Any, align: int = 1) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=align)


def store_at(builder: Any, address: Any, value: Any, align: int = 1) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=align)


def call_llvm(builder: Any, name: str, result: Any, args: list[Any]) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


@intrinsic
def address_of(typing: Any, array: Any) -> Any:
    """Where an array's first element is."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(array_part(context, builder, array, args[0], "data"), _WORD)

    return types.int64(array), build


@instruction(lambda address, dtype: dtype.instance_type(types.int64, dtype))
def peek(builder: Any, address: Any, dtype: Any) -> Any:
    """Read a number of this dtype from an address, aligned or not."""
    return load_at(builder, address, dtype)


@instruction(lambda address, i, dtype: dtype.instance_type(types.int64, types.int64, dtype))
def peek_item(builder: Any, address: Any, i: Any, dtype: Any) -> Any:
    """Read item i of the array at an address. Unlike a loop of `peek`s, one of these vectorises."""
    return builder.load(builder.gep(builder.inttoptr(address, dtype.as_pointer()), [i]), align=1)


@instruction(lambda address: types.void(types.int64))
def prefetch(builder: Any, address: Any) -> None:
    """Start moving an address into the cache. It need not be valid."""
    pointer = builder.inttoptr(address, _BYTE.as_pointer())
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, _INT(0), _INT(3), _INT(1)])


@intrinsic
def add_words(typing: Any, targets: Any, source: Any, width: Any) -> Any:
    """Add `width` int64s at `source` to those at an address, or at each of a tuple."""
    several = isinstance(targets, types.BaseTuple)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def add(kind: Any, offset: Any) -> None:
            amounts = load_at(builder, builder.add(args[1], offset), kind)
            for first in cgutils.unpack_tuple(builder, args[0]) if several else args[:1]:
                target = builder.add(first, offset)
                total = builder.add(load_at(builder, target, kind), amounts)
                store_at(builder, target, total, align=8)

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


@instruction(lambda address: types.int64(types.int64))
def nonzero_bits(builder: Any, address: Any) -> Any:
    """Bit i says whether byte i of the 64 at this address is not zero."""
    kind = ir.VectorType(_BYTE, 64)
    flags = builder.icmp_unsigned("!=", load_at(builder, address, kind), kind(None))
    return builder.bitcast(flags, _WORD)


@instruction(lambda bits: types.int64(types.int64))
def lowest_bit(builder: Any, bits: Any) -> Any:
    """The position of the lowest set bit."""
    return builder.cttz(bits, ir.IntType(1)(0))


@instruction(lambda value: types.int64(types.float64))
def bits_of(builder: Any, value: Any) -> Any:
    """A float64's bits as an int64."""
    return builder.bitcast(value, _WORD)


@instruction(lambda bits: types.float64(types.int64))
def float_of(builder: Any, bits: Any) -> Any:
    """The float64 with these bits."""
    return builder.bitcast(bits, ir.DoubleType())


@intrinsic
def choose(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """A conditional expression that does not branch."""
    kind = typing.unify_types(types.unliteral(if_true), types.unliteral(if_false))
    return kind(types.boolean, kind, kind), lambda _c, builder, _s, args: builder.select(*args)
