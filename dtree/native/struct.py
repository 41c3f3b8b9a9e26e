"""Named arrays and numbers that Python and kernels share through one pointer.

A named tuple would be copied, array by array, at every call between kernels. A struct costs one
register, its numbers can be assigned in a kernel, and its declared field types mean that a kernel
compiles once, whether its arrays are read-only, mapped or empty.
"""

import mmap
from collections.abc import Callable
from functools import cache
from struct import Struct as Format
from typing import Annotated, Any, ClassVar, Self, get_args, get_origin, get_type_hints

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, imputils, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, models, register_model, unbox

from dtree.native.compat import address_of_kernel, call_address
from dtree.native.lowering import make_array
from dtree.native.machine import data_address, intrinsic

Bytes = Annotated[np.ndarray, np.uint8, 1]
Bytes2D = Annotated[np.ndarray, np.uint8, 2]
Shorts = Annotated[np.ndarray, np.int16, 1]
Codes = Annotated[np.ndarray, np.uint16, 1]
Codes2D = Annotated[np.ndarray, np.uint16, 2]
Indices = Annotated[np.ndarray, np.uint32, 1]
Ints = Annotated[np.ndarray, np.int64, 1]
Ints2D = Annotated[np.ndarray, np.int64, 2]
Ints3D = Annotated[np.ndarray, np.int64, 3]
Floats = Annotated[np.ndarray, np.float64, 1]
Floats2D = Annotated[np.ndarray, np.float64, 2]

_WORD = ir.IntType(64)
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}


class StructType(types.Type):
    def __init__(self, owner: type["Struct"]) -> None:
        self.owner = owner
        super().__init__(f"{owner.__module__}.{owner.__qualname__}")


def _type_of(hint: Any) -> Any:
    if get_origin(hint) is Annotated:
        _, dtype, ndim = get_args(hint)
        return types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "C")
    return _SCALARS.get(hint, getattr(hint, "_numba_type_", None))


class _Field:
    """Reads and writes one field's words: a number, a pointer, or a pointer and a shape."""

    def __init__(self, name: str, hint: Any, word: int) -> None:
        self.name, self.hint, self.word, self.type = name, hint, word, _type_of(hint)
        self.is_number, self.size = hint in _SCALARS, 1 + getattr(self.type, "ndim", 0)
        self.dtype = np.dtype(get_args(hint)[1] if self.size > 1 else np.int64)
        words = Format("d" if hint is float else f"{self.size}q")
        self.offset, self.read, self.write = 8 * word, words.unpack_from, words.pack_into

    def __get__(self, struct: Any, owner: Any = None) -> Any:
        if struct is None:
            return self
        if self.is_number:
            return self.hint(self.read(struct._words, self.offset)[0])
        return struct.__dict__[self.name]

    def __set__(self, struct: Any, value: Any) -> None:
        if self.size > 1:
            value = struct.__dict__[self.name] = np.ascontiguousarray(value, self.dtype)
            if value.ndim != self.size - 1:
                raise TypeError(f"{self.name} must have {self.size - 1} dimensions.")
            self.write(struct._words, self.offset, data_address(value), *value.shape)
        elif self.is_number:
            self.write(struct._words, self.offset, value if self.hint is float else int(value))
        else:
            if type(value) is not self.hint and not value._methods:
                raise TypeError(f"Kernels would call {self.hint.__name__}'s methods on {value!r}.")
            struct.__dict__[self.name] = value
            self.write(struct._words, self.offset, value._address)


