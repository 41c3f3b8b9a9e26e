"""Some numbers, eight unless a load says otherwise, that kernels treat as one LLVM vector.

Arithmetic, comparisons and bitwise operators work lane by lane, rounding as they do on single
numbers. Either operand may be a single number. Addresses are int64, and need not be aligned.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import imputils, types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import models, register_model

from dtree.native.machine import call_llvm, data_address, instruction, intrinsic, load_at, store_at

WIDTH = 8
_INDEX, _WORD = ir.IntType(32), ir.IntType(64)

# Each operator's instruction for integers, and for floats.
_ARITHMETIC = {
    operator.add: ("add", "fadd"),
    operator.iadd: ("add", "fadd"),
    operator.sub: ("sub", "fsub"),
    operator.mul: ("mul", "fmul"),
    operator.truediv: ("", "fdiv"),
    operator.and_: ("and_", ""),
    operator.iand: ("and_", ""),
    operator.or_: ("or_", ""),
    operator.rshift: ("ashr", ""),
}
_COMPARISONS = {
    operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">=", operator.eq: "==",
}  # fmt: skip


def aligned(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line."""
    n_items = math.prod(shape) if isinstance(shape, tuple) else shape
    raw = np.zeros(n_items * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -data_address(raw) % 64)


class Vector(types.Type):
    def __init__(self, element: Any, width: int = WIDTH) -> None:
        self.element, self.width = element, width
        super().__init__(f"Vector({element}, {width})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        element = manager.lookup(kind.element).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.width))


def _spread(context: Any, builder: Any, value: Any, given: Any, kind: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    empty = context.get_value_type(kind)(ir.Undefined)
    first = builder.insert_element(
        empty, context.cast(builder, value, given, kind.element), _INDEX(0)
    )
    return builder.shuffle_vector(first, empty, ir.VectorType(_INDEX, kind.width)(None))


def _common(*given: Any) -> Any:
    kinds = {kind for kind in given if isinstance(kind, Vector)}
    return kinds.pop() if len(kinds) == 1 else None


def _define(function: Any) -> None:
    @infer_global(function)
    class Typing(AbstractTemplate):
        def generic(self, args: Any, _: Any) -> Any:
            if kind := _common(*args):
                mask = Vector(types.boolean, kind.width)
                return (mask if function in _COMPARISONS else kind)(*args)
            return None

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = _common(*signature.args)
        pair = [
            _spread(context, builder, *own, kind) for own in zip(args, signature.args, strict=True)
        ]
        is_float = isinstance(kind.element, types.Float)
        if function in _ARITHMETIC:
            return getattr(builder, _ARITHMETIC[function][is_float])(*pair)
        if is_float:
            return builder.fcmp_ordered(_COMPARISONS[function], *pair)
        compare = builder.icmp_signed if kind.element.signed else builder.icmp_unsigned
        return compare(_COMPARISONS[function], *pair)

    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        imputils.lower_builtin(function, *operands)(build)


for _function in (*_ARITHMETIC, *_COMPARISONS):
    _define(_function)


@intrinsic
def spread(typing: Any, value: Any) -> Any:
    """A number in every lane."""
    kind = Vector(types.unliteral(value))

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _spread(context, builder, args[0], kind.element, kind)

    return kind(kind.element), build


@instruction(lambda address, dtype: Vector(dtype.instance_type)(types.int64, dtype))
def load(builder: Any, address: Any, dtype: Any) -> Any:
    return load_at(builder, address, ir.VectorType(dtype, WIDTH))


@intrinsic(prefer_literal=True)
def load_lanes(typing: Any, address: Any, dtype: Any, width: Any) -> Any:
    """`width` is a constant."""
    kind = Vector(dtype.instance_type, width.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return load_at(builder, args[0], context.get_value_type(kind))

    return kind(types.int64, dtype, width), build


@instruction(lambda address, vector: types.void(types.int64, vector))
def store(builder: Any, address: Any, vector: Any) -> None:
    """Write a vector, or a single number."""
    store_at(builder, address, vector)


@instruction(lambda _, offsets, dtype: Vector(dtype.instance_type)(types.int64, offsets, dtype))
def gather(builder: Any, address: Any, offsets: Any, dtype: Any) -> Any:
    """Read each lane from its own offset in bytes, an int64."""
    vector = ir.VectorType(dtype, WIDTH)(ir.Undefined)
    for lane in map(_INDEX, range(WIDTH)):
        place = builder.add(address, builder.extract_element(offsets, lane))
        vector = builder.insert_element(vector, load_at(builder, place, dtype), lane)
    return vector


@instruction(lambda *_: Vector(types.uint16)(types.int64, types.int64, types.int64))
def pick_pairs(builder: Any, first: Any, second: Any, places: Any) -> Any:
    """Eight uint16s made of any of the 16 bytes at one address and the 16 at another.

    At `places` are the numbers, 0 to 31, of the bytes to take. LLVM makes this one shuffle, if
    the numbers are read here and not before a loop.
    """
    kind = ir.VectorType(ir.IntType(8), 2 * WIDTH)
    halves = load_at(builder, first, kind), load_at(builder, second, kind)
    both = builder.shuffle_vector(*halves, ir.VectorType(_INDEX, 32)(list(range(32))))
    numbers, picked = load_at(builder, places, kind), kind(ir.Undefined)
    for byte in map(_INDEX, range(2 * WIDTH)):
        number = builder.extract_element(numbers, byte)
        picked = builder.insert_element(picked, builder.extract_element(both, number), byte)
    return builder.bitcast(picked, ir.VectorType(ir.IntType(16), WIDTH))


@intrinsic
def where(typing: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    kind = _common(if_true, if_false)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        given = zip(args[1:], signature.args[1:], strict=True)
        return builder.select(args[0], *(_spread(context, builder, *own, kind) for own in given))

    return kind(mask, if_true, if_false), build


@instruction(lambda vector, mask: vector(vector, mask))
def compress(builder: Any, vector: Any, mask: Any) -> Any:
    """The chosen lanes of a vector of integers, in order, and then anything."""
    name = f"llvm.experimental.vector.compress.v{WIDTH}{vector.type.element}"
    return call_llvm(builder, name, vector.type, [vector, mask, vector.type(ir.Undefined)])


def _shuffled(builder: Any, vector: Any, lanes: list[int]) -> Any:
    """Lane WIDTH is zero."""
    return builder.shuffle_vector(vector, vector.type(None), ir.VectorType(_INDEX, WIDTH)(lanes))


@instruction(lambda vector: vector(vector))
def running_sums(builder: Any, vector: Any) -> Any:
    """Of a vector of integers, from the first lane on."""
    for step in (1, 2, 4):
        earlier = [WIDTH] * step + list(range(WIDTH - step))
        vector = builder.add(vector, _shuffled(builder, vector, earlier))
    return vector


@instruction(lambda vector: vector(vector))
def spread_last(builder: Any, vector: Any) -> Any:
    return _shuffled(builder, vector, [WIDTH - 1] * WIDTH)


@instruction(lambda vector: types.int64(vector))
def largest_of(builder: Any, vector: Any) -> Any:
    """Of a vector of int64s."""
    return call_llvm(builder, f"llvm.vector.reduce.smax.v{WIDTH}i64", _WORD, [vector])


@instruction(lambda mask: types.boolean(mask))
def any_of(builder: Any, mask: Any) -> Any:
    bits = builder.bitcast(mask, ir.IntType(mask.type.count))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


@instruction(lambda mask: types.int64(mask))
def count_of(builder: Any, mask: Any) -> Any:
    return builder.ctpop(builder.zext(builder.bitcast(mask, ir.IntType(WIDTH)), _WORD))


@instruction(lambda vector, dtype: Vector(dtype.instance_type, vector.width)(vector, dtype))
def convert(builder: Any, vector: Any, dtype: Any) -> Any:
    """Signed integers as floats, or masks and unsigned integers as integers of another size."""
    kind = ir.VectorType(dtype, vector.type.count)
    if not isinstance(dtype, ir.IntType):
        return builder.sitofp(vector, kind)
    return (builder.zext if dtype.width > vector.type.element.width else builder.trunc)(
        vector, kind
    )


@intrinsic
def view(typing: Any, vector: Any, dtype: Any) -> Any:
    """The same bits, of a vector or a single number, as another type of the same size."""
    kind = Vector(dtype.instance_type) if isinstance(vector, Vector) else dtype.instance_type

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(kind))

    return kind(vector, dtype), build


@instruction(lambda *_: types.void(types.int64, types.int64, types.int64))
def copy_words(builder: Any, target: Any, source: Any, width: Any) -> None:
    """Copy 2, 4 or 8 int64s from one address to another, in one instruction."""
    for size in (2, 4, 8):
        with builder.if_then(builder.icmp_signed("==", width, _WORD(size))):
            words = load_at(builder, source, ir.VectorType(_WORD, size), align=8)
            store_at(builder, target, words, align=8)
