"""Finds the type that a column's parts share, and converts values to a feature's type."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dtree.data.columns import Column, filled, is_missing, is_text, look_up, missing_value
from dtree.tree.features import UNSIGNED_OFFSET, Feature
from dtree.tree.keys import LARGEST

_TICKS_PER_DAY = {"": 1, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_NUMBERS = ("boolean", "integer", "float")
_NOUNS = {"nominal": "categories", "ordered": "ordered categories", "empty": "no values"}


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
    return filled(pc.index_in(dictionary, value_set=known), pa.int32())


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
            return look_up(level_indices(column.dictionary, feature.levels), values)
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
