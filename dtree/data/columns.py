"""Turns Arrow and NumPy columns into plain arrays, and reconciles partitions' types."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dtree.tree.features import UNSIGNED_OFFSET, Feature, Kind
from dtree.tree.keys import LARGEST, MISSING, MISSING_32

_TICKS_PER_DAY = {"": 1, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_NUMBERS = ("boolean", "integer", "float")
_FLOATS, _FLOAT_DTYPES = {pa.float32().id, pa.float64().id}, {np.dtype("f4"), np.dtype("f8")}
_TEXT_TYPES = {
    kind.id
    for kind in (
        pa.string(), pa.large_string(), pa.string_view(),
        pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(1),
    )
}  # fmt: skip
_NOUNS = {"nominal": "categories", "ordered": "ordered categories", "empty": "no values"}


class Column(NamedTuple):
    """Some rows of a column, typed as their own partition has them."""

    values: np.ndarray  # Of feature.dtype. For categories, indices into the dictionary.
    feature: Feature
    origin: str  # The file or table, for messages.
    dictionary: pa.Array | None = None

    def take(self, rows: np.ndarray) -> "Column":
        return self._replace(values=self.values[rows])


def is_missing(values: np.ndarray) -> np.ndarray:
    return values != values if values.dtype.kind == "f" else values == missing_value(values.dtype)


def missing_value(dtype: np.dtype) -> float:
    return np.nan if dtype.kind == "f" else MISSING_32 if dtype.itemsize == 4 else MISSING


def to_arrow(name: str, values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):
        kinds = ", ".join(sorted({type(value).__name__ for value in values}))
        raise TypeError(
            f"Column {name!r} holds values of type {kinds}. Each column of the argument must be "
            "all strings, all numbers, all booleans or all dates."
        ) from None


def to_column(name: str, values: Any, origin: str, as_category: bool = False) -> Column:
    """Convert an Arrow or NumPy array, without a copy where its layout allows."""
    if isinstance(values, np.ndarray) and values.dtype in _FLOAT_DTYPES and not as_category:
        return Column(values, _float_feature(name, values.itemsize), origin)
    array = to_arrow(name, values)
    if array.type.id in _FLOATS and not as_category:
        return to_column(name, array.to_numpy(zero_copy_only=False), origin)
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else _join_chunks(array)
    if isinstance(array.type, pa.BaseExtensionType) and not pa.types.is_nested(array.storage.type):
        array = array.storage
    if pa.types.is_nested(array.type):
        raise TypeError(
            f"Column {name!r} in {origin} has type {array.type}, which a tree cannot split on. "
            "Flatten it, or list the other columns in `features`."
        )
    if pa.types.is_null(array.type):
        return Column(np.full(len(array), MISSING_32, np.int32), Feature(name, "empty"), origin)
    if as_category or pa.types.is_dictionary(array.type) or is_text(array.type):
        return _category_column(name, array, origin)
    if pa.types.is_decimal(array.type):
        whole = array.type.scale == 0 and _fits(array, pa.int64())
        # Arrow's direct cast of a decimal can miss the nearest float; its cast of text does not.
        array = array.cast(pa.int64()) if whole else array.cast(pa.string()).cast(pa.float64())
    if pa.types.is_floating(array.type):
        return to_column(name, array.cast("f8" if array.type.byte_width == 8 else "f4"), origin)
    return Column(*_integers(name, array), origin)


def is_text(kind: pa.DataType) -> bool:
    return kind.id in _TEXT_TYPES


@lru_cache(maxsize=2**14)
def _float_feature(name: str, size: int) -> Feature:
    return Feature(name, "float", f"float{8 * size}")


def _join_chunks(array: pa.ChunkedArray) -> pa.Array:
    if is_text(array.type):
        array = array.cast(pa.large_binary() if "binary" in str(array.type) else pa.large_string())
    return array.combine_chunks()


def _fits(array: pa.Array, kind: pa.DataType) -> bool:
    try:
        array.cast(kind)
    except pa.ArrowInvalid:
        return False
    return True


def _filled(array: pa.Array, kind: pa.DataType) -> np.ndarray:
    """An integer array as int32 or int64, with the type's minimum in place of nulls."""
    array = array.cast(kind)
    if array.null_count:
        array = array.fill_null(MISSING if kind == pa.int64() else MISSING_32)
    return array.to_numpy()


