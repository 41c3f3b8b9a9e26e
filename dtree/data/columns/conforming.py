"""Finds the type that a column's parts share, and converts values to a feature's type."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from dtree.data.columns.column import Column, is_missing, is_text, look_up, missing_value
from dtree.data.columns.level_types import PERIOD, extension_name
from dtree.data.columns.matching import family, match_levels
from dtree.data.columns.text_values import as_values, first_word, holds_text
from dtree.tree.features import SHARING, UNSIGNED_OFFSET, Feature
from dtree.tree.keys import LARGEST

_TICKS_PER_DAY = {"": 1, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_NUMBERS = ("boolean", "integer", "float")
_NOUNS = {"nominal": "categories", "ordered": "ordered categories", "empty": "no values"}


def describe(column: Column) -> str:
    feature = column.feature
    if column.dictionary is not None:
        kind = feature.unit if is_text(column.dictionary.type) else column.dictionary.type
        if feature.unit == "timestamp" and len(column.dictionary):
            kind = f"{'zoned ' * column.dictionary[0].as_py().endswith('UTC')}{kind}"
        return f"{kind} categories" if kind else "text"
    zone = " with a time zone" if feature.zoned else ""
    return _NOUNS.get(feature.kind, f"{feature.kind}s{zone}")


def common_feature(first: Column, second: Column) -> Feature:
    """The type that holds the values of both parts of a column."""
    a, b = first.feature, second.feature
    if a is b and first.dictionary is None:
        return a
    kinds = {a.kind, b.kind}
    if a.is_category and b.is_category:
        assert first.dictionary is not None and second.dictionary is not None
        families = {family(c.feature.unit, c.dictionary.type) for c in (first, second)}  # type: ignore[union-attr]
        booleans = {pa.types.is_boolean(d.type) for d in (first.dictionary, second.dictionary)}
        # Text may spell the other part's levels, unless those are numbers.
        spelled = "" in families and "number" not in families
        if len(booleans) == 1 and (len(families) == 1 or spelled):
            return replace(a if a.kind == "ordered" else b, unit=max(a.unit, b.unit))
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


def conform(column: Column, feature: Feature, lossless: bool = True) -> np.ndarray:
    """A column's values as the feature holds them.

    When predicting, `lossless` is off: a value may then be rounded down or clipped, which cannot
    move it across one of the feature's thresholds.
    """
    if column.dictionary is not None:
        column = as_values(column, feature)
    values, own = column.values, column.feature
    if column.dictionary is None and (own.kind, own.unit, own.zoned) == (
        feature.kind, feature.unit, feature.zoned,
    ):  # fmt: skip
        return values
    if column.dictionary is not None and feature.is_category:
        if (places := match_levels(column, feature)) is not None:
            return look_up(places, values)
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
    if (
        feature.kind == "integer"
        and extension_name(column.written) == PERIOD
        and not own.is_category
    ):
        import pandas as pd

        # Format 1 has a column of periods as pandas numbers them.
        starts = pd.DatetimeIndex(values.astype(f"datetime64[{own.unit or 'D'}]"))
        return starts.to_period(column.written.freq).asi8, True  # type: ignore[union-attr]
    if own.kind in _NUMBERS and feature.kind == "float":
        if own.unit == "uint64":
            values = values.view(np.uint64) + np.uint64(UNSIGNED_OFFSET)
            values = values + (values > SHARING["uint64"][0])
        elif values.dtype == np.int64:
            values = values - (values <= SHARING[""][1])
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
    advice = ""
    if serials:
        advice = " If the numbers are a spreadsheet's dates, format them as dates and save again."
    elif holds_text(column) and not feature.is_category and (word := first_word(column)):
        advice = f" Correct {word!r:.60}, or add it to the Dask config key dtree.csv.missing."
    raise ValueError(
        f"Column {own.name!r} in {column.origin} holds {describe(column)}, but the model was "
        f"fitted on {expected}.{advice}"
    )