class Struct:
    """Annotate fields with int, float, bool, an array alias or another struct.

    Without a default, numbers start at zero and arrays empty. Kernels do not see fields of any
    other type. A subclass is another type to numba, so the kernels that it is passed to compile
    again. A static method that is a subroutine can be called in a kernel as `struct.name(...)`,
    and a subclass can replace it.
    """

    _fields: ClassVar[dict[str, _Field]] = {}
    _names: ClassVar[list[str]]
    _defaults: ClassVar[dict[str, Any]] = {}
    _methods: ClassVar[dict[str, Any]] = {}  # See `Interface`.
    _n_words: ClassVar[int]
    _numba_type_: ClassVar[StructType]

    def __init_subclass__(cls) -> None:
        hints = get_type_hints(cls, include_extras=True)
        cls._names = [name for name, hint in hints.items() if get_origin(hint) is not ClassVar]
        cls._defaults = cls._defaults | {n: v for n, v in vars(cls).items() if n in cls._names}
        cls._fields, word = {}, len(cls._methods)
        for name in filter(lambda name: _type_of(hints[name]) is not None, cls._names):
            field = cls._fields[name] = _Field(name, hints[name], word)
            setattr(cls, name, field)
            word += field.size
        cls._n_words, cls._numba_type_ = word, StructType(cls)

    def __init__(self, **values: Any) -> None:
        self.__setstate__(self._defaults | values)

    def allocate(self, make: Callable[..., np.ndarray], shape: Any, *names: str) -> None:
        """Give each of these fields a new array of its own dtype: `make` is np.empty, say."""
        for name in names:
            setattr(self, name, make(shape, self._fields[name].dtype))

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed. It shares the arrays."""
        changed, own = object.__new__(type(self)), self.__dict__
        changed.__dict__.update({name: own[name] for name in self._names if name in own})
        changed._fill(self._words.copy(), changes)
        return changed

    def __getstate__(self) -> dict[str, Any]:
        numbers = [name for name, field in self._fields.items() if field.is_number]
        return {n: getattr(self, n) for n in self._names if n in self.__dict__ or n in numbers}

    def __setstate__(self, values: dict[str, Any]) -> None:
        self._fill(np.zeros(self._n_words, np.int64), values)

    def _fill(self, words: np.ndarray, values: dict[str, Any]) -> None:
        self._words, self._address = words, data_address(words)
        for name, value in values.items():
            if name not in self._fields and name not in self._names:
                raise TypeError(f"{type(self).__name__} has no field {name!r}.")
            setattr(self, name, value)

    def __sizeof__(self) -> int:
        return sum(map(resident_bytes, self.__dict__.values()))


def resident_bytes(value: Any) -> int:
    """Of an array. One that maps a file has none, or Dask would spill it and load it whole."""
    return 0 if type(getattr(value, "base", None)) is mmap.mmap else getattr(value, "nbytes", 0)


class Interface(Struct):
    """A struct whose subclasses can stand in its fields, with no kernel compiled again.

    The methods that the first subclass lists in `_virtual` are kernels with annotated types, which
    take the struct first. They are compiled for each subclass, and called through their addresses.
    """

    _virtual: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        if not cls._methods:
            cls._methods = {
                name: _Method(i, getattr(cls, name)) for i, name in enumerate(cls._virtual)
            }
        super().__init_subclass__()

    def __setstate__(self, values: dict[str, Any]) -> None:
        super().__setstate__(values)
        owner: type = type(self)
        self._words[: len(self._methods)] = _method_addresses(owner)


@cache
def _method_addresses(owner: Any) -> list[int]:
    return [
        address_of_kernel(getattr(owner, name), own.result, (owner._numba_type_, *own.arguments))
        for name, own in owner._methods.items()
    ]


class _Method:
    def __init__(self, word: int, kernel: Any) -> None:
        _, *arguments, result = kernel.py_func.__annotations__.values()
        self.word, self.result = word, _type_of(result) or types.none
        self.arguments = tuple(map(_type_of, arguments))

        @intrinsic
        def call(typing: Any, *given: Any) -> Any:
            signature = self.result(given[0], *self.arguments)

            def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
                triples = zip(
                    cgutils.unpack_tuple(builder, args[0]), given, signature.args, strict=True
                )
                values = [context.cast(builder, *own) for own in triples]
                address = builder.load(_word_pointer(builder, values[0], word))
                return call_address(context, builder, address, signature, values)

            return self.result(types.StarArgTuple.from_types(given)), build

        self.call = call


register_model(StructType)(models.OpaqueModel)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> Any:  # type: ignore[override]
        found = getattr(struct.owner, name, None)
        if isinstance(found, _Field):
            return found.type
        if name in struct.owner._methods:
            return self.context.resolve_value_type(struct.owner._methods[name].call)
        return self.context.resolve_value_type(found) if found else None


def _word_pointer(builder: Any, struct: Any, word: int, kind: Any = _WORD) -> Any:
    words = builder.bitcast(struct, _WORD.as_pointer())
    return builder.bitcast(builder.gep(words, [_WORD(word)]), kind.as_pointer())


@imputils.lower_getattr_generic(StructType)
def _read_field(context: Any, builder: Any, struct_type: StructType, struct: Any, name: str) -> Any:
    field = struct_type.owner._fields.get(name)
    if field is None:
        return context.get_dummy_value()
    if field.hint is bool:
        return cgutils.is_not_null(
            builder, builder.load(_word_pointer(builder, struct, field.word))
        )
    if field.size == 1:
        kind = context.get_value_type(field.type)
        return builder.load(_word_pointer(builder, struct, field.word, kind))
    shape = [
        builder.load(_word_pointer(builder, struct, field.word + i)) for i in range(1, field.size)
    ]
    pointer = context.get_data_type(field.type.dtype).as_pointer()
    data = builder.load(_word_pointer(builder, struct, field.word, pointer))
    return make_array(context, builder, field.type, data, shape)


@imputils.lower_setattr_generic(StructType)
def _write_number(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    field = signature.args[0].owner._fields[name]
    stored = types.float64 if field.hint is float else types.int64
    value = context.cast(builder, args[1], signature.args[1], stored)
    builder.store(value, _word_pointer(builder, args[0], field.word, value.type))


@unbox(StructType)
def _unbox(struct_type: StructType, struct: Any, unboxer: Any) -> NativeValue:
    address = unboxer.pyapi.object_getattr_string(struct, "_address")
    pointer = unboxer.pyapi.long_as_voidptr(address)
    unboxer.pyapi.decref(address)
    return NativeValue(pointer)