def _integers(name: str, array: pa.Array) -> tuple[np.ndarray, Feature]:
    kind = array.type
    if pa.types.is_boolean(kind):
        return _filled(array, pa.int32()), Feature(name, "boolean")
    if pa.types.is_date(kind):
        return _filled(array.cast(pa.date32(), safe=False), pa.int32()), Feature(name, "date")
    if pa.types.is_temporal(kind):
        unit, zone = "ns" if kind.unit == "ns" else "us", getattr(kind, "tz", None)
        types = {"timestamp": pa.timestamp(unit, zone), "duration": pa.duration(unit)}
        family: Any = next((key for key in types if str(kind).startswith(key)), "time")
        array = array.cast(types.get(family, pa.time64(unit)))
        return _filled(array, pa.int64()), Feature(name, family, unit, zone is not None)
    if kind == pa.uint64() and not _fits(array, pa.int64()):
        # The top two values share a key, which leaves one free to mean missing.
        values = np.minimum(array.fill_null(0).to_numpy(), np.uint64(2**64 - 2))
        values = (values - np.uint64(UNSIGNED_OFFSET)).view(np.int64)
        values[array.is_null().to_numpy(zero_copy_only=False)] = MISSING
        return values, Feature(name, "integer", "uint64")
    values = _filled(array, pa.int64())
    if kind == pa.int64() and np.count_nonzero(values == MISSING) > array.null_count:
        lifted = pc.max_element_wise(array, MISSING + 1, skip_nulls=False)
        values = _filled(lifted, pa.int64())
    return values, Feature(name, "integer")


def _category_column(name: str, array: pa.Array, origin: str) -> Column:
    if not pa.types.is_dictionary(array.type):
        if str(array.type).endswith("_view"):
            array = array.cast(str(array.type).removesuffix("_view"))
        array = array.dictionary_encode()
    kind: Kind = "ordered" if array.type.ordered else "nominal"
    indices, dictionary = _filled(array.indices, pa.int32()), _as_levels(array.dictionary)
    void = dictionary.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    if void.any():
        indices = _look_up(np.where(void, MISSING_32, np.cumsum(~void) - 1), indices)
        dictionary = dictionary.filter(pa.array(~void))
    return Column(indices, Feature(name, kind), origin, dictionary)


def _as_levels(values: pa.Array) -> pa.Array:
    """Levels are strings, int64s, float64s or booleans, which JSON and SQL can all spell."""
    if pa.types.is_boolean(values.type):
        return values
    if pa.types.is_floating(values.type):
        return pc.add(values.cast(pa.float64()), 0.0)
    if pa.types.is_integer(values.type) and _fits(values, pa.int64()):
        return values.cast(pa.int64())
    if isinstance(values.type, pa.BaseExtensionType):  # The intervals of pandas.cut, for one.
        return pa.array([str(value) for value in values.to_pandas()], pa.string())
    if not _fits(values, pa.string()):
        return pa.array([value.hex() for value in values.to_pylist()], pa.string())
    return values.cast(pa.string())


