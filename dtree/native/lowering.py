"""Shorter ways through numba's compiler, for what kernels are mostly made of.

numba copies an array's description to the stack to read any part of it, and clears each variable
after its last use. LLVM removes all that, but writing and reading it is a third of compiling.
"""

import functools
import operator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

_WORD = ir.IntType(64)
# For closures, `with`, `raise`, literal tuples, inlining by numba and reference counts, which
# kernels do not use.
_UNUSED_PASSES = {
    "WithLifting", "InlineClosureLikes", "RewriteDynamicRaises", "MakeFunctionToJitFunction",
    "InlineInlinables", "FindLiterallyCalls", "LiteralUnroll", "LiteralPropagationSubPipelinePass",
    "IRLegalization",
}  # fmt: skip


def array_part(context: Any, builder: Any, kind: Any, array: Any, name: str) -> Any:
    return builder.extract_value(array, context.data_model_manager[kind].get_field_position(name))


def make_array(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    """A C array of this type, which owns nothing."""
    sizes = [_WORD(as_dtype(kind.dtype).itemsize)]
    count = shape[0]
    for extent in shape[:0:-1]:
        sizes.insert(0, builder.mul(sizes[0], extent))
        count = builder.mul(count, extent)
    place = context.data_model_manager[kind].get_field_position
    array = builder.insert_value(context.get_value_type(kind)(None), data, place("data"))
    array = builder.insert_value(array, count, place("nitems"))
    array = builder.insert_value(array, sizes[-1], place("itemsize"))
    for axis, (extent, size) in enumerate(zip(shape, sizes, strict=True)):
        array = builder.insert_value(array, extent, [place("shape"), axis])
        array = builder.insert_value(array, size, [place("strides"), axis])
    return array


def _extreme(beats: Any) -> Any:
    """`min` or `max` of numbers, for which numba would compile a function for each set of types."""

    def typing(context: Any, *given: Any) -> Any:
        kind = context.unify_types(*map(types.unliteral, given))

        def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
            compare = _implementation(context, beats, (kind, kind))
            pairs = zip(cgutils.unpack_tuple(builder, args[0]), given, strict=True)
            best, *others = (context.cast(builder, *pair, kind) for pair in pairs)
            for other in others:
                best = builder.select(compare(builder, (other, best)), other, best)
            return best

        return kind(types.StarArgTuple.from_types(given)), build

    return intrinsic(typing)


_REPLACED = {id(min): _extreme(operator.lt), id(max): _extreme(operator.gt)}
_implementations: dict[Any, Any] = {}


def _implementation(context: Any, function: Any, arguments: tuple[Any, ...]) -> Any:
    if (key := (function, arguments)) not in _implementations:
        kind = context.typing_context.resolve_value_type(function)
        signature = kind.get_call_type(context.typing_context, arguments, {})
        _implementations[key] = context.get_function(kind, signature)
    return _implementations[key]


@functools.cache
class Typing:
    """numba's typing context, which remembers each call that it has resolved."""

    def __init__(self, context: Any) -> None:
        self.context = context
        self.resolved: dict[Any, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.context, name)

    def resolve_value_type(self, value: Any) -> Any:
        return self.context.resolve_value_type(_REPLACED.get(id(value), value))

    def resolve_function_type(self, function: Any, args: Any, named: Any) -> Any:
        if (found := self.resolved.get(key := (function, *args, *dict(named).items()))) is None:
            found = self.resolved[key] = self.context.resolve_function_type(function, args, named)
        return found


class _Lower(Lower):
    def lower_binop(self, resty: Any, expr: Any, function: Any) -> Any:
        signature = self.fndesc.calltypes[expr]
        is_plain = all(type(own) in (types.Integer, types.Float) for own in signature.args)
        if not is_plain or function in (operator.pow, operator.ipow):
            return super().lower_binop(resty, expr, function)
        pair = [
            self._cast_var(*own) for own in zip((expr.lhs, expr.rhs), signature.args, strict=True)
        ]
        found = _implementation(self.context, function, signature.args)(self.builder, pair)
        return self.context.cast(self.builder, found, signature.return_type, resty)

    def _index(self, array: Any, index: Any) -> tuple[Any, list[Any]] | None:
        """The first element and the shape of array[index], for integers or a plain slice."""
        context, builder = self.context, self.builder
        kind, given = self.typeof(array.name), self.typeof(index.name)
        kinds = getattr(given, "types", [given])
        is_slice = types.unliteral(given) == types.slice2_type
        if not isinstance(kind, types.Array) or kind.layout != "C" or not kind.aligned:
            return None
        if context.enable_boundscheck or not 0 < len(kinds) <= kind.ndim:
            return None
        if not (is_slice or all(isinstance(own, types.Integer) for own in kinds)):
            return None
        whole, value = self.loadvar(array.name), self.loadvar(index.name)
        data, extents = (array_part(context, builder, kind, whole, n) for n in ("data", "shape"))
        shape = [builder.extract_value(extents, axis) for axis in range(kind.ndim)]

        def pick(sign: str, left: Any, right: Any, if_true: Any, if_false: Any) -> Any:
            return builder.select(builder.icmp_signed(sign, left, right), if_true, if_false)

        def wrapped(place: Any, extent: Any) -> Any:
            return pick("<", place, _WORD(0), builder.add(place, extent), place)

        def clipped(place: Any, low: Any, high: Any) -> Any:
            return pick("<", place, low, low, pick(">", place, high, high, place))

        if is_slice:
            ends = [wrapped(builder.extract_value(value, end), shape[0]) for end in range(2)]
            places = [start := clipped(ends[0], _WORD(0), shape[0])]
            left = [builder.sub(clipped(ends[1], start, shape[0]), start), *shape[1:]]
        else:
            places, left = [], shape[len(kinds) :]
            for axis, own in enumerate(kinds):
                place = value if own is given else builder.extract_value(value, axis)
                place = context.cast(builder, place, own, types.int64)
                places.append(wrapped(place, shape[axis]) if own.signed else place)
        offset = places[0]
        for axis in range(1, kind.ndim):
            offset = builder.mul(offset, shape[axis])
            offset = builder.add(offset, places[axis]) if axis < len(places) else offset
        return builder.gep(data, [offset]), left

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        if index is None or (found := self._index(value, index)) is None:
            return super().lower_getitem(resty, expr, value, index, signature)
        context, kind, (first, shape) = self.context, signature.return_type, found
        if shape:
            item = make_array(context, self.builder, kind, first, shape)
        else:
            item = context.unpack_value(self.builder, kind, first)
        return context.cast(self.builder, item, kind, resty)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> Any:
        if (found := self._index(target, index)) is None or found[1]:
            return super().lower_setitem(target, index, value, signature)
        kind = self.typeof(target.name).dtype
        return self.context.pack_value(self.builder, kind, self._cast_var(value, kind), found[0])

    def lower_call(self, resty: Any, expr: Any) -> Any:
        if getattr(self.typeof(expr.func.name), "typing_key", None) is len:
            kind = self.typeof(name := expr.args[0].name)
            if isinstance(kind, types.Array):
                shape = array_part(self.context, self.builder, kind, self.loadvar(name), "shape")
                length = self.builder.extract_value(shape, 0)
                return self.context.cast(self.builder, length, types.int64, resty)
        return super().lower_call(resty, expr)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name = "dtree_lowering"

    @property
    def lowering_class(self) -> Any:
        return _Lower


def short_pipeline(passes: Any) -> Any:
    passes.passes = [
        (_Lowering if own is NativeLowering else own, text)
        for own, text in passes.passes
        if own.__name__ not in _UNUSED_PASSES
    ]
    passes.finalize()
    return passes