def _look_up(table: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """table[indices], keeping missing indices missing."""
    return np.concatenate([[MISSING_32], table]).astype(np.int32).take(indices + 1, mode="clip")


def describe(column: Column) -> str:
    feature = column.feature
    if column.dictionary is not None:
        return "text" if is_text(column.dictionary.type) else f"{column.dictionary.type} categories"
    zone = " with a time zone" if feature.zoned else ""
    return _NOUNS.get(feature.kind, f"{feature.kind}s{zone}")


def common_feature(first: Column, second: Column) -> Feature:
    """The type that holds the values of both parts of a column."""
    a, b = first.feature, second.feature
    kinds = {a.kind, b.kind}
    if a.is_category and b.is_category:
        levels = {describe(first), describe(second)}
        if len(levels) == 1 or levels == {"int64 categories", "double categories"}:
            return a if a.kind == "ordered" else b
    elif a == b:
        return a
    elif kinds <= set(_NUMBERS):
        if "float" in kinds:
            return Feature(a.name, "float", "float64")
        return Feature(a.name, "integer", max(a.unit, b.unit))
    elif a.zoned == b.zoned and (len(kinds) == 1 or kinds == {"date", "timestamp"}):
        return max(a, b, key=lambda feature: _TICKS_PER_DAY[feature.unit])
    raise ValueError(
        f"Column {a.name!r} holds {describe(first)} in {first.origin} but {describe(second)} in "
        f"{second.origin}. Give it one type."
    )


def level_indices(dictionary: pa.Array, levels: Sequence[Any]) -> np.ndarray:
    """Each dictionary entry's position among the levels, or the missing value."""
    known = pa.array(levels, None if len(levels) else dictionary.type)
    if known.type != dictionary.type:
        known, dictionary = known.cast(pa.float64(), False), dictionary.cast(pa.float64(), False)
    return _filled(pc.index_in(dictionary, value_set=known), pa.int32())


def conform(column: Column, feature: Feature, lossless: bool = True) -> np.ndarray:
    """A column's values as the feature holds them.

    When predicting, `lossless` is off: a value may then be rounded down or clipped, which cannot
    move it across one of the feature's thresholds.
    """
    values, own = column.values, column.feature
    if column.dictionary is None and (own.kind, own.unit, own.zoned) == (
        feature.kind, feature.unit, feature.zoned,
    ):  # fmt: skip
        return values
    if column.dictionary is not None and feature.is_category:
        text = {is_text(column.dictionary.type), *(isinstance(v, str) for v in feature.levels[:1])}
        if len(text) == 1:
            return _look_up(level_indices(column.dictionary, feature.levels), values)
    missing = is_missing(values)
    if missing.all() or feature.kind == "empty":
        return np.full(len(values), missing_value(feature.dtype), feature.dtype)
    converted, exact = _convert(np.where(missing, 0, values), column, feature)
    if lossless and not (exact | missing).all():
        raise ValueError(
            f"Column {own.name!r} in {column.origin} has {describe(column)} that its type "
            f"elsewhere ({feature.unit or feature.kind}) cannot hold exactly. Give it one type."
        )
    return np.where(missing, missing_value(converted.dtype), converted)


def _convert(values: np.ndarray, column: Column, feature: Feature) -> tuple[np.ndarray, Any]:
    """The values in the feature's type, and which of them are unchanged by it."""
    own = column.feature
    if own.kind in _NUMBERS and feature.kind == "float":
        if own.unit == "uint64":
            values = values.view(np.uint64) + np.uint64(UNSIGNED_OFFSET)
        floats = values.astype(np.float64)
        with np.errstate(invalid="ignore"):
            return floats, floats.astype(values.dtype) == values
    if own.kind in _NUMBERS[:2] and feature.kind in _NUMBERS[:2]:
        values = values.astype(np.int64)
        if feature.unit == "uint64":
            return np.maximum(values, 0) - UNSIGNED_OFFSET, values >= 0
        if own.unit == "uint64":
            return np.minimum(values, 0) + UNSIGNED_OFFSET, values <= 0
        return values, True
    times = own.kind == feature.kind or {own.kind, feature.kind} == {"date", "timestamp"}
    if times and own.zoned == feature.zoned and not own.is_category:
        have, want = _TICKS_PER_DAY[own.unit], _TICKS_PER_DAY[feature.unit]
        values = values.astype(np.int64)
        if have > want:
            return values // (have // want), values % (have // want) == 0
        clipped = np.clip(values, -(LARGEST // (want // have)), LARGEST // (want // have))
        return clipped * (want // have), clipped == values
    levels = pa.array(feature.levels) if feature.levels else None
    expected = describe(Column(values, replace(feature, levels=()), "", levels))
    kinds = {own.kind, feature.kind}
    serials = bool(kinds & {"date", "timestamp"} and kinds & {"integer", "float"})
    raise ValueError(
        f"Column {own.name!r} in {column.origin} holds {describe(column)}, but the model was "
        f"fitted on {expected}."
        + serials
        * " If the numbers are a spreadsheet's dates, format them as dates and save again."
    )
